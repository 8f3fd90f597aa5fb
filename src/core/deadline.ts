/** Waiting for a promise for a limited time. The work itself is not stopped. */
import { onAbort } from "./abort-watch.js";

/** Settles as `work` does, or after `limitMs` as `onLate` does, which may throw. */
export async function within<T, Late>(
  work: T | Promise<T>,
  limitMs: number,
  onLate: () => Late,
): Promise<T | Late> {
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise((resolve) => (timer = setTimeout(resolve, limitMs))).then(onLate);
  try {
    return await Promise.race([work, late]);
  } finally {
    clearTimeout(timer);
  }
}

/** Settles as `work` does, or rejects with `reason()` when `signal` fires. */
export async function untilAborted<T>(
  work: T | Promise<T>,
  signal: AbortSignal,
  reason: () => Error,
): Promise<T> {
  let unwatch: (() => void) | undefined;
  const aborted = new Promise<never>((_, reject) => {
    unwatch = onAbort(signal, () => {
      reject(reason());
    });
  });
  return await Promise.race([work, aborted]).finally(unwatch);
}
