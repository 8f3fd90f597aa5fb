/** The tables that a PostgreSQL schema has already. */
import type pg from "pg";
import type { Kind, Reference, Type } from "../model.js";
import type { TargetTable } from "../target.js";

export interface PostgresReference extends Reference {
  readonly name: string;
  readonly deferrable: boolean;
}

export interface PostgresTable extends TargetTable {
  readonly references: readonly PostgresReference[];
}

const columnNames = (table: string, numbers: string) => `(
  SELECT json_agg(a.attname ORDER BY n.at) FROM unnest(${numbers}) WITH ORDINALITY n (number, at)
  JOIN pg_attribute a ON a.attrelid = ${table} AND a.attnum = n.number)`;

const tablesSql = `
  SELECT c.relname AS name, c.relkind IN ('r', 'p') AS "isTable",
    (SELECT json_agg(json_build_object(
        'name', a.attname, 'notNull', a.attnotnull, 'computed', a.attgenerated <> '',
        'hasDefault', a.atthasdef OR a.attidentity <> '', 'type', coalesce(base.typname, t.typname),
        'modifier', greatest(a.atttypmod, t.typtypmod)) ORDER BY a.attnum)
      FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_type base ON base.oid = t.typbasetype
      WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped) AS columns,
    (SELECT json_agg(json_build_object(
        'name', k.conname, 'deferrable', k.condeferrable, 'parent', p.relname,
        'columns', ${columnNames("k.conrelid", "k.conkey")}, 'parentColumns', ${columnNames("k.confrelid", "k.confkey")}))
      FROM pg_constraint k JOIN pg_class p ON p.oid = k.confrelid AND p.relnamespace = c.relnamespace
      WHERE k.conrelid = c.oid AND k.contype = 'f' AND k.conparentid = 0) AS "references"
  FROM pg_class c JOIN pg_namespace s ON s.oid = c.relnamespace
  WHERE s.nspname = $1 AND c.relkind IN ('r', 'p', 'v', 'm', 'f')`;

interface TableRow {
  name: string;
  isTable: boolean;
  columns:
    | {
        name: string;
        notNull: boolean;
        computed: boolean;
        hasDefault: boolean;
        type: string;
        modifier: number;
      }[]
    | null;
  references: PostgresReference[] | null;
}

export async function readTables(client: pg.Client, schema: string): Promise<PostgresTable[]> {
  const { rows } = await client.query<TableRow>(tablesSql, [schema]);
  return rows.map(({ name, isTable, columns, references }) => ({
    name,
    unfit: isTable ? undefined : "on the server, this is a view or a foreign table",
    columns: (columns ?? []).map(({ type, modifier, ...column }) => ({
      ...column,
      type: typeOf(type, modifier),
    })),
    references: references ?? [],
  }));
}

const kinds: Partial<Record<string, Kind>> = {
  float8: "float",
  numeric: "decimal",
  bool: "boolean",
  bytea: "blob",
  date: "date",
  time: "time",
  timestamp: "timestamp",
  json: "json",
  uuid: "uuid",
  interval: "microseconds",
};

/** A type that is not known here is sent its text, and must give the same text back. */
function typeOf(name: string, modifier: number): Type {
  const bytes = /^int([248])$/.exec(name)?.[1];
  if (bytes) {
    const limit = 2n ** (8n * BigInt(bytes) - 1n);
    return { kind: "integer", range: [-limit, limit - 1n] };
  }
  if (name === "jsonb") return { kind: "json", parsed: true };
  if (name === "float4") return { kind: "float", single: true };
  if (name === "timestamptz") return { kind: "timestamp", zoned: true, scale: modifier < 0 ? 6 : modifier };
  const kind = kinds[name] ?? "text";
  if (modifier < 0) return { kind };
  if (name === "varchar" || name === "bpchar") return { kind, length: modifier - 4 };
  if (kind === "decimal") return { kind, precision: (modifier - 4) >> 16, scale: (modifier - 4) & 0x7ff };
  return kind === "time" || kind === "timestamp" ? { kind, scale: modifier } : { kind };
}
