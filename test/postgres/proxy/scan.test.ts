import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { expect, test } from "vitest";
import { Pin } from "../../../src/postgres/proxy/sql/effects.js";
import { scan, scanBody } from "../../../src/postgres/proxy/sql/scan.js";

const listens = (sql: string, backslashes = false) => scan(sql, backslashes).pins === Pin.listen;

test.each([
  String.raw`SELECT '\'; LISTEN a; --'`,
  String.raw`SELECT E'\''; LISTEN a`,
  `SELECT E'a'\n${String.raw`'\''`}; LISTEN a`,
  "SELECT $a$ $b$ $a$; LISTEN a",
  "SELECT a$b$; LISTEN a",
  `SELECT 1 AS "it's"; LISTEN a`,
  "/* /* */ ' */ LISTEN a",
  "-- '\rLISTEN a",
  "SELECT 1;/**/LISTEN a",
])("the LISTEN in %j is code", (sql) => {
  expect(listens(sql)).toBe(true);
});

test.each([
  String.raw`SELECT E'\'; LISTEN a; --'`,
  "SELECT 'it''s; LISTEN a'",
  "SELECT $a$ $A$; LISTEN a $a$",
  'SELECT ";LISTEN a"',
  "/* /* */ LISTEN a; */ SELECT 1",
  "CREATE FUNCTION f() RETURNS void LANGUAGE sql AS 'LISTEN a'",
])("the LISTEN in %j is text", (sql) => {
  expect(scan(sql, false).pins & Pin.listen).toBe(0);
});

test("a backslash escapes a quote where standard_conforming_strings is off", () => {
  const sql = String.raw`SELECT '\''; LISTEN a`;
  expect([listens(sql, true), listens(sql, false)]).toEqual([true, false]);
});

test.each([
  "UPDATE t SET a = 1",
  "ALTER ROLE r SET work_mem = 1",
  "SET LOCAL ROLE r; SET TRANSACTION READ ONLY; SET CONSTRAINTS ALL DEFERRED",
  "SELECT set_config($1, f(a, b), true), set_config('a.b' || $2, '', TRUE)",
  "SELECT pg_advisory_xact_lock(1), temp FROM weather",
])("%s costs no question to the server", (sql) => {
  expect(scan(sql, false).touchesSession).toBe(false);
});

test.each([
  ["SELECT count(*) FROM t WHERE a IN (1)", false],
  ["SELECT lastval()", false],
  ["SELECT nextval ('s')", true],
  ['SELECT "f"()', true],
  ["SELECT f/**/()", true],
  ["WITH a AS (SELECT 1) INSERT INTO t TABLE a", true],
  ["CALL p", true],
])("whether %s may advance a sequence: %s", (sql, advances) => {
  expect(scan(sql, false).advances).toBe(advances);
});

test("the short cut for ordinary statements misses nothing that the lexer finds", () => {
  const words =
    "select insert with begin ; ( ) ' set a.b = into temp hold listen set_config pg_advisory_lock pg_temp lastval f count $$ -- \n";
  const sql = fc
    .array(fc.constantFrom(...words.split(" ")), { maxLength: 8 })
    .map((list) => `select ${list.join(" ")}`);
  const property = fc.property(sql, (sql) => {
    const [quick, lexed] = [scan(sql, false), scan(`/**/${sql}`, false)];
    expect(quick.readsSequence).toBe(lexed.readsSequence);
    // No query can hold WITH HOLD.
    expect(quick.touchesSession || sql.includes("with hold")).toBe(
      lexed.touchesSession || sql.includes("with hold"),
    );
  });
  fc.assert(property, { seed: 6, numRuns: 2000 });
});

test.each([
  "a",
  " ",
  "/*",
  "'",
  "E'\\",
  "$a",
  "set_config(",
  "set a.",
  "; ",
  "--\n",
  "'a'\n",
  "do $$",
  "\xa0",
])("a quarter of a megabyte of %j does not stall the scan", (piece) => {
  const sql = piece.repeat(2 ** 18 / piece.length);
  expect(scan(`LISTEN a; ${sql}`, false).pins & Pin.listen).toBe(Pin.listen);
  expect(scan(`SELECT ${sql}`, false).pins & Pin.listen).toBe(0);
});

test.each([
  ["SET ", "a."],
  ["/**/SELECT ", "''"],
  ["/**/SELECT ", "'a'\n"],
  ["/**/SELECT ", "A\xe9"],
])("%j and then megabytes of %j are scanned in a small heap", (start, piece) => {
  const program = `
    import { scan } from "${new URL("../../../dist/postgres/proxy/sql/scan.js", import.meta.url)}";
    const [start, piece] = ${JSON.stringify([start, piece])};
    console.log(scan(start + piece.repeat(2 ** 21) + " a; LISTEN a", false).pins & ${Pin.listen});`;
  const flags = ["--max-old-space-size=40", "--input-type=module", "-e", program];
  expect(Number(execFileSync(process.execPath, flags, { stdio: "pipe" }))).toBe(Pin.listen);
});

test("SQL with too many names to keep pins its client", () => {
  const statements = Array.from({ length: 20_000 }, (_, n) => `SET a.b${n} = 1; DEALLOCATE s${n}`);
  const { sets, deallocates, pins } = scan(statements.join(";"), false);
  expect([sets.size, deallocates.length, pins]).toEqual([10_000, 10_000, Pin.setting]);
});

test.each([
  ["EXECUTE 'SET ROLE ' || r", ["role"], false],
  ["EXECUTE format('SET search_path = %I', s)", ["search_path"], false],
  ["q := 'SET app.x = 1'; EXECUTE q; EXECUTE 'UPDATE t SET a = 1'", ["app.x"], false],
  ["EXECUTE 'SET ' || name || ' = 1'", [], true],
  ["EXECUTE 'SET app.of_' || name || ' = 1'", [], true],
  ["EXECUTE format('SET %I = 1', name); EXECUTE 'UPDATE t SET a = 1'", [], true],
  ["EXECUTE 'UPDATE ' || t || ' SET ' || c || ' = 1'", [], false],
  ["EXECUTE 'SET LOCAL ' || name || ' = 1'", [], false],
  ["IF verb = 'set' THEN EXECUTE 'SELECT 1'; END IF; RAISE 'set % first', name", [], false],
  ["INSERT INTO log VALUES ('SET app.x = 1')", [], false],
])("the body %j sets %j, and whether it computes a name: %s", (body, names, computes) => {
  const { sets, pins } = scanBody(`BEGIN ${body}; END`, []);
  expect([[...sets], pins]).toEqual([names, computes ? Pin.setting : 0]);
});

test("a setting whose name has Unicode escapes pins its client", () => {
  expect(scan(String.raw`SET U&"app.\0078" = 1`, false).pins).toBe(Pin.setting);
});
