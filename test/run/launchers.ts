import { execFileSync, type SpawnOptions } from "node:child_process";
import { chmodSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, expect } from "vitest";
import { root, start } from "../support/processes.js";
import { scratchFolder } from "../support/scratch.js";
import { findProgram } from "../support/tools.js";

export const node = process.execPath;
/** The system's own, which has the libraries, and which every user may run. */
export const python = findProgram("python3", ["/usr/bin"]) ?? "python3";
/** An expression for better-sqlite3, in a script that may be in any folder. */
export const driver = `require(${JSON.stringify(join(root, "node_modules/better-sqlite3"))})`;

/** The two twins of `fairgate run`, from the package in that folder. */
export function launchersIn(folder: string) {
  // `python -m` would need a PYTHONPATH, which the command would inherit.
  const asModule = `import runpy, sys; sys.path[0] = sys.argv.pop(1); runpy.run_module("fairgate", run_name="__main__")`;
  return Object.entries({
    Node: [node, join(folder, "dist/cli/main.js"), "run"],
    Python: [python, "-c", asModule, join(folder, "python"), "run"],
  }).map(([name, words]) => ({
    name,
    words,
    run: (args: string[], options: SpawnOptions = {}) =>
      start(words[0]!, [...words.slice(1), ...args], options),
  }));
}

export const launchers = launchersIn(root);
export type Launcher = (typeof launchers)[number];

export function folderWith(files: Record<string, string> = {}) {
  const folder = scratchFolder();
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
  return folder;
}

/** Runs a script plainly and under both launchers, each in a new folder. All must end alike. Gives that end. */
export async function sameUnderRun(script: string, files = {}, env: NodeJS.ProcessEnv = {}) {
  const options = () => ({ cwd: folderWith(files), env });
  const [plain, ...gated] = await Promise.all([
    start("bash", ["-c", script], options()).ended,
    ...launchers.map(({ run }) => run(["bash", "-c", script], options()).ended),
  ]);
  expect(gated).toEqual([plain, plain]);
  return plain;
}

let built: string | undefined;
afterAll(() => {
  if (built) rmSync(built, { recursive: true, force: true });
});

/** Compiles a file of programs/, once for each test file. Every user may run the result. */
export function compiled(name: string, source: string, flags: string[] = [], compiler = "cc") {
  built ??= mkdtempSync(join(tmpdir(), "programs-"));
  chmodSync(built, 0o755);
  const program = join(built, name);
  if (existsSync(program)) return program;
  mkdirSync(dirname(program), { recursive: true });
  const args = [join(root, "test/run/programs", source), "-D_GNU_SOURCE", "-o", program, ...flags];
  execFileSync(compiler, args, { stdio: "pipe" });
  return program;
}

const linking = {
  full: ["-lsqlite3"],
  order: ["-l:libsqlite3.a", "-lm"],
  none: ["-static", "-lsqlite3", "-lm"],
};

/** programs/writer.c, linked so that it gets that level. */
export function writer(level: keyof typeof linking) {
  return compiled(`${level}-writer`, "writer.c", linking[level]);
}

export function isInWal(file: string) {
  return readFileSync(file)[18] === 2;
}

/** The rows of a summary: program, level, turns, timeouts and the share that wrote nothing. */
export function rowsOf(summary: string) {
  return summary
    .split("\n")
    .map((line) => line.trim().split(/ {2,}/))
    .filter(([, level = ""]) => ["full", "order", "none"].includes(level))
    .map((cells) => cells.filter((_, at) => at !== 3).join(" "));
}
