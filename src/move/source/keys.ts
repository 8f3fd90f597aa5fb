/** The rows that an index on the server refuses, though SQLite's took them. */
import { type Index, type Problem, quoted, Unfit } from "../model.js";
import type { DesignContext, Load } from "../target.js";
import { converterFor } from "../values.js";
import { examplesPerProblem, rowLabel } from "./rows.js";
import type { Snapshot, Value } from "./snapshot.js";

function columnsOf({ parts }: Index): string[] {
  return parts.map(({ column }) => column.name);
}

/** Two spellings of one time are two keys in SQLite. So are É and é under NOCASE, which MySQL's nearest collation folds. */
export function duplicates(load: Load, index: Index, { snapshot, rules }: DesignContext): Problem[] {
  const { table } = load;
  const parts = index.parts.map(({ column }) => {
    const { type } = load.fields.find(({ source }) => source === column.name) ?? column;
    const folds = rules.dialect === "mysql" && type.kind === "text" && column.collation === "nocase";
    const keepsApart = !folds && ["integer", "float", "text"].includes(type.kind);
    return { folds, keepsApart, convert: converterFor(type, rules, `${table.name}.${column.name}`) };
  });
  if (index.kind === "plain" || parts.every(({ keepsApart }) => keepsApart)) return [];

  snapshot.define("fairgate_key", (values) => {
    const texts: string[] = [];
    for (const [at, { folds, convert }] of parts.entries()) {
      const value = values[at] ?? null;
      if (value === null) return null;
      try {
        texts.push(folds ? convert(value).normalize().toLowerCase() : convert(value));
      } catch (error) {
        // The check of values reports it.
        if (error instanceof Unfit) return null;
        throw error;
      }
    }
    return JSON.stringify(texts);
  });
  const locator = table.locator.map(quoted).join();
  const aliases = table.locator.map((_, at) => `l${at}`);
  const rows = snapshot.rows(
    `WITH keyed (k, ${aliases.join()}) AS (SELECT fairgate_key(${columnsOf(index).map(quoted).join()}), ${locator}
       FROM main.${quoted(table.name)})
     SELECT * FROM (SELECT row_number() OVER same AS n, ${aliases.join()},
         ${aliases.map((alias) => `first_value(${alias}) OVER same`).join()}
       FROM keyed WHERE k IS NOT NULL WINDOW same AS (PARTITION BY k ORDER BY ${aliases.join()}))
     WHERE n > 1 LIMIT ${examplesPerProblem}`,
  );
  const label = (values: Value[]) => rowLabel(snapshot, table, values);
  return rows.map(([, ...values]) => ({
    table: table.name,
    column: columnsOf(index).join(", "),
    row: label(values.slice(0, aliases.length)),
    reason: `it must be unique, and on the server it would equal that of row ${label(values.slice(aliases.length))}`,
  }));
}

export function longestKey({ table }: Load, index: Index, snapshot: Snapshot): Omit<Problem, "reason"> {
  const size = columnsOf(index).map((name) => `coalesce(octet_length(${quoted(name)}), 0)`);
  const [locator = []] = snapshot.rows(
    `SELECT ${table.locator.map(quoted).join()} FROM ${quoted(table.name)} ORDER BY ${size.join(" + ")} DESC LIMIT 1`,
  );
  return { table: table.name, column: columnsOf(index).join(", "), row: rowLabel(snapshot, table, locator) };
}
