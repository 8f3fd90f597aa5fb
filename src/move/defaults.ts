/** The defaults that mean the same on a server: constants, and the present time. */
import { type Column, type Table, Unfit } from "./model.js";
import { unquoted } from "./source/clauses.js";
import type { DesignContext } from "./target.js";
import { converterFor } from "./values.js";

export type Now = "timestamp" | "instant" | "date" | "time" | "epoch";

export interface DefaultSyntax {
  /** `value` is in the spelling of values.ts. Undefined if the server cannot have such a default. */
  constant(value: string): string | undefined;
  now(what: Now): string | undefined;
}

const nows: readonly (readonly [RegExp, Now])[] = [
  [/^(current_timestamp|datetime\(('now')?\))$/i, "timestamp"],
  // With milliseconds, as Django and Rails write it.
  [/^(strftime|STRFTIME)\('%Y-%m-%d %H:%M:%f', ?'(now|NOW)'\)$/, "instant"],
  [/^(current_date|date\(('now')?\))$/i, "date"],
  [/^(current_time|time\(('now')?\))$/i, "time"],
  [/^(unixepoch\(('now')?\)|strftime\('%s', ?'now'\))$/, "epoch"],
];
const literal = /^([+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|0x[\da-f]+|x?'([^']|'')*'|true|false|null)$/i;

/** The column's DEFAULT clause, or nothing. One that cannot be translated is listed. */
export function defaultClause(
  table: Table,
  column: Column,
  syntax: DefaultSyntax,
  context: DesignContext,
): string {
  if (column.default === undefined || column.identity) return "";
  let sql = column.default.trim();
  while (sql.startsWith("(") && sql.endsWith(")")) sql = sql.slice(1, -1).trim();
  if (/^null$/i.test(sql)) return "";
  const translated = translate(sql, `${table.name}.${column.name}`, column, syntax, context);
  if (translated !== undefined) return ` DEFAULT ${translated}`;
  const reason = `DEFAULT ${column.default} is not translated`;
  context.findings.skipped.push({ kind: "default", name: `${table.name}.${column.name}`, reason });
  return "";
}

function translate(
  sql: string,
  label: string,
  { type }: Column,
  syntax: DefaultSyntax,
  context: DesignContext,
) {
  const now = nows.find(([pattern]) => pattern.test(sql))?.[1];
  if (now === "epoch" && type.kind === "timestamp") return syntax.now("timestamp");
  if (now === "instant") return type.kind === "timestamp" ? syntax.now(now) : undefined;
  if (now) {
    const fits = now === "epoch" ? type.kind === "integer" : type.kind === now || type.kind === "text";
    return fits ? syntax.now(now) : undefined;
  }
  // Here SQLite takes a name, bare or in quotes, for a string.
  const isName = /^("([^"]|"")*"|[a-z_]\w*)$/i.test(sql);
  if (!literal.test(sql) && !isName) return undefined;
  const affinity = type.kind === "text" && !/^x'/i.test(sql) ? `CAST(${sql} AS TEXT)` : sql;
  let value = literal.test(sql) ? context.snapshot.value(`SELECT ${affinity}`) : unquoted(sql);
  if (type.kind === "float" && typeof value === "string" && /^-?\d+(\.\d+)?$/.test(value))
    value = Number(value);
  try {
    return value === null ? undefined : syntax.constant(converterFor(type, context.rules, label)(value));
  } catch (error) {
    if (error instanceof Unfit) return undefined;
    throw error;
  }
}
