import { type Command, InvalidArgumentError, Option } from "commander";
import { wrongUse } from "./failure.js";
import { escapeControls } from "./json.js";

interface Flags {
  appCores?: number;
  maxConnections?: number;
  db?: string;
  dbCores?: number;
  spindles?: number;
  dbMemoryMb?: number;
  qps?: number;
  holdMs?: number;
  processes?: number;
  pool?: number;
  init?: true;
  strict?: true;
  all?: true;
  json?: true;
  format: "text" | "markdown" | "json";
}

export function addPlanCommand(program: Command): void {
  program
    .command("plan")
    .summary("do the connection arithmetic from deployment files")
    .description(
      "Adds up each database's connections from a project's files, and checks them against its limit.",
    )
    .argument("[dir]", "the project (default: this folder); - reads Kubernetes manifests from standard input")
    .option(
      "--app-cores <n>",
      "cores of an application's machine, for the defaults that depend on them",
      whole(1),
    )
    .addOption(
      new Option("--max-connections <n>", "the server's setting; reserves still come off")
        .argParser(whole(1))
        .conflicts("db"),
    )
    .option("--db <url>", "read the budget and the connections of a live PostgreSQL, MySQL or MongoDB")
    .option("--db-cores <n>", "cores of the database's machine", whole(1))
    .option("--spindles <n>", "its disks that can seek at once (default: 1)", whole(0))
    .option("--db-memory-mb <n>", "its memory", whole(1))
    .option("--qps <n>", "queries or transactions each second", positive)
    .option("--hold-ms <ms>", "how long each holds a connection", positive)
    .option("--processes <n>", "with --pool: processes that are in no file", whole(1))
    .option("--pool <n>", "connections in each of them", whole(1))
    .addOption(
      new Option("--init", "write fairgate.plan.yaml from what was found").conflicts([
        "json",
        "format",
        "processes",
      ]),
    )
    .option("--all", "print every table, source line and assumption, however long")
    .option("--strict", "fail on what is unknown, too")
    .addOption(new Option("--json", "print one JSON document").conflicts("format"))
    .addOption(
      new Option("--format <name>", "how to print").choices(["text", "markdown", "json"]).default("text"),
    )
    .action(run);
}

async function run(dir: string | undefined, flags: Flags): Promise<void> {
  const { processes, pool, qps, holdMs } = flags;
  if ((processes === undefined) !== (pool === undefined))
    throw wrongUse("--processes and --pool go together.");
  if ((qps === undefined) !== (holdMs === undefined)) throw wrongUse("--qps and --hold-ms go together.");
  const extra = processes !== undefined && pool !== undefined ? { processes, pool } : undefined;
  const folder = dir === "-" ? "." : (dir ?? (extra ? undefined : "."));
  const manifests =
    dir === "-" ? await (await import("./plan/stdin.js")).readManifestsFromStdin() : undefined;
  const { plan } = await import("../plan/plan.js");
  const report = await plan({
    ...flags,
    folder,
    manifests,
    extra,
    cores: flags.dbCores,
    memoryMb: flags.dbMemoryMb,
  });

  if (flags.init) {
    process.stdout.write((await import("./plan/init.js")).writeOverrides(folder ?? ".", report));
    return;
  }
  const format = flags.json ? "json" : flags.format;
  const { asMarkdown, asText } = await import("./plan/render.js");
  const json = () => `${JSON.stringify(report, null, 2).split("\n").map(escapeControls).join("\n")}\n`;
  process.stdout.write(
    format === "json"
      ? json()
      : format === "markdown"
        ? asMarkdown(report, flags.all)
        : asText(report, flags.all),
  );
  if (report.databases.length === 0) {
    throw wrongUse(
      "No database or client was found. Name the project's folder, or give --processes and --pool.",
    );
  }
  const isUnsure = report.verdict === "unknown" || report.problems.length > 0;
  if (report.verdict.startsWith("exceeds") || (flags.strict && isUnsure)) process.exitCode = 1;
}

function whole(least: number): (text: string) => number {
  return (text) => {
    if (/^\d{1,7}$/.test(text) && Number(text) >= least) return Number(text);
    throw new InvalidArgumentError(`Give a whole number from ${least} to 9999999.`);
  };
}

function positive(text: string): number {
  if (/^\d{0,9}\.?\d{1,9}$/.test(text) && Number(text) > 0) return Number(text);
  throw new InvalidArgumentError("Give a number above 0.");
}
