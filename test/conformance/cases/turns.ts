/** Who waits, and in what order. */
import { readdirSync } from "node:fs";
import { expect } from "vitest";
import { ensureBroker } from "../../../dist/sqlite/control/ensure-broker.js";
import { brokerPid, isGone } from "../../support/brokers.js";
import { until } from "../../support/processes.js";
import { anyGate, likeStock, queued } from "../drivers.js";
import type { Case } from "../table.js";

export const turns: Case[] = [
  {
    name: "the first to find the lock taken makes the queue and waits in it, with no broker",
    ways: queued,
    entry: true,
    async run({ connect, folder, status, untilWaiting }) {
      const [a, b] = await Promise.all([connect(), connect()]);
      await a.sql("BEGIN", "INSERT INTO t VALUES ('a')");
      const waiting = b.insert("b");
      await untilWaiting(1);
      expect(await status()).toMatchObject({ running: false, holder: { pid: a.pid } });
      await Promise.all([a.sql("COMMIT"), waiting]);
      expect(await a.values()).toEqual(["a", "b"]);
      expect(readdirSync(folder).filter((name) => !/-(wal|shm)$/.test(name))).toEqual([
        "test.db",
        "test.db-queue",
      ]);
    },
  },
  {
    name: "writes and transactions are served in the order asked",
    ways: queued,
    async run({ connect, untilWaiting }) {
      const [holder, ...waiters] = await Promise.all([1, 2, 3, 4, 5].map(() => connect()));
      const writes = [
        (db) => db.insert(0),
        (db) => db.sql("BEGIN", "SELECT * FROM t", "INSERT INTO t VALUES ('1')", "COMMIT"),
        (db) => db.ask("script", "BEGIN IMMEDIATE; INSERT INTO t VALUES ('2'); COMMIT"),
        (db) => db.sql("WITH x (v) AS (VALUES ('3')) INSERT INTO t SELECT v FROM x RETURNING v"),
      ];
      await holder.sql("BEGIN IMMEDIATE");
      const waiting = [];
      for (const [at, waiter] of waiters.entries()) {
        waiting.push(writes[at](waiter));
        await untilWaiting(at + 1);
      }
      await Promise.all([holder.sql("COMMIT"), ...waiting]);
      expect(await holder.values()).toEqual(["0", "1", "2", "3"]);
    },
  },
  {
    name: "transactions that read and then write all commit, and lose no update",
    ways: anyGate,
    entry: true,
    async run({ connect }) {
      const all = await Promise.all([1, 2, 3].map(() => connect()));
      await all[0].sql("INSERT INTO t VALUES (0)");
      const steps = ["BEGIN", "SELECT v FROM t", 1, "UPDATE t SET v = $last + 1", "COMMIT"];
      await Promise.all(all.map((db) => db.ask("repeat", 10, steps)));
      expect(await all[0].values()).toEqual([30]);
    },
  },
  {
    name: "reads, query_only and read-only connections never wait for a writer",
    ways: likeStock,
    async run({ connect, status }) {
      const [a, b] = await Promise.all([connect(), connect()]);
      await a.sql("INSERT INTO t VALUES (1)", "BEGIN", "INSERT INTO t VALUES (2)");
      expect(await b.values()).toEqual([1]);
      await b.sql("WITH x AS (SELECT 1) SELECT * FROM x, t", "PRAGMA user_version", "EXPLAIN DELETE FROM t");
      await b.sql("PRAGMA query_only = ON", "BEGIN", "SELECT * FROM t", "COMMIT");
      expect((await b.fails("DELETE FROM t")).message).toBe("attempt to write a readonly database");
      const readOnly = await b.sibling({ readOnly: true });
      expect(await readOnly.sql("BEGIN", "SELECT * FROM t")).toEqual([[1]]);
      expect((await readOnly.fails("DELETE FROM t")).message).toBe("attempt to write a readonly database");
      expect((await status()).stats).toMatchObject({ waiting: 0, timeouts: 0 });
    },
  },
  {
    name: "an outsider that has the lock is waited for, and status gives its pid, not the waiter's",
    ways: queued,
    async run({ connect, outsider, status, untilWaiting }) {
      const [a, b] = await Promise.all([outsider(), connect()]);
      await a.sql("BEGIN", "INSERT INTO t VALUES ('a')");
      const waiting = b.insert("b");
      await untilWaiting(1);
      // The waiter is polling all the while. Loaded by hand, it has no place between two calls of its busy handler.
      for (let look = 0; look < 20; look++) {
        expect((await status()).holder).toMatchObject({ pid: a.pid, outside: true });
        await untilWaiting(1);
      }
      await Promise.all([a.sql("COMMIT"), waiting]);
      expect(await b.values()).toEqual(["a", "b"]);
    },
  },
  ...(["SIGKILL", "SIGTERM"] as const).map((signal): Case => ({
    name: `a broker may come later, and end by ${signal}, and no waiter sees an error or loses its place`,
    ways: queued,
    slow: true,
    journals: ["wal"],
    async run({ connect, file, status, untilWaiting }) {
      const [a, b, c] = await Promise.all([1, 2, 3].map(() => connect()));
      await a.insert("a");
      await ensureBroker(file);
      await a.sql("BEGIN", "DELETE FROM t");
      expect(await status()).toMatchObject({ running: true, holder: { pid: a.pid, sql: "DELETE FROM t" } });
      const first = b.insert("b");
      await untilWaiting(1);
      const second = c.insert("c");
      await untilWaiting(2);
      const broker = await brokerPid(file);
      process.kill(broker, signal);
      await until(() => isGone(broker));
      await Promise.all([a.sql("COMMIT"), first, second]);
      expect(await a.values()).toEqual(["b", "c"]);
    },
  })),
];
