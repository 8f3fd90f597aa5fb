// What the gate costs a program that has no rival. One program runs twice, gated and not, on one file, by turns in
// short slices. A ratio is taken within each round, so that the moods of the disk and the host cancel.
import { count } from "../../dist/bench/page/numbers.js";
import { inScratch } from "../in-scratch.js";
import { median } from "../figures.js";
import { askAll, checkRows, endAll, languages, programsOf, seed, sides } from "./programs.js";

const target = 0.92;
const sliceMs = 3;
const roundsPerPair = 40;

const loads = [
  { words: "reads by key", operation: "read" },
  { words: "reads, prepared each time", operation: "prepare", only: "node" },
  { words: "writes at `FULL`", operation: "write" },
  { words: "writes at `NORMAL`", operation: "write", synchronous: "NORMAL" },
  { words: "read-then-write transactions at `NORMAL`", operation: "transaction", synchronous: "NORMAL" },
  { words: "connects, each with a read", operation: "connect-read" },
  { words: "connects, each with a write at `FULL`", operation: "connect-write" },
];

export const aloneRows = Object.fromEntries(
  Object.entries(languages).map(([client, language]) => [
    `gate-alone-${client}`,
    {
      load: `one ${language} process alone`,
      measure: ({ full }) => inScratch((scratch) => measure(scratch, client, full ? 12 : 4)),
    },
  ]),
);

/** Gives each round's operations a second, for the drop-in and for stock. */
async function race(pair, file, { operation, synchronous = "FULL" }) {
  for (const program of pair) await program.ask({ step: "open", file, synchronous });
  // A program that is alone when it closes pays for removing the WAL, and at its next connect for making it.
  if (operation.startsWith("connect")) await askAll(pair, { step: "close" });
  const rate = async (side, count) =>
    (1000 * count) / (await pair[side].ask({ step: "repeat", operation, count })).ms;

  // Finding the size of a slice also warms both up.
  let size = 1;
  for (let warmUp = 0; warmUp < 8; warmUp++) {
    await rate(0, size);
    size = Math.ceil(((await rate(1, size)) * sliceMs) / 1000);
  }
  const rounds = [];
  for (let round = 0; round < roundsPerPair; round++) {
    const rates = [];
    for (const side of round % 2 ? [0, 1] : [1, 0]) rates[side] = await rate(side, size);
    rounds.push(rates);
  }
  await checkRows(file, pair);
  return rounds;
}

/** One process can be a few percent faster than its twin for life, so there are several pairs. */
async function measure(scratch, client, pairs) {
  const start = await programsOf(scratch, client);
  const results = loads.filter(({ only = client }) => only === client).map((load) => ({ load, runs: [] }));
  for (let number = 0; number < pairs; number++) {
    const first = seed(scratch.folder, `pair-${number}`);
    const pair = (await Promise.all(sides.map((side) => start(side, 1, first)))).flat();
    for (const [index, { load, runs }] of results.entries())
      runs.push(await race(pair, seed(scratch.folder, `pair-${number}-${index}`), load));
    await endAll(pair);
  }

  const ratioOf = (rounds) => median(rounds.map(([ours, stock]) => ours / stock));
  const lines = results.map(({ load, runs }) => {
    const rates = [0, 1].map((side) => count(median(runs.flat().map((round) => round[side]))));
    const spread = [Math.min, Math.max].map((end) => end(...runs.map(ratioOf)).toFixed(2)).join("–");
    return `| ${load.words} | ${rates.join(" | ")} | ${spread}× |`;
  });
  return {
    checks: results.map(({ load, runs }) => {
      const ratio = ratioOf(runs.flat());
      return {
        target: `${target}× the ${load.words}`,
        measured: `${ratio.toFixed(3)}×`,
        met: ratio >= target,
      };
    }),
    details: [
      `Medians of ${roundsPerPair} rounds by each of ${pairs} pairs of processes.`,
      "",
      "| Per second | drop-in | stock | the pairs' ratios |",
      "| --- | --: | --: | --: |",
      ...lines,
    ].join("\n"),
  };
}
