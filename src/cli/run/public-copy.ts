/** Root's command may drop to a user who cannot read the libraries. Each of its programs would then complain. */
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";

function isPublic(path: string): boolean {
  const found = fs.statSync(path);
  const parent = dirname(path);
  return (found.mode & (found.isDirectory() ? 0o001 : 0o004)) !== 0 && (parent === path || isPublic(parent));
}

/** Another run may be loading it, so it appears whole. */
function copyInto(folder: string, file: string): void {
  const copy = join(folder, basename(file));
  if (fs.existsSync(copy)) return;
  const partial = `${copy}.${process.pid}`;
  fs.copyFileSync(file, partial);
  fs.chmodSync(partial, 0o755);
  fs.renameSync(partial, copy);
}

/** Every program will run what is in it, so it must be root's alone. */
function makeFolder(folder: string): void {
  fs.mkdirSync(folder, { recursive: true, mode: 0o700 });
  const found = fs.lstatSync(folder);
  if (!found.isDirectory() || found.uid !== 0 || found.mode & 0o022) throw new Error("It is not root's.");
  fs.chmodSync(folder, 0o755);
}

/** The library, or a copy that every user can load. The copy outlives the run, as the programs that it starts may. */
export function publicLibrary(library: string): string {
  try {
    if (process.geteuid?.() !== 0 || isPublic(library) || !isPublic(tmpdir())) return library;
    const preload = join(dirname(library), "preload");
    const preloaded = fs
      .readdirSync(preload)
      .sort()
      .map((name) => join(preload, name));
    const hash = createHash("sha256");
    for (const file of [library, ...preloaded]) hash.update(fs.readFileSync(file));
    const folder = join(tmpdir(), `fairgate-public-${hash.digest("hex").slice(0, 16)}`);
    makeFolder(folder);
    makeFolder(join(folder, "preload"));
    for (const file of preloaded) copyInto(join(folder, "preload"), file);
    copyInto(folder, library);
    const copy = join(folder, basename(library));
    // This fails on a file system that is mounted noexec.
    fs.accessSync(copy, fs.constants.X_OK);
    return copy;
  } catch {
    return library;
  }
}
