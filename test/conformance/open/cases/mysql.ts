/** What MySQL, MariaDB and TiDB all promise, in SQL that all three take. */
import { add, type Case, insert, notStarted, rolledBack, type Step, unsupported } from "../case.js";
import { exact } from "./values.js";

const none = { changes: 0, lastInsertRowid: undefined };
const duplicate = rolledBack("ER_DUP_ENTRY");
const values = [
  ...exact.filter(([what]) => what !== "infinity"),
  ["the largest unsigned integer", "BIGINT UNSIGNED", 2n ** 64n - 1n],
  ["an even integer past 2^53", "BIGINT", 2n ** 53n + 2n],
  ["a date", "DATETIME(3)", new Date("2031-03-30T01:30:00.123Z")],
  ["an object", "JSON", { a: [1, "é"] }],
] as const;
const row = (id: number) => ({ name: `m${id}`, sql: `INSERT INTO jobs VALUES (${id}, 'm${id}')` });
const halfway = (first: string, last: string) => ({
  name: "halfway",
  sql: `${first}; CREATE TABLE extra (a INT); ${last}`,
});

const cases: Case[] = [
  ...values.map(([what, type, value]) => ({
    name: `${what} comes back exactly, in both protocols`,
    steps: [
      { run: `CREATE TABLE extra (value ${type.replace("BYTEA", "BLOB")})` },
      { transaction: [{ run: "INSERT INTO extra VALUES ($1)", params: [value] }] },
      { all: "SELECT value FROM extra", gives: [{ value }] },
      { batch: [{ sql: "SELECT value FROM extra LIMIT ?", params: [1] }], gives: [{ rows: [{ value }] }] },
    ],
  })),
  {
    name: "an integer parameter is no fraction",
    steps: [
      { run: "CREATE TABLE extra (n BIGINT, t TEXT)" },
      { run: "INSERT INTO extra VALUES (?, ?)", params: [2n ** 60n, 1.7e15] },
      { run: "UPDATE extra SET n = n + ?", params: [1] },
      { run: "UPDATE extra SET n = ? + n", params: [1] },
      { run: "UPDATE extra SET n = GREATEST(?, n)", params: [1] },
      {
        get: "SELECT * FROM extra WHERE n > ?",
        params: [1],
        gives: { n: 2n ** 60n + 2n, t: "1700000000000000" },
      },
    ],
  },
  {
    name: "run counts the rows that it matches, and gives the id that it made",
    steps: [
      { run: "CREATE TABLE extra (id BIGINT AUTO_INCREMENT PRIMARY KEY, a INT)", gives: none },
      { run: "INSERT INTO extra (a) VALUES (?)", params: [1], gives: { changes: 1, lastInsertRowid: 1 } },
      { run: "INSERT INTO extra VALUES (9007199254740993, 2)", gives: { lastInsertRowid: 2n ** 53n + 1n } },
      { run: "UPDATE extra SET a = a", gives: { changes: 2, lastInsertRowid: undefined } },
      { run: "DELETE FROM extra WHERE id = 9", gives: none },
      { run: "ALTER TABLE extra MODIFY a TEXT", gives: none },
      { ...add(1, "a"), gives: { changes: 1, lastInsertRowid: undefined } },
    ],
  },
  {
    name: "get, all and batch give rows for reads, and none for writes",
    steps: [
      { get: "SELECT * FROM jobs", gives: undefined },
      { all: insert, params: [1, "a"], gives: [] },
      { batch: [], gives: [] },
      {
        batch: [
          { sql: insert, params: [2, "b"], expectChanges: 1 },
          { sql: "SELECT count(*) AS n FROM jobs;" },
        ],
        gives: [
          { changes: 1, rows: [] },
          { changes: 0, rows: [{ n: 2 }] },
        ],
      },
      { run: "WITH a AS (SELECT 1) SELECT * FROM a", gives: none },
      { get: "SELECT * FROM jobs ORDER BY id DESC", gives: { id: 2, name: "b" } },
      { get: "SELECT count(*) AS a, '5' AS a FROM jobs", gives: { a: "5" } },
    ],
  },
  {
    name: "parameters that do not fit, and values that MySQL would change, are a TypeError",
    steps: [
      { get: "SELECT ?, $1", params: [1] },
      { get: "SELECT ?, ?", params: [1] },
      { get: "SELECT $2", params: [1] },
      { get: "SELECT :a", params: { a: 1 } },
      { get: "SELECT ?", params: [Infinity] },
      { get: "SELECT 1 IN (?)", params: [[1, 2]] },
      { get: "SELECT 1; SELECT 2" },
    ].map((call) => ({ ...call, fails: notStarted("TypeError") })),
  },
  {
    name: "what would commit a transaction or a batch is refused before it is sent",
    steps: [
      ...[
        "CREATE TABLE extra (a INT)",
        "/*!40101 TRUNCATE jobs */",
        "LOCK TABLES jobs WRITE",
        "SET autocommit = 1",
      ].flatMap((sql): Step[] => [
        { transaction: [add(1, "a"), { run: sql, fails: unsupported() }], throws: true },
        { batch: [{ sql: insert, params: [1, "a"] }, { sql }], fails: unsupported() },
      ]),
      { stored: [] },
    ],
  },
  {
    name: "no call leaves a setting for the next",
    steps: [
      { run: "SET foreign_key_checks = 0", fails: unsupported() },
      { get: "SELECT LAST_INSERT_ID()", fails: unsupported(/lastInsertRowid/) },
      ...["SELECT @a", "SELECT FOUND_ROWS()", "SHOW WARNINGS", "SELECT GET_LOCK('a', 1)"].map((get) => ({
        get,
        fails: unsupported(/transaction/),
      })),
      { get: "SELECT (@a := 1) IS NULL AS unset", gives: { unset: 0 } },
      { transaction: [{ get: "SELECT @a IS NULL AS unset", gives: { unset: 1 } }] },
      ...[
        { exec: "/*!40014 SET foreign_key_checks = 0 */;" },
        { transaction: [{ run: "SET foreign_key_checks = 0" }] },
      ].flatMap((call) => [call, { get: "SELECT @@foreign_key_checks + 0 AS n", gives: { n: 1 } }]),
    ],
  },
  {
    name: "a failed statement leaves its transaction open, and a failed batch in it undoes only itself",
    steps: [
      {
        transaction: [
          add(1, "a"),
          { ...add(2, "a"), fails: duplicate },
          { batch: [3, 4].map((id) => ({ sql: insert, params: [id, "b"] })), fails: duplicate },
          add(5, "c"),
          { stored: [] },
        ],
      },
      { stored: ["a", "c"] },
    ],
  },
  {
    name: "a read that hides its KILL still times out",
    steps: [
      {
        get: "SELECT SLEEP(60)",
        options: { statementTimeoutMs: 30 },
        fails: rolledBack("FAIRGATE_STATEMENT_TIMEOUT"),
      },
    ],
  },
  {
    name: "migrations that only change rows are undone together",
    steps: [
      {
        migrate: [row(1), { name: "broken", sql: "INSERT INTO" }],
        fails: rolledBack("ER_PARSE_ERROR", /"broken"/),
      },
      { migrate: [row(1), { name: "m2", sql: "COMMIT" }], fails: unsupported(/"m2"/) },
      { migrate: [row(1), row(1)], fails: notStarted("FAIRGATE_CONFIG") },
      { stored: [] },
      { migrate: [row(1), { ...row(2), name: "M1" }], gives: ["m1", "M1"] },
    ],
  },
  {
    name: "a migration that fails past a change of schema carries on from there",
    steps: [
      {
        migrate: [row(1), halfway(row(2).sql, "ALTER TABLE extra ADD")],
        fails: { code: "ER_PARSE_ERROR", outcome: "unknown", message: /"halfway", statement 3 of 3/ },
      },
      { migrate: [row(1), halfway(row(3).sql, "DO 0")], fails: notStarted("FAIRGATE_CONFIG", /edited/) },
      { migrate: [row(1), halfway(row(2).sql, "ALTER TABLE extra ADD b INT")], gives: ["halfway"] },
      { all: "SELECT b FROM extra", gives: [] },
      { all: "SELECT * FROM fairgate_migration_progress", gives: [] },
      { stored: ["m1", "m2"] },
    ],
  },
  {
    name: "a migration does not carry on without the id that an earlier statement made",
    steps: [
      {
        migrate: [halfway(row(1).sql, "INSERT INTO")],
        fails: { code: "ER_PARSE_ERROR", outcome: "unknown" },
      },
      {
        migrate: [halfway(row(1).sql, "INSERT INTO extra VALUES (LAST_INSERT_ID())")],
        fails: notStarted("FAIRGATE_CONFIG", /session/),
      },
    ],
  },
];

export const mysql = cases.map((each): Case => ({ ...each, needs: ["mysql"] }));
