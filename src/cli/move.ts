import { type Command, InvalidArgumentError } from "commander";
import type { Epochs } from "../move/dates.js";
import { errorLine } from "./failure.js";
import { toJson } from "./json.js";

interface Flags {
  dryRun?: boolean;
  dataOnly?: boolean;
  epoch?: Epochs;
  json?: true;
}

const noEpochs: Epochs = { columns: new Map(), others: undefined };

function addEpoch(text: string, { columns, others }: Epochs = noEpochs): Epochs {
  const at = text.lastIndexOf("=");
  const unit = text.slice(at + 1);
  if (unit !== "seconds" && unit !== "milliseconds")
    throw new InvalidArgumentError("The unit must be seconds or milliseconds.");
  return at < 0
    ? { columns, others: unit }
    : { columns: new Map(columns).set(text.slice(0, at), unit), others };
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
    .option(
      "--epoch <[table.column=]unit>",
      "seconds or milliseconds: what numbers in columns of dates count, from 1970. Repeatable (default: by their size)",
      addEpoch,
    )
    .option("--json", "print one JSON document")
    .action(run);
}

async function run(
  file: string,
  url: string,
  { dryRun = false, dataOnly = false, epoch: epochs = noEpochs, json }: Flags,
): Promise<void> {
  const { move } = await import("../move/move.js");
  const { conclusion, problemLine, renderMove, showProgress } = await import("../move/report.js");
  const { stdout, stderr } = process;
  const { onProgress, end } = showProgress(stderr);
  const result = await move(file, url, { dryRun, dataOnly, epochs, onProgress }).finally(end);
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
