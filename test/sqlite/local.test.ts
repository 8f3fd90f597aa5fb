/** `broker: false`. Its results and errors are in the conformance table; this is about how it waits. */
import { readdirSync, statSync } from "node:fs";
import { stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import Sqlite from "better-sqlite3";
import { expect, onTestFinished, test } from "vitest";
import DropIn from "../../dist/better-sqlite3.js";
import { brokerStatus } from "../../dist/sqlite/control/broker-control.js";
import { gated, insert, runaway, valuesIn } from "../support/brokers.js";
import { failureOf, hold, opened, untilWaiting } from "../support/databases.js";
import { publicCopy } from "../support/privileges.js";
import { start, startNode, until } from "../support/processes.js";
import { scratchFile, scratchFolder } from "../support/scratch.js";

const local = (file?: string) => gated(file, { broker: false });

const writer = (file: string, value: string, options = "{ broker: false }") =>
  startNode(
    `import { open } from "fairgate";
     const db = await open(process.argv[1], ${options});
     await db.run(${JSON.stringify(insert)}, [process.argv[2]]);
     await db.close();`,
    [file, value],
  );

test("a lone writer starts no process, and leaves nothing but its file", async () => {
  const { file, db } = await local();
  await db.run(insert, [1]);
  expect(db.mode).toBe("local");
  expect((await start("ps", ["-axww", "-o", "args="]).output()).includes(file)).toBe(false);
  await db.close();
  expect(readdirSync(dirname(file))).toEqual(["test.db"]);
});

test.for(["a handle", "a program outside the gate"])(
  "behind %s, processes are served in the order of their arrival, among the broker's clients",
  async (holder) => {
    const { file, db } = await local();
    const outsider = new Sqlite(file);
    onTestFinished(() => void outsider.close());
    const release =
      holder === "a handle"
        ? await hold(db)
        : (outsider.exec("BEGIN IMMEDIATE"), () => outsider.exec("COMMIT"));
    const values = ["a", "b", "c", "d", "e"];
    const writers = [];
    for (const value of values) {
      writers.push(writer(file, value, value === "e" ? "{}" : undefined));
      await (holder === "a handle" || value !== "e" ? untilWaiting(file, writers.length) : undefined);
    }
    await release();
    await Promise.all(writers.map((each) => each.output()));
    expect(await valuesIn(db)).toEqual(values);
  },
);

test("a write keeps its place among other processes when a second call of its handle joins it", async () => {
  const { file, db } = await local();
  const release = await hold(await opened(file, { broker: false }));
  const first = db.run(insert, ["first"]);
  await untilWaiting(file, 1);
  const other = writer(file, "other");
  await untilWaiting(file, 2);
  const [second, closed] = [db.run(insert, ["second"]), db.close()];
  await release();
  await Promise.all([first, second, closed, other.output()]);
  expect(await valuesIn(await opened(file, { broker: false }))).toEqual(["first", "other", "second"]);
});

test("a write that follows an aborted transaction comes after its rollback", async () => {
  const { file, db } = await local();
  const [other, controller] = [await opened(file, { broker: false }), new AbortController()];
  let isStuck = false;
  const stuck = async (tx) => {
    await tx.run(insert, ["undone"]);
    // For a millisecond after a turn is handed over, a running process may take the next out of order.
    await sleep(3);
    isStuck = true;
    await new Promise(() => undefined);
  };
  // So that there is a queue, and the transaction has its turn in it.
  const release = await hold(other);
  const next = db.transaction(stuck, { signal: controller.signal }).catch(() => db.run(insert, ["next"]));
  await untilWaiting(file, 1);
  await release();
  await until(() => isStuck);
  const waiting = other.run(insert, ["waiting"], { acquireTimeoutMs: 900 });
  await untilWaiting(file, 1);
  controller.abort();
  await Promise.all([next, waiting]);
  expect(await valuesIn(db)).toEqual(["waiting", "next"]);
});

test("a write whose time runs out while the event loop is blocked leaves no place behind", async () => {
  const { file, db } = await local();
  await hold(await opened(file, { broker: false }));
  const write = failureOf(db.run(insert, [1], { acquireTimeoutMs: 2500 }));
  await untilWaiting(file, 1);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2600);
  expect((await write).code).toBe("FAIRGATE_ACQUIRE_TIMEOUT");
  expect((await brokerStatus(file)).stats?.waiting).toBe(0);
});

test("a view of last_insert_rowid() reads as it does through the broker", async () => {
  const { db } = await local();
  await db.exec("CREATE VIEW latest AS SELECT last_insert_rowid() AS id");
  await db.run(insert, [1]);
  expect(await db.get("SELECT id FROM latest")).toEqual({ id: 0 });
});

