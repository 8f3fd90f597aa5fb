/** Rows, as text for a pipe, a terminal or a JSON reader. */
import { wrongUse } from "../failure.js";
import { escapeControls, toJson } from "../json.js";

export type Cell = null | string | number | bigint | Uint8Array;

export interface Grid {
  columns: string[];
  /** A read gives them one at a time, and only once. */
  rows: Iterable<Cell[]>;
}

export interface GridFormat {
  header?: true;
  raw?: true;
  null?: string;
}

/** Past this, a table is slow to lay out and no easier to read, so a terminal gets lines too. */
const maxTableRows = 1000;

/** For a pipe: a line to a row, with tabs between the values. */
export function* asLines({ columns, rows }: Grid, format: GridFormat): Generator<string> {
  if (format.header && columns.length > 0) yield `${texts(columns, format).join("\t")}\n`;
  for (const row of rows) yield `${texts(row, format).join("\t")}\n`;
}

/** For a person. No option lets a control character through. */
export async function asTable({ columns, rows }: Grid, nullWord = "NULL"): Promise<Iterable<string>> {
  const format = { header: true, null: nullWord } as const;
  const first: Cell[][] = [];
  const rest = rows[Symbol.iterator]();
  for (let next = rest.next(); !next.done; next = rest.next()) {
    if (first.push(next.value) > maxTableRows) return asLines({ columns, rows: joined(first, rest) }, format);
  }
  const { default: Table } = await import("cli-table3");
  const table = new Table({
    head: texts(columns, format),
    style: { head: [], border: [], compact: true },
  });
  table.push(...first.map((row) => texts(row, format)));
  return [`${table.toString()}\n`];
}

function* joined<T>(first: T[], rest: Iterator<T>): Generator<T> {
  yield* first;
  yield* { [Symbol.iterator]: () => rest };
}

/** One line of JSON: `rows`, with an object to a row, and then the members of `others`. */
export function* asJson({ columns, rows }: Grid, others: object): Generator<string> {
  const twice = columns.find((name, index) => columns.indexOf(name) < index);
  if (twice !== undefined) throw wrongUse(`Two columns are called ${twice}. For --json, rename one with AS.`);
  let separator = "";
  yield '{"rows":[';
  for (const row of rows) {
    yield separator + toJson(Object.fromEntries(columns.map((name, index) => [name, row[index]])));
    separator = ",";
  }
  yield `],${toJson(others).slice(1)}\n`;
}

function texts(cells: Cell[], format: GridFormat): string[] {
  return cells.map((cell) => {
    if (cell === null) return format.null ?? "";
    if (cell instanceof Uint8Array) return `x'${Buffer.from(cell).toString("hex")}'`;
    return format.raw ? String(cell) : escapeControls(String(cell));
  });
}
