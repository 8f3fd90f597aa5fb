import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { brokerStatus } from "../../dist/sqlite/control/broker-control.js";
import { scratchFolder } from "../support/scratch.js";
import { livingProcesses, startBench } from "./run-bench.js";

const endless = ["--processes", "3", "--writes", "100000", "--pause", "20", "--time-limit", "600"];

/** Starts a run, and finds all its processes once they are writing. */
async function startWriting(contender: string) {
  const dir = scratchFolder();
  const run = startBench([...endless, "--contenders", contender, "--dir", dir]);
  await run.says(`${contender}: writing`);

  const roots = [run.pid];
  if (contender === "fairgate") {
    const folder = readdirSync(dir).find((name) => readdirSync(join(dir, name)).includes("bench.db"))!;
    const { running, pid } = await brokerStatus(join(dir, folder, "bench.db"));
    expect(running).toBe(true);
    roots.push(pid);
  }
  const family = livingProcesses().filter(({ pid, parent }) => roots.includes(pid) || roots.includes(parent));
  const workers = family.filter(({ command }) => command.includes("worker/main.js"));
  expect(workers).toHaveLength(3);
  const leftovers = () => [
    ...readdirSync(dir),
    ...livingProcesses().filter(({ pid }) => family.some((member) => member.pid === pid)),
  ];
  return { ...run, workers, leftovers };
}

test.each([
  ["SIGINT", "its process group", "fairgate"],
  ["SIGINT", "its process group", "stock-retry"],
  ["SIGKILL", "the command alone", "drop-in"],
  ["SIGTERM", "the command alone", "fairgate"],
  ["SIGKILL", "the command alone", "fairgate"],
  ["SIGKILL", "the command alone", "stock-immediate"],
  ["SIGKILL", "its process group", "fairgate"],
])("%s to %s while %s writes leaves no process or file", async (signal, target, contender) => {
  const { pid, ended, leftovers } = await startWriting(contender);
  process.kill(target === "its process group" ? -pid : pid, signal);
  expect(await ended).toMatchObject({ signal, stdout: "" });
  // Well inside the 10 s after which a broker would leave by itself.
  await expect.poll(leftovers, { timeout: 8000 }).toEqual([]);
});

test("Ctrl-C while the processes are starting leaves no process or file", async () => {
  const dir = scratchFolder();
  const { pid, ended, says } = startBench(["--processes", "50", "--dir", dir]);
  await says("drop-in: starting");
  process.kill(-pid, "SIGINT");
  expect(await ended).toMatchObject({ signal: "SIGINT" });
  expect(readdirSync(dir)).toEqual([]);
  await expect
    .poll(() => livingProcesses().filter(({ command }) => command.includes(dir)), { timeout: 8000 })
    .toEqual([]);
});

test("stock takes over the processes of open(), but never those of the drop-in", async () => {
  const flags = ["--processes", "2", "--writes", "100000", "--pause", "20", "--time-limit", "1.5"];
  const run = startBench([
    ...flags,
    "--contenders",
    "fairgate,stock-retry,drop-in,stock",
    "--dir",
    scratchFolder(),
  ]);
  const workersOf = async (contender: string) => {
    await run.says(`${contender}: writing`);
    // Stopped, the runner cannot go on to the next contender while its workers are listed.
    process.kill(run.pid, "SIGSTOP");
    const workers = livingProcesses().filter(
      ({ parent, command }) => parent === run.pid && command.includes("worker"),
    );
    process.kill(run.pid, "SIGCONT");
    return workers.map(({ pid }) => pid);
  };
  const first = await workersOf("fairgate");
  expect(await workersOf("stock-retry")).toEqual(first);
  expect(new Set([...first, ...(await workersOf("drop-in")), ...(await workersOf("stock"))]).size).toBe(6);
  process.kill(run.pid, "SIGTERM");
  await run.ended;
});

test("the death of a worker fails the run, and leaves nothing", async () => {
  const { ended, workers, leftovers } = await startWriting("stock");
  process.kill(workers[0].pid, "SIGKILL");
  expect(await ended).toMatchObject({ status: 1, stderr: expect.stringContaining("ended with SIGKILL") });
  expect(leftovers()).toEqual([]);
});
