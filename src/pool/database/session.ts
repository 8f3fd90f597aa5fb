/**
 * One call's use of one connection, and the truth about each failure's `outcome`.
 *
 * A failure is "rolled-back" only if no commit was sent, or the server has answered it with an error and then said
 * that it is ready again. A commit that was sent, on a connection that then fell silent, is "unknown".
 */
import { onAbort } from "../../core/abort-watch.js";
import { unexpectedChanges } from "../../core/calls.js";
import type { BatchResult } from "../../core/database.js";
import { aborted, FairgateError } from "../../core/errors.js";
import { transactionEnded } from "../../core/nesting.js";
import type { CallSettings } from "../../core/options.js";
import type { PooledConnection } from "../connection.js";
import { connectionLost } from "../failures.js";
import type { Lease } from "../lease.js";
import type { TransactionSteps, Dialect, Runner, Step } from "./dialect.js";

export class Session implements Runner {
  readonly dialect: Dialect;
  /** The server has asked for the transaction to be run again. */
  conflicted = false;
  readonly #lease: Lease;
  readonly #connection: PooledConnection;
  #ended: Error | "finished" | undefined;
  #needsReset = false;
  /** How many transactions and savepoints are open. */
  #depth = 0;
  #onError: (() => void) | undefined;

  constructor(lease: Lease, dialect: Dialect) {
    this.dialect = dialect;
    this.#lease = lease;
    this.#connection = lease.connection;
  }

  /** The call's settings without its signal, for the steps of a transaction. */
  get settings(): CallSettings {
    const { leaseTimeouts } = this.#lease;
    return leaseTimeouts.signal ? { ...leaseTimeouts, signal: undefined } : leaseTimeouts;
  }

  get holdsConnection(): boolean {
    return !this.#ended && !this.#connection.lost;
  }

  get inTransaction(): boolean {
    return this.holdsConnection && this.#connection.inTransaction;
  }

  /** The steps for a savepoint inside those that are open. */
  get savepoint(): TransactionSteps {
    return this.dialect.savepoint(this.#depth);
  }

  /** Calls `letGo` if the connection goes between statements, as at the idle timeout. A running one tells by failing. */
  watch(letGo: (why: Error) => void): void {
    const connection = this.#connection;
    this.#unwatch();
    this.#onError = () => {
      if (!connection.quiet || !connection.lost) return;
      const why = Object.assign(connection.lost, { outcome: "rolled-back" });
      this.end(why);
      letGo(why);
    };
    connection.events.on("error", this.#onError);
  }

  #unwatch(): void {
    if (this.#onError) this.#connection.events.off("error", this.#onError);
  }

  /** Gives the connection back, and the pool rolls back what is open. Later steps fail with `why`. */
  end(why?: Error): void {
    if (this.#ended) return;
    this.#ended = why ?? "finished";
    this.#unwatch();
    if (why) this.#connection.interrupt(() => why);
    this.#lease.release(this.#needsReset);
  }

  send(steps: readonly Step[], call: CallSettings): Promise<BatchResult[]> {
    if (this.#isReady(call)) return this.#exchange(steps, call);
    return this.#ready(call).then(() => this.#exchange(steps, call));
  }

  /** Runs `steps` all or none, in one trip if the server can. Checking `expectChanges` takes a second. */
  async batch(wrapper: TransactionSteps, steps: readonly Step[], call: CallSettings): Promise<BatchResult[]> {
    await this.#ready(call);
    this.#checkNotAborted();
    const keptApart = !this.dialect.pipelines || steps.some((step) => step.expectChanges !== undefined);
    return await this.#orUndo(wrapper, async () => {
      const sent = [wrapper.open, ...steps, ...(keptApart ? [] : [wrapper.keep])];
      const results = (await this.#exchange(sent, call, steps[0])).slice(1, steps.length + 1);
      for (const [index, { changes }] of results.entries()) {
        const { expectChanges = changes, sql = "" } = steps[index] ?? {};
        if (changes !== expectChanges)
          throw unexpectedChanges(index, changes, expectChanges, this.#connection.withoutLiterals(sql));
      }
      if (keptApart) await this.#keep(wrapper, [], call);
      return results;
    });
  }

  /** Runs `work` in a transaction or a savepoint. What it leaves in `deferred` goes in one trip with the commit. */
  async within<T>(
    wrapper: TransactionSteps,
    call: CallSettings,
    work: () => Promise<T>,
    deferred: readonly Step[] = [],
  ): Promise<T> {
    await this.send([wrapper.open], call);
    this.#depth++;
    try {
      return await this.#orUndo(wrapper, async () => {
        const result = await work();
        await this.#keep(wrapper, deferred, call);
        return result;
      });
    } finally {
      this.#depth--;
    }
  }

  async #keep({ keep }: TransactionSteps, deferred: readonly Step[], call: CallSettings): Promise<void> {
    if (!this.#isReady(call)) await this.#ready(call);
    // COMMIT would answer ROLLBACK, with no error.
    this.#checkNotAborted();
    const unstoppable = { ...this.settings, statementTimeoutMs: 0 };
    if (deferred.length > 0 && this.dialect.pipelines) await this.#exchange([...deferred, keep], call);
    else {
      if (deferred.length > 0) await this.#exchange(deferred, call);
      await this.#exchange([keep], unstoppable);
    }
  }

  async #orUndo<T>({ undo }: TransactionSteps, work: () => Promise<T>): Promise<T> {
    try {
      return await work();
    } catch (error) {
      // If this fails, the transaction is gone or can no longer commit, which undoes the work as well.
      if (this.inTransaction) await this.send(undo, this.settings).catch(() => undefined);
      throw error;
    }
  }

