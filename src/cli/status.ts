import type { Command } from "commander";
import { duration, printable } from "../core/text.js";
import type { ProxyStatus } from "../postgres/proxy/control/control.js";
import type { BrokerStatus } from "../sqlite/control/broker-control.js";
import type { Holder } from "../sqlite/transport/messages.js";
import { toJson } from "./json.js";
import { isProxyTarget, nameOf, targetHelp } from "./target.js";

export function addStatusCommand(program: Command): void {
  program
    .command("status")
    .summary("show a file's or a proxy's queue, and who is in the way")
    .argument("<target>", targetHelp)
    .option("--json", "print one JSON document")
    .action(async (target: string, options: { json?: true }) => {
      const status = isProxyTarget(target)
        ? await (await import("../postgres/proxy/control/control.js")).proxyStatus(target)
        : await (await import("../sqlite/control/broker-control.js")).brokerStatus(target);
      process.stdout.write(`${options.json ? toJson(status) : describe(target, status)}\n`);
    });
}

function describeHolder({ pid, command, heldMs, sql, outside, gated }: Holder): string {
  const what = gated
    ? "since before anyone queued"
    : outside
      ? "outside the gate"
      : `for ${duration(heldMs)}: ${printable(sql)}`;
  return `${pid} (${printable(command)}), ${what}`;
}

function describe(target: string, status: BrokerStatus | ProxyStatus): string {
  const { pid, clients, holder, stats } = status;
  const kind = "pools" in status ? "proxy" : "broker";
  if (stats === null) return `No ${kind} is running for ${nameOf(target)}.`;
  const { waitMs, holdMs } = stats;
  const lines = {
    ...(pid === null ? { [kind]: "not running" } : { [kind]: `running, pid ${pid}`, clients }),
    holder: holder ? `${kind === "proxy" ? "backend" : "pid"} ${describeHolder(holder)}` : "none",
    queue: `${stats.waiting} waiting, ${stats.acquired} served, ${stats.timeouts} timed out`,
    wait: `p50 ${duration(waitMs.p50)}, p99 ${duration(waitMs.p99)}, max ${duration(waitMs.max)} in the last minute`,
    hold: `mean ${duration(holdMs.mean)}, p99 ${duration(holdMs.p99)} in the last minute`,
  };
  const pools = ("pools" in status ? status.pools : []).map(
    ({ database, user, mode, clients, pinned, stats }) =>
      [
        "pool",
        `${printable(`${user}@${database}`)} (${mode}): ${clients} clients, ${stats.inUse} of ${stats.limit || "any number of"} ` +
          `backends in use, ${pinned} pinned, ${stats.idle} idle, ${stats.waiting} waiting`,
      ] as const,
  );
  return [...Object.entries(lines), ...pools]
    .map(([label, value]) => `${label.padEnd(9)}${value}`)
    .join("\n");
}
