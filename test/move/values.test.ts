import fc from "fast-check";
import { expect, test } from "vitest";
import { Digest } from "../../dist/move/compare.js";
import { timeConverter } from "../../dist/move/dates.js";
import { clausesOf } from "../../dist/move/source/clauses.js";
import { canonicalJson, plainDecimal } from "../../dist/move/values.js";

const seeded = { seed: 1, numRuns: 1000 };
const timestamps = (unit?: "seconds" | "milliseconds") =>
  timeConverter(
    { kind: "timestamp" },
    { columns: new Map(unit && [["t.at", unit]]), others: undefined },
    "t.at",
    new Set(),
  );

test("a plain decimal is the same number", () => {
  const isSame = (number: number) => {
    const plain = plainDecimal(String(number))!;
    return Number(plain) === number && /^-?(0|[1-9]\d*)(\.\d*[1-9])?$/.test(plain);
  };
  fc.assert(fc.property(fc.double({ noNaN: true, noDefaultInfinity: true }), isSame), seeded);
});

test("a date is the same instant as text and as a number", () => {
  const dates = fc.date({ min: new Date("0001-01-01Z"), max: new Date("9999-12-31Z"), noInvalidDate: true });
  const check = (date: Date) => {
    const text = timestamps()(date.toISOString());
    expect(new Date(`${text.replace(" ", "T")}Z`)).toEqual(date);
    expect(timestamps("milliseconds")(BigInt(date.getTime()))).toBe(text);
  };
  fc.assert(fc.property(dates, check), seeded);
});

test("a number's unit is taken only where its size leaves no doubt, and a column has one unit", () => {
  const convert = timestamps();
  expect(convert(1700000000123n)).toBe("2023-11-14 22:13:20.123");
  expect(() => convert(1700000000n)).toThrow("looks like seconds");
  for (const doubtful of [20240131n, 2460000.5, -1e9, 5e10, 1.7e15])
    expect(() => timestamps()(doubtful)).toThrow("--epoch");
  expect(timestamps("seconds")(-0.25)).toBe("1969-12-31 23:59:59.75");
});

test("JSON is compared by meaning, with every digit", () => {
  expect(canonicalJson('{"b": 1.50, "a": ["\\u00e9", 1e2]}')).toBe(canonicalJson('{"a":["é",100],"b":1.5}'));
  expect(canonicalJson("12345678901234567890")).not.toBe(canonicalJson("12345678901234567891"));
  expect(canonicalJson('"1"')).not.toBe(canonicalJson("1"));
});

test("the digest ignores the order of rows, and no other change", () => {
  const digestOf = (rows: (string | null)[][]) => {
    const digest = new Digest({ fields: [] } as any, "file");
    for (const row of rows) digest.add(row);
    return digest;
  };
  const field = fc.constantFrom(null, "", "a", "b", "ab", "a\0", "\0", "\uffff", "\uffff\uffff");
  const table = fc.array(fc.tuple(field, field), { minLength: 1, maxLength: 2 });
  const sorted = (rows: unknown[]) =>
    rows
      .map((row) => JSON.stringify(row))
      .sort()
      .join();
  const check = (a: any[], b: any[]) =>
    (digestOf(a).bucketsUnlike(digestOf(b)).length === 0) === (sorted(a) === sorted(b)) &&
    digestOf(a).bucketsUnlike(digestOf(a.toReversed())).length === 0;
  fc.assert(fc.property(table, table, check), seeded);
});

test("keywords in names, strings and comments are not clauses", () => {
  const sql = `CREATE TABLE "a(b" ("check" DECIMAL(1, 2) DEFAULT ',check(' /* collate x, */ REFERENCES p NOT DEFERRABLE,
    [b] TEXT COLLATE "NoCase" CHECK (b COLLATE rtrim IN (1, 2)), FOREIGN KEY (b) REFERENCES p DEFERRABLE INITIALLY DEFERRED)`;
  expect(clausesOf(sql)).toEqual({
    collations: new Map([[1, "nocase"]]),
    checks: [{ name: undefined, sql: "CHECK (b COLLATE rtrim IN (1, 2))" }],
    conflicts: [],
    deferred: [false, true],
  });
});
