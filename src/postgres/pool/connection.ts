/**
 * A `pg.Client` under watch: what it is running, how to stop that, and how to close it for certain.
 * The borrower holds the client itself, so all this is learnt from its `query` and from the server's messages.
 *
 * Invariants:
 *  K1. A cancel reaches only the statement that it was meant for. While one is on its way, nothing more is written.
 *  K2. A statement that is told to stop has an answer within `graceMs`. If the server gives none, the socket is cut.
 *  K3. `closed` resolves when the server has hung up, which it does after freeing its slot, or when the socket is cut.
 *  K4. No error on the client is unhandled. After one, every call fails with `lost`.
 *  K5. If it was lost under a statement that may have committed, `lost` says "unknown" too. An ORM answers a failed
 *      COMMIT with ROLLBACK, and shows its caller only the second error.
 */
import { setImmediate } from "node:timers/promises";
import pg from "pg";
import { Alarm, now } from "../../core/alarm.js";
import { codeOf, FairgateError, invariant, type Outcome, withOutcome } from "../../core/errors.js";
import { duration } from "../../core/text.js";
import { graceMs, type PooledConnection, type Watcher } from "../../pool/connection.js";
import { connectionLost, ranTooLong, terminated } from "../../pool/failures.js";
import type { Identity } from "../backend-check.js";
import { type Host, type Role, roleFromStatus } from "../hosts.js";
import type { Watched } from "../liveness.js";
import {
  byteCounter,
  connectDriver,
  type Driver,
  intercept,
  type QueryObject,
  refuseQuery,
  type Wire,
} from "./driver.js";
import { isStalePrepared } from "./failures.js";
import { type Route, sendCancel } from "./side-channel.js";
import { outline, withoutLiterals } from "./sql-text.js";
import { type PacedQuery, releaseReader, waitsForServer } from "./streams.js";

/** A backend ignores a cancel that finds it between two messages. */
const cancelAgainMs = 200;
/** The most that Linux holds of what has been written to a socket. */
const sendBufferBytes = 4 * 2 ** 20;

const isCommit = /^\s*(commit|end)[\s;]*$/i;

interface Statement {
  readonly text: string;
  readonly limitMs: number;
  /** A cursor or a COPY, which goes at its reader's pace, and may never end by itself. */
  readonly paced: PacedQuery | undefined;
  failed: boolean;
  /** Since when the checks cannot tell whether it is running. */
  unsureSince?: number | undefined;
  /** The pool's own empty statement, which can store nothing. */
  readonly ping?: boolean;
}

type Reason = (outcome: Outcome) => Error;

const connections = new WeakMap<object, PostgresConnection>();

export function connectionOf(client: object): PostgresConnection {
  const connection = connections.get(client);
  invariant(connection, "the client came from this pool");
  return connection;
}

export class PostgresConnection implements PooledConnection, Watched, Route {
  readonly client: Driver;
  readonly createdAt = now();
  readonly closed: Promise<void>;
  readonly customStream: pg.ClientConfig["stream"];
  readonly socket: unknown;
  /** Which of a list it is to. */
  host: Host | undefined;
  address: string | undefined;
  server = "";
  identity: Identity | undefined;
  /** Known only where the pool chooses by it. */
  role: Role | undefined;
  /** The server's ParameterStatus messages. */
  readonly reported = new Map<string, string>();
  readonly withoutLiterals = withoutLiterals;
  watcher: Watcher | undefined;
  statementTimeoutMs = 0;
  /** As of the last ReadyForQuery. */
  inTransaction = false;
  /** How often the server has said that no transaction is open. */
  timesOutside = 0;
  /** The error that spoiled the open transaction. */
  abortedBy: Error | undefined;
  lastQuery: string | undefined;
  /** When the last statement ended, or, if it has a time limit, when the running one began. */
  since = now();
  lost: Error | undefined;

