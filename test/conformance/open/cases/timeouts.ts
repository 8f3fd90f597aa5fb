import { add, type Case, notStarted, onSqlite, rolledBack } from "../case.js";

const endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";
const runaway = `${endless} INSERT INTO jobs (id, name) SELECT max(i), 'never' FROM n`;
const stopped = rolledBack("FAIRGATE_STATEMENT_TIMEOUT", /statementTimeoutMs/);
const briefly = { acquireTimeoutMs: 30 };

const anywhere: Case[] = [
  {
    name: "a runaway statement is stopped at the handle's statement timeout, and undoes its batch",
    needs: ["stops"],
    options: { statementTimeoutMs: 50 },
    steps: [
      { run: runaway, fails: stopped },
      { batch: [{ sql: "INSERT INTO jobs VALUES (1, 'undone')" }, { sql: runaway }], fails: stopped },
      { ...add(1, "a"), options: { statementTimeoutMs: 0 } },
      { stored: ["a"] },
    ],
  },
];

const sqlite: Case[] = [
  {
    name: "a call's statement timeout stops a change of schema too, and is for that call alone",
    needs: ["stops"],
    steps: [
      {
        run: `CREATE TABLE extra AS ${endless} SELECT max(i) FROM n`,
        options: { statementTimeoutMs: 20 },
        fails: stopped,
      },
      {
        get: `${endless} INSERT INTO jobs SELECT count(*), 'a' FROM (SELECT i FROM n LIMIT 300000) RETURNING id`,
        gives: { id: 300_000 },
      },
    ],
  },
  ...(["gated", "outside"] as const).map((rival) => {
    const fails = notStarted("FAIRGATE_ACQUIRE_TIMEOUT", /^Waited .*raise acquireTimeoutMs/);
    return {
      name: `behind a holder that is ${rival}, a write gives up, and a read does not wait`,
      steps: [
        { rival },
        { ...add(1, "late"), options: briefly, fails },
        { batch: [{ sql: "INSERT INTO jobs VALUES (2, 'late')" }], options: briefly, fails },
        { run: "VACUUM", options: briefly, fails },
        { all: "SELECT * FROM jobs", options: briefly, gives: [] },
        { rival: "commits" as const },
        add(3, "c"),
        { stored: ["c"] },
      ],
    };
  }),
  ...(["gated", "outside"] as const).map((rival): Case => ({
    name: `a timeout names a holder that is ${rival}`,
    needs: ["queue"],
    steps: [
      { rival },
      {
        ...add(1, "late"),
        options: briefly,
        fails: notStarted("FAIRGATE_ACQUIRE_TIMEOUT", /pid \d+ \(node/),
      },
    ],
  })),
  {
    name: "handles are served in the order in which they asked, past one that gives up",
    needs: ["queue"],
    steps: [
      ...["second", "third"].map((open) => ({ open })),
      { rival: "gated" },
      { run: "INSERT INTO jobs (name) VALUES ('first')", options: { acquireTimeoutMs: 0 }, waitsAs: 1 },
      { on: "second", run: "INSERT INTO jobs (name) VALUES ('second')", waitsAs: 2 },
      { on: "third", ...add(9, "late"), options: briefly, fails: notStarted("FAIRGATE_ACQUIRE_TIMEOUT") },
      { on: "third", run: "INSERT INTO jobs (name) VALUES ('third')", waitsAs: 3 },
      { rival: "commits" },
      { stored: ["first", "second", "third"] },
    ],
  },
  {
    name: "the wait for a turn is no part of the statement's time",
    needs: ["queue", "stops"],
    steps: [
      { rival: "gated" },
      { run: "VACUUM", options: { statementTimeoutMs: 400 }, waitsAs: 1 },
      { open: "other" },
      {
        on: "other",
        ...add(1, "late"),
        options: { acquireTimeoutMs: 450 },
        fails: notStarted("FAIRGATE_ACQUIRE_TIMEOUT"),
      },
      { rival: "commits" },
    ],
  },
];

export const timeouts = [...anywhere, ...onSqlite(sqlite)];
