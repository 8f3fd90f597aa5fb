import { readdirSync, readFileSync, statSync } from "node:fs";
import { basename } from "node:path";
import type { GateLevel } from "../finding.js";
import { hasOpen, unknownPid } from "./locks.js";

function read(pid: number, name: string): string {
  try {
    return readFileSync(`/proc/${pid}/${name}`, "utf8");
  } catch {
    return "";
  }
}

/** The program and its script, or "". Other arguments may be secret. */
export function commandOf(pid: number): string {
  const [program = "", ...rest] = read(pid, "cmdline").split("\0");
  const script = rest.find((word) => /^[\w./-]+\.([cm]?[jt]s|py|rb|php|pl|sh|jar)$/.test(word));
  // A process that sets its own title has it all in the first word.
  return [program.split(" ", 1).join(), script ?? ""]
    .map((path) => basename(path))
    .join(" ")
    .trim();
}

export function hasExtension(pid: number): boolean {
  return read(pid, "maps").includes("/fairgate.so");
}

/** Whether the process's `--only` or `--except` may leave the file out cannot be seen from here. */
export function levelOf(pid: number): GateLevel {
  const maps = read(pid, "maps");
  if (maps === "") return "unknown";
  const variables = `\0${read(pid, "environ")}`;
  if (/\0FAIRGATE=off\0/i.test(variables)) return "none";
  if (maps.includes("fairgate-level-full")) return "full";
  if (maps.includes("/preload/fairgate-") && variables.includes("\0FAIRGATE_RUN=")) return "order";
  return maps.includes("/fairgate.so") ? "full" : "none";
}

/** The other processes that have the file open, as far as this user may see. */
export function processesWith(file: string): number[] {
  try {
    const { dev, ino } = statSync(file, { bigint: true });
    const pids = readdirSync("/proc").map(Number);
    return pids.filter((pid) => pid > 0 && pid !== process.pid && hasOpen(pid, dev, ino));
  } catch {
    return [];
  }
}

export function parentOf(pid: number): number {
  return Number(/^PPid:\s*(\d+)/m.exec(read(pid, "status"))?.[1]);
}

export function whoIs(pid: number, command: string | undefined): string {
  return pid === unknownPid ? "a process that the system does not name" : `pid ${pid} (${command || "gone"})`;
}
