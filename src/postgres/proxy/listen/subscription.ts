/**
 * One client's channels, while its pool's hub listens for it.
 *
 * LISTEN and UNLISTEN run on the client's backend like any statement, so the server decides what a rollback or an
 * error does to them. For that, the channels follow the client as its settings do: each backend that it gets listens
 * to them until it is given back. Notifications come from the hub all the same. Only those of a new channel come from
 * that backend, from the commit until a marker.
 *
 * Invariants:
 *  I3. Nothing is delivered inside a transaction.
 *  I4. The client hears that a transaction has ended only when its channels are those that the server has committed,
 *      and after the notifications that it sent to itself.
 */
import { ServerError } from "../../wire/fields.js";
import type { Link } from "../../wire/link.js";
import { query } from "../../wire/messages.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import { Reply, Request } from "../../wire/types.js";
import type { Pool } from "../pool/pool.js";
import type { Backend } from "../relay/backend.js";
import { pinQuotaOf } from "../relay/pin-quota.js";
import { expect } from "../relay/replies.js";
import { encodingOf } from "../sql/dialect.js";
import { listenSql, type Notification, readNotification } from "./connection.js";
import { Hub, hubOf, type Marker, type Member } from "./hub.js";
import { Inbox } from "./inbox.js";

export interface Listener {
  readonly link: Link;
  readonly pool: Pool;
  /** It is outside a transaction, and no reply is on its way to it. */
  readonly canBeNotified: boolean;
  refuse(error: ProtocolError): void;
}

const none: ReadonlySet<string> = new Set();
const channelsSql = "SELECT pg_catalog.pg_listening_channels()";

export class Subscription implements Member {
  /** The client's backend listens to its channels, and must stop before it serves another. */
  isMirrored = false;
  readonly #client: Listener;
  readonly #inbox: Inbox;
  #hub: Hub | undefined;
  #channels = none;
  /** The client's backend has reported a notification of its own. */
  #sentToItself = false;
  /** While the client is being moved to the hub, and what its backend has reported since the marker. */
  #move: { marker: Marker; before: ReadonlySet<string>; afterMarker?: Notification[] } | undefined;
  #lost: ProtocolError | undefined;
  #isClosed = false;

  constructor(client: Listener) {
    this.#client = client;
    this.#inbox = new Inbox(client);
  }

  get isShared(): boolean {
    return this.#hub !== undefined;
  }

  get isUnsettled(): boolean {
    return this.#sentToItself;
  }

