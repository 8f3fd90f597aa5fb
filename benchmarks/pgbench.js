// Runs pgbench, and measures the pooler that it goes through.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";

/** In all its threads, and in the kernel. Linux counts in hundredths of a second. */
function processorMicroseconds(pid) {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1).split(" ");
  return (Number(fields[11]) + Number(fields[12])) * 10_000;
}

/** Gives its output. `onLine` sees each line of its stderr. */
export async function pgbench(bin, flags, url, onLine = () => undefined) {
  const child = spawn(join(bin, "pgbench"), [...flags.split(" "), url]);
  const lines = [];
  createInterface(child.stderr).on("line", (line) => lines.push(line) && onLine(line));
  const [output, [status]] = await Promise.all([child.stdout.toArray(), once(child, "close")]);
  if (status !== 0) throw new Error(`pgbench ${flags} failed: ${lines.slice(-3).join(" ")}`);
  return output.join("");
}

/**
 * Transactions a second, and the processor time of `pid` for each, in µs. That is taken from pgbench's first
 * progress report to its last, which leaves out the logins at the start and the closing at the end.
 */
export async function measureRun(bin, flags, seconds, { url, pid }) {
  const reports = [];
  const output = await pgbench(bin, `-n -j 2 -P 1 -T ${seconds} ${flags}`, url, (line) => {
    const [, time, tps] = /^progress: ([\d.]+) s, ([\d.]+) tps/.exec(line)?.map(Number) ?? [];
    if (pid && time < seconds) reports.push({ time, tps, used: processorMicroseconds(pid) });
  });
  const done = reports.slice(1).reduce((sum, { time, tps }, at) => sum + tps * (time - reports[at].time), 0);
  return {
    tps: Number(/tps = ([\d.]+)/.exec(output)[1]),
    microseconds: done > 0 ? (reports.at(-1).used - reports[0].used) / done : NaN,
  };
}
