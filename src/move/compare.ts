/**
 * Compares a table in the file with what the server gives back, in any order and in fixed memory. Each row has a
 * 64-bit hash, and each side sums them in buckets. Where the sums differ, more passes find a row and a column.
 */
import type { Problem, Type } from "./model.js";
import { type RowReader, shown } from "./source/rows.js";
import type { Load, Row, Target } from "./target.js";
import { canonicalJson, floatText, plainDecimal } from "./values.js";

const bucketCount = 4096;
/** How many of the buckets that differ are searched for a row. */
const bucketsSearched = 8;

type Respell = ((text: string) => string) | undefined;

/** From a server's spelling to that of values.ts. */
function respellingOf({ kind }: Type): Respell {
  if (kind === "float") return (text) => floatText(Number(text));
  if (kind === "decimal") return (text) => plainDecimal(text) ?? text;
  if (kind !== "timestamp" && kind !== "time") return undefined;
  return (text) => {
    const utc = text.endsWith("+00") ? text.slice(0, -3) : text;
    return utc.includes(".") ? utc.replace(/\.?0+$/, "") : utc;
  };
}

function respeller(load: Load, side: "file" | "server"): (row: Row) => Row {
  const steps = load.fields.flatMap(({ type }, at) => {
    const respell = type.parsed ? canonicalJson : side === "server" ? respellingOf(type) : undefined;
    return respell ? [{ at, respell }] : [];
  });
  if (steps.length === 0) return (row) => row;
  return (row) => {
    const copy = row.slice();
    for (const { at, respell } of steps) {
      const text = copy[at];
      if (typeof text === "string") copy[at] = respell(text);
    }
    return copy;
  };
}

export class Digest {
  rows = 0;
  /** Of the last row hashed. */
  #high = 0;
  #low = 0;
  readonly #sums = new Int32Array(2 * bucketCount);
  readonly respell: (row: Row) => Row;

  constructor(load: Load, side: "file" | "server") {
    this.respell = respeller(load, side);
  }

  /** Gives the row's bucket. */
  add(row: Row): number {
    this.#hash(this.respell(row));
    const bucket = (this.#high ^ (this.#low >>> 16)) & (bucketCount - 1);
    this.#sums[2 * bucket] = (this.#sums[2 * bucket] ?? 0) + this.#high;
    this.#sums[2 * bucket + 1] = (this.#sums[2 * bucket + 1] ?? 0) + this.#low;
    this.rows++;
    return bucket;
  }

  get lastHash(): string {
    return `${this.#high}:${this.#low}`;
  }

  bucketsUnlike(other: Digest): number[] {
    const unlike = new Set<number>();
    for (const [at, sum] of this.#sums.entries()) if (sum !== other.#sums[at]) unlike.add(at >> 1);
    return [...unlike];
  }

  /** Two multiply-and-shift hashes. A call into node:crypto for each row would take longer than the load. */
  #hash(row: Row): void {
    let high = 0x6a09e667;
    let low = 0x3c6ef372;
    for (const text of row) {
      const length = text === null ? 0 : text.length;
      for (let at = 0; at <= length; at += 2) {
        // The last word of a field is its length, so that neither NULL nor a shifted boundary goes unseen.
        let word = text === null ? -1 : ~(length + 1);
        if (text !== null && at + 1 < length) word = text.charCodeAt(at) | (text.charCodeAt(at + 1) << 16);
        else if (text !== null && at < length) word = text.charCodeAt(at) | (word << 16);
        high = Math.imul(high ^ word, 0x85ebca6b);
        high ^= high >>> 15;
        low = Math.imul(low + word, 0xc2b2ae35);
        low ^= low >>> 13;
      }
      high = Math.imul(high ^ length, 0x27d4eb2f);
      low = Math.imul(low + length, 0x9e3779b1);
    }
    this.#high = high ^ (high >>> 16);
    this.#low = low ^ (low >>> 16);
  }
}

/** Reads the table back. Undefined if the server has exactly the rows that made `expected`. */
export async function compare(
  target: Target,
  reader: RowReader,
  expected: Digest,
  onRow: () => void,
): Promise<Problem | undefined> {
  const { load } = reader;
  const found = new Digest(load, "server");
  await target.read(load, (row) => {
    found.add(row);
    onRow();
  });
  const unlike = expected.bucketsUnlike(found);
  const table = load.table.name;
  if (found.rows !== expected.rows)
    return { table, reason: `the server has ${found.rows} rows, and the file has ${expected.rows}` };
  if (unlike.length === 0) return undefined;
  const missing = await missingRow(target, reader, new Set(unlike.slice(0, bucketsSearched)));
  if (!missing) return { table, reason: "the server's rows differ from the file's" };

  const nearest = await nearestRow(target, load, missing.row);
  const at = missing.row.findIndex((text, index) => text !== nearest[index]);
  const field = load.fields[at];
  if (!field) return { table, row: missing.label, reason: "the server has fewer copies of this row" };
  const reason = field.type.parsed
    ? "the server's JSON differs from the file's"
    : `the file has ${shown(missing.row[at] ?? null)}, and the server gave back ${shown(nearest[at] ?? null)}`;
  return { table, column: field.source, row: missing.label, reason };
}

/** A row of the file, in one of `buckets`, that the server lacks. */
async function missingRow(target: Target, reader: RowReader, buckets: ReadonlySet<number>) {
  const copies = new Map<string, number>();
  const server = new Digest(reader.load, "server");
  await target.read(reader.load, (row) => {
    if (buckets.has(server.add(row))) copies.set(server.lastHash, (copies.get(server.lastHash) ?? 0) + 1);
  });
  const file = new Digest(reader.load, "file");
  for (const row of reader.rows(() => undefined)) {
    if (!buckets.has(file.add(row))) continue;
    const left = copies.get(file.lastHash) ?? 0;
    if (left === 0) return { row: file.respell(row), label: reader.label() };
    copies.set(file.lastHash, left - 1);
  }
  return undefined;
}

/** The server's row with the same key, or else the one that shares the most values. */
async function nearestRow(target: Target, load: Load, wanted: Row): Promise<Row> {
  const key = load.table.indexes.find(({ kind }) => kind === "primary")?.parts ?? [];
  const weights = load.fields.map(({ source }) =>
    key.some(({ column }) => column.name === source) ? load.fields.length : 1,
  );
  const respell = respeller(load, "server");
  let best = { row: wanted, score: -1 };
  await target.read(load, (raw) => {
    const row = respell(raw);
    const score = weights.reduce((sum, weight, at) => (row[at] === wanted[at] ? sum + weight : sum), 0);
    if (score > best.score) best = { row, score };
  });
  return best.row;
}
