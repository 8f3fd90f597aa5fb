import type { Value } from "../../core/database.js";
import { maxTimerMs } from "../../core/alarm.js";
import { type Connection, loadDriver, loadExtensionInto } from "../../sqlite/driver.js";
import { Option } from "../../sqlite/native.js";
import { toError, toFailure } from "../../sqlite/transport/failures.js";
import { encodeParams } from "../../sqlite/transport/values.js";
import { binderFor } from "../../sqlite/sql/bind.js";
import { classify } from "../../sqlite/sql/classify.js";
import { refuseMisplaced } from "../../sqlite/sql/refusals.js";
import type { Cell, Grid } from "./grid.js";

/**
 * Runs a read and gives its columns by position. The objects that `db.all` gives would lose one column of
 * `SELECT a.id, b.id`, and turn `SELECT name, 1` round.
 */
export function read(file: string, sql: string, params: Value[], acquireTimeoutMs: number): Grid {
  const statement = classify(sql);
  refuseMisplaced(statement, "alone");
  let db: Connection | undefined;
  const explained = (error: unknown): Error => toError(toFailure(error, "not-started", file));
  function* closing(rows: Iterable<Cell[]>): Generator<Cell[]> {
    try {
      yield* rows;
    } catch (error) {
      throw explained(error);
    } finally {
      db?.close();
    }
  }
  try {
    // Not `readonly`: such a connection cannot remove the WAL files that it makes.
    db = new (loadDriver())(file, { fileMustExist: true, timeout: acquireTimeoutMs || maxTimerMs });
    loadExtensionInto(db, Option.noTurns);
    db.defaultSafeIntegers().pragma("query_only = true");
    const prepared = db.prepare(sql.slice(statement.start, statement.end));
    const binding = binderFor(statement.parameters)(encodeParams(params));
    if (!prepared.reader) {
      db.close();
      return { columns: [], rows: [] };
    }
    return {
      columns: prepared.columns().map(({ name }) => name),
      rows: closing(prepared.raw().iterate(...binding) as Iterable<Cell[]>),
    };
  } catch (error) {
    db?.close();
    throw explained(error);
  }
}
