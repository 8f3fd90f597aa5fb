import { afterAll, expect, test } from "vitest";
import { drivers, startCrowd } from "../durability/crowd.js";
import { freeze, kill, targets } from "../durability/faults.js";
import { seeded } from "../durability/random.js";

const kills = Number(process.env.KILLS ?? 1000);
/** Each round has new processes and a new file, which keeps the audit small. */
const killsPerRound = 50;

const resumeMs: number[] = [];
let commits = 0;

for (let before = 0, round = 0; before < kills; before += killsPerRound, round++) {
  const upTo = Math.min(before + killsPerRound, kills);
  const journal = round % 4 === 3 ? "delete" : "wal";
  const driver = drivers[Number(round % 5 === 4)];
  test(`kills and freezes ${before + 1} to ${upTo} lose and double nothing (${journal}, ${driver})`, async () => {
    const random = seeded(before);
    const crowd = await startCrowd({ driver, journal, recordsDisk: false, fsyncUs: 300 });
    for (let done = before; done < upTo; done++) {
      resumeMs.push(await kill(crowd, random.pick(targets[journal]), random));
      await freeze(crowd, random.pick(targets[journal]), random);
    }
    await crowd.stop();
    expect(crowd.errors()).toEqual([]);
    commits += crowd.events().filter(({ kind }) => kind === "committed").length;
  });
}

afterAll(() => {
  const sorted = resumeMs.toSorted((a, b) => a - b);
  const at = (share: number) => Math.round(sorted[Math.ceil(share * sorted.length) - 1]);
  const over200 = sorted.filter((ms) => ms > 200).length;
  console.log({
    kills: sorted.length,
    commits,
    resumeMs: { p50: at(0.5), p99: at(0.99), max: at(1), over200 },
  });
});
