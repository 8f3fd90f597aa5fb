/**
 * The proxy's own SQL. It runs under a client's search_path, encoding and quoting rules, so every name in it is
 * qualified, and any value that is not plain ASCII travels as hex in the server's encoding.
 */
import { Pin } from "../sql/effects.js";
import type { Values } from "./values.js";

export type Row = (string | null)[];

/** In the order in which they must be set. RESET ALL leaves them alone, and pg_settings does not show them. */
export const identityNames = ["session_authorization", "role"];

const equals = "OPERATOR(pg_catalog.=)";
const encoding = "pg_catalog.getdatabaseencoding()";

function literal(bytes: string): string {
  if (/^[ -[\]-~]*$/.test(bytes)) return `'${bytes.replaceAll("'", "''")}'`;
  const hex = Buffer.from(bytes, "latin1").toString("hex");
  return `pg_catalog.convert_from(pg_catalog.decode('${hex}', 'hex'), ${encoding})`;
}

function asHex(expression: string): string {
  return `pg_catalog.encode(pg_catalog.convert_to(${expression}, ${encoding}), 'hex')`;
}

export function fromHex(hex: string): string {
  return Buffer.from(hex, "hex").toString("latin1");
}

/** Takes a backend from the settings `from`, which may be unknown, to `to`. It is all or nothing. */
export function replaySql(from: Values | undefined, to: Values): string {
  const calls: string[] = [];
  const set = (name: string, value: string | undefined): void => {
    calls.push(
      `pg_catalog.set_config(${literal(name)}, ${value === undefined ? "NULL" : literal(value)}, false)`,
    );
  };
  for (const name of new Set([...(from?.map.keys() ?? []), ...to.map.keys()])) {
    if (!identityNames.includes(name) && from?.map.get(name) !== to.map.get(name))
      set(name, to.map.get(name));
  }
  // The role is dropped first and taken last, since it may lack the right to change the others.
  for (const name of identityNames) if (to.map.has(name)) set(name, to.map.get(name));
  const dropsRole = !from || identityNames.some((name) => from.map.has(name));
  return (
    (dropsRole ? "RESET SESSION AUTHORIZATION; RESET ROLE; " : "") +
    (from ? "" : "RESET ALL; ") +
    `SELECT ${calls.join(", ")}`
  );
}

/** Rows of ("value", name, hex). This is the only way to see a custom setting. */
export function valuesSql(names: readonly string[]): string {
  const rows = names.map((name) => `(${literal(name)})`).join(", ");
  return `SELECT 'value', n, ${asHex("pg_catalog.current_setting(n, true)")} FROM (VALUES ${rows}) names (n)`;
}

/**
 * Rows of (source, name, hex, rights), for all that the session has set and for `names`. `rights` is null, unless only a
 * superuser may set it and the login is none. It takes about a millisecond.
 */
export function sourcesSql(names: readonly string[]): string {
  const listed = `ANY (ARRAY[${names.map(literal).join(", ")}]::pg_catalog.text[])`;
  const rights =
    `CASE WHEN context ${equals} 'superuser' AND NOT (SELECT rolsuper FROM pg_catalog.pg_roles WHERE rolname ${equals} session_user) ` +
    `THEN CASE WHEN setting ${equals} reset_val THEN 'same' ELSE 'changed' END END`;
  return (
    `SELECT source, pg_catalog.lower(name COLLATE pg_catalog."C"), ${asHex("setting")}, ${rights} FROM pg_catalog.pg_settings ` +
    `WHERE source ${equals} 'session' OR pg_catalog.lower(name COLLATE pg_catalog."C") ${equals} ${listed}`
  );
}

/** How the names of the proxy's own prepared statements start. */
export const statementPrefix = "fairgate:";

const pinTests = [
  [
    Pin.advisoryLock,
    `pg_locks WHERE locktype ${equals} 'advisory' AND pid ${equals} pg_catalog.pg_backend_pid()`,
  ],
  [Pin.listen, "pg_listening_channels()"],
  [
    Pin.temporary,
    `pg_depend WHERE refclassid ${equals} 'pg_catalog.pg_namespace'::pg_catalog.regclass::pg_catalog.oid ` +
      `AND refobjid ${equals} pg_catalog.pg_my_temp_schema()`,
  ],
  [Pin.cursor, "pg_cursors WHERE is_holdable"],
  [Pin.prepare, `pg_prepared_statements WHERE name OPERATOR(pg_catalog.!~~) '${statementPrefix}%'`],
] as const;

/** The pins that the server can be asked about. The others last until DISCARD ALL, or the client's end. */
export const visiblePins = pinTests.reduce((all, [pin]) => all | pin, 0);

/** A row of ("pin", bit) for each of `pins` that holds. */
export function pinsSql(pins: number): string[] {
  return pinTests
    .filter(([pin]) => pins & pin)
    .map(([pin, source]) => `SELECT 'pin', ${pin} WHERE EXISTS (SELECT FROM pg_catalog.${source})`);
}

/** Gives a row if DISCARD SEQUENCES would throw away values that a sequence has cached. */
export const cachedSequencesSql =
  "SELECT 1 FROM pg_catalog.pg_sequence WHERE seqcache OPERATOR(pg_catalog.>) 1 LIMIT 1";
