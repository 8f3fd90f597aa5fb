// The memory that a process pays for the gate, and the processor that waiters use. Both are read from Linux's /proc.
import { readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { count } from "../../dist/bench/page/numbers.js";
import { inScratch } from "../in-scratch.js";
import { median } from "../figures.js";
import { askAll, checkRows, endAll, languages, programsOf, seed, sides } from "./programs.js";

const maxMegabytes = 1;
const maxCorePercent = 2;

export const gateMemory = {
  load: "a process's memory, among 20 that have waited and written",
  measure: ({ processes = 20 }) => inScratch((scratch) => measureMemory(scratch, processes)),
};

export const waitingCost = {
  load: "1,000 Python processes that wait behind one holder",
  measure: ({ processes = 1000, seconds = 3 }) =>
    inScratch((scratch) => measureWaiting(scratch, processes, seconds)),
};

/** Runs `watch` while every waiter is in a write that the holder keeps from ending. */
async function behindHolder(holder, waiters, watch) {
  await holder.ask({ step: "hold" });
  let ended = 0;
  const writes = Promise.all(
    waiters.map((waiter) =>
      waiter.ask({ step: "repeat", operation: "write", count: 1 }).finally(() => ended++),
    ),
  );
  // Time for each to reach its wait, and for stock's first, short sleeps to pass.
  const watching = sleep(500 + waiters.length).then(watch);
  const seen = await Promise.race([watching, writes]);
  if (ended > 0) throw new Error(`${ended} writes ended while the lock was held.`);
  await holder.ask({ step: "commit" });
  await writes;
  return seen;
}

function megabytesOf({ pid }) {
  const rollup = readFileSync(`/proc/${pid}/smaps_rollup`, "utf8");
  const field = (name) => (new RegExp(`^${name}:\\s*(\\d+)`, "m").exec(rollup)[1] * 1024) / 1e6;
  return { pss: field("Pss"), own: field("Private_Clean") + field("Private_Dirty") };
}

async function measureMemory(scratch, processes) {
  const [checks, lines] = [[], []];
  for (const [client, language] of Object.entries(languages)) {
    const start = await programsOf(scratch, client);
    const sizes = [];
    for (const side of sides) {
      const file = seed(scratch.folder, `${client}-${side}`);
      const programs = await start(side, processes, file);
      await behindHolder(programs[0], programs.slice(1), () => undefined);
      await askAll(programs, { step: "repeat", operation: "write", count: 50 });
      const samples = programs.map(megabytesOf);
      const [pss, own] = ["pss", "own"].map((key) => median(samples.map((sample) => sample[key])));
      sizes.push(pss);
      lines.push(`| ${language}, ${side} | ${pss.toFixed(2)} | ${own.toFixed(2)} |`);
      await checkRows(file, programs);
      await endAll(programs);
    }
    const [ours, stock] = sizes;
    checks.push({
      target: `${language}: under ${maxMegabytes} MB more PSS`,
      measured: `${(ours - stock).toFixed(2)} MB (${ours.toFixed(2)} against ${stock.toFixed(2)})`,
      met: ours - stock < maxMegabytes,
    });
  }
  const about = `Medians of ${processes} processes. PSS divides each shared page among the processes that map it.`;
  return {
    checks,
    details: [about, "", "| | PSS, MB | private, MB |", "| --- | --: | --: |", ...lines].join("\n"),
  };
}

/** The scheduler's own counts, over every thread: clock ticks are too coarse for a process that barely runs. */
function schedulingOf(programs) {
  const sum = { at: performance.now(), runMs: 0, wakeUps: 0 };
  for (const { pid } of programs) {
    for (const thread of readdirSync(`/proc/${pid}/task`)) {
      const [runNs, , slices] = readFileSync(`/proc/${pid}/task/${thread}/schedstat`, "utf8").split(" ");
      sum.runMs += runNs / 1e6;
      sum.wakeUps += Number(slices);
    }
  }
  return sum;
}

async function measureWaiting(scratch, processes, seconds) {
  const start = await programsOf(scratch, "python");
  const results = [];
  for (const side of sides) {
    const file = seed(scratch.folder, side);
    const [holder, ...waiters] = await start(side, processes + 1, file);
    const use = await behindHolder(holder, waiters, async () => {
      const before = schedulingOf(waiters);
      await sleep(seconds * 1000);
      const after = schedulingOf(waiters);
      const perMs = (key) => (after[key] - before[key]) / (after.at - before.at);
      return { percent: 100 * perMs("runMs"), wakeUps: 1000 * perMs("wakeUps") };
    });
    results.push({ side, ...use });
    await checkRows(file, [holder, ...waiters]);
    await endAll([holder, ...waiters]);
  }
  const [ours, stock] = results;
  return {
    checks: [
      {
        target: `under ${maxCorePercent}% of one core, for all ${count(processes)}`,
        measured: `${ours.percent.toFixed(2)}% (stock: ${stock.percent.toFixed(2)}%)`,
        met: ours.percent < maxCorePercent,
      },
    ],
    details: [
      "| | of one core | wake-ups a second |",
      "| --- | --: | --: |",
      ...results.map(
        ({ side, percent, wakeUps }) => `| ${side} | ${percent.toFixed(2)}% | ${count(wakeUps)} |`,
      ),
    ].join("\n"),
  };
}
