/** A client that has logged in. It waits in its pool's queue whenever it has a request and no backend. */
import { now } from "../../../core/alarm.js";
import type { Ticket } from "../../../queue/fair-queue.js";
import { Fields } from "../../wire/fields.js";
import type { Link, Peer } from "../../wire/link.js";
import { errorResponse, fatal, parseComplete, readyIdle } from "../../wire/messages.js";
import { asProtocolError, ProtocolError } from "../../wire/protocol-error.js";
import { headerBytes, Request } from "../../wire/types.js";
import type { PoolMode } from "../config/settings.js";
import type { Borrower, Pool } from "../pool/pool.js";
import type { StartupSettings } from "../pool/startup-settings.js";
import { Session } from "../session/session.js";
import type { Values } from "../session/values.js";
import { dialectOf } from "../sql/dialect.js";
import { Pin } from "../sql/effects.js";
import { Admission } from "./admission.js";
import { type Backend, maxWholeBytes } from "./backend.js";
import { Lease, type LeaseClient } from "./lease.js";
import { isIgnoredAtRest, maxSmallBytes, Requests } from "./requests.js";
import { Sequences } from "./sequences.js";
import { Statements } from "./statements.js";
import type { ClientInfo } from "./client-info.js";

/** A Bind that is longer than this passes through without being held. */
const bindHeadBytes = 65_536;
/** As far as the id of the function. */
const callHeadBytes = headerBytes + 4;
/** A client whose backends fail this often before its request is sent is told so. */
const maxFailedStarts = 100;
const cancelledInQueue = errorResponse("ERROR", "57014", "canceling statement due to user request", {
  D: "It was still waiting for a backend.",
});

type OnGone = (client: Client, reason: string, refused: boolean) => void;

export class Client implements Peer, Borrower, LeaseClient {
  readonly id: number;
  readonly info: ClientInfo;
  readonly link: Link;
  readonly pool: Pool;
  readonly mode: PoolMode;
  readonly requests: Requests;
  reported: Values;
  cancelled = false;
  /** With neither of these, the client is idle. It never has both. */
  ticket: Ticket<Borrower> | undefined;
  lease: Lease | undefined;
  /** When its last lease ended. */
  idleSince = now();
  readonly #onGone: OnGone;
  /** "skipping" follows a cancel in the queue, up to the next Sync. */
  #state: "open" | "skipping" | "closed" = "open";
  #failedStarts = 0;

  constructor(info: ClientInfo, pool: Pool, startupSettings: StartupSettings, onGone: OnGone) {
    this.id = info.id;
    this.info = info;
    this.link = info.link;
    this.pool = pool;
    this.mode = pool.limits.mode;
    this.reported = startupSettings.reported;
    this.#onGone = onGone;
    const [session, sequences] = [
      new Session(startupSettings.settings),
      new Sequences(this.id, pool.sequenceUsage),
    ];
    const admission = new Admission(this, session, sequences, this.mode !== "session");
    const statements = new Statements(pool.texts, pool.database.traffic);
    this.requests = new Requests(session, statements, sequences, admission);
    this.#limitStatements();
  }

  get who(): string {
    const application = this.reported.map.get("application_name");
    return `${application ? `${application} at ` : ""}${this.info.place}`;
  }

  get wanted(): Values {
    return this.requests.session.settings;
  }

  get waitLimitMs(): number {
    const { waitLimitMs, user } = this.info;
    const { database, context } = this.pool;
    // The pool's user may be another.
    const own = context.config.users.get(user)?.query_wait_timeout ?? database.entry.query_wait_timeout;
    return waitLimitMs ?? (own ?? context.config.settings.query_wait_timeout) * 1000;
  }

  /** Between transactions, with nothing asked. */
  get isIdle(): boolean {
    return this.lease ? this.lease.isResting : !this.ticket && !this.requests.admission.claim?.isDeferred;
  }

  /** It has a session-mode backend or an advisory lock, which a shutdown that waits for backends leaves it. */
  get holdsSession(): boolean {
    if (!this.lease) return false;
    return this.mode === "session" || (this.requests.session.pins & Pin.advisoryLock) !== 0;
  }

  /** Since when it has waited for a backend, or for a place among the pinned. */
  get waitingSince(): number | undefined {
    return this.ticket?.arrivedAt ?? this.requests.admission.claim?.waitingSince;
  }

  get canBeNotified(): boolean {
    return this.lease ? this.lease.isResting : !this.requests.admission.claim?.opening;
  }

  headBytes(type: number, size: number): number {
    this.#check(type, size);
    if (type === Request.bind) return Math.min(size, bindHeadBytes);
    return type === Request.copyData
      ? headerBytes
      : type === Request.functionCall
        ? Math.min(size, callHeadBytes)
        : size;
  }

