import { contenders, type ContenderName } from "../contenders.js";
import type { Figures } from "./result.js";

/** A measure of fairgate or its drop-in, as a multiple of the best that any stock contender reached on that measure. */
export interface Ratio {
  ratio: number;
  ours: number;
  theirs: number;
  rival: ContenderName;
}

export type Comparison = Record<"writesPerSecond" | "p99" | "max", Ratio>;

/** Undefined unless both that contender and a stock contender got a write through. */
export function compare(results: Figures[], contender: ContenderName = "fairgate"): Comparison | undefined {
  const working = results.filter((figures) => figures.acknowledged > 0);
  const gated = working.find((figures) => figures.contender === contender);
  const rivals = working.filter((figures) => contenders[figures.contender].stock);
  if (!gated || rivals.length === 0) return undefined;
  const against = (measure: (figures: Figures) => number, sign: 1 | -1): Ratio => {
    const best = rivals.reduce((a, b) => (sign * measure(b) > sign * measure(a) ? b : a));
    const [ours, theirs] = [measure(gated), measure(best)];
    return { ratio: ours / theirs, ours, theirs, rival: best.contender };
  };
  return {
    writesPerSecond: against((figures) => figures.writesPerSecond, 1),
    p99: against((figures) => figures.latencyMs.p99, -1),
    max: against((figures) => figures.latencyMs.max, -1),
  };
}
