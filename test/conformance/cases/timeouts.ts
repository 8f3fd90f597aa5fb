/** Waits that run out, and what the program is told. */
import { existsSync } from "node:fs";
import { expect } from "vitest";
import { anyGate, anyLoader, likeStock, loaded, queued } from "../drivers.js";
import type { Scene } from "../scene.js";
import type { Case } from "../table.js";
import { makeQueue } from "./transactions.js";

const locked = "database is locked";
const write = "INSERT INTO t VALUES ('b')";

/**
 * Checks a busy error that came after a wait, and gives its explanation. Node has that in the message, and
 * Python in a note. With the extension alone, the error is the driver's and no more.
 */
export function wordsOf(error, { driver, way }: Scene) {
  expect(error).toMatchObject(driver.busy);
  if (driver.language === "node" && loaded.includes(way)) {
    expect(error.message).toMatch(/^database is locked\. /);
    return error.message;
  }
  expect(error.message).toBe(locked);
  return error.aside ?? "";
}

const secrets = {
  "-- the user's password\nINSERT INTO t VALUES ('hunter2')": "INSERT INTO t VALUES ('…')",
  "/* it's hunter2 */ INSERT INTO t VALUES ('it''s hunter2')": "INSERT INTO t VALUES ('…')",
  "UPDATE t SET v = 'hunter2' -- hunter2": "UPDATE t SET v = '…'",
  "SELECT v AS [it's] FROM t WHERE v = 'hunter2' OR v = 4111111111111111":
    "SELECT v AS [it's] FROM t WHERE v = '…' OR v = …",
};

export const timeouts: Case[] = [
  {
    name: "a timeout of 0 fails at once with the driver's exact error, and makes no queue",
    ways: likeStock,
    async run({ connect, driver, file, way }) {
      const [a, b] = await Promise.all([connect(), connect({ timeout: 0 })]);
      await a.sql("BEGIN", "INSERT INTO t VALUES ('a')");
      // With no loader to tell it, the extension takes a second try for that of a program's own busy handler.
      const tries =
        way === "extension by hand" ? [[write]] : [[write], ["BEGIN IMMEDIATE"], ["BEGIN", write]];
      for (const sql of tries) {
        const error = await b.fails(...sql);
        expect(error).toMatchObject({ ...driver.busy, message: locked });
        if (loaded.includes(way)) expect(error.aside).toContain(`pid ${a.pid} (`);
      }
      expect(existsSync(`${file}-queue`)).toBe(false);
    },
  },
  {
    name: "a wait that runs out is the driver's busy error, and names a frozen holder's pid, command and SQL",
    ways: queued,
    async run(scene) {
      const a = await scene.connect();
      const b = await (await makeQueue(scene, a)).sibling({ timeout: 30 });
      await a.sql("BEGIN", "INSERT INTO t VALUES ('a')");
      await a.signal("SIGSTOP");
      const words = wordsOf(await b.fails(write), scene);
      if (loaded.includes(scene.way)) {
        expect(words).toMatch(new RegExp(`Waited .* pid ${a.pid} \\(\\S+ peer\\.(js|py)\\) has held it`));
        expect(words).toContain("last running: INSERT INTO t VALUES ('…')");
        expect(words).toContain("FAIRGATE_TIMEOUT_MS");
      }
      expect((await scene.status()).stats).toMatchObject({ waiting: 0, timeouts: 1 });
      await a.signal("SIGCONT");
      await a.sql("COMMIT");
      await b.sql("PRAGMA busy_timeout = 0", "BEGIN", write, "COMMIT");
      expect(await b.values()).toEqual(["a", "b"]);
    },
  },
  {
    name: "a wait for an outsider that runs out names its pid",
    ways: loaded,
    async run(scene) {
      const [a, b] = await Promise.all([scene.outsider(), scene.connect({ timeout: 30 })]);
      await a.sql("BEGIN IMMEDIATE");
      expect(wordsOf(await b.fails(write), scene)).toMatch(
        new RegExp(`pid ${a.pid} \\(.*\\) holds the lock outside`),
      );
    },
  },
  {
    // Prisma's adapter would keep its mutex for ever.
    name: "a plain BEGIN and its reads never fail as busy, and one timeout does not wedge the connection",
    ways: likeStock,
    async run({ connect, driver }) {
      const [a, b] = await Promise.all([connect(), connect({ timeout: 20 })]);
      await a.sql("BEGIN", "INSERT INTO t VALUES ('a')");
      expect(await b.sql("BEGIN", "SELECT * FROM t")).toEqual([]);
      expect(await b.fails(write)).toMatchObject(driver.busy);
      await b.sql("ROLLBACK");
      await a.sql("COMMIT");
      await b.sql("BEGIN", write, "COMMIT");
      expect(await b.values()).toEqual(["a", "b"]);
    },
  },
  {
    name: "no literal or comment of the holder's SQL reaches an error, or status",
    ways: queued,
    journals: ["wal"],
    async run(scene) {
      const a = await scene.connect();
      const b = await (await makeQueue(scene, a)).sibling({ timeout: 1 });
      for (const [sql, shown] of Object.entries(secrets)) {
        await a.sql("BEGIN", sql);
        const words = wordsOf(await b.fails(write), scene);
        expect((await scene.status()).holder?.sql).toBe(shown);
        if (loaded.includes(scene.way)) expect(words).toContain(`last running: ${shown}. `);
        expect(words).not.toContain("hunter2");
        await a.sql("ROLLBACK");
      }
    },
  },
  {
    name: "the default timeout is 60 s, and PRAGMA busy_timeout sets the wait",
    ways: anyLoader,
    journals: ["wal"],
    async run({ connect, driver }) {
      const [a, b] = await Promise.all([connect({ timeout: null }), connect()]);
      expect(await a.pragma("busy_timeout")).toBe(60_000);
      await a.sql("BEGIN IMMEDIATE");
      expect(await b.fails("PRAGMA busy_timeout = 20", write)).toMatchObject(driver.busy);
      expect(await b.pragma("busy_timeout")).toBe(20);
    },
  },
  {
    name: "FAIRGATE_TIMEOUT_MS outranks the program's option and its PRAGMA, whether longer or shorter",
    ways: anyGate,
    async run({ connect, driver }) {
      const [a, short] = await Promise.all([
        connect(),
        connect({ variables: { FAIRGATE_TIMEOUT_MS: "20" } }),
      ]);
      const long = await connect({ timeout: 0, variables: { FAIRGATE_TIMEOUT_MS: "45000" } });
      await a.sql("BEGIN IMMEDIATE");
      expect(await short.fails("PRAGMA busy_timeout = 600000", write)).toMatchObject(driver.busy);
      await long.sql("PRAGMA busy_timeout = 0");
      await Promise.all([long.sql(write), a.ask("repeat", 1, [20, "COMMIT"])]);
      expect(await long.pragma("busy_timeout")).toBe(45_000);
    },
  },
];
