import { existsSync, realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import type BetterSqlite3 from "better-sqlite3";
import { FairgateError, messageOf } from "../core/errors.js";
import { gateIsOff } from "./direct-mode.js";
import { stockOf } from "./stock-classes.js";
import { loadExtension, type Membership, Option } from "./native.js";

export type Driver = typeof BetterSqlite3;
export type Connection = BetterSqlite3.Database;
export type Prepared = BetterSqlite3.Statement;

/** Of the statements that one connection keeps prepared. A list of parameters takes a hundred times its text. */
export const maxPreparedLength = 262_144;

let driver: Driver | undefined;

/**
 * better-sqlite3, loaded on first use. The program's own copy comes before ours: two builds of SQLite
 * in one process cannot see each other's locks, and cancel them when they close a file.
 */
export function loadDriver(): Driver {
  if (driver) return driver;
  // A program that is run through a link, as from node_modules/.bin, finds its packages beside its real path.
  const program = resolve(process.argv[1] ?? "program.js");
  const require = createRequire(existsSync(program) ? realpathSync(program) : program);
  try {
    const loaded = Object.keys(require.cache).find((file) =>
      /[\\/]better-sqlite3[\\/]lib[\\/]index\.js$/.test(file),
    );
    const found = stockOf(require(loaded ?? locate(require)) as Driver);
    // It loads its compiled part on first use, and an install with --ignore-scripts has none.
    new found(":memory:").close();
    return (driver = found);
  } catch (error) {
    throw new FairgateError(
      "FAIRGATE_CONFIG",
      `SQLite needs better-sqlite3 12, which did not load (${messageOf(error).split("\n", 1).join()}). ` +
        "Run: npm install better-sqlite3@12",
      "not-started",
      { cause: error },
    );
  }
}

function locate(fromProgram: NodeJS.Require): string {
  try {
    return fromProgram.resolve("better-sqlite3");
  } catch {
    return createRequire(import.meta.url).resolve("better-sqlite3");
  }
}

/**
 * Loads the extension into one of `open()`'s own connections. Even one that takes no turns then reads no commit that
 * is still waiting for its shared fsync. Undefined with no library: it then reads as any program outside the gate does.
 */
export function loadExtensionInto(db: Connection, options: number): Membership | undefined {
  if (gateIsOff()) return undefined;
  const native = loadExtension((path) => db.loadExtension(path), 0, options | Option.owned);
  return typeof native === "string" ? undefined : { native, place: native.adopt() };
}
