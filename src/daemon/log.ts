import { appendFileSync, readFileSync, renameSync, statSync, writeSync } from "node:fs";
import { join } from "node:path";
import { printable } from "../core/text.js";
import type { RuntimeDir } from "./runtime-dir.js";

export type Log = (message: string) => void;

const maxLogBytes = 2 ** 20;

function line(message: string): string {
  return `${new Date().toISOString()} [${String(process.pid)}] ${printable(message, 2000)}\n`;
}

export const logToStderr: Log = (message) => {
  try {
    writeSync(2, line(message));
  } catch {
    // A closed terminal or pipe is no reason to stop serving.
  }
};

/** A log of at most two files of 1 MiB. */
export function logToFile(runtimeDir: RuntimeDir): Log {
  const path = join(runtimeDir.folder, "log");
  return (message) => {
    try {
      if ((statSync(path, { throwIfNoEntry: false })?.size ?? 0) > maxLogBytes) renameSync(path, `${path}.1`);
      appendFileSync(path, line(message), { mode: 0o600 });
    } catch {
      // A full disk or a deleted folder is no reason to stop serving.
    }
  };
}

/** The last thing that the process `pid` logged, if anything, as a clause. */
export function lastWords(runtimeDir: RuntimeDir, pid: number): string | undefined {
  try {
    const mark = ` [${String(pid)}] `;
    const lines = readFileSync(join(runtimeDir.folder, "log"), "utf8").split("\n");
    const last = lines.findLast((text) => text.includes(mark));
    return last && printable(last.slice(last.indexOf(mark) + mark.length), 500).replace(/\.$/, "");
  } catch {
    return undefined;
  }
}
