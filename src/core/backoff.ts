/** How long to pause before trying again. */

/** The pause after `failures` earlier ones: it doubles from `firstMs` up to `longestMs`. */
export function backoffMs(failures: number, firstMs: number, longestMs: number): number {
  return Math.min(firstMs * 2 ** failures, longestMs);
}

/** From half to one and a half times `ms`, so that a crowd does not come back together. */
export function jittered(ms: number): number {
  return ms * (0.5 + Math.random());
}

/** The pause between looks at another process. It grows with the time so far, or a crowd would starve that process. */
export function pollPauseMs(waitedMs: number): number {
  return jittered(Math.min(Math.max(waitedMs / 3, 10), 1000));
}
