// What the processes write, and how the result is checked afterwards.
import { createHash } from "node:crypto";
import type { Database } from "better-sqlite3";
import { FairgateError, messageOf } from "../../../core/errors.js";
import type { Tally, Write } from "../worker/protocol.js";

export interface Workload {
  /** Its one statement, if it has only one. */
  sql: string | null;
  cycleFor: (worker: number) => Write[];
  /** A number that rises by one for each row that the statement changes. Undefined if there is none. */
  countRows: ((db: Database) => number) | undefined;
  /** What should be true of the database afterwards, and is not. */
  brokenPromises?: (db: Database, tallies: Tally[]) => string[];
}

/** Adds a table to the database, for inserts of about 100 bytes. */
export function insertWorkload(db: Database): Workload {
  db.exec(
    "CREATE TABLE fairgate_bench (id INTEGER PRIMARY KEY, worker INTEGER NOT NULL, note TEXT NOT NULL)",
  );
  const sql = "INSERT INTO fairgate_bench (worker, note) VALUES (?, ?)";
  return {
    sql,
    cycleFor: (worker) => [{ kind: "run", sql, params: [worker, "x".repeat(100)] }],
    countRows: rowCounter("fairgate_bench", 1),
    // In the total, one process's lost row could hide behind another's doubled one.
    brokenPromises(copy, tallies) {
      const counts = "SELECT worker, count(*) FROM fairgate_bench GROUP BY worker";
      const stored = new Map(copy.prepare<[], [number, number]>(counts).raw().all());
      const exact = tallies.every(({ acknowledged, errors }, worker) => {
        // A write that failed may have been stored all the same.
        const failed = Object.values(errors).reduce((sum, { count }) => sum + count, 0);
        const surplus = (stored.get(worker) ?? 0) - acknowledged;
        return surplus >= 0 && surplus <= failed;
      });
      return exact ? [] : ["each process has one row for each of its writes"];
    },
  };
}

/** The user's own statement. It is compiled here, never run. */
export function statementWorkload(db: Database, sql: string): Workload {
  const refuse = (why: string) => new FairgateError("FAIRGATE_CONFIG", `Cannot use --sql: ${why}`);
  const verb = /^(?:\s|--[^\n]*\n|\/\*(?:[^*]|\*(?!\/))*\*\/)*(\w*)/.exec(sql)?.[1]?.toUpperCase() ?? "";
  const notAWrite = "it must be one INSERT, UPDATE or DELETE.";
  if (!["INSERT", "REPLACE", "UPDATE", "DELETE", "WITH"].includes(verb)) throw refuse(notAWrite);

  let statement;
  try {
    statement = db.prepare(sql);
  } catch (error) {
    throw refuse(messageOf(error));
  }
  if (statement.readonly) throw refuse(notAWrite);
  try {
    statement.bind();
  } catch {
    throw refuse("it has parameters. Write values in their place, or random() where each must differ.");
  }

  const table = verb === "INSERT" || verb === "DELETE" ? soleTable(db, sql) : undefined;
  return {
    sql,
    cycleFor: () => [{ kind: "run", sql, params: [] }],
    countRows: table === undefined ? undefined : rowCounter(table, verb === "INSERT" ? 1 : -1),
  };
}

function rowCounter(table: string, sign: 1 | -1): Workload["countRows"] {
  const sql = `SELECT count(*) FROM "${table.replaceAll('"', '""')}"`;
  return (db) => sign * (db.prepare(sql).pluck().get() as number);
}

/**
 * The table that an INSERT or a DELETE writes, if its size must move by just the rows that the statement
 * reports. Triggers, cascades, upserts and REPLACE all break that rule; in doubt, there is no such table.
 */
function soleTable(db: Database, sql: string): string | undefined {
  const program = db.prepare<[], { opcode: string; p2: number }>(`EXPLAIN ${sql}`).all();
  if (program.some(({ opcode }) => opcode === "Program" || opcode === "VUpdate")) return undefined;
  const rootPages = program.filter(({ opcode }) => opcode === "OpenWrite").map(({ p2 }) => p2);
  const [table, another] = db
    .prepare<[string], { name: string; sql: string }>(
      `SELECT name, sql FROM sqlite_schema WHERE type = 'table' AND name <> 'sqlite_sequence'
         AND rootpage IN (SELECT value FROM json_each(?))`,
    )
    .all(JSON.stringify(rootPages));
  if (!table || another) return undefined;
  const replaces = /\bREPLACE\b(?!\s*\()/i;
  return replaces.test(sql) || replaces.test(table.sql) || /\bUPDATE\b/i.test(sql) ? undefined : table.name;
}

/** The pause before each of a process's writes: none before the first, then uniform. The same in every run. */
export function pausesFor(worker: number, writes: number, maxPauseMs: number): number[] {
  if (maxPauseMs === 0) return [];
  const bytes = createHash("shake128", { outputLength: 4 * writes })
    .update(String(worker))
    .digest();
  return Array.from({ length: writes }, (_, write) =>
    write === 0 ? 0 : bytes.readUInt32LE(4 * write) % (maxPauseMs + 1),
  );
}
