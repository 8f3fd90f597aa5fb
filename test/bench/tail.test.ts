import { expect, test } from "vitest";
import { shareSlowerThan } from "../../src/bench/sqlite/report/charts.js";
import { fitTail, fittedShare, type LongWait, tailStartMs } from "../../src/bench/sqlite/results/tail.js";
import { tailAdvice } from "../../src/bench/sqlite/report/wording.js";

/** Evenly spread quantiles of a wait in which each try, 100 ms after the last, wins with the same chance. */
function polled(samples: number, halvingSeconds: number, timeoutMs = Infinity): LongWait[] {
  return Array.from({ length: samples }, (_, index) => {
    const tries = Math.ceil(-Math.log2((index + 0.5) / samples) * halvingSeconds * 10);
    const ms = 228 + 100 * tries + (index % 7);
    return ms <= timeoutMs ? [ms, true] : [timeoutMs, false];
  });
}

test.each([0.1, 0.5, 5.6])("a tail that halves every %s s is found to", (halvingSeconds) => {
  // One write in a thousand reaches the tail, which is ten halvings short of one in a million.
  const { fit } = fitTail(polled(10_240, halvingSeconds), 10_000_000);
  expect(fit!.halvingSeconds / halvingSeconds).toBeCloseTo(1, 2);
  expect(fit!.oneInAMillionSeconds / (0.278 + 10 * halvingSeconds)).toBeCloseTo(1, 2);
  expect(fittedShare(fit!, tailStartMs) / 0.001024).toBeCloseTo(1, 6);
});

test("waits that a 5 s timeout cut short do not shorten the tail", () => {
  const waits = polled(10_000, 5.6, 5000);
  expect(waits.filter(([, served]) => !served).length).toBeGreaterThan(5000);
  expect(fitTail(waits, 20_000).fit!.halvingSeconds).toBeCloseTo(5.6, 1);
});

test("waits that fall between the tries, as on a busy machine, give the same answer", () => {
  const waits = Array.from({ length: 10_000 }, (_, index): LongWait => {
    return [tailStartMs - 300 * Math.log2((index + 0.5) / 10_000), true];
  });
  expect(fitTail(waits, 20_000).fit!.halvingSeconds).toBeCloseTo(0.3, 2);
});

test.each([
  ["no long wait", []],
  ["29 of them", polled(29, 5)],
  ["only timeouts", Array(1000).fill([5000, false])],
  ["only waits that ended at the first try", Array(1000).fill([330, true])],
])("there is no fit to %s", (_name, waits) => {
  expect(fitTail(waits, 20_000)).toEqual({ samples: waits.length, fit: null });
});

test("the advice gives both timeouts, or says that the samples are too few", () => {
  const adviceFor = (waits) => tailAdvice([{ contender: "stock", tail: fitTail(waits, 10_000) }]).join(" ");
  expect(adviceFor(polled(5000, 5.6))).toMatch(
    /5,000 waits.*further 5\.6 s of timeout halves the failures.*timeout of 110 s fails one write in a million/,
  );
  expect(adviceFor(polled(3, 5.6))).toMatch(/too few samples.*3 waits by stock/);
});

test("the share slower than t counts only writes that took longer", () => {
  const latencies = Float64Array.of(1, 2, 2, 8);
  expect([0.5, 1, 2, 7.9, 8].map((ms) => shareSlowerThan(latencies, ms))).toEqual([1, 0.75, 0.25, 0.25, 0]);
});
