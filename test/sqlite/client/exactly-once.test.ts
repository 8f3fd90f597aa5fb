import { statSync } from "node:fs";
import { Socket } from "node:net";
import Sqlite from "better-sqlite3";
import { expect, onTestFinished, test, vi } from "vitest";
import { brokerStatus } from "../../../dist/sqlite/control/broker-control.js";
import { Engine } from "../../../dist/sqlite/engine/engine.js";
import { unwatched } from "../../../dist/sqlite/engine/report.js";
import {
  bodyOf,
  encodeFrame,
  Flag,
  frameAt,
  plainFrame,
  Type,
} from "../../../dist/sqlite/transport/frames.js";
import { killNow } from "../../support/brokers.js";
import { failureOf, hold, opened, openedDirect, untilWaiting } from "../../support/databases.js";
import { until } from "../../support/processes.js";
import { scratchFile } from "../../support/scratch.js";

const increment = "UPDATE counter SET n = n + 1 RETURNING n";

async function counter(options = { exactlyOnce: true }) {
  const file = scratchFile();
  const connects = vi.spyOn(Socket.prototype, "connect");
  const db = await opened(file, options);
  const socket = connects.mock.contexts.at(-1) as Socket;
  connects.mockRestore();
  await db.exec("CREATE TABLE counter (n); INSERT INTO counter VALUES (0); CREATE TABLE names (name UNIQUE)");
  const outside = new Sqlite(file, { timeout: 0 });
  onTestFinished(() => void outside.close());
  const broker = (await brokerStatus(file)).pid!;
  const count = () => outside.prepare("SELECT n FROM counter").pluck().get();
  const receipts = () => outside.prepare("SELECT count(*) FROM fairgate_receipts").pluck().get();

  /** Leaves the answer to what has been sent unread, and kills the broker once that is committed. */
  async function killAfterCommit(committed: () => unknown) {
    socket.pause();
    await until(committed);
    killNow(broker);
    socket.destroy();
  }
  return { file, db, outside, broker, count, receipts, killAfterCommit };
}

test("a write whose answer was lost gives its original rows, and is not applied again (R1)", async () => {
  const { db, count, killAfterCommit } = await counter();
  const write = db.get(increment);
  await killAfterCommit(() => count() === 1);
  expect(await write).toEqual({ n: 1 });
  expect(count()).toBe(1);
});

test("a failure whose answer was lost fails again, though it would now succeed", async () => {
  const { db, outside, receipts, killAfterCommit } = await counter();
  await db.run("INSERT INTO names VALUES ('1')");
  const duplicate = failureOf(db.run("INSERT INTO names VALUES ('1')"));
  await killAfterCommit(() => {
    if (!receipts() || !outside.prepare("SELECT 1 FROM fairgate_receipts WHERE failed").get()) return false;
    return outside.exec("DELETE FROM names");
  });
  expect(await duplicate).toMatchObject({ code: "SQLITE_CONSTRAINT_UNIQUE", outcome: "rolled-back" });
  expect(await db.all("SELECT * FROM names")).toEqual([]);
});

test("migrations whose answer was lost give the names that they applied", async () => {
  const { db, count, killAfterCommit } = await counter();
  const applied = db.migrate([{ name: "one", sql: increment }]);
  await killAfterCommit(() => count() === 1);
  expect(await applied).toEqual(["one"]);
});

test("writes that waited in a killed broker are made once, in order, with no error", async () => {
  const { file, db, broker } = await counter();
  await hold(await opened(file));
  const writes = Array.from({ length: 50 }, () => db.get("UPDATE counter SET n = n + 1 RETURNING n"));
  await untilWaiting(file, 50);
  process.kill(broker, "SIGKILL");
  expect(await Promise.all(writes)).toEqual(writes.map((_, index) => ({ n: index + 1 })));
});

test("a COMMIT that a killed broker never read is known to be rolled back", async () => {
  const { db, broker, count } = await counter();
  const transaction = db.transaction(async (tx) => {
    await tx.run("UPDATE counter SET n = n + 1");
    process.kill(broker, "SIGSTOP");
    setImmediate(() => process.kill(broker, "SIGKILL"));
  });
  expect(await failureOf(transaction)).toMatchObject({
    code: "FAIRGATE_CONNECTION_LOST",
    outcome: "rolled-back",
  });
  expect(count()).toBe(0);
});

test("a COMMIT whose answer was lost is known to be stored", async () => {
  const { file, db, broker, count, killAfterCommit } = await counter();
  const transaction = db.transaction(async (tx) => {
    await tx.run("UPDATE counter SET n = n + 1");
    void killAfterCommit(() => count() === 1);
    return "result";
  });
  expect(await transaction).toBe("result");
  expect(count()).toBe(1);
  expect((await brokerStatus(file)).pid).not.toBe(broker);
});

test("a write that was sent again and then aborted is unknown, since it may be stored", async () => {
  const { file, db, outside, broker } = await counter();
  outside.exec("BEGIN IMMEDIATE");
  const controller = new AbortController();
  const write = failureOf(db.run("UPDATE counter SET n = n + 1", [], { signal: controller.signal }));
  await until(async () => {
    const { stats } = await brokerStatus(file);
    return stats!.waiting + stats!.inUse > 0;
  });
  process.kill(broker, "SIGKILL");
  await until(async () => ![null, broker].includes((await brokerStatus(file)).pid));
  controller.abort();
  expect(await write).toMatchObject({ code: "FAIRGATE_ABORTED", outcome: "unknown" });
  outside.exec("ROLLBACK");
});

