/**
 * The backends of one user in one database, and the queue for them.
 *
 * Invariants:
 *  O1. Borrowers are served in the order of their arrival. No backend is idle while one waits, unless paused.
 *  O2. `size` counts every connection from before its socket opens until the server has closed it. One is opened only
 *      below the pool's limit, and below every quota.
 *  O3. A failure that may pass keeps the queue. Attempts then go one at a time, further and further apart.
 */
import { now } from "../../../core/alarm.js";
import { BoundedCache } from "../../../core/bounded-cache.js";
import type { Stats } from "../../../core/database.js";
import { messageOf } from "../../../core/errors.js";
import { printable } from "../../../core/text.js";
import type { Log } from "../../../daemon/log.js";
import { FairQueue, Ticket } from "../../../queue/fair-queue.js";
import { WaitStats } from "../../../queue/wait-stats.js";
import { utf8 } from "../../wire/messages.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import type { Config } from "../config/config.js";
import type { Backend, BackendState, BackendOwner } from "../relay/backend.js";
import { SequenceUsage } from "../relay/sequences.js";
import type { Text } from "../relay/statements.js";
import { type WaitLimits, waitLimitsOf } from "../relay/waits.js";
import type { Servers } from "../servers/servers.js";
import type { Values } from "../session/values.js";
import { choose } from "./choice.js";
import type { Database } from "./database.js";
import { diagnose } from "./diagnosis.js";
import { Growth } from "./growth.js";
import { type Limits, limitsOf, type Quota } from "./limits.js";
import { Opener } from "./opener.js";
import { needsAsking, needsPing, reasonToClose, reasonToShed } from "./retirement.js";

export interface Borrower {
  /** 0 for a login, which is refused once the server has been down for `login_wait_timeout`. */
  readonly id: number;
  readonly wanted: Values | undefined;
  readonly waitLimitMs: number;
  onGrant(backend: Backend, time: number): void;
  onRefusal(error: ProtocolError): void;
}

/** What the pools of one proxy share. */
export interface ProxyContext {
  readonly config: Config;
  readonly log: Log;
  readonly paused: boolean;
  /** The proxy is shutting down: what is queued is served, and no new transaction begins. */
  readonly draining: boolean;
  readonly waits: WaitStats;
  readonly servers: Servers;
  /** The pools that need a backend, each with the quota that is in the way. */
  readonly waitingForQuota: Map<Pool, Quota>;
  /** The database's, the user's and the server's, in that order. */
  quotasOf(pool: Pool): readonly [Quota, Quota, Quota];
  shouldYield(pool: Pool, time: number): boolean;
  /** Closes an idle backend, if a starved pool needs its place. */
  offerRoom(time: number): void;
  onRoom(pool: Pool): void;
}

const maxAttempts = 5;
/** Beyond `max_client_conn`, this many logins may wait. */
const maxWaitingLogins = 1000;

export class Pool implements BackendOwner {
  readonly context: ProxyContext;
  readonly database: Database;
  readonly user: string;
  readonly queue = new FairQueue<Borrower>();
  /** Each with the quotas that it counts against. */
  readonly backends = new Map<Backend, readonly Quota[]>();
  /** The one that was used last is last. */
  readonly idle: Backend[] = [];
  readonly waits = new WaitStats();
  readonly texts = new BoundedCache<Text>();
  readonly sequenceUsage = new SequenceUsage();
  limits: Limits;
  quotas: readonly [Quota, Quota, Quota];
  readonly opener: Opener;
  waitLimits: WaitLimits;
  size = 0;
  clients = 0;
  usedAt = now();
  /** Rises when the backends that are open stop fitting the config. */
  generation = 0;
  readonly #growth = new Growth(this);
  readonly probes = this.#growth.probes;
  #dispatching = false;

  constructor(context: ProxyContext, database: Database, user: string) {
    this.context = context;
    this.database = database;
    this.user = user;
    this.limits = limitsOf(context.config, database.entry, user);
    this.quotas = context.quotasOf(this);
    this.waitLimits = waitLimitsOf(context.config.settings, this.limits.timeouts.query_timeout);
    this.opener = new Opener(this);
  }

  get label(): string {
    return `${printable(this.user, 63)}@${printable(this.database.name, 63)}`;
  }

  get isPaused(): boolean {
    return this.context.paused || this.database.paused;
  }

  /** When the borrower or probe that has waited longest came. */
  get waitingSince(): number {
    return Math.min(this.queue.first?.arrivedAt ?? Infinity, this.probes.first?.arrivedAt ?? Infinity);
  }

  get openCount(): number {
    let open = 0;
    for (const backend of this.backends.keys()) if (backend.isOpen) open++;
    return open;
  }

