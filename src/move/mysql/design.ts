/** A file's tables in the DDL of MySQL, MariaDB and TiDB. */
import type { Flavor } from "../../servers/mysql.js";
import { defaultClause, type DefaultSyntax } from "../defaults.js";
import {
  type Column,
  fold,
  type ForeignKey,
  type Index,
  indexLabel,
  referenceLabel,
  type Table,
  type Type,
} from "../model.js";
import { type Design, type DesignContext, shortName, type Statement } from "../target.js";
import { caselessColumns, hasLength, lengthsOf, onServer, shareOf, typeName } from "./columns.js";
import { backquoted, literal, nameList } from "./sql.js";

export interface MysqlServer {
  readonly flavor: Flavor;
  /** The collations nearest to SQLite's BINARY and NOCASE. */
  readonly binary: string;
  readonly caseless: string;
  /** MariaDB has had the type since 10.7. */
  readonly hasUuid: boolean;
}

/** The tables are built under these names, and take their own only when all is compared. */
export const stagingPrefix = "_fairgate_move_";

export function designForMysql(
  tables: readonly Table[],
  server: MysqlServer,
  context: DesignContext,
): Design {
  const writer = new Writer(tables, server, context);
  const staging = new Map(tables.map(({ name }, at) => [name, `${stagingPrefix}${at + 1}`]));
  const statements = (nameOf: (table: string) => string) => {
    // TiDB can leave a key on its parent's old name when both are renamed at once, so there it has the final one.
    const parentOf = (table: string) => (server.flavor === "tidb" ? table : nameOf(table));
    const each = (make: (table: Table, name: string) => string[]) =>
      tables.flatMap((table) =>
        make(table, backquoted(nameOf(table.name))).map((sql) => ({ table: table.name, sql })),
      );
    return {
      beforeRows: each((table, name) => [writer.createTable(table, name)]),
      afterRows: [
        ...tables.flatMap((table) =>
          namedFirst(table.indexes).flatMap((index): Statement[] => {
            const sql = writer.addIndex(table, backquoted(nameOf(table.name)), index);
            return sql === undefined ? [] : [{ table: table.name, sql, index }];
          }),
        ),
        ...each((table, name) =>
          table.foreignKeys.map((key) =>
            writer.addForeignKey(table, name, key, backquoted(parentOf(key.parent))),
          ),
        ),
      ],
    };
  };
  checkNames(tables, context);
  const own = statements((table) => table);
  const loads = tables.map((table) => ({
    table,
    name: staging.get(table.name) ?? "",
    fields: table.columns.map((column) => {
      const { name, notNull } = column;
      return { name, source: name, type: writer.typeOf(column), notNull };
    }),
  }));
  const ddl = [...own.beforeRows, ...own.afterRows].map(({ sql }) => sql);
  return { loads, ddl, ...statements((table) => staging.get(table) ?? "") };
}

/** So that no name that the server makes up can take an index's own. */
function namedFirst(indexes: readonly Index[]): Index[] {
  return indexes.toSorted((a, b) => Number(a.name === undefined) - Number(b.name === undefined));
}

class Writer {
  readonly #lengths: ReadonlyMap<Column, number>;
  readonly #caseless: ReadonlySet<Column>;

  constructor(
    tables: readonly Table[],
    readonly server: MysqlServer,
    readonly context: DesignContext,
  ) {
    this.#lengths = lengthsOf(tables, context, server.flavor === "tidb");
    this.#caseless = caselessColumns(tables);
  }

