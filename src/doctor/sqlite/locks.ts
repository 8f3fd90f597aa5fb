/** Who holds SQLite's locks on a file. They are byte ranges, which Linux lists by pid in /proc/locks. */
import { readdirSync, readFileSync, statSync } from "node:fs";
import { codeOf } from "../../core/errors.js";
import { loadDriver } from "../../sqlite/driver.js";

/** In the database: PENDING and RESERVED. In the WAL index: the writer's byte, and the five readers'. */
const journalWriteBytes = [0x4000_0000, 0x4000_0001];
const walWriteByte = 120;
const walReadBytes = [123, 124, 125, 126, 127];

/** Stands for a process that the system does not name. */
export const unknownPid = 0;

export interface Locks {
  readonly writer: number | undefined;
  readonly readers: readonly { readonly pid: number; readonly slot: number }[];
  /** All who hold any lock. In WAL mode that is all who have the file open. */
  readonly users: readonly number[];
}

interface Lock {
  readonly exclusive: boolean;
  readonly pid: number;
  covers(byte: number): boolean;
}

/** Undefined on a system that does not tell. */
export function readLocks(file: string): Locks | undefined {
  let table: string;
  try {
    table = readFileSync("/proc/locks", "latin1");
  } catch {
    return undefined;
  }
  const [inDatabase, inIndex] = [locksOn(file, table), locksOn(`${file}-shm`, table)];
  const writer =
    inIndex.find((lock) => lock.exclusive && lock.covers(walWriteByte)) ??
    inDatabase.find((lock) => lock.exclusive && journalWriteBytes.some((byte) => lock.covers(byte)));
  return {
    writer: writer?.pid,
    readers: walReadBytes.flatMap((byte, slot) =>
      inIndex.filter((lock) => !lock.exclusive && lock.covers(byte)).map(({ pid }) => ({ pid, slot })),
    ),
    users: [...new Set([...inDatabase, ...inIndex].map((lock) => lock.pid))],
  };
}

function locksOn(file: string, table: string): Lock[] {
  const stats = statSync(file, { bigint: true, throwIfNoEntry: false });
  if (!stats) return [];
  const { dev, ino } = stats;
  const device = [(dev >> 8n) & 0xfffn, (dev & 0xffn) | ((dev >> 12n) & 0xfff00n)]
    .map((part) => part.toString(16).padStart(2, "0"))
    .join(":");
  const entry = new RegExp(`^\\d+: \\w+ +ADVISORY +(\\w+) +(-?\\d+) (\\w+:\\w+):${ino} (\\d+) (\\w+)$`, "gm");
  return (
    [...table.matchAll(entry)]
      // Btrfs and overlays give one device number to stat and another to this table.
      .filter(([, , pid, listed]) => listed === device || hasOpen(Number(pid), dev, ino))
      .map(([, mode, pid, , from, to]) => ({
        exclusive: mode === "WRITE",
        pid: Math.max(unknownPid, Number(pid)),
        covers: (byte) => byte >= Number(from) && (to === "EOF" || byte <= Number(to)),
      }))
  );
}

export function hasOpen(pid: number, dev: bigint, ino: bigint): boolean {
  try {
    return readdirSync(`/proc/${pid}/fd`).some((descriptor) => {
      const stats = statSync(`/proc/${pid}/fd/${descriptor}`, { bigint: true, throwIfNoEntry: false });
      return stats?.dev === dev && stats.ino === ino;
    });
  } catch {
    return false;
  }
}

/** Where the system does not tell, the only way to know is to take the lock for a moment. Nothing is written. */
export function probeLocks(file: string): Locks {
  const Driver = loadDriver();
  const connection = new Driver(file, { fileMustExist: true, timeout: 0 });
  try {
    connection.exec("BEGIN IMMEDIATE; ROLLBACK");
    return { writer: undefined, readers: [], users: [] };
  } catch (error) {
    return {
      writer: codeOf(error).startsWith("SQLITE_BUSY") ? unknownPid : undefined,
      readers: [],
      users: [],
    };
  } finally {
    connection.close();
  }
}
