/**
 * The one connection on which a pool listens for all of its clients.
 *
 * It is the backend on which the first of them ran LISTEN, so it needs no place in the pool that is not already taken.
 *
 * The server gives all its sessions the notifications in one order. So two backends can agree on a point in that
 * order: both listen to a private channel, and one sends a marker on it. Whoever reads the first backend up to the
 * marker, and the second from there on, misses nothing and sees nothing twice.
 *
 * Invariants:
 *  I1. A member gets each notification on its channels once, in the server's order, or is told that it is lost.
 *  I2. The connection listens to a channel before a member is moved to it, and while any member wants it.
 */
import { randomBytes } from "node:crypto";
import { asProtocolError, ProtocolError } from "../../wire/protocol-error.js";
import type { Pool } from "../pool/pool.js";
import type { Backend } from "../relay/backend.js";
import { pinQuotaOf } from "../relay/pin-quota.js";
import { encodingOf } from "../sql/dialect.js";
import { ListeningConnection, type Notification } from "./connection.js";

export interface Member {
  receive(notification: Notification): void;
  lose(error: ProtocolError): void;
}

export interface Marker {
  /** Sends the marker. The backend that runs it also gets it, before its answer. */
  readonly sql: string;
  matches(notification: Notification): boolean;
  forget(): void;
}

const hubs = new WeakMap<Pool, Hub>();
const watchMs = 100;

export function hubOf(pool: Pool): Hub | undefined {
  return hubs.get(pool);
}

export class Hub {
  readonly encoding: string;
  readonly markerChannel = `fairgate_${randomBytes(8).toString("hex")}`;
  readonly #pool: Pool;
  readonly #members = new Map<Member, ReadonlySet<string>>();
  readonly #byChannel = new Map<string, Set<Member>>();
  readonly #markers = new Map<string, () => void>();
  readonly #giveRoomBack: () => void;
  readonly #timer: NodeJS.Timeout;
  #connection: ListeningConnection;
  #lastMarker = 0;
  /** The connection is asked one thing at a time. `#nextSync` has not begun, so callers can share it. */
  #work: Promise<void> = Promise.resolve();
  #nextSync: Promise<void> | undefined;
  #isMoving = false;
  #isOver = false;

  /** Takes over the backend of the first member, which is listening to `channels`. */
  constructor(pool: Pool, backend: Backend, first: Member, channels: ReadonlySet<string>) {
    this.#pool = pool;
    this.encoding = encodingOf(backend.reported) ?? "UTF8";
    const connection = (this.#connection = this.#watch(new ListeningConnection(backend, channels)));
    hubs.set(pool, this);
    this.want(first, channels);
    void this.#enqueue(() => connection.prepare(this.encoding));
    this.#timer = setInterval(() => {
      if (this.#connection.backend.closeNeeded !== undefined && !pool.isPaused) void this.#move();
    }, watchMs).unref();
    this.#giveRoomBack = pinQuotaOf(pool).addHub(pool);
  }

