/**
 * Each value has one spelling, which both servers read, and to which their answers are brought for comparison:
 * numbers in decimal, booleans as 1 and 0, blobs in hex, and times as `2024-01-31 12:00:00.5` in UTC.
 */
import { type Epochs, timeConverter } from "./dates.js";
import { type Type, Unfit } from "./model.js";
import type { Value } from "./source/snapshot.js";

export interface Rules {
  readonly dialect: "postgres" | "mysql";
  readonly epochs: Epochs;
  readonly notes: Set<string>;
}

export type Converter = (value: NonNullable<Value>) => string;

/** In hex or escaped, a value must still fit in one of V8's strings. */
const maxValueLength = 200 * 2 ** 20;

/** The converter throws Unfit for a value that would not arrive exactly. `label` names the column in notes. */
export function converterFor(type: Type, rules: Rules, label: string): Converter {
  switch (type.kind) {
    case "integer":
    case "microseconds":
      return (value) => integer(value, type);
    case "float":
      return (value) => float(value, type, rules);
    case "decimal":
      return (value) => decimal(value, type);
    case "boolean":
      return boolean;
    case "text":
      return (value) => text(value, type, rules);
    case "blob":
      return (value) => blob(value, type);
    case "json":
      return (value) => json(text(value, type, rules), type, rules);
    case "uuid":
      return uuid;
    case "date":
    case "time":
    case "timestamp":
      return timeConverter(type, rules.epochs, label, rules.notes);
  }
}

function integer(value: Value, { range, strict }: Type): string {
  let whole: bigint;
  if (typeof value === "bigint") whole = value;
  else if (typeof value === "number" && Number.isSafeInteger(value)) whole = BigInt(value);
  else if (typeof value === "string" && !strict && /^(0|-?[1-9]\d{0,17})$/.test(value)) whole = BigInt(value);
  else throw new Unfit("is not an integer");
  if (range && (whole < range[0] || whole > range[1]))
    throw new Unfit(`is outside the column's range, ${range.join(" to ")}`);
  return whole.toString();
}

export function floatText(value: number): string {
  return Object.is(value, -0) ? "-0" : String(value);
}

function float(value: Value, { single }: Type, { dialect }: Rules): string {
  if (typeof value !== "number" && typeof value !== "bigint") throw new Unfit("is not a number");
  const number = Number(value);
  if (typeof value === "bigint" && BigInt(number) !== value)
    throw new Unfit("has more digits than a floating-point number holds");
  if (dialect === "mysql" && !Number.isFinite(number))
    throw new Unfit("is a number that MySQL does not have");
  if (single && Math.fround(number) !== number)
    throw new Unfit(`would become ${Math.fround(number)}. Give the server's column double precision`);
  return floatText(number);
}

/** With no exponent and no spare zeros. Undefined for what is not a number. */
export function plainDecimal(number: string): string | undefined {
  const match = /^(-?)(\d+)(?:\.(\d*))?(?:e([+-]?\d{1,4}))?$/i.exec(number);
  if (!match) return undefined;
  const [, sign = "", whole = "", fraction = "", exponent = "0"] = match;
  const point = whole.length + Number(exponent);
  const digits = "0".repeat(Math.max(0, -point)) + (whole + fraction).padEnd(point, "0");
  const before = digits.slice(0, Math.max(0, point)).replace(/^0+/, "") || "0";
  let end = digits.length;
  while (digits[end - 1] === "0") end--;
  const after = digits.slice(Math.max(0, point), end);
  if (after === "") return before === "0" ? "0" : sign + before;
  return `${sign}${before}.${after}`;
}

function decimal(value: Value, { precision, scale = 0 }: Type): string {
  const plain = typeof value === "object" ? undefined : plainDecimal(String(value));
  if (plain === undefined) throw new Unfit("is not a decimal number");
  const [whole = "", fraction = ""] = plain.replace(/^-?0?/, "").split(".");
  if (precision !== undefined && (fraction.length > scale || whole.length > precision - scale))
    throw new Unfit(`does not fit in DECIMAL(${precision}, ${scale})`);
  return plain;
}

