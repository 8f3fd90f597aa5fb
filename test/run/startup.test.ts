import { readdirSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { start } from "../support/processes.js";
import { scratchFile, scratchFolder } from "../support/scratch.js";
import { lacks, succeeds } from "../support/tools.js";
import { gated, upTo } from "./drivers/writers.js";

const look = "SELECT count(*) FROM sqlite_master WHERE name = 'jobs'";
const create = "CREATE TABLE jobs (id)";

// Each says that it is ready, waits for a line, looks for the table, says what it saw, and creates it if need be.
// With STEP set, it waits for another line before it creates.
const python = `
import os, sqlite3, sys, time
print("ready", flush=True); input()
db = sqlite3.connect(sys.argv[1], timeout=float(os.environ.get("TIMEOUT", 600)))
found = db.execute("${look}").fetchall()[0][0]
print(found, flush=True)
input() if "STEP" in os.environ else time.sleep(0.1)
if not found: db.execute("${create}")`;
const node = `
const Database = require("better-sqlite3");
const input = () => fs.readSync(0, Buffer.alloc(1));
console.log("ready"), input();
const db = new Database(process.argv[1]);
const found = db.prepare("${look}").pluck().get();
console.log(found);
process.env.STEP ? input() : Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100);
if (!found) db.exec("${create}");`;
const ruby = `
require "sqlite3"
$stdout.sync = true
puts "ready"; $stdin.gets
db = SQLite3::Database.new(ARGV[0])
puts found = db.get_first_value("${look}")
ENV["STEP"] ? $stdin.gets : sleep(0.1)
db.execute("${create}") if found == 0`;

const programs = {
  Python: ["/usr/bin/python3", "-c", python],
  Node: [process.execPath, "-e", node],
  Ruby: ["ruby", "-e", ruby],
};

async function ready([command, ...args]: string[], file: string, env: NodeJS.ProcessEnv = {}) {
  const worker = start(command!, [...args, file], { env: { ...gated, ...env } });
  await worker.line();
  return worker;
}

async function race(program: string[], file: string) {
  const workers = await Promise.all(upTo(4).map(() => ready(program, file)));
  for (const worker of workers) worker.tell();
  return (await Promise.all(workers.map((worker) => worker.output()))).map((output) => output.at(-1)).sort();
}

/** A creator that never stops changing the schema. */
function restless(file: string) {
  const script = `
import itertools, sqlite3, sys, time
db = sqlite3.connect(sys.argv[1])
db.execute("PRAGMA synchronous = OFF")
for n in itertools.count():
    db.execute(f"CREATE TABLE t{n} (id)")
    if n == 0: print("ready", flush=True)
    time.sleep(0.05)`;
  return ready(["/usr/bin/python3", "-c", script], file, { FAIRGATE_WAL: "1" });
}

const lacksRuby = lacks("Ruby's sqlite3", succeeds("ruby", "-rsqlite3", "-e", ""));
const installed = Object.entries(programs).filter(([name]) => name !== "Ruby" || !lacksRuby);

describe.each(installed)("%s workers that start together on a new file", (_, program) => {
  test("all start, and only one sees no table", async () => {
    expect(await race(program, scratchFile())).toEqual(["0", "1", "1", "1"]);
  });

  test("collide under --no-startup-wait", async () => {
    const [file, env] = [scratchFile(), { FAIRGATE_STARTUP_WAIT: "0", STEP: "1" }];
    const workers = await Promise.all(upTo(2).map(() => ready(program, file, env)));
    for (const worker of workers) worker.tell();
    for (const worker of workers) expect(await worker.line()).toBe("0");
    workers[0]!.tell();
    await workers[0]!.output();
    workers[1]!.tell();
    await expect(workers[1]!.output()).rejects.toThrow("table jobs already exists");
  });
});

test("sqlite3 shells that start together on a new file all start", async () => {
  const script = `echo ready; read _; sqlite3 "$0" <<END
${look};
.shell sleep 0.1
CREATE TABLE IF NOT EXISTS jobs (id);
END`;
  expect(await race(["sh", "-c", script], scratchFile())).toEqual(["0", "1", "1", "1"]);
});

test("a lone program never waits for itself, and leaves no file but its own", async () => {
  const folder = scratchFolder();
  // A wait lasts a second at the least, so 100 of them would not fit in the test's time.
  const script = `
import sqlite3, sys
for n in range(100):
    first, second = (sqlite3.connect(f"{sys.argv[1]}/{n}.db") for _ in range(2))
    first.execute("${look}").fetchall()
    second.execute("PRAGMA synchronous = OFF")
    second.execute("${create}")
    first.close(), second.close()`;
  await start("/usr/bin/python3", ["-c", script, folder], { env: gated }).output();
  expect(readdirSync(folder).sort()).toEqual(
    upTo(100)
      .map((n) => `${n}.db`)
      .sort(),
  );
});

test("a worker waits for a creator that is at work, but only for its own timeout", async () => {
  const file = scratchFile();
  const worker = await ready(programs.Python, file, { TIMEOUT: "0.5" });
  await restless(file);
  const began = performance.now();
  worker.tell();
  expect(await worker.line()).toBe("0");
  expect(performance.now() - began).toBeGreaterThanOrEqual(500);
});

test("a worker goes on when the creator dies", async () => {
  const file = scratchFile();
  const [patient, brief] = await Promise.all(
    ["600", "0.3"].map((TIMEOUT) => ready(programs.Python, file, { TIMEOUT, STEP: "1" })),
  );
  const creator = await restless(file);
  patient!.tell();
  brief!.tell();
  await brief!.line();
  creator.child.kill("SIGKILL");
  expect(await patient!.line()).toBe("0");
});

test("a creator that creates nothing has one successor", async () => {
  const file = scratchFile();
  const idler = await ready(programs.Python, file, { STEP: "1" });
  idler.tell();
  await idler.line();
  expect(await race(programs.Python, file)).toEqual(["0", "1", "1", "1"]);
});
