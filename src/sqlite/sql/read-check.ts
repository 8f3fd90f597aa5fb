/** How `concurrent` tells whether a read still gives what it gave. The client and the engine both use this. */
import { type ErrorCode, FairgateError } from "../../core/errors.js";
import type { Prepared } from "../driver.js";
import type { Binding } from "./bind.js";
import { Flag } from "../transport/frames.js";
import { encodeResult, type SqliteValue } from "../transport/values.js";

/** Only ever seen on the wire: the client answers it by running the function again. */
export const conflictCode = "FAIRGATE_CONFLICT";

export function conflict(): FairgateError {
  return new FairgateError(conflictCode as ErrorCode, "A result has changed since it was read.");
}

export interface RawRows {
  readonly columns: string[];
  readonly rows: SqliteValue[][];
}

/** The first row or all of them, as `rowsFlag` says, from a statement in raw mode. */
export function rawRows(prepared: Prepared, binding: Binding, rowsFlag: number): RawRows {
  if (!prepared.reader) return { columns: [], rows: [] };
  const found = rowsFlag === Flag.firstRow ? [prepared.get(...binding)] : prepared.all(...binding);
  const rows = (found[0] ? found : []) as SqliteValue[][];
  return { columns: prepared.columns().map((column) => column.name), rows };
}

export function digestOf({ columns, rows }: RawRows): string {
  const hash = process.getBuiltinModule("node:crypto").createHash("sha256").update(JSON.stringify(columns));
  for (const row of rows) hash.update(JSON.stringify(row.map(encodeResult)));
  return hash.digest("base64");
}
