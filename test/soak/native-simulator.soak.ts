import { randomInt } from "node:crypto";
import { expect, test } from "vitest";
import { buildSimulator, scenarios } from "../native/simulator.js";

/** How many times as many seeds as `npm test` runs. */
const scale = Number(process.env.SCALE ?? 50);
const first = Number(process.env.SEED ?? randomInt(2 ** 30));
const simulate = await buildSimulator();

for (const [scenario, behaviour, seeds] of scenarios) {
  test(`${behaviour}: ${seeds * scale} seeds, from ${first} on`, async () => {
    const happened = await simulate(scenario, first, seeds * scale);
    console.log(scenario, happened);
    expect(happened.seeds).toBe(seeds * scale);
  });
}
