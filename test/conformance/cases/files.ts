/** What is left on the disk, copies of it, and settings. */
import { mkdirSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { until } from "../../support/processes.js";
import { failureOf } from "../../support/databases.js";
import { scratchFolder } from "../../support/scratch.js";
import { anyLoader, direct, likeStock, queued } from "../drivers.js";
import type { Case } from "../table.js";
import { makeQueue } from "./transactions.js";

export const files: Case[] = [
  {
    name: "with no rival it leaves nothing beside the file, and databases in memory or temporary have no gate",
    ways: likeStock,
    journals: ["default"],
    entry: true,
    async run({ connect, folder }) {
      const a = await connect();
      await a.sql(
        "INSERT INTO t VALUES (1)",
        "BEGIN",
        "SELECT * FROM t",
        "INSERT INTO t VALUES (2)",
        "COMMIT",
      );
      await a.ask("close");
      for (const file of [":memory:", ""]) {
        const [b, c] = [await a.sibling({ file }), await a.sibling({ file })];
        for (const db of [b, c]) await db.sql("BEGIN", "CREATE TABLE t (v)");
      }
      expect(readdirSync(folder)).toEqual(["test.db"]);
    },
  },
  {
    name: "after a collision, a copy of the folder is a database of its own, though its queue names a holder",
    ways: queued,
    async run(scene) {
      const [a, copier] = await Promise.all([scene.connect(), scene.connect()]);
      await a.insert("a");
      await makeQueue(scene, a);
      await a.sql("BEGIN", "SELECT * FROM t");
      const copy = join(scratchFolder(), "copy");
      await copier.peer.ask("copy", scene.folder, copy);
      expect(readdirSync(copy)).toContain("test.db-queue");
      const b = await copier.sibling({ file: join(copy, "test.db") });
      await b.insert("b");
      expect([await a.values(), await b.values()]).toEqual([["a"], ["a", "b"]]);
    },
  },
  {
    name: "the queue may be deleted under a waiter",
    ways: queued,
    async run({ connect, file, untilWaiting }) {
      const [a, b] = await Promise.all([connect(), connect()]);
      await a.sql("BEGIN", "INSERT INTO t VALUES ('a')");
      const waiting = b.insert("b");
      await untilWaiting(1);
      rmSync(`${file}-queue`);
      await untilWaiting(1);
      await Promise.all([a.sql("COMMIT"), waiting]);
      expect(await a.values()).toEqual(["a", "b"]);
    },
  },
  {
    name: "where no queue can be made, writers still wait for the lock",
    ways: queued,
    async run({ connect, connectAnew, file }) {
      mkdirSync(`${file}-queue`);
      const [a, b] = await Promise.all([connect(), connectAnew()]);
      await a.sql("BEGIN", "INSERT INTO t VALUES ('a')");
      const steps = ["BEGIN", "SELECT count(*) FROM t", "INSERT INTO t VALUES ($last)", "COMMIT"];
      const waiting = b.ask("repeat", 1, steps);
      expect(await until(() => b.peer.stderr())).toMatch(
        /^fairgate: .*-queue cannot be used: Is a directory.*\n$/,
      );
      await a.sql("COMMIT");
      await waiting;
      expect(await a.values()).toEqual(["a", 1]);
    },
  },
  {
    name: "what a connection serializes after a write can be opened",
    ways: likeStock,
    journals: ["default"],
    needs: (driver) => driver.serializes,
    async run({ connect }) {
      const a = await connect();
      await a.insert("a");
      await a.ask("serialize", "copy");
      expect(await a.peer.ask("sql", "copy", "SELECT v FROM t")).toEqual([["a"]]);
    },
  },
  {
    name: "VACUUM INTO does not wait for a writer",
    ways: likeStock,
    async run({ connect, folder }) {
      const [a, b] = await Promise.all([connect(), connect()]);
      await a.sql("INSERT INTO t VALUES (1)", "BEGIN", "DELETE FROM t");
      await b.sql(`VACUUM INTO '${folder}/copy.db'`);
      expect(await (await b.sibling({ file: `${folder}/copy.db` })).values()).toEqual([1]);
    },
  },
  {
    name: "connecting anew, again and again, leaves no descriptor open",
    ways: queued,
    needs: () => process.platform === "linux",
    async run(scene) {
      const a = await scene.connect();
      await makeQueue(scene, a);
      await a.ask("close");
      const before = readdirSync(`/proc/${a.pid}/fd`).length;
      for (let round = 0; round < 5; round++) {
        const db = await a.sibling();
        await db.insert(round);
        await db.ask("close");
      }
      expect(readdirSync(`/proc/${a.pid}/fd`).length).toBeLessThanOrEqual(before);
    },
  },
  {
    name: "in direct mode writers wait with no queue; a missing library gives one warning, and FAIRGATE=off none",
    ways: direct,
    journals: ["default"],
    entry: true,
    async run({ connect, folder, way }) {
      const [a, b] = await Promise.all([connect(), connect()]);
      await a.sql("BEGIN", "INSERT INTO t VALUES ('a')");
      await Promise.all([b.insert("b"), a.ask("repeat", 1, [20, "COMMIT"])]);
      await (await b.sibling()).insert("b");
      expect(await a.values()).toEqual(["a", "b", "b"]);
      expect(readdirSync(folder).sort()).toEqual(["test.db", "test.db-shm", "test.db-wal"]);
      if (way === "no library")
        expect(b.peer.stderr().match(/FairgateWarning: .*/g)).toEqual([
          expect.stringMatching(/test\.db go straight to SQLite.*no-such-library\.so/),
        ]);
    },
  },
  {
    name: "a bad option or variable is refused by name",
    ways: anyLoader,
    journals: ["default"],
    async run({ connect, way }) {
      const a = await connect();
      for (const name of way === "fairgate run" ? [] : ["wal", "begin"])
        expect((await failureOf(a.sibling({ [name]: "later" }))).message).toMatch(
          new RegExp(`\\b${name} must be`),
        );
      for (const name of ["FAIRGATE_WAL", "FAIRGATE_TIMEOUT_MS", "FAIRGATE_BEGIN", "FAIRGATE_SYNC"]) {
        expect((await failureOf(a.sibling({ variables: { [name]: "5s" } }))).message).toContain(
          `${name} must be`,
        );
        await a.peer.ask("reset");
      }
    },
  },
];
