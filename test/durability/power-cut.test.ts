import { describe, expect, test } from "vitest";
import { drivers, startCrowd } from "./crowd.js";
import { cutPower } from "./power-cut.js";

/** Runs a crowd until its WAL has started over several times. */
async function run(options: Parameters<typeof startCrowd>[0]) {
  const crowd = await startCrowd(options);
  const from = crowd.events().length;
  let restarts = 0;
  await Promise.all([
    crowd.commits(300),
    crowd.watch(({ words }) => words.slice(0, 3).join() === "test.db-wal,0,32" && ++restarts === 5),
  ]);
  await crowd.stop();
  expect(crowd.errors()).toEqual([]);
  return cutPower(crowd, { cuts: 150, from });
}

test.each(drivers)("a power cut loses nothing that was acknowledged or seen, on %s", async (driver) => {
  const result = await run({ driver });
  expect(result.problems).toEqual([]);
  expect(result.sharedFsyncs).toBeGreaterThan(20);
  expect(result.checkpoints).toBeGreaterThanOrEqual(5);
});

test("a power cut loses nothing from a file with a rollback journal", async () => {
  // At FULL, SQLite syncs a journal's truncation, but not its deletion.
  const crowd = await startCrowd({ journal: "truncate", fsyncUs: 100 });
  await crowd.commits(100);
  await crowd.stop();
  expect(crowd.errors()).toEqual([]);
  expect(cutPower(crowd).problems).toEqual([]);
});

describe("the power cuts expose a library", () => {
  test("that leaves out the shared fsync", async () => {
    expect((await run({ bug: "NO_SHARED_FSYNC" })).problems).toContain("an acknowledged commit is missing");
  });

  test("whose readers and idle turns do not wait for it", async () => {
    expect((await run({ bug: "NO_WAIT_TO_READ" })).problems).toEqual([
      "a reader saw a commit that is missing",
      "a turn saw a commit that is missing",
    ]);
  });
});
