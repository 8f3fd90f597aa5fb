import { realpathSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { nativeOrNone } from "../native.js";

function realPathOf(path: string): string {
  try {
    return realpathSync(path);
  } catch {
    return join(realpathSync(dirname(path)), basename(path));
  }
}

/** False if FAIRGATE_ONLY or FAIRGATE_EXCEPT leaves the database to the stock driver. */
export function isCovered(database: string | Buffer | URL | undefined): boolean {
  if (!process.env.FAIRGATE_ONLY && !process.env.FAIRGATE_EXCEPT) return true;
  try {
    const name = String(database);
    const path = name.startsWith("file:")
      ? fileURLToPath(new URL(name.slice(5), `file://${process.cwd()}/`))
      : name;
    return nativeOrNone()?.covers(realPathOf(resolve(path))) !== 0;
  } catch {
    // The driver will say what is wrong with the name.
    return true;
  }
}
