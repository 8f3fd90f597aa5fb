import { type Command, InvalidArgumentError, Option } from "commander";
import { wholeNumber } from "./flags.js";
import type { RunFlags } from "./run/environment.js";

function glob(text: string, earlier: string[] = []): string[] {
  const bare = text.replace(/\\./gs, "x").replace(/\[[!^]?\]?[^\]]*\]/g, "x");
  if (text === "" || text.includes("\n")) throw new InvalidArgumentError("Give a glob, on one line.");
  if (/[[\\]/.test(bare)) throw new InvalidArgumentError("It has a [ that is not closed, or ends in \\.");
  if (/\{.*,.*\}/.test(bare)) throw new InvalidArgumentError("Braces are not expanded. Repeat the flag.");
  if (text.endsWith("/")) throw new InvalidArgumentError("It matches no file. Add a * at the end.");
  if (text.startsWith("~")) throw new InvalidArgumentError("~ is not expanded. Give the whole path.");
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
