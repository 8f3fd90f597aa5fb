import { chmodSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { preloadOption } from "../../dist/cli/run/environment.js";
import { brokerStatus } from "../../dist/sqlite/control/broker-control.js";
import { root, start } from "../support/processes.js";
import { scratchFile, scratchFolder } from "../support/scratch.js";
import { condaProgram, findProgram, lacks } from "../support/tools.js";
import { fairgate, main, printed } from "./fairgate.js";

const node = process.execPath;
const node24 = condaProgram("node24", "node");
const python = findProgram("python3");

function run(command: string[], options = {}) {
  return start(node, [main, "run", "--", ...command], options);
}

function folderWith(files: Record<string, string>) {
  const folder = scratchFolder();
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
  return folder;
}

test("the command's arguments, input, output and exit status are its own", async () => {
  const program = run([
    "sh",
    "-c",
    'cat; printf "<%s>" "$@"; echo oops >&2; exit 7',
    "sh",
    "--help",
    "--",
    "a b",
    "",
  ]);
  program.child.stdin.end("in");
  expect(await program.ended).toMatchObject({ status: 7, stdout: "in<--help><--><a b><>", stderr: "oops\n" });
  expect(await fairgate("run", "echo", "--version")).toMatchObject({ status: 0 });
});

test("signals reach the command, and one that kills it kills fairgate", async () => {
  const signals = ["SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2"] as const;
  const script = `
    for (const signal of ${JSON.stringify(signals)}) process.on(signal, () => console.log(signal));
    process.stdin.resume();
    console.log("ready");`;
  const program = run([node, "--eval", script]);
  await program.line();
  for (const signal of signals) {
    program.child.kill(signal);
    expect(await program.line()).toBe(signal);
  }
  program.child.kill("SIGTERM");
  expect(await program.ended).toMatchObject({ signal: "SIGTERM", stderr: "" });
  for (const signal of ["PIPE", "USR1"])
    expect(await run(["sh", "-c", `kill -${signal} $$`]).ended).toMatchObject({
      signal: `SIG${signal}`,
      stderr: "",
    });
});

test("a command that is missing or cannot run gives a shell's status, and one line", async () => {
  expect(await fairgate("run", "--", "no-such-program")).toEqual({
    status: 127,
    stdout: "",
    stderr: "fairgate: Cannot run no-such-program: not found.\n",
  });
  expect(await fairgate("run", "--", join(root, "LICENSE"))).toMatchObject({ status: 126 });
  expect(await fairgate("run", "--", "")).toMatchObject({ status: 127 });
  expect(await fairgate("run")).toMatchObject({ status: 2 });
});

test("import, require, workers and children all get the drop-in, on the program's own driver and NODE_OPTIONS", async () => {
  const report = `console.log(new Database(":memory:").exclusive(() => Database.own), globalThis.preloaded);`;
  const folder = folderWith({
    "preload.cjs": "globalThis.preloaded = true;",
    "required.cjs": `const Database = require("better-sqlite3"); ${report}`,
    "main.mjs": `
      import Database, { SqliteError } from "better-sqlite3";
      import { execFileSync } from "node:child_process";
      import { Worker } from "node:worker_threads";
      ${report}
      execFileSync(process.execPath, ["required.cjs"], { stdio: "inherit" });
      new Worker("./required.cjs");`,
    "node_modules/better-sqlite3/package.json": `{ "main": "lib/index.js" }`,
    "node_modules/better-sqlite3/lib/index.js": `
      module.exports = class { static own = "own"; memory = true; };
      module.exports.SqliteError = Error;`,
  });
  const env = { NODE_OPTIONS: "--require ./preload.cjs" };
  // The inner one stands for an npm script that already says `fairgate run`.
  const program = run([node, main, "run", node, "main.mjs"], { cwd: folder, env });
  expect(await program.ended).toMatchObject({ stdout: "own true\n".repeat(3), stderr: "" });
});

test("the preload can be in a folder with spaces and quotes in its name", async () => {
  const folder = join(scratchFolder(), `it's a "dir\\`);
  mkdirSync(folder);
  writeFileSync(join(folder, "hello.cjs"), `console.log("hello")`);
  const program = start(node, ["--eval", ""], {
    env: { NODE_OPTIONS: preloadOption(join(folder, "hello.cjs")) },
  });
  expect(await program.output()).toBe("hello");
});

test("node --import fairgate/register does the same, beside the drop-in, open() and other loaders", async () => {
  const script = `
    import Stock from "better-sqlite3";
    import Database from "fairgate/better-sqlite3";
    import { open } from "fairgate";
    const db = await open(process.argv[1]);
    await db.exec("CREATE TABLE t (v)");
    new Stock(process.argv[1]).exec("INSERT INTO t VALUES (1)").close();
    console.log(Stock === Database, await db.all("SELECT * FROM t"));
    await db.close();`;
  const hooks = `data:text/javascript,import { register } from "node:module"; register("data:text/javascript,")`;
  for (const flag of ["--import", "--require"]) {
    const args = [
      flag,
      "fairgate/register",
      "--import",
      hooks,
      "--input-type=module",
      "--eval",
      script,
      scratchFile(),
    ];
    expect(await start(node, args).ended).toMatchObject({ stdout: "true [ { v: 1 } ]\n", stderr: "" });
  }
});

test.skipIf(lacks("Node 24", node24))("node:sqlite is replaced however it is loaded", async () => {
  const script = `
    import sqlite, { DatabaseSync } from "node:sqlite";
    import { createRequire } from "node:module";
    const all = [{ DatabaseSync }, sqlite, createRequire("/")("node:sqlite"), await import("fairgate/node-sqlite")];
    console.log(new Set(all.map((each) => each.DatabaseSync)).size, new DatabaseSync(":memory:").exclusive(() => "gated"));`;
  const program = run([node24!, "--input-type=module", "--eval", script]);
  expect(await program.ended).toMatchObject({ stdout: "1 gated\n", stderr: "" });
});

test.skipIf(lacks("Python", python))(
  "Python gets the drop-in, and keeps its PYTHONPATH and sitecustomize",
  async () => {
    const folder = folderWith({ "sitecustomize.py": `print("own")`, "mine.py": "name = 'mine'" });
    const script = `
import mine, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("CREATE TABLE t (v)")
print(mine.name, db.execute("PRAGMA journal_mode").fetchone()[0])`;
    const program = run([python!, "-B", "-c", script, join(folder, "a.db")], { env: { PYTHONPATH: folder } });
    expect(await program.ended).toMatchObject({
      stdout: "own\nmine wal\n",
      stderr: expect.stringMatching(/^fairgate: switched .* to WAL mode.*\n$/),
    });
  },
);

describe("the hidden broker command", () => {
  test("returns once a broker answers, and starts only one", async () => {
    const file = scratchFile();
    expect(await fairgate("broker", file)).toEqual(printed(""));
    const { pid } = await brokerStatus(file);
    expect(await fairgate("broker", file)).toEqual(printed(""));
    expect(await brokerStatus(file)).toMatchObject({ running: true, pid });
  });

  test("says in one line why there can be none", async () => {
    const file = scratchFile();
    mkdirSync(`${file}-gate`);
    chmodSync(`${file}-gate`, 0o777);
    const stderr = expect.stringMatching(/^fairgate: .* is open to other users.*\n$/);
    expect(await fairgate("broker", file)).toEqual({ status: 1, stdout: "", stderr });
  });
});
