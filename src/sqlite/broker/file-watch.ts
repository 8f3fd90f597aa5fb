import { type FSWatcher, statSync, watch } from "node:fs";
import { dirname } from "node:path";
import { fileIdOf } from "../file.js";

const lookEveryMs = 1000;

/**
 * Tells when the database, its WAL or its index is moved, deleted or replaced, or the database has a new owner. The
 * sooner that is dealt with, the less chance another program has of opening what is left.
 */
export class FileWatch {
  readonly #file: string;
  readonly #onChange: () => void;
  readonly #timer = setInterval(() => {
    this.look();
  }, lookEveryMs).unref();
  #watchers: FSWatcher[] = [];
  #seen = "";

  constructor(file: string, onChange: () => void) {
    this.#file = file;
    this.#onChange = onChange;
  }

  look(): void {
    const file = this.#file;
    const seen = [ownerOf(file), ...["", "-wal", "-shm"].map((suffix) => fileIdOf(file + suffix))].join();
    if (seen === this.#seen) return;
    this.#seen = seen;
    this.#unwatch();
    // Elsewhere a watcher opens the file, and closing it would drop SQLite's locks. The WAL would report each commit.
    if (process.platform === "linux")
      for (const path of [fileIdOf(file) === null ? dirname(file) : file, `${file}-shm`]) this.#watch(path);
    this.#onChange();
  }

  close(): void {
    clearInterval(this.#timer);
    this.#unwatch();
  }

  #watch(path: string): void {
    try {
      const watcher = watch(path, { persistent: false }, () => {
        this.look();
      });
      this.#watchers.push(watcher.on("error", () => undefined));
    } catch {
      // It is not there, or the user has no watches left. The timer serves.
    }
  }

  #unwatch(): void {
    for (const watcher of this.#watchers.splice(0)) watcher.close();
  }
}

export function ownerOf(file: string): number | undefined {
  try {
    return statSync(file).uid;
  } catch {
    return undefined;
  }
}
