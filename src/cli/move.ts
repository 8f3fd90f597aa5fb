import { type Command, Option } from "commander";
import type { EpochUnit } from "../move/dates.js";
import { errorLine } from "./failure.js";
import { toJson } from "./json.js";

interface Flags {
  dryRun?: boolean;
  dataOnly?: boolean;
  epoch?: EpochUnit;
  json?: true;
}

export function addMoveCommand(program: Command): void {
  program
    .command("move")
    .summary("copy a SQLite file to PostgreSQL or MySQL, and compare every row")
    .description(
      "Creates the file's tables on PostgreSQL, MySQL, MariaDB or TiDB, loads them, and reads every row back. It never " +
        "changes the file, or a table that has rows. Exits with 0 only if every row arrived and was compared.",
    )
    .argument("<file>", "the SQLite file. Stop its writers first")
    .argument("<url>", "a postgres:// or mysql:// URL")
    .option("--dry-run", "print the DDL and every problem, and write nothing")
    .option("--data-only", "fill the tables that your own migrations made")
    .addOption(
      new Option(
        "--epoch <unit>",
        "what numbers in columns of dates count, from 1970 (default: by their size)",
      ).choices(["seconds", "milliseconds"]),
    )
    .option("--json", "print one JSON document")
    .action(run);
}

async function run(
  file: string,
  url: string,
  { dryRun = false, dataOnly = false, epoch, json }: Flags,
): Promise<void> {
  const { move } = await import("../move/move.js");
  const { conclusion, problemLine, renderMove, showProgress } = await import("../move/report.js");
  const { stdout, stderr } = process;
  const { onProgress, end } = showProgress(stderr);
  const result = await move(file, url, { dryRun, dataOnly, epoch, onProgress }).finally(end);
  const { tables, skipped, problems, notes, ddl } = result;
  if (json) {
    stdout.write(
      `${toJson({ tables, skipped, ...(dryRun && { ddl }), ...(problems.length > 0 && { problems }) })}\n`,
    );
    for (const note of notes) stderr.write(errorLine(note));
  } else {
    stdout.write(renderMove(result, dryRun));
  }
  if (problems.length === 0) return;
  for (const problem of problems) stderr.write(errorLine(problemLine(problem)));
  stderr.write(errorLine(conclusion(result)));
  process.exitCode = 1;
}
