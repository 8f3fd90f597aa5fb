// What `fairgate run` gives the programs that only its preloaded library reaches, and what it costs the rest.
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { leanEnvironment } from "../../dist/bench/sqlite/run/child.js";
import { count, latency } from "../../dist/bench/page/numbers.js";
import { gatedEnvironment } from "../../dist/cli/run/environment.js";
import { inScratch } from "../in-scratch.js";
import { rate, wait } from "../writes.js";
import { median } from "../figures.js";
import { askAll, checkRows, endAll, seed } from "./programs.js";

// With no loader, better-sqlite3 stands for any program with SQLite built in.
const environments = () => ({
  run: { ...gatedEnvironment(leanEnvironment()), NODE_OPTIONS: undefined },
  stock: leanEnvironment(),
});

async function race(scratch, contender, program, { processes, seconds }) {
  const file = seed(scratch.folder, contender);
  const writers = [];
  while (writers.length < processes) {
    writers.push(scratch.startProgram(program));
    await writers.at(-1).ask({ step: "open", file, synchronous: "FULL", writer: writers.length });
  }
  const startAt = Date.now() + 200;
  const answers = await askAll(writers, {
    step: "during",
    operation: "write",
    startAt,
    stopAt: startAt + seconds * 1000,
  });
  // Each writer ends the write that it is waiting for, and that time counts.
  const elapsed = (Date.now() - startAt) / 1000;
  if (existsSync(`${file}-queue`) !== (contender === "run"))
    throw new Error(`${contender} has the wrong driver.`);
  const writesPerSecond = (await checkRows(file, writers)) / elapsed;
  await endAll(writers);
  const sorted = Float64Array.from(answers.flatMap(({ latenciesMs }) => latenciesMs)).sort();
  const percentile = (rank) => sorted[Math.ceil((sorted.length * rank) / 100) - 1];
  return {
    contender,
    writesPerSecond,
    latencyMs: { p50: percentile(50), p99: percentile(99), max: percentile(100) },
  };
}

function crowd(load, command, script, checks) {
  const args = [join(import.meta.dirname, script)];
  async function measure(scratch, { full, processes = 100, seconds = full ? 10 : 4 }) {
    const results = [];
    for (const [contender, env] of Object.entries(environments())) {
      results.push(await race(scratch, contender, { command, args, env }, { processes, seconds }));
    }
    const compare = (figure) => {
      const [ours, theirs] = results.map(figure);
      return { ours, theirs, ratio: ours / theirs, rival: "stock" };
    };
    const comparison = {
      writesPerSecond: compare(({ writesPerSecond }) => writesPerSecond),
      max: compare(({ latencyMs }) => latencyMs.max),
    };
    const line = ({ contender, writesPerSecond, latencyMs }) =>
      `| ${[contender, count(writesPerSecond), ...Object.values(latencyMs).map(latency)].join(" | ")} |`;
    return {
      checks: checks.map((check) => check(results[0], comparison, results)),
      details: [
        "| | writes/s | p50 | p99 | max |",
        "| --- | --: | --: | --: | --: |",
        ...results.map(line),
      ].join("\n"),
    };
  }
  return { load, measure: (options) => inScratch((scratch) => measure(scratch, options)) };
}

async function startCost({ full }) {
  const sides = Object.values(environments()).map((env) => ({ env, times: [] }));
  const starts = full ? 2000 : 400;
  for (let done = 0; done < starts; done++) {
    for (const { env, times } of sides) {
      const began = performance.now();
      const { status, stderr } = spawnSync("/bin/true", { env });
      times.push(performance.now() - began);
      if (status !== 0 || stderr.length > 0) throw new Error(`\`true\` ended with ${status}: ${stderr}`);
    }
  }
  const [ours, stock] = sides.map(({ times }) => median(times));
  return {
    checks: [
      { target: "under 2 ms more", measured: `${(ours - stock).toFixed(2)} ms`, met: ours - stock < 2 },
    ],
    details: `The median of ${count(starts)} starts each, by turns: ${latency(ours)} against ${latency(stock)}.`,
  };
}

const fullLevel = [rate(1.7), wait("max", 15)];

export const runRows = {
  "run-order": crowd("100 processes at the `order` level, no pause", process.execPath, "program.js", [
    rate(0.7),
    wait("max", 10),
  ]),
  "run-ruby": crowd("100 Ruby processes, no pause", "ruby", "program.rb", fullLevel),
  "run-php": crowd("100 PHP processes, no pause", "php", "program.php", fullLevel),
  "run-start-cost": { load: "starting a program that never opens SQLite", measure: startCost },
};
