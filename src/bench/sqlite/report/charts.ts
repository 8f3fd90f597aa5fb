// The charts of the SQLite benchmark. Series come in the contenders' order, so each keeps its colour.
import type { Axis, Chart } from "../../page/page.js";
import type { Figures, Result } from "../results/result.js";
import type { Settings } from "../settings.js";
import { count } from "../../page/numbers.js";
import { fittedShare, tailStartMs } from "../results/tail.js";
import { labelOf, processesIn, bestTailFit } from "./wording.js";

const points = 240;

/** `latenciesMs` rise. */
export function shareSlowerThan(latenciesMs: Float64Array, ms: number): number {
  let [low, high] = [0, latenciesMs.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((latenciesMs[middle] ?? 0) > ms) high = middle;
    else low = middle + 1;
  }
  return 1 - low / latenciesMs.length;
}

/**
 * The share of writes slower than t, twice: with t on a log scale, which tells the quick contenders apart, and
 * on a linear one, where a geometric tail is a straight line.
 */
export function tailCharts(results: Result[], settings: Settings): Chart[] {
  const timed = results.filter(({ latenciesMs }) => latenciesMs.length > 0);
  if (timed.length === 0) return [];
  const slowestMs = Math.max(...timed.map(({ figures }) => figures.latencyMs.max));
  const leastPercent = 100 / Math.max(...timed.map(({ latenciesMs }) => latenciesMs.length));
  const seriesAt = (timesMs: number[]) =>
    results.map(({ figures, latenciesMs }) => ({
      label: labelOf(settings, figures.contender),
      values: timesMs.map((ms) => (latenciesMs.length > 0 ? 100 * shareSlowerThan(latenciesMs, ms) : null)),
    }));
  const ticks = decades(leastPercent, 100).map((value) => ({ value, label: `${value}%` }));
  const y: Axis = { label: "of all writes", scale: "log", unit: "%", ticks };

  const fromMs = 10 ** Math.floor(Math.log10(Math.min(...timed.map(({ figures }) => figures.latencyMs.p50))));
  const toMs = Math.max(slowestMs, fromMs * 10);
  const logMs = Array.from({ length: points + 1 }, (_, at) => fromMs * (toMs / fromMs) ** (at / points));
  const charts: Chart[] = [
    {
      kind: "chart",
      title: `Writes slower than t, with ${processesIn(settings.processes)}`,
      x: { label: "t", scale: "log", unit: "ms", values: logMs, ticks: decades(fromMs, toMs).map(timeTick) },
      y,
      series: seriesAt(logMs),
    },
  ];

  const fit = bestTailFit(results.map(({ figures }) => figures))?.tail?.fit;
  if (!fit) return charts;
  const polledMs = Math.max(...timed.map(({ figures }) => (figures.tail ? figures.latencyMs.max : 0)));
  const linearMs = Array.from({ length: points + 1 }, (_, at) => (polledMs * at) / points);
  const fitted = linearMs.map((ms) => {
    const percent = 100 * fittedShare(fit, ms);
    return ms >= tailStartMs && percent >= leastPercent ? percent : null;
  });
  charts.push({
    kind: "chart",
    title: "With t linear, a geometric tail is straight",
    x: { label: "t", scale: "linear", unit: "s", values: linearMs.map((ms) => ms / 1000) },
    y,
    series: [...seriesAt(linearMs), { label: "fit", values: fitted }],
  });
  return charts;
}

/** Writes/s and p99 against the number of processes. */
export function scalingCharts(settings: Settings, results: Figures[]): Chart[] {
  const { processCounts, contenders } = settings;
  if (processCounts.length < 2) return [];
  const ticks = processCounts.map((value) => ({ value, label: count(value) }));
  const x = { label: "processes", scale: "log", values: processCounts, ticks } as const;
  const seriesOf = (measure: (figures: Figures) => number) =>
    contenders.map((name) => ({
      label: labelOf(settings, name),
      values: results.filter(({ contender }) => contender === name).map(measure),
    }));
  return [
    {
      kind: "chart",
      title: "Writes per second",
      x,
      y: { label: "writes/s", scale: "linear" },
      series: seriesOf((figures) => figures.writesPerSecond),
    },
    {
      kind: "chart",
      title: "The 99th percentile",
      x,
      y: { label: "p99", scale: "log", unit: "ms" },
      series: seriesOf((figures) => figures.latencyMs.p99),
    },
  ];
}

/** The powers of ten from `least` to `most`. */
function decades(least: number, most: number): number[] {
  const first = Math.ceil(Math.log10(least));
  return Array.from({ length: Math.floor(Math.log10(most)) - first + 1 }, (_, at) =>
    Number(`1e${first + at}`),
  );
}

function timeTick(ms: number): { value: number; label: string } {
  return { value: ms, label: ms < 1000 ? `${ms} ms` : `${ms / 1000} s` };
}
