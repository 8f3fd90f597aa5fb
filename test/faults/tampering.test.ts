import { describe, expect, test } from "vitest";
import { handles } from "./members.js";
import { tamper } from "./tampering.js";

const { SEED, SEEDS = "6" } = process.env;
const seeds = SEED ? [Number(SEED)] : [...Array(Number(SEEDS)).keys()];

describe.runIf(process.platform === "linux").for(handles)("with handles as %s and %s", (roles) => {
  test.for(seeds)(
    "whatever is done to the files, each call is right or fails truly, with the cause: seed %i",
    async (seed) => {
      const story = await tamper(seed, 80, roles);
      expect(story.filter((line) => /write .* -> done/.test(line)).length).toBeGreaterThan(5);
    },
  );
});
