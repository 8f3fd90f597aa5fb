/** A table's rows, in the spelling that the server is sent. */
import { printable } from "../../core/text.js";
import { type Problem, quoted, type Table, Unfit } from "../model.js";
import type { Load, Row } from "../target.js";
import { converterFor, type Rules } from "../values.js";
import type { Snapshot, Value } from "./snapshot.js";

/** Of each column's bad values, and each key's orphans, this many are named. The rest are counted. */
export const examplesPerProblem = 5;

export function shown(value: Value): string {
  if (value === null) return "NULL";
  if (typeof value === "string") return `'${printable(value, 60)}'`;
  if (typeof value !== "object") return String(value);
  return `x'${value.toString("hex", 0, 16)}${value.length > 16 ? "…" : ""}'`;
}

function whereRow(table: Table): string {
  return `FROM ${quoted(table.name)} WHERE ${table.locator.map((name) => `${quoted(name)} IS ?`).join(" AND ")}`;
}

/** Such as `id = 7`: by its primary key where that has a value, or else by its rowid. */
export function rowLabel(snapshot: Snapshot, table: Table, locator: readonly Value[]): string {
  const label = (names: readonly string[], values: readonly Value[]) =>
    names.map((name, at) => `${name} = ${shown(values[at] ?? null)}`).join(", ");
  const key = table.indexes.find(({ kind }) => kind === "primary")?.parts.map(({ column }) => column.name);
  if (!key) return label(table.locator, locator);
  const lookup = snapshot.prepare(`SELECT ${key.map(quoted).join()} ${whereRow(table)}`).raw();
  const values = lookup.get(...locator) as Value[] | undefined;
  const isTypable = (value: Value) => value !== null && !String(value).includes("\uFFFD");
  return values?.every(isTypable) ? label(key, values) : label(table.locator, locator);
}

export class RowReader {
  /** The fields, and then the locator. */
  readonly #columns: readonly string[];
  readonly #from: string;
  readonly #encoding: string;
  /** Text that may have been changed by its decoding. SQLite joins a lone surrogate to whatever follows it. */
  readonly #suspect: RegExp;
  #locator: () => Value[] = () => [];

  constructor(
    readonly snapshot: Snapshot,
    readonly load: Load,
    readonly rules: Rules,
  ) {
    this.#encoding = String(snapshot.value("PRAGMA encoding"));
    const isUtf8 = this.#encoding === "UTF-8";
    this.#suspect = isUtf8 ? /\uFFFD/ : /[\uFFFD\u{10000}-\u{10FFFF}]/u;
    const columns = load.fields.map(({ source, type }) => {
      const name = quoted(source);
      // Programs put bytes in a BLOB as text, and decoding them would spoil them.
      const asBytes = type.kind === "blob" && !type.strict && isUtf8;
      return asBytes ? `iif(typeof(${name}) = 'text', CAST(${name} AS BLOB), ${name})` : name;
    });
    this.#columns = [...columns, ...load.table.locator.map(quoted)];
    // The table itself is read, so that rows go in their own order, and a damaged index hides none.
    this.#from = `${quoted(load.table.name)} NOT INDEXED`;
  }

  /** The row that `rows` is at. */
  label(): string {
    return rowLabel(this.snapshot, this.load.table, this.#locator());
  }

  labelAt(position: number): string {
    const [row = []] = this.snapshot.rows(
      `SELECT ${this.#columns.join()} FROM ${this.#from} LIMIT 1 OFFSET ${position - 1}`,
    );
    return rowLabel(this.snapshot, this.load.table, row.slice(this.load.fields.length));
  }

  /** A value that cannot arrive exactly goes to `onUnfit`. If that returns, NULL stands for the value. */
  *rows(onUnfit: (column: string, describe: () => Problem) => void): Generator<Row, void> {
    const { fields, table } = this.load;
    const columns = fields.map(({ source, type, notNull }) => ({
      source,
      notNull,
      convert: converterFor(type, this.rules, `${table.name}.${source}`),
      isIntact: this.#decodingCheck(source),
    }));
    let values: Value[] = [];
    this.#locator = () => values.slice(fields.length);
    for (values of this.snapshot.scan(this.#columns, this.#from)) {
      const row: Row = [];
      for (const column of columns) {
        const value = values[row.length] ?? null;
        try {
          if (value === null && column.notNull)
            throw new Unfit("is not allowed in this column on the server");
          if (typeof value === "string" && this.#suspect.test(value) && !column.isIntact(value))
            throw new Unfit(`is not valid ${this.#encoding}`);
          row.push(value === null ? null : column.convert(value));
        } catch (error) {
          if (!(error instanceof Unfit)) throw error;
          const place = { table: table.name, column: column.source };
          onUnfit(column.source, () => ({
            ...place,
            row: this.label(),
            reason: `${shown(value)} ${error.message}`,
          }));
          row.push(null);
        }
      }
      yield row;
    }
  }

  /** The driver turns bad UTF-8 into U+FFFD, so text that has one is compared with what is stored. */
  #decodingCheck(column: string): (text: string) => boolean {
    const sql = `SELECT ${quoted(column)} = ? COLLATE BINARY ${whereRow(this.load.table)}`;
    let statement: ReturnType<Snapshot["prepare"]> | undefined;
    return (text) => (statement ??= this.snapshot.prepare(sql).pluck()).get(text, ...this.#locator()) === 1n;
  }
}
