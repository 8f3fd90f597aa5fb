import { spawnSync } from "node:child_process";
import { join } from "node:path";
import Database from "better-sqlite3";
import { expect, test } from "vitest";
import { checkRows, seed } from "../../benchmarks/gate/programs.js";
import { root } from "../support/processes.js";
import { scratchFolder } from "../support/scratch.js";

function benchmarks(row: string, env = {}) {
  const args = [join(root, "benchmarks/main.js"), row, "--processes", "2", "--seconds", "0.2"];
  return spawnSync(process.execPath, args, { encoding: "utf8", env: { ...process.env, ...env } });
}

// Whether a target is met is for the benchmark to say, on a quiet machine.
test.skipIf(process.platform !== "linux").each([
  ["gate-crowd", /1\.7× the writes\/s \| [\d.]+× \([\d,]+ against [\d,]+, stock\)/],
  ["gate-reads", /a read's p99: none \| [\d.]+× /],
  ["gate-memory", /Node: under 1 MB more PSS \| -?[\d.]+ MB.*\n.*Python: under 1 MB more PSS \| -?[\d.]+ MB/],
  ["gate-waiters", /of one core, for all 2 \| [\d.]+% \(stock: [\d.]+%\)/],
])("%s prints its figure beside its target", (row, figure) => {
  expect(benchmarks(row).stdout).toMatch(figure);
});

test.each(["gate-crowd", "gate-alone-node"])("%s gives no figure for a drop-in that runs direct", (row) => {
  const { status, stdout, stderr } = benchmarks(row, { FAIRGATE: "off" });
  expect(status).toBe(1);
  expect(stdout).toContain("| runs to its end | failed |");
  expect(stdout + stderr).toMatch(/drop-in (ran|runs) direct/);
});

test.each([
  ["lost", "(0, 0)"],
  ["doubled", "(0, 0), (0, 1), (0, 1)"],
  ["lost while another was doubled", "(0, 0), (0, 0)"],
])("a row fails if a write was %s", async (_, stored) => {
  const file = seed(scratchFolder(), "events");
  new Database(file).exec(`INSERT INTO events (writer, number) VALUES ${stored}`).close();
  const program = { ask: () => ({ written: 2 }) };
  await expect(checkRows(file, [program])).rejects.toThrow("2 writes left");
});
