// What the SQLite benchmark says of its result, in the terminal and on the page alike.
import { printable } from "../../../core/text.js";
import { compare, type Ratio } from "../results/compare.js";
import { contenders, type ContenderName } from "../contenders.js";
import { writesPerJob } from "../setup/jobs.js";
import type { Figures } from "../results/result.js";
import type { Settings } from "../settings.js";
import { count, latency, times } from "../../page/numbers.js";
import { tailStartMs } from "../results/tail.js";

export const columns = ["writes/s", "p50", "p99", "max", "errors", "acknowledged", "rows"];

/** A drop-in that ran without the gate is marked so wherever it is named. */
export function labelOf({ dropInMode }: Settings, contender: ContenderName): string {
  return contender === "drop-in" && dropInMode === "direct" ? "drop-in (direct)" : contender;
}

export function cellsOf(settings: Settings, figures: Figures): string[] {
  const label = labelOf(settings, figures.contender);
  const { writesPerSecond, latencyMs, errors, acknowledged, rows, unfinished } = figures;
  return [
    unfinished > 0 ? `${label} *` : label,
    count(writesPerSecond),
    ...[latencyMs.p50, latencyMs.p99, latencyMs.max].map(latency),
    count(errors),
    count(acknowledged),
    rows === null ? "n/a" : count(rows),
  ];
}

export function processesIn(processes: number): string {
  return `${count(processes)} ${processes === 1 ? "process" : "processes"}`;
}

const directNotice =
  "THE GATE WAS NOT MEASURED. The drop-in ran in direct mode, with no queue and no shared fsync: " +
  "the native library did not load, or FAIRGATE=off is set.";

export function heading(settings: Settings): string[] {
  const { processes, processCounts, writes, pauseMs, inFlight, file, sql, python, pythonSqlite } = settings;
  const crowd = [...processCounts.slice(0, -1).map(count), processesIn(processes)].join(" / ");
  const load = [
    `${crowd} × ${count(writes)} writes`,
    ...(settings.workload === "jobs" ? [`${writesPerJob} to a job`] : []),
    pauseMs === 0 ? "no pause" : `0–${pauseMs} ms pause`,
    ...(settings.reconnect ? ["a new connection for each write"] : []),
    ...(inFlight > 1 ? [`${inFlight} in flight for fairgate`] : []),
    `synchronous = ${settings.synchronous.toUpperCase()}`,
  ];
  const node = `Node ${settings.node}, SQLite ${settings.sqlite}`;
  return [
    load.join(", "),
    ...(file === null ? [] : [`On a copy of ${printable(file)}: ${printable(sql ?? "the jobs")}`]),
    `Ran in ${printable(settings.dir)} (fsync ${latency(settings.fsyncMs)}), on ${settings.cores} cores, ` +
      (python === null ? node : `Python ${python}, SQLite ${pythonSqlite ?? ""}`),
    ...(settings.dropInMode === "direct" ? [directNotice] : []),
  ];
}

export function legend(settings: Settings): [name: string, meaning: string][] {
  return settings.contenders.map((name) => [
    labelOf(settings, name),
    contenders[name][settings.client] ?? "",
  ]);
}

/** What the table of one number of processes does not show. */
export function notesOn(settings: Settings, results: Figures[]): string[] {
  const lines = [];
  if (results.some(({ unfinished }) => unfinished > 0))
    lines.push(`* Cut off at ${settings.timeLimitSeconds} s: its worst waits might have been longer.`);
  for (const { contender, errorsByCode, acknowledged, changes } of results) {
    for (const [code, error] of Object.entries(errorsByCode)) {
      lines.push(`${contender}: ${count(error.count)} × ${printable(error.message)} (${printable(code)})`);
    }
    if (changes !== acknowledged) {
      const caveat = changes < acknowledged ? " A write that changes nothing needs no fsync." : "";
      lines.push(`${contender}: ${count(acknowledged)} writes changed ${count(changes)} rows.${caveat}`);
    }
  }
  return lines;
}

/** What holds for the whole run. */
export function caveats(settings: Settings, results: Figures[]): string[] {
  const lines = [];
  if (settings.workload === "jobs") {
    lines.push("Checked: no job ran twice, jobs were claimed by priority, and every counter is exact.");
  }
  if (results.some(({ rows }) => rows === null)) {
    lines.push(
      "Rows were not checked: only a plain INSERT or DELETE, with no trigger, leaves a count to check.",
    );
  }
  if (settings.inMemory) {
    lines.push("That folder is in memory, where fsync does nothing. Name one on a real disk with --dir.");
  }
  return lines;
}

export function shorterOrLonger(ratio: number): string {
  return ratio < 1 ? `${times(1 / ratio)} shorter` : `${times(ratio)} longer`;
}

export function verdict(settings: Settings, results: Figures[]): string[] {
  const [stock, another] = results.filter(({ contender }) => contenders[contender].stock);
  const by = ({ rival }: Ratio) => (another ? ` (${rival})` : "");
  const wait = (name: string, ratio: Ratio) => `a ${name} ${shorterOrLonger(ratio.ratio)}${by(ratio)}`;
  const lines = results.flatMap(({ contender }) => {
    const comparison = contenders[contender].stock ? undefined : compare(results, contender);
    if (!comparison) return [];
    const { writesPerSecond: rate, p99, max } = comparison;
    const gain = `${times(rate.ratio)} the writes/s${by(rate)}`;
    return `  ${labelOf(settings, contender)} has ${gain}, ${wait("p99", p99)} and ${wait("max", max)}.`;
  });
  if (!stock || lines.length === 0) return [];
  return [`Against ${another ? "the best stock figure in each column" : stock.contender}:`, ...lines];
}

/** The contender whose tail is told of. The one with the longer timeout sees more of it. */
export function bestTailFit(results: Figures[]): Figures | undefined {
  const named = (name: string) => results.find(({ contender }) => contender === name);
  return named("stock-immediate") ?? named("stock");
}

export function tailAdvice(results: Figures[]): string[] {
  const witness = bestTailFit(results);
  if (!witness?.tail) return [];
  const { samples, fit } = witness.tail;
  const evidence = `${count(samples)} ${samples === 1 ? "wait" : "waits"} by ${witness.contender} past ${latency(tailStartMs)}`;
  if (!fit) return [`Stock's tail has too few samples to fit: ${evidence}.`];
  return [
    `Stock SQLite's tail, fitted to ${evidence}:`,
    `each further ${timeout(fit.halvingSeconds)} of timeout halves the failures,`,
    `and at this load a timeout of ${timeout(fit.oneInAMillionSeconds)} fails one write in a million.`,
  ];
}

/** A fit is good for two digits at most. */
export function timeout(seconds: number): string {
  return `${seconds < 9.95 ? seconds.toPrecision(2) : count(Number(seconds.toPrecision(2)))} s`;
}
