import { add, type Case, insert, onSqlite, rolledBack, unsupported } from "../case.js";

const none = { changes: 0, lastInsertRowid: undefined };
const misplaced = (sql: string, message?: RegExp) => [
  { run: sql, fails: unsupported(message) },
  { get: sql, fails: unsupported(message) },
  { batch: [{ sql: "DELETE FROM jobs" }, { sql }], fails: unsupported(message) },
];

const anywhere: Case[] = [
  {
    name: "run counts its changes, and another handle sees them once it returns",
    needs: ["standard"],
    steps: [
      { ...add(1, "a"), gives: { changes: 1 } },
      add(2, "b"),
      { run: "UPDATE jobs SET name = name || '!'", gives: { changes: 2, lastInsertRowid: undefined } },
      { run: "WITH a AS (SELECT 1) UPDATE jobs SET name = name || '?'", gives: { changes: 2 } },
      { run: "UPDATE jobs SET name = name RETURNING id", gives: { changes: 2 } },
      { run: "DELETE FROM jobs WHERE id = 9", gives: none },
      { run: "CREATE TABLE extra (a TEXT)", gives: none },
      { stored: ["a!?", "b!?"] },
    ],
  },
  {
    name: "get gives the first row or nothing, and all gives every row, for reads and writes alike",
    needs: ["standard"],
    steps: [
      { get: "SELECT * FROM jobs", gives: undefined },
      { all: "SELECT * FROM jobs", gives: [] },
      { get: "DELETE FROM jobs RETURNING id", gives: undefined },
      { all: insert, params: [1, "a"], gives: [] },
      { get: "INSERT INTO jobs VALUES (2, 'b'), (3, 'c') RETURNING id", gives: { id: 2 } },
      { get: "SELECT * FROM jobs ORDER BY id DESC", gives: { id: 3, name: "c" } },
      { all: "DELETE FROM jobs WHERE id = 1 RETURNING *", gives: [{ id: 1, name: "a" }] },
      { stored: ["b", "c"] },
    ],
  },
  {
    name: "a batch gives a result for each statement, and each sees those before it",
    needs: ["standard"],
    steps: [
      { batch: [], gives: [] },
      {
        batch: [
          { sql: insert, params: [1, "a"], expectChanges: 1 },
          { sql: "UPDATE jobs SET name = 'b' RETURNING name" },
          { sql: "DELETE FROM jobs WHERE id = 2", expectChanges: 0 },
          { sql: "SELECT * FROM jobs" },
        ],
        gives: [
          { changes: 1, rows: [] },
          { changes: 1, rows: [{ name: "b" }] },
          { changes: 0, rows: [] },
          { rows: [{ id: 1, name: "b" }] },
        ],
      },
    ],
  },
  {
    name: "a batch that fails, or changes an unexpected number of rows, stores nothing",
    steps: [
      {
        batch: [1, 2].map((id) => ({ sql: insert, params: [id, "a"] })),
        fails: rolledBack("SQLITE_CONSTRAINT_UNIQUE"),
      },
      {
        batch: [
          { sql: insert, params: [1, "a"] },
          { sql: "DELETE FROM jobs WHERE id = 2", expectChanges: 1 },
        ],
        fails: rolledBack("FAIRGATE_UNEXPECTED_CHANGES", /Statement 2 .* changed 0 .* expected 1/),
      },
      { stored: [] },
    ],
  },
  {
    name: "BEGIN is refused, with a pointer to what is atomic",
    steps: [{ run: "/* go */ begin", fails: unsupported(/Use (db\.transaction|batch)/) }],
  },
  {
    name: "a closed handle refuses every call, and may be closed again",
    steps: [
      add(1, "a"),
      { close: "db" },
      ...[add(2, "b"), { get: "SELECT 1" }, { batch: [] }].map((call) => ({
        ...call,
        fails: { code: "FAIRGATE_CLOSED", outcome: "not-started" },
      })),
      { close: "db" },
      { stored: ["a"] },
    ],
  },
];

