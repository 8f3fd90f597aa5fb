import Stock from "better-sqlite3";
import { describe, expect, test } from "vitest";
import { gatedEnvironment } from "../../dist/cli/run/environment.js";
import { insert, gated, valuesIn } from "../support/brokers.js";
import { hold, opened, untilWaiting } from "../support/databases.js";
import { start, startNode } from "../support/processes.js";
import { scratchFile } from "../support/scratch.js";
import { findProgram, lacks } from "../support/tools.js";
import { betterSqlite3, connected, node24, nodeSqlite } from "./peers.js";

const python = findProgram("python3");
const unchanged = { env: gatedEnvironment({ FAIRGATE_QUIET: "1" }) };

// Each reads and then writes in a deferred transaction, a hundred times, once it is told to.
const inNode = (driver: string) => `
  ${driver}
  const db = new Database(process.argv[1], { timeout: 600000 });
  const [read, write] = [db.prepare("SELECT n FROM counter"), db.prepare("UPDATE counter SET n = ?")];
  console.log("ready");
  process.stdin.once("data", () => {
    for (let round = 0; round < 100; round++) {
      db.exec("BEGIN");
      write.run(read.get().n + 1);
      db.exec("COMMIT");
    }
    process.exit();
  });`;
const inPython = `
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], timeout=600)
print("ready", flush=True)
input()
for _ in range(100):
    db.execute("BEGIN")
    (n,) = db.execute("SELECT n FROM counter").fetchone()
    db.execute("UPDATE counter SET n = ?", (n + 1,))
    db.commit()`;

async function count(launch: (file: string, index: number) => ReturnType<typeof start>) {
  const file = scratchFile();
  new Stock(file).exec("CREATE TABLE counter (n); INSERT INTO counter VALUES (0)").close();
  const programs = Array.from({ length: 50 }, (_, index) => launch(file, index));
  await Promise.all(programs.map((program) => program.line()));
  for (const program of programs) program.tell();
  const ends = await Promise.all(programs.map((program) => program.ended));
  expect(ends.filter(({ status, stderr }) => status !== 0 || stderr !== "")).toEqual([]);
  const db = new Stock(file);
  expect(db.prepare("SELECT n FROM counter").pluck().get()).toBe(5000);
  db.close();
}

test(
  "50 processes of 100 deferred read-then-write transactions end at exactly 5,000",
  { timeout: 120_000 },
  () => count((file) => startNode(inNode(betterSqlite3.dropIn), [file])),
);

describe.skipIf(lacks("Python", python) || lacks("Node 24", node24))("across languages", () => {
  test("so do unchanged programs in Python, on better-sqlite3 and on node:sqlite", { timeout: 120_000 }, () =>
    count((file, index) => {
      if (index % 2 === 0) return start(python!, ["-c", inPython, file], unchanged);
      const { node, stock } = index % 4 === 1 ? betterSqlite3 : nodeSqlite;
      return start(node, ["--input-type=module", "--eval", inNode(stock), file], unchanged);
    }),
  );

  test("turns are granted in the order asked, mixed with open()'s writes", async () => {
    const { file, db } = await gated();
    const inTurn = `
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], timeout=600, isolation_level=None)
db.execute("INSERT INTO t VALUES (?)", (input(),))
print("written")`;
    const askers = {
      async python() {
        const program = start(python!, ["-c", inTurn, file], unchanged);
        return (value: string) => (program.tell(value), program.line());
      },
      async open() {
        const handle = await opened(file);
        return (value: string) => handle.run(insert, [value]);
      },
      betterSqlite3: () => dropIn(betterSqlite3),
      nodeSqlite: () => dropIn(nodeSqlite),
    };
    async function dropIn(driver) {
      const program = await connected(driver, file);
      return (value: string) => program.run(`db.prepare("${insert}").run("${value}")`);
    }
    const kinds = "python open betterSqlite3 nodeSqlite open python nodeSqlite betterSqlite3 open".split(" ");
    const asks = await Promise.all(kinds.map((kind) => askers[kind]()));
    const expected = kinds.map((kind, at) => `${at} ${kind}`);

    const release = await hold(db);
    const writes = [];
    for (const [at, ask] of asks.entries()) {
      writes.push(ask(expected[at]));
      await untilWaiting(file, at + 1);
    }
    await Promise.all([release(), ...writes]);
    expect(await valuesIn(db)).toEqual(expected);
  });
});
