import type { Command } from "commander";
import { duration } from "../core/text.js";
import { byteSize, timeSpan, wholeNumber } from "./flags.js";
import { toJson } from "./json.js";

interface Flags {
  watch?: number;
  timeout?: number;
  cores?: number;
  memory?: number;
  budget?: number;
  json?: true;
}

export function addDoctorCommand(program: Command): void {
  program
    .command("doctor")
    .summary("say what is wrong with a live database, and how to fix it")
    .description(
      "Examines PostgreSQL, a pooler's console (the database pgbouncer), MySQL, MariaDB, TiDB, MongoDB or SQLite. " +
        "It only reads. Exits with 1 on an error or a warning.",
    )
    .argument("<target>", "a postgres://, mysql:// or mongodb:// URL, a SQLite file, or a proxy's .ini file")
    .option("--watch <time>", "sample for this long, such as 30s, to see trends", timeSpan(500))
    .option("--timeout <time>", "for connecting, and for each query (default: 5s)", timeSpan(100))
    .option(
      "--cores <n>",
      "the server's cores (default: this machine's, if it is here)",
      wholeNumber(1, 10_000),
    )
    .option("--memory <size>", "the server's memory, such as 16GB (same default)", byteSize)
    .option(
      "--budget <n>",
      "the connections that the server behind a pooler allows",
      wholeNumber(1, 1_000_000),
    )
    .option("--json", "print one JSON document")
    .action(run);
}

async function run(target: string, { watch, timeout, cores, memory, budget, json }: Flags): Promise<void> {
  const { diagnose } = await import("../doctor/doctor.js");
  const { renderDiagnosis } = await import("../doctor/report.js");
  const { stdout, stderr } = process;
  if (watch !== undefined && stderr.isTTY) stderr.write(`Watching for ${duration(watch)}…\n`);
  const diagnosis = await diagnose(target, {
    ...(watch !== undefined && { watchMs: watch }),
    ...(timeout !== undefined && { timeoutMs: timeout }),
    cores,
    memoryBytes: memory,
    budget,
  });
  const { engine, findings, processes } = diagnosis;
  stdout.write(
    json
      ? `${toJson({ engine, findings, ...(processes && { processes }) })}\n`
      : renderDiagnosis(diagnosis, stdout.isTTY && stdout.hasColors()),
  );
  if (findings.some(({ severity }) => severity !== "info")) process.exitCode = 1;
}
