import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { unknownPid } from "./locks.js";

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

export function parentOf(pid: number): number {
  return Number(/^PPid:\s*(\d+)/m.exec(read(pid, "status"))?.[1]);
}

export function whoIs(pid: number, command: string | undefined): string {
  return pid === unknownPid ? "a process that the system does not name" : `pid ${pid} (${command || "gone"})`;
}
