/** Decides, for each table of the file, whether it is created, filled or only compared. It writes nothing. */
import { utcNote } from "./dates.js";
import { fold, named, type Reference, referenceLabel, type Table } from "./model.js";
import { orphans } from "./source/foreign-keys.js";
import { djangoNotes } from "./source/makers.js";
import type { Schema } from "./source/schema.js";
import type { Design, DesignContext, Field, Load, Target, TargetTable } from "./target.js";

export interface Plan {
  readonly design: Design;
  /** Tables that the server has, empty. */
  readonly fills: readonly Load[];
  /** Tables that the server has, and that are left alone. The move goes on only if their rows are the file's. */
  readonly present: readonly Load[];
}

/** Where tools record the migrations that they ran. The server's record is the true one of the server's schema. */
const migrationRecords = new Set([
  "fairgate_migrations",
  "django_migrations",
  "schema_migrations",
  "ar_internal_metadata",
  "alembic_version",
  "_prisma_migrations",
  "knex_migrations",
  "knex_migrations_lock",
  "kysely_migration",
  "kysely_migration_lock",
  "sequelizemeta",
]);

export async function planMove(
  schema: Schema,
  target: Target,
  dataOnly: boolean,
  context: DesignContext,
): Promise<Plan> {
  const { skipped, problems } = context.findings;
  const existing = await target.tables();
  // Without --data-only, a server that has every table may be one that this command has already finished with.
  const hasAll = schema.tables.every(({ name }) => named(existing, name));
  const creates: Table[] = [];
  const fills: Load[] = [];
  const present: Load[] = [];
  for (const table of schema.tables) {
    const { name } = table;
    const found = named(existing, name);
    const isRecord = dataOnly && migrationRecords.has(fold(name));
    const hasRows = found !== undefined && (await target.hasRows(found.name));
    if (!found && (!dataOnly || name === "fairgate_migrations")) {
      creates.push(table);
    } else if (isRecord && (hasRows || !found)) {
      skipped.push({ kind: "table", name, reason: "the server's own migrations keep their own record" });
    } else if (!found) {
      problems.push({
        table: name,
        reason:
          "the server has no such table. Run your migrations there first, or drop it in a copy of the file",
      });
    } else if (!dataOnly && !hasAll) {
      problems.push({ table: name, reason: hasRows ? alreadyHasRows : alreadyExists });
    } else {
      const load = loadInto(table, found, schema, context);
      if (load) (dataOnly && !hasRows ? fills : present).push(load);
    }
  }

  if (creates.length > 0 && target.cannotCreate) problems.push({ reason: target.cannotCreate });
  if (!dataOnly) skipped.push(...schema.skippedParts);
  if (!dataOnly && schema.maker === "django") {
    for (const note of djangoNotes(schema.tables, target.dialect)) context.findings.notes.add(note);
  }
  const keyless = schema.tables.filter(({ indexes }) => !indexes.some(({ kind }) => kind === "primary"));
  if (keyless.length > 0)
    context.findings.notes.add(
      `The hidden rowid is not moved, so these tables, which have no primary key, lose their rows' order: ${keyless.map(({ name }) => name).join(", ")}.`,
    );
  for (const table of creates) {
    for (const key of table.foreignKeys) {
      const parent = named(schema.tables, key.parent);
      if (parent) problems.push(...orphans(table, key, parent, context));
    }
  }
  for (const load of fills) {
    for (const reference of named(existing, load.name)?.references ?? []) {
      const key = inFile(reference, load, [...fills, ...present]);
      // MySQL's own collations may match what SQLite's do not, so there the server is asked, after the load.
      const isText = load.fields.some(
        ({ source, type }) => key?.columns.includes(source) && type.kind !== "integer",
      );
      const parent = key && named(schema.tables, key.parent);
      if (parent && (target.dialect === "postgres" || !isText))
        problems.push(...orphans(load.table, key, parent, context));
    }
  }
  // A finished move is designed again, so that running it again lists all that it left out.
  if (hasAll && !dataOnly) target.design(schema.tables, context);
  for (const load of [...fills, ...present]) {
    const has = named(existing, load.name)?.references.map(identityOf);
    for (const key of load.table.foreignKeys.filter((own) => !has?.includes(identityOf(own)))) {
      const reason = "the server had this table already, without the key";
      skipped.push({ kind: "foreign key", name: referenceLabel(load.table.name, key), reason });
    }
  }
  return { design: target.design(creates, context), fills, present };
}

/** The same for one key, whatever the case of its names and the order of its columns. */
function identityOf({ parent, columns }: Reference): string {
  return JSON.stringify([fold(parent), ...columns.map(fold).sort()]);
}

export const alreadyHasRows =
  "the server's table has rows, and a move never overwrites any. Empty it, or use a new database";
export const alreadyExists =
  "the server has this table already. To fill tables that your migrations made, add --data-only";

function loadInto(
  table: Table,
  found: TargetTable,
  schema: Schema,
  { findings: { problems, notes }, rules }: DesignContext,
): Load | undefined {
  const before = problems.length;
  const problem = (column: string, reason: string) => problems.push({ table: table.name, column, reason });
  if (found.unfit) problems.push({ table: table.name, reason: found.unfit });
  const fields = table.columns.flatMap(({ name: source, type: own }): Field[] => {
    const column = named(found.columns, source);
    if (!column) {
      problem(source, "the server's table has no such column, so its values would be lost");
      return [];
    }
    let { type } = column;
    if (type.zoned) notes.add(utcNote);
    if (type.kind === "microseconds" && !(schema.maker === "django" && own.kind === "integer"))
      type = { kind: "text" };
    // MySQL's BOOLEAN is a small integer.
    if (rules.dialect === "mysql" && type.kind === "integer" && own.kind === "boolean") type = own;
    return [{ ...column, type, source }];
  });
  for (const { name, notNull, hasDefault } of found.columns) {
    if (notNull && !hasDefault && !fields.some((field) => field.name === name))
      problem(name, "the server needs a value for this column, and the file has no such column");
  }
  return problems.length > before ? undefined : { table, name: found.name, fields };
}

/** A foreign key of the server's, in the file's names. Undefined if the file lacks some part of it. */
function inFile(reference: Reference, child: Load, loads: readonly Load[]): Reference | undefined {
  const parent = loads.find(({ name }) => name === reference.parent);
  if (!parent) return undefined;
  const sources = (load: Load, names: readonly string[]) =>
    names.flatMap((name) => named(load.fields, name)?.source ?? []);
  const columns = sources(child, reference.columns);
  const parentColumns = sources(parent, reference.parentColumns);
  const isWhole = columns.length === reference.columns.length && parentColumns.length === columns.length;
  return isWhole ? { columns, parent: parent.table.name, parentColumns } : undefined;
}
