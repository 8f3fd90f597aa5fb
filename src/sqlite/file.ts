/**
 * Names and facts of a database file. Nothing here opens it: closing any descriptor of the file would
 * drop every lock that SQLite holds on it in this process.
 */
import { accessSync, constants, lstatSync, readlinkSync, realpathSync, statfsSync, statSync } from "node:fs";
import { basename, dirname, isAbsolute, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { codeOf, FairgateError, messageOf } from "../core/errors.js";
import { type RuntimeDir, runtimeDirAt, Unavailable } from "../daemon/runtime-dir.js";

export const inMemory = ":memory:";

export function fileProblem(file: string, problem: string): FairgateError {
  return new FairgateError("FAIRGATE_CONFIG", `Cannot open ${file}: ${problem}.`);
}

/** The one name of a file, whatever name was used: relative, through symlinks, or a `file:` URI. */
export function canonicalFile(target: string | URL): string {
  const path = pathOf(target);
  if (path === inMemory) return inMemory;
  if (path.endsWith("/")) throw fileProblem(path, "that names a folder");
  if (path !== path.trimEnd()) throw fileProblem(JSON.stringify(path), "the name ends in white space");
  try {
    return followLinks(path);
  } catch (error) {
    const missing = codeOf(error) === "ENOENT" ? (error as NodeJS.ErrnoException).path : undefined;
    throw fileProblem(
      resolve(path),
      missing ? `the folder ${resolve(missing)} does not exist` : messageOf(error),
    );
  }
}

function pathOf(target: unknown): string {
  const text = target instanceof URL ? target.href : target;
  if (typeof text !== "string" || text === "") {
    throw new FairgateError("FAIRGATE_CONFIG", 'The database must be a path, a file: URL or ":memory:".');
  }
  const scheme = /^((?:jdbc:)?[a-z][a-z\d+]+):\/\//i.exec(text)?.[1];
  // The rest of a URL may hold a password.
  if (scheme && scheme !== "file")
    throw fileProblem(`a ${scheme}: URL`, "a SQLite database is a path or a file: URL");
  if (/^sqlite3?:/i.test(text))
    throw fileProblem(text, 'leave out "sqlite:", or write ./ before a file of that name');
  if (!text.startsWith("file:")) return text;
  if (text.includes("?"))
    throw fileProblem(text.split("?", 1).join(), "URI parameters are not supported; use options");
  try {
    return text.startsWith("file://") ? fileURLToPath(text) : decodeURIComponent(text.slice("file:".length));
  } catch (error) {
    throw fileProblem(text, messageOf(error));
  }
}

/** Like realpath, but the file, or the target of its link, may be yet to be made. */
export function followLinks(path: string): string {
  try {
    return realpathSync.native(path);
  } catch (error) {
    if (codeOf(error) !== "ENOENT") throw error;
  }
  const folder = realpathSync.native(dirname(path));
  const file = join(folder, basename(path));
  if (!lstatSync(file, { throwIfNoEntry: false })?.isSymbolicLink()) return file;
  const link = readlinkSync(file);
  return followLinks(isAbsolute(link) ? link : `${folder}/${link}`);
}

/** Throws, naming the cause, unless SQLite could write the file and the WAL beside it. */
export function checkWritable(file: string): void {
  const stats = statSync(file, { throwIfNoEntry: false });
  if (stats && !stats.isFile())
    throw fileProblem(file, stats.isDirectory() ? "it is a folder" : "it is not a file");
  const advice = stats ? ". To only read, pass { readonly: true }" : "";
  for (const path of stats ? [dirname(file), file] : [dirname(file)]) {
    try {
      accessSync(path, constants.W_OK);
    } catch (error) {
      const what = path === file ? "the file" : `the folder ${path}`;
      throw fileProblem(file, `${what} is read-only for this user (${codeOf(error)})${advice}`);
    }
  }
}

/** Tells this file from another that later takes its name. Null if there is none. */
export function fileIdOf(file: string): string | null {
  if (file === inMemory) return inMemory;
  try {
    const stats = statSync(file, { bigint: true, throwIfNoEntry: false });
    return stats ? `${stats.dev.toString()}:${stats.ino.toString()}` : null;
  } catch {
    return null;
  }
}

export function fileMoved(file: string): FairgateError {
  return new FairgateError(
    "FAIRGATE_CLOSED",
    `${file} was deleted or replaced after this handle opened it. Close the handle, and open the file again.`,
  );
}

/** Linux's magic numbers for file systems on which WAL's shared memory is not shared, or may not be. */
const networkFileSystems = new Map([
  [0x6969, "NFS"],
  [0x517b, "SMB"],
  [0xff534d42, "SMB"],
  [0xfe534d42, "SMB"],
  [0x01021997, "9P (a Windows drive under WSL)"],
  [0x53464846, "a Windows drive under WSL"],
  [0x00c36400, "CephFS"],
  [0x5346414f, "AFS"],
  [0x6b414653, "AFS"],
  [0x0bd00bd0, "Lustre"],
  [0x47504653, "GPFS"],
  [0x19830326, "BeeGFS"],
  [0xaad7aaea, "PanFS"],
  [0x20030528, "OrangeFS"],
  [0x786f4256, "a VirtualBox shared folder"],
  [0x65735546, "a FUSE mount"],
]);

/** The name of the network file system that holds `file`, if it is on one. */
export function networkFileSystemOf(file: string): string | undefined {
  if (file === inMemory || process.platform !== "linux") return undefined;
  return networkFileSystems.get(statfsSync(dirname(file)).type >>> 0);
}

/** SQLite reports a full disk as a plain I/O error when it meets it while opening a file. */
export function diskIsFull(file: string): boolean {
  try {
    const { bavail, blocks, ffree, files } = statfsSync(dirname(file));
    return (blocks > 0 && bavail === 0) || (files > 0 && ffree === 0);
  } catch {
    return false;
  }
}

/** The folder of the file's broker, which runs as the file's owner. */
export function gateOf(file: string): RuntimeDir {
  return runtimeDirAt(`${file}-gate`, statSync(file, { throwIfNoEntry: false }));
}

/** The same, for one who may start the broker. Throws `Unavailable` where none may run. */
export function usableGateOf(file: string): RuntimeDir {
  const network = networkFileSystemOf(file);
  if (network) throw new Unavailable(`the file is on ${network}, where WAL is not safe`);
  return gateOf(file);
}
