import { expect, onTestFinished, test, vi } from "vitest";
import { compare } from "../../src/bench/sqlite/results/compare.js";
import { faultOf, mergeTallies } from "../../src/bench/sqlite/results/result.js";
import { runLoad } from "../../src/bench/sqlite/worker/load.js";

const tally = (latenciesMs: number[], rest = {}) => ({
  acknowledged: latenciesMs.length,
  changes: latenciesMs.length,
  late: 0,
  errors: {},
  longWaits: [],
  endedAt: 2000,
  latenciesMs: Buffer.from(Float64Array.from(latenciesMs).buffer).toString("base64"),
  ...rest,
});

const figuresOf = (tallies, rest = {}) =>
  mergeTallies({
    contender: "fairgate",
    planned: 200,
    startAt: 1000,
    stopAt: 11_000,
    tallies,
    rows: null,
    ...rest,
  }).figures;

test("percentiles are taken over all processes together, and the rate runs to the last write", () => {
  const upTo200 = Array.from({ length: 200 }, (_, index) => 200 - index);
  expect(figuresOf([tally(upTo200.slice(0, 3), { endedAt: 5000 }), tally(upTo200.slice(3))])).toMatchObject({
    latencyMs: { p50: 100, p99: 198, max: 200 },
    writesPerSecond: 50,
    unfinished: 0,
  });
});

test("writes that end after the time limit count in the latencies, and not in the rate", () => {
  expect(figuresOf([tally([1, 1, 19_000], { late: 1, endedAt: 20_000 })])).toMatchObject({
    latencyMs: { max: 19_000 },
    acknowledged: 3,
    writesPerSecond: 0.2,
  });
});

test("a missing or a doubled row is a fault", () => {
  const faultWith = (rows: number) => faultOf(figuresOf([tally([1, 2, 3])], { rows }));
  expect(faultWith(2)).toContain("lost data");
  expect(faultWith(3)).toBeUndefined();
  expect(faultWith(4)).toContain("stored too much");
});

test("each measure is compared with the stock contender that did best on it", () => {
  const comparison = compare([
    figuresOf([tally([1, 1, 1, 1, 1, 2])]),
    figuresOf([tally([1, 1, 50])], { contender: "stock" }),
    figuresOf([tally([1, 20])], { contender: "stock-retry" }),
  ]);
  expect(comparison).toMatchObject({
    writesPerSecond: { ratio: 2, rival: "stock" },
    max: { ratio: 0.1, rival: "stock-retry" },
  });
});

async function load(write, plan) {
  const release = { startAt: Date.now(), stopAt: Date.now() + 60_000 };
  const report = await runLoad({ write, verify() {} }, { inFlight: 1, pausesMs: [], ...plan }, release);
  return mergeTallies({
    contender: "stock",
    planned: plan.writes,
    ...release,
    tallies: [report()],
    rows: null,
  });
}

test("a failed write and an abandoned one count in the latencies, and not as acknowledged", async () => {
  const endings = [() => ({ changes: 1 }), () => Promise.reject(new Error("locked")), () => undefined];
  const slowWrite = () => new Promise((resolve) => setTimeout(resolve, 20)).then(endings.shift());
  const { figures, latenciesMs } = await load(slowWrite, { writes: 3 });
  expect(figures).toMatchObject({ acknowledged: 1, errors: 1, unfinished: 1 });
  expect(latenciesMs).toHaveLength(3);
  expect(latenciesMs[0]).toBeGreaterThan(10);
});

test("a long wait counts as served only if it got the lock before the time limit", async () => {
  const release = { startAt: Date.now(), stopAt: Date.now() + 60_000 };
  const failWith = (code: string) => () => Promise.reject(Object.assign(new Error(code), { code }));
  const pastTheLimit = () => {
    const clock = vi.spyOn(performance, "now").mockReturnValue(performance.now() + 100_000);
    onTestFinished(() => clock.mockRestore());
    return { changes: 1 };
  };
  const endings = [
    () => ({ changes: 1 }),
    failWith("SQLITE_BUSY"),
    failWith("SQLITE_CONSTRAINT"),
    pastTheLimit,
  ];
  const plan = { writes: 4, inFlight: 1, pausesMs: [], longWaitMs: 0 };
  const { longWaits } = (await runLoad({ write: () => endings.shift()(), verify() {} }, plan, release))();
  expect(longWaits.map(([, served]) => served)).toEqual([true, false, true, false]);
  expect(longWaits[3][0]).toBeLessThan(61_000);
});

test.each([1, 7])("%i writes are kept in flight, and no more", async (inFlight) => {
  let [now, most] = [0, 0];
  const write = async () => {
    most = Math.max(most, ++now);
    await new Promise(setImmediate);
    now--;
    return { changes: 1 };
  };
  const { figures } = await load(write, { writes: 50, inFlight });
  expect([figures.acknowledged, most]).toEqual([50, inFlight]);
});
