/**
 * One client's time on one backend.
 *
 *   preparing   the backend is checked, and given the client's settings
 *   relaying    messages pass both ways
 *   settling    the transaction is over, and ReadyForQuery is held back while the server is asked what it left
 *   lingering   the backend waits a moment for a lastval()
 *
 * Invariants:
 *  E1. A lease ends in good order only at a ReadyForQuery of the client's that finds the backend at rest.
 *  E2. While preparing or settling, the proxy's question alone is on the backend. If the client leaves meanwhile,
 *      clearing up waits for the answer.
 *  E3. Before each ReadyForQuery, the client is told of every reported setting that differs from what it knows.
 *  E4. What a departed client left open is rolled back, never committed.
 */
import { now } from "../../../core/alarm.js";
import { invariant } from "../../../core/errors.js";
import { ServerError } from "../../wire/fields.js";
import type { Link } from "../../wire/link.js";
import { closeStatement, parameterStatus, readyIdle, sync } from "../../wire/messages.js";
import { asProtocolError, ProtocolError } from "../../wire/protocol-error.js";
import { idleStatus, Reply } from "../../wire/types.js";
import type { PoolMode } from "../config/settings.js";
import { hubOf } from "../listen/hub.js";
import type { Pool } from "../pool/pool.js";
import type { Values } from "../session/values.js";
import { lastingPins, Pin } from "../sql/effects.js";
import type { Backend, Holder, Holding } from "./backend.js";
import { makeReady, resetBefore, stopListening } from "./handover.js";
import { isIgnoredAtRest, type Requests } from "./requests.js";

type LeaseState = "preparing" | "relaying" | "settling" | "lingering" | "over";

const nextStates: Record<LeaseState, readonly LeaseState[]> = {
  preparing: ["relaying", "over"],
  relaying: ["settling", "lingering", "over"],
  settling: ["relaying", "lingering", "over"],
  lingering: ["relaying", "over"],
  over: [],
};

/** The client, as its lease sees it. */
export interface LeaseClient {
  readonly id: number;
  readonly who: string;
  readonly link: Link;
  readonly pool: Pool;
  readonly mode: PoolMode;
  readonly requests: Requests;
  /** What it has been told by ParameterStatus. */
  reported: Values;
  /** Its next request is to fail as cancelled. */
  cancelled: boolean;
  /** `failure` is why the backend turned out to be of no use. Nothing of the client's had been sent to it. */
  onLeaseEnd(failure?: ProtocolError): void;
  close(reason: string, error?: ProtocolError): void;
}

const lingerMs = 50;
/** After this many requests, a pipeline that never runs dry lets those who wait have a turn. */
const maxRequestsPerTurn = 256;

export class Lease implements Holder {
  readonly backend: Backend;
  readonly since: number;
  /** When the open transaction began, or undefined. */
  transactionSince: number | undefined;
  /** When the backend began its present request, or finished its last. */
  changedAt: number;
  readonly #client: LeaseClient;
  #state: LeaseState = "preparing";
  #reportedAtRest: Values;
  #turnStart: number;
  #hasRested = false;
  /** When the lease ended, the backend was listening to the channels that the hub has for this client. */
  #listens = false;
  #lingerUntil = 0;
  #timer: NodeJS.Timeout | undefined;
  #onMessageEnd: (() => void) | undefined;

  constructor(client: LeaseClient, backend: Backend, time: number) {
    this.#client = client;
    this.backend = backend;
    this.since = this.changedAt = time;
    this.#reportedAtRest = backend.reported;
    this.#turnStart = backend.replies.sent;
    backend.holder = this;
    backend.link.pair(client.link);
  }

  /** The client is between transactions, and keeps the backend only for its state. */
  get isResting(): boolean {
    return (
      this.#state === "lingering" || (this.#state === "relaying" && this.#hasRested && this.backend.isAtRest)
    );
  }

  get isSending(): boolean {
    return this.#client.requests.flow === "copying" || this.#isMidMessage;
  }

  describe(): Holding {
    const { id, who, requests } = this.#client;
    return { client: id, who, pins: requests.session.pinReasons, since: this.since, sql: requests.lastSql };
  }

