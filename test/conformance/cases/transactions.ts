/** When a transaction takes its turn, and when the turn ends. */
import { expect } from "vitest";
import { anyGate, direct, likeStock, loaded, queued } from "../drivers.js";
import type { Scene } from "../scene.js";
import type { Case } from "../table.js";

const read = "SELECT * FROM t";
const duplicate = "INSERT INTO u VALUES (1)";
const returning = "INSERT INTO t VALUES (1), (2), (3) RETURNING v";

/** Leaves a queue behind, as any collision does. From then on a holder is known by its turn. */
export async function makeQueue({ connect, untilWaiting }: Scene, db) {
  const rival = await connect();
  await db.sql("BEGIN IMMEDIATE");
  const waiting = rival.sql("BEGIN IMMEDIATE", "COMMIT");
  await untilWaiting(1);
  await Promise.all([db.sql("COMMIT"), waiting]);
  return rival;
}

const beginningsAndEnds: [(db) => Promise<unknown>, (db) => Promise<unknown>][] = [
  [(db) => db.sql("BEGIN", read), (db) => db.sql("COMMIT")],
  [(db) => db.sql("/* x */ begin deferred transaction", read), (db) => db.sql("END")],
  [
    (db) => db.sql("BEGIN EXCLUSIVE", "SAVEPOINT a", "ROLLBACK TO a", "RELEASE a"),
    (db) => db.sql("ROLLBACK"),
  ],
  [(db) => db.sql("SAVEPOINT a", "SAVEPOINT b", read, "RELEASE b"), (db) => db.sql("RELEASE a")],
  [(db) => db.fails("BEGIN", duplicate), (db) => db.fails("INSERT OR ROLLBACK INTO u VALUES (1)")],
  [(db) => db.fails("BEGIN", read, "SELECT nonsense"), (db) => db.sql("ROLLBACK")],
  [(db) => db.ask("iterate", returning), (db) => db.ask("drain")],
  [(db) => db.ask("iterate", returning), (db) => db.ask("abandon")],
  [
    (db) =>
      db
        .sql("BEGIN")
        .then(() => db.ask("iterate", returning))
        .then(() => db.ask("abandon")),
    (db) => db.sql("COMMIT"),
  ],
  [(db) => db.sql("BEGIN", read), (db) => db.ask("close")],
  [(db) => db.sql("BEGIN", "DELETE FROM t"), (db) => db.ask("drop")],
];

export const transactions: Case[] = [
  {
    name: "the turn follows the connection's real state, however a transaction ends",
    ways: queued,
    async run(scene) {
      const first = await scene.connect();
      await first.sql("CREATE TABLE u (v UNIQUE)", duplicate);
      await makeQueue(scene, first);
      for (const [begin, end] of beginningsAndEnds) {
        const db = await first.sibling();
        await begin(db);
        const { holder } = await scene.status();
        expect([holder?.pid, holder?.outside], String(begin)).toEqual([db.pid, undefined]);
        await end(db);
        expect(await scene.holder(), String(end)).toBe(null);
      }
    },
  },
  {
    name: "once a plain BEGIN or an outermost savepoint has read, not even an outsider can write before it",
    ways: anyGate,
    async run({ connect, driver, outsider }) {
      const [a, b] = await Promise.all([connect(), outsider({ timeout: 0 })]);
      for (const begin of ["BEGIN", "BEGIN DEFERRED", "SAVEPOINT s"]) {
        await a.sql(begin, read);
        expect(await b.fails("BEGIN IMMEDIATE"), begin).toMatchObject(driver.busy);
        await a.sql("INSERT INTO t VALUES (1)", "COMMIT");
      }
      expect(await b.values()).toEqual([1, 1, 1]);
    },
  },
  {
    name: "a transaction that has not read the file keeps nobody out, and waits for nobody",
    ways: [...queued, "stock"],
    async run({ connect }) {
      const [a, b] = await Promise.all([connect(), connect()]);
      await a.sql(read, "BEGIN", "SELECT 1");
      await b.sql("BEGIN", "INSERT INTO t VALUES (1)");
      await a.sql("COMMIT", "BEGIN", "CREATE TEMP TABLE x (v)", "INSERT INTO x VALUES (1)");
      await b.sql("COMMIT");
      expect(await a.values()).toEqual([1]);
    },
  },
  {
    name: "FAIRGATE_BEGIN=deferred takes the turn at the first write, and keeps SQLite's stale snapshot error",
    ways: likeStock,
    journals: ["wal"],
    async run({ connect, driver, holder, way }) {
      const [a, b] = await Promise.all(
        [1, 2].map(() => connect({ variables: { FAIRGATE_BEGIN: "deferred" } })),
      );
      for (const each of [a, b]) await each.sql("BEGIN", read);
      expect(await holder()).toBe(null);
      await b.insert("b");
      expect(await holder()).toBe(b.pid);
      await b.sql("COMMIT");
      const error = await a.fails("DELETE FROM t");
      expect(error).toMatchObject({ ...driver.stale, message: "database is locked" });
      if (loaded.includes(way)) expect(error.aside).toContain("began to read");
      expect(await holder()).toBe(null);
    },
  },
  {
    name: "the option begin outranks FAIRGATE_BEGIN",
    ways: ["drop-in", ...direct],
    journals: ["wal"],
    async run({ connect, holder }) {
      const a = await connect({ begin: "deferred" });
      const b = await connect({ begin: "immediate", variables: { FAIRGATE_BEGIN: "deferred" } });
      for (const each of [a, b]) await each.sql("BEGIN", read);
      expect(await holder()).toBe(b.pid);
    },
  },
  {
    name: "a deferred transaction that has read still writes, if the writer before it rolls back",
    ways: queued,
    journals: ["wal"],
    async run({ connect, untilWaiting }) {
      const [a, b] = await Promise.all([connect(), connect({ variables: { FAIRGATE_BEGIN: "deferred" } })]);
      await a.sql("BEGIN", "INSERT INTO t VALUES ('a')");
      const waiting = b.sql("BEGIN", read, "INSERT INTO t VALUES ('b')", "COMMIT");
      await untilWaiting(1);
      await Promise.all([a.sql("ROLLBACK"), waiting]);
      expect(await a.values()).toEqual(["b"]);
    },
  },
];
