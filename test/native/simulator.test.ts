import { expect, test } from "vitest";
import { buildSimulator, scenarios } from "./simulator.js";

const simulate = await buildSimulator();

for (const [scenario, behaviour, seeds, events] of scenarios) {
  test(behaviour, async () => {
    const happened = await simulate(scenario, 1, seeds);
    expect(happened.seeds).toBe(seeds);
    expect(Object.keys(happened)).toEqual(expect.arrayContaining([...events]));
  });
}

test("a seed gives the same run alone as it does after others", async () => {
  const [first, second, both] = await Promise.all([
    simulate("turns-freezes", 7, 1),
    simulate("turns-freezes", 8, 1),
    simulate("turns-freezes", 7, 2),
  ]);
  for (const event of ["turns at once", "turns after a wait"]) {
    expect(both[event]).toBe(first[event] + second[event]);
  }
});
