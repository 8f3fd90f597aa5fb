/**
 * A mysql2 connection under watch: what it is running, how to stop that, and whether a transaction is open.
 *
 * Invariants:
 *  M1. A KILL reaches only the statement that it was meant for. Nothing more is written until it has been answered,
 *      and a statement of our own has taken the hit if it came late. A COMMIT is never killed.
 *  M2. A statement that is told to stop has an answer within `graceMs`. If the server gives none, the socket is cut.
 *  M3. An error does not say whether the transaction has survived it, so the server is asked after each.
 *  M4. When the server ends a transaction by itself, as at a deadlock, later statements would each commit. So the
 *      connection counts as in a spoiled transaction, and sends nothing but ROLLBACK.
 *  M5. A statement with no answer is checked on, each half of `deadPeerTimeoutMs`, until one or the other ends.
 */
import { EventEmitter } from "node:events";
import type { FieldPacket, ResultSetHeader } from "mysql2";
import { Alarm, now } from "../core/alarm.js";
import type { BatchResult } from "../core/database.js";
import { codeOf, FairgateError, type Outcome } from "../core/errors.js";
import { duration } from "../core/text.js";
import { graceMs, type Pooled, type Watcher } from "../pool/connection.js";
import { connectionLost, ranTooLong } from "../pool/failures.js";
import { endedByStatement, errnoOf, isAnswer, isReadOnly, queryInterrupted } from "./errors.js";
import type { Link } from "./server.js";
import type { SideChannel, Sign } from "./side-channel.js";
import { withoutLiterals } from "./sql-text.js";
import { command, type Step } from "./steps.js";
import { resultOf } from "./values.js";

const inTransactionFlag = 1;
/** A KILL that finds the connection between two commands may be lost. */
const killAgainMs = 200;
const nothing = command("DO 0");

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

export class Connection implements Pooled {
  readonly closed: Promise<void>;
  readonly events = new EventEmitter().on("error", () => undefined);
  readonly withoutLiterals = withoutLiterals;
  watcher: Watcher | undefined;
  statementTimeoutMs = 0;
  quiet = true;
  inTransaction = false;
  spoiledBy: Error | undefined;
  lastQuery: string | undefined;
  /** When the last statement ended, or the running one began. */
  since = now();
  lost: Error | undefined;

  readonly link: Link;
  readonly #side: SideChannel;
  readonly #checkEveryMs: number;
  readonly #alarm = new Alarm(() => {
    this.#ring();
  });
  readonly #whenQuiet: (() => void)[] = [];
  #running: Running | undefined;
  #stop: Stop | undefined;
  #cutAt = Infinity;

  constructor(link: Link, side: SideChannel, deadPeerTimeoutMs: number) {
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
  async exchange(steps: readonly Step[], limitMs: number): Promise<BatchResult[]> {
    this.quiet = false;
    const results: BatchResult[] = [];
    try {
      for (const step of steps) {
        this.#checkMayRun(step);
        const wasInside = this.inTransaction;
        if (step.before) await this.#send(step.before, limitMs);
        const result = await this.#send(step, limitMs);
        if (step.sql === "ROLLBACK") this.spoiledBy = undefined;
        else if (wasInside && !this.inTransaction && !step.mayCommit) throw this.#spoil(endedByStatement());
        // SLEEP and its like answer a KILL with a value.
        if (this.#stop?.sent && step.hidesKill)
          throw this.#stop.reason(step.writes ? this.#unconfirmed : "rolled-back");
        results.push(result);
      }
      if (this.#stop) await this.#recover();
      return results;
    } catch (error) {
      throw await this.#failed(error as Error, steps[results.length]);
    } finally {
      this.#stop = undefined;
      this.#becomeQuiet();
    }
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
    if (this.spoiledBy && sql !== "ROLLBACK") throw this.spoiledBy;
  }

  #send(step: Step, limitMs: number): Promise<BatchResult> {
    return new Promise((resolve, reject) => {
      if (this.lost) throw this.lost;
      const fail = (error: Error): void => {
        if (this.#running === running) this.#running = undefined;
        reject(error);
      };
      const answered = (error: Error | null, rows: unknown, fields?: FieldPacket[]): void => {
        if (this.#running !== running) return;
        this.#running = undefined;
        if (error) {
          reject(error);
          return;
        }
        // A CALL gives its results, and then the status.
        const several = fields?.at(-1) === undefined && Array.isArray(rows);
        const status = (several ? rows.at(-1) : fields ? undefined : rows) as ResultSetHeader | undefined;
        if (status) this.inTransaction = (status.serverStatus & inTransactionFlag) !== 0;
        resolve(several ? resultOf(step, rows[0], fields?.[0] as never) : resultOf(step, rows, fields));
      };
      const at = (this.since = now());
      const limitAt = limitMs > 0 && step.sql !== "COMMIT" ? at + limitMs : Infinity;
      const running = { step, limitMs, limitAt, checkAt: at + this.#checkEveryMs, fail };
      this.#running = running;
      this.#alarm.ringBy(Math.min(limitAt, running.checkAt));
      if (step.values.length === 0) this.link.client.query(step.sql, answered);
      else this.link.client.execute(step.sql, step.values as string[], answered);
    });
  }

  async #failed(error: Error, step: Step | undefined): Promise<Error> {
    const ours = error instanceof FairgateError;
    if (!ours && !isAnswer(error)) this.cut(error);
    if (error === this.spoiledBy) {
      if (this.#stop) await this.#recover();
      return error;
    }
    const wasInside = this.inTransaction;
    const stop = this.#stop;
    await this.#recover();
    const shown = stop && errnoOf(error) === queryInterrupted ? stop.reason("rolled-back") : error;
    if (isReadOnly(error)) this.watcher?.readOnly();
    if (!wasInside || this.inTransaction || step?.mayCommit) return shown;
    // A procedure may have committed before it failed.
    return this.#spoil(
      step?.commitsMidway && codeOf(error) !== "ER_LOCK_DEADLOCK" ? endedByStatement(error) : shown,
    );
  }

  /** M1 and M3. */
  async #recover(): Promise<void> {
    if (this.#stop) this.#stop.killAt = Infinity;
    if (this.#stop?.sent) await this.#stop.killing;
    this.#cutAt = Math.min(this.#cutAt, now() + graceMs);
    if (!this.lost) this.#alarm.ringBy(this.#cutAt);
    const inside = this.inTransaction;
    try {
      await this.#send(nothing, 0).catch(() => this.#send(nothing, 0));
    } catch (error) {
      if (!this.lost) this.cut(error as Error);
    }
    if (this.spoiledBy) this.inTransaction = inside;
    if (!this.lost) this.#cutAt = Infinity;
  }

  #spoil(error: Error): Error {
    this.inTransaction = true;
    return (this.spoiledBy = error);
  }

  #becomeQuiet(): void {
    this.quiet = true;
    this.since = now();
    while (this.#whenQuiet.length > 0) this.#whenQuiet.pop()?.();
    this.watcher?.stirred();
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
      if (running?.step === nothing) stop.killAt = Infinity;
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

  /** M5. */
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