  /** Whether a newcomer would be served without waiting for another client. */
  get hasSpare(): boolean {
    let spare = 0;
    for (const { state } of this.backends.keys()) if (state === "idle" || state === "own") spare++;
    return spare > this.queue.length;
  }

  stats(time: number): Stats {
    const limit = this.limits.size === Infinity ? 0 : this.limits.size;
    const idle = this.idle.length;
    return this.waits.read(
      { limit, inUse: this.backends.size - idle, idle, waiting: this.queue.length },
      time,
    );
  }

  /** Gives the borrower's place in the queue, or undefined if it has been served. */
  acquire(borrower: Borrower): Ticket<Borrower> | undefined {
    const time = now();
    if (this.queue.length === 0 && this.idle.length > 0 && !this.isPaused) {
      this.#grant(borrower, 0, time);
      return undefined;
    }
    const ticket = new Ticket(borrower, time, borrower.waitLimitMs);
    this.queue.push(ticket);
    this.grow(time);
    return ticket;
  }

  withdraw(ticket: Ticket<Borrower>): void {
    if (ticket.waiting) this.queue.remove(ticket);
  }

  /** Runs the proxy's own work on a backend, in its turn. If that backend is lost, `work` runs again on another. */
  async use<T>(work: (backend: Backend) => Promise<T>, attempt = 1): Promise<T> {
    this.#checkRoomToWait();
    const backend = await new Promise<Backend>((resolve, onRefusal) => {
      const onGrant = (granted: Backend): void => {
        granted.transition("own");
        resolve(granted);
      };
      this.acquire({ id: 0, wanted: undefined, waitLimitMs: this.#loginWaitMs, onGrant, onRefusal });
    });
    try {
      return await work(backend);
    } catch (error) {
      if (backend.isOpen || attempt >= maxAttempts) throw error;
      return await this.use(work, attempt + 1);
    } finally {
      await this.recycle(backend, "");
    }
  }

  /** Runs `work`, which opens and closes a connection of its own, within the limits (O2). */
  async runProbe<T>(work: () => Promise<T>): Promise<T> {
    this.#checkRoomToWait();
    const leave = await new Promise<() => void>((admit, onRefusal) => {
      this.probes.push(new Ticket({ admit, onRefusal }, now(), this.#loginWaitMs));
      this.grow(now());
    });
    return work().finally(leave);
  }

  /** Takes back a backend that is at rest, and has nothing of its client's but settings that are known. */
  release(backend: Backend, wasPinged = false): void {
    const time = now();
    this.opener.route.observe(backend, time);
    const reason = reasonToClose(this, backend, time);
    if (reason !== undefined) {
      backend.close(reason);
      return;
    }
    backend.transition("idle");
    this.idle.push(backend);
    if (wasPinged) this.idle.sort((a, b) => a.idleSince - b.idleSince);
    else backend.idleSince = time;
    if (!wasPinged && needsAsking(backend, time) && this.opener.route.follows) void this.ping(backend);
    else this.#dispatch(time);
  }

  /** Takes an idle backend out until it has answered a ping. Never rejects. */
  async ping(backend: Backend): Promise<void> {
    this.idle.splice(this.idle.indexOf(backend), 1);
    backend.transition("own");
    await backend.ping().catch(() => undefined);
    if (backend.isOpen) this.release(backend, true);
  }

  /** Takes back a backend in any state, and runs `reset` on it unless that is empty. Never rejects. */
  async recycle(backend: Backend, reset: string): Promise<void> {
    try {
      if (backend.state === "leased") backend.transition("own");
      if (!backend.isAtRest || backend.cancelling) await backend.rollBack();
      if (reset !== "") await backend.reset(utf8(reset));
      if (backend.isOpen) this.release(backend);
    } catch (error) {
      backend.close(`it could not be reset: ${messageOf(error)}`);
    }
  }

  noteHold(since: number): void {
    const time = now();
    this.waits.released(time - since, time);
    this.context.waits.released(time - since, time);
  }

  grow(time: number): void {
    this.#growth.grow(time);
  }

  /** Asks the pools under `quota` to make room. */
  waitForQuota(quota: Quota): void {
    if (this.context.waitingForQuota.get(this) === quota) return;
    this.context.waitingForQuota.set(this, quota);
    this.context.offerRoom(now());
  }

  stopWaitingForQuota(): void {
    if (this.context.waitingForQuota.size > 0) this.context.waitingForQuota.delete(this);
  }

  mustYield(time: number): boolean {
    return this.context.waitingForQuota.size > 0 && this.context.shouldYield(this, time);
  }

  /** Takes up a new config. With `retires`, the backends that are open close as they come back. */
  reconfigure(retires: string | undefined): void {
    this.limits = limitsOf(this.context.config, this.database.entry, this.user);
    this.quotas = this.context.quotasOf(this);
    this.waitLimits = waitLimitsOf(this.context.config.settings, this.limits.timeouts.query_timeout);
    this.opener.reconfigure(retires);
    if (retires === undefined) return;
    this.generation++;
    for (const backend of this.backends.keys()) backend.closeNeeded = retires;
    for (const backend of [...this.idle]) backend.close(retires);
  }

  refuseAll(
    error: ProtocolError,
    which: (borrower: Borrower, arrivedAt: number) => boolean = () => true,
  ): void {
    const tickets: Ticket<Borrower>[] = [];
    for (let ticket = this.queue.first; ticket; ticket = ticket.behind) tickets.push(ticket);
    for (const ticket of tickets.filter(({ value, arrivedAt }) => which(value, arrivedAt))) {
      this.withdraw(ticket);
      ticket.value.onRefusal(error);
    }
  }

  sweep(time: number): void {
    for (let ticket = this.queue.expire(time); ticket; ticket = this.queue.expire(time)) {
      this.waits.timedOut(time - ticket.arrivedAt, time);
      this.context.waits.timedOut(time - ticket.arrivedAt, time);
      ticket.value.onRefusal(diagnose(this, time - ticket.arrivedAt, time));
    }
    for (let ticket = this.probes.expire(time); ticket; ticket = this.probes.expire(time)) {
      ticket.value.onRefusal(diagnose(this, time - ticket.arrivedAt, time));
    }
    for (const backend of this.backends.keys()) backend.sweep(time);
    for (const backend of [...this.idle]) {
      const reason = reasonToClose(this, backend, time) ?? reasonToShed(this, backend, time);
      if (reason !== undefined) backend.close(reason);
      else if (needsPing(backend, this.opener.route.follows, time)) void this.ping(backend);
    }
    if (!this.isPaused) this.opener.route.sweep(time, this.opener.credentials);
    this.#dispatch(time);
    this.grow(time);
  }

  onClosing(backend: Backend, from: BackendState, reason: string): void {
    if (from === "idle") this.idle.splice(this.idle.indexOf(backend), 1);
    for (const quota of this.backends.get(backend) ?? []) quota.closing++;
    if (this.context.config.settings.log_disconnections) {
      this.context.log(`backend ${backend.pid} of ${this.label} is closing: ${reason}`);
    }
  }

  onGone(backend: Backend): void {
    const quotas = this.backends.get(backend) ?? [];
    this.backends.delete(backend);
    this.context.servers.forget(backend);
    for (const quota of quotas) quota.closing--;
    this.freeSlot(quotas);
  }

  /** Counts a connection that is about to open, and gives the quotas that it counts against. */
  takeSlot(): readonly Quota[] {
    this.size++;
    for (const quota of this.quotas) quota.backends++;
    return this.quotas;
  }

  freeSlot(quotas: readonly Quota[]): void {
    this.size--;
    for (const quota of quotas) quota.backends--;
    this.context.onRoom(this);
  }

  get #loginWaitMs(): number {
    const { client_login_timeout } = this.context.config.settings;
    // The diagnosis must come before the login's own limit, which would only say that time ran out.
    const limitMs = Math.min(client_login_timeout * 900 || Infinity, this.limits.waitMs || Infinity);
    return limitMs === Infinity ? 0 : limitMs;
  }

  #checkRoomToWait(): void {
    this.usedAt = now();
    const waiting = this.queue.length + this.probes.length;
    if (waiting < this.context.config.settings.max_client_conn + maxWaitingLogins) return;
    throw new ProtocolError(`too many logins are waiting for a backend (${waiting})`, "53300");
  }

  #dispatch(time: number): void {
    if (this.#dispatching) return;
    this.#dispatching = true;
    try {
      for (
        let next = this.queue.first;
        next && this.idle.length > 0 && !this.isPaused;
        next = this.queue.first
      ) {
        this.queue.remove(next);
        this.#grant(next.value, Math.max(time - next.arrivedAt, 0), time);
      }
    } finally {
      this.#dispatching = false;
    }
  }

  #grant(borrower: Borrower, waitMs: number, time: number): void {
    const { idle } = this;
    const index = idle.length === 1 ? 0 : choose(idle, borrower, this.context.config, this.sequenceUsage);
    const [backend] = index === idle.length - 1 ? [idle.pop()] : idle.splice(index, 1);
    if (!backend) return;
    if (borrower.id !== 0) {
      this.waits.acquired(waitMs, time);
      this.context.waits.acquired(waitMs, time);
      this.database.traffic.waits++;
      this.database.traffic.waitMs += waitMs;
    }
    borrower.onGrant(backend, time);
  }
}
