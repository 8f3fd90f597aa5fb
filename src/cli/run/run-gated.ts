import { randomUUID } from "node:crypto";
import { chmodSync, existsSync, mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { messageOf } from "../../core/errors.js";
import { gateIsOff } from "../../sqlite/direct-mode.js";
import { settingsFrom } from "../../sqlite/drivers/settings.js";
import { libraryOrProblem, type Native } from "../../sqlite/native.js";
import { errorLine } from "../failure.js";
import { gatedEnvironment, type RunFlags, variablesFor } from "./environment.js";
import { checkGlobVariables } from "./globs.js";
import { endAs, standInFor } from "./stand-in.js";

function warn(message: string): void {
  process.stderr.write(errorLine(message));
}

/** Gives the function that prints it. Only the command's processes learn the file's name, and any user of those may write it. */
function beginSummary(native: Native): (() => void) | undefined {
  let folder: string | undefined;
  const remove = (): void => {
    if (folder) rmSync(folder, { recursive: true, force: true });
  };
  try {
    folder = mkdtempSync(join(tmpdir(), "fairgate-summary-"));
    const file = join(folder, randomUUID());
    writeFileSync(file, "");
    chmodSync(file, 0o666);
    chmodSync(folder, 0o711);
    process.env.FAIRGATE_SUMMARY = file;
    native.beginSummary();
    if (statSync(file).size === 0) throw new Error(`${tmpdir()} has no room for it`);
    return () => {
      native.printSummary();
      remove();
    };
  } catch (error) {
    remove();
    warn(`There will be no summary: ${messageOf(error)}.`);
    return undefined;
  }
}

/** Looks often at first, since many commands are short, and then once a second. */
function watchForUnreached(native: Native, command: string): void {
  const folders = command.includes("/") ? [""] : (process.env.PATH ?? "").split(delimiter);
  native.checkProgram(folders.map((folder) => join(folder, command)).find((path) => existsSync(path)) ?? "");
  const lookAfter = (ms: number): void => {
    setTimeout(() => {
      native.checkDescendants();
      lookAfter(Math.min(ms * 1.3, 1000));
    }, ms).unref();
  };
  lookAfter(20);
}

export async function runGated(command: string, args: string[], flags: RunFlags): Promise<void> {
  // The library reads them in this process too.
  Object.assign(process.env, variablesFor(flags));
  // A wrong variable is better refused here than in each program.
  settingsFrom(undefined);
  checkGlobVariables();
  const library = libraryOrProblem();
  const native = typeof library === "string" || gateIsOff() ? undefined : library.native;
  if (typeof library === "string" && !flags.quiet && !gateIsOff()) warn(`${library}.`);
  const printSummary = native && flags.summary ? beginSummary(native) : undefined;
  const env = gatedEnvironment(process.env);
  if (native && process.platform === "linux") {
    if (env.LD_PRELOAD?.includes("/fairgate-")) watchForUnreached(native, command);
    else if (!flags.quiet) warn("There is no library to preload, so only Node and Python take turns.");
  }
  const end = await standInFor(command, args, env);
  printSummary?.();
  endAs(end);
}