function boolean(value: Value): string {
  if (value === 1n) return "1";
  if (value === 0n) return "0";
  const word = typeof value === "object" ? "" : String(value);
  if (word === "1" || word === "0") return word;
  // Rails wrote t and f until version 6.
  if (/^t(rue)?$/i.test(word)) return "1";
  if (/^f(alse)?$/i.test(word)) return "0";
  throw new Unfit("is neither true nor false");
}

function text(value: Value, { strict, length }: Type, { dialect }: Rules): string {
  if (typeof value === "object") throw new Unfit("is a blob, in a column of text");
  if (typeof value !== "string" && strict) throw new Unfit("is a number, in a column of text");
  // SQLite writes a whole REAL as 1.0.
  const string = typeof value === "number" && Number.isSafeInteger(value) ? value.toFixed(1) : String(value);
  if (string.length > maxValueLength) throw new Unfit("is longer than the 200 MiB that a move carries");
  if (dialect === "postgres" && string.includes("\0"))
    throw new Unfit("has a NUL character, which PostgreSQL's text cannot hold");
  if (
    length !== undefined &&
    string.length > length &&
    (string.length > 2 * length || Array.from(string).length > length)
  )
    throw new Unfit(`is longer than the ${length} characters that the column holds on the server`);
  return string;
}

function blob(value: Value, { strict, length = maxValueLength }: Type): string {
  const bytes = typeof value === "string" && !strict ? Buffer.from(value) : value;
  if (!Buffer.isBuffer(bytes)) throw new Unfit("is not a blob");
  const limit = Math.min(length, maxValueLength);
  if (bytes.length > limit)
    throw new Unfit(`is longer than the ${limit} bytes that can be moved to the column`);
  return bytes.toString("hex");
}

const jsonStrings = /"[^"\\]*(?:\\.[^"\\]*)*"/g;
const jsonScalars = new RegExp(String.raw`${jsonStrings.source}|-?\d[\d.eE+-]*`, "g");

function keysIn(document: unknown): number {
  let keys = 0;
  const values = [document];
  for (const value of values) {
    if (typeof value !== "object" || value === null) continue;
    const members = Object.values(value);
    if (!Array.isArray(value)) keys += members.length;
    for (const member of members) values.push(member);
  }
  return keys;
}

function json(string: string, { parsed }: Type, { dialect }: Rules): string {
  let value: unknown;
  try {
    value = JSON.parse(string);
  } catch {
    throw new Unfit("is not JSON");
  }
  // SQLite reads the first of the two, and the server keeps only the last.
  if (parsed && string.replace(jsonStrings, "").split(":").length - 1 !== keysIn(value))
    throw new Unfit("has one key twice in an object, and the server would drop a value");
  if (parsed && dialect === "postgres" && string.replaceAll("\\\\", "").includes("\\u0000"))
    throw new Unfit("has a NUL character, which PostgreSQL's jsonb cannot hold");
  return string;
}

/** One spelling for all JSON texts that mean the same. Numbers keep every digit. */
export function canonicalJson(string: string): string {
  const tagged = string.replace(jsonScalars, (token) =>
    token.startsWith('"') ? `"s${token.slice(1)}` : `"n${plainDecimal(token) ?? token}"`,
  );
  return JSON.stringify(JSON.parse(tagged), (_, value: unknown) =>
    typeof value === "object" && value !== null && !Array.isArray(value)
      ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
      : value,
  );
}

function uuid(value: Value): string {
  const digits = Buffer.isBuffer(value) ? value.toString("hex") : String(value).replaceAll("-", "");
  if (!/^[\da-f]{32}$/i.test(digits)) throw new Unfit("is not a UUID");
  return digits.toLowerCase().replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}
