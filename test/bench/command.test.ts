import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchFile, scratchFolder } from "../support/scratch.js";
import { bench, benchJson, startBench } from "./run-bench.js";

const small = ["--processes", "3", "--writes", "10", "--pause", "2", "--time-limit", "50"];

test.each(["full", "normal"])(
  "every contender stores every write at synchronous = %s",
  async (synchronous) => {
    const { settings, results } = await benchJson([
      ...small,
      "--synchronous",
      synchronous,
      "--contenders",
      "all",
    ]);
    expect(settings).toMatchObject({
      processes: 3,
      writes: 10,
      pauseMs: 2,
      synchronous,
      file: null,
      dropInMode: "gate",
    });
    expect(results.map(({ contender }) => contender)).toEqual([
      "drop-in",
      "fairgate",
      "local",
      "stock",
      "stock-immediate",
      "stock-retry",
    ]);
    for (const { latencyMs, writesPerSecond, seconds, ...counts } of results) {
      expect(counts).toMatchObject({ acknowledged: 30, rows: 30, errors: 0, unfinished: 0 });
      expect(writesPerSecond).toBeCloseTo(30 / seconds);
      expect(latencyMs.p50).toBeGreaterThan(0);
      expect(latencyMs.max).toBeLessThanOrEqual(seconds * 1000);
    }
  },
);

test("the table and its comparison go to stdout, and progress to stderr", async () => {
  const { status, stdout, stderr } = await bench([
    ...small,
    "--contenders",
    "stock,fairgate",
    "--in-flight",
    "4",
  ]);
  expect(status).toBe(0);
  expect(stdout).toMatch(/writes\/s.*p50.*p99.*max.*errors.*acknowledged.*rows/);
  expect(stdout).toMatch(/fairgate .* 0 +30 +30$/m);
  expect(stdout).toMatch(/fairgate has [\d.]+× the writes\/s, /);
  expect(stdout).toContain("too few samples");
  expect(stderr).toContain("stock: starting\nstock: writing\n");
});

test("the time limit cuts every contender off, says so, and keeps the count of rows exact", async () => {
  const flags = ["--processes", "3", "--writes", "1000000", "--pause", "0", "--time-limit", "0.5"];
  const { results } = await benchJson([...flags, "--contenders", "all"]);
  for (const { acknowledged, rows, errors, unfinished } of results) {
    expect(rows).toBe(acknowledged);
    expect(unfinished).toBeGreaterThan(0);
    expect(acknowledged + errors + unfinished).toBe(3_000_000);
  }
  expect((await bench([...flags, "--contenders", "stock"])).stdout).toMatch(
    /^stock \* .*\n\* Cut off at 0.5 s/m,
  );
});

test("it fails if fairgate would run direct", async () => {
  const { status, stdout, stderr } = await bench(small, { FAIRGATE: "off" });
  expect({ status, stdout }).toEqual({ status: 1, stdout: "" });
  expect(stderr).toContain("would run direct");
});

test.each([
  ["the native library does not load", { FAIRGATE_EXTENSION: "/no/such/fairgate.so" }],
  ["the gate is off", { FAIRGATE: "off" }],
])(
  "where %s, the summary and the page say that the drop-in ran direct, and the run fails",
  async (_, env) => {
    const report = scratchFile("report.html");
    const { status, stdout } = await bench(
      [...small, "--contenders", "drop-in,stock", "--report", report],
      env,
    );
    expect(status).toBe(1);
    for (const output of [stdout, readFileSync(report, "utf8")]) {
      expect(output).toContain("THE GATE WAS NOT MEASURED");
      expect(output).toContain("drop-in (direct)");
    }
  },
);

test("by default the unedited program leads, beside open() and stock, and needs no broker", async () => {
  const dir = scratchFolder();
  const run = startBench(["--processes", "2", "--writes", "20", "--dir", dir]);
  await run.says("drop-in: writing");
  const files = readdirSync(dir).flatMap((name) => readdirSync(join(dir, name)));
  expect(files).toContain("bench.db");
  expect(files).not.toContain("bench.db-gate");
  const { status, stdout } = await run.ended;
  expect(status).toBe(0);
  expect(stdout).toMatch(/ rows\ndrop-in .* 40\nfairgate .* 40\nstock .* 40\n/);
  expect(stdout).not.toContain("direct");
});

test("workers do not get NODE_OPTIONS", async () => {
  const preload = join(scratchFolder(), "preload.cjs");
  writeFileSync(preload, `if (process.argv[1].includes("worker")) throw new Error("preloaded");`);
  const { results } = await benchJson([...small, "--contenders", "stock"], {
    NODE_OPTIONS: `--require ${preload}`,
  });
  expect(results[0].rows).toBe(30);
});

test.each([
  ["--processes 0", "from 1 to 10000"],
  ["--writes 1.5", "whole number"],
  ["--pause soon", "whole number"],
  ["--synchronous off", "full, normal"],
  ["--time-limit 0", "seconds"],
  ["--contenders fairgate,mysql", "Choose from drop-in, fairgate, local, stock"],
  ["--client python --contenders stock-retry", "has no stock-retry"],
  ["--processes 1,,3", "from 1 to 10000"],
  ["--workload jobs --writes 12", "A job is 11 writes"],
  ["--reconnect --in-flight 2", "--in-flight cannot go with"],
  ["--report no-such-folder/out.html", "cannot be written"],
  ["--processes 100 --writes 1000000", "the limit is"],
  ["--sql DELETE", "needs a FILE"],
  ["--dir no-such-folder", "no-such-folder"],
  ["no-such.db", "no-such.db: there is no such file"],
])("%s is wrong use", async (flags, message) => {
  const { status, stdout, stderr } = await bench(flags.split(" "));
  expect({ status, stdout }).toEqual({ status: 2, stdout: "" });
  expect(stderr).toContain(message);
});
