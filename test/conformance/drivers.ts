/** The table's columns: each driver, and each way in. */
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { root } from "../support/processes.js";
import { condaProgram, findProgram, lacks } from "../support/tools.js";

const node24 = condaProgram("node24", "node");
const version13 = join(node24 ?? "", "../../../better-sqlite3-13/node_modules/better-sqlite3");
const nodePeer = join(import.meta.dirname, "peer.js");

const betterSqlite3 = {
  language: "node",
  busy: { name: "SqliteError", code: "SQLITE_BUSY" },
  stale: { name: "SqliteError", code: "SQLITE_BUSY_SNAPSHOT" },
  walSynchronous: 1,
  serializes: true,
};

function python(name: string, program: string | undefined, { serializes = true, everyWay = false } = {}) {
  const busy = { name: "OperationalError" };
  const args = [join(import.meta.dirname, "peer.py")];
  return {
    name,
    language: "python",
    program,
    args,
    busy,
    stale: busy,
    walSynchronous: 2,
    serializes,
    everyWay,
  };
}

/** Those with `everyWay` run each case in every way in and journal mode. The rest run a part: see table.ts. */
const all = [
  {
    ...betterSqlite3,
    name: "better-sqlite3 12",
    program: process.execPath,
    args: [nodePeer, createRequire(import.meta.url).resolve("better-sqlite3")],
    everyWay: true,
  },
  {
    ...betterSqlite3,
    name: "better-sqlite3 13",
    program: existsSync(version13) ? node24 : undefined,
    args: [nodePeer, version13],
    everyWay: false,
  },
  {
    name: "node:sqlite",
    language: "node",
    program: node24,
    args: [nodePeer, "node:sqlite"],
    busy: { code: "ERR_SQLITE_ERROR", errcode: 5, errstr: "database is locked" },
    stale: { code: "ERR_SQLITE_ERROR", errcode: 517 },
    walSynchronous: 2,
    serializes: true,
    everyWay: false,
  },
  python("Python 3.9", condaProgram("python39", "python3"), { serializes: false }),
  python("Python 3.10", condaProgram("python310", "python3"), { serializes: false }),
  python("the system's Python", findProgram("python3", ["/usr/bin"]) ?? findProgram("python3"), {
    everyWay: true,
  }),
  python("Python 3.12", condaProgram("python312", "python3")),
  python("Python 3.13", condaProgram("python313", "python3")),
  python("Python 3.14", condaProgram("python314", "python3")),
];

export type Driver = (typeof all)[number];

export function driversOf(language: string) {
  return all.filter((driver) => driver.language === language && !lacks(driver.name, driver.program));
}

/** `entry` is the peer's last argument, and `before` goes in front of its command. */
export const ways = {
  "drop-in": { entry: "loader" },
  "fairgate run": {
    entry: "stock",
    before: [process.execPath, join(root, "dist/cli/main.js"), "run", "--quiet", "--"],
  },
  "extension by hand": { entry: "extension" },
  "FAIRGATE=off": { entry: "loader", env: { FAIRGATE: "off" } },
  "no library": { entry: "loader", env: { FAIRGATE_EXTENSION: join(root, "no-such-library.so") } },
  // A case that runs here too shows that what it expects is what the driver does by itself.
  stock: { entry: "stock" },
} satisfies Record<string, { entry: string; before?: string[]; env?: object }>;

export type Way = keyof typeof ways;

export const loaded: Way[] = ["drop-in", "fairgate run"];
export const queued: Way[] = [...loaded, "extension by hand"];
export const direct: Way[] = ["FAIRGATE=off", "no library"];
export const anyLoader: Way[] = [...loaded, ...direct];
export const anyGate: Way[] = [...queued, ...direct];
export const likeStock: Way[] = [...anyGate, "stock"];
