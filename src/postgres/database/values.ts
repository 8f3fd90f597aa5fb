/** Values between a caller and PostgreSQL. The table of types is in docs/postgres.md. */
import { types } from "node:util";
import pg from "pg";
import { integerOf, isPlainObject } from "../../pool/database/values.js";

/** The server gives an untyped parameter the type that its place asks for, as it does a quoted literal. */
const oid = { untyped: 0, bool: 16, bytea: 17, int8: 20, int4: 23, int8Array: 1016 } as const;

export interface Binding {
  readonly types: readonly number[];
  readonly values: readonly (string | Buffer | null)[];
}

/** Copies a caller's parameters. Throws a TypeError for whatever would be stored as something else. */
export function bind(params: readonly unknown[]): Binding {
  return {
    types: Array.from(params, typeOf),
    values: Array.from(params, (value, index) => {
      if (value === null) return null;
      return types.isUint8Array(value) ? Buffer.from(value) : textOf(value, index + 1);
    }),
  };
}

function typeOf(value: unknown): number {
  if (typeof value === "boolean") return oid.bool;
  if (typeof value === "bigint") return BigInt.asIntN(64, value) === value ? oid.int8 : oid.untyped;
  if (typeof value !== "number") return types.isUint8Array(value) ? oid.bytea : oid.untyped;
  // A fraction stays untyped, so that an integer column refuses it and does not round it.
  if (!Number.isSafeInteger(value) || Object.is(value, -0)) return oid.untyped;
  return (value | 0) === value ? oid.int4 : oid.int8;
}

function textOf(value: unknown, position: number): string {
  const unbindable = (what: string): TypeError => new TypeError(`Parameter ${position} is ${what}.`);
  switch (typeof value) {
    case "string":
      if (value.isWellFormed()) return value;
      throw unbindable("a string with half of a surrogate pair, which UTF-8 cannot hold");
    case "number":
      if (Number.isNaN(value)) throw unbindable('NaN. If that is meant, pass "NaN"');
      if (Object.is(value, -0)) return "-0";
      // String() would end a large integer in zeros that it does not have.
      return Number.isInteger(value) && Math.abs(value) <= 2 ** 63 ? value.toFixed(0) : String(value);
    case "bigint":
    case "boolean":
      return String(value);
    case "undefined":
      throw unbindable("undefined. Pass null for NULL");
    default:
      if (Array.isArray(value)) return arrayText(value, position);
      if (types.isUint8Array(value)) return `\\x${Buffer.from(value).toString("hex")}`;
      if (types.isDate(value) && !Number.isNaN(value.getTime())) return value.toISOString();
      if (isPlainObject(value)) return JSON.stringify(value);
      throw unbindable(
        "not a string, a number, a bigint, a boolean, bytes, a valid Date, an array or a plain object",
      );
  }
}

function arrayText(items: readonly unknown[], position: number): string {
  const elements = Array.from(items, (item) => {
    if (item === null) return "NULL";
    const text = textOf(item, position);
    return Array.isArray(item) ? text : `"${text.replace(/["\\]/g, "\\$&")}"`;
  });
  return `{${elements.join(",")}}`;
}

export type Parser = (text: string) => unknown;

const stockParser = pg.types.getTypeParser as (type: number) => Parser;

function integers(item: unknown): unknown {
  return Array.isArray(item) ? item.map(integers) : typeof item === "string" ? integerOf(item) : item;
}

/** pg's parsers, but that a BIGINT is a number wherever a number holds it exactly, as on SQLite. */
export function parserFor(type: number): Parser {
  if (type === oid.int8) return integerOf;
  const parse = stockParser(type);
  return type === oid.int8Array ? (text) => integers(parse(text)) : parse;
}
