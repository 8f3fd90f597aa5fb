/** One read transaction on a SQLite file, which is opened read-only. */
import { statSync } from "node:fs";
import { codeOf, messageOf } from "../../core/errors.js";
import { type Connection, loadDriver, loadExtensionInto, type Prepared } from "../../sqlite/driver.js";
import { canonicalFile, fileIdOf, fileProblem } from "../../sqlite/file.js";

export type Value = null | bigint | number | string | Buffer;

const busyTimeoutMs = 10_000;
/** Of the values read ahead, in bytes or characters. */
const batchSize = 65_536;
/** Some builds of SQLite pass a function at most 127. */
const argumentsPerCall = 100;

function adviceFor(code: string): string {
  if (code === "SQLITE_READONLY_ROLLBACK")
    return ". A writer died and left its -journal. Read the file once with its own program, or with sqlite3, to undo that write";
  return code.startsWith("SQLITE_READONLY")
    ? ". SQLite must write beside this file to read it. Copy it, with any -wal, to a folder of yours"
    : "";
}

export class Snapshot {
  readonly file: string;
  readonly #db: Connection;
  readonly #fileId: string | null;
  readonly #version: Value;

  constructor(path: string) {
    this.file = canonicalFile(path);
    const stats = statSync(this.file, { throwIfNoEntry: false });
    if (!stats?.isFile()) throw fileProblem(path, stats ? "it is not a file" : "there is no such file");
    this.#fileId = fileIdOf(this.file);
    const Driver = loadDriver();
    try {
      this.#db = new Driver(this.file, { readonly: true, fileMustExist: true, timeout: busyTimeoutMs });
      loadExtensionInto(this.#db, 0);
      this.#db.defaultSafeIntegers().exec("BEGIN");
      this.value("SELECT count(*) FROM sqlite_schema");
      this.#version = this.value("PRAGMA data_version");
    } catch (error) {
      throw fileProblem(path, messageOf(error) + adviceFor(codeOf(error)));
    }
  }

  prepare(sql: string): Prepared {
    return this.#db.prepare(sql);
  }

  all<Row>(sql: string, ...params: Value[]): Row[] {
    return this.prepare(sql).all(...params) as Row[];
  }

  rows(sql: string): Value[][] {
    return this.prepare(sql).raw().all() as Value[][];
  }

  /** A SQL function, in place of any of that name. */
  define(name: string, compute: (values: Value[]) => Value): void {
    const options = { varargs: true, directOnly: true, safeIntegers: true };
    this.#db.function(name, options, (...values) => compute(values as Value[]));
  }

  /**
   * `SELECT columns FROM from`, a row at a time. The values come as a function's arguments, which the driver hands over
   * three times as fast as a result. The query gives a result only when a batch is full.
   */
  *scan(columns: readonly string[], from: string): Generator<Value[], void> {
    let batch: Value[][] = [];
    let row: Value[] | undefined;
    let size = 0;
    this.define("fairgate_take", (values) => {
      for (const value of values)
        size += 8 + (typeof value === "string" || value instanceof Buffer ? value.length : 0);
      row = row ? row.concat(values) : values;
      if (row.length < columns.length) return null;
      batch.push(row);
      row = undefined;
      return size < batchSize ? null : 1n;
    });
    const calls: string[] = [];
    for (let at = 0; at < columns.length; at += argumentsPerCall)
      calls.push(`fairgate_take(${columns.slice(at, at + argumentsPerCall).join()})`);
    const full = this.prepare(`SELECT 1 FROM ${from} WHERE coalesce(${calls.join()}, 0)`).iterate();
    try {
      for (let isLast = false; !isLast; [batch, size] = [[], 0]) {
        isLast = full.next().done === true;
        yield* batch;
      }
    } finally {
      full.return?.();
    }
  }

  /** The first column of the first row, or null. */
  value(sql: string, ...params: Value[]): Value {
    const statement = this.prepare(sql).pluck();
    return (statement.get(...params) as Value | undefined) ?? null;
  }

  /** Ends the snapshot, and says whether anybody has committed to the file, or replaced it, since it began. */
  endAndCheckChanged(): boolean {
    if (this.#db.inTransaction) this.#db.exec("COMMIT");
    if (fileIdOf(this.file) !== this.#fileId) return true;
    try {
      return this.value("PRAGMA data_version") !== this.#version;
    } catch (error) {
      // Only a writer keeps a reader out.
      if (codeOf(error).startsWith("SQLITE_BUSY")) return true;
      throw error;
    }
  }

  close(): void {
    this.#db.close();
  }
}
