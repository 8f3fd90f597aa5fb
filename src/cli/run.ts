import { type Command, InvalidArgumentError, Option } from "commander";
import { wholeNumber } from "./flags.js";
import type { RunFlags } from "./run/environment.js";
import { problemWith } from "./run/globs.js";

function glob(text: string, earlier: string[] = []): string[] {
  const problem = problemWith(text);
  if (problem) throw new InvalidArgumentError(problem);
  return [...earlier, text];
}

export function addRunCommand(program: Command): void {
  program
    .command("run")
    .summary("run an unchanged program through the gate")
    .description(
      "Runs a command, and makes it and all that it starts take turns to write to SQLite, in any language. " +
        "Signals go to the command, and its exit status is the result.",
    )
    .usage("[options] [--] <command> [arguments...]")
    .argument("<command>", "the program to run")
    .argument("[arguments...]", "its arguments")
    .option("--only <glob>", "gate only these files; may be repeated (FAIRGATE_ONLY)", glob)
    .option("--except <glob>", "leave these files alone; may be repeated (FAIRGATE_EXCEPT)", glob)
    .option("--no-wal", "keep each file's journal mode (FAIRGATE_WAL=0)")
    .addOption(
      new Option(
        "--begin <mode>",
        "deferred: take no turn until a transaction writes (FAIRGATE_BEGIN)",
      ).choices(["immediate", "deferred"]),
    )
    .option(
      "--timeout-ms <n>",
      "how long a write waits, whatever the program sets (FAIRGATE_TIMEOUT_MS)",
      wholeNumber(0, 2 ** 31 - 1),
    )
    .option("--no-startup-wait", "do not wait for the creator of a new file (FAIRGATE_STARTUP_WAIT=0)")
    .option("--summary", "at exit, print who wrote to each file, and how long they waited")
    .option("--quiet", "print no notices (FAIRGATE_QUIET=1)")
    .passThroughOptions()
    .action(async (command: string, args: string[], flags: RunFlags) => {
      const { runGated } = await import("./run/run-gated.js");
      await runGated(command, args, flags);
    });
}
