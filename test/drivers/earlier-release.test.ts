// During an upgrade, processes of the last release that took turns through its broker share a file with ours.
import Stock from "better-sqlite3";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { brokerStatus } from "../../dist/sqlite/control/broker-control.js";
import { brokerPid } from "../support/brokers.js";
import { start, startNode } from "../support/processes.js";
import { builtRelease, lacksHistory, release } from "../support/release.js";
import { scratchFile } from "../support/scratch.js";
import { findProgram, lacks } from "../support/tools.js";

const python = findProgram("python3");
const progress = 20;

// Each says that it is ready, and at the next line reads and writes with no pause until the line after that. It
// says when it has made progress, and at the end how many commits it made.
const next = "SELECT coalesce(max(n), 0) + 1 AS n FROM t";
const inNode = (setUp: string) => `
  import { once } from "node:events";
  import { setImmediate } from "node:timers/promises";
  const [file, name] = process.argv.slice(1);
  const [next, add] = ["${next}", "INSERT INTO t VALUES (?, ?)"];
  ${setUp}
  console.log("ready");
  await once(process.stdin, "data");
  let [stop, commits] = [false, 0];
  process.stdin.on("data", () => (stop = true));
  for (; !stop; await setImmediate()) {
    await commit();
    if (++commits === ${progress}) console.log("progress");
  }
  await db.close();
  console.log(commits);
  process.stdin.destroy();`;
const dropIn = inNode(`
  import Database from "fairgate/better-sqlite3";
  const db = new Database(file);
  const commit = db.transaction(() => db.prepare(add).run(db.prepare(next).get().n, name));`);
const handle = inNode(`
  import { open } from "fairgate";
  const db = await open(file, { fallback: false });
  const commit = () => db.transaction(async (tx) => tx.run(add, [(await tx.get(next)).n, name]));`);
const inPython = `
import fairgate, select, sys
db = fairgate.connect(sys.argv[1])
print("ready", flush=True)
input()
commits = 0
while not select.select([sys.stdin], [], [], 0)[0]:
    db.execute("BEGIN")
    db.execute("INSERT INTO t VALUES (?, ?)", (db.execute("${next}").fetchone()[0], sys.argv[2]))
    db.commit()
    commits += 1
    if commits == ${progress}:
        print("progress", flush=True)
print(commits)`;

describe.skipIf(lacksHistory() || lacks("Python", python))(`beside release ${release}`, () => {
  const folders = builtRelease();

  test.for(["old", "new"] as const)(
    "old and new drop-ins and handles all make progress at once, and lose nothing, with the %s broker",
    async (brokers) => {
      const file = scratchFile();
      new Stock(file).exec("PRAGMA journal_mode = WAL; CREATE TABLE t (n INTEGER PRIMARY KEY, name)").close();
      const first = startNode(handle, [file, `${brokers} handle`], { cwd: folders[brokers] });
      await first.line();
      const broker = await brokerPid(file);
      expect(
        execFileSync("ps", ["-ww", "-o", "args=", "-p", String(broker)], { encoding: "utf8" }),
      ).toContain(join(folders[brokers], "dist"));

      const writers = new Map([[`${brokers} handle`, first]]);
      for (const [age, cwd] of Object.entries(folders)) {
        const env = { PYTHONPATH: join(cwd, "python") };
        if (age !== brokers)
          writers.set(`${age} handle`, startNode(handle, [file, `${age} handle`], { cwd }));
        writers.set(`${age} drop-in`, startNode(dropIn, [file, `${age} drop-in`], { cwd }));
        writers.set(`${age} Python`, start(python!, ["-c", inPython, file, `${age} Python`], { env }));
      }
      const all = [...writers.values()];
      await Promise.all(all.slice(1).map((writer) => writer.line()));
      for (const writer of all) writer.tell();
      await Promise.all(all.map((writer) => writer.line()));
      // The old drop-ins are its clients too.
      expect(await brokerStatus(file)).toMatchObject({ pid: broker, clients: 4 });
      for (const writer of all) writer.tell();

      const db = new Stock(file);
      for (const [name, writer] of writers) {
        const commits = Number(await writer.line());
        expect(await writer.ended, name).toMatchObject({ status: 0, stderr: "" });
        expect(db.prepare("SELECT count(*) FROM t WHERE name = ?").pluck().get(name), name).toBe(commits);
      }
      expect(db.prepare("SELECT count(*) = max(n) FROM t").pluck().get()).toBe(1);
      expect(db.pragma("integrity_check", { simple: true })).toBe("ok");
      db.close();
    },
  );
});
