/**
 * `concurrent`: BEGIN CONCURRENT for stock SQLite.
 *
 * The function reads from a snapshot and defers its writes. Its reads then go to the broker ahead of its
 * writes, in one atomic request, each with a digest of what it gave. If they all give the same again, the
 * function would have done the same there and then, so the result is serializable, phantoms included.
 */
import { runUntilAborted } from "../../core/calls.js";
import type { ConcurrentTransaction } from "../../core/database.js";
import { codeOf, FairgateError } from "../../core/errors.js";
import { Level } from "../../core/nesting.js";
import { type CallSettings, callSettings } from "../../core/options.js";
import { duration } from "../../core/text.js";
import type { WireStatement } from "../transport/messages.js";
import { conflictCode, digestOf } from "../sql/read-check.js";
import { Attempt } from "./attempt.js";
import { objectsOf, type Reader } from "./reader.js";
import { asAll, asRun } from "./requests.js";
import { Snapshots } from "./snapshots.js";
import type { SqliteTransaction } from "./transaction.js";

/** After this many conflicts the function runs alone, so that it cannot starve. */
const maxConflicts = 3;

type Work<T> = (tx: ConcurrentTransaction) => T | Promise<T>;

/** What `concurrent` needs of its handle. */
export interface Host {
  readonly lock: unknown;
  readonly maxWaiting: number;
  /** Undefined for a database in memory, which has only the one connection. */
  readonly newReader: (() => Reader) | undefined;
  commit(statements: WireStatement[], call: CallSettings): Promise<void>;
  transact<T>(work: (tx: SqliteTransaction) => Promise<T>, call: CallSettings): Promise<T>;
}

export class Concurrent {
  readonly #host: Host;
  readonly #snapshots: Snapshots | undefined;
  readonly #running = new Set<Promise<unknown>>();

  constructor(host: Host) {
    this.#host = host;
    this.#snapshots = host.newReader && new Snapshots(host.newReader);
  }

  get busy(): boolean {
    return this.#running.size > 0;
  }

  run<T>(work: Work<T>, call: CallSettings): Promise<T> {
    const { maxWaiting } = this.#host;
    if (this.#running.size > maxWaiting) {
      const message = `This handle has ${String(this.#running.size)} concurrent() calls unanswered, and maxWaiting is ${String(maxWaiting)}. Await them before making more.`;
      throw new FairgateError("FAIRGATE_QUEUE_FULL", message);
    }
    const running = this.#untilStored(work, call);
    this.#running.add(running);
    return running.finally(() => this.#running.delete(running));
  }

  /** Lets the calls already made finish. */
  async close(): Promise<void> {
    await Promise.allSettled(this.#running);
    await this.#snapshots?.close();
  }

  async #untilStored<T>(work: Work<T>, call: CallSettings): Promise<T> {
    for (let conflicts = 0; this.#snapshots && conflicts < maxConflicts; conflicts++) {
      const { result, reads, writes } = await this.#onSnapshot(this.#snapshots, work, call);
      // A snapshot is one moment in the order of commits, so a function that only read is done.
      if (writes.length === 0) return result;
      if (!reads) break;
      try {
        await this.#host.commit([...reads, ...writes], callSettings(call, { signal: call.signal }));
        return result;
      } catch (error) {
        if (codeOf(error) !== conflictCode) throw error;
      }
    }
    return this.#host.transact((tx) => alone(tx, work), callSettings(call, { signal: call.signal }));
  }

  /** `reads` is undefined if the function went on after a read had failed, which no digest can stand for. */
  async #onSnapshot<T>(
    snapshots: Snapshots,
    work: Work<T>,
    call: CallSettings,
  ): Promise<{ result: T; reads: WireStatement[] | undefined; writes: WireStatement[] }> {
    const reader = await snapshots.borrow(call);
    const level = new Level();
    let reads: WireStatement[] | undefined = [];
    const attempt = new Attempt((wire, statement, rowsFlag, options) =>
      level.enqueue(async () => {
        try {
          idle?.refresh();
          const found = await reader.readInSnapshot(wire, statement, rowsFlag, callSettings(call, options));
          reads?.push([wire[0], wire[1], null, [rowsFlag, digestOf(found)]]);
          return objectsOf(found);
        } catch (error) {
          reads = undefined;
          throw error;
        }
      }),
    );
    const stop = (why: Error): void => {
      attempt.stop(why);
    };
    // A snapshot keeps the WAL from starting over, and the handle has only so many.
    const idleMs = call.idleInTransactionTimeoutMs;
    let idle: NodeJS.Timeout | undefined;
    const watchIdle = (letGo: (why: Error) => void): void => {
      if (idleMs === 0) return;
      idle = setTimeout(() => {
        const why = idledTooLong(idleMs);
        stop(why);
        letGo(why);
      }, idleMs);
    };
    try {
      const run = (): Promise<T> => level.span(this.#host.lock, () => work(attempt.tx));
      const result = await runUntilAborted(call.signal, run, stop, watchIdle);
      return { result, reads, writes: attempt.finish() };
    } finally {
      clearTimeout(idle);
      attempt.stop();
      await level.settled();
      await snapshots.giveBack(reader);
    }
  }
}

async function alone<T>(tx: SqliteTransaction, work: Work<T>): Promise<T> {
  const attempt = new Attempt((wire, _statement, rowsFlag, options) =>
    tx.submit([wire], { ...asAll, flag: rowsFlag }, options),
  );
  const result = await work(attempt.tx);
  await tx.submit(attempt.finish(), asRun, undefined);
  return result;
}

function idledTooLong(limitMs: number): FairgateError {
  return new FairgateError(
    "FAIRGATE_IDLE_IN_TRANSACTION",
    `The function of concurrent() read nothing for ${duration(limitMs)}, and lost its snapshot. ` +
      "Do slow work outside it, or raise idleInTransactionTimeoutMs.",
    "rolled-back",
  );
}
