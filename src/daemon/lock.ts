/**
 * The lock of a runtime folder. Node has no call for one, so the native library takes it, or else either SQLite driver does.
 * Both lock the same byte of an empty file, so each keeps the other out, and the first release, which had only SQLite.
 */
import { closeSync, constants, openSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { getSystemErrorName } from "node:util";
import { messageOf } from "../core/errors.js";
import { type SystemCalls, systemCallsOrNone } from "../core/native-library.js";
import { type RuntimeDir, makeRuntimeDir, Unavailable } from "./runtime-dir.js";

type Driver = new (file: string) => { exec(sql: string): unknown; close(): unknown };
type Locker = (path: string, waitMs: number) => (() => void) | undefined;

/** The byte that SQLite locks at BEGIN IMMEDIATE. Its place is part of SQLite's file format. */
const reservedByte = 2 ** 30 + 1;
const retryMs = 10;

let locker: Locker | undefined;

function findDriver(): Driver {
  try {
    const Native = createRequire(import.meta.url)("better-sqlite3") as Driver;
    // It loads its compiled part on first use.
    new Native(":memory:").close();
    return Native;
  } catch (error) {
    const builtIn = process.getBuiltinModule("node:sqlite") as { DatabaseSync: Driver } | undefined;
    if (builtIn) return builtIn.DatabaseSync;
    const reason = messageOf(error).split("\n", 1).join();
    throw new Unavailable(
      `its lock needs fairgate's native library, Node 22.13 or later, or else better-sqlite3, which did not load (${reason})`,
    );
  }
}

function byDriver(Driver: Driver): Locker {
  return (path, waitMs) => {
    const lock = new Driver(path);
    try {
      lock.exec(`PRAGMA busy_timeout = ${String(waitMs)}; PRAGMA journal_mode = MEMORY; BEGIN IMMEDIATE`);
      return lock.close.bind(lock);
    } catch (error) {
      lock.close();
      // The two drivers share SQLite's messages, but not its codes.
      if (messageOf(error) === "database is locked") return undefined;
      throw error;
    }
  };
}

function byLibrary(system: SystemCalls): Locker {
  return (path, waitMs) => {
    const fd = openSync(path, constants.O_RDWR | constants.O_CREAT, 0o644);
    for (let waitedMs = 0; ; waitedMs += retryMs) {
      const result = system.lockByte(fd, reservedByte);
      if (result === 0) return closeSync.bind(undefined, fd);
      const code = getSystemErrorName(result);
      const isHeld = code === "EAGAIN" || code === "EACCES";
      if (!isHeld || waitedMs >= waitMs) {
        closeSync(fd);
        if (isHeld) return undefined;
        throw new Error(code);
      }
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, retryMs);
    }
  };
}

/** Loads what `takeLock` needs. Call it before giving up the right to read that code. */
export function prepareLock(): Locker {
  const system = systemCallsOrNone();
  return (locker ??= system ? byLibrary(system) : byDriver(findDriver()));
}

/** Gives the function that lets the lock go, or undefined if another process still has it after `waitMs`. */
export function takeLock(runtimeDir: RuntimeDir, waitMs: number): (() => void) | undefined {
  const lock = prepareLock();
  const path = join(runtimeDir.folder, "lock");
  makeRuntimeDir(runtimeDir);
  try {
    return lock(path, waitMs);
  } catch (error) {
    throw new Unavailable(`${path} cannot be locked (${messageOf(error)})`);
  }
}
