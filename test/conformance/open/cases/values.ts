import { type Case, insert, notStarted, onSqlite, rolledBack, type Step } from "../case.js";

export const exact: [what: string, type: string, value: unknown][] = [
  ["null", "TEXT", null],
  ["an empty string", "TEXT", ""],
  ["awkward text", "TEXT", "\uFEFF'\"\\; -- \u2028 é 😀\n"],
  ["the largest safe integer", "BIGINT", Number.MAX_SAFE_INTEGER],
  ["an integer past 2^53", "BIGINT", 2n ** 53n + 1n],
  ["the largest integer", "BIGINT", 2n ** 63n - 1n],
  ["the smallest integer", "BIGINT", -(2n ** 63n)],
  ["a fraction", "DOUBLE PRECISION", 0.1 + 0.2],
  ["a huge number", "DOUBLE PRECISION", 1e300],
  ["a tiny number", "DOUBLE PRECISION", 5e-324],
  ["infinity", "DOUBLE PRECISION", -Infinity],
  ["no bytes", "BYTEA", Buffer.alloc(0)],
  ["a view into bytes", "BYTEA", Buffer.from([9, 0, 255, 128, 9]).subarray(1, 4)],
];

const wrong: [what: string, call: Step][] = [
  ["NaN", { run: insert, params: [NaN, "a"] }],
  ["half of a surrogate pair", { run: insert, params: [1, "\uD83D"] }],
  ["a value in place of the list", { get: "SELECT $1", params: "a" }],
  ["SQL that is no string", { run: 1 }],
  ["a NUL in the SQL", { run: "DELETE FROM jobs\0 WHERE id = 1" }],
  ["a batch that is no list", { batch: { sql: "SELECT 1" } }],
  ["a batch of strings", { batch: ["SELECT 1"] }],
  ["a misspelt expectChanges", { batch: [{ sql: insert, params: [1, "a"], expectedChanges: 0 }] }],
  ["a negative expectChanges", { batch: [{ sql: insert, params: [1, "a"], expectChanges: -1 }] }],
  ["a script that is no string", { exec: ["SELECT 1"] }],
  ["a migration without a name", { migrate: [{ sql: "SELECT 1" }] }],
];

const anywhere: Case[] = [
  ...exact.map(([what, type, value]) => ({
    name: `${what} comes back exactly`,
    needs: ["standard" as const],
    steps: [
      { run: `CREATE TABLE extra (value ${type})` },
      { get: "INSERT INTO extra VALUES ($1) RETURNING value", params: [value], gives: { value } },
      { all: "SELECT value FROM extra", gives: [{ value }] },
      { batch: [{ sql: "SELECT value FROM extra" }], gives: [{ rows: [{ value }] }] },
    ],
  })),
  {
    name: "a transaction gives every value exactly",
    needs: ["standard"],
    steps: exact.flatMap(([, type, value]) => [
      { exec: `DROP TABLE IF EXISTS extra; CREATE TABLE extra (value ${type})` },
      {
        transaction: [
          { run: "INSERT INTO extra VALUES ($1)", params: [value] },
          { get: "SELECT value FROM extra", gives: { value } },
        ],
      },
    ]),
  },
  {
    name: "$2 is the second value wherever it stands, and however often",
    steps: [
      { run: "INSERT INTO jobs (name, id) VALUES ($2 || '$1' || $2, $1) -- $3", params: [7, "x"] },
      { get: "SELECT id FROM jobs WHERE name = $2 AND id = $1", params: [7, "x$1x"], gives: { id: 7 } },
    ],
  },
  ...wrong.map(([what, call]) => ({
    name: `${what} is a TypeError`,
    steps: [{ ...call, fails: notStarted("TypeError") }, { stored: [] }],
  })),
];

const styles: [marks: string, params: unknown][] = [
  ["?, ?", [1, 2]],
  ["?,?2", [1, 2]],
  ["?2, ?1", [2, 1]],
  ["$2, $1", [2, 1]],
  [":a, @b", { a: 1, "@b": 2, unused: 3 }],
];
const mismatches: [marks: string, params: unknown][] = [
  ["?, ?", [1]],
  ["?, ?", [1, 2, 3]],
  ["?, ?", { a: 1 }],
  ["?, :a", [1, 2]],
  [":a, :b", { a: 1 }],
  ["$0, $1", [1]],
  [":a, @a", { ":a": 1, "@a": 2 }],
];
const many = Array.from({ length: 2500 }, (_, index) => index);

const sqlite: Case[] = [
  {
    name: "each value has its storage class",
    steps: [
      ...[
        [1, "integer"],
        [true, "integer"],
        [5n, "integer"],
        [1.5, "real"],
        ["1", "text"],
        [Buffer.alloc(0), "blob"],
      ].flatMap(([value, type]) => [
        { get: "SELECT typeof(?) AS type", params: [value], gives: { type } },
        { batch: [{ sql: "SELECT typeof(?) AS type", params: [value] }], gives: [{ rows: [{ type }] }] },
      ]),
      { get: "REPLACE INTO jobs VALUES (1, ?) RETURNING name", params: ["a\0b"], gives: { name: "a\0b" } },
    ],
  },
  {
    name: "text that is not UTF-8 comes back with a replacement character",
    steps: [
      {
        get: "INSERT INTO jobs VALUES (1, CAST(x'61ff' AS TEXT)) RETURNING name",
        gives: { name: "a\uFFFD" },
      },
      { get: "SELECT name FROM jobs", gives: { name: "a\uFFFD" } },
    ],
  },
  {
    name: "of two columns with one name, the later is given",
    steps: [
      { get: "SELECT 1 AS a, 2 AS a", gives: { a: 2 } },
      { get: "INSERT INTO jobs VALUES (1, 'b') RETURNING id AS a, name AS a", gives: { a: "b" } },
    ],
  },
  {
    name: "every style of parameter binds, in reads and writes alike",
    steps: styles.flatMap(([marks, params]) => [
      { get: `VALUES (${marks})`, params, gives: { column1: 1, column2: 2 } },
      { get: `REPLACE INTO jobs VALUES (${marks}) RETURNING *`, params, gives: { id: 1, name: "2" } },
    ]),
  },
  {
    name: "a long list binds each of its values",
    steps: [
      { run: "INSERT INTO jobs VALUES (0, 'a'), (1001, 'b'), (2499, 'c'), (2500, 'd')" },
      { run: `DELETE FROM jobs WHERE id IN (${many.map(() => "?").join(", ")})`, params: many },
      { stored: ["d"] },
    ],
  },
  {
    name: "parameters that do not fit the statement are a TypeError, unless the statement is wrong itself",
    steps: [
      ...mismatches.flatMap(([marks, params]) => [
        { get: `VALUES (${marks})`, params, fails: notStarted("TypeError") },
        { run: `INSERT INTO jobs VALUES (${marks})`, params, fails: rolledBack("TypeError") },
      ]),
      { run: "INSERT INTO missing VALUES (?)", fails: rolledBack("SQLITE_ERROR") },
      { get: "SELECT ? FROM missing", fails: notStarted("SQLITE_ERROR") },
    ],
  },
  {
    name: "what SQLite would store as something else, or would not run, is a TypeError",
    steps: [
      ...[2n ** 63n, {}, ["i", "1"]].map((value) => ({ run: insert, params: [1, value] })),
      ...["", "-- nothing", "SELECT 1; SELECT 2"].map((run) => ({ run })),
    ].map((call) => ({ ...call, fails: notStarted("TypeError") })),
  },
];

export const values = [...anywhere, ...onSqlite(sqlite)];
