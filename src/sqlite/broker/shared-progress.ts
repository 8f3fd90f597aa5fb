/**
 * How far the SQL thread is, in memory that the main thread shares. Each side changes it by
 * compare-and-swap, so they agree on whether a statement ended or was stopped first, and a stop can
 * never race a commit.
 */
import { type Progress, Stopped } from "../engine/report.js";
import type { JobProgress } from "../scheduler/runner.js";

/** Slot 0: how many of the job's requests it has reached, and a flag that closes it to more. */
const jobSlot = 0;
const closed = 2 ** 30;

/** Slot 1: the number of the running statement, 0 for none, or `stopped`. */
const statementSlot = 1;
const stopped = -1;

export class SharedProgress implements Progress {
  readonly memory: SharedArrayBuffer;
  readonly #slots: Int32Array;
  #statement = 0;

  constructor(memory = new SharedArrayBuffer(8)) {
    this.memory = memory;
    this.#slots = new Int32Array(memory);
  }

  startJob(): void {
    Atomics.store(this.#slots, jobSlot, 0);
  }

  admit(): boolean {
    const open = Atomics.load(this.#slots, jobSlot) & ~closed;
    return Atomics.compareExchange(this.#slots, jobSlot, open, open + 1) === open;
  }

  watch<T>(statement: () => T): T {
    Atomics.store(this.#slots, statementSlot, (this.#statement = (this.#statement % 2 ** 30) + 1));
    let result: T;
    try {
      result = statement();
    } catch (error) {
      throw this.#endsStopped() ? new Stopped() : error;
    }
    if (this.#endsStopped()) throw new Stopped();
    return result;
  }

  /** Closes the job to more requests. Undefined unless it has begun. */
  look(): JobProgress | undefined {
    if (Atomics.load(this.#slots, jobSlot) === 0) return undefined;
    const reached = Atomics.or(this.#slots, jobSlot, closed) & ~closed;
    return { reached, statement: Math.max(Atomics.load(this.#slots, statementSlot), 0) };
  }

  /** True if `statement` was still running. Its job then ends with it. */
  stop(statement: number): boolean {
    return Atomics.compareExchange(this.#slots, statementSlot, statement, stopped) === statement;
  }

  #endsStopped(): boolean {
    return Atomics.exchange(this.#slots, statementSlot, 0) === stopped;
  }
}