  /** From the next `sync` on, the member is offered these channels. With none, it leaves. */
  want(member: Member, channels: ReadonlySet<string>): void {
    for (const channel of this.#members.get(member) ?? []) {
      const others = this.#byChannel.get(channel);
      if (!channels.has(channel) && others?.delete(member) && others.size === 0)
        this.#byChannel.delete(channel);
    }
    for (const channel of channels)
      this.#byChannel.set(channel, (this.#byChannel.get(channel) ?? new Set()).add(member));
    if (channels.size > 0) this.#members.set(member, channels);
    else this.#members.delete(member);
    if (this.#members.size === 0) this.#end();
    else if (channels.size === 0) void this.sync();
  }

  /** Resolves when the channels are as wanted, and all that was committed before this call has been offered. */
  sync(): Promise<void> {
    return (this.#nextSync ??= this.#enqueue(async () => {
      this.#nextSync = undefined;
      await this.#connection.listenTo(this.#channels);
    }));
  }

  /** `onSeen` is called at the marker's place among the notifications. */
  marker(onSeen: () => void): Marker {
    const [channel, payload] = [this.markerChannel, String(++this.#lastMarker)];
    this.#markers.set(payload, onSeen);
    return {
      sql: `LISTEN ${channel}; NOTIFY ${channel}, '${payload}'`,
      matches: (notification) => notification.channel === channel && notification.payload === payload,
      forget: () => void this.#markers.delete(payload),
    };
  }

  get #channels(): Set<string> {
    return new Set([...this.#byChannel.keys(), this.markerChannel]);
  }

  /** Never rejects: a failure is told to the members. */
  #enqueue(step: () => Promise<void>): Promise<void> {
    return (this.#work = this.#work
      .then(() => (this.#isOver ? undefined : step()))
      .catch((error: unknown) => {
        this.#lose(asProtocolError(error));
      }));
  }

  #watch(connection: ListeningConnection): ListeningConnection {
    connection.onNotification = this.#offer;
    connection.onLost = this.#lose;
    return connection;
  }

  readonly #offer = (notification: Notification): void => {
    if (notification.channel === this.markerChannel) this.#markers.get(notification.payload)?.();
    else for (const member of this.#byChannel.get(notification.channel) ?? []) member.receive(notification);
  };

  readonly #lose = (cause: ProtocolError): void => {
    if (this.#isOver) return;
    const text = `the connection that listened for this client was lost, so notifications may have been: ${cause.message}`;
    const error = new ProtocolError(text, cause.code.startsWith("57P") ? cause.code : "08006");
    const members = [...this.#members.keys()];
    this.#end();
    for (const member of members) member.lose(error);
  };

  #end(): void {
    if (this.#isOver) return;
    this.#isOver = true;
    hubs.delete(this.#pool);
    clearInterval(this.#timer);
    this.#giveRoomBack();
    void this.#work.then(() => this.#giveBack(this.#connection));
  }

  async #giveBack({ backend }: ListeningConnection): Promise<void> {
    backend.holder = undefined;
    if (backend.isOpen) await this.#pool.recycle(backend, "DISCARD ALL");
  }

  /** Goes on with a new backend, as after RECONNECT. On another server the marker never arrives, and members are told. */
  async #move(): Promise<void> {
    if (this.#isMoving) return;
    this.#isMoving = true;
    try {
      const next = await new Promise<ListeningConnection>((resolve, onRefusal) => {
        const onGrant = (backend: Backend): void => {
          backend.transition("leased");
          resolve(new ListeningConnection(backend, []));
        };
        const waitLimitMs = this.#pool.limits.waitMs;
        this.#pool.acquire({ id: 0, wanted: undefined, waitLimitMs, onGrant, onRefusal });
      });
      let spare = next;
      await this.#enqueue(async () => void (spare = await this.#switchTo(next)));
      await this.#giveBack(spare);
    } catch (error) {
      this.#lose(asProtocolError(error));
    }
    this.#isMoving = false;
  }

  /** Gives the connection that it has left. */
  async #switchTo(next: ListeningConnection): Promise<ListeningConnection> {
    const old = this.#connection;
    let afterMarker: Notification[] | undefined;
    const marker = this.marker(() => (old.onNotification = () => undefined));
    next.onNotification = (notification) => {
      if (afterMarker) afterMarker.push(notification);
      else if (marker.matches(notification)) afterMarker = [];
    };
    await next.prepare(this.encoding);
    await old.listenTo(this.#channels);
    await next.listenTo(this.#channels);
    await next.backend.ask(marker.sql);
    await old.listenTo(this.#channels);
    marker.forget();
    if (!afterMarker || old.onNotification === this.#offer || !next.backend.isOpen) {
      throw new ProtocolError(old.backend.closeNeeded ?? "the server has changed", "57P01");
    }
    old.onLost = () => undefined;
    this.#connection = this.#watch(next);
    afterMarker.forEach(this.#offer);
    return old;
  }
}
