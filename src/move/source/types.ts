/** The type that a column is given on the server. */
import { type Kind, quoted, type Type } from "../model.js";
import type { Snapshot } from "./snapshot.js";

/** The first match wins. From INT on, these are SQLite's own rules of affinity, in their order. */
const declaredKinds: readonly (readonly [RegExp, Kind])[] = [
  [/^BOOL(EAN)?$/, "boolean"],
  [/^(DATETIME|TIMESTAMP)/, "timestamp"],
  [/^DATE$/, "date"],
  [/^TIME\b/, "time"],
  [/^JSONB?$/, "json"],
  [/^(DECIMAL|NUMERIC)\b/, "decimal"],
  [/INT/, "integer"],
  [/CHAR|CLOB|TEXT/, "text"],
  [/BLOB/, "blob"],
  [/REAL|FLOA|DOUB/, "float"],
];

/** The numbers in `VARCHAR(20)` or `DECIMAL(10, 2)`. */
export function sizesOf(declared: string): number[] {
  return /\(([\d\s,]+)\)/.exec(declared)?.[1]?.split(",").map(Number) ?? [];
}

export function typeOf(snapshot: Snapshot, table: string, column: string, declared: string): Type {
  const name = declared.trim().toUpperCase();
  const kind = declaredKinds.find(([pattern]) => pattern.test(name))?.[1];
  if (kind === undefined) return typeOfValues(snapshot, table, column);
  if (kind === "json") return { kind, parsed: name === "JSONB" };
  const [precision, scale = 0] = sizesOf(name);
  return kind === "decimal" && precision ? { kind, precision, scale } : { kind };
}

/** A column with no type, or an unknown one, takes that of most of its values. The rest then stop the move. */
function typeOfValues(snapshot: Snapshot, table: string, column: string): Type {
  const count = (classes: string) => `count(*) FILTER (WHERE typeof(${quoted(column)}) IN (${classes}))`;
  const counts = ["'text'", "'blob'", "'integer', 'real'", "'real'"].map(count);
  const [texts, blobs, numbers, reals] = snapshot.rows(
    `SELECT ${counts.join()} FROM ${quoted(table)}`,
  )[0] as [bigint, bigint, bigint, bigint];
  if (texts >= blobs && texts >= numbers) return { kind: "text", strict: true };
  if (blobs >= numbers) return { kind: "blob", strict: true };
  return { kind: reals > 0 ? "float" : "integer", strict: true };
}