  readonly #wire: Wire;
  readonly #bytesRead: () => number;
  /** How much had been written when the server last answered. */
  #answeredBytes = 0;
  readonly #query: Driver["query"];
  readonly #alarm = new Alarm(() => {
    this.#ring();
  });
  /** Those not yet answered, the running one first. */
  readonly #statements: Statement[] = [];
  #busy = false;
  #stop: { statement: Statement; reason: Reason } | undefined;
  #cancelling = false;
  #cutAt = Infinity;
  #closing = false;
  readonly #whenQuiet: (() => void)[] = [];

  constructor(client: Driver, wire: Wire, customStream: pg.ClientConfig["stream"]) {
    this.client = client;
    connections.set(client, this);
    this.#wire = wire;
    this.customStream = customStream;
    this.socket = wire.stream;
    this.#bytesRead = byteCounter(wire.stream);
    this.#query = client.query.bind(client);
    client.query = (...args) => this.#queryForBorrower(args);
    // Not listeners, which a borrower's removeAllListeners() would take away.
    const emit = (client as Partial<Driver>).emit?.bind(client);
    client.emit = (event: string, ...args: unknown[]) => {
      if (event === "drain") this.#drained();
      else if (event === "error") this.#lose(args[0] as Error);
      return emit !== undefined && client.listenerCount(event) > 0 && emit(event, ...args);
    };
    wire.on("parameterStatus", (message: { parameterName: string; parameterValue: string }) => {
      this.#report(message.parameterName, message.parameterValue);
    });
    // pg listens to the socket only once it connects, which a subclass may put off.
    wire.stream.on("error", () => undefined);
    this.closed = new Promise((resolve) => {
      wire.stream.once("close", () => {
        this.#alarm.clear();
        // After pg's own listener, which may have an error to tell.
        process.nextTick(() => {
          this.#lose(terminated());
          resolve();
          const paced = this.#statements[0]?.paced;
          if (paced && this.lost) releaseReader(paced, wire, this.lost);
        });
      });
    });
  }

  get events(): Driver {
    return this.client;
  }

  get ending(): boolean {
    return Boolean(this.client._ending);
  }

  get listens(): boolean {
    // A pooler could make a ping wait in its queue, with the borrower's next statement behind it.
    return this.identity !== undefined && this.client.listenerCount("notification") > 0;
  }

  /** Nothing is running, and nothing is on its way. */
  get quiet(): boolean {
    return !this.#busy && !this.#cancelling;
  }

  /** What stands between it and `quiet`: a last word from the server, a statement, or a stream's reader. */
  get awaits(): "server" | "statement" | "reader" {
    const last = this.#statements.at(-1);
    if (!last || last.failed || last === this.#stop?.statement) return "server";
    return this.#statements.some(({ paced, failed }) => paced && !failed) ? "reader" : "statement";
  }

  /** The server has sent a byte. */
  get heard(): boolean {
    return this.#bytesRead() > 0;
  }

  /** The server says nothing while it takes a COPY in. */
  get progress(): number {
    const { bytesWritten, writableLength } = this.#wire.stream;
    return this.#bytesRead() + (this.#statements[0]?.paced ? bytesWritten - writableLength || 0 : 0);
  }

  get owed(): boolean {
    const [statement] = this.#statements;
    // The borrower has stopped reading, to slow the rows down.
    if (this.#wire.stream.readableLength > 0) return false;
    if (!statement?.paced || statement.failed) return this.#busy;
    return waitsForServer(statement.paced, this.#wire.stream);
  }

  get sending(): number {
    const { bytesWritten, writableLength } = this.#wire.stream;
    const bytes = bytesWritten - this.#answeredBytes || 0;
    return this.#statements[0]?.paced ? Math.min(bytes, sendBufferBytes + writableLength) : bytes;
  }

  async connect(): Promise<void> {
    const connected = connectDriver(this.client).then(() => {
      // It was cut before a subclass got round to connecting.
      if (this.lost) this.#wire.stream.destroy();
    });
    // pg's own error says more, if it has one.
    await Promise.race([connected, this.closed.then(() => setImmediate())]);
    if (this.lost) throw this.lost;
    const { host, port } = this.client;
    this.address = this.#wire.stream.remoteAddress;
    this.server = `${this.address ?? host} ${port}`;
    this.since = now();
    // pg has added its listeners. Standing in front of them reaches promises, callbacks and streams alike.
    intercept(this.#wire, "errorMessage", (error: Error) => this.#failed(error));
    intercept(this.#wire, "readyForQuery", (message: { status: string }) => {
      this.#answered(message.status);
      return message;
    });
  }

  /** The pool's own way to `client.query`. */
  send(query: unknown, text: string, limitMs: number): unknown {
    return this.#submit({ text, limitMs, paced: undefined, failed: false, ping: text === "" }, [query]);
  }

  command(text: string, failed: () => void): void {
    const callback = (error: Error | null): void => {
      if (error) failed();
    };
    this.send({ text, callback }, text, 0);
  }

  /** Fails a call of `client.query`, which sends nothing. */
  refuse(args: unknown[], error: Error): unknown {
    return refuseQuery(args, error, this.#wire);
  }

  /** The running statement has failed in the client, so only the server's last word is still to come. */
  failedEarly(): void {
    const [statement] = this.#statements;
    if (statement) statement.failed = true;
  }

  /** Resolves when it is quiet or lost. */
  async settled(): Promise<void> {
    if (!this.quiet && !this.lost) await new Promise<void>((resolve) => this.#whenQuiet.push(resolve));
  }

  /** Stops the running statement, which then fails with `reason`. If it finishes first, its answer stands. */
  interrupt(reason: Reason): void {
    const statement = this.#statements[0];
    if (!statement || this.#stop) return;
    this.#stop = { statement, reason };
    this.#cutAt = Math.min(this.#cutAt, now() + graceMs);
    this.#cancel();
  }

  /** The server rolls back whatever is open. Later calls fail with `reason`. */
  close(reason?: Error): void {
    if (this.#closing) return;
    this.#closing = true;
    const lost = (this.lost ??= reason ?? new FairgateError("FAIRGATE_CLOSED", "This client is closed."));
    this.#cutAt = Math.min(this.#cutAt, now() + graceMs);
    this.#alarm.ringBy(this.#cutAt);
    this.hold(true);
    // Not client.end(), which cuts the socket under a running statement and leaves the backend at work.
    this.client._ending = true;
    this.interrupt(() => lost);
    // Nobody is there to hang up.
    if (!this.server && !this.heard) this.cut(lost);
    else this.#wire.end();
  }

  /** The server, or the way to it, has been found dead. */
  giveUp(reason: string): void {
    const error = connectionLost(
      new Error(reason),
      this.#statements.length > 0 ? this.#outcome(false) : "not-started",
    );
    this.lost ??= this.#lostBy(error.cause);
    this.cut(error);
  }

  /** A check has found its backend at work. */
  seenWorking(): void {
    const [statement] = this.#statements;
    if (statement) statement.unsureSince = undefined;
  }

  /** A COMMIT is never cancelled. But where nobody can say that it is at work, its limit ends the wait for it. */
  giveUpCommit(): void {
    const [statement] = this.#statements;
    if (!statement || this.statementTimeoutMs === 0 || !isCommit.test(statement.text)) return;
    const limitMs = this.statementTimeoutMs;
    statement.unsureSince ??= now();
    if (now() - statement.unsureSince >= limitMs) this.giveUp(`COMMIT had no answer in ${duration(limitMs)}`);
  }

  /** Whatever is running fails with `error`. */
  cut(error: Error): void {
    this.lost ??= error;
    this.#wire.stream.destroy(error);
  }

  /** Whether the socket keeps the process alive. A custom stream may have no say. */
  hold(alive: boolean): void {
    const stream: Partial<Wire["stream"]> = this.#wire.stream;
    if (alive) stream.ref?.();
    else stream.unref?.();
  }

  #queryForBorrower(args: unknown[]): unknown {
    const query = args[0] as string | QueryObject | null | undefined;
    let text: unknown = query;
    let limitMs = this.statementTimeoutMs;
    let paced: PacedQuery | undefined;
    if (typeof query === "object" && query !== null) {
      text = query.text;
      if (typeof query.submit === "function") paced = query instanceof pg.Query ? undefined : query;
      else if (Number(query.query_timeout) > 0) {
        limitMs = Number(query.query_timeout);
        args[0] = Object.create(query, { query_timeout: { value: 0 } });
      }
    }
    const sql = typeof text === "string" ? text : "";
    if (paced || (limitMs > 0 && isCommit.test(sql))) limitMs = 0;
    if (!this.lost) this.lastQuery = sql;
    return this.#submit({ text: sql, limitMs, paced, failed: false }, args);
  }

  #submit(statement: Statement, args: unknown[]): unknown {
    if (this.lost) return this.refuse(args, this.lost);
    const wasBusy = this.#busy;
    this.#busy = true;
    if (this.#statements.push(statement) === 1 && statement.limitMs > 0) {
      this.since = now();
      this.#alarm.ringBy(this.since + statement.limitMs);
    }
    try {
      return this.#query(...args);
    } finally {
      if (this.client.readyForQuery) this.#drained();
      else if (!wasBusy) this.watcher?.activityChanged();
    }
  }

  #failed(error: Error): Error {
    const statement = this.#statements[0];
    const code = codeOf(error);
    if (statement) statement.failed = true;
    if (code === "25006") this.watcher?.readOnly();
    else if (isStalePrepared(error)) this.watcher?.retire();
    else if (statement && Reflect.get(error, "severity") === "FATAL")
      withOutcome(error, this.#outcome(false));
    const stop = this.#stop;
    const shown =
      code === "57014" && stop && stop.statement === statement ? stop.reason(this.#outcome(true)) : error;
    this.abortedBy ??= shown;
    return shown;
  }

  #answered(status: string): void {
    this.inTransaction = status !== "I";
    if (status === "I") this.timesOutside++;
    if (status !== "E") this.abortedBy = undefined;
    this.since = now();
    this.#answeredBytes = this.#wire.stream.bytesWritten;
    this.#statements.shift();
    if (this.#stop) this.#endStop();
    const next = this.#statements[0];
    // Before pg calls the borrower back, so that a client released from there is idle at once.
    if (!next) this.#busy = false;
    else if (next.limitMs > 0) this.#alarm.ringBy(this.since + next.limitMs);
  }

  #report(name: string, value: string): void {
    this.reported.set(name, value);
    if (!this.role || !["in_hot_standby", "default_transaction_read_only"].includes(name)) return;
    this.role = roleFromStatus(this.reported) ?? this.role;
    this.watcher?.roleChanged();
  }

  #drained(): void {
    this.#busy = false;
    if (this.#statements.length > 0) this.#statements.length = 0;
    if (this.#stop) this.#endStop();
    this.#activityChanged();
  }

  #activityChanged(): void {
    if (this.quiet) this.#wake();
    this.watcher?.activityChanged();
  }

  #wake(): void {
    while (this.#whenQuiet.length > 0) this.#whenQuiet.pop()?.();
  }

  #lose(error: Error): void {
    const first = this.lost === undefined;
    const [statement] = this.#statements;
    // pg is about to give this same error to each statement.
    if (statement) withOutcome(error, this.#outcome(false));
    this.lost ??= this.#lostBy(statement?.failed ? (this.abortedBy ?? error) : error);
    this.#wake();
    this.watcher?.lost(first ? error : this.lost);
  }

  /** K5. */
  #lostBy(cause: unknown): Error {
    const mayBeStored = this.#statements.length > 0 && this.#outcome(false) === "unknown";
    return connectionLost(cause, mayBeStored ? "unknown" : "not-started");
  }

  #cancel(): void {
    const { stream } = this.#wire;
    this.#alarm.ringBy(this.#cutAt);
    if (!this.client.connection) return;
    this.#cancelling = true;
    stream.cork();
    // Its own limit is the longer, so that the socket is cut before an unconfirmed cancel is given up (K1).
    void sendCancel(this, graceMs + 100).then(() => {
      this.#cancelling = false;
      stream.uncork();
      this.#endStop();
      this.#alarm.ringBy(now() + cancelAgainMs);
      this.#activityChanged();
    });
  }

  #endStop(): void {
    if (this.#cancelling || this.#stop?.statement === this.#statements[0]) return;
    this.#stop = undefined;
    if (!this.#closing) this.#cutAt = Infinity;
  }

  #ring(): void {
    if (this.#wire.stream.destroyed) return;
    const at = now();
    const statement = this.#statements[0];
    if (at >= this.#cutAt) {
      const error = this.#stop?.reason(this.#outcome(false)) ?? terminated();
      this.lost ??= this.#lostBy(error);
      this.cut(error);
    } else if (this.#stop || this.#closing) {
      if (this.#stop && !this.#cancelling && !statement?.failed) this.#cancel();
      this.#alarm.ringBy(this.#cutAt);
    } else if (statement?.limitMs) {
      const { limitMs, text } = statement;
      if (at < this.since + limitMs) this.#alarm.ringBy(this.since + limitMs);
      else this.interrupt((outcome) => ranTooLong(limitMs, withoutLiterals(text), outcome));
    }
  }

  /** What became of the running statement, if the server `confirmed` that it stopped it, or if it did not. */
  #outcome(confirmed: boolean): Outcome {
    // With pg's `pipeline`, those behind it have been sent too.
    const sent = this.#statements.slice(0, this.client.pipeline && !confirmed ? undefined : 1);
    if (sent.length === 1 && sent[0]?.ping) return "not-started";
    const statements = sent.flatMap(({ text }) => outline(text));
    if (statements.some((each) => each.commitsMidway)) return "unknown";
    const onlyBegins = statements.length > 0 && statements.every(({ head }) => /^(begin|start) /.test(head));
    // What follows a ROLLBACK in one text commits by itself.
    const staysInside =
      this.inTransaction && !statements.slice(0, -1).some(({ head }) => /^(rollback|abort) /.test(head));
    return confirmed || staysInside || onlyBegins ? "rolled-back" : "unknown";
  }
}
