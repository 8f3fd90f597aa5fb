import { fileURLToPath } from "node:url";
import { followLinks } from "../file.js";
import { nativeOrNone } from "../native.js";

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
    return nativeOrNone()?.covers(followLinks(path)) !== 0;
  } catch {
    // The driver will say what is wrong with the name.
    return true;
  }
}
