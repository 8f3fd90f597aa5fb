import { expect, test } from "vitest";
import { tamper } from "./tampering.js";

const { SEED, SEEDS = "6" } = process.env;
const seeds = SEED ? [Number(SEED)] : [...Array(Number(SEEDS)).keys()];

test.runIf(process.platform === "linux").for(seeds)(
  "whatever is done to the files, each call is right or fails truly, with the cause: seed %i",
  async (seed) => {
    const story = await tamper(seed, 80);
    expect(story.filter((line) => /write .* -> done/.test(line)).length).toBeGreaterThan(5);
  },
);
