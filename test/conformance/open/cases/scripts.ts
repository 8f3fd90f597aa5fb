/** Transactions, scripts and migrations. What needs JavaScript's promises to say is in test/contract. */
import { add, type Case, insert, notStarted, onSqlite, rolledBack, unsupported } from "../case.js";

const duplicate = { code: "SQLITE_CONSTRAINT_UNIQUE", outcome: /./ };
const refused = { code: "FAIRGATE_UNSUPPORTED", outcome: /./ };
const migrations = (...ids: number[]) =>
  ids.map((id) => ({ name: `m${id}`, sql: `INSERT INTO jobs VALUES (${id}, 'm${id}');` }));

const anywhere: Case[] = [
  {
    name: "a transaction sees its own writes, and hides them until it commits",
    steps: [
      {
        transaction: [
          add(1, "a"),
          { batch: [{ sql: insert, params: [2, "b"] }] },
          { stored: [] },
          { all: "SELECT id FROM jobs ORDER BY id", gives: [{ id: 1 }, { id: 2 }] },
        ],
      },
      { stored: ["a", "b"] },
    ],
  },
  {
    name: "a savepoint that throws undoes only its own work, at any depth",
    steps: [
      {
        transaction: [
          add(1, "kept"),
          {
            transaction: [
              add(2, "also kept"),
              {
                transaction: [{ transaction: [add(3, "undone")] }, { ...add(4, "kept"), fails: duplicate }],
                throws: true,
              },
            ],
          },
          add(5, "last"),
        ],
      },
      { stored: ["kept", "also kept", "last"] },
    ],
  },
  {
    name: "a commit that the database refuses is rolled back",
    needs: ["standard"],
    steps: [
      { exec: "CREATE TABLE extra (job INTEGER REFERENCES jobs DEFERRABLE INITIALLY DEFERRED)" },
      {
        transaction: [{ run: "INSERT INTO extra VALUES (9)" }, add(1, "a")],
        fails: rolledBack("SQLITE_CONSTRAINT_FOREIGNKEY"),
      },
      add(2, "b"),
      { stored: ["b"] },
    ],
  },
  {
    name: "COMMIT cannot be slipped into a transaction",
    steps: [
      { transaction: [add(1, "a"), { batch: [{ sql: "COMMIT" }], fails: refused }], throws: true },
      { stored: [] },
    ],
  },
  {
    name: "exec runs a script outside any transaction, and one that fails halfway is unknown",
    steps: [
      { exec: "INSERT INTO jobs VALUES (1, 'a;'); INSERT INTO jobs VALUES (2, 'b');", gives: undefined },
      { exec: "VACUUM" },
      { exec: "-- nothing" },
      {
        exec: "DELETE FROM jobs WHERE id = 9; INSERT INTO jobs VALUES (3, 'b')",
        fails: { ...duplicate, outcome: "unknown" },
      },
      { stored: ["a;", "b"] },
    ],
  },
  {
    name: "a script that leaves a transaction open is rolled back",
    steps: [
      { exec: "BEGIN; INSERT INTO jobs VALUES (1, 'a')", fails: refused },
      { exec: "BEGIN; INSERT INTO jobs VALUES (2, 'b'); COMMIT" },
      { stored: ["b"] },
    ],
  },
  {
    name: "migrate applies each name once, and records it",
    steps: [
      { migrate: migrations(1), gives: ["m1"] },
      { migrate: migrations(1, 2, 3), gives: ["m2", "m3"] },
      { migrate: migrations(1, 2, 3), gives: [] },
      { stored: ["m1", "m2", "m3"] },
      {
        all: "SELECT name FROM fairgate_migrations ORDER BY 1",
        gives: ["m1", "m2", "m3"].map((name) => ({ name })),
      },
    ],
  },
  {
    name: "a migration that fails is named, and undoes the whole call",
    needs: ["standard"],
    steps: [
      {
        migrate: [...migrations(1), { name: "broken", sql: "CREATE TABLE" }],
        fails: rolledBack("SQLITE_ERROR", /"broken"/),
      },
      { migrate: [...migrations(1), { name: "m2", sql: "COMMIT" }], fails: refused },
      { migrate: migrations(1, 1), fails: notStarted("FAIRGATE_CONFIG") },
      { migrate: migrations(1), gives: ["m1"] },
    ],
  },
];

const endless =
  "INSERT INTO jobs WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i), 'never' FROM n";
const options = { statementTimeoutMs: 50 };

const sqlite: Case[] = [
  {
    name: "a runaway statement undoes its transaction or its migration",
    needs: ["stops"],
    steps: [
      {
        transaction: [
          add(1, "undone"),
          { run: endless, options, fails: rolledBack("FAIRGATE_STATEMENT_TIMEOUT") },
        ],
        fails: rolledBack("FAIRGATE_STATEMENT_TIMEOUT"),
      },
      {
        migrate: [...migrations(1), { name: "endless", sql: endless }],
        options,
        fails: rolledBack("FAIRGATE_STATEMENT_TIMEOUT"),
      },
      { exec: endless, options, fails: { code: "FAIRGATE_STATEMENT_TIMEOUT", outcome: "unknown" } },
      add(2, "b"),
      { stored: ["b"] },
    ],
  },
  {
    name: "a transaction has counters of its own, and a script that only sets something is refused",
    steps: [
      add(42, "a"),
      {
        transaction: [
          { get: "SELECT last_insert_rowid() AS id", gives: { id: 0 } },
          add(7, "b"),
          { get: "SELECT last_insert_rowid() AS id, changes() AS n", gives: { id: 7, n: 1 } },
        ],
      },
      { exec: "PRAGMA foreign_keys = OFF", fails: unsupported() },
    ],
  },
];

export const scripts = [...anywhere, ...onSqlite(sqlite)];
