import { afterAll, expect, test } from "vitest";
import { errorsOfAKill, startLoad } from "../faults/load.js";

const kills = Number(process.env.KILLS ?? 1000);
/** Each round has new processes and a new file, which keeps the audit small. */
const killsPerRound = 50;

const resumeMs: number[] = [];
const errors: Record<string, number> = {};
let acknowledged = 0;

for (let before = 0; before < kills; before += killsPerRound) {
  const upTo = Math.min(before + killsPerRound, kills);
  test(`kills ${before + 1} to ${upTo} lose nothing, double nothing and leave no outcome false`, async () => {
    const load = await startLoad();
    for (let kill = before; kill < upTo; kill++) resumeMs.push(await load.killBroker());
    const round = await load.audit();
    acknowledged += round.stored;
    for (const [what, count] of Object.entries(round.errors)) errors[what] = (errors[what] ?? 0) + count;
    expect(errorsOfAKill).toEqual(expect.arrayContaining(Object.keys(round.errors)));
  });
}

afterAll(() => {
  const sorted = resumeMs.toSorted((a, b) => a - b);
  const at = (share: number) => Math.round(sorted[Math.ceil(share * sorted.length) - 1]);
  console.log({
    kills: sorted.length,
    acknowledged,
    errors,
    resumeMs: {
      p50: at(0.5),
      p99: at(0.99),
      max: at(1),
      overOneSecond: sorted.filter((ms) => ms > 1000).length,
    },
  });
});
