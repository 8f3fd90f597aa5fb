// Every commit adds one row to `log`, and counts it in `total`. So a reader's total says which commits it saw.
import Database from "better-sqlite3";
import type { Event } from "./record.js";

export function createDatabase(file: string, journal: string) {
  const db = new Database(file);
  db.exec(`
    PRAGMA synchronous = OFF; PRAGMA page_size = 1024; PRAGMA journal_mode = ${journal};
    CREATE TABLE log (id INTEGER PRIMARY KEY, tag INTEGER, padding BLOB);
    CREATE INDEX by_tag ON log (tag);
    CREATE TABLE total (rows INTEGER);
    INSERT INTO total VALUES (0);
    CREATE TRIGGER counting AFTER INSERT ON log BEGIN UPDATE total SET rows = rows + 1; END;`);
  db.close();
}

// Every 16th row is larger than the cache, and so reaches the file before its commit.
export const setup = (journal: string) =>
  `PRAGMA synchronous = FULL; PRAGMA cache_size = 10; PRAGMA wal_autocheckpoint = 150;` +
  (journal === "wal" ? "" : `PRAGMA journal_mode = ${journal}`);

const insert = "INSERT INTO log (tag, padding) VALUES (@tag, randomblob(iif(@tag % 16, 100, 14000)))";
const read = "SELECT rows FROM total";

export type Role = { sql: string; answer: string; pauseUs?: number; habit?: "reconnects" | "quits-on-error" };

export const writers: Role[] = [
  { answer: "committed", sql: insert },
  { answer: "committed", sql: `BEGIN; ${read}; ${insert}; COMMIT` },
  { answer: "committed", sql: `BEGIN IMMEDIATE; ${insert}; COMMIT` },
];
export const reader: Role = { answer: "read", sql: read, pauseUs: 1000 };
/** It takes a turn, and writes nothing. */
export const looker: Role = { answer: "looked", sql: `BEGIN; ${read}; COMMIT`, pauseUs: 1000 };
export const checkpointer: Role = { answer: "checkpointed", sql: "PRAGMA wal_checkpoint", pauseUs: 5000 };

export const everyone: Role[] = [
  ...writers,
  ...writers,
  { ...writers[0], habit: "reconnects" },
  reader,
  { ...reader, habit: "reconnects" },
  looker,
];

/** What is wrong with the file, given the answers. It is opened with no gate, as any program might. */
export function audit(file: string, answers: Event[]) {
  const db = new Database(file);
  try {
    db.pragma("synchronous = OFF");
    const integrity = db.pragma("integrity_check", { simple: true });
    if (integrity !== "ok") return [`corrupt: ${integrity}`];
    const tags = db.prepare("SELECT tag FROM log ORDER BY id").pluck().all();
    const stored = new Set(tags);
    const problems = new Set<string>();
    if (stored.size < tags.length) problems.add("a commit is doubled");
    if (db.prepare(read).pluck().get() !== tags.length) problems.add("a commit is torn");
    for (const { kind, words } of answers) {
      const [tag, , total] = words.map(Number);
      if (kind === "committed" && !stored.has(tag)) problems.add("an acknowledged commit is missing");
      else if (kind === "committed" && total && tags[total] !== tag)
        problems.add("a write followed a stale read");
      if (kind === "read" && total > tags.length) problems.add("a reader saw a commit that is missing");
      if (kind === "looked" && total > tags.length) problems.add("a turn saw a commit that is missing");
    }
    return [...problems];
  } catch (error: any) {
    if (!/^SQLITE_(CORRUPT|NOTADB)/.test(error.code)) throw error;
    return [`corrupt: ${error.message}`];
  } finally {
    db.close();
  }
}
