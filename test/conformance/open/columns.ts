/** The table's columns: each language and mode of `open`. The tests of test/contract use JavaScript's too. */
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import Stock from "better-sqlite3";
import { expect, vi } from "vitest";
import { type Database, open, type OpenOptions } from "../../../dist/index.js";
import { stopBroker } from "../../../dist/sqlite/control/broker-control.js";
import { mysqlFamily } from "../../support/mysql.js";
import { postgresBin, startPostgres } from "../../support/postgres.js";
import { lacks } from "../../support/tools.js";
import { type Driver, driversOf } from "../drivers.js";
import type { Feature } from "./case.js";
import { startPython } from "./python.js";

type Mode = "gate" | "local" | "direct";

/** A database that lasts through a column's tests. Each handle has one connection, so a transaction makes others wait. */
export interface Store {
  file?: string;
  open(options?: OpenOptions): Promise<Database>;
  /** Leaves nothing but an empty `jobs`. */
  reset(): Promise<void>;
  /** The names in `jobs` by id, as another connection sees them. */
  names(): Promise<string[]>;
  destroy(): Promise<void>;
}

export interface Column {
  name: string;
  has: Feature[];
  /** Its codes for SQLite's, where they differ. */
  codes: Record<string, string>;
  /** Its words for SQL that it spells in another way. */
  spelling?: [string | RegExp, string][];
  create(): Promise<Store>;
}

const createJobs = "CREATE TABLE jobs (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)";
const selectNames = "SELECT name FROM jobs ORDER BY id";

function sqliteStore(
  mode: Mode,
  openFile: (file: string, options: object) => Promise<any>,
  end: () => unknown,
): Store {
  const folder = mkdtempSync(join(tmpdir(), "fairgate-test-"));
  const file = join(folder, "test.db");
  const witness = new Stock(file, { timeout: 60_000 });
  witness.exec("PRAGMA journal_mode = WAL; PRAGMA foreign_keys = OFF");
  return {
    file,
    async open(options) {
      const db = await openFile(file, {
        fallback: false,
        ...(mode === "local" && { broker: false }),
        ...options,
      });
      if (!options?.readonly) expect(db.mode).toBe(mode);
      return db;
    },
    async reset() {
      const list =
        "SELECT type, name FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite%' ORDER BY rootpage";
      const drops = witness
        .prepare<[], any>(list)
        .all()
        .map(({ type, name }) => `DROP ${type} IF EXISTS ${name};`);
      witness.exec(`BEGIN IMMEDIATE; ${drops.join("")} ${createJobs}; COMMIT`);
    },
    names: async () => witness.prepare<[], string>(selectNames).pluck().all(),
    async destroy() {
      await end();
      witness.close();
      await stopBroker(file);
      rmSync(folder, { recursive: true });
    },
  };
}

const modes: Mode[] = ["gate", "local", "direct"];
const variablesOf = (mode: Mode) => ({ FAIRGATE: mode === "direct" ? "off" : undefined });

function node(mode: Mode): Column {
  return {
    name: `JavaScript, ${mode}`,
    has: [
      "sqlite",
      "standard",
      "codes",
      "scripts",
      ...(mode === "direct" ? [] : (["queue", "stops"] as const)),
    ],
    codes: {},
    async create() {
      vi.stubEnv("FAIRGATE", variablesOf(mode).FAIRGATE);
      return sqliteStore(mode, open, () => vi.unstubAllEnvs());
    },
  };
}

function python(driver: Driver, mode: Mode): Column {
  const has: Feature[] = ["sqlite", "standard", "stops"];
  // Both came with Python 3.11.
  if (driver.serializes) has.push("codes");
  if (mode !== "direct") has.push("queue");
  return {
    name: `${driver.name}, ${mode}`,
    has,
    codes: {},
    async create() {
      const peer = startPython(driver.program!, variablesOf(mode));
      return sqliteStore(mode, peer.open, peer.end);
    },
  };
}

const postgres: Column = {
  name: "JavaScript, PostgreSQL",
  has: ["standard", "stops", "scripts"],
  codes: { SQLITE_CONSTRAINT_UNIQUE: "23505", SQLITE_ERROR: "42601", SQLITE_CONSTRAINT_FOREIGNKEY: "23503" },
  async create() {
    const server = await startPostgres({ hba: "host all all 127.0.0.1/32 trust" });
    const witness = await open(server.url, { max: 1 });
    return {
      open: (options) => open(server.url, { max: 1, ...options }),
      reset: () => witness.exec(`DROP TABLE IF EXISTS extra, jobs, fairgate_migrations; ${createJobs}`),
      names: async () => (await witness.all<{ name: string }>(selectNames)).map((row) => row.name),
      async destroy() {
        await witness.close();
        await server.remove();
      },
    };
  },
};

function mysql({
  name,
  start,
}: {
  name: string;
  start(): Promise<{ url: string; remove(): unknown }>;
}): Column {
  const tables = "extra, jobs, fairgate_migrations, fairgate_migration_progress";
  return {
    name: `JavaScript, ${name}`,
    has: ["mysql", "stops", "scripts"],
    codes: { SQLITE_CONSTRAINT_UNIQUE: "ER_DUP_ENTRY", SQLITE_ERROR: "ER_PARSE_ERROR" },
    spelling: [
      ["$2 || '$1' || $2", "CONCAT($$2, '$$1', $$2)"],
      ["VACUUM", "ANALYZE TABLE jobs"],
      // The server would end an endless recursion by itself.
      [
        /^(WITH RECURSIVE .* FROM n)\) INSERT .*/,
        "INSERT INTO jobs $1 WHERE i < 900) SELECT max(a.i + b.i + c.i + d.i), 'never' FROM n a, n b, n c, n d",
      ],
    ],
    async create() {
      const server = await start();
      const witness = await open(server.url, { max: 1 });
      // It may be a user's own, and the tests drop tables.
      if (await witness.get("SHOW TABLES")) {
        await witness.close();
        throw new Error("FAIRGATE_TEST_MYSQL_URL must name a database with no tables.");
      }
      return {
        open: (options) => open(server.url, { max: 1, ...options }),
        reset: () =>
          witness.exec(`DROP TABLE IF EXISTS ${tables}; ${createJobs.replace("TEXT", "VARCHAR(99)")}`),
        names: async () => (await witness.all<{ name: string }>(selectNames)).map((row) => row.name),
        async destroy() {
          await witness.exec(`DROP TABLE IF EXISTS ${tables}`);
          await witness.close();
          await server.remove();
        },
      };
    },
  };
}

/** A user's own MySQL, MariaDB or TiDB. It is then the only column. */
const ownUrl = process.env.FAIRGATE_TEST_MYSQL_URL;

export const javaScriptColumns = () =>
  ownUrl
    ? [mysql({ name: "your server", start: async () => ({ url: ownUrl, remove: () => undefined }) })]
    : [
        ...modes.map(node),
        ...(lacks("PostgreSQL", postgresBin) ? [] : [postgres]),
        ...mysqlFamily().map(mysql),
      ];

/** Versions of Python differ in their sqlite3, so one runs every mode, and the rest local. CONFORMANCE=all runs all. */
export const pythonColumns = () =>
  (ownUrl ? [] : driversOf("python")).flatMap((driver) =>
    modes
      .filter((mode) => mode === "local" || driver.everyWay || process.env.CONFORMANCE === "all")
      .map((mode) => python(driver, mode)),
  );