  /** Call this before the client's first request to a backend. It costs no round trip. */
  mirror(backend: Backend): void {
    if (!this.#hub || this.isMirrored) return;
    this.isMirrored = true;
    const onReply = (type: number, bytes: Buffer, start: number, end: number): void => {
      if (type === Reply.error)
        this.lose(
          new ProtocolError(
            `this session's channels cannot be restored: ${new ServerError(bytes, start, end).message}`,
            "08006",
          ),
        );
    };
    backend.request(expect(Request.query, "none", { onReply }), query(listenSql("LISTEN", this.#channels)));
  }

  /** A notification from the client's own backend. False if it is to be passed on as it is. */
  takes(backend: Backend, bytes: Buffer, start: number, end: number): boolean {
    if (!this.isMirrored) return false;
    const notification = readNotification(bytes, start, end);
    const move = this.#move;
    if (notification.channel === this.#hub?.markerChannel) {
      if (move?.marker.matches(notification)) move.afterMarker = [];
    } else if (move?.afterMarker) move.afterMarker.push(notification);
    else if (!(move?.before ?? this.#channels).has(notification.channel)) this.#inbox.addEarly(notification);
    else {
      this.#inbox.countDuplicate();
      this.#sentToItself ||= notification.pid === backend.pid;
    }
    return true;
  }

  receive(notification: Notification): void {
    if (this.#channels.has(notification.channel)) this.#inbox.add(notification);
  }

  /** A statement that is under way is left to end, so that the client learns its outcome. */
  lose(error: ProtocolError): void {
    this.#lost ??= error;
    if (this.#client.canBeNotified) this.onIdle();
  }

  /** The client is about to get a ReadyForQuery. */
  onReady(isInTransaction: boolean, mayHaveChanged: boolean): void {
    if (isInTransaction) this.#inbox.markTransaction();
    else if (!mayHaveChanged) this.#inbox.deliver();
  }

  /** The client is between transactions, or can be written to again. */
  onIdle(): void {
    if (!this.#client.canBeNotified) return;
    if (this.#lost || !this.#client.link.congested) this.#inbox.deliver();
    if (this.#lost) this.#client.refuse(this.#lost);
  }

  /**
   * Call this when a transaction has ended. With `mayHaveChanged`, the channels are read from the backend.
   * "native" leaves the listening to that backend. For "first", `found` must be called with it.
   */
  async settle(
    backend: Backend,
    mayHaveChanged: boolean,
  ): Promise<"shared" | "native" | ReadonlySet<string>> {
    const { pool } = this.#client;
    const fits = (hub: Hub | undefined): boolean =>
      hub ? hub.encoding === encodingOf(backend.reported) : pinQuotaOf(pool).hasRoomForHub(pool);
    if (!this.#hub && !fits(hubOf(pool))) return "native";
    if (this.#hub && !mayHaveChanged && fits(this.#hub)) {
      if (this.#sentToItself) await this.#hub.sync();
      this.#sentToItself = false;
      return "shared";
    }
    const channels = new Set((await backend.ask(channelsSql)).map(([channel]) => channel ?? ""));
    const hub = this.#hub ?? hubOf(pool);
    if (this.#isClosed || this.#lost) return "native";
    if (!hub) return fits(hub) && channels.size > 0 ? channels : "native";
    const isShared = await this.#moveTo(hub, backend, fits(hub) ? channels : undefined);
    this.#sentToItself = false;
    return isShared || channels.size === 0 ? "shared" : "native";
  }

  /** Makes the client's backend, which it has given up, the hub of its pool. */
  startHub(backend: Backend, channels: ReadonlySet<string>): void {
    this.#channels = channels;
    this.#hub = new Hub(this.#client.pool, backend, this, channels);
  }

  close(): void {
    this.#isClosed = true;
    this.#hub?.want(this, none);
    this.#inbox.close();
  }

  /** False if the client has left the hub, as it does without `channels`. */
  async #moveTo(hub: Hub, backend: Backend, channels: ReadonlySet<string> | undefined): Promise<boolean> {
    const before = this.#channels;
    const added = [...(channels ?? none)].filter((channel) => !before.has(channel));
    this.#hub = hub;
    this.isMirrored = true;
    hub.want(this, new Set([...before, ...added]));
    await hub.sync();
    if (this.#isClosed || this.#lost) return true;
    let stays = channels !== undefined && channels.size > 0;
    if (channels && added.length > 0) stays = await this.#passMarker(hub, backend, channels);
    this.#inbox.merge(channels ?? before, backend.pid);
    this.#channels = stays && channels && !this.#hasClosed() ? channels : none;
    hub.want(this, this.#channels);
    void hub.sync();
    if (stays) return true;
    this.#hub = undefined;
    this.isMirrored = false;
    return false;
  }

  #hasClosed(): boolean {
    return this.#isClosed;
  }

  /** False if the marker could not be sent, or the hub is on another server. */
  async #passMarker(hub: Hub, backend: Backend, channels: ReadonlySet<string>): Promise<boolean> {
    const seen = { byHub: false };
    const marker = hub.marker(() => {
      seen.byHub = true;
      this.#channels = channels;
      this.#inbox.markMarker();
    });
    const before = this.#channels;
    this.#move = { marker, before };
    try {
      await backend.ask(marker.sql);
      if (!seen.byHub) await hub.sync();
      await backend.ask(`UNLISTEN ${hub.markerChannel}`);
    } catch (error) {
      // If the backend is lost, its client is ended anyway.
      if (!(error instanceof ProtocolError)) throw error;
    }
    if (!seen.byHub)
      for (const notification of this.#move.afterMarker ?? []) this.#inbox.addEarly(notification);
    if (!seen.byHub && before.size > 0)
      this.lose(new ProtocolError("this session's channels cannot be changed", "08006"));
    marker.forget();
    this.#move = undefined;
    return seen.byHub;
  }
}
