import { expect, test } from "vitest";
import { outline } from "../../src/mysql/sql-text.js";
import { Steps } from "../../src/mysql/steps.js";

const split = (script: string, mode = "") => outline(script, mode).map(({ sql }) => sql.trim());

test.each([
  "SELECT ';', \";\", `;`, 'a\\';', 'b'';' # ;\n -- ;\n /* ; */ + 1--1",
  "/*!40101 SET a = 1 */",
  "CREATE TRIGGER t BEFORE INSERT ON a FOR EACH ROW SET NEW.end = IF(NEW.begin, 1, 2)",
  "CREATE TRIGGER t BEFORE INSERT ON a FOR EACH ROW IF (NEW.a) THEN DO 1; ELSEIF 2 THEN IF 3 THEN DO 2; END IF; END IF",
  "CREATE DEFINER = `a`@`%` PROCEDURE p() l: BEGIN DROP TABLE IF EXISTS a; IF 1 THEN BEGIN END; END IF; END l",
  "CREATE PROCEDURE p() BEGIN CASE 1 WHEN 1 THEN IF 2 THEN DO CASE WHEN 1 THEN 2 END; END IF; END CASE; WHILE 0 DO DO 1; END WHILE; END",
  "CREATE FUNCTION f() RETURNS INT RETURN CASE WHEN 1 THEN IF(1, 2, 3) WHEN 2 THEN 4 END",
  "CREATE TABLE event (begin INT, end INT)",
  "BEGIN NOT ATOMIC DO 1; END",
])("%s is one statement", (sql) => {
  expect(split(`;${sql}; DO 9; -- the end`)).toEqual([sql, "DO 9"]);
});

test("DELIMITER works as in the mysql client", () => {
  const script = "DELIMITER $$\nCREATE PROCEDURE p() BEGIN DO '$$'; END$$\ndelimiter ;\nDO 1; DO 2";
  expect(split(script)).toEqual(["CREATE PROCEDURE p() BEGIN DO '$$'; END", "DO 1", "DO 2"]);
});

test("a backslash escapes only where the server's mode says so", () => {
  expect(split("DO 'a\\'; DO 'b'", "NO_BACKSLASH_ESCAPES")).toHaveLength(2);
  expect(split('DO "a\\"; DO "b"', "ANSI_QUOTES")).toHaveLength(2);
});

test("$n is a parameter only where it stands alone", () => {
  expect(outline("SELECT $2, a$1, t.$1, '$1', `$1`, $10 /* $3 ? */, $2", "")).toMatchObject([
    { sql: "SELECT ?, a$1, t.$1, '$1', `$1`, ? /* $3 ? */, ?", marks: [2, 10, 2] },
  ]);
});

test("on TiDB, concurrent reads FOR UPDATE", () => {
  const steps = new Steps({ flavor: "tidb", name: "", readOnly: false, sqlMode: "", maxPacketBytes: 999 });
  const sent = (sql: string) => steps.one(sql, [], 1, "read").sql;
  expect(sent("SELECT a FROM t; -- why")).toBe("SELECT a FROM t FOR UPDATE");
  expect(sent("SELECT a FROM t FOR UPDATE NOWAIT")).toBe("SELECT a FROM t FOR UPDATE NOWAIT");
  expect(sent("SELECT a FROM t LOCK IN SHARE MODE")).toBe("SELECT a FROM t FOR UPDATE");
  expect(() => sent("WITH a AS (SELECT 1) DELETE FROM t")).toThrow("only read");
  expect(sent("SHOW TABLES")).toBe("SHOW TABLES");
});
