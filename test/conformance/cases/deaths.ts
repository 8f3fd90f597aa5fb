/** Processes that are frozen or killed. */
import { expect } from "vitest";
import { queued } from "../drivers.js";
import type { Scene } from "../scene.js";
import type { Case } from "../table.js";
import { makeQueue } from "./transactions.js";

/** The holder is in a transaction, and two wait behind it. The first's write may never be answered. */
async function twoWaiters({ connect, outsider, untilWaiting }: Scene, behind: string) {
  const [holder, first, second] = await Promise.all([
    behind === "an outsider" ? outsider() : connect(),
    connect(),
    connect(),
  ]);
  await holder.sql("BEGIN", "INSERT INTO t VALUES ('holder')");
  const firstWrite = first.insert("first");
  firstWrite.catch(() => undefined);
  await untilWaiting(1);
  const secondWrite = second.insert("second");
  await untilWaiting(2);
  return { holder, first, second, firstWrite, secondWrite };
}

export const deaths: Case[] = ["a gated writer", "an outsider"].flatMap((behind): Case[] => [
  {
    name: `a waiter that is frozen behind ${behind} holds nobody up, and writes when it is thawed`,
    ways: queued,
    async run(scene) {
      const { holder, first, firstWrite, secondWrite } = await twoWaiters(scene, behind);
      await first.signal("SIGSTOP");
      await Promise.all([holder.sql("COMMIT"), secondWrite]);
      await first.signal("SIGCONT");
      await firstWrite;
      expect(await holder.values()).toEqual(["holder", "second", "first"]);
    },
  },
  {
    name: `a waiter that is killed behind ${behind} holds nobody up`,
    ways: queued,
    async run(scene) {
      const { holder, first, secondWrite } = await twoWaiters(scene, behind);
      await first.signal("SIGKILL");
      await scene.untilWaiting(1);
      await Promise.all([holder.sql("COMMIT"), secondWrite]);
      expect(await holder.values()).toEqual(["holder", "second"]);
    },
  },
  {
    name: `when ${behind} is killed, its work is undone and those behind it go on in order`,
    ways: queued,
    async run(scene) {
      const { holder, first, firstWrite, secondWrite } = await twoWaiters(scene, behind);
      await Promise.all([holder.signal("SIGKILL"), firstWrite, secondWrite]);
      expect(await first.values()).toEqual(["first", "second"]);
    },
  },
]);

deaths.push(
  {
    name: "a dead holder's turn does not live on in its child",
    ways: queued,
    journals: ["wal"],
    async run(scene) {
      const a = await scene.connect();
      const b = await makeQueue(scene, a);
      await a.sql("BEGIN", "INSERT INTO t VALUES ('a')");
      const child = await a.peer.ask("child");
      await Promise.all([b.insert("b"), a.signal("SIGKILL")]);
      expect(process.kill(child, 0)).toBe(true);
      expect(await b.values()).toEqual(["b"]);
    },
  },
  {
    name: "the journal of a writer that was killed halfway is rolled back before the next transaction reads",
    ways: [...queued, "stock"],
    journals: ["delete"],
    async run({ connect }) {
      const [a, b] = await Promise.all([connect(), connect()]);
      const fill = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 100)";
      await b.sql(`${fill} INSERT INTO t SELECT printf('%2000s', 'old') FROM n`);
      // With so small a cache, the changes spill into the file itself.
      await a.sql("PRAGMA cache_size = 1", "BEGIN", "UPDATE t SET v = printf('%2000s', 'new')");
      await a.signal("SIGKILL");
      const next = await b.sibling();
      expect(await next.sql("BEGIN", "SELECT trim(v), count(*) FROM t GROUP BY v")).toEqual([["old", 100]]);
      expect(await next.sql("DELETE FROM t", "COMMIT", "PRAGMA integrity_check")).toEqual([["ok"]]);
    },
  },
);
