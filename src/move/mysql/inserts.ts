/** Rows to MySQL, in INSERTs of many rows. */
import { messageOf } from "../../core/errors.js";
import { type Load, type Row, RowRefused } from "../target.js";
import type { Query } from "./catalog.js";
import { backquoted, literal, nameList } from "./sql.js";

/** In characters. At three bytes each, a batch stays far below TiDB's limit on a transaction. */
const batchLength = 262_144;

export async function insertRows(
  query: Query,
  load: Load,
  rows: Iterable<Row>,
  packetBytes: number,
): Promise<void> {
  const fields = load.fields.filter(({ computed }) => !computed);
  const kinds = fields.map(({ type }) => type.kind);
  const start = `INSERT INTO ${backquoted(load.name)} (${nameList(fields.map(({ name }) => name))}) VALUES `;
  const room = packetBytes - Buffer.byteLength(start) - 16;
  const limit = Math.min(batchLength, room / 3);

  /** The server does not always say which row it refused, so the rows of a failed batch are sent one by one. */
  async function send(tuples: readonly string[], first: number): Promise<void> {
    try {
      await query(start + tuples.join());
    } catch (error) {
      if (!isAboutRow(error)) throw error;
      const reason = messageOf(error).replace(/ at row \d+$/, "");
      const column = fields.find(
        ({ name }) =>
          reason.includes(`'${name}'`) || reason.includes(`.${name}'`) || reason.endsWith(backquoted(name)),
      );
      const key =
        /for key '(.*\.)?PRIMARY'$/.test(reason) && load.table.indexes.find(({ kind }) => kind === "primary");
      const names = key ? key.parts.map((part) => part.column.name).join(", ") : column?.source;
      if (tuples.length === 1) throw new RowRefused(reason, first, names);
      for (const [at, tuple] of tuples.entries()) await send([tuple], first + at);
      throw error;
    }
  }

  // The next batch is made while the server stores this one.
  let sending = Promise.resolve();
  let tuples: string[] = [];
  let length = 0;
  let sent = 0;
  const flush = async () => {
    await sending;
    if (tuples.length === 0) return;
    sending = send(tuples, sent + 1);
    sent += tuples.length;
    [tuples, length] = [[], 0];
  };
  try {
    for (const row of rows) {
      const tuple = `(${row.map((text, at) => (text === null ? "NULL" : literal(kinds[at] ?? "text", text))).join()})`;
      if (length + tuple.length > limit) await flush();
      if (tuple.length > limit && Buffer.byteLength(tuple) > room) {
        const longest = row.reduce(
          (best, text, at) => ((text?.length ?? 0) > (row[best]?.length ?? 0) ? at : best),
          0,
        );
        const reason = `the row takes more than the server's max_allowed_packet, ${packetBytes} bytes. Raise that`;
        throw new RowRefused(reason, sent + 1, fields[longest]?.source);
      }
      tuples.push(tuple);
      length += tuple.length + 1;
    }
    await flush();
  } finally {
    await sending;
  }
}

/** Not a lost connection, a deadlock or a lock's timeout. */
function isAboutRow(error: unknown): boolean {
  const { sqlState, errno } = error as { sqlState?: string; errno?: number };
  return sqlState !== undefined && !/^(08|40|70)/.test(sqlState) && errno !== 1205;
}