  start(): void {
    const { backend } = this;
    const { id, pool, requests } = this.#client;
    const { settings } = pool.context.config;
    const reset = resetBefore(pool, backend, id, this.#client.mode);
    const isStale = this.since - backend.idleSince >= settings.server_check_delay * 1000;
    const check = isStale ? settings.server_check_query : "";
    if (reset !== "" || check !== "" || backend.settings?.key !== requests.session.settings.key) {
      void this.#prepare(reset, check);
    } else this.#begin();
  }

  /** False if the message must wait. The lease may have ended by then. */
  forward(type: number, bytes: Buffer, start: number, end: number): boolean {
    const { backend } = this;
    const { replies } = backend;
    const { requests, pool } = this.#client;
    if (this.#state === "lingering" && isIgnoredAtRest(type)) return true;
    if (this.#state === "lingering") this.#wake(type, bytes, start, end);
    if (this.#state !== "relaying") return false;
    const { sent, isEmpty: wasIdle } = replies;
    if (!wasIdle && sent - this.#turnStart > maxRequestsPerTurn && requests.flow === "open") {
      if (!replies.inBatch) this.#turnStart = replies.sent;
      if (!replies.inBatch && pool.queue.length > 0) return requests.hold(backend);
    }
    const taken = requests.forward(backend, type, bytes, start, end);
    if (requests.flow === "deferring") void this.#defer();
    else if (wasIdle && replies.sent > sent) {
      this.changedAt = now();
      this.transactionSince ??= this.changedAt;
    }
    return taken;
  }

  /** More of the client's message. */
  forwardRest(bytes: Buffer, start: number, end: number): void {
    if (this.#client.requests.streams) this.backend.link.send(bytes, start, end);
    if (!this.#isMidMessage) this.#onMessageEnd?.();
  }

  /** Resolves when the server has been told. */
  async cancel(): Promise<void> {
    if (this.#state === "preparing") this.#client.cancelled = true;
    else if (this.#state === "relaying" && !this.backend.replies.isEmpty) await this.backend.cancel();
  }

  /** The client has gone. */
  abandon(): void {
    const isAsking = this.#state === "preparing" || this.#state === "settling";
    this.#leave();
    this.#onMessageEnd?.();
    if (!isAsking) this.#clearUp();
  }

  onReply(type: number, bytes: Buffer, start: number, end: number, passes: boolean): void {
    const { link, requests, pool } = this.#client;
    if (
      type === Reply.notification &&
      requests.admission.subscription?.takes(this.backend, bytes, start, end)
    )
      return;
    if (passes) {
      pool.database.traffic.sentBytes += end - start;
      if (type === Reply.ready) {
        this.#onReady(bytes, start, end);
        return;
      }
      link.send(bytes, start, end);
      if (type === Reply.copyIn) {
        if (requests.flow !== "holding")
          throw new ProtocolError("the server began a COPY that no SQL showed");
        requests.flow = "copying";
        link.resume();
      } else if (type === Reply.error) {
        if (requests.flow === "copying") requests.flow = "holding";
        requests.admission.statementLog.onError(this.backend, new ServerError(bytes, start, end).code);
        if (requests.session.possibleChanges) requests.session.possibleChanges.hasUnsafeNames = true;
      }
    }
    if (this.#state === "relaying" && this.backend.replies.isEmpty && type !== Reply.notification) {
      this.changedAt = now();
      this.#goOn();
    }
  }

  onMoreBytes(bytes: Buffer, start: number, end: number): void {
    this.#client.pool.database.traffic.sentBytes += end - start;
    this.#client.link.send(bytes, start, end);
  }

  onLost(error: ProtocolError): void {
    const wasUnused = this.#state === "preparing" || this.#state === "lingering";
    // An error in the middle of a row would be read as a part of it.
    const canBeTold = this.backend.link.framer.missing === 0;
    this.#leave();
    this.#client.onLeaseEnd(error);
    if (wasUnused) this.#client.link.resume();
    else this.#client.close(`its backend was lost: ${error.message}`, canBeTold ? error : undefined);
  }

  get #isMidMessage(): boolean {
    return this.#client.requests.streams && this.#client.link.framer.missing > 0;
  }

  #transition(to: LeaseState): void {
    invariant(nextStates[this.#state].includes(to), "a lease changes state in order");
    this.#state = to;
  }

  #isOver(): boolean {
    return this.#state === "over";
  }

  #begin(): void {
    this.backend.lastClient = this.#client.id;
    this.#reportedAtRest = this.backend.reported;
    this.#transition("relaying");
  }

  async #prepare(reset: string, check: string): Promise<void> {
    const { backend } = this;
    const client = this.#client;
    const error = await makeReady(backend, reset, check, client.requests.session.settings);
    if (error) client.close(error.message, error);
    if (this.#isOver()) {
      this.#clearUp();
      return;
    }
    this.#begin();
    if (client.cancelled) this.#end();
    else client.link.resume();
  }

  #onReady(bytes: Buffer, start: number, end: number): void {
    const { backend } = this;
    const { pool, mode } = this.#client;
    const { traffic } = pool.database;
    const time = now();
    if (backend.replies.isEmpty) this.#client.requests.admission.claim?.answered();
    traffic.queries++;
    traffic.queryMs += time - this.changedAt;
    this.changedAt = time;
    if (backend.status === idleStatus) {
      traffic.transactions++;
      traffic.transactionMs += time - (this.transactionSince ?? time);
      this.transactionSince = backend.isAtRest ? undefined : time;
    } else if (mode === "statement") {
      const error = new ProtocolError("transaction blocks not allowed in statement pooling mode");
      this.#client.close(error.message, error);
      return;
    }
    if (!backend.isAtRest) {
      this.#sendReady(bytes, start, end);
      if (backend.replies.isEmpty) this.#goOn();
    } else if (this.#isUnsettled() || this.#mustAsk() || backend.cancelling || this.#isMidMessage)
      void this.#settle();
    else {
      this.#sendReady(bytes, start, end);
      this.#rest(time);
    }
  }

  #goOn(): void {
    this.#client.requests.flow = "open";
    this.#client.link.resume();
  }

  #sendReady(bytes: Buffer, start: number, end: number): void {
    const client = this.#client;
    const { reported, status } = this.backend;
    const { admission, session } = client.requests;
    admission.subscription?.onReady(status !== idleStatus, session.possibleChanges?.listens ?? false);
    if (client.reported.key !== reported.key) {
      for (const [name, value] of reported.map) {
        if (client.reported.map.get(name) !== value) client.link.send(parameterStatus(name, value));
      }
    }
    client.reported = reported;
    client.link.send(bytes, start, end);
  }

  #isUnsettled(): boolean {
    const { backend } = this;
    const { session, statements } = this.#client.requests;
    // A function may have changed a setting that the server reports. Any word that names none has them all read.
    if (backend.reported.key !== this.#reportedAtRest.key && !session.possibleChanges?.onlyResetsAll) {
      session.noteChanges().addSetting("?");
    }
    return (
      session.possibleChanges !== undefined ||
      statements.placeholders.length > 0 ||
      backend.settings?.key !== session.settings.key
    );
  }

  #mustAsk(): boolean {
    const { statementLog, subscription } = this.#client.requests.admission;
    return statementLog.isUnsettled(this.backend) || subscription?.isUnsettled === true;
  }

  async #settle(): Promise<void> {
    const { backend } = this;
    const { requests, mode } = this.#client;
    let firstChannels: ReadonlySet<string> | undefined;
    this.#transition("settling");
    try {
      if (this.#isMidMessage) await new Promise<void>((resolve) => (this.#onMessageEnd = resolve));
      await backend.cancelling;
      if (!this.#isOver()) {
        const placeholders = requests.statements.placeholders.splice(0);
        if (placeholders.length > 0) await backend.converse([...placeholders.map(closeStatement), sync]);
        await requests.admission.statementLog.settle(backend, requests.session);
        const listens = requests.session.possibleChanges?.listens ?? false;
        await requests.session.settle(backend, mode !== "session");
        this.#reportedAtRest = backend.reported;
        firstChannels = await requests.admission.shareListening(backend, listens);
      }
    } catch (error) {
      const cause = error instanceof ServerError ? "the session's settings cannot be restored: " : "";
      backend.close(cause + asProtocolError(error).message);
    }
    if (this.#isOver()) {
      this.#clearUp();
      return;
    }
    this.#sendReady(readyIdle, 0, readyIdle.length);
    if (firstChannels && !hubOf(this.#client.pool)) this.#endAsHub(firstChannels);
    else this.#rest(now());
  }

  /** The client's next statement must wait for a place among the pinned. Its transaction, if any, is only a BEGIN. */
  async #defer(): Promise<void> {
    const { backend } = this;
    const { requests } = this.#client;
    this.#transition("settling");
    try {
      if (backend.replies.inBatch) await backend.converse([sync]);
      await backend.cancelling;
      if (backend.status !== idleStatus) await backend.ask("ROLLBACK");
    } catch (error) {
      backend.close(asProtocolError(error).message);
    }
    if (this.#isOver()) {
      this.#clearUp();
      return;
    }
    requests.onIdle();
    this.#end();
  }

  /** Between transactions: keeps the backend, or gives it back. */
  #rest(time: number): void {
    const { mode, pool, requests } = this.#client;
    const { sequences } = requests;
    requests.onIdle();
    this.#hasRested = true;
    if (sequences.read && !sequences.advanced) this.#lingerUntil = 0;
    else if (sequences.advanced && pool.sequenceUsage.credit > 0) this.#lingerUntil ||= time + lingerMs;
    sequences.read = sequences.advanced = false;

    if (mode === "session" || requests.session.pinReasons !== 0) {
      if (this.#state === "settling") this.#transition("relaying");
      this.#resumeAtRest();
    } else if (this.#lingerUntil > time) {
      this.#transition("lingering");
      this.#timer = setTimeout(() => {
        pool.sequenceUsage.credit--;
        this.#end();
      }, this.#lingerUntil - time);
      this.#resumeAtRest();
    } else this.#end();
  }

  /** A new write is a new turn, which waits behind the others. */
  #wake(type: number, bytes: Buffer, start: number, end: number): void {
    const { requests, pool } = this.#client;
    const { advances, begins, readsSequence } = requests.peek(this.backend, type, bytes, start, end);
    const isNewTurn = (advances || begins) && !readsSequence;
    clearTimeout(this.#timer);
    if (isNewTurn) this.#lingerUntil = 0;
    if (isNewTurn && pool.queue.length > 0) this.#end();
    else this.#transition("relaying");
  }

  #end(): void {
    const client = this.#client;
    this.#leave();
    client.onLeaseEnd();
    if (this.#listens) void stopListening(client.pool, this.backend);
    else client.pool.release(this.backend);
    this.#resumeAtRest();
  }

  /** The backend goes on listening, for this client and for all later ones. */
  #endAsHub(channels: ReadonlySet<string>): void {
    const { requests } = this.#client;
    this.#leave();
    this.#client.onLeaseEnd();
    requests.admission.subscribe().startHub(this.backend, channels);
    requests.session.pins &= ~Pin.listen;
    requests.onIdle();
    this.#resumeAtRest();
  }

