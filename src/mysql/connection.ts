/**
 * A mysql2 connection under watch: what it is running, how to stop that, and whether a transaction is open.
 *
 * Invariants:
 *  MY1. A KILL reaches only the statement that it was meant for. Nothing more is written until it has been answered,
 *      and a statement of our own has taken the hit if it came late. A COMMIT is never killed.
 *  MY2. A statement that is told to stop has an answer within `graceMs`. If the server gives none, the socket is cut.
 *  MY3. An error does not say whether the transaction has survived it, so the server is asked after each.
 *  MY4. When the server ends a transaction by itself, as at a deadlock, later statements would each commit. So the
 *      connection counts as in a spoiled transaction, and sends nothing but ROLLBACK.
 *  MY5. A statement with no answer is checked on, each half of `deadPeerTimeoutMs`, until one or the other ends.
 *  MY6. A connection that is cut in a statement or a transaction is ended on the server too, so that its locks go.
 *  MY7. A procedure can do what its CALL does not show. The server's flags say whether it left a transaction or a
 *      setting behind, and a savepoint whether the transaction around it is still the same one.
 */
import { EventEmitter } from "node:events";
import type { FieldPacket, ResultSetHeader } from "mysql2";
import { Alarm, now } from "../core/alarm.js";
import type { BatchResult } from "../core/database.js";
import { codeOf, FairgateError, type Outcome } from "../core/errors.js";
import { duration } from "../core/text.js";
import { graceMs, type PooledConnection, type Watcher } from "../pool/connection.js";
import { connectionLost, ranTooLong } from "../pool/failures.js";
import { endedByStatement, errnoOf, isAnswer, isReadOnly, leftOpen, queryInterrupted } from "./errors.js";
import type { Link } from "./server.js";
import type { SideChannel, Sign } from "./side-channel.js";
import { withoutLiterals } from "./sql-text.js";
import { command, type Step } from "./steps.js";
import { resultOf } from "./values.js";

const inTransactionFlag = 0x0001;
const stateChangedFlag = 0x4000;
/** A KILL that finds the connection between two commands may be lost. */
const killAgainMs = 200;
const nothing = command("DO 0");
const mark = command("SAVEPOINT fairgate_call");
const unmark = command("RELEASE SAVEPOINT fairgate_call");

type Reason = (outcome: Outcome) => Error;

interface Running {
  readonly step: Step;
  readonly limitMs: number;
  readonly limitAt: number;
  checkAt: number;
  /** What the last check found, and how many bytes had passed by then. */
  checked?: { sign: Sign; bytes: number };
  fail(error: Error): void;
}

interface Stop {
  readonly reason: Reason;
  killAt: number;
  /** A KILL has been written. */
  sent: boolean;
  killing?: Promise<void>;
}

export class MysqlConnection implements PooledConnection {
  readonly closed: Promise<void>;
  readonly events = new EventEmitter().on("error", () => undefined);
  readonly withoutLiterals = withoutLiterals;
  watcher: Watcher | undefined;
  statementTimeoutMs = 0;
  quiet = true;
  inTransaction = false;
  abortedBy: Error | undefined;
  lastQuery: string | undefined;
  /** When the last statement ended, or the running one began. */
  since = now();
  lost: Error | undefined;

