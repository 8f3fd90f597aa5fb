import type { DropInConnection } from "./connection.js";

/** The method that a drop-in adds to its driver's connection. */
export interface Exclusive {
  /**
   * Holds one turn while `work` runs, across any number of transactions, and gives its result. If that is a
   * promise, the turn is held until it settles. This thread's other connections to the file share the turn.
   */
  exclusive<T>(work: () => T): T;
}

export function exclusively<T>(connection: DropInConnection | undefined, work: () => T): T {
  if (typeof work !== "function") throw new TypeError("exclusive() takes a function.");
  if (!connection) return work();
  let release: (() => void) | undefined = connection.hold();
  try {
    const result = work();
    if (typeof (result as Partial<PromiseLike<unknown>> | null | undefined)?.then !== "function")
      return result;
    const settled = Promise.resolve(result).finally(release);
    release = undefined;
    return settled as T;
  } finally {
    release?.();
  }
}
