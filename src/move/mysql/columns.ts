/** The type of each column on MySQL. Text is LONGTEXT, except in an index, where MySQL needs a length. */
import type { Flavor } from "../../servers/mysql.js";
import { type Column, type Index, quoted, type Table, type Type } from "../model.js";
import { linkedColumns } from "../source/foreign-keys.js";
import { sizesOf } from "../source/types.js";
import type { DesignContext } from "../target.js";

/** InnoDB's and TiDB's limit on an index's key. */
const keyBytes = 3072;
/** Of a row's 65,535 bytes, those that its VARCHAR and VARBINARY columns may share. */
const rowBytes = 60_000;
/** No other type takes more of a key. */
const fixedBytes = 128;

export function hasLength({ type: { kind } }: Column): boolean {
  return kind === "text" || kind === "blob";
}

function unitBytes({ type }: Column): number {
  return type.kind === "blob" ? 1 : 4;
}

/** How much of each of its text and blob columns an index can hold. */
export function shareOf({ parts }: Index, column: Column): number {
  const count = parts.filter((part) => hasLength(part.column)).length;
  return Math.floor((keyBytes - fixedBytes * (parts.length - count)) / count / unitBytes(column));
}

/**
 * The lengths of the columns that get one. A key's column must have one, and a longer value stops the move. A column
 * in a plain index has one if its values fit, since an index of a prefix cannot serve ORDER BY.
 * With `equalAcrossKeys`, which TiDB asks for, both sides of a foreign key get one length.
 */
export function lengthsOf(
  tables: readonly Table[],
  { snapshot }: DesignContext,
  equalAcrossKeys: boolean,
): Map<Column, number> {
  const lengths = new Map<Column, number>();
  const limits = new Map<Column, number>();
  for (const table of tables) {
    const indexes = [
      ...table.indexes,
      ...table.foreignKeys.map(({ columns }): Index => {
        const own = table.columns.filter(({ name }) => columns.includes(name));
        return {
          name: undefined,
          kind: "unique",
          parts: own.map((column) => ({ column, descending: false, collation: "" })),
        };
      }),
    ];
    const indexesOf = (column: Column) =>
      indexes.filter(({ parts }) => parts.some((part) => part.column === column));
    const indexed = table.columns.filter((column) => hasLength(column) && indexesOf(column).length > 0);
    for (const column of indexed) {
      const keys = indexesOf(column).filter(({ kind }) => kind !== "plain");
      const room = (within: readonly Index[]) =>
        Math.min(
          Math.floor(rowBytes / indexed.length / unitBytes(column)),
          ...within.map((index) => shareOf(index, column)),
        );
      // length() stops at a NUL, so such text is measured in bytes.
      const name = quoted(column.name);
      const length = `length(iif(instr(${name}, char(0)), CAST(${name} AS BLOB), ${name}))`;
      const longest = Number(snapshot.value(`SELECT max(${length}) FROM ${quoted(table.name)}`));
      if (keys.length === 0 && longest > room(indexesOf(column))) continue;
      const declared = sizesOf(column.declared)[0] ?? Infinity;
      const most = room(keys.length > 0 ? keys : indexesOf(column));
      lengths.set(column, declared >= longest ? Math.min(declared, most) : most);
      limits.set(column, most);
    }
  }
  for (const linked of equalAcrossKeys ? linkedColumns(tables) : []) {
    const group = linked.filter((column) => lengths.has(column));
    const longest = Math.max(...group.map((column) => lengths.get(column) ?? 0));
    const length = Math.min(longest, ...group.map((column) => limits.get(column) ?? 0));
    for (const column of group) lengths.set(column, length);
  }
  return lengths;
}

/** The columns that compare without case. Both sides of a foreign key must agree. */
export function caselessColumns(tables: readonly Table[]): Set<Column> {
  const isCaseless = (column: Column) => column.type.kind === "text" && column.collation === "nocase";
  const caseless = new Set(tables.flatMap(({ columns }) => columns.filter(isCaseless)));
  for (const [root, ...others] of linkedColumns(tables)) {
    for (const column of others) {
      if (root && isCaseless(root)) caseless.add(column);
      else caseless.delete(column);
    }
  }
  return caseless;
}

export function onServer(type: Type, length: number | undefined, flavor: Flavor, hasUuid: boolean): Type {
  if (type.kind === "uuid" && !hasUuid) return { kind: "text", length: 32 };
  // MariaDB's JSON is text.
  if (type.kind === "json") return { kind: "json", parsed: flavor !== "mariadb" };
  if (type.kind !== "decimal") return length === undefined ? type : { ...type, length };
  const { precision = Infinity, scale = 0 } = type;
  return precision <= 65 && scale <= Math.min(30, precision)
    ? type
    : { kind: "decimal", precision: 65, scale: 30 };
}

export function typeName({ kind, length, precision = 65, scale = 30 }: Type): string {
  switch (kind) {
    case "text":
      return length === undefined ? "LONGTEXT" : `VARCHAR(${length})`;
    case "blob":
      return length === undefined ? "LONGBLOB" : `VARBINARY(${length})`;
    case "integer":
    case "microseconds":
      return "BIGINT";
    case "decimal":
      return `DECIMAL(${precision}, ${scale})`;
    case "float":
      return "DOUBLE";
    case "timestamp":
      return "DATETIME(6)";
    case "time":
      return "TIME(6)";
    case "boolean":
    case "date":
    case "json":
    case "uuid":
      return kind.toUpperCase();
  }
}
