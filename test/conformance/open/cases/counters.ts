/** `changes()` and `last_insert_rowid()` belong to a connection, and each call must see a new one's. */
import { add, type Case, onSqlite, rolledBack } from "../case.js";

const upsert = (name: string) =>
  `INSERT INTO extra (name) VALUES ('${name}') ON CONFLICT (name) DO UPDATE SET n = n + 1`;
const extra = { run: "CREATE TABLE extra (id INTEGER PRIMARY KEY, name UNIQUE, n DEFAULT 0)" };
const counters = "SELECT last_insert_rowid() AS id, changes() AS changes";
const batchOf = (...texts: string[]) => texts.map((sql) => ({ sql }));
const rows = (id: number, changes: number) => ({ rows: [{ id, changes }] });

const rowids: [sql: string, rowid: unknown][] = [
  ["INSERT INTO jobs (name) VALUES ('a')", 1],
  [upsert("a"), 1],
  [upsert("a"), undefined],
  [`${upsert("a")} RETURNING id`, undefined],
  [upsert("b"), 2],
  ["INSERT INTO jobs (name) VALUES ('b') RETURNING name", 2],
  ["REPLACE INTO jobs VALUES (2, 'c')", 2],
  ["INSERT OR IGNORE INTO jobs VALUES (2, 'c')", undefined],
  ["INSERT INTO bare VALUES (1)", undefined],
  ["INSERT INTO shown VALUES ('d')", undefined],
  ["UPDATE jobs SET name = name", undefined],
  ["WITH x AS (SELECT 0, 'zero') REPLACE INTO jobs SELECT * FROM x", 0],
  ["INSERT INTO jobs VALUES (9007199254740993, 'far')", 9007199254740993n],
];

const cases: Case[] = [
  {
    name: "lastInsertRowid is only for a row that the statement inserted",
    steps: [
      extra,
      { run: "CREATE TABLE bare (a PRIMARY KEY) WITHOUT ROWID" },
      { run: "CREATE VIEW shown AS SELECT name FROM jobs" },
      {
        run: "CREATE TRIGGER g INSTEAD OF INSERT ON shown BEGIN INSERT INTO jobs (name) VALUES (new.name); END",
      },
      ...rowids.map(([run, lastInsertRowid]) => ({ run, gives: { lastInsertRowid } })),
    ],
  },
  {
    name: "lastInsertRowid follows a table that another handle has made anew",
    steps: [
      { open: "other" },
      ...[" WITHOUT ROWID", "", " WITHOUT ROWID"].flatMap((kind) => [
        {
          on: "other",
          batch: batchOf("DROP TABLE IF EXISTS extra", `CREATE TABLE extra (id INTEGER PRIMARY KEY)${kind}`),
        },
        { run: "REPLACE INTO jobs VALUES (1, 'a')" },
        { run: "INSERT INTO extra VALUES (1)", gives: { lastInsertRowid: kind ? undefined : 1 } },
      ]),
    ],
  },
  {
    name: "in a batch the counters describe that batch, past an upsert and an id that repeats",
    steps: [
      extra,
      { run: "INSERT INTO extra (name) VALUES ('a'), ('b'), ('c')" },
      {
        batch: batchOf(counters, "INSERT INTO jobs VALUES (7, 'a')", counters, upsert("a'), ('b"), counters),
        gives: [rows(0, 0), {}, rows(7, 1), { changes: 2 }, rows(7, 2)],
      },
      {
        batch: batchOf("INSERT INTO jobs VALUES (9, 'b')", "INSERT INTO extra (id) VALUES (9)", counters),
        gives: [{}, { lastInsertRowid: 9 }, rows(9, 1)],
      },
    ],
  },
  ...["db", "other"].map((on) => ({
    name: `a default does not see an earlier call's counters, in a table that ${on} has made`,
    steps: [
      { open: "other" },
      add(41, "a"),
      { on, run: "CREATE TABLE extra (id DEFAULT (last_insert_rowid()), changes DEFAULT (changes()))" },
      add(42, "b"),
      { get: "INSERT INTO extra DEFAULT VALUES RETURNING *", gives: { id: 0, changes: 0 } },
      {
        batch: batchOf("INSERT INTO jobs VALUES (43, 'c')", "INSERT INTO extra DEFAULT VALUES RETURNING *"),
        gives: [{}, rows(43, 1)],
      },
    ],
  })),
  {
    name: "a table that is made from the counters does not see an earlier call's",
    steps: [
      add(42, "a"),
      { run: `CREATE TABLE extra AS ${counters}` },
      { get: "SELECT * FROM extra", gives: { id: 0, changes: 0 } },
    ],
  },
  {
    name: "a trigger does not see an earlier call's last_insert_rowid(), nor a failed one's",
    steps: [
      extra,
      {
        run: "CREATE TRIGGER g AFTER UPDATE ON extra BEGIN INSERT INTO jobs (name) VALUES (new.n || ':' || last_insert_rowid()); END",
      },
      { run: "INSERT INTO extra VALUES (42, 'a', 0)" },
      { run: "UPDATE extra SET n = 1" },
      { run: "INSERT INTO extra (name) VALUES ('b'), ('b')", fails: rolledBack("SQLITE_CONSTRAINT_UNIQUE") },
      { run: upsert("a") },
      { stored: ["1:0", "2:0"] },
    ],
  },
  ...["fts4", "fts5"].map((module) => ({
    name: `${module}, which writes at every commit, disturbs no id and no count`,
    steps: [
      { run: `CREATE VIRTUAL TABLE extra USING ${module}(body)` },
      { run: "CREATE TABLE bare (a PRIMARY KEY) WITHOUT ROWID" },
      {
        run: "INSERT INTO extra (rowid, body) VALUES (5, 'a'), (7, 'c')",
        gives: { changes: 2, lastInsertRowid: 7 },
      },
      { run: "INSERT INTO bare VALUES (1)", gives: { changes: 1, lastInsertRowid: undefined } },
      {
        batch: batchOf("INSERT INTO extra (rowid, body) VALUES (8, 'a'), (9, 'b')", counters),
        gives: [{}, rows(9, 2)],
      },
    ],
  })),
];

const receipts: Case[] = [
  ...cases.map((each) => ({
    ...each,
    name: `with exactlyOnce, ${each.name}`,
    options: { exactlyOnce: true },
  })),
  {
    name: "with exactlyOnce, writes that are alike are each applied, and one that fails can be tried again",
    options: { exactlyOnce: true },
    steps: [
      add(1, ""),
      ...["x", "xx", "xxx"].map((name) => ({
        get: "UPDATE jobs SET name = name || 'x' RETURNING name",
        gives: { name },
      })),
      { ...add(2, "xxx"), fails: rolledBack("SQLITE_CONSTRAINT_UNIQUE") },
      { run: "DELETE FROM jobs", gives: { changes: 1 } },
      add(2, "xxx"),
      { stored: ["xxx"] },
    ],
  },
  {
    name: "without exactlyOnce, the schema gains nothing",
    steps: [
      extra,
      { run: upsert("a") },
      {
        all: "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY 1",
        gives: [{ name: "extra" }, { name: "jobs" }],
      },
    ],
  },
];

export const countersAndReceipts = onSqlite([...cases, ...receipts]);
