import { createHash } from "node:crypto";
import { existsSync, lstatSync, readlinkSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";

/** LD_PRELOAD has no way to quote these. */
const special = /[\s:$]/;

/** The link outlives the run, as the programs that it starts may. */
function plainNameFor(folder: string): string | undefined {
  const hash = createHash("sha256").update(folder).digest("hex").slice(0, 16);
  const link = join(tmpdir(), `fairgate-${String(process.geteuid?.())}-${hash}`);
  try {
    symlinkSync(folder, link);
  } catch {
    // An earlier run may have made it.
  }
  const found = lstatSync(link, { throwIfNoEntry: false });
  const isOurs =
    found?.isSymbolicLink() && found.uid === process.geteuid?.() && readlinkSync(link) === folder;
  return isOurs && !special.test(link) ? link : undefined;
}

/** The entry for LD_PRELOAD that goes with that library, if it has one. native/build.sh explains the names. */
export function preloadEntry(library: string): string | undefined {
  const real = join(dirname(library), "preload");
  if (!existsSync(real)) return undefined;
  const name = existsSync(join(real, "fairgate-any.so")) ? "fairgate-any.so" : "fairgate-$PLATFORM.so";
  const folder = special.test(real) ? plainNameFor(real) : real;
  return folder && join(folder, name);
}