test("writes that are not awaited share a commit, and a loop of awaited ones lets timers run", async () => {
  const { file, db } = await local();
  const walBytes = () => statSync(`${file}-wal`).size;
  const before = walBytes();
  await Promise.all(Array.from({ length: 100 }, (_, value) => db.run(insert, [value])));
  expect(walBytes() - before).toBeLessThan(5 * 4096);
  let fired = false;
  setTimeout(() => (fired = true), 5);
  for (let writes = 0; !fired; writes++) {
    await db.run(insert, [writes]);
    expect(writes).toBeLessThan(10_000);
  }
});

test("waiting on many files blocks neither the event loop nor Node's thread pool", async () => {
  const folder = scratchFolder();
  const files = Array.from({ length: 12 }, (_, index) => join(folder, `${index}.db`));
  const releases = [];
  const waiters = [];
  for (const file of files) {
    const { db } = await local(file);
    releases.push(await hold(await opened(file, { broker: false })));
    waiters.push(
      db.run(insert, [1]).then(() => db.exec("INSERT INTO t VALUES (2)").then(() => valuesIn(db))),
    );
    await untilWaiting(file, 1);
  }
  await stat(folder);
  for (const release of releases) await release();
  expect(await Promise.all(waiters)).toEqual(files.map(() => [1, 2]));
});

test("a waiter's timeout names the holder, and neither it nor an abort leaves a place behind", async () => {
  const { file, db } = await local();
  const other = await opened(file, { broker: false });
  await hold(other).then(async (release) => {
    const errors = await Promise.all([
      failureOf(db.run(insert, [1], { acquireTimeoutMs: 100 })),
      failureOf(db.run(insert, [2], { signal: AbortSignal.timeout(50) })),
    ]);
    expect(errors).toMatchObject([
      { code: "FAIRGATE_ACQUIRE_TIMEOUT", message: expect.stringContaining(`pid ${process.pid}`) },
      { code: "FAIRGATE_ABORTED", outcome: "not-started" },
    ]);
    expect((await brokerStatus(file)).stats?.waiting).toBe(0);
    await release();
  });
  await writer(file, "next").output();
  expect(await valuesIn(db)).toEqual(["next"]);
});

test.for(["a file", ":memory:"])(
  "a runaway on %s is stopped, and its neighbours are stored once",
  async (where) => {
    const { db } = await local(where === ":memory:" ? where : undefined);
    const calls = [
      db.run(insert, [1]),
      failureOf(db.run(runaway, [], { statementTimeoutMs: 100 })),
      db.run(insert, [2]),
    ];
    expect((await Promise.all(calls))[1]).toMatchObject({
      code: "FAIRGATE_STATEMENT_TIMEOUT",
      outcome: "rolled-back",
    });
    const endless = "SELECT 1; ".repeat(300_000);
    expect(await failureOf(db.exec(endless, { statementTimeoutMs: 1 }))).toMatchObject({
      outcome: "unknown",
    });
    expect(await valuesIn(db)).toEqual([1, 2]);
  },
);

test("a drop-in of the same thread is told at once that it would wait for the handle's transaction", async () => {
  const { file, db } = await local();
  const dropIn = new DropIn(file);
  onTestFinished(() => void dropIn.close());
  const release = await hold(db);
  expect(() => dropIn.prepare(insert).run(1)).toThrow(/this thread/i);
  await release();
  // With the drop-in's transaction open, the handle waits, and the drop-in can still end it and go on.
  dropIn.exec("BEGIN IMMEDIATE");
  const write = db.run(insert, [3]);
  await untilWaiting(file, 1);
  dropIn.exec("INSERT INTO t VALUES (1); COMMIT; INSERT INTO t VALUES (2)");
  await write;
  expect(await valuesIn(db)).toEqual([1, 2, 3]);
});

test("without the native library it is direct mode, with a warning, or an error with fallback: false", async () => {
  const script = startNode(
    `import { open } from "fairgate";
     console.log((await open(process.argv[1], { broker: false })).mode);
     await open(process.argv[1], { broker: false, fallback: false }).catch((error) => console.log(error.code));`,
    [scratchFile()],
    { cwd: publicCopy() },
  );
  expect(await script.output()).toBe("direct\nFAIRGATE_CONFIG");
  expect((await script.ended).stderr).toContain("native library did not load");
});

test.runIf(process.platform === "linux").for([true, false])(
  "handles that are dropped unclosed free their descriptors, with broker: %s",
  async (broker) => {
    const script = startNode(
      `import { readdirSync } from "node:fs";
       import { setTimeout } from "node:timers/promises";
       import { open } from "fairgate";
       const use = async () => (await open(process.argv[1], { broker: ${broker} })).get("SELECT 1");
       const count = () => readdirSync("/proc/self/fd").length;
       const before = count();
       for (let handles = 0; handles < 100; handles++) await use();
       for (let tries = 0; tries < 100 && count() > before + 20; tries++) await setTimeout(10, gc());
       console.log(count() - before);`,
      [scratchFile()],
      { env: { NODE_OPTIONS: "--expose-gc" } },
    );
    expect(Number(await script.output())).toBeLessThanOrEqual(20);
  },
);
