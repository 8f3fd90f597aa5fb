import { writeFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { renderReport } from "../../src/bench/sqlite/report/report.js";
import { mergeTallies } from "../../src/bench/sqlite/results/result.js";
import { loadOf } from "../../src/bench/sqlite/settings.js";
import { tailStartMs } from "../../src/bench/sqlite/results/tail.js";
import { renderResults } from "../../src/bench/sqlite/report/terminal.js";
import { type Browser, chromiumProgram, startBrowser } from "../support/browser.js";
import { scratchFile } from "../support/scratch.js";
import { lacks } from "../support/tools.js";
import { benchJson } from "./run-bench.js";

/** Ten thousand writes, of which half as many are left after each `halvingMs`. */
function halving(contender: string, halvingMs: number) {
  const latencies = Float64Array.from(
    { length: 10_000 },
    (_, at) => -halvingMs * Math.log2((at + 0.5) / 10_000),
  );
  const tally = {
    acknowledged: 10_000,
    changes: 10_000,
    late: 0,
    errors: {},
    endedAt: 100_000,
    latenciesMs: Buffer.from(latencies.buffer).toString("base64"),
    longWaits: [...latencies].filter((ms) => ms > tailStartMs).map((ms) => [ms, true]),
  };
  return mergeTallies({
    contender,
    planned: 10_000,
    startAt: 0,
    stopAt: 1e6,
    tallies: [tally],
    rows: 10_000,
  });
}

test("the summary of the default run fits one screen, even with errors and a tail to tell of", () => {
  const load = loadOf({ client: "node", processCounts: [200], pauseMs: 100, synchronous: "full" });
  const machine = {
    dir: "/var/tmp",
    fsyncMs: 0.25,
    cores: 16,
    node: "24.10.0",
    sqlite: "3.53.2",
    python: null,
  };
  const results = load.contenders.map((contender, at) => ({
    ...halving(contender, [5, 10, 5600][at]).figures,
    processes: 200,
    unfinished: 1,
  }));
  results[2].errorsByCode = { SQLITE_BUSY: { count: 1234, message: "database is locked" } };
  const summary = renderResults({ ...load, ...machine, file: null, dropInMode: "gate" }, results);
  expect(summary).toMatch(/Cut off.*database is locked.*drop-in has.*one write in a million/s);
  // The last, empty line is the prompt's.
  const lines = summary.split("\n");
  expect(lines.length).toBeLessThanOrEqual(24);
  expect(lines.filter((line) => line.length > 80)).toEqual([]);
});

describe.skipIf(lacks("Chromium", chromiumProgram))("the report of bench sqlite", () => {
  let browser: Browser;
  beforeAll(async () => void (browser = await startBrowser()));
  afterAll(() => browser.close());

  async function show(file: string) {
    const { page, problems } = await browser.open(file);
    const charts = await page
      .locator("[data-chart]:has(canvas)")
      .evaluateAll((boxes: any[]) => boxes.map((box) => JSON.parse(box.dataset.chart)));
    expect(problems).toEqual([]);
    return { charts, text: await page.locator("main").innerText() };
  }

  test("plots a real sweep's own figures against the number of processes", async () => {
    const file = scratchFile("report.html");
    const flags = "--processes 3,1 --writes 5 --pause 2 --time-limit 50 --contenders drop-in,stock".split(
      " ",
    );
    const { settings, results } = await benchJson([...flags, "--report", file]);
    expect(settings).toMatchObject({ processes: 3, processCounts: [1, 3] });
    expect(results.map(({ contender, processes, rows }) => [contender, processes, rows])).toEqual([
      ["drop-in", 1, 5],
      ["stock", 1, 5],
      ["drop-in", 3, 15],
      ["stock", 3, 15],
    ]);

    const { charts, text } = await show(file);
    const [slower, rate, p99] = charts;
    expect(slower).toMatchObject({ y: { scale: "log" }, series: [{ label: "drop-in" }, { label: "stock" }] });
    expect(rate.x.values).toEqual([1, 3]);
    expect(rate.series[1].values).toEqual([results[1].writesPerSecond, results[3].writesPerSecond]);
    expect(p99.series[0].values).toEqual([results[0].latencyMs.p99, results[2].latencyMs.p99]);
    expect(text).toContain("too few samples");
    expect(text).toContain("Writes/s with drop-in");
  });

  test("draws the fit along a known tail, and gives the same advice as the terminal", async () => {
    const results = [halving("fairgate", 5), halving("stock", 5600)];
    const load = loadOf({
      client: "node",
      processCounts: [1],
      pauseMs: 0,
      synchronous: "full",
      contenders: ["fairgate", "stock"],
    });
    const settings = {
      ...load,
      file: "<img src=x>.db",
      sql: "DELETE",
      dir: "/data",
      fsyncMs: 1,
      python: null,
    };
    const file = scratchFile("report.html");
    writeFileSync(file, renderReport(settings, results));

    const { charts, text } = await show(file);
    const [, measured, fitted] = charts[1].series;
    expect(measured.values[100]).toBeCloseTo(100 * 2 ** (-charts[1].x.values[100] / 5.6), 1);
    expect(fitted.values[100]).toBeCloseTo(measured.values[100], 1);
    const terminal = renderResults(
      settings,
      results.map(({ figures }) => figures),
    );
    for (const output of [text, terminal]) {
      expect(output).toContain("each further 5.6 s of timeout halves the failures");
      expect(output).toContain("a timeout of 110 s fails one write in a million");
      expect(output).toContain("<img src=x>.db");
    }
  });
});
