/** What a sweep means: the size to use, and what to doubt. */
import { printable } from "../../core/text.js";
import { count } from "../page/numbers.js";
import type { Point } from "./point.js";
import type { Sweep } from "./sweep.js";

const nearPeak = 0.95;
/** A Node process that is this busy sets the pace itself. */
const generatorLimit = 0.9;

export interface Curve extends Pick<Sweep, "settings" | "results" | "predicted"> {
  readonly peak: number;
  /** The smallest size within 5% of the peak. */
  readonly recommended: number;
  readonly generatorBound: boolean;
  readonly notes: readonly string[];
}

export function curveOf({ settings, results, predicted, firstError, otherSchemas }: Sweep): Curve {
  const peak = results.reduce((best, next) =>
    next.requestsPerSecond > best.requestsPerSecond ? next : best,
  );
  if (peak.requestsPerSecond === 0) throw new Error(`Every request failed: ${firstError ?? ""}`);
  const recommended =
    results.find((point) => point.requestsPerSecond >= peak.requestsPerSecond * nearPeak) ?? peak;
  const generatorBound = [peak, recommended].some((point) => point.generatorBusy >= generatorLimit);
  const largest = results.at(-1) ?? peak;
  const errors = results.reduce((total, point) => total + point.errors, 0);
  const notes = [
    generatorBound &&
      "The load generator was the bottleneck at the peak, so the server may do more with a larger pool. Try heavier SQL.",
    results.length > 1 && recommended === largest && "The curve was still rising at the largest size.",
    largest.size === settings.room &&
      `Sizes stop at ${settings.room}, which leaves a tenth of the server's budget to others.`,
    results.some((point) => point.latencyMs === null) &&
      "Where there is no latency, a round was shorter than the wait in the queue. Raise --seconds, or lower --callers.",
    settings.sameMachine &&
      "The load came from the server's own machine, so it took some of its CPU, and no network held a connection.",
    firstError !== undefined &&
      `${count(errors)} requests failed, and are not counted. The first: ${firstError}`,
    ...otherSchemas.map((name) => `Unless another run is using it: DROP SCHEMA ${name} CASCADE;`),
  ];
  return {
    settings,
    results,
    peak: peak.size,
    recommended: recommended.size,
    predicted,
    generatorBound,
    notes: notes.filter((note) => note !== false).map((note) => printable(note, 400)),
  };
}

export function pointAt({ results }: Curve, size: number): Point {
  return results.reduce((found, point) => (point.size === size ? point : found));
}
