/**
 * One connection to the server. It sorts the replies into the client's and the proxy's own.
 *
 * Invariants:
 *  B1. It counts against every limit until the server has closed its socket, which is when its process has gone.
 *      Only a connection that has gone silent is let go sooner.
 *  B2. It goes back to its pool only outside a transaction, owing no reply, with no request to cancel under way.
 *      So a cancel can reach nobody but the client that asked for it.
 *  B3. It is always in one of the waits in waits.ts, and each of those has an end.
 */
import { now } from "../../../core/alarm.js";
import { invariant, messageOf } from "../../../core/errors.js";
import { duration } from "../../../core/text.js";
import type { Identity } from "../../backend-check.js";
import { roleFromRow } from "../../hosts.js";
import type { Watched } from "../../liveness.js";
import { type Address, sendCancel } from "../../wire/dial.js";
import { Fields, ServerError } from "../../wire/fields.js";
import type { Link, Peer } from "../../wire/link.js";
import { flush, query, sync, terminate } from "../../wire/messages.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import { headerBytes, idleStatus, Reply, Request } from "../../wire/types.js";
import type { Catalogue } from "../catalogue/catalogue.js";
import type { Opened, Origin } from "../servers/connect.js";
import { maxStepMs } from "../servers/server.js";
import type { Row } from "../session/questions.js";
import { Values } from "../session/values.js";
import { type Dialect, dialectOf } from "../sql/dialect.js";
import { digest, PreparedCache, unknown } from "./prepared-cache.js";
import { expect, type Expected, Replies } from "./replies.js";
import { hiddenRoleSql, RoleReport } from "./role-report.js";
import { nextId } from "./client-info.js";
import { limitOf, type Wait, type WaitLimits } from "./waits.js";

/** "own" is the proxy's own use: a login's questions, or clearing up after a client. */
export type BackendState = "own" | "idle" | "leased" | "closing" | "gone";

const nextStates: Record<BackendState, readonly BackendState[]> = {
  own: ["idle", "closing"],
  idle: ["leased", "own", "closing"],
  leased: ["idle", "own", "closing"],
  closing: ["gone"],
  gone: [],
};

export interface Holding {
  readonly client: number;
  readonly who: string;
  readonly pins: number;
  readonly since: number;
  readonly sql: string;
}

/** The lease of the client that has the backend. */
export interface Holder {
  /** The server cannot answer until the client has sent more, as in COPY IN. */
  readonly isSending?: boolean;
  /** It only waits for notifications, so the backend is pinged when it is quiet. */
  readonly listens?: boolean;
  /** `passes` tells whether the reply is the client's. */
  onReply(type: number, bytes: Buffer, start: number, end: number, passes: boolean): void;
  onMoreBytes(bytes: Buffer, start: number, end: number): void;
  onLost(error: ProtocolError): void;
  describe(): Holding;
}

export interface BackendOwner {
  readonly waitLimits: WaitLimits;
  onClosing(backend: Backend, from: BackendState, reason: string): void;
  onGone(backend: Backend): void;
}

/** The most that is held of one message. Rows and COPY data stream, and have no limit. */
export const maxWholeBytes = 256 * 2 ** 20;
const shapesSql =
  /^(search_path|timezone\w*|datestyle|intervalstyle|client_encoding|standard_conforming_strings|array_nulls|transform_null_equals|xmloption|lc_monetary)$/i;
const recancelMs = 250;
/** No more than this is taken to be on its way in the kernel's buffers. */
const maxBufferedBytes = 2 ** 19;

