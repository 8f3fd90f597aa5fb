// Where the benchmark runs decides its result: a commit costs one fsync, and in memory that is free.
import {
  accessSync,
  closeSync,
  constants,
  fsyncSync,
  openSync,
  statfsSync,
  statSync,
  writeSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { FairgateError, messageOf } from "../../../core/errors.js";

/** Linux's magic numbers for tmpfs and ramfs. */
const memoryFileSystems = new Set([0x01021994, 0x858458f6]);

export function isInMemory(folder: string): boolean {
  return memoryFileSystems.has(statfsSync(folder).type);
}

/** Why a folder cannot take scratch files, if it cannot. */
function flawOf(folder: string): string | undefined {
  try {
    if (!statSync(folder).isDirectory()) return "it is not a folder";
    accessSync(folder, constants.W_OK | constants.X_OK);
    return undefined;
  } catch (error) {
    return messageOf(error);
  }
}

/** The folder asked for; else the user's database's own, the temporary or the current one, a real disk first. */
export function chooseFolder(asked: string | undefined, file: string | undefined): string {
  if (asked === undefined) {
    if (file !== undefined && flawOf(dirname(file)) === undefined) return dirname(file);
    const usable = [tmpdir(), process.cwd()].filter((folder) => flawOf(folder) === undefined);
    asked = usable.find((folder) => !isInMemory(folder)) ?? usable[0] ?? tmpdir();
  }
  const flaw = flawOf(asked);
  if (flaw === undefined) return resolve(asked);
  throw new FairgateError(
    "FAIRGATE_CONFIG",
    `Cannot run in ${asked}: ${flaw}. Name another folder with --dir.`,
  );
}

/** The median time to append a page to a file in a scratch folder, and fsync it. */
export function measureFsyncMs(folder: string): number {
  const descriptor = openSync(join(folder, "fsync-probe"), "w");
  try {
    const page = Buffer.alloc(4096, 1);
    const timesMs = Float64Array.from({ length: 21 }, () => {
      const began = performance.now();
      writeSync(descriptor, page);
      fsyncSync(descriptor);
      return performance.now() - began;
    });
    return timesMs.sort()[10] ?? 0;
  } finally {
    closeSync(descriptor);
  }
}
