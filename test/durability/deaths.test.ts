import { describe, expect, test } from "vitest";
import { drivers, startCrowd } from "./crowd.js";
import { freeze, kill, targets } from "./faults.js";
import { cutPower } from "./power-cut.js";
import { seeded } from "./random.js";
import { writers } from "./workload.js";

describe.each(["wal", "delete"])("with journal_mode = %s", (journal) => {
  test.each(drivers)(
    "writes go on after kills and freezes, and none is lost or doubled, on %s",
    async (driver) => {
      const random = seeded();
      const crowd = await startCrowd({ driver, journal, recordsDisk: false, fsyncUs: 300 });
      for (const target of targets[journal]) {
        await kill(crowd, target, random);
        await freeze(crowd, target, random);
      }
      await crowd.stop();
      expect(crowd.errors()).toEqual([]);
    },
  );
});

test("a transaction that rolls back a hot journal keeps its turn, and can still write", async () => {
  const random = seeded();
  const crowd = await startCrowd({
    journal: "delete",
    roles: Array(5).fill(writers[1]),
    recordsDisk: false,
    fsyncUs: 100,
  });
  for (let round = 0; round < 5; round++) await kill(crowd, "database write", random, 0);
  await crowd.stop();
  expect(crowd.errors()).toEqual([]);
});

test("a power cut after deaths loses nothing that was acknowledged or seen", async () => {
  const random = seeded();
  const crowd = await startCrowd();
  // A kill at any other moment could come between a write and its record.
  for (const target of ["leader", "holder", "follower", "database write", "leader"] as const) {
    await kill(crowd, target, random, 0);
  }
  await crowd.stop();
  expect(crowd.errors()).toEqual([]);
  expect(cutPower(crowd).problems).toEqual([]);
});
