// The tail of stock SQLite's waits.
//
// After a few short sleeps, which add up to 228 ms, SQLite's busy handler tries the lock every 100 ms. Each try
// has the same chance, however long the writer has waited, so the share still waiting falls by one factor for
// each try. The likeliest value of that chance is the tries that won over the tries made. A wait that timed out,
// or was under way at the time limit, adds its tries and no win, so a short timeout does not shorten the tail.

const retryMs = 100;
/** Halfway between the last short sleep and the first long one. */
export const tailStartMs = 228 + retryMs / 2;
/** With fewer tries that won, or that lost, the slope is uncertain by more than a third. */
export const minTailSamples = 30;

/** A wait past `tailStartMs`: how long it was watched, and whether it got the lock in that time. */
export type LongWait = [ms: number, served: boolean];

/** This is `tail` in `--json`. */
export interface Tail {
  /** Waits past `tailStartMs`. */
  samples: number;
  /** Null if there are too few samples. */
  fit: {
    /** So much more timeout halves the failures. */
    halvingSeconds: number;
    /** With this timeout, one write in a million fails. */
    oneInAMillionSeconds: number;
  } | null;
}

/** `writes` counts all of them, the quick ones too. */
export function fitTail(waits: LongWait[], writes: number): Tail {
  let [tries, won] = [0, 0];
  for (const [ms, served] of waits) {
    const steps = (ms - tailStartMs) / retryMs;
    tries += served ? Math.floor(steps) + 1 : Math.round(steps);
    if (served) won++;
  }
  const samples = waits.length;
  if (Math.min(won, tries - won) < minTailSamples) return { samples, fit: null };
  const halvingSeconds = retryMs / 1000 / -Math.log2(1 - won / tries);
  const halvings = Math.log2((samples / writes) * 1e6);
  return {
    samples,
    fit: { halvingSeconds, oneInAMillionSeconds: tailStartMs / 1000 + halvings * halvingSeconds },
  };
}

/** The share of writes that a fit expects to wait longer than `ms`. */
export function fittedShare(fit: NonNullable<Tail["fit"]>, ms: number): number {
  return 1e-6 * 2 ** ((fit.oneInAMillionSeconds - ms / 1000) / fit.halvingSeconds);
}
