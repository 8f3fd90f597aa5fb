/** The variables by which `fairgate run` gets into a command. python/fairgate/_run does the same with no Node. */
import { createRequire } from "node:module";
import { delimiter, dirname, join } from "node:path";
import { libraryOrProblem } from "../../sqlite/native.js";
import { wrongUse } from "../failure.js";
import { preloadEntry } from "./preload.js";
import { publicLibrary } from "./public-copy.js";

export interface RunFlags {
  only?: string[];
  except?: string[];
  wal?: boolean;
  begin?: string;
  timeoutMs?: number;
  startupWait?: boolean;
  summary?: boolean;
  quiet?: boolean;
}

/** A package can name itself, which works wherever the build puts this code. */
function packageFolder(): string {
  return dirname(dirname(createRequire(import.meta.url).resolve("fairgate")));
}

/** Within quotes, NODE_OPTIONS reads a backslash as an escape. */
export function preloadOption(file: string): string {
  return `--require "${file.replace(/["\\]/g, "\\$&")}"`;
}

export function variablesFor(flags: RunFlags): Record<string, string> {
  const { FAIRGATE_RUN: outer = ".", FAIRGATE_ONLY, FAIRGATE_EXCEPT } = process.env;
  const hasNewGlobs = [
    flags.only,
    flags.except,
    outer === "." && FAIRGATE_ONLY,
    outer === "." && FAIRGATE_EXCEPT,
  ].some(Boolean);
  return {
    ...(flags.only && { FAIRGATE_ONLY: flags.only.join("\n") }),
    ...(flags.except && { FAIRGATE_EXCEPT: flags.except.join("\n") }),
    ...(flags.wal === false && { FAIRGATE_WAL: "0" }),
    ...(flags.begin && { FAIRGATE_BEGIN: flags.begin }),
    ...(flags.timeoutMs !== undefined && { FAIRGATE_TIMEOUT_MS: String(flags.timeoutMs) }),
    ...(flags.startupWait === false && { FAIRGATE_STARTUP_WAIT: "0" }),
    ...(flags.quiet && { FAIRGATE_QUIET: "1" }),
    // It marks the run, and is where a relative glob starts.
    FAIRGATE_RUN: hasNewGlobs ? process.cwd() : outer,
  };
}

/** An empty entry of PYTHONPATH means the working directory, so an empty list must not turn into one. */
function withFirst(entry: string, list: string | undefined): string {
  return [entry, ...(list ? list.split(delimiter) : []).filter((other) => other !== entry)].join(delimiter);
}

function preloadVariables(inherited: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const library = libraryOrProblem();
  if (typeof library === "string") return {};
  const path = publicLibrary(library.path);
  const entry = preloadEntry(path);
  return {
    // Every way in must find the same copy.
    FAIRGATE_EXTENSION: path,
    ...(entry && {
      LD_PRELOAD: withFirst(entry, inherited.LD_PRELOAD),
      // A program that is built with AddressSanitizer would refuse to start behind any other library.
      ASAN_OPTIONS: withFirst("verify_asan_link_order=0", inherited.ASAN_OPTIONS),
    }),
  };
}

/** The environment in which every program loads fairgate first, and then whatever it loaded before. */
export function gatedEnvironment(inherited: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const folder = packageFolder();
  if (folder.includes(delimiter)) {
    throw wrongUse(`PYTHONPATH cannot name ${folder}, which has a "${delimiter}" in it. Move that folder.`);
  }
  const preload = preloadOption(join(folder, "dist", "register.cjs"));
  const nodeOptions = inherited.NODE_OPTIONS ?? "";
  return {
    ...inherited,
    FAIRGATE_RUN: inherited.FAIRGATE_RUN ?? ".",
    ...preloadVariables(inherited),
    NODE_OPTIONS: nodeOptions.includes(preload) ? nodeOptions : `${preload} ${nodeOptions}`.trimEnd(),
    PYTHONPATH: withFirst(join(folder, "python", "fairgate", "_boot"), inherited.PYTHONPATH),
    FAIRGATE_BIN: join(folder, "dist", "cli", "main.js"),
    FAIRGATE_NODE: process.execPath,
  };
}
