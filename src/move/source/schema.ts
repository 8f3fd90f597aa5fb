/** Reads a file's tables, and lists all that cannot be translated. */
import { messageOf } from "../../core/errors.js";
import { tokens } from "../../core/lexer.js";
import { type Column, type Index, MoveStopped, named, quoted, type Skipped, type Table } from "../model.js";
import { clausesOf } from "./clauses.js";
import { addForeignKeys } from "./foreign-keys.js";
import { isDjangoJson, type Maker, makerOf, typeFor } from "./makers.js";
import type { Snapshot } from "./snapshot.js";
import { typeOf } from "./types.js";

export interface Schema {
  readonly tables: readonly Table[];
  readonly maker: Maker | undefined;
  /** Triggers, views, and tables that do not move. */
  readonly skippedObjects: readonly Skipped[];
  /** What the tables lose if the move creates them. */
  readonly skippedParts: readonly Skipped[];
}

interface Entry {
  type: string;
  name: string;
  sql: string;
  withoutRowid: bigint | null;
}

const reasons: Partial<Record<string, string>> = {
  trigger: "its SQL is not translated",
  view: "its SQL is not translated",
  virtual: "it needs a module of SQLite's, and its rows are not moved",
  shadow: "it holds a virtual table's own data",
};

const tablesOfSqliteOnly = new Map([
  ["fairgate_receipts", "only a SQLite file's broker uses it"],
  ["__drizzle_migrations", "it records Drizzle's migrations for SQLite, and a server has its own"],
]);

export function readSchema(snapshot: Snapshot): Schema {
  const entries = snapshot.all<Entry>(
    `SELECT coalesce(list.type, s.type) AS type, s.name, s.sql, list.wr AS withoutRowid FROM sqlite_schema s
     LEFT JOIN pragma_table_list list ON s.type = 'table' AND list.schema = 'main' AND list.name = s.name
     WHERE s.type <> 'index' AND s.name NOT LIKE 'sqlite\\_%' ESCAPE '\\' ORDER BY s.rowid`,
  );
  const maker = makerOf(entries);
  const skippedObjects: Skipped[] = [];
  const skippedParts: Skipped[] = [];
  const deferred = new Map<Table, readonly boolean[]>();
  for (const entry of entries) {
    const { name } = entry;
    const type = isOwnContent(entry, entries) ? "table" : entry.type;
    const reason = reasons[type] ?? tablesOfSqliteOnly.get(name);
    if (reason !== undefined) {
      const kind = type === "virtual" || type === "shadow" ? `${type} table` : type;
      skippedObjects.push({ kind, name, reason });
      continue;
    }
    try {
      deferred.set(readTable(snapshot, entry, maker, skippedParts), clausesOf(entry.sql).deferred);
    } catch (error) {
      // So SQLite says of a WITHOUT ROWID table whose key has a collation that it lacks.
      const cause = messageOf(error).replace(
        "no query solution",
        "its key needs a collation of its program's own",
      );
      throw new MoveStopped({ table: name, reason: `it cannot be read: ${cause}` });
    }
  }
  addForeignKeys(snapshot, deferred, skippedParts);
  // Programs keep the number of their last migration here.
  const version = Number(snapshot.value("PRAGMA user_version"));
  if (version !== 0)
    skippedObjects.push({
      kind: "pragma",
      name: "user_version",
      reason: `it is ${version}, and a server has no place for it`,
    });
  return { tables: [...deferred.keys()], skippedObjects, skippedParts, maker };
}

/** SQLite tells a shadow table by its name alone. A full-text index with `content=` makes none named `…_content`. */
function isOwnContent({ type, name }: Entry, entries: readonly Entry[]): boolean {
  const index = type === "shadow" && named(entries, name.replace(/_content$/i, ""));
  if (!index || index.type !== "virtual") return false;
  const words = [...tokens(index.sql)].map(({ text }) => text);
  // FTS5 takes any start of the option's name.
  return words.some((word, at) => word !== "" && "content".startsWith(word) && words[at + 1] === "=");
}

interface ColumnInfo {
  name: string;
  type: string;
  notnull: bigint;
  dflt_value: string | null;
  pk: bigint;
  hidden: bigint;
}

interface IndexInfo {
  name: string;
  unique: bigint;
  origin: "c" | "u" | "pk";
  partial: bigint;
}

