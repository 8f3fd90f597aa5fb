/** Several connections in one thread, where a wait for the holder could never end. */
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { anyLoader, direct, likeStock, queued } from "../drivers.js";
import type { Case } from "../table.js";
import { makeQueue } from "./transactions.js";

const read = "SELECT * FROM t";

export const siblings: Case[] = [
  {
    name: "two transactions of one thread both read",
    ways: likeStock,
    async run({ connect, journal, way }) {
      const a = await connect();
      const b = await a.sibling();
      await a.insert("a");
      for (const db of [a, b]) expect(await db.sql("BEGIN", read)).toEqual([["a"]]);
      // In direct mode the first has the write lock, and without a WAL its COMMIT waits for every reader.
      for (const db of journal === "delete" && direct.includes(way) ? [b, a] : [a, b]) await db.sql("COMMIT");
    },
  },
  {
    name: "a transaction reads, and writes temporary tables, beside its own thread's writer",
    ways: likeStock,
    async run({ connect }) {
      const a = await connect();
      const b = await a.sibling();
      await a.sql("BEGIN", "INSERT INTO t VALUES ('a')");
      expect(await b.sql("BEGIN", read)).toEqual([]);
      await b.sql("COMMIT", "CREATE TEMP TABLE x (v)", "INSERT INTO x VALUES (1)");
      await a.sql("COMMIT");
      expect(await b.values()).toEqual(["a"]);
    },
  },
  {
    name: "a write goes past its own thread's transaction that has only read, while another process waits",
    ways: queued,
    journals: ["wal"],
    async run(scene) {
      const a = await scene.connect();
      const [b, rival] = [await a.sibling(), await makeQueue(scene, a)];
      await a.sql("BEGIN", read);
      const waiting = rival.insert("rival");
      await scene.untilWaiting(1);
      await b.insert("b");
      expect(await a.values()).toEqual([]);
      await Promise.all([a.sql("COMMIT"), waiting]);
      expect(await a.values()).toEqual(["b", "rival"]);
    },
  },
  {
    name: "the reader that its own thread wrote past then fails to write, as stale",
    ways: [...queued, "stock"],
    journals: ["wal"],
    async run({ connect, driver, holder }) {
      const a = await connect();
      const b = await a.sibling();
      await a.sql("BEGIN", read);
      await b.insert("b");
      expect(await a.fails("DELETE FROM t")).toMatchObject({
        ...driver.stale,
        message: "database is locked",
      });
      await a.sql("ROLLBACK");
      expect(await holder()).toBe(null);
    },
  },
  {
    name: "a write behind its own thread's writer fails at once, by whatever path the file was opened",
    ways: anyLoader,
    async run({ connect, driver, file, folder }) {
      symlinkSync(file, join(folder, "alias.db"));
      const a = await connect();
      const b = await a.sibling({ file: join(folder, "alias.db") });
      for (const begin of ["BEGIN", "BEGIN IMMEDIATE"]) {
        await a.sql(begin, "INSERT INTO t VALUES ('a')");
        const error = await b.fails("INSERT INTO t VALUES ('b')");
        expect(error).toMatchObject(driver.busy);
        expect(`${error.message} ${error.aside}`).toContain("would wait for itself");
        await a.sql("COMMIT");
      }
      await b.insert("b");
      expect(await b.values()).toEqual(["a", "a", "b"]);
    },
  },
  {
    name: "a write goes on beside an open iterator, its own thread's",
    ways: likeStock,
    journals: ["wal"],
    async run({ connect }) {
      const a = await connect();
      const b = await a.sibling();
      await a.sql("INSERT INTO t VALUES (1), (2), (3)");
      expect(await a.ask("iterate", read)).toEqual([1]);
      await b.sql("BEGIN", "DELETE FROM t", "COMMIT");
      expect(await a.ask("drain")).toEqual([[2], [3]]);
    },
  },
];
