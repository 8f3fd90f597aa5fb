import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { root } from "../support/processes.js";
import { findProgram, lacks } from "../support/tools.js";
import { bench, benchJson } from "./run-bench.js";

const small = ["--processes", "2", "--writes", "22", "--pause", "2", "--time-limit", "50"];
const complete = { acknowledged: 44, rows: 44, errors: 0, unfinished: 0 };

test("every contender runs each job once, with a new connection for each write", async () => {
  const { settings, results } = await benchJson([
    ...small,
    "--workload",
    "jobs",
    "--reconnect",
    "--contenders",
    "all",
  ]);
  expect(settings).toMatchObject({ workload: "jobs", reconnect: true, sql: null });
  expect(results).toMatchObject(Array(6).fill(complete));
});

const python = findProgram("python3", ["/usr/bin"]) ?? findProgram("python3");

describe.skipIf(lacks("Python", python))("from Python", () => {
  const flags = [...small, "--client", "python"];

  test.each(["--reconnect", "--workload jobs --synchronous normal"])(
    "every contender stores every write with %s, whatever PYTHONPATH gives to stock",
    async (more) => {
      const env = { PYTHON: python, PYTHONPATH: join(root, "python/fairgate/_boot") };
      const { settings, results } = await benchJson(
        [...flags, "--contenders", "all", ...more.split(" ")],
        env,
      );
      expect(settings).toMatchObject({ client: "python", python: expect.stringMatching(/^3\./) });
      expect(results).toMatchObject(
        ["drop-in", "fairgate", "local", "stock"].map((contender) => ({ contender, ...complete })),
      );
      for (const { latencyMs, seconds } of results) {
        expect(latencyMs.p50).toBeGreaterThan(0);
        expect(latencyMs.max).toBeLessThanOrEqual(seconds * 1000);
      }
    },
  );

  test("it fails, and says so in its JSON, if the drop-in ran direct", async () => {
    const env = { PYTHON: python, FAIRGATE_EXTENSION: "/no/such/fairgate.so" };
    const { status, stdout, stderr } = await bench([...flags, "--contenders", "drop-in", "--json"], env);
    expect({ status, stderr }).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("drop-in ran direct"),
    });
    expect(JSON.parse(stdout)).toMatchObject({ settings: { dropInMode: "direct" }, results: [complete] });
  });
});

test("a missing Python is wrong use", async () => {
  const { status, stderr } = await bench(["--client", "python"], { PYTHON: "no-such-python" });
  expect(status).toBe(2);
  expect(stderr).toContain('"no-such-python" is not that');
});
