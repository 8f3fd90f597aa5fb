/** What a move knows of a SQLite file, and what it reports. */

export type Kind =
  | "integer"
  | "float"
  | "decimal"
  | "boolean"
  | "text"
  | "blob"
  | "date"
  | "time"
  | "timestamp"
  | "json"
  | "uuid"
  /** Django's durations, which are numbers in SQLite and intervals in PostgreSQL. */
  | "microseconds";

/** What a column on the server can hold. */
export interface Type {
  readonly kind: Kind;
  /** Numbers, text and blobs do not stand for one another: 1 and '1' would become one value. */
  readonly strict?: boolean;
  readonly range?: readonly [bigint, bigint];
  /** In characters, or in bytes for a blob. */
  readonly length?: number;
  readonly precision?: number;
  /** Digits after the point, of a decimal or of a time's seconds. */
  readonly scale?: number;
  /** A float of 32 bits. */
  readonly single?: boolean;
  /** A timestamp that the server shows in each session's own zone. */
  readonly zoned?: boolean;
  /** JSON that the server stores parsed, and so spells its own way. */
  readonly parsed?: boolean;
  /** In place of the kind's usual type. */
  readonly postgresName?: "timestamp" | "inet";
}

export interface Column {
  readonly name: string;
  type: Type;
  /** Its type as written, such as `VARCHAR(20)`, which SQLite does not enforce. */
  readonly declared: string;
  readonly notNull: boolean;
  /** In SQLite's SQL. */
  readonly default: string | undefined;
  /** In lower case. */
  readonly collation: string;
  /** It is the rowid, which SQLite fills in. */
  readonly identity: boolean;
}

export interface Index {
  /** Undefined for a PRIMARY KEY or UNIQUE constraint. */
  readonly name: string | undefined;
  readonly kind: "primary" | "unique" | "plain";
  readonly parts: readonly { column: Column; descending: boolean; collation: string }[];
}

/** The columns of a foreign key, by name. */
export interface Reference {
  readonly columns: readonly string[];
  readonly parent: string;
  readonly parentColumns: readonly string[];
}

export interface ForeignKey extends Reference {
  readonly onDelete: string;
  readonly onUpdate: string;
  readonly deferred: boolean;
}

export interface Table {
  readonly name: string;
  readonly columns: readonly Column[];
  readonly indexes: readonly Index[];
  readonly foreignKeys: ForeignKey[];
  /** The columns that find one row: the rowid, where there is one. */
  readonly locator: readonly string[];
  readonly rows: number;
  /** The highest id that AUTOINCREMENT has given, even to a row since deleted. */
  readonly lastId: bigint;
}

/** Something in the file that the server will not have. */
export interface Skipped {
  readonly kind: string;
  readonly name: string;
  readonly reason: string;
}

/** Something that stops the move. */
export interface Problem {
  readonly table?: string;
  readonly column?: string;
  readonly row?: string;
  readonly reason: string;
}

export interface Findings {
  readonly skipped: Skipped[];
  readonly problems: Problem[];
  /** What the user must know to use the result. */
  readonly notes: Set<string>;
}

/** A value cannot arrive exactly. The message goes on from the value: "is not an integer". */
export class Unfit extends Error {}

export class MoveStopped extends Error {
  constructor(readonly problem: Problem) {
    super(problem.reason);
  }
}

/** SQLite folds the case of ASCII letters, and of no others. */
export function fold(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => letter.toLowerCase());
}

/** The item of that name, or else the one whose name differs only in case. */
export function named<T extends { name: string }>(items: readonly T[], name: string): T | undefined {
  return items.find((item) => item.name === name) ?? items.find((item) => fold(item.name) === fold(name));
}

/** A name as SQLite and PostgreSQL quote it. */
export function quoted(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

export function indexLabel(table: Table, { name, parts }: Index): string {
  return name ?? `${table.name} (${parts.map(({ column }) => column.name).join(", ")})`;
}

export function referenceLabel(table: string, { columns, parent }: Reference): string {
  return `${table} (${columns.join(", ")}) → ${parent}`;
}