function readTable(
  snapshot: Snapshot,
  { name, sql, withoutRowid }: Entry,
  maker: Maker | undefined,
  skipped: Skipped[],
): Table {
  const clauses = clausesOf(sql);
  const infos = snapshot.all<ColumnInfo>("SELECT * FROM pragma_table_xinfo(?) ORDER BY cid", name);
  const indexInfos = snapshot.all<IndexInfo>("SELECT * FROM pragma_index_list(?) ORDER BY seq DESC", name);
  // Only a key that is the rowid has no index of its own.
  const keyIsRowid = !indexInfos.some(({ origin }) => origin === "pk");
  const checks = new Set(clauses.checks);

  const columns = infos.map((info, position): Column => {
    const generated = info.hidden > 1;
    if (generated) {
      const reason = "its values are moved into a plain column, which the server will not compute";
      skipped.push({ kind: "generated column", name: `${name}.${info.name}`, reason });
    }
    const jsonCheck = maker === "django" && clauses.checks.find((check) => isDjangoJson(info.name, check));
    if (jsonCheck) checks.delete(jsonCheck);
    return {
      name: info.name,
      type: jsonCheck
        ? { kind: "json", parsed: true }
        : typeFor(maker, info.type, typeOf(snapshot, name, info.name, info.type)),
      declared: info.type,
      notNull: !generated && (info.notnull > 0 || info.pk > 0),
      default: info.dflt_value ?? undefined,
      collation: clauses.collations.get(position) ?? "binary",
      identity: keyIsRowid && info.pk > 0,
    };
  });
  for (const check of checks) {
    const label = check.name === undefined ? `${name}: ${check.sql}` : `${name}.${check.name}`;
    skipped.push({ kind: "check", name: label, reason: "its expression is not translated" });
  }
  for (const { position, sql } of clauses.conflicts) {
    const column = columns[position];
    const label = `${name}${column ? `.${column.name}` : ""}: ${sql}`;
    skipped.push({ kind: "conflict clause", name: label, reason: "on the server a conflict is an error" });
  }

  const indexes = indexInfos.flatMap((info) => readIndex(snapshot, info, columns, skipped) ?? []);
  const identity = columns.find((column) => column.identity);
  if (identity) {
    const parts = [{ column: identity, descending: false, collation: "binary" }];
    indexes.unshift({ name: undefined, kind: "primary", parts });
  }
  const rowid = identity?.name ?? ["rowid", "_rowid_", "oid"].find((alias) => !named(columns, alias));
  const key = indexes.find(({ kind }) => kind === "primary")?.parts.map(({ column }) => column) ?? columns;
  const locator = rowid === undefined || withoutRowid ? key.map((column) => column.name) : [rowid];
  const rows = Number(snapshot.value(`SELECT count(*) FROM ${quoted(name)} NOT INDEXED`));
  return { name, columns, indexes, foreignKeys: [], locator, rows, lastId: lastIdOf(snapshot, name) };
}

function readIndex(
  snapshot: Snapshot,
  { name, unique, origin, partial }: IndexInfo,
  columns: readonly Column[],
  skipped: Skipped[],
): Index | undefined {
  const infos = snapshot.all<{ cid: bigint; desc: bigint; coll: string }>(
    "SELECT * FROM pragma_index_xinfo(?) WHERE key ORDER BY seqno",
    name,
  );
  const parts = infos.flatMap(({ cid, desc, coll }) => {
    const column = columns[Number(cid)];
    return column ? [{ column, descending: desc > 0, collation: coll.toLowerCase() }] : [];
  });
  if (partial || parts.length < infos.length) {
    const what = `its ${partial ? "WHERE clause" : "expression"} is not translated`;
    const reason = unique ? `${what}, so the server will not refuse these duplicates` : what;
    skipped.push({ kind: "index", name, reason });
    return undefined;
  }
  const kind = origin === "pk" ? "primary" : unique ? "unique" : "plain";
  return { name: origin === "c" ? name : undefined, kind, parts };
}

function lastIdOf(snapshot: Snapshot, table: string): bigint {
  if (!snapshot.value("SELECT 1 FROM sqlite_schema WHERE name = 'sqlite_sequence'")) return 0n;
  const last = snapshot.value("SELECT max(seq) FROM sqlite_sequence WHERE name = ?", table);
  return typeof last === "bigint" ? last : 0n;
}
