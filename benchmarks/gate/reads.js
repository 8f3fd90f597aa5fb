// What a read costs beside a crowd of writers. A gated read may have to wait for the fsync of a commit that it sees.
import { count, latency } from "../../dist/bench/page/numbers.js";
import { inScratch } from "../in-scratch.js";
import { askAll, checkRows, endAll, programsOf, seed, sides } from "./programs.js";

export const readsBesideCrowd = {
  load: "a read by key each millisecond, beside 100 Node processes that write with no pause",
  measure: (options) => inScratch((scratch) => measure(scratch, options)),
};

function summarize({ latenciesMs }) {
  const sorted = Float64Array.from(latenciesMs).sort();
  const percentile = (rank) => sorted[Math.ceil((sorted.length * rank) / 100) - 1];
  return { reads: sorted.length, p50: percentile(50), p99: percentile(99), max: percentile(100) };
}

async function measure(scratch, { full, processes = 100, seconds = full ? 10 : 3 }) {
  const start = await programsOf(scratch, "node");
  const during = (ms) => ({ step: "during", startAt: Date.now() + 200, stopAt: Date.now() + 200 + ms });
  const reading = { operation: "read", pauseMs: 1 };
  const results = [];
  for (const side of sides) {
    const file = seed(scratch.folder, side);
    const [reader, ...writers] = await start(side, processes + 1, file);
    const quiet = summarize(await reader.ask({ ...during(500), ...reading }));
    const period = during(seconds * 1000);
    const [busy] = await Promise.all([
      reader.ask({ ...period, ...reading }).then(summarize),
      askAll(writers, { ...period, operation: "write" }),
    ]);
    results.push({ side, quiet, busy, writesPerSecond: (await checkRows(file, writers)) / seconds });
    await endAll([reader, ...writers]);
  }

  const [ours, stock] = results;
  const cells = ({ reads, p50, p99, max }) => [count(reads), ...[p50, p99, max].map(latency)].join(" | ");
  return {
    checks: ["p50", "p99"].map((rank) => ({
      target: `a read's ${rank}: none`,
      measured: `${(ours.busy[rank] / stock.busy[rank]).toFixed(1)}× (${latency(ours.busy[rank])} against ${latency(stock.busy[rank])})`,
    })),
    details: [
      "| | writes/s | reads | p50 | p99 | max |",
      "| --- | --: | --: | --: | --: | --: |",
      ...results.flatMap(({ side, quiet, busy, writesPerSecond }) => [
        `| ${side}, nobody writing | 0 | ${cells(quiet)} |`,
        `| ${side}, ${processes} writers | ${count(writesPerSecond)} | ${cells(busy)} |`,
      ]),
    ].join("\n"),
  };
}
