import Database from "better-sqlite3";
import { expect, test } from "vitest";
import { insertWorkload, pausesFor, statementWorkload } from "../../src/bench/sqlite/setup/workload.js";

const createDatabase = () =>
  new Database(":memory:").exec(`
    CREATE TABLE "odd ""name" (id INTEGER PRIMARY KEY AUTOINCREMENT, n UNIQUE);
    CREATE TABLE keyed (k PRIMARY KEY, n) WITHOUT ROWID;
    CREATE TABLE replacing (n UNIQUE ON CONFLICT REPLACE);
    CREATE TABLE capped (n);
    CREATE TRIGGER cap AFTER INSERT ON capped BEGIN DELETE FROM capped WHERE rowid < new.rowid; END;
    CREATE TABLE tree (id INTEGER PRIMARY KEY, parent REFERENCES tree ON DELETE CASCADE);
    CREATE VIRTUAL TABLE words USING fts5(text);
    INSERT INTO keyed VALUES (1, 1), (2, 2), (3, 3)`);

test.each([
  [`INSERT INTO "odd ""name" (n) VALUES (random()) RETURNING id`, 2],
  ["-- why\n/* how */ insert or ignore into keyed values (4, replace('a', 'a', 'b'));", 1],
  ["INSERT INTO keyed SELECT random(), n FROM keyed", 9],
  ["DELETE FROM keyed WHERE k = (SELECT min(k) FROM keyed)", 2],
])("the rows counted for %j are the rows that it changes", (sql, expected) => {
  const db = createDatabase();
  const countRows = statementWorkload(db, sql).countRows!;
  const before = countRows(db);
  expect(db.prepare(sql).run().changes + db.prepare(sql).run().changes).toBe(expected);
  expect(countRows(db) - before).toBe(expected);
});

test.each([
  "UPDATE keyed SET n = n + 1",
  "REPLACE INTO keyed VALUES (1, 1)",
  "INSERT OR REPLACE INTO keyed VALUES (1, 1)",
  "INSERT INTO keyed VALUES (1, 1) ON CONFLICT DO UPDATE SET n = n + 1",
  "INSERT INTO replacing VALUES (1)",
  "INSERT INTO capped VALUES (1)",
  "INSERT INTO words VALUES ('a')",
  "DELETE FROM tree WHERE id = 1",
])("no count is claimed for %j", (sql) => {
  expect(statementWorkload(createDatabase(), sql).countRows).toBeUndefined();
});

test.each([
  ["", "one INSERT"],
  ["WITH one AS (SELECT 1) SELECT * FROM one", "one INSERT"],
  ["VACUUM", "one INSERT"],
  ["DELETE FROM keyed; DELETE FROM tree", "more than one statement"],
  ["INSERT INTO capped VALUES (?)", "parameters"],
  ["INSERT INTO capped VALUES (:n)", "parameters"],
])("%j is refused", (sql, message) => {
  expect(() => statementWorkload(createDatabase(), sql)).toThrow(message);
});

test("pauses are the same in every run, differ between processes, and cover their range evenly", () => {
  const pauses = pausesFor(7, 10_000, 100);
  expect(pausesFor(7, 10_000, 100)).toEqual(pauses);
  expect(pausesFor(8, 10_000, 100)).not.toEqual(pauses);
  expect([pauses[0], new Set(pauses).size, Math.max(...pauses)]).toEqual([0, 101, 100]);
  expect(Math.abs(pauses.reduce((a, b) => a + b) / pauses.length - 50)).toBeLessThan(1);
});

test("a row that one process lost is found, even if another process doubled one", () => {
  const db = new Database(":memory:");
  const { brokenPromises } = insertWorkload(db);
  db.exec("INSERT INTO fairgate_bench (worker, note) VALUES (0, ''), (0, ''), (1, ''), (1, '')");
  const tallies = Array(2).fill({ acknowledged: 2, errors: {} });
  expect(brokenPromises(db, tallies)).toEqual([]);
  db.exec("UPDATE fairgate_bench SET worker = 1 WHERE id = 1");
  expect(brokenPromises(db, tallies)).toEqual(["each process has one row for each of its writes"]);
});
