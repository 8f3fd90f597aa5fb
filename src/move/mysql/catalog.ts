/** The tables that a MySQL database has already. */
import type { Kind, Type } from "../model.js";
import type { TargetTable } from "../target.js";

export type Query = <Row>(sql: string) => Promise<Row[]>;

interface ColumnRow {
  owner: string;
  name: string;
  type: string;
  nullable: string;
  initial: string | null;
  extra: string;
}

export async function readTables(query: Query): Promise<TargetTable[]> {
  const tables = await query<{ name: string; engine: string | null; transactions: string | null }>(
    `SELECT table_name AS name, t.engine AS engine, e.transactions AS transactions FROM information_schema.tables t
     LEFT JOIN information_schema.engines e ON e.engine = t.engine WHERE table_schema = DATABASE()`,
  );
  const columns = await query<ColumnRow>(
    `SELECT table_name AS owner, column_name AS name, column_type AS type, is_nullable AS nullable,
       column_default AS initial, extra AS extra
     FROM information_schema.columns WHERE table_schema = DATABASE() ORDER BY ordinal_position`,
  );
  const keys = await query<{ owner: string; id: string; name: string; parent: string; parentName: string }>(
    `SELECT table_name AS owner, constraint_name AS id, column_name AS name, referenced_table_name AS parent,
       referenced_column_name AS parentName FROM information_schema.key_column_usage
     WHERE table_schema = DATABASE() AND referenced_table_schema = DATABASE() ORDER BY ordinal_position`,
  );
  return tables.map(({ name, engine, transactions }) => {
    const ownKeys = keys.filter(({ owner }) => owner === name);
    const cannotUndo =
      engine === null ? "on the server, this is a view" : `its engine, ${engine}, cannot undo a failed move`;
    return {
      name,
      unfit: transactions === "YES" ? undefined : cannotUndo,
      columns: columns
        .filter(({ owner }) => owner === name)
        .map((column) => {
          const computed = /(virtual|stored) generated/i.test(column.extra);
          const hasDefault = computed || column.initial !== null || /auto_increment/i.test(column.extra);
          return {
            name: column.name,
            type: typeOf(column.type),
            notNull: column.nullable === "NO",
            computed,
            hasDefault,
          };
        }),
      references: [...new Set(ownKeys.map(({ id }) => id))].map((id) => {
        const parts = ownKeys.filter((part) => part.id === id);
        return {
          columns: parts.map((part) => part.name),
          parent: parts[0]?.parent ?? "",
          parentColumns: parts.map(({ parentName }) => parentName),
        };
      }),
    };
  });
}

const integerBits: Partial<Record<string, bigint>> = {
  tinyint: 8n,
  smallint: 16n,
  mediumint: 24n,
  int: 32n,
  bigint: 64n,
};
const kinds: Partial<Record<string, Kind>> = { double: "float", date: "date", uuid: "uuid" };

/** From a type as SHOW COLUMNS writes it. One that is not known here is sent its text, and must give that back. */
function typeOf(written: string): Type {
  const [, name = "", first, second] = /^(\w+)(?:\((\d+)(?:,(\d+))?\))?/.exec(written.toLowerCase()) ?? [];
  const bits = integerBits[name];
  if (bits) {
    const half = 2n ** (bits - 1n);
    return { kind: "integer", range: /unsigned/i.test(written) ? [0n, 2n * half - 1n] : [-half, half - 1n] };
  }
  if (name === "decimal") return { kind: "decimal", precision: Number(first), scale: Number(second ?? 0) };
  if (name === "json") return { kind: "json", parsed: true };
  if (name === "float") return { kind: "float", single: true };
  if (name === "time") return { kind: "time", scale: Number(first ?? 0) };
  if (name === "datetime" || name === "timestamp")
    return { kind: "timestamp", scale: Number(first ?? 0), zoned: name === "timestamp" };
  const kind = /blob|binary/.test(name) ? "blob" : (kinds[name] ?? "text");
  return /char|binary/.test(name) ? { kind, length: Number(first) } : { kind };
}
