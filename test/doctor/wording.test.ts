import { expect, test } from "vitest";
import { churn } from "../../src/doctor/churn.js";
import { hideLiterals } from "../../src/mysql/sql-text.js";
import { statement, tally } from "../../src/doctor/wording.js";

test.each([
  ["ALTER ROLE a PASSWORD 'hunter2' VALID", "ALTER ROLE a PASSWORD …"],
  ["CREATE USER a IDENTIFIED BY 'hunter2'", "CREATE USER a IDENTIFIED …"],
  ["SELECT dblink('host=b password=hunter2')", "SELECT dblink('…')"],
  ["SELECT 1 /* postgres://a:hunter2@b */", "SELECT 1 /* postgres:// …"],
  ['ALTER ROLE a PASSWORD "hunter2"', "ALTER ROLE a PASSWORD …"],
  ["INSERT INTO u (id, password) VALUES (7, 'hunter2')", "INSERT INTO u (id, password) VALUES (7, '…')"],
  ["SELECT /* it's */ crypt($$hunter2$$, E'\\'hunter2", "SELECT /* it's */ crypt('…', '…'"],
  ["UPDATE users SET password = $1 WHERE id = 7", "UPDATE users SET password = $1 WHERE id = 7"],
])("the statement %s shows no password", (sql, shown) => {
  expect(statement(sql)).toBe(shown);
});

test.each([
  ['UPDATE u SET token = "hunter2" WHERE id = 7', "UPDATE u SET token = '…' WHERE id = 7"],
  ["SELECT 'it\\'s hunter2', 'a''hunter2', 'hunter2\\", "SELECT '…', '…', '…'"],
  ["SELECT `it's`, /* it's */ 'hunter2' # it's\n, 'hunter2'", "SELECT `it's`, /* it's */ '…' # it's , '…'"],
  ["SELECT /*!50000 'hunter2' */ 1--'hunter2'", "SELECT /*!50000 '…' */ 1--'…'"],
])("MySQL's statement %j shows no literal", (sql, shown) => {
  expect(statement(sql, hideLiterals)).toBe(shown);
});

test("a tally gives the five largest, and counts the rest", () => {
  expect(tally("user", [..."abcdefgbb", ""], String)).toEqual([
    "By user: b 3, a 1, c 1, d 1, e 1, and 3 more",
  ]);
});

test("a pool that fills, drains or renews a large fleet is no churn", () => {
  const spanMs = 1000;
  expect(churn({ opened: 50, openBefore: 0, openAfter: 50, spanMs })).toBeUndefined();
  expect(churn({ opened: 0, openBefore: 50, openAfter: 0, spanMs })).toBeUndefined();
  expect(churn({ opened: 20, openBefore: 5000, openAfter: 5000, spanMs })).toBeUndefined();
  expect(churn({ opened: 20, openBefore: 5, openAfter: 5, spanMs })?.id).toBe("connection-churn");
});