  #resumeAtRest(): void {
    this.#client.requests.admission.subscription?.onIdle();
    this.#client.link.resume();
  }

  #leave(): void {
    this.#transition("over");
    clearTimeout(this.#timer);
    this.backend.holder = undefined;
    this.backend.link.unpair();
    this.#client.pool.noteHold(this.since);
    this.#listens = this.#client.requests.admission.leaveBackend();
  }

  #clearUp(): void {
    const { backend } = this;
    const { pool, mode, requests } = this.#client;
    const { session, flow } = requests;
    if (!backend.isOpen) return;
    const mayCopy = flow !== "open" && !backend.replies.isEmpty;
    if (this.#isMidMessage || mayCopy || backend.replies.inBatch) {
      backend.close("its client left in the middle of a request", {
        midMessage: this.#isMidMessage || mayCopy,
      });
    } else if ((session.pins | (session.possibleChanges?.pins ?? 0)) & lastingPins) {
      backend.close("its client loaded a library, or called a function that leaves state");
    } else {
      const isDirty = this.#isUnsettled() || this.#mustAsk() || this.#listens || session.pinReasons !== 0;
      if (isDirty) backend.settings = undefined;
      const ownReset = isDirty ? "DISCARD ALL" : "";
      void pool.recycle(
        backend,
        mode === "session" ? pool.context.config.settings.server_reset_query : ownReset,
      );
    }
  }
}
