/** The switch to WAL, the WAL's size, and files that have none. */
import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { until } from "../../support/processes.js";
import { anyLoader, likeStock, queued } from "../drivers.js";
import type { Case } from "../table.js";

const fill = "CREATE TABLE IF NOT EXISTS t (v); INSERT INTO t VALUES (1)";

export const journals: Case[] = [
  {
    name: "the first write switches to WAL at full durability, and a program's own choices are left alone",
    ways: anyLoader,
    journals: ["default"],
    async run({ connect, driver, folder }) {
      const first = await connect();
      const settings = async (name: string, statements: string[], variables = {}) => {
        const db = await first.sibling({ file: join(folder, name), variables });
        await db.sql(...statements);
        await db.ask("script", fill);
        const found = [
          await db.pragma("journal_mode"),
          await db.pragma("synchronous"),
          await db.pragma("page_size"),
        ];
        await db.ask("close");
        return found;
      };
      const own = driver.walSynchronous;
      expect(await settings("a", [])).toEqual(["wal", 2, 4096]);
      expect(await settings("a", ["SELECT * FROM t"])).toEqual(["wal", 2, 4096]);
      expect(await settings("b", ["PRAGMA page_size = 8192", "PRAGMA synchronous = OFF"])).toEqual([
        "wal",
        0,
        8192,
      ]);
      expect(await settings("c", ["PRAGMA journal_mode = TRUNCATE"])).toEqual(["truncate", 2, 4096]);
      expect(await settings("d", ["PRAGMA journal_mode = WAL"])).toEqual(["wal", own, 4096]);
      expect(await settings("e", ["CREATE TABLE t (v)", "PRAGMA journal_mode = WAL"])).toEqual([
        "wal",
        own,
        4096,
      ]);
      expect(await settings("f", ["PRAGMA temp.synchronous = OFF"])).toEqual(["wal", 2, 4096]);
      expect(await settings("test.db", ["PRAGMA page_size = 8192", "VACUUM"])).toEqual(["wal", 2, 8192]);
      expect(await settings("g", [], { FAIRGATE_WAL: "0" })).toEqual(["delete", 2, 4096]);
    },
  },
  {
    name: "a program that only reads, or that turns the option wal off, leaves the journal mode as it is",
    ways: ["drop-in", "FAIRGATE=off"],
    journals: ["default"],
    async run({ connect, outsider }) {
      await (await connect()).values();
      await (await connect({ wal: false })).insert(1);
      expect(await (await outsider()).pragma("journal_mode")).toBe("delete");
    },
  },
  {
    name: "the extension alone changes neither the journal mode nor the timeout",
    ways: ["extension by hand"],
    journals: ["default"],
    async run({ connect }) {
      const a = await connect({ timeout: 1234 });
      await a.insert(1);
      expect([await a.pragma("journal_mode"), await a.pragma("busy_timeout")]).toEqual(["delete", 1234]);
    },
  },
  {
    name: "a switch to WAL, ours or the program's, outlasts a writer that SQLite would not wait for",
    ways: anyLoader,
    journals: ["default"],
    async run({ connect, create, outsider }) {
      const [gated, stock] = await Promise.all([connect(), outsider()]);
      for (const [at, sql] of ["INSERT INTO t VALUES (1)", "PRAGMA journal_mode = WAL"].entries()) {
        const file = create(`${at}.db`);
        const [a, b] = [await gated.sibling({ file }), await stock.sibling({ file })];
        await b.sql("BEGIN IMMEDIATE");
        await Promise.all([a.sql(sql), b.ask("repeat", 1, [30, "COMMIT"])]);
        expect(await b.sql("SELECT * FROM t", "PRAGMA journal_mode")).toEqual([["wal"]]);
      }
    },
  },
  {
    name: "without a WAL, a write waits for readers and a read for writers",
    ways: likeStock,
    journals: ["delete"],
    async run({ connect, outsider }) {
      const [a, b] = await Promise.all([connect(), outsider()]);
      const commitSoon = () => b.ask("repeat", 1, [20, "COMMIT"]);
      await b.sql("BEGIN", "SELECT * FROM t");
      await Promise.all([a.sql("INSERT INTO t VALUES (1) RETURNING v"), commitSoon()]);
      await b.sql("BEGIN EXCLUSIVE", "INSERT INTO t VALUES (2)");
      expect((await Promise.all([a.values(), commitSoon()]))[0]).toEqual([1, 2]);
    },
  },
  {
    name: "without a WAL, a reader that comes to write fails at once, and is not queued behind a commit that waits for it",
    ways: likeStock,
    journals: ["delete"],
    async run({ connect, driver, file }) {
      const [a, b] = await Promise.all([connect({ variables: { FAIRGATE_BEGIN: "deferred" } }), connect()]);
      await a.sql("BEGIN", "SELECT * FROM t");
      const committing = b.insert("b");
      await until(() => existsSync(`${file}-journal`));
      expect(await a.fails("DELETE FROM t")).toMatchObject({ ...driver.busy, message: "database is locked" });
      await Promise.all([a.sql("ROLLBACK"), committing]);
      expect(await a.values()).toEqual(["b"]);
    },
  },
  {
    name: "the WAL stays under 48 MiB while five processes alternate a 300 KB write and a 60 ms read",
    ways: queued,
    journals: ["wal"],
    slow: true,
    async run({ connect, file }) {
      const all = await Promise.all([1, 2, 3, 4, 5].map(() => connect()));
      const read = [
        "PRAGMA query_only = 1",
        "BEGIN",
        "SELECT count(*) FROM t",
        60,
        "COMMIT",
        "PRAGMA query_only = 0",
      ];
      let largest = 0;
      const measure = () => (largest = Math.max(largest, statSync(`${file}-wal`).size));
      // In all, 86 MiB are written.
      const work = async (db, at: number) => {
        await db.ask("repeat", 1, [at * 12]);
        for (let round = 0; round < 60; round++) {
          await db.ask("repeat", 1, [
            `REPLACE INTO t (rowid, v) VALUES (${at}, randomblob(300000))`,
            ...read,
          ]);
          measure();
        }
      };
      await Promise.all(all.map(work));
      expect(largest).toBeLessThan(48 * 2 ** 20);
    },
  },
];
