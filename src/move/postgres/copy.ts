/** Rows to and from PostgreSQL, in COPY's text format. */
import { pipeline } from "node:stream/promises";
import type pg from "pg";
import copyStreams from "pg-copy-streams";
import { quoted } from "../model.js";
import { type Field, type Row, RowRefused } from "../target.js";

const chunkLength = 65_536;
const special = /[\\\t\n\r]/;
const escapes: Record<string, string> = { "\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r" };
const unescapes: Partial<Record<string, string>> = { b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };

function encoderOf({ type: { kind } }: Field): ((text: string) => string) | undefined {
  if (kind === "blob") return (hex) => `\\\\x${hex}`;
  if (kind === "microseconds") return (number) => `${number} microseconds`;
  if (kind !== "text" && kind !== "json") return undefined;
  return (text) =>
    special.test(text) ? text.replace(/[\\\t\n\r]/g, (found) => escapes[found] ?? found) : text;
}

function* chunksOf(fields: readonly Field[], rows: Iterable<Row>): Generator<Buffer, void> {
  const encoders = fields.map(encoderOf);
  let chunk = "";
  for (const row of rows) {
    for (let at = 0; at < row.length; at++) {
      const text = row[at] ?? null;
      const encode = encoders[at];
      chunk += (text === null ? "\\N" : encode ? encode(text) : text) + (at + 1 < row.length ? "\t" : "\n");
    }
    if (chunk.length < chunkLength) continue;
    yield Buffer.from(chunk);
    chunk = "";
  }
  if (chunk !== "") yield Buffer.from(chunk);
}

/** The rows of a table that this transaction made are written frozen, which spares their first reader a rewrite. */
export async function copyIn(
  client: pg.Client,
  table: string,
  fields: readonly Field[],
  rows: Iterable<Row>,
  isNew: boolean,
): Promise<void> {
  const sql = `COPY ${table} (${fields.map(({ name }) => quoted(name)).join(", ")}) FROM STDIN${isNew ? " (FREEZE)" : ""}`;
  try {
    await pipeline(chunksOf(fields, rows), client.query(copyStreams.from(sql)));
  } catch (error) {
    const { message, where = "", detail } = error as pg.DatabaseError;
    const [, line, rest = ""] = /^COPY .*?, line (\d+)(.*)/m.exec(where) ?? [];
    if (line === undefined) throw error;
    const column = fields.find(({ name }) => rest.startsWith(`, column ${name}:`))?.source;
    throw Object.assign(new RowRefused(message, Number(line), column), { detail });
  }
}

function selected({ name, type: { kind, single } }: Field): string {
  if (single) return `${quoted(name)}::float8`;
  if (kind === "blob") return `encode(${quoted(name)}, 'hex')`;
  if (kind === "boolean") return `${quoted(name)}::boolean::int`;
  return kind === "microseconds" ? `(extract(epoch FROM ${quoted(name)}) * 1000000)::bigint` : quoted(name);
}

function decode(text: string): string | null {
  return text === "\\N" ? null : text.replace(/\\(.)/g, (_, letter: string) => unescapes[letter] ?? letter);
}

/** By hand, since `split` was the slowest part of the comparison. */
function fieldsOf(line: string): Row {
  const row: Row = [];
  let escape = line.indexOf("\\");
  for (let start = 0; start <= line.length;) {
    const tab = line.indexOf("\t", start);
    const end = tab < 0 ? line.length : tab;
    const isEscaped = escape >= 0 && escape < end;
    row.push(isEscaped ? decode(line.slice(start, end)) : line.slice(start, end));
    if (isEscaped) escape = line.indexOf("\\", end);
    start = end + 1;
  }
  return row;
}

export async function copyOut(
  client: pg.Client,
  table: string,
  fields: readonly Field[],
  onRow: (row: Row) => void,
): Promise<void> {
  const stream = client.query(
    copyStreams.to(`COPY (SELECT ${fields.map(selected).join(", ")} FROM ${table}) TO STDOUT`),
  );
  let rest = "";
  for await (const chunk of stream.setEncoding("utf8") as AsyncIterable<string>) {
    let start = 0;
    for (let end = chunk.indexOf("\n"); end >= 0; end = chunk.indexOf("\n", start)) {
      onRow(fieldsOf(rest + chunk.slice(start, end)));
      rest = "";
      start = end + 1;
    }
    rest += chunk.slice(start);
  }
}