export class Backend implements Peer, Watched {
  readonly id = nextId();
  readonly origin: Origin;
  /** One login cannot see what another's backends do, so each has its own checks. */
  readonly server: string;
  readonly link: Link;
  readonly address: Address;
  readonly pid: number;
  readonly replies = new Replies();
  readonly prepared = new PreparedCache();
  readonly role = new RoleReport(this);
  readonly connectedAt = now();
  state: BackendState = "own";
  holder: Holder | undefined;
  /** When it last went back to its pool, or began to close. */
  idleSince = this.connectedAt;
  /** Why it must close rather than serve again. */
  closeNeeded: string | undefined;
  /** Why even a client that keeps it between transactions must give it up. */
  eviction: string | undefined;
  identity: Identity | undefined;
  /** About when it last spoke, and for how long its present wait has been silent. */
  heardAt = this.connectedAt;
  /** -0 is a fraction to V8. A field that becomes one later makes it compile the whole relay again. */
  silentMs = -0;
  pingedAt = this.connectedAt;
  status: number = idleStatus;
  /** What the session has set, as far as is known, and what `connect_query` had set. */
  settings: Values | undefined = Values.none;
  baseline = Values.none;
  /** What the server has announced by ParameterStatus. */
  reported: Values;
  /** The ids of the client that had it last, and of the one whose ids lastval and currval may give. 0 is nobody. */
  lastClient = 0;
  sequenceOwner = 0;
  /** Some client has had it. A reset does not change this. */
  hasServed = false;
  /** Of its database, and that catalogue's epoch when the backend was new or last wiped. */
  catalogue: Catalogue | undefined;
  cleanAt = 0;
  cancelling: Promise<void> | undefined;
  readonly #owner: BackendOwner;
  readonly #cancelKey: string;
  /** When to cancel again what a departed client left running. A cancel is lost if it comes between statements. */
  #recancelAt = Infinity;
  #sample = { time: this.connectedAt, bytesRead: 0, progress: 0, wait: "setup" as Wait };
  /** The value of `replies.sent` at the last Flush. */
  #flushed = 0;
  /** What it waits for while it is the proxy's own. */
  #ownWait: "setup" | "question" | "ping" = "setup";
  #isKilled = false;
  #streamsToClient = false;
  #dialect: { reported: Values; dialect: Dialect } | undefined;
  #context = { settings: this.settings, reported: Values.none, digest: "" };
  #failQuestion: ((error: ProtocolError) => void) | undefined;

  constructor({ origin, link, address, greeting }: Opened, owner: BackendOwner) {
    this.origin = origin;
    this.server = `${address.ip ?? address.host} ${address.port} ${origin.credentials.user}`;
    this.link = link;
    this.address = address;
    this.pid = greeting.pid;
    this.reported = new Values(greeting.reported);
    this.#cancelKey = greeting.cancelKey;
    this.#owner = owner;
    link.handTo(this);
  }

  get isOpen(): boolean {
    return this.state !== "closing" && this.state !== "gone";
  }

  /** Nothing is under way, and no transaction is open. */
  get isAtRest(): boolean {
    return this.replies.isEmpty && !this.replies.inBatch && this.status === idleStatus;
  }

