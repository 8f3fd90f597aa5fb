/** Node 20 cannot replace itself with another program, so it stays as its parent and keeps out of the way. */
import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { constants } from "node:os";
import { isatty } from "node:tty";
import { codeOf, messageOf } from "../../core/errors.js";
import { errorLine } from "../failure.js";
import { inheritedDescriptors, isUnderNohup } from "./descriptors.js";
import { withRawBytes } from "./raw-bytes.js";

const passedOn = [
  "SIGHUP",
  "SIGINT",
  "SIGQUIT",
  "SIGTERM",
  "SIGUSR1",
  "SIGUSR2",
  "SIGALRM",
  "SIGWINCH",
] as const;

/** A terminal sends these to the command as well, and many programs take a second Ctrl-C for "quit now". */
const fromTerminal = new Set(["SIGINT", "SIGQUIT", "SIGWINCH"]);

/** An exit status, or a signal. */
type End = number | NodeJS.Signals;

/** Runs the command, and passes signals on to it. */
export async function standInFor(command: string, args: string[], env: NodeJS.ProcessEnv): Promise<End> {
  const atTerminal = [0, 1, 2].some((descriptor) => isatty(descriptor));
  const passOn = (signal: NodeJS.Signals): void => {
    if (!(atTerminal && fromTerminal.has(signal))) child.kill(signal);
  };
  for (const signal of passedOn) process.on(signal, passOn);
  // Node throws for an empty name, which to a shell is one more that is not found.
  const exact = withRawBytes({ words: [command || " ", ...args], env });
  const [program = "", ...rest] = [...(isUnderNohup() ? ["nohup"] : []), ...exact.words];
  const child = spawn(program, rest, { stdio: inheritedDescriptors(), env: exact.env });
  const end = await new Promise<End>((resolve) => {
    child.on("exit", (status, signal) => {
      resolve(signal ?? status ?? 1);
    });
    child.on("error", (error) => {
      // A signal that could not be sent is an error too, and the command goes on.
      if (child.pid !== undefined) return;
      const missing = codeOf(error) === "ENOENT";
      process.stderr.write(errorLine(`Cannot run ${command}: ${missing ? "not found" : messageOf(error)}.`));
      resolve(missing ? 127 : 126);
    });
  });
  for (const signal of passedOn) process.off(signal, passOn);
  return end;
}

/** Ends this process the way that the command did. */
export function endAs(end: End): void {
  if (typeof end === "number") {
    process.exitCode = end;
    return;
  }
  process.exitCode = 128 + constants.signals[end];
  // Node ignores SIGPIPE and debugs on SIGUSR1, but removing a last listener restores the system's default.
  if (end !== "SIGKILL") process.on(end, endAs).off(end, endAs);
  // No file can be made there, so this process's core cannot replace the command's.
  if (process.platform === "linux" && existsSync("/proc")) process.chdir("/proc");
  process.kill(process.pid, end);
}
