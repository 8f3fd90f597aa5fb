import { add, type Case, notStarted, onSqlite, rolledBack } from "../case.js";

const nothingStored = /^(not-started|rolled-back)$/;
const orphan = rolledBack("SQLITE_CONSTRAINT_FOREIGNKEY");

const anywhere: Case[] = [
  {
    name: "a wrong statement fails with the database's code, stores nothing, and harms no later call",
    steps: [
      add(1, "a"),
      { run: "INSERT INTO jobs VALUES (2, 'b'), (3, 'b')", fails: rolledBack("SQLITE_CONSTRAINT_UNIQUE") },
      { run: "INSERT INTO", fails: { code: "SQLITE_ERROR", outcome: nothingStored } },
      { all: "SELECT FROM FROM", fails: { code: "SQLITE_ERROR", outcome: nothingStored } },
      add(4, "d"),
      { stored: ["a", "d"] },
    ],
  },
  {
    name: "foreign keys are enforced, at once or at the commit",
    needs: ["standard"],
    steps: [
      {
        run: "CREATE TABLE extra (job INTEGER REFERENCES jobs, late INTEGER REFERENCES jobs DEFERRABLE INITIALLY DEFERRED)",
      },
      { run: "INSERT INTO extra (job) VALUES (1)", fails: orphan },
      { run: "INSERT INTO extra (late) VALUES (1)", fails: orphan },
      {
        batch: [{ sql: "INSERT INTO extra (late) VALUES (1)" }, { sql: "INSERT INTO jobs VALUES (1, 'a')" }],
      },
      { all: "SELECT late FROM extra", gives: [{ late: 1 }] },
    ],
  },
  ...[{ acquireTimeoutMs: -1 }, { acquireTimeoutMs: NaN }, { statementTimeoutMs: "soon" }].map((options) => {
    const fails = notStarted("FAIRGATE_CONFIG", new RegExp(Object.keys(options).join()));
    return {
      name: `the option ${Object.entries(options).flat().join(": ")} is refused by name, in open and in a call`,
      steps: [{ open: "other" }, add(1, "a"), { get: "SELECT 1" }].map((call) => ({
        ...call,
        options,
        fails,
      })),
    };
  }),
];

const sqlite: Case[] = [
  {
    name: "each of SQLite's errors has its code and its text",
    steps: [
      { run: "CREATE TABLE extra (a CHECK (a > 0))" },
      {
        run: "CREATE TRIGGER g BEFORE INSERT ON extra WHEN new.a = 5 BEGIN SELECT RAISE(ABORT, 'not 5'); END",
      },
      {
        run: "INSERT INTO jobs VALUES (1, NULL)",
        fails: rolledBack("SQLITE_CONSTRAINT_NOTNULL", /^NOT NULL constraint failed: jobs.name$/),
      },
      {
        run: "INSERT INTO jobs VALUES ('a', 'a')",
        fails: rolledBack("SQLITE_MISMATCH", /^datatype mismatch$/),
      },
      {
        run: "INSERT INTO extra VALUES (0)",
        fails: rolledBack("SQLITE_CONSTRAINT_CHECK", /^CHECK constraint failed: a > 0$/),
      },
      { run: "INSERT INTO extra VALUES (5)", fails: rolledBack("SQLITE_CONSTRAINT_TRIGGER", /^not 5$/) },
      { run: "INSERT INTO extra VALUES (zeroblob(3e9))", fails: rolledBack("SQLITE_TOOBIG") },
      {
        run: "INSERT INTO missing VALUES (1)",
        fails: rolledBack("SQLITE_ERROR", /^no such table: missing$/),
      },
      { get: "SELECT * FROM missing", fails: notStarted("SQLITE_ERROR", /^no such table: missing$/) },
      {
        all: "SELECT abs(column1) FROM (VALUES (1), (2), (-9223372036854775808))",
        fails: notStarted("SQLITE_ERROR", /^integer overflow$/),
      },
    ],
  },
  {
    name: "a duplicate primary key has its own code",
    needs: ["codes"],
    steps: [add(1, "a"), { ...add(1, "b"), fails: rolledBack("SQLITE_CONSTRAINT_PRIMARYKEY") }],
  },
  {
    name: "a statement that fails stores nothing, whatever its conflict clause",
    steps: [
      ...["FAIL", "ROLLBACK", "ABORT"].map((clause) => ({
        get: `INSERT OR ${clause} INTO jobs VALUES (1, 'a'), (2, 'a') RETURNING id`,
        fails: rolledBack("SQLITE_CONSTRAINT_UNIQUE"),
      })),
      { stored: [] },
    ],
  },
  {
    name: "a handle's foreignKeys holds for it alone, and defer_foreign_keys for one batch",
    steps: [
      { run: "CREATE TABLE extra (job REFERENCES jobs)" },
      { open: "lax", options: { foreignKeys: false } },
      { on: "lax", run: "INSERT INTO extra VALUES (9)", gives: { changes: 1 } },
      { run: "INSERT INTO extra VALUES (9)", fails: orphan },
      {
        batch: [
          "PRAGMA defer_foreign_keys = 1",
          "INSERT INTO extra VALUES (1)",
          "INSERT INTO jobs VALUES (1, 'a')",
        ].map((sql) => ({ sql })),
      },
      {
        batch: ["INSERT INTO extra VALUES (2)", "INSERT INTO jobs VALUES (2, 'b')"].map((sql) => ({ sql })),
        fails: orphan,
      },
    ],
  },
  {
    name: "a result past the limit undoes its write",
    steps: [
      {
        all: "INSERT INTO jobs VALUES (1, 'a') RETURNING zeroblob(140e6)",
        fails: rolledBack("FAIRGATE_TOO_LARGE", /128 MiB/),
      },
      { stored: [] },
    ],
  },
];

export const errors = [...anywhere, ...onSqlite(sqlite)];