  readonly link: Link;
  readonly #side: SideChannel;
  readonly #checkEveryMs: number;
  readonly #poolEnded: AbortSignal;
  readonly #alarm = new Alarm(() => {
    this.#ring();
  });
  readonly #whenQuiet: (() => void)[] = [];
  #running: Running | undefined;
  #stop: Stop | undefined;
  #cutAt = Infinity;
  /** The exchange has called a procedure. */
  #called = false;
  /** `mark` is in place. */
  #marked = false;

  constructor(link: Link, side: SideChannel, deadPeerTimeoutMs: number, poolEnded: AbortSignal) {
    this.#poolEnded = poolEnded;
    this.link = link;
    this.#side = side;
    this.#checkEveryMs = deadPeerTimeoutMs / 2 || Infinity;
    link.client.on("error", (error: Error) => {
      this.cut(error);
    });
    this.closed = new Promise((resolve) => {
      link.socket.once("close", () => {
        this.cut(new Error("The server closed the connection."));
        resolve();
      });
    });
  }

  get awaits(): "server" | "statement" {
    return this.#running && !this.#stop ? "statement" : "server";
  }

  /** Runs `steps` in turn, each within `limitMs`, and stops at the first that fails. */
  exchange(steps: readonly Step[], limitMs: number): Promise<BatchResult[]> {
    this.quiet = false;
    const [step] = steps;
    const wasInside = this.inTransaction;
    if (!step || steps.length > 1 || step.before || step.commitsMidway || this.abortedBy)
      return this.#finish(steps, limitMs, wasInside);
    // Nearly every exchange is one statement that goes well, and it costs one promise.
    return new Promise((resolve) => {
      const succeed = (result: BatchResult): void => {
        if (this.#stop || this.#changedTransaction(step, wasInside)) {
          resolve(this.#finish(steps, limitMs, wasInside, Promise.resolve(result)));
        } else {
          this.#becomeQuiet();
          resolve([result]);
        }
      };
      this.#write(step, limitMs, succeed, (error) => {
        resolve(this.#finish(steps, limitMs, wasInside, Promise.reject(error)));
      });
    });
  }

  command(sql: string, failed: () => void): void {
    this.exchange([sql === "" ? nothing : command(sql)], 0).catch(failed);
  }

  async settled(): Promise<void> {
    if (!this.quiet) await new Promise<void>((resolve) => this.#whenQuiet.push(resolve));
  }

  /** Stops the running statement, which then fails with `reason`. If it finishes first, its answer stands. */
  interrupt(reason: Reason): void {
    if (this.quiet || this.#stop || this.#running?.step.sql === "COMMIT") return;
    this.#stop = { reason, killAt: 0, sent: false };
    this.#cutAt = Math.min(this.#cutAt, now() + graceMs);
    this.#ring();
  }

  /** The server rolls back whatever is open. Later calls fail with `reason`. */
  close(reason?: Error): void {
    if (this.lost) return;
    const lost = (this.lost = reason ?? new FairgateError("FAIRGATE_CLOSED", "This connection is closed."));
    this.#cutAt = Math.min(this.#cutAt, now() + graceMs);
    this.#alarm.ringBy(this.#cutAt);
    this.hold(true);
    this.interrupt(() => lost);
    this.link.client.end(() => undefined);
  }

  cut(error: Error): void {
    const first = !this.lost;
    this.lost ??= connectionLost(error, "not-started", "MySQL");
    this.#alarm.clear();
    const mayHoldLocks = this.inTransaction || (this.#running && this.#running.step !== nothing);
    if (mayHoldLocks && !this.link.socket.destroyed) void this.#side.end(this.link, this.#poolEnded);
    this.link.socket.destroy();
    this.#running?.fail(error);
    if (!first) return;
    this.watcher?.lost(error);
    this.events.emit("error", error);
  }

  hold(alive: boolean): void {
    if (alive) this.link.socket.ref();
    else this.link.socket.unref();
  }

  /** What became of a statement that the server did not say it had stopped. */
  get #unconfirmed(): Outcome {
    return this.inTransaction ? "rolled-back" : "unknown";
  }

  #checkMayRun({ sql }: Step): void {
    if (this.#stop) throw this.#stop.reason("rolled-back");
    if (this.abortedBy && sql !== "ROLLBACK") throw this.abortedBy;
  }

  /** `sent` is the answer to a lone step that has gone already. */
  async #finish(
    steps: readonly Step[],
    limitMs: number,
    wasInside: boolean,
    sent?: Promise<BatchResult>,
  ): Promise<BatchResult[]> {
    const results: BatchResult[] = [];
    let inside = wasInside;
    try {
      for (const step of steps) {
        const result = await (sent ?? this.#run(step, limitMs));
        if (step.sql === "ROLLBACK") this.abortedBy = undefined;
        if (this.#changedTransaction(step, inside)) throw inside ? this.#ended() : leftOpen();
        // SLEEP and its like answer a KILL with a value.
        if (this.#stop?.sent && step.hidesKill)
          throw this.#stop.reason(step.writes ? this.#unconfirmed : "rolled-back");
        results.push(result);
        inside = this.inTransaction;
      }
      if (this.#stop) await this.#recover(limitMs);
      return results;
    } catch (error) {
      throw await this.#failed(error as Error, steps[results.length], limitMs);
    } finally {
      this.#stop = undefined;
      this.#called = this.#marked = false;
      this.#becomeQuiet();
    }
  }

  /** `step` has begun or ended a transaction, and was not meant to. */
  #changedTransaction(step: Step, wasInside: boolean): boolean {
    return wasInside !== this.inTransaction && !step.mayCommit && !step.begins;
  }

  #run(step: Step, limitMs: number): Promise<BatchResult> {
    this.#checkMayRun(step);
    if (step.before) return this.#send(step.before, limitMs).then(() => this.#send(step, limitMs));
    return step.commitsMidway ? this.#call(step, limitMs) : this.#send(step, limitMs);
  }

  /** MY7. */
  async #call(step: Step, limitMs: number): Promise<BatchResult> {
    if (this.inTransaction && !step.mayCommit) {
      await this.#send(mark, limitMs);
      this.#checkMayRun(step);
      this.#marked = true;
    }
    this.#called = true;
    const result = await this.#send(step, limitMs);
    if (this.#marked && this.#stop) await this.#recover(limitMs);
    if (await this.#markIsGone(limitMs)) throw this.#ended();
    return result;
  }

  async #markIsGone(limitMs: number): Promise<boolean> {
    if (!this.#marked) return false;
    this.#marked = false;
    return await this.#send(unmark, limitMs).then(
      () => false,
      () => true,
    );
  }

  #send(step: Step, limitMs: number): Promise<BatchResult> {
    return new Promise((resolve, reject) => {
      this.#write(step, limitMs, resolve, reject);
    });
  }

  #write(step: Step, limitMs: number, succeed: (result: BatchResult) => void, reject: Running["fail"]): void {
    if (this.lost) {
      reject(this.lost);
      return;
    }
    const fail = (error: Error): void => {
      if (this.#running !== running) return;
      this.#running = undefined;
      reject(error);
    };
    const answered = (error: Error | null, rows: unknown, fields?: FieldPacket[]): void => {
      if (error) fail(error);
      if (this.#running !== running) return;
      this.#running = undefined;
      // A CALL gives its results, and then the status.
      const several = fields?.at(-1) === undefined && Array.isArray(rows);
      const status = (several ? rows.at(-1) : fields ? undefined : rows) as ResultSetHeader | undefined;
      if (status) this.#note(status);
      succeed(several ? resultOf(step, rows[0], fields?.[0] as never) : resultOf(step, rows, fields));
    };
    const at = (this.since = now());
    const limitAt = limitMs > 0 && step.sql !== "COMMIT" ? at + limitMs : Infinity;
    const running = { step, limitMs, limitAt, checkAt: at + this.#checkEveryMs, fail };
    this.#running = running;
    this.#alarm.ringBy(Math.min(limitAt, running.checkAt));
    try {
      if (step.values.length === 0) this.link.client.query(step.sql, answered);
      else this.link.client.execute(step.sql, step.values as string[], answered);
    } catch (error) {
      fail(error as Error);
    }
  }

  #note({ serverStatus }: ResultSetHeader): void {
    this.inTransaction = (serverStatus & inTransactionFlag) !== 0;
    if (this.#called && serverStatus & stateChangedFlag) this.watcher?.retire();
  }

  async #failed(error: Error, step: Step | undefined, limitMs: number): Promise<Error> {
    const ours = error instanceof FairgateError;
    if (!ours && !isAnswer(error)) this.cut(error);
    if (error === this.abortedBy) {
      if (this.#stop) await this.#recover(limitMs);
      return error;
    }
    const wasInside = this.inTransaction;
    const stop = this.#stop;
    await this.#recover(limitMs);
    const shown = stop && errnoOf(error) === queryInterrupted ? stop.reason("rolled-back") : error;
    // MariaDB forgets at an error what the procedure had changed.
    if (this.#called) this.watcher?.retire();
    if (isReadOnly(error)) this.watcher?.readOnly();
    // A procedure may have committed before it failed.
    if (codeOf(error) !== "ER_LOCK_DEADLOCK" && (await this.#markIsGone(limitMs))) return this.#ended(shown);
    return !wasInside || this.inTransaction || step?.mayCommit ? shown : this.#markAborted(shown);
  }

  /** MY1 and MY3. */
  async #recover(limitMs: number): Promise<void> {
    if (this.#stop) this.#stop.killAt = Infinity;
    if (this.#stop?.sent) await this.#stop.killing;
    const inside = this.inTransaction;
    try {
      await this.#send(nothing, limitMs).catch(() => this.#send(nothing, limitMs));
    } catch (error) {
      if (!this.lost) this.cut(error as Error);
    }
    if (this.abortedBy) this.inTransaction = inside;
  }

  /** A statement has ended its transaction, or may have. */
  #ended(cause?: Error): Error {
    return this.#markAborted(
      this.lost ? connectionLost(cause ?? this.lost, "unknown", "MySQL") : endedByStatement(cause),
    );
  }

  #markAborted(error: Error): Error {
    this.inTransaction = true;
    return (this.abortedBy = error);
  }

  #becomeQuiet(): void {
    this.quiet = true;
    this.since = now();
    if (!this.lost) {
      this.#cutAt = Infinity;
      this.#side.heardAt = this.since;
    }
    while (this.#whenQuiet.length > 0) this.#whenQuiet.pop()?.();
    this.watcher?.activityChanged();
  }

  #ring(): void {
    const [at, running, stop] = [now(), this.#running, this.#stop];
    if (this.link.socket.destroyed) return;
    if (at >= this.#cutAt) {
      this.cut(
        stop?.reason(this.#unconfirmed) ?? new Error(`The server did not answer in ${duration(graceMs)}.`),
      );
      return;
    }
    if (stop) {
      if (running?.step === nothing || running?.step === unmark) stop.killAt = Infinity;
      else if (running && at >= stop.killAt) this.#kill(stop);
    } else if (running && at >= running.limitAt) {
      const shown = withoutLiterals(running.step.sql);
      this.interrupt((outcome) => ranTooLong(running.limitMs, shown, outcome));
    } else if (running && at >= running.checkAt) void this.#check(running);
    const dueAt = running ? (this.#stop?.killAt ?? Math.min(running.limitAt, running.checkAt)) : Infinity;
    this.#alarm.ringBy(Math.min(this.#cutAt, dueAt));
  }

  #kill(stop: Stop): void {
    const running = this.#running;
    let sent = false;
    stop.killAt = Infinity;
    const proceed = (): boolean => {
      sent = this.#running === running;
      stop.sent ||= sent;
      return sent;
    };
    stop.killing = this.#side
      .kill(this.link, graceMs, proceed)
      .catch((error: unknown) => {
        // It may yet arrive.
        if (sent && !isAnswer(error as Error)) this.cut(stop.reason(this.#unconfirmed));
      })
      .then(() => {
        if (this.#running === running) this.#alarm.ringBy((stop.killAt = now() + killAgainMs));
      });
  }

  /** MY5. */
  async #check(running: Running): Promise<void> {
    const progress = (): number => this.link.socket.bytesRead;
    const before = progress();
    const nextAt = now() + this.#checkEveryMs;
    running.checkAt = Infinity;
    const seen = await this.#side.signOf(this.link, this.#checkEveryMs);
    if (this.#running !== running) return;
    const { checked } = running;
    const bytes = progress();
    // A server that is reading a large statement waits for its client too.
    const sign = bytes !== before || (seen === "waiting" && running.step.isLarge) ? "alive" : seen;
    if (sign === "silent") this.cut(new Error(`It showed no life for ${duration(now() - this.since)}.`));
    else if (sign !== "alive" && sign === checked?.sign && bytes === checked.bytes)
      this.cut(new Error("The statement or its answer never arrived."));
    else this.#alarm.ringBy((running.checkAt = nextAt));
    running.checked = { sign, bytes };
  }
}
