import { readdirSync, readFileSync, statSync } from "node:fs";
import { basename } from "node:path";
import { nativeOrNone } from "../../sqlite/native.js";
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

/** What a program of another architecture preloads has no code. */
function hasCodeFrom(maps: string, text: string): boolean {
  return maps.split("\n").some((line) => line.includes(" r-xp ") && line.includes(text));
}

function variableOf(pid: number, name: string): string {
  const entries = read(pid, "environ").split("\0");
  return entries.find((entry) => entry.startsWith(`${name}=`))?.slice(name.length + 1) ?? "";
}

/** By the `--only` or `--except` of the process's run. The library reads those from this process's variables. */
function isLeftOut(pid: number, file: string): boolean {
  if (!variableOf(pid, "FAIRGATE_RUN")) return false;
  const names = ["FAIRGATE_RUN", "FAIRGATE_ONLY", "FAIRGATE_EXCEPT"];
  const own = { ...process.env };
  for (const name of names) process.env[name] = variableOf(pid, name);
  const covered = nativeOrNone()?.covers(file) !== 0;
  for (const name of names) {
    if (own[name] === undefined) Reflect.deleteProperty(process.env, name);
    else process.env[name] = own[name];
  }
  return !covered;
}

export function isGated(pid: number, file: string): boolean {
  return read(pid, "maps").includes("/fairgate.so") && !isLeftOut(pid, file);
}

export function levelOf(pid: number, file: string): GateLevel {
  const maps = read(pid, "maps");
  if (maps === "") return "unknown";
  if (variableOf(pid, "FAIRGATE").toLowerCase() === "off" || isLeftOut(pid, file)) return "none";
  if (maps.includes("fairgate-level-full")) return "full";
  if (hasCodeFrom(maps, "/preload/fairgate-") && variableOf(pid, "FAIRGATE_RUN")) return "order";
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
