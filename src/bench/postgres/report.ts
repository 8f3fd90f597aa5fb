/** The pool-size curve, for a terminal and as a page. */
import Table from "cli-table3";
import { printable } from "../../core/text.js";
import { type Axis, renderPage } from "../page/page.js";
import { count, latency } from "../page/numbers.js";
import { type Curve, pointAt } from "./curve.js";
import type { Point } from "./point.js";

const barWidth = 24;
const head = ["pool", "requests/s", "p50", "p99", "held"];

function cells({ size, requestsPerSecond, latencyMs, holdMs }: Point): string[] {
  const waits = latencyMs ? [latency(latencyMs.p50), latency(latencyMs.p99)] : ["n/a", "n/a"];
  return [String(size), rate(requestsPerSecond), ...waits, latency(holdMs)];
}

function rate(perSecond: number): string {
  return perSecond < 100 ? perSecond.toFixed(1) : count(perSecond);
}

function about({ settings: { server, version, sql, callers, seconds } }: Curve): string[] {
  return [
    `PostgreSQL ${printable(version)} at ${server}`,
    `${count(callers)} callers, ${seconds} s for each size, running ${sql === null ? "the built-in transfer" : printable(sql)}`,
  ];
}

function formula({ settings: { cores, spindles } }: Curve): string {
  return cores === null ? "give --cores N for it" : `${cores} × 2 + ${spindles}`;
}

function shareOfPeak(curve: Curve, point: Point): number {
  return point.requestsPerSecond / pointAt(curve, curve.peak).requestsPerSecond;
}

export function renderCurve(curve: Curve): string {
  const { results, peak, recommended, predicted, notes } = curve;
  const grid = new Table({
    head: [...head, ""],
    colAligns: [...head.map(() => "right" as const), "left"],
    style: { head: [], border: [], compact: true },
  });
  for (const point of results) {
    const bar = "█".repeat(Math.round(shareOfPeak(curve, point) * barWidth));
    grid.push([...cells(point), point.size === recommended ? `${bar} ◀` : bar]);
  }
  const verdict = [
    `Recommended: ${recommended}, for all processes together. It is the smallest within 5% of the peak, which is at ${peak}.`,
    `Cores × 2 + spindles predicts ${predicted ?? "nothing"} (${formula(curve)}).`,
  ];
  const blocks = [about(curve), [grid.toString()], verdict, notes].filter((lines) => lines.length > 0);
  return `${blocks.map((lines) => lines.join("\n")).join("\n\n")}\n`;
}

export function renderCurvePage(curve: Curve): string {
  const { results, peak, recommended, predicted, notes } = curve;
  const sizes = results.map((point) => point.size);
  const largest = pointAt(curve, Math.max(...sizes));
  const ticks: Axis["ticks"] = sizes.map((value) => ({ value, label: String(value) }));
  const x = { label: "pool size", scale: "log", values: sizes, ticks } as const;
  const marks = [{ x: recommended, label: "recommended" }];
  const series = (label: string, of: (point: Point) => number | null) => ({ label, values: results.map(of) });
  return renderPage({
    title: "The pool-size curve",
    about: about(curve),
    blocks: [
      {
        kind: "headlines",
        items: [
          {
            label: "Recommended pool",
            value: String(recommended),
            note: "within 5% of the peak",
          },
          { label: "Cores × 2 + spindles", value: String(predicted ?? "–"), note: formula(curve) },
          { label: "Peak", value: `${rate(pointAt(curve, peak).requestsPerSecond)}/s`, note: `with ${peak}` },
          {
            label: `With ${largest.size}`,
            value: `${(shareOfPeak(curve, largest) * 100).toFixed(0)}%`,
            note: "of the peak",
          },
        ],
      },
      {
        kind: "chart",
        title: "Throughput",
        x,
        y: { label: "requests/s", scale: "linear" },
        series: [series("requests/s", (point) => point.requestsPerSecond)],
        marks,
      },
      {
        kind: "chart",
        title: "Latency",
        x,
        y: { label: "for one request", scale: "log", unit: "ms" },
        series: [
          series("p50", (point) => point.latencyMs?.p50 ?? null),
          series("p99", (point) => point.latencyMs?.p99 ?? null),
          series("held", (point) => point.holdMs),
        ],
        marks,
      },
      {
        kind: "table",
        title: "Figures",
        head,
        rows: results.map(cells),
        highlight: sizes.indexOf(recommended),
      },
      {
        kind: "notes",
        title: "Notes",
        lines: [
          ...notes,
          "p50 and p99 include the wait in the queue. Held is the mean time on a connection.",
        ],
      },
    ],
  });
}