  get wait(): Wait {
    switch (this.state) {
      case "idle":
      case "gone":
        return "work";
      case "own":
        return this.#ownWait;
      case "closing":
        // A place on a server that has left the config is not worth waiting for.
        return this.#isKilled || !this.origin.server.isListed ? "kill" : "close";
      case "leased": {
        const { replies, link } = this;
        if (this.#failQuestion && !link.paused) return "question";
        // The server keeps its replies to an open batch until a Sync or a Flush.
        const isAsked =
          replies.answered < Math.max(replies.batchStart, this.#flushed) && !this.holder?.isSending;
        return (isAsked || link.congested) && !link.paused ? "statement" : "client";
      }
    }
  }

  get owed(): boolean {
    const { wait } = this;
    return wait !== "work" && wait !== "client";
  }

  get closing(): boolean {
    return this.state === "closing";
  }

  get progress(): number {
    return this.link.progress;
  }

  get sending(): number {
    return Math.min(this.link.unansweredBytes, maxBufferedBytes);
  }

  /** Stands for the settings that can change what the text of a statement means, such as the time zone of a literal. */
  get context(): string {
    const { settings, reported } = this;
    if (this.#context.settings !== settings || this.#context.reported !== reported) {
      const relevant = [...(settings?.map ?? []), ...reported.map].filter(([name]) => shapesSql.test(name));
      this.#context = { settings, reported, digest: digest(new Values(relevant).key) };
    }
    return this.#context.digest;
  }

  get dialect(): Dialect {
    const { reported } = this;
    if (this.#dialect?.reported !== reported) this.#dialect = { reported, dialect: dialectOf(reported) };
    return this.#dialect.dialect;
  }

  transition(to: BackendState): void {
    invariant(nextStates[this.state].includes(to), "a backend changes state in order");
    invariant(to !== "idle" || (this.isAtRest && !this.cancelling), "an idle backend has nothing under way");
    this.state = to;
    this.hasServed ||= to === "leased";
    this.#ownWait = "question";
  }

  request(expected: Expected, bytes: Buffer, start = 0, end = bytes.length): void {
    this.replies.push(expected);
    this.link.send(bytes, start, end);
    if (expected.request === Request.query) this.prepared.unnamed = unknown;
  }

  /** Asks for the replies to an open batch. */
  flush(): void {
    this.#flushed = this.replies.sent;
    this.link.send(flush);
  }

  /** Runs the proxy's own SQL, one piece at a time. */
  ask(sql: string): Promise<Row[]> {
    return this.converse([query(sql)]);
  }

  /** The same for any messages, of which the last is a Query or a Sync. */
  converse(messages: readonly Buffer[]): Promise<Row[]> {
    return new Promise((resolve, reject) => {
      if (!this.isOpen) throw new ProtocolError("the server closed the connection", "08006");
      const rows: Row[] = [];
      let error: ServerError | undefined;
      const onReply: Expected["onReply"] = (type, bytes, start, end) => {
        if (type === Reply.dataRow) rows.push(new Fields(bytes, start, end).valueList());
        else if (type === Reply.commandComplete) this.noteTag(new Fields(bytes, start, end).string());
        else if (type === Reply.error) error ??= new ServerError(bytes, start, end);
        else if (type === Reply.ready) {
          if (this.#failQuestion === reject) this.#failQuestion = undefined;
          if (error) reject(error);
          else resolve(rows);
        }
      };
      this.#failQuestion = reject;
      this.prepared.unnamed = unknown;
      for (const bytes of messages) this.request(expect(bytes.readUInt8(0), "none", { onReply }), bytes);
    });
  }

  /** Shows that the connection works, and brings the server's role up to date. */
  async ping(): Promise<void> {
    this.#ownWait = "ping";
    this.pingedAt = now();
    try {
      // Since PostgreSQL 14 the server reports a change of role with its next ReadyForQuery.
      if (!this.role.isHidden) await this.converse([sync]);
      else {
        const [row] = await this.ask(hiddenRoleSql).catch((error: unknown) => {
          if (!this.isOpen) throw error;
          return [];
        });
        this.role.noteAnswer(row && roleFromRow(row));
      }
    } finally {
      this.#ownWait = "question";
    }
  }

  pingIfListening(): void {
    if (this.holder?.listens && this.isAtRest) this.request(expect(Request.sync, "none"), sync);
  }

  /** Takes note of what a statement with this command tag has wiped. */
  noteTag(tag: string): void {
    if (tag === "DEALLOCATE ALL" || tag === "DISCARD ALL") this.prepared.clear();
    if (tag !== "DISCARD ALL") return;
    this.settings = Values.none;
    this.sequenceOwner = 0;
  }

  /** Runs a reset query. Unless that is DISCARD ALL, it may have reset any setting or none. */
  async reset(sql: string): Promise<void> {
    this.settings = undefined;
    await this.ask(sql);
    this.lastClient = 0;
  }

  /** Never rejects. If the server does not confirm it, the request may land at any time, so the backend will close. */
  cancel(): Promise<void> {
    return (this.cancelling ??= sendCancel(this.address, this.#cancelKey, this.#owner.waitLimits.cancelMs)
      .catch((error: unknown) => void (this.closeNeeded = `a cancel request failed: ${messageOf(error)}`))
      .then(() => (this.cancelling = undefined)));
  }

  /** Stops what a departed client left running, and rolls it back. No batch may be open: the Sync would commit it. */
  async rollBack(): Promise<void> {
    if (!this.replies.isEmpty) {
      this.#cancelUntilDone();
      await this.converse([sync]);
      this.#recancelAt = Infinity;
    }
    await this.cancelling;
    if (this.status !== idleStatus) await this.ask("ROLLBACK");
  }

  /** The server rolls back whatever is open. `midMessage` is true if only part of a message has been sent. */
  close(reason: string, { error = new ProtocolError(reason, "08006"), midMessage = false } = {}): void {
    if (!this.isOpen) return;
    const { state, holder } = this;
    this.transition("closing");
    this.idleSince = now();
    this.holder = undefined;
    this.#owner.onClosing(this, state, reason);
    holder?.onLost(error);
    this.#failQuestion?.(error);
    if (this.link.closed) return;
    if (!midMessage && !holder) this.link.send(terminate);
    this.link.end();
    if (!this.replies.isEmpty && !(error instanceof ServerError)) this.#cancelUntilDone();
  }

  /** Closes, and waits only a moment for the server to agree. */
  kill(reason: string): void {
    this.#isKilled = true;
    this.close(reason);
  }

  /** Gives up a connection that is lost. */
  cut(reason: string): void {
    if (this.isOpen) this.origin.server.suspectSince = now();
    const isUndecided = this.wait === "statement" && !this.holder?.listens;
    this.link.destroy();
    this.close(isUndecided ? `${reason}. Whether the statement took effect is unknown` : reason);
  }

  /** A check has found its process at work, so it still counts (B1). */
  noteWorking(): void {
    if (this.wait === "close") this.silentMs = 0;
  }

  /** Ends a wait that has lasted too long (B3). */
  sweep(time: number): void {
    const { wait, progress } = this;
    const { bytesRead } = this.link;
    const last = this.#sample;
    this.#sample = { time, bytesRead, progress, wait };
    if (bytesRead !== last.bytesRead) this.heardAt = last.time;
    const isSilent = wait === last.wait && (progress === last.progress || wait === "kill");
    this.silentMs = isSilent ? this.silentMs + Math.min(time - last.time, maxStepMs) : 0;
    if (time >= this.#recancelAt) this.#cancelUntilDone();
    const limitMs = limitOf(wait, this.#owner.waitLimits);
    if (this.silentMs > limitMs && this.closing) this.link.destroy();
    else if (this.silentMs > limitMs) {
      this.origin.server.suspectSince = time;
      this.close(`the server did not answer the proxy in ${duration(limitMs)}`);
    } else if (this.#recancelAt < Infinity && this.closeNeeded !== undefined) this.close(this.closeNeeded);
    else if (this.eviction !== undefined && wait === "client" && this.isAtRest) {
      this.close(this.eviction, { error: new ProtocolError(this.eviction, "57P01") });
    }
  }

  #cancelUntilDone(): void {
    this.#recancelAt = now() + recancelMs;
    if (!this.origin.server.isDead) void this.cancel();
  }

  headBytes(type: number, size: number): number {
    const streams = type === Reply.dataRow || type === Reply.copyData || type === Reply.functionResult;
    if (streams && this.replies.first?.passes === "all") return headerBytes;
    if (size > maxWholeBytes) throw new ProtocolError(`the server sent a message of ${size} bytes`);
    return size;
  }

  onMessage(type: number, bytes: Buffer, start: number, end: number): boolean {
    if (!this.isOpen) return false;
    const expected = this.replies.first;
    if (type === Reply.parameterStatus) {
      const fields = new Fields(bytes, start, end);
      const name = fields.string();
      this.reported = this.reported.with(name, fields.string());
      this.role.noteStatus(name);
    } else if (type === Reply.error) this.#onError(expected, bytes, start, end);
    else if (type === Reply.notification || (type === Reply.notice && !expected)) {
      this.holder?.onReply(type, bytes, start, end, true);
    } else {
      if (!expected) throw new ProtocolError("the server sent a message that nobody asked for");
      if (type === Reply.ready) this.status = bytes[start + headerBytes] ?? 0;
      this.replies.receive(expected, type);
      expected.onReply?.(type, bytes, start, end);
      this.#streamsToClient = expected.passes === "all";
      this.holder?.onReply(type, bytes, start, end, this.#streamsToClient);
    }
    return true;
  }

  #onError(expected: Expected | undefined, bytes: Buffer, start: number, end: number): void {
    const error = new ServerError(bytes, start, end);
    if (error.isFatal || !expected) {
      if (error.code.startsWith("57P0")) this.origin.server.suspectSince = now();
      this.close(`the server ended it: ${error.message}`, { error });
      return;
    }
    expected.onReply?.(Reply.error, bytes, start, end);
    this.replies.fail(expected, error.code);
    const { refusal } = expected;
    if (refusal) this.holder?.onReply(Reply.error, refusal, 0, refusal.length, true);
    else this.holder?.onReply(Reply.error, bytes, start, end, expected.passes !== "none");
  }

  onMoreBytes(bytes: Buffer, start: number, end: number): void {
    if (this.#streamsToClient) this.holder?.onMoreBytes(bytes, start, end);
  }

  onFault(error: unknown): void {
    this.close(messageOf(error));
  }

  onClose(error: Error | undefined): void {
    if (this.isOpen) this.origin.server.suspectSince = now();
    this.close(`the server closed the connection unexpectedly${error ? `: ${error.message}` : ""}`);
    this.#recancelAt = Infinity;
    this.transition("gone");
    this.#owner.onGone(this);
  }
}
