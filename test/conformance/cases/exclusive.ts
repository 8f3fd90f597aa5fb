/** One turn across several transactions. */
import { expect } from "vitest";
import { failureOf } from "../../support/databases.js";
import { anyLoader, loaded } from "../drivers.js";
import type { Case } from "../table.js";
import { wordsOf } from "./timeouts.js";

export const exclusive: Case[] = [
  {
    name: "exclusive holds one turn across transactions, nests, and serves the thread's other connections",
    ways: loaded,
    async run({ connect, holder, untilWaiting }) {
      const [a, b] = await Promise.all([connect(), connect()]);
      await a.ask("hold");
      const waiting = b.insert("b");
      await untilWaiting(1);
      await a.insert("a");
      await a.sql("BEGIN", "SELECT * FROM t", "INSERT INTO t VALUES ('a')", "COMMIT");
      const sibling = await a.sibling();
      await sibling.sql("BEGIN", "SELECT * FROM t", "INSERT INTO t VALUES ('a')", "COMMIT");
      for (const db of [a, sibling]) await db.ask("hold").then(() => db.ask("release"));
      await sibling.ask("close");
      expect(await holder()).toBe(a.pid);
      await a.insert("a");
      await Promise.all([a.ask("release"), waiting]);
      expect(await a.values()).toEqual(["a", "a", "a", "a", "b"]);
      expect(await holder()).toBe(null);
    },
  },
  {
    name: "exclusive waits for a transaction that began before there was a queue, and may time out",
    ways: loaded,
    async run(scene) {
      const [a, b] = await Promise.all([scene.connect(), scene.connect()]);
      const hasty = await b.sibling({ timeout: 20 });
      await a.sql("BEGIN", "INSERT INTO t VALUES ('a')");
      expect(wordsOf(await failureOf(hasty.ask("hold")), scene)).toContain(`pid ${a.pid} (`);
      const holding = b.ask("hold");
      await scene.untilWaiting(1);
      await Promise.all([a.sql("COMMIT"), holding]);
      expect(await b.values()).toEqual(["a"]);
    },
  },
  {
    name: "exclusive keeps no reader out, and ends when its connection closes or its process dies",
    ways: loaded,
    async run({ connect, untilWaiting }) {
      const [a, b] = await Promise.all([connect(), connect()]);
      for (const end of [(db) => db.ask("close"), (db) => db.signal("SIGKILL")]) {
        const db = await a.sibling();
        await db.ask("hold");
        await b.values();
        const waiting = b.insert("b");
        await untilWaiting(1);
        await Promise.all([end(db), waiting]);
      }
      expect(await b.values()).toEqual(["b", "b"]);
    },
  },
  {
    name: "exclusive on a new file keeps out the others who would migrate it",
    ways: loaded,
    journals: ["default"],
    async run({ connect, folder }) {
      const all = await Promise.all([1, 2, 3].map(() => connect({ file: `${folder}/new.db` })));
      const migrate = async (db) => {
        await db.ask("hold");
        if ((await db.pragma("user_version")) === 0)
          await db.sql("CREATE TABLE t (v)", "PRAGMA user_version = 1");
        await db.insert(1);
        await db.ask("release");
      };
      await Promise.all(all.map(migrate));
      expect(await all[0].values()).toEqual(["1", "1", "1"]);
    },
  },
  {
    name: "exclusive runs inside a transaction, in memory, and on a read-only connection",
    ways: anyLoader,
    async run({ connect, holder, driver, way }) {
      const a = await connect();
      await a.sql("BEGIN", "INSERT INTO t VALUES ('a')");
      const all = [a, await a.sibling({ readOnly: true })];
      // Python's `install` leaves ":memory:" to the stock class.
      if (driver.language !== "python" || way !== "fairgate run")
        all.push(await a.sibling({ file: ":memory:" }));
      for (const db of all) await db.ask("hold").then(() => db.ask("release"));
      expect(await holder()).toBe(a.pid);
      await a.sql("COMMIT");
      expect(await holder()).toBe(null);
    },
  },
  {
    name: "PRAGMA fairgate_hold keeps the turn until PRAGMA fairgate_release",
    ways: ["extension by hand"],
    async run({ connect, untilWaiting }) {
      const [a, b] = await Promise.all([connect(), connect()]);
      await a.sql("PRAGMA fairgate_hold");
      const waiting = b.insert("b");
      await untilWaiting(1);
      await a.sql("INSERT INTO t VALUES ('a')", "INSERT INTO t VALUES ('a')", "PRAGMA fairgate_release");
      await waiting;
      expect(await a.values()).toEqual(["a", "a", "b"]);
    },
  },
];