  #skip(kind: string, name: string, reason: string): void {
    this.context.findings.skipped.push({ kind, name, reason });
  }

  typeOf(column: Column): Type {
    return onServer(column.type, this.#lengths.get(column), this.server.flavor, this.server.hasUuid);
  }

  createTable(table: Table, name: string): string {
    const lines = table.columns.map((column) => this.#columnDefinition(table, column));
    const primary = table.indexes.find(({ kind }) => kind === "primary");
    if (primary) lines.push(`PRIMARY KEY (${this.#keyParts(table, primary)})`);
    const options = `ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = ${this.server.binary}`;
    return `CREATE TABLE ${name} (\n  ${lines.join(",\n  ")}\n) ${options}`;
  }

  #columnDefinition(table: Table, column: Column): string {
    const { name, identity, notNull, collation } = column;
    const label = `${table.name}.${name}`;
    const type = this.typeOf(column);
    const { notes } = this.context.findings;
    const isCaseless = this.#caseless.has(column);
    if (isCaseless)
      notes.add(`${label}: NOCASE becomes ${this.server.caseless}, which also folds letters outside ASCII.`);
    else if (collation !== "binary" && type.kind === "text")
      this.#skip(
        "collation",
        label,
        `${collation.toUpperCase()} is not translated, so = will tell apart what it did not`,
      );
    if (type.length !== undefined)
      notes.add(
        "MySQL needs a length for text in an index, so such columns are VARCHAR. --dry-run shows each.",
      );
    return (
      `${backquoted(name)} ${typeName(type)}` +
      (isCaseless ? ` COLLATE ${this.server.caseless}` : "") +
      (notNull ? " NOT NULL" : "") +
      (identity ? " AUTO_INCREMENT" : "") +
      defaultClause(table, { ...column, type }, this.#defaultSyntax(type), this.context)
    );
  }

  /** LONGTEXT, LONGBLOB and JSON take a default only as an expression, and TiDB takes few expressions. */
  #defaultSyntax({ kind, length }: Type): DefaultSyntax {
    const isLarge = kind === "json" || ((kind === "text" || kind === "blob") && length === undefined);
    const { flavor } = this.server;
    const nows = { timestamp: "UTC_TIMESTAMP", date: "UTC_DATE", time: "UTC_TIME", epoch: "UNIX_TIMESTAMP" };
    return {
      constant(value) {
        if (!isLarge) return literal(kind, value);
        if (flavor === "tidb") return undefined;
        // MySQL stores an expression as text, and garbles quotes and letters outside ASCII when it reads that again.
        const isPlain = kind === "blob" || /^[ !#-&(-[\]-~]*$/.test(value);
        return `(${isPlain ? literal(kind, value) : `CONVERT(x'${Buffer.from(value).toString("hex")}' USING utf8mb4)`})`;
      },
      now(what) {
        if (flavor === "tidb") return kind === "timestamp" ? "CURRENT_TIMESTAMP(6)" : undefined;
        return what === "instant" ? "(UTC_TIMESTAMP(3))" : `(${nows[what]}())`;
      },
    };
  }

  #keyParts(table: Table, index: Index): string {
    // MySQL refuses a column that is named twice.
    const distinct = index.parts.filter(
      (part) => part === index.parts.find(({ column }) => column === part.column),
    );
    const parts = distinct.map(({ column, descending, collation }) => {
      const isKept = collation === (this.#caseless.has(column) ? "nocase" : "binary");
      if (index.kind !== "plain" && column.type.kind === "text" && !isKept) {
        const reason = `an index cannot have its own collation, so ${collation.toUpperCase()} gives way to the column's`;
        this.#skip("collation", indexLabel(table, index), reason);
      }
      const share = hasLength(column) ? shareOf(index, column) : Infinity;
      const isCut = index.kind === "plain" && share < (this.#lengths.get(column) ?? Infinity);
      return (
        backquoted(column.name) +
        (isCut ? `(${share})` : "") +
        (descending && index.kind !== "primary" ? " DESC" : "")
      );
    });
    return parts.join(", ");
  }

  addIndex(table: Table, name: string, index: Index): string | undefined {
    if (index.kind === "primary") return undefined;
    if (index.parts.some(({ column }) => column.type.kind === "json")) {
      this.#skip("index", indexLabel(table, index), "MySQL cannot index a JSON column");
      return undefined;
    }
    const short = index.name === undefined ? undefined : shortName(index.name);
    if (short !== index.name)
      this.context.findings.notes.add(`The index ${indexLabel(table, index)} is named ${short ?? ""}.`);
    const words = [
      index.kind === "unique" ? "UNIQUE INDEX" : "INDEX",
      ...(short === undefined ? [] : [backquoted(short)]),
    ];
    return `ALTER TABLE ${name} ADD ${words.join(" ")} (${this.#keyParts(table, index)})`;
  }

  addForeignKey(table: Table, name: string, key: ForeignKey, parent: string): string {
    const label = referenceLabel(table.name, key);
    // A name that the server made up would come from the staging table's.
    const constraint = backquoted(shortName(`${table.name}_fk_${table.foreignKeys.indexOf(key) + 1}`));
    if (key.deferred)
      this.#skip("deferral", label, "the key is made, but MySQL checks it at each row and not at commit");
    const takesNull = table.columns.every((column) => !column.notNull || !key.columns.includes(column.name));
    const action = (event: string, what: string) => {
      if (what === "NO ACTION") return "";
      if (what !== "SET DEFAULT" && (what !== "SET NULL" || takesNull)) return ` ON ${event} ${what}`;
      this.#skip("key action", label, `the key is made, but MySQL cannot do its ON ${event} ${what}`);
      return "";
    };
    return (
      `ALTER TABLE ${name} ADD CONSTRAINT ${constraint} FOREIGN KEY (${nameList(key.columns)}) ` +
      `REFERENCES ${parent} (${nameList(key.parentColumns)})` +
      action("DELETE", key.onDelete) +
      action("UPDATE", key.onUpdate)
    );
  }
}

function checkNames(tables: readonly Table[], { findings }: DesignContext): void {
  const reason = "MySQL takes names of 1 to 64 characters, with no emoji and no space at the end. Rename it";
  const isBad = (name: string) => name.length > 64 || /^$| $|[\u{10000}-\u{10FFFF}]/u.test(name);
  for (const { name: table, columns } of tables) {
    if (isBad(table)) findings.problems.push({ table, reason });
    for (const { name: column } of columns)
      if (isBad(column)) findings.problems.push({ table, column, reason });
  }
  const mixed = tables.find(({ name }) => name !== fold(name));
  if (mixed)
    findings.notes.add(
      `Names keep their case. On Linux, write a table's name in that case, as in ${backquoted(mixed.name)}. Quote with backticks.`,
    );
}
