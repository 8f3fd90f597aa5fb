// The SQLite benchmark's result, as a page. The headlines and the tails are those of the most processes.
import { scalingCharts, tailCharts } from "./charts.js";
import { compare } from "../results/compare.js";
import type { ContenderName } from "../contenders.js";
import { renderPage, type Block, type Headlines } from "../../page/page.js";
import type { Figures, Result } from "../results/result.js";
import type { Settings } from "../settings.js";
import { count, latency, times } from "../../page/numbers.js";
import * as words from "./wording.js";

export function renderReport(settings: Settings, results: Result[]): string {
  const { processes: most, processCounts } = settings;
  const all = results.map(({ figures }) => figures);
  const roundsAt = (processes: number) => all.filter((figures) => figures.processes === processes);
  const falling = processCounts.toReversed();
  const eachCount = (say: (rounds: Figures[]) => string[]) =>
    falling.flatMap((processes) =>
      say(roundsAt(processes)).map((line) =>
        processCounts.length > 1 ? `With ${words.processesIn(processes)}: ${line}` : line,
      ),
    );
  const legend = words.legend(settings).map(([name, meaning]) => `${name}: ${meaning}.`);
  const advice = (rounds: Figures[]) => [words.tailAdvice(rounds).join(" ")].filter(Boolean);

  return renderPage({
    title: "Many processes, one SQLite file",
    about: [...words.heading(settings), ...legend],
    blocks: [
      { kind: "headlines", items: [...gains(settings, roundsAt(most)), ...timeouts(roundsAt(most))] },
      ...tailCharts(
        results.filter(({ figures }) => figures.processes === most),
        settings,
      ),
      ...scalingCharts(settings, all),
      { kind: "notes", title: "What a longer timeout buys", lines: eachCount(advice) },
      ...falling.map((processes): Block => ({
        kind: "table",
        title: words.processesIn(processes),
        head: ["", ...words.columns],
        rows: roundsAt(processes).map((figures) => words.cellsOf(settings, figures)),
        highlight: settings.contenders.indexOf(leaderOf(settings)),
      })),
      {
        kind: "notes",
        title: "Notes",
        lines: [
          ...eachCount((rounds) => words.notesOn(settings, rounds)),
          ...words.caveats(settings, all),
          "A write that failed counts for as long as it waited.",
        ],
      },
    ],
  });
}

/** The unedited program leads, if it ran. */
function leaderOf({ contenders }: Settings): ContenderName {
  return contenders.includes("drop-in") ? "drop-in" : "fairgate";
}

function gains(settings: Settings, rounds: Figures[]): Headlines["items"] {
  const comparison = compare(rounds, leaderOf(settings));
  if (!comparison) return [];
  const ours = words.labelOf(settings, leaderOf(settings));
  const { writesPerSecond: rate, max } = comparison;
  return [
    {
      label: `Writes/s with ${ours}`,
      value: times(rate.ratio),
      note: `${count(rate.ours)} against stock's best, ${count(rate.theirs)}`,
    },
    {
      label: `Longest wait with ${ours}`,
      value: words.shorterOrLonger(max.ratio),
      note: `${latency(max.ours)} against stock's best, ${latency(max.theirs)}`,
    },
  ];
}

function timeouts(rounds: Figures[]): Headlines["items"] {
  const tail = words.bestTailFit(rounds)?.tail;
  if (!tail) return [];
  if (!tail.fit) return [{ label: "Stock's tail", value: "Not fitted", note: "too few samples" }];
  return [
    {
      label: "Stock's failures halve with each",
      value: words.timeout(tail.fit.halvingSeconds),
      note: "added to its timeout",
    },
    {
      label: "Stock fails one in a million with",
      value: words.timeout(tail.fit.oneInAMillionSeconds),
      note: "of timeout, by the fit",
    },
  ];
}