test("a write that is sent again never waits until its receipt could be pruned", async () => {
  const { file, db, outside, broker } = await counter();
  outside.exec("BEGIN IMMEDIATE");
  vi.useFakeTimers({ toFake: ["Date"] });
  onTestFinished(() => void vi.useRealTimers());
  const write = failureOf(db.run("UPDATE counter SET n = n + 1", [], { acquireTimeoutMs: 0 }));
  await until(async () => {
    const { stats } = await brokerStatus(file);
    return stats!.waiting + stats!.inUse > 0;
  });
  vi.setSystemTime(Date.now() + 30 * 60_000 - 50);
  process.kill(broker, "SIGKILL");
  expect(await write).toMatchObject({ code: "FAIRGATE_ACQUIRE_TIMEOUT", outcome: "unknown" });
  outside.exec("ROLLBACK");
});

test("close() waits to learn the fate of a COMMIT, and leaves no connection behind", async () => {
  const { file, db, broker } = await counter();
  let outcome;
  const transaction = db.transaction(async (tx) => {
    await tx.run("UPDATE counter SET n = n + 1");
    process.kill(broker, "SIGSTOP");
    setImmediate(() => process.kill(broker, "SIGKILL"));
  });
  transaction.catch((error) => (outcome = error.outcome));
  await db.close();
  await new Promise(setImmediate);
  expect(outcome).toBe("rolled-back");
  await until(async () => (await brokerStatus(file)).clients === 0);
});

test.each([
  ["a write", Type.write, [["INSERT INTO t VALUES (1)", []]]],
  ["a migration", Type.migrate, [{ name: "one", sql: "INSERT INTO t VALUES (1)" }]],
])("%s that is answered from its receipt makes a commit that reaches the disk (R4)", (_, type, body) => {
  const file = scratchFile();
  const outside = new Sqlite(file).exec("PRAGMA journal_mode = WAL; CREATE TABLE t (v)");
  const engine = new Engine({ file, fileId: null, busyMs: 0, progress: unwatched });
  onTestFinished(() => {
    engine.run([frameAt(plainFrame(Type.detach), 0)]);
    outside.close();
  });
  const header = { type, flags: Flag.receipt | Flag.fullSync, id: 1, wait: 0, run: 0 };
  const request = frameAt(encodeFrame(header, JSON.stringify([body, "session", 1, 1])), 0);
  const send = () => bodyOf(frameAt(engine.run([request]).answers[0]!, 0));
  const first = send();
  const walBytes = statSync(`${file}-wal`).size;
  expect(send()).toEqual(first);
  expect(statSync(`${file}-wal`).size).toBeGreaterThan(walBytes);
  expect(outside.prepare("SELECT count(*) FROM t").pluck().get()).toBe(1);
});

test("a handle keeps about as many receipts as it has writes in flight (R3)", async () => {
  const { db, count, receipts } = await counter();
  for (let round = 0; round < 20; round++)
    await Promise.all(Array.from({ length: 50 }, () => db.run("UPDATE counter SET n = n + 1")));
  expect(count()).toBe(1000);
  expect(receipts()).toBeLessThanOrEqual(50);
  await db.run("UPDATE counter SET n = n + 1");
  expect(receipts()).toBe(1);
});

test("the receipts of a handle that has gone are pruned after an hour", async () => {
  const { file, db, outside } = await counter();
  await db.run("UPDATE counter SET n = n + 1");
  await db.close();
  const insert = outside.prepare("INSERT INTO fairgate_receipts VALUES (?, 1, ?, 0, '[]')");
  insert.run("old", Date.now() - 61 * 60_000);
  insert.run("recent", Date.now() - 59 * 60_000);
  await (await opened(file, { exactlyOnce: true })).run("UPDATE counter SET n = n + 1");
  const sessions = outside.prepare(
    "SELECT session FROM fairgate_receipts WHERE session IN ('old', 'recent')",
  );
  expect(sessions.pluck().all()).toEqual(["recent"]);
});

test.each([opened, openedDirect])("receipts change no result (%#)", async (open) => {
  const db = await open(scratchFile(), { exactlyOnce: true });
  await db.exec("CREATE TABLE t (id INTEGER PRIMARY KEY, parent REFERENCES t DEFERRABLE INITIALLY DEFERRED)");
  const results = await Promise.allSettled([
    db.run("INSERT INTO t VALUES (7, NULL)"),
    db.run("INSERT INTO t VALUES (8, 99)"),
    db.run("INSERT OR ROLLBACK INTO t VALUES (7, NULL)"),
    db.transaction((tx) => tx.get("SELECT changes() AS changes, last_insert_rowid() AS id")),
    db.run("VACUUM"),
  ]);
  expect(results).toMatchObject([
    { value: { changes: 1, lastInsertRowid: 7 } },
    { reason: { code: "SQLITE_CONSTRAINT_FOREIGNKEY", outcome: "rolled-back" } },
    { reason: { code: "SQLITE_CONSTRAINT_PRIMARYKEY", outcome: "rolled-back" } },
    { value: { changes: 0, id: 0 } },
    { value: { changes: 0 } },
  ]);
});

test("without the option, nothing is added to the schema", async () => {
  const { db } = await counter({ exactlyOnce: false });
  await db.run("UPDATE counter SET n = 1");
  await db.concurrent((tx) => tx.defer("UPDATE counter SET n = 2"));
  expect(await db.all("SELECT name FROM sqlite_schema WHERE name LIKE 'fairgate%'")).toEqual([]);
});
