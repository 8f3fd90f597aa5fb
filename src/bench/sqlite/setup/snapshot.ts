// A consistent copy of a user's database, which may be in use, made without changing it or its folder.
import { existsSync, realpathSync, statfsSync, statSync } from "node:fs";
import { chmod, copyFile, open, rm } from "node:fs/promises";
import { dirname } from "node:path";
import { FairgateError, messageOf } from "../../../core/errors.js";
import { loadDriver } from "../../../sqlite/driver.js";

const pagesPerStep = 10_000;

const unreadable = (file: string, why: string) =>
  new FairgateError("FAIRGATE_CONFIG", `Cannot copy ${file}: ${why}`);

/** The file's real path: its WAL lies beside that, not beside a link. */
export function locate(file: string): string {
  if (!statSync(file, { throwIfNoEntry: false })?.isFile()) throw unreadable(file, "there is no such file.");
  return realpathSync(file);
}

export async function snapshot(file: string, copy: string, signal: AbortSignal): Promise<void> {
  try {
    requireRoom(file, dirname(copy));
    if (!(await copyAtRest(file, copy))) await copyLive(file, copy, signal);
  } catch (error) {
    throw unreadable(file, messageOf(error));
  }
}

/** Filling the disk of a live database would do it harm. One copy is kept pristine, and one is written to. */
function requireRoom(file: string, folder: string): void {
  const needed = 2 * (statSync(file).size + (statSync(`${file}-wal`, { throwIfNoEntry: false })?.size ?? 0));
  const { bavail, bsize } = statfsSync(folder);
  if (needed < 0.9 * bavail * bsize) return;
  const megabytes = Math.ceil(needed / 1e6);
  throw new Error(
    `two copies need ${megabytes} MB, too much for ${dirname(folder)}. Name another folder with --dir.`,
  );
}

/**
 * A WAL database that nobody has open is whole in its one file, and even a read-only connection would leave
 * a -wal and a -shm beside it. False if the file is of another kind, or was opened meanwhile.
 */
async function copyAtRest(file: string, copy: string): Promise<boolean> {
  const isOpen = () => existsSync(`${file}-wal`);
  const changedAt = () => statSync(file, { bigint: true }).mtimeNs;
  const before = changedAt();
  if (isOpen() || !(await isWal(file))) return false;
  await copyFile(file, copy);
  await chmod(copy, 0o600);
  const whole = !isOpen() && changedAt() === before;
  if (!whole) await rm(copy);
  return whole;
}

/** Byte 18 of the header is the write version: 2 for WAL. */
async function isWal(file: string): Promise<boolean> {
  const handle = await open(file);
  try {
    return (await handle.read(Buffer.alloc(1), 0, 1, 18)).buffer[0] === 2;
  } finally {
    await handle.close();
  }
}

async function copyLive(file: string, copy: string, signal: AbortSignal): Promise<void> {
  const Driver = loadDriver();
  const db = new Driver(file, { readonly: true, fileMustExist: true });
  try {
    // One read transaction for the whole copy: otherwise each write by someone else would start it again.
    db.exec("BEGIN");
    db.prepare("SELECT count(*) FROM sqlite_schema").get();
    await db.backup(copy, {
      progress() {
        signal.throwIfAborted();
        return pagesPerStep;
      },
    });
  } finally {
    db.close();
  }
}