  onMessage(type: number, bytes: Buffer, start: number, end: number): boolean {
    if (this.#state === "closed") return false;
    this.#check(type, end - start);
    if (type === Request.terminate) {
      this.close("it said goodbye");
      return true;
    }
    const taken = this.#take(type, bytes, start, end);
    if (taken) this.pool.database.traffic.receivedBytes += end - start;
    return taken;
  }

  onMoreBytes(bytes: Buffer, start: number, end: number): void {
    this.pool.database.traffic.receivedBytes += end - start;
    this.lease?.forwardRest(bytes, start, end);
  }

  onDrain(): void {
    this.requests.admission.subscription?.onIdle();
    this.link.resume();
  }

  onFault(error: unknown): void {
    this.refuse(asProtocolError(error));
  }

  onClose(error: Error | undefined): void {
    this.close(error?.message ?? "it closed the connection");
  }

  onGrant(backend: Backend, time: number): void {
    this.ticket = undefined;
    this.#limitStatements();
    backend.transition("leased");
    this.lease = new Lease(this, backend, time);
    this.lease.start();
    this.link.resume();
  }

  onRefusal(error: ProtocolError): void {
    this.ticket = undefined;
    this.refuse(error);
  }

  onLeaseEnd(failure?: ProtocolError): void {
    this.idleSince = this.lease?.changedAt ?? this.idleSince;
    this.lease = undefined;
    this.requests.lastSql = "";
    this.#failedStarts = failure ? this.#failedStarts + 1 : 0;
    if (failure && this.#failedStarts > maxFailedStarts) this.refuse(failure);
  }

  /** Resolves when whatever the client is running has been told to stop. */
  async cancel(): Promise<void> {
    const { claim } = this.requests.admission;
    if (claim?.isDeferred) claim.cancel();
    else if (!this.ticket) await this.lease?.cancel();
    else {
      this.#leaveQueue();
      this.cancelled = true;
      this.link.resume();
    }
  }

  refuse(error: ProtocolError): void {
    this.close(error.message, error);
  }

  close(reason: string, error?: ProtocolError): void {
    if (this.#state === "closed") return;
    this.#state = "closed";
    const { lease } = this;
    if (error && !lease?.backend.link.framer.missing) this.link.hangUp(fatal(error));
    else this.link.destroy();
    this.#leaveQueue();
    this.lease = undefined;
    lease?.abandon();
    this.requests.admission.close();
    this.#onGone(this, reason, error !== undefined);
  }

  #limitStatements(): void {
    const { max_prepared_statements } = this.pool.context.config.settings;
    this.requests.statements.limitTo(this.mode === "session" ? 0 : max_prepared_statements);
  }

  #leaveQueue(): void {
    if (this.ticket) this.pool.withdraw(this.ticket);
    this.ticket = undefined;
  }

  #take(type: number, bytes: Buffer, start: number, end: number): boolean {
    if (this.pool.context.draining && this.isIdle && !this.holdsSession) {
      this.refuse(new ProtocolError("the proxy is shutting down", "57P01"));
      return false;
    }
    if (this.lease?.forward(type, bytes, start, end)) return true;
    // A client that does not read its replies is given no more.
    if (this.lease || this.waitingSince !== undefined || this.link.congested) return false;
    if (this.#answerAlone(type, bytes, start, end)) return true;
    this.ticket = this.pool.acquire(this);
    return this.#forwardIfLeased(type, bytes, start, end);
  }

  #forwardIfLeased(type: number, bytes: Buffer, start: number, end: number): boolean {
    return this.lease?.forward(type, bytes, start, end) ?? false;
  }

  /** Deals with a message that needs no backend. */
  #answerAlone(type: number, bytes: Buffer, start: number, end: number): boolean {
    const { link } = this;
    if (type === Request.sync) {
      this.#state = "open";
      link.send(readyIdle);
    } else if (this.#state === "skipping" || isIgnoredAtRest(type)) return true;
    else if (this.cancelled) {
      this.cancelled = false;
      link.send(cancelledInQueue);
      if (type === Request.query || type === Request.functionCall) link.send(readyIdle);
      else this.#state = "skipping";
    } else {
      const isLoneParse =
        type === Request.parse && end < link.framer.available && bytes[end] === Request.sync;
      if (!isLoneParse || this.pool.hasSpare) return false;
      const fields = new Fields(bytes, start, end);
      if (!this.requests.statements.adopt(fields.string(), fields.take(), dialectOf(this.reported)))
        return false;
      link.send(parseComplete);
    }
    this.idleSince = now();
    return true;
  }

  /** What the server would hang up on, or answer out of turn, must not reach it. */
  #check(type: number, size: number): void {
    const { max_packet_size, disable_pqexec } = this.pool.context.config.settings;
    let limit: number;
    switch (type) {
      case Request.query:
      case Request.parse:
        if (disable_pqexec && type === Request.query)
          throw new ProtocolError("simple queries are turned off");
        limit = maxWholeBytes;
        break;
      case Request.bind:
      case Request.copyData:
      case Request.functionCall:
        limit = 2 ** 30 - 1;
        break;
      case Request.sync:
      case Request.flush:
      case Request.copyDone:
      case Request.terminate:
        limit = headerBytes;
        break;
      case Request.describe:
      case Request.close:
        limit = bindHeadBytes;
        break;
      case Request.execute:
      case Request.copyFail:
        limit = maxSmallBytes;
        break;
      default:
        throw new ProtocolError(`invalid frontend message type ${type}`);
    }
    limit = Math.min(limit, max_packet_size);
    if (size > limit) throw new ProtocolError(`a message of ${size} bytes is over the limit of ${limit}`);
  }
}
