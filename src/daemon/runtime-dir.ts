/**
 * The private folder of one background process, format 1:
 *
 *   socket    where it listens           log, log.1   what it has to say
 *   lock      held while it lives        starting     a client is starting it
 *
 * Whoever answers on the socket is believed, so the folder must be its owner's alone.
 */
import { lstatSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { codeOf } from "../core/errors.js";

export interface Owner {
  readonly uid: number;
  readonly gid: number;
}

export interface RuntimeDir {
  readonly folder: string;
  readonly owner: Owner;
}

/** No background process can be had here. The message says why, as a clause. */
export class Unavailable extends Error {}

/** Something is listening, and says nothing. */
export class Silent extends Unavailable {}

function me(): Owner {
  return { uid: process.geteuid?.() ?? 0, gid: process.getegid?.() ?? 0 };
}

export function runtimeDirAt(folder: string, { uid, gid }: Owner = me()): RuntimeDir {
  return { folder, owner: { uid, gid } };
}

export function isMine(runtimeDir: RuntimeDir): boolean {
  return runtimeDir.owner.uid === me().uid;
}

/** Whether the folder exists. Throws `Unavailable` if this process may not use it, or should not trust it. */
export function checkRuntimeDir(runtimeDir: RuntimeDir): boolean {
  const { folder, owner } = runtimeDir;
  if (process.platform === "win32") throw new Unavailable("Windows is not supported");
  if (!isMine(runtimeDir) && me().uid !== 0) {
    throw new Unavailable(`${folder} serves only its owner (uid ${String(owner.uid)}) and root`);
  }
  const stats = lstatSync(folder, { throwIfNoEntry: false });
  if (!stats) return false;
  let fault: string | undefined;
  if (!stats.isDirectory()) fault = stats.isSymbolicLink() ? "is a symbolic link" : "is not a folder";
  else if (stats.uid !== owner.uid)
    fault = `belongs to uid ${String(stats.uid)}, not to uid ${String(owner.uid)}`;
  else if ((stats.mode & 0o077) !== 0)
    fault = `is open to other users (mode ${(stats.mode & 0o777).toString(8)})`;
  if (fault) throw new Unavailable(`${folder} ${fault}, so it cannot be trusted; remove it`);
  return true;
}

/** Makes the folder if need be. Only its owner may call this. */
export function makeRuntimeDir(runtimeDir: RuntimeDir): void {
  try {
    mkdirSync(runtimeDir.folder, { mode: 0o700 });
  } catch (error) {
    if (codeOf(error) !== "EEXIST") throw error;
    checkRuntimeDir(runtimeDir);
  }
  const ignore = join(runtimeDir.folder, ".gitignore");
  try {
    if (!lstatSync(ignore, { throwIfNoEntry: false })?.size) writeFileSync(ignore, "*\n");
  } catch {
    // On a full disk, say. The next start tries again.
  }
}

/** Root gives up its rights for good, so that nothing it makes locks the owner out. */
export function becomeOwner(runtimeDir: RuntimeDir): void {
  checkRuntimeDir(runtimeDir);
  if (isMine(runtimeDir)) return;
  process.setgroups?.([]);
  process.setgid?.(runtimeDir.owner.gid);
  process.setuid?.(runtimeDir.owner.uid);
}
