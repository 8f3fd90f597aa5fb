import { int16, int32, message, utf8, valueList } from "../../wire/messages.js";
import { Reply } from "../../wire/types.js";

type Cell = string | number | boolean | undefined;

export interface Column<T> {
  readonly oid: number;
  readonly size: number;
  readonly of: (item: T) => Cell;
}

const typed =
  (oid: number, size: number) =>
  <T>(of: Column<T>["of"]): Column<T> => ({ oid, size, of });

export const text = typed(25, -1);
export const int = typed(23, 4);
export const bigint = typed(20, 8);
export const numeric = typed(1700, -1);

/** A RowDescription, and a DataRow for each item. Numbers are rounded, and undefined is NULL. */
export function table<T>(items: Iterable<T>, columns: Record<string, Column<T>>): Buffer[] {
  const entries = Object.entries(columns);
  const described = entries.map(
    ([name, { oid, size }]) =>
      `${name}\0${int32(0)}${int16(0)}${int32(oid)}${int16(size)}${int32(-1)}${int16(0)}`,
  );
  const shown = (cell: Cell): string | null =>
    cell === undefined ? null : typeof cell === "string" ? utf8(cell) : String(Math.round(Number(cell)));
  return [
    message(Reply.rowDescription, int16(entries.length) + described.join("")),
    ...[...items].map((item) =>
      message(Reply.dataRow, valueList(entries.map(([, { of }]) => shown(of(item))))),
    ),
  ];
}
