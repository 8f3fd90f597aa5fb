/** A move's progress and result, for people. */
import { printable } from "../core/text.js";
import type { Problem, Skipped } from "./model.js";
import type { MoveResult, Progress } from "./move.js";

const count = (number: number, noun: string) =>
  `${number.toLocaleString("en-US")} ${noun}${number === 1 ? "" : "s"}`;
const safe = (text: string) => printable(text, 1000);

/** A terminal has one line, redrawn. A log gets a line every five seconds. */
export function showProgress(stream: NodeJS.WriteStream) {
  const clearLine = "\r\x1b[K";
  const everyMs = stream.isTTY ? 100 : 5000;
  let next = 0;
  let lastStep = "";
  const onProgress = ({ step, table, done, rows }: Progress) => {
    if (step === lastStep && performance.now() < next) return;
    next = performance.now() + everyMs;
    lastStep = step;
    const share = step === "indexing" ? "" : `: ${done.toLocaleString("en-US")} of ${count(rows, "row")}`;
    const line = `${step} ${printable(table, 36)}${share}`;
    stream.write(stream.isTTY ? clearLine + line : `${line}\n`);
  };
  const end = () => {
    if (stream.isTTY) stream.write(clearLine);
  };
  return { onProgress, end };
}

export function problemLine({ table, column, row, reason }: Problem): string {
  const place = Object.entries({ table, column, row }).flatMap(([what, name]) =>
    name === undefined ? [] : `${what} ${name}`,
  );
  return `${place.length > 0 ? `${place.join(", ")}: ` : ""}${reason}.`;
}

function skippedLines(skipped: readonly Skipped[]): string[] {
  if (skipped.length === 0) return [];
  return [
    "",
    "Not moved:",
    ...skipped.map(({ kind, name, reason }) => `  ${safe(`${kind} ${name}: ${reason}.`)}`),
  ];
}

export function conclusion({ outcome, tables, problems, server }: MoveResult): string {
  const rows = tables.reduce((sum, table) => sum + table.rows, 0);
  const all = `${count(rows, "row")} in ${count(tables.length, "table")}`;
  switch (outcome) {
    case "moved":
      return `Moved ${all} to ${server}. Every row was read back and compared.`;
    case "found":
      return `${server} already has these ${all}. Every row was compared, and none was written.`;
    case "checked":
      return `Nothing was written. ${problems.length > 0 ? "The move would stop." : `${all} would be moved.`}`;
    case "stopped":
      return `Nothing was moved to ${server}.${problems.some(({ row }) => row) ? " --dry-run checks the rest of the file." : ""}`;
    case "stale":
      return `${server} has the rows as they were before that write. Stop the writers, and move to an empty database.`;
    case "unknown":
      return `The move to ${server} may have been committed. Run the same command again, to finish it.`;
  }
}

/** A dry run's report is a SQL script: all but the DDL is in comments. */
export function renderMove(result: MoveResult, dryRun: boolean): string {
  const { tables, skipped, notes, ddl, problems } = result;
  const width = tables.reduce((most, { name }) => Math.max(most, safe(name).length), 0);
  const lines = [
    ...tables
      .filter(({ verified }) => verified || dryRun)
      .map(({ name, rows }) => `${safe(name).padEnd(width)}  ${count(rows, "row")}`),
    ...skippedLines(skipped),
    ...(notes.size > 0 ? ["", ...[...notes].map(safe)] : []),
    ...(problems.length === 0 ? ["", conclusion(result)] : []),
  ];
  if (lines[0] === "") lines.shift();
  if (!dryRun) return lines.map((line) => `${line}\n`).join("");
  const script = ddl
    .map((sql) => `${sql.replace(/(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu, "\uFFFD")};\n`)
    .join("");
  return (script && `${script}\n`) + lines.map((line) => `${`-- ${line}`.trimEnd()}\n`).join("");
}