const sqlite: Case[] = [
  {
    name: "what would outlive a call is refused, and leaves no trace",
    steps: [
      { run: "CREATE TABLE extra (a CHECK (a > 0))" },
      ...[
        "CREATE TEMP TABLE a (x)",
        'create table if not exists "TEMP" . a (x)',
        "CREATE VIRTUAL TABLE temp.f USING fts5(x)",
        "ATTACH ':memory:' AS other",
        "/* ; */ -- x\n ; PrAgMa main.ignore_check_constraints(1)",
        "EXPLAIN PRAGMA ignore_check_constraints = 1",
        "PRAGMA temp.user_version = 1",
        "PRAGMA journal_mode = DELETE",
        "PRAGMA fairgate_wait = 1",
        ...["BEGIN", "COMMIT", "END", "ROLLBACK", "SAVEPOINT s", "RELEASE member", "SELECT total_changes()"],
      ].flatMap((sql) => misplaced(sql)),
      ...misplaced("PRAGMA foreign_keys = OFF", /option foreignKeys/),
      { get: "SELECT last_insert_rowid()", fails: unsupported() },
      { run: "INSERT INTO extra VALUES (changes())", fails: unsupported() },
      { run: "INSERT INTO extra VALUES (0)", fails: rolledBack("SQLITE_CONSTRAINT_CHECK") },
    ],
  },
  {
    name: "a query cannot take the turn and keep it",
    steps: [
      { get: "PRAGMA fairgate_hold", fails: unsupported() },
      { batch: [{ sql: "DELETE FROM jobs" }, { sql: "PRAGMA fairgate_hold" }], fails: unsupported() },
    ],
  },
  {
    name: "a query that would write is refused as read-only",
    needs: ["codes"],
    steps: [
      { run: "CREATE VIRTUAL TABLE extra USING fts4(body)" },
      { run: "INSERT INTO extra VALUES ('a')" },
      { run: "INSERT INTO extra VALUES ('b')" },
      {
        get: "SELECT optimize(extra) FROM extra",
        fails: { code: "SQLITE_READONLY", outcome: "not-started" },
      },
      { run: "INSERT INTO extra VALUES ('c')", gives: { changes: 1 } },
    ],
  },
  {
    name: "a program's usual first PRAGMAs pass, and give the handle's own settings",
    steps: [
      { get: "PRAGMA journal_mode = WAL", gives: { journal_mode: "wal" } },
      { get: "PRAGMA foreign_keys = ON", gives: { foreign_keys: 1 } },
      { get: "PRAGMA synchronous = FULL", gives: { synchronous: 2 } },
      { open: "lax", options: { synchronous: "normal", foreignKeys: false } },
      { on: "lax", get: "PRAGMA synchronous = NORMAL", gives: { synchronous: 1 } },
      { on: "lax", get: "PRAGMA foreign_keys = OFF", gives: { foreign_keys: 0 } },
    ],
  },
  {
    name: "a trigger is one statement, whatever its body holds",
    steps: [
      { run: "CREATE TRIGGER g AFTER INSERT ON jobs BEGIN SELECT ';'; UPDATE jobs SET name = 'end'; END;" },
      { ...add(1, "a"), gives: { changes: 1 } },
      { stored: ["end"] },
    ],
  },
  {
    name: "reads follow a change of schema at once, whoever made it",
    steps: [
      { open: "other" },
      add(1, "a"),
      ...["db", "other"].flatMap((on, index) => [
        { get: "SELECT count(*) AS n FROM pragma_table_info('jobs')", gives: { n: 2 + index } },
        { all: `PRAGMA index_info(by_${on})`, gives: [] },
        { on, run: `ALTER TABLE jobs ADD COLUMN ${on} DEFAULT 7` },
        { on, run: `CREATE INDEX by_${on} ON jobs (${on})` },
        { all: `PRAGMA index_info(by_${on})`, gives: [{ seqno: 0, cid: 2 + index, name: on }] },
        { get: "SELECT * FROM jobs", gives: { id: 1, name: "a", db: 7, ...(index && { other: 7 }) } },
        {
          get: "UPDATE jobs SET id = 1 RETURNING *",
          gives: { id: 1, name: "a", db: 7, ...(index && { other: 7 }) },
        },
      ]),
    ],
  },
  {
    name: "VACUUM and checkpoints run alone, and VACUUM INTO takes only an absolute path",
    steps: [
      add(1, "a"),
      { run: "VACUUM", gives: none },
      { get: "PRAGMA wal_checkpoint(TRUNCATE)", gives: { busy: 0, log: 0, checkpointed: 0 } },
      { batch: [{ sql: "DELETE FROM jobs" }, { sql: "VACUUM" }], fails: unsupported() },
      { run: "VACUUM INTO 'copy.db'", fails: unsupported(/absolute/) },
      { run: "VACUUM INTO ?", params: ["copy.db"], fails: unsupported(/absolute/) },
      { run: "VACUUM INTO ?", params: [":memory:"], gives: none },
      { run: "VACUUM missing", fails: { code: "SQLITE_ERROR", outcome: /not-started|rolled-back/ } },
      add(2, "b"),
      { stored: ["a", "b"] },
    ],
  },
  {
    name: "PRAGMAs that change the file do all of their work",
    steps: [
      { run: "PRAGMA user_version = 7" },
      { get: "PRAGMA user_version", gives: { user_version: 7 } },
      { batch: [{ sql: "PRAGMA user_version = 8" }, { sql: "oops" }], fails: rolledBack("SQLITE_ERROR") },
      { get: "PRAGMA user_version", gives: { user_version: 7 } },
      { run: "PRAGMA optimize", gives: none },
    ],
  },
  {
    name: "a read-only handle reads what others commit, and refuses to write",
    steps: [
      { open: "reader", options: { readonly: true } },
      add(1, "a"),
      { on: "reader", all: "SELECT name FROM jobs", gives: [{ name: "a" }] },
      { on: "reader", ...add(2, "b"), fails: { code: "SQLITE_READONLY", outcome: "not-started" } },
    ],
  },
];

export const statements = [...anywhere, ...onSqlite(sqlite)];
