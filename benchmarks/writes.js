// The rows that are runs of `fairgate bench sqlite`.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { compare } from "../dist/bench/sqlite/results/compare.js";
import { count, latency } from "../dist/bench/page/numbers.js";
import { inScratch } from "./in-scratch.js";

const cli = join(import.meta.dirname, "../dist/cli/main.js");

// Each check takes the first contender's figures and their comparison with stock. Without a bound, it only reports.
export const rate =
  (least) =>
  (_figures, { writesPerSecond: { ratio, ours, theirs, rival } }) => ({
    target: least ? `${least}× the writes/s` : "writes/s: none",
    measured: `${ratio.toFixed(2)}× (${count(ours)} against ${count(theirs)}, ${rival})`,
    met: least && ratio >= least,
  });

const share = (ratio) => (ratio < 1 ? `1/${(1 / ratio).toFixed(1)}` : `${ratio.toFixed(1)}×`);

/** The verdict is against the shortest stock wait. If the fastest stock contender has another, it is given too. */
export const wait = (measure, divisor) => (_figures, comparison, results) => {
  const { ratio, ours, theirs, rival } = comparison[measure];
  const fastest = results.find(({ contender }) => contender === comparison.writesPerSecond.rival);
  const aside =
    fastest.contender === rival
      ? ""
      : `; ${share(ours / fastest.latencyMs[measure])} of ${fastest.contender}'s`;
  return {
    target: divisor ? `1/${divisor} of the ${measure}` : `${measure}: none`,
    measured: `${share(ratio)} (${latency(ours)} against ${latency(theirs)}, ${rival})${aside}`,
    met: divisor && ratio <= 1 / divisor,
  };
};

export const noErrors = ({ errors }) => ({ target: "no errors", measured: count(errors), met: errors === 0 });

const againstStock = "--contenders fairgate,stock,stock-immediate,stock-retry";
const flatOut = `--processes 100 --writes 300 --pause 0 ${againstStock}`;
// With nobody to wait for, the stock contenders are all the same.
const alone = "--processes 1 --pause 0 --contenders fairgate,stock";
const locally = (flags) => flags.replace("fairgate", "local");

export const writeRows = {
  start: row("200 processes, 0–100 ms pause, `open()`", `${againstStock} --time-limit 8`, [
    rate(1.5),
    wait("p99", 10),
    noErrors,
  ]),
  "no-pause": row("100 processes × 300 writes, no pause", flatOut, [rate(1.5), wait("max", 10)]),
  // Stock would need over a minute to finish, and its rate is steady long before.
  "slow-fsync": row(
    "the same, with 2 ms added to each fsync",
    `${flatOut} --time-limit 6`,
    [rate(10)],
    slowly,
  ),
  normal: row("the same, at `synchronous = NORMAL` on the plain disk", `${flatOut} --synchronous normal`, [
    rate(),
    wait("max"),
  ]),
  thousand: row("1,000 processes, 0–100 ms pause", `--processes 1000 ${againstStock}`, [
    rate(1.5),
    wait("max", 10),
    noErrors,
  ]),
  single: row("1 process, one write at a time", `${alone} --writes 10000`, [rate(0.5)]),
  "local-single": row("1 process, one write at a time, `broker: false`", locally(`${alone} --writes 10000`), [
    rate(0.85),
  ]),
  "local-no-pause": row("100 processes × 300 writes, no pause, `broker: false`", locally(flatOut), [
    rate(1.5),
    wait("max", 10),
  ]),
  "local-slow-fsync": row(
    "the same, with 2 ms added to each fsync",
    locally(`${flatOut} --time-limit 6`),
    [rate()],
    slowly,
  ),
  "in-flight": row("1 process, 100 writes in flight", `${alone} --writes 30000 --in-flight 100`, [rate(3)]),
  "python-thousand": row(
    "1,000 Python processes, 0–100 ms pause, `fairgate.open`",
    "--client python --contenders fairgate,stock --processes 1000",
    [rate(8), wait("p99", 20), noErrors],
  ),
};

/** Of a flag that is given twice, the last counts. */
export function row(load, flags, checks, run = bench) {
  return {
    load,
    async measure({ processes, seconds, contenders }) {
      const overrides = Object.entries({ processes, "time-limit": seconds, contenders }).flatMap(
        ([flag, value]) => (value === undefined ? [] : [`--${flag}`, String(value)]),
      );
      const { settings, results } = await run([...flags.split(" "), ...overrides]);
      const [ours] = results;
      const comparison = compare(results, ours.contender);
      if (!comparison) throw new Error("A comparison needs a stock contender that got a write through.");
      return {
        checks: checks.map((check) => check(ours, comparison, results)),
        details: details(settings, results),
      };
    },
  };
}

async function bench(flags, env = process.env) {
  const child = spawn(process.execPath, [cli, "bench", "sqlite", "--json", ...flags], {
    env,
    stdio: ["ignore", "pipe", "inherit"],
  });
  const [output, [status]] = await Promise.all([text(child.stdout), once(child, "close")]);
  // It fails if a row was lost or doubled, or if the drop-in ran without the gate.
  if (status !== 0) throw new Error("`fairgate bench sqlite` failed, for the reason above.");
  return JSON.parse(output);
}

/** Every process of the run inherits the shim, the broker too. */
export function slowly(flags) {
  if (process.platform !== "linux") throw new Error("Slowing fsync needs Linux's LD_PRELOAD.");
  return inScratch(async ({ folder }) => {
    const shim = join(folder, "slow-fsync.so");
    execFileSync("cc", ["-O2", "-shared", "-fPIC", "-o", shim, join(import.meta.dirname, "slow-fsync.c")]);
    const report = await bench(flags, { ...process.env, LD_PRELOAD: shim });
    if (report.settings.fsyncMs < 2) throw new Error("The shim did not slow fsync.");
    return report;
  });
}

function details(settings, results) {
  const lines = results.map(
    ({ contender, writesPerSecond, latencyMs, errors, acknowledged, rows, unfinished }) => {
      const name = unfinished > 0 ? `${contender} (cut off at ${settings.timeLimitSeconds} s)` : contender;
      const waits = [latencyMs.p50, latencyMs.p99, latencyMs.max].map(latency);
      return `| ${[name, count(writesPerSecond), ...waits, ...[errors, acknowledged, rows].map(count)].join(" | ")} |`;
    },
  );
  const python = settings.python
    ? `Python ${settings.python} with SQLite ${settings.pythonSqlite}; Node has `
    : "";
  return [
    `${python}SQLite ${settings.sqlite}; an fsync took ${latency(settings.fsyncMs)}${settings.inMemory ? ", in memory" : ""}.`,
    "",
    "| | writes/s | p50 | p99 | max | errors | acknowledged | rows |",
    `| --- |${" --: |".repeat(7)}`,
    ...lines,
  ].join("\n");
}
