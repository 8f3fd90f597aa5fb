import Database from "better-sqlite3";
import { expect, test } from "vitest";
import { jobsWorkload } from "../../src/bench/sqlite/setup/jobs.js";
import { connect } from "../../src/bench/sqlite/worker/stock.js";
import { openWriter } from "../../src/bench/sqlite/worker/writer.js";
import { scratchFile } from "../support/scratch.js";

/** Five jobs, and one process that has made `writes` of their writes. */
async function afterWrites(writes: number) {
  const db = new Database(scratchFile());
  db.pragma("journal_mode = WAL");
  const workload = jobsWorkload(db, 5);
  const plan = {
    contender: "stock-retry",
    file: db.name,
    synchronous: "normal",
    cycle: workload.cycleFor(7),
  };
  const writer = await openWriter(connect, plan);
  for (let write = 0; write < writes; write++) await writer.write(Infinity);
  return { db, workload, writer };
}

test("a job is eleven writes, and a job left halfway breaks no promise", async () => {
  const { db, workload } = await afterWrites(15);
  expect(
    db.prepare("SELECT id, state, steps FROM fairgate_jobs WHERE claims ORDER BY id").raw().all(),
  ).toEqual([
    [3, "running", 2],
    [4, "done", 8],
  ]);
  expect([workload.countRows(db), workload.brokenPromises(db)]).toEqual([15, []]);
});

test("a write that found the lock taken is made again, not skipped", async () => {
  const { db, writer } = await afterWrites(1);
  db.exec("BEGIN IMMEDIATE");
  expect(await writer.write(0)).toBeUndefined();
  db.exec("COMMIT");
  await writer.write(Infinity);
  expect(db.prepare("SELECT kind FROM fairgate_events").pluck().all()).toEqual(["running"]);
});

test.each([
  ["UPDATE fairgate_jobs SET claims = 2 WHERE id = 4", "no job was claimed twice"],
  ["UPDATE fairgate_jobs SET priority = 9 WHERE id = 1", "jobs were claimed by priority"],
  ["UPDATE fairgate_jobs SET steps = 3 WHERE id = 3", "each step was counted once"],
  ["UPDATE fairgate_counters SET value = 2 WHERE name = 'done'", "the counters match the jobs"],
])("after %j it is not true that %s", async (damage, promise) => {
  const { db, workload } = await afterWrites(15);
  expect(workload.brokenPromises(db.exec(damage))).toEqual([promise]);
});
