import { expect, test } from "vitest";
import { simulate, simulateMany } from "./simulate.js";

const { SEED } = process.env;

test.runIf(SEED)("the seed in SEED keeps every invariant", () => {
  simulate(Number(SEED));
});

test.skipIf(SEED)(
  "through every fault, order is kept, each call is answered once and truly, and nothing leaks",
  () => {
    const seen = simulateMany(0, 80);
    // A simulation that never got to these would prove little.
    const wanted = [
      ...["write", "transaction"].flatMap((kind) => [
        `${kind} stored`,
        `${kind} not stored`,
        `${kind} unknown`,
      ]),
      ...["ACQUIRE_TIMEOUT", "STATEMENT_TIMEOUT", "IDLE_IN_TRANSACTION", "ABORTED", "QUEUE_FULL"].map(
        (code) => `FAIRGATE_${code}`,
      ),
      ...["crashed", "failed-to-start"].map((how) => `the SQL thread ended: ${how}`),
      "a statement was stopped",
      "SQLITE_CONSTRAINT_UNIQUE",
      "SQLITE_CONSTRAINT_FOREIGNKEY",
      "turn stored",
      "a blocking turn went ahead",
      "a group",
      "a group started over",
      "a stop came too late",
      "a client died",
      "a receipt gave the answer",
      "an inquiry after a COMMIT",
      "a goodbye was withheld",
      "COMMIT failed",
      "the lock was held outside",
      "the broker was killed",
      "the broker was stopped",
    ];
    expect(wanted.filter((what) => !seen.has(what))).toEqual([]);
  },
);

test.skipIf(SEED)("a seed replays exactly", () => {
  expect(simulate(7).trace).toEqual(simulate(7).trace);
  expect(simulate(7).trace).not.toEqual(simulate(8).trace);
});

test.skipIf(SEED)("an answer with no commit behind it is noticed, and the failure names its seed", () => {
  expect(() => simulate(3, { lostCommit: 0.5 })).toThrow(/was acknowledged, and is not committed.*SEED=3 /s);
});
