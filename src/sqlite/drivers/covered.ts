import { lstatSync, readlinkSync, realpathSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { codeOf } from "../../core/errors.js";
import { nativeOrNone } from "../native.js";

/** The file may not be there yet, and a link may lead to where it will be. */
function realPathOf(path: string): string {
  try {
    return realpathSync.native(path);
  } catch (error) {
    if (codeOf(error) !== "ENOENT") throw error;
    const folder = realpathSync.native(dirname(path));
    const isLink = lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink();
    return isLink ? realPathOf(resolve(folder, readlinkSync(path))) : join(folder, basename(path));
  }
}

const flags = ["FAIRGATE_ONLY", "FAIRGATE_EXCEPT", "FAIRGATE_WAL"];
const beganWithFlags = Boolean(process.env.FAIRGATE_RUN) && flags.some((name) => process.env[name]);

/** False if FAIRGATE_ONLY or FAIRGATE_EXCEPT leaves the database to the stock driver. */
export function isCovered(database: string | Buffer | URL | undefined): boolean {
  // The program has cleared its environment. The preloaded library still knows the flags, so it is left to that.
  if (beganWithFlags && !process.env.FAIRGATE_RUN) return false;
  if (!process.env.FAIRGATE_ONLY && !process.env.FAIRGATE_EXCEPT) return true;
  try {
    const name = String(database);
    const path = name.startsWith("file:")
      ? fileURLToPath(new URL(name.slice(5), `file://${process.cwd()}/`))
      : name;
    return nativeOrNone()?.covers(realPathOf(path)) !== 0;
  } catch {
    // The driver will say what is wrong with the name.
    return true;
  }
}
