/** Values between a caller, the wire and better-sqlite3. The table of types is in docs/sqlite.md. */
import { printable } from "../../core/text.js";
import { tooLarge } from "./failures.js";
import { maxFrameBytes } from "./frames.js";
import type { WireParams, WireValue } from "./messages.js";

export type SqliteValue = null | string | number | bigint | Buffer;

/** A caller's parameters. Throws a TypeError for whatever would be stored as something else. */
export function encodeParams(params: unknown): WireParams {
  if (params === undefined) return [];
  if (Array.isArray(params)) {
    const encoded: WireValue[] = [];
    for (let index = 0; index < params.length; index++) encoded.push(encodeParam(params[index], index + 1));
    return encoded;
  }
  if (Object.prototype.toString.call(params) !== "[object Object]") {
    throw new TypeError("Parameters go in an array, as in run(sql, [value]), or in an object by name.");
  }
  return Object.fromEntries(
    Object.entries(params as object).map(([name, value]) => [name, encodeParam(value, name)]),
  );
}

function encodeParam(value: unknown, name: string | number): WireValue {
  switch (typeof value) {
    case "string":
      if (value.isWellFormed()) return value;
      throw unbindable(name, "a string with half of a surrogate pair, which UTF-8 cannot hold");
    case "number":
      if (Number.isNaN(value)) throw unbindable(name, "NaN, which SQLite would store as NULL");
      return Number.isFinite(value) && !Object.is(value, -0) ? value : taggedReal(value);
    case "bigint":
      if (BigInt.asIntN(64, value) === value) return ["i", value.toString()];
      throw unbindable(name, "a bigint that does not fit in 64 bits");
    case "boolean":
      return value ? 1 : 0;
    case "undefined":
      throw unbindable(name, "undefined. Pass null for NULL");
    default:
      if (value === null) return null;
      if (isBytes(value)) return taggedBlob(value, "request");
      if (value instanceof Date) throw unbindable(name, "a Date. Pass its toISOString() or its getTime()");
      if (value instanceof AbortSignal)
        throw unbindable(name, "a signal. Options come after the parameters, as in run(sql, [], options)");
      throw unbindable(
        name,
        "not null, a string, a number, a bigint or a Uint8Array. For JSON, pass JSON.stringify(value)",
      );
  }
}

/** Not `instanceof`, which fails across the realms that test runners make. */
function isBytes(value: unknown): value is Uint8Array {
  return Object.prototype.toString.call(value) === "[object Uint8Array]";
}

function unbindable(name: string | number, what: string): TypeError {
  return new TypeError(`Parameter ${printable(String(name), 40)} is ${what}.`);
}

function taggedReal(value: number): WireValue {
  return ["r", Object.is(value, -0) ? "-0" : String(value)];
}

function taggedBlob(bytes: Uint8Array, within: "request" | "result"): WireValue {
  if (bytes.byteLength > maxFrameBytes) throw tooLarge(within);
  return ["b", Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength).toString("base64")];
}

function untag([tag, text]: [string, string]): SqliteValue {
  if (tag === "i") return BigInt(text);
  return tag === "r" ? Number(text) : Buffer.from(text, "base64");
}

/** better-sqlite3 binds every number as REAL, so an integer goes to it as a bigint. */
export function toBinding(value: WireValue): SqliteValue {
  if (typeof value === "number") return Number.isSafeInteger(value) ? BigInt(value) : value;
  return Array.isArray(value) ? untag(value) : value;
}

/** An INTEGER is a number wherever a number holds it exactly. */
export function narrowInteger(value: bigint): number | bigint {
  const number = Number(value);
  return Number.isSafeInteger(number) ? number : value;
}

/** A value from SQLite. A whole REAL is tagged, so that a language with two number types can tell. */
export function encodeResult(value: SqliteValue): WireValue {
  if (typeof value === "bigint") {
    const narrow = narrowInteger(value);
    return typeof narrow === "number" ? narrow : ["i", value.toString()];
  }
  if (typeof value === "number")
    return Number.isFinite(value) && !Number.isInteger(value) ? value : taggedReal(value);
  return value === null || typeof value === "string" ? value : taggedBlob(value, "result");
}

export function decodeResult(value: WireValue): SqliteValue {
  return Array.isArray(value) ? untag(value) : value;
}
