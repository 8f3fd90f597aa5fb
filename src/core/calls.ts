/** What a call on a `Database` checks and promises, whatever the engine. */
import { onAbort } from "./abort-watch.js";
import type { BatchStatement } from "./database.js";
import { aborted, FairgateError, withOutcome } from "./errors.js";

/** A call never throws: what is wrong before it is sent rejects its promise too. */
export function refused(error: unknown): Promise<never> {
  return Promise.reject(withOutcome(error as Error, "not-started"));
}

export function checkText(sql: unknown): asserts sql is string {
  if (typeof sql !== "string") throw new TypeError("The SQL must be a string.");
  if (sql.includes("\0"))
    throw new TypeError("The SQL holds a NUL character, past which the database would read nothing.");
  if (!sql.isWellFormed())
    throw new TypeError("The SQL holds half of a surrogate pair, which UTF-8 cannot hold.");
}

export function checkWork(work: unknown): void {
  if (typeof work !== "function")
    throw new TypeError("A transaction takes a function, as in transaction(async (tx) => …).");
}

/** Checks all of a batch but its parameters, and gives each statement to `encode`. */
export function mapBatch<T>(statements: unknown, encode: (statement: BatchStatement) => T): T[] {
  if (!Array.isArray(statements)) throw new TypeError("batch takes an array of { sql, params }.");
  return Array.from(statements, (statement: Partial<BatchStatement> | null | undefined) => {
    if (typeof statement !== "object") throw new TypeError("batch takes an array of { sql, params }.");
    const { sql, params, expectChanges, ...rest } = statement ?? {};
    const [stray] = Object.keys(rest);
    // A misspelt expectChanges would otherwise drop its check in silence.
    if (stray !== undefined)
      throw new TypeError(
        `A batch statement has sql, params and expectChanges, but no ${JSON.stringify(stray)}.`,
      );
    checkText(sql);
    if (expectChanges !== undefined && (!Number.isSafeInteger(expectChanges) || expectChanges < 0))
      throw new TypeError("expectChanges must be a count of rows.");
    return encode({ sql, params, expectChanges });
  });
}

export function unexpectedChanges(
  index: number,
  changes: number,
  expected: number,
  sql: string,
): FairgateError {
  return new FairgateError(
    "FAIRGATE_UNEXPECTED_CHANGES",
    `Statement ${index + 1} of the batch changed ${changes} row(s), not the expected ${expected}, ` +
      `so the batch was undone: ${sql}`,
    "rolled-back",
  );
}

/**
 * When `signal` fires, the caller is let go at once. The function may run on, but `abort` makes its calls fail.
 * `watch` is given the way to let the caller go for another reason, such as an idle timeout.
 */
export async function runUntilAborted<T>(
  signal: AbortSignal | undefined,
  run: () => Promise<T>,
  abort: (error: Error) => void,
  watch?: (letGo: (error: Error) => void) => void,
): Promise<T> {
  if (!signal && !watch) return run();
  if (signal?.aborted) throw aborted(signal);
  let unwatch: (() => void) | undefined;
  try {
    return await new Promise<T>((resolve, reject) => {
      unwatch =
        signal &&
        onAbort(signal, () => {
          const error = aborted(signal, "rolled-back");
          abort(error);
          reject(error);
        });
      watch?.(reject);
      run().then(resolve, reject);
    });
  } finally {
    unwatch?.();
  }
}
