// The SQLite benchmark's result, for a terminal. That of the default run fits 80 columns and 24 lines.
import type { Figures } from "../results/result.js";
import type { Settings } from "../settings.js";
import {
  caveats,
  cellsOf,
  columns,
  heading,
  legend,
  notesOn,
  processesIn,
  tailAdvice,
  verdict,
} from "./wording.js";

const screenColumns = 80;

export function renderResults(settings: Settings, results: Figures[]): string {
  const { processCounts } = settings;
  const names = legend(settings);
  const nameWidth = Math.max(...names.map(([name]) => name.length));
  const blocks = [
    heading(settings).flatMap(wrap),
    names.map(([name, meaning]) => `${name.padEnd(nameWidth)}  ${meaning}`),
    ...processCounts.flatMap((processes) => {
      const rounds = results.filter((figures) => figures.processes === processes);
      const corner = processCounts.length > 1 ? processesIn(processes) : "";
      const rows = [[corner, ...columns], ...rounds.map((figures) => cellsOf(settings, figures))];
      return [
        [...table(rows), ...notesOn(settings, rounds).flatMap(wrap)],
        verdict(settings, rounds).flatMap(wrap),
        tailAdvice(rounds).flatMap(wrap),
      ];
    }),
    caveats(settings, results).flatMap(wrap),
  ];
  return `${blocks
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.join("\n"))
    .join("\n\n")}\n`;
}

/** Names to the left, and numbers to the right. */
function table(rows: string[][]): string[] {
  const widthOf = (column: number) => Math.max(...rows.map((cells) => cells[column]?.length ?? 0));
  return rows.map((cells) =>
    cells.map((cell, at) => (at === 0 ? cell.padEnd(widthOf(at)) : cell.padStart(widthOf(at)))).join("  "),
  );
}

/** Breaks a line between words, and indents what follows. */
function wrap(line: string): string[] {
  const end = line.lastIndexOf(" ", screenColumns);
  if (line.length <= screenColumns || end <= line.search(/\S/)) return [line];
  return [line.slice(0, end), ...wrap(`    ${line.slice(end + 1)}`)];
}
