/** Values between a caller and MySQL. The table of types is in docs/mysql.md. */
import { types } from "node:util";
import type { FieldPacket, ResultSetHeader } from "mysql2";
import type { BatchResult, Row } from "../core/database.js";
import type { Step } from "../pool/database/dialect.js";
import { integerOf, isPlainObject } from "../pool/database/values.js";
import { mysql2 } from "./server.js";

const longLong = 8;

/** mysql2 sends every number as a DOUBLE, in which `n + ?` loses digits. So it is told the type. */
function integer(value: number | bigint): unknown {
  return mysql2().TypedParameter.LONGLONG(value);
}

/** Copies a caller's parameter. Throws a TypeError for whatever would be stored as something else. */
export function bindValue(value: unknown, index: number, isPlain: boolean): unknown {
  const unbindable = (what: string): TypeError => new TypeError(`Parameter ${index + 1} is ${what}.`);
  switch (typeof value) {
    case "string":
      if (value.isWellFormed()) return value;
      throw unbindable("a string with half of a surrogate pair, which UTF-8 cannot hold");
    case "number":
      if (!Number.isFinite(value)) throw unbindable(`${value}, which MySQL cannot hold`);
      // Saying the type costs mysql2 several microseconds.
      if (isPlain && Math.abs(value) < 1e9) return value;
      return Number.isSafeInteger(value) ? integer(value) : value;
    case "bigint":
      return BigInt.asIntN(64, value) === value ? integer(value) : String(value);
    case "boolean":
      return value;
    case "undefined":
      throw unbindable("undefined. Pass null for NULL");
    default:
      if (value === null) return null;
      if (types.isUint8Array(value)) return Buffer.from(value);
      if (types.isDate(value) && !Number.isNaN(value.getTime())) return new Date(value);
      if (isPlainObject(value)) return JSON.stringify(value);
      // As JSON, `id IN (?)` would match nothing, and say nothing.
      if (Array.isArray(value))
        throw unbindable("an array. Write a ? for each item, or pass JSON.stringify(array)");
      throw unbindable("not a string, a number, a bigint, a boolean, bytes, a valid Date or a plain object");
  }
}

interface Asked extends Step {
  readonly writes?: "inserts" | "changes" | undefined;
}

/** `answer` is rows if there are `fields`. A BIGINT is a number wherever a number holds it exactly, as on SQLite. */
export function resultOf(
  { writes, commitsMidway, rows: wanted }: Asked,
  answer: unknown,
  fields: FieldPacket[] | undefined,
): BatchResult {
  if (!fields) {
    const { affectedRows, insertId } = answer as ResultSetHeader;
    const id = writes === "inserts" && insertId !== 0 ? integerOf(String(insertId)) : undefined;
    return { changes: writes ? affectedRows : 0, lastInsertRowid: id, rows: [] };
  }
  const rows = answer as Row[];
  // RETURNING gives a row for each change. A procedure's rows are just rows.
  const changes = writes && !commitsMidway ? rows.length : 0;
  if (rows.length > wanted) rows.length = wanted;
  for (const [index, field] of fields.entries()) {
    if (field.columnType !== longLong) continue;
    // mysql2 gives a string for what a number cannot hold.
    const { name } = field;
    if (!rows.some((row) => typeof row[name] === "string")) continue;
    // Of two columns with one name, a row has the later.
    if (fields.some((other, at) => at > index && other.name === name)) continue;
    for (const row of rows) if (typeof row[name] === "string") row[name] = integerOf(row[name]);
  }
  return { changes, lastInsertRowid: undefined, rows };
}
