import { writeFileSync } from "node:fs";
import { InvalidArgumentError, Option, type Command } from "commander";
import { contenderNames, defaultContenders, type ContenderName } from "../bench/sqlite/contenders.js";
import type { Request } from "../bench/sqlite/settings.js";
import { addBenchPostgresCommand } from "./bench-postgres.js";
import { seconds, wholeNumber } from "./flags.js";
import { interruptibly } from "./interrupt.js";
import { writableFile } from "./writable-file.js";

interface Flags extends Omit<
  Request,
  "processCounts" | "pauseMs" | "reconnect" | "timeLimitSeconds" | "file"
> {
  processes: number[];
  reconnect?: true;
  report?: string;
  pause: number;
  timeLimit?: number;
  json?: true;
}

export function addBenchCommand(program: Command): void {
  const bench = program
    .command("bench")
    .description("measure stock against fairgate, or find the best pool size");
  bench
    .command("sqlite")
    .description("race many processes writing to one SQLite file, with fairgate and without")
    .argument("[FILE]", "run on a copy of this database, which is left untouched")
    .option("--sql <statement>", "your own INSERT, UPDATE or DELETE, in place of the built-in insert")
    .addOption(
      new Option("--workload <name>", "one statement, or the job controller's writes")
        .choices(["statement", "jobs"])
        .default("statement"),
    )
    .addOption(new Option("--client <language>", "who writes").choices(["node", "python"]).default("node"))
    .option("--reconnect", "connect, write, commit and close for each write")
    .addOption(
      new Option("--processes <n,n>", "writing processes; with several numbers, a run for each")
        .argParser(countList)
        .default([200], "200"),
    )
    .option(
      "--writes <n>",
      "writes by each process (default: 100, or the 11 of one job)",
      wholeNumber(1, 10_000_000),
    )
    .option("--pause <ms>", "longest random pause between writes", wholeNumber(0, 10_000), 100)
    .addOption(
      new Option("--synchronous <level>", "durability, for all").choices(["full", "normal"]).default("full"),
    )
    .option("--in-flight <n>", "writes under way at once in each fairgate process", wholeNumber(1, 10_000), 1)
    .option(
      "--contenders <a,b>",
      `who runs: all, or some of ${contenderNames.join(", ")} (default: ${defaultContenders.join(",")})`,
      contenderList,
    )
    .option(
      "--time-limit <seconds>",
      "for each contender (default: 6 to 10, more for a larger load)",
      seconds,
    )
    .option("--dir <folder>", "where to run (default: beside FILE, else in the temporary folder)")
    .option("--json", "print one JSON document")
    .option("--report <file>", "also write a self-contained HTML page", writableFile)
    .action(run);
  addBenchPostgresCommand(bench);
}

async function run(file: string | undefined, flags: Flags): Promise<void> {
  const { processes, pause, reconnect = false, timeLimit, json, report, ...rest } = flags;
  const { benchSqlite } = await import("../bench/sqlite/bench.js");
  const { showProgress } = await import("../bench/sqlite/run/progress.js");
  const { faultOf } = await import("../bench/sqlite/results/result.js");
  const { renderResults } = await import("../bench/sqlite/report/terminal.js");
  const { gatedEnvironment } = await import("./run/environment.js");

  const request = {
    ...rest,
    file,
    reconnect,
    processCounts: processes,
    pauseMs: pause,
    timeLimitSeconds: timeLimit,
  };
  const { settings, results } = await interruptibly((signal) => {
    const { onProgress, end } = showProgress(process.stderr, processes.length > 1);
    return benchSqlite(request, gatedEnvironment, { signal, onProgress }).finally(end);
  });

  const figures = results.map((result) => result.figures);
  process.stdout.write(
    json ? `${JSON.stringify({ settings, results: figures }, null, 2)}\n` : renderResults(settings, figures),
  );
  if (report !== undefined) {
    const { renderReport } = await import("../bench/sqlite/report/report.js");
    writeFileSync(report, renderReport(settings, results));
  }
  const faults = figures.flatMap((entry) => faultOf(entry) ?? []);
  if (settings.dropInMode === "direct") faults.push("drop-in ran direct, so the gate was not measured.");
  if (faults.length > 0) throw new Error(faults.join(" "));
}

function countList(text: string): number[] {
  const counts = text.split(",").map((count) => wholeNumber(1, 10_000)(count.trim()));
  return [...new Set(counts)].sort((a, b) => a - b);
}

function contenderList(text: string): ContenderName[] | "all" {
  if (text === "all") return text;
  return [...new Set(text.split(",").map((name) => name.trim()))].map((name) => {
    const known = contenderNames.find((contender) => contender === name);
    if (known) return known;
    throw new InvalidArgumentError(`Choose from ${contenderNames.join(", ")}.`);
  });
}