  #checkNotAborted(): void {
    if (this.#connection.abortedBy) throw this.dialect.notCommitted(this.#connection.abortedBy);
  }

  #isReady(call: CallSettings): boolean {
    return this.holdsConnection && this.#connection.quiet && !call.signal;
  }

  async #ready({ signal }: CallSettings): Promise<void> {
    const connection = this.#connection;
    if (!this.#ended && !connection.quiet) await connection.settled();
    this.#checkOpen();
    if (connection.lost)
      throw Object.assign(connection.lost, {
        outcome: connection.inTransaction ? "rolled-back" : "not-started",
      });
    if (signal?.aborted) throw aborted(signal, connection.inTransaction ? "rolled-back" : "not-started");
  }

  #checkOpen(): void {
    if (this.#ended) throw this.#ended === "finished" ? transactionEnded() : this.#ended;
  }

  async #exchange(steps: readonly Step[], call: CallSettings, shown = steps[0]): Promise<BatchResult[]> {
    this.#checkOpen();
    const connection = this.#connection;
    const { signal, statementTimeoutMs } = call;
    const text = (connection.lastQuery = shown?.sql ?? "");
    const autocommits = !connection.inTransaction && !steps[0]?.begins;
    this.#needsReset ||= steps.some((step) => step.leavesState);
    const stop = (): void => {
      if (signal) connection.interrupt((outcome) => aborted(signal, outcome));
    };
    const unwatch = signal && onAbort(signal, stop);
    try {
      const results = this.dialect.exchange(connection, steps, text, statementTimeoutMs);
      if (signal?.aborted) stop();
      return await results;
    } catch (error) {
      unwatch?.();
      if (!this.#ended) await connection.settled();
      this.#checkOpen();
      const midway = autocommits && steps.some((step) => step.commitsMidway);
      throw this.#explained(error as Error, autocommits || steps.at(-1)?.sql === "COMMIT", midway);
    } finally {
      unwatch?.();
    }
  }

  #explained(error: Error, commits: boolean, midway: boolean): Error {
    const ours = error instanceof FairgateError;
    const answered = ours || this.dialect.isAnswer(error);
    const { lost } = this.#connection;
    const undetermined = midway || this.dialect.isUndetermined?.(error) === true;
    const outcome = undetermined || (commits && (lost || !answered)) ? "unknown" : "rolled-back";
    const shown = Object.assign(
      lost && !answered ? connectionLost(error, outcome, this.dialect.name) : error,
      { outcome },
    );
    // So that the stack leads to the code that awaited, and not to a socket.
    Error.captureStackTrace(shown);
    this.conflicted ||= this.dialect.isConflict(error);
    // As on SQLite, a statement that had to be stopped takes its whole transaction with it.
    if (ours) this.end(shown);
    return shown;
  }
}
