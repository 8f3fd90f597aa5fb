/** A file's foreign keys, and the rows that break them. SQLite enforces them only when it is asked to. */
import {
  type Column,
  type ForeignKey,
  named,
  type Problem,
  quoted,
  type Reference,
  referenceLabel,
  type Skipped,
  type Table,
} from "../model.js";
import type { DesignContext } from "../target.js";
import { examplesPerProblem, rowLabel, shown } from "./rows.js";
import type { Snapshot } from "./snapshot.js";

interface Part {
  id: bigint;
  table: string;
  from: string;
  to: string | null;
  on_update: string;
  on_delete: string;
}

/** `deferred` says, of each table's keys in the order written, which are checked at commit. */
export function addForeignKeys(
  snapshot: Snapshot,
  deferred: ReadonlyMap<Table, readonly boolean[]>,
  skipped: Skipped[],
): void {
  const tables = [...deferred.keys()];
  for (const table of tables) {
    // The pragma numbers them from the last written.
    const all = snapshot.all<Part>(
      "SELECT * FROM pragma_foreign_key_list(?) ORDER BY id DESC, seq",
      table.name,
    );
    const firsts = all.filter(({ id }, at) => id !== all[at - 1]?.id);
    firsts.forEach((first, position) => {
      const parts = all.filter(({ id }) => id === first.id);
      const reference = resolve(table, parts, named(tables, first.table));
      if (typeof reference === "string") {
        const written = { columns: parts.map(({ from }) => from), parent: first.table, parentColumns: [] };
        skipped.push({ kind: "foreign key", name: referenceLabel(table.name, written), reason: reference });
        return;
      }
      const actions = { onDelete: first.on_delete, onUpdate: first.on_update };
      table.foreignKeys.push({
        ...reference,
        ...actions,
        deferred: deferred.get(table)?.[position] ?? false,
      });
    });
  }
  // A server wants one type on both sides of a key.
  for (const [root, ...others] of linkedColumns(tables)) {
    for (const column of others) {
      if (!root || column.identity) continue;
      column.type = column.type.kind === root.type.kind ? root.type : { ...root.type, strict: false };
    }
  }
}

/** Gives the columns in the order of the parent's index, which MySQL needs, or says why it cannot. */
function resolve(table: Table, parts: readonly Part[], parent: Table | undefined): Reference | string {
  if (!parent) return "the file has no such table to refer to";
  const primary = parent.indexes.find(({ kind }) => kind === "primary");
  const targets = parts.map(({ to }, at) =>
    to === null ? primary?.parts[at]?.column : named(parent.columns, to),
  );
  const key = parent.indexes.find(
    (index) =>
      index.kind !== "plain" &&
      index.parts.length === targets.length &&
      index.parts.every(({ column }) => targets.includes(column)),
  );
  if (!key) return "it refers to no primary or unique key, so SQLite cannot enforce it either";
  const from = key.parts.map(({ column }) => parts[targets.indexOf(column)]?.from ?? "");
  return {
    columns: from.map((name) => named(table.columns, name)?.name ?? name),
    parent: parent.name,
    parentColumns: key.parts.map(({ column }) => column.name),
  };
}

/** The groups of columns that foreign keys join. The first of each is one that the others refer to. */
export function linkedColumns(tables: readonly Table[]): Column[][] {
  const groups = new Map<Column, Column[]>();
  const link = (table: Table, key: ForeignKey, at: number) => {
    const child = named(table.columns, key.columns[at] ?? "");
    const parent = named(named(tables, key.parent)?.columns ?? [], key.parentColumns[at] ?? "");
    if (!child || !parent) return;
    const group = [...new Set([...(groups.get(parent) ?? [parent]), ...(groups.get(child) ?? [child])])];
    for (const column of group) groups.set(column, group);
  };
  for (const table of tables) {
    for (const key of table.foreignKeys) for (const at of key.columns.keys()) link(table, key, at);
  }
  return [...new Set(groups.values())];
}

/** A child must spell its key as the parent does, except under NOCASE on MySQL, the one collation that is carried. */
export function orphans(
  table: Table,
  key: Reference,
  parent: Table,
  { snapshot, rules }: DesignContext,
): Problem[] {
  const values = key.columns.map((name) => `child.${quoted(name)}`);
  const matches = key.parentColumns.flatMap((name, at) => {
    // The + leaves the parent's affinity to decide, as it does in SQLite's own check.
    const equal = `parent.${quoted(name)} = +${values[at] ?? ""}`;
    const exact = `${equal} COLLATE BINARY`;
    if (named(parent.columns, name)?.collation !== "nocase") return exact;
    return rules.dialect === "mysql" ? equal : [equal, exact];
  });
  const from = `FROM ${quoted(table.name)} child WHERE ${values.map((value) => `${value} IS NOT NULL`).join(" AND ")}
    AND NOT EXISTS (SELECT 1 FROM ${quoted(key.parent)} parent WHERE ${matches.join(" AND ")})`;
  const locator = table.locator.map((name) => `child.${quoted(name)}`);
  const rows = snapshot.rows(`SELECT ${[...values, ...locator].join()} ${from} LIMIT ${examplesPerProblem}`);
  const place = { table: table.name, column: key.columns.join(", ") };
  const problems: Problem[] = rows.map((row) => ({
    ...place,
    row: rowLabel(snapshot, table, row.slice(values.length)),
    reason: `${row.slice(0, values.length).map(shown).join(", ")} refers to no row of ${key.parent}`,
  }));
  const more =
    rows.length < examplesPerProblem ? 0 : Number(snapshot.value(`SELECT count(*) ${from}`)) - rows.length;
  if (more > 0) problems.push({ ...place, reason: `${more} more rows refer to no row of ${key.parent}` });
  return problems;
}
