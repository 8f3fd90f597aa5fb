/** What a move needs of a server. */
import { createHash } from "node:crypto";
import { type Findings, type Index, MoveStopped, type Reference, type Table, type Type } from "./model.js";
import type { Snapshot } from "./source/snapshot.js";
import type { Rules } from "./values.js";

/** Values in the spelling of values.ts. */
export type Row = (string | null)[];

export interface TargetColumn {
  readonly name: string;
  readonly type: Type;
  readonly notNull: boolean;
  /** The server computes it, so it is compared and not loaded. */
  readonly computed?: boolean;
}

/** A table that the server had before the move. */
export interface TargetTable {
  readonly name: string;
  readonly columns: readonly (TargetColumn & { readonly hasDefault: boolean })[];
  readonly references: readonly Reference[];
  /** Why it cannot be filled, if it cannot. */
  readonly unfit: string | undefined;
}

export interface Field extends TargetColumn {
  /** The column's name in the file. */
  readonly source: string;
}

/** One table's way from the file to the server. */
export interface Load {
  readonly table: Table;
  /** The table that takes the rows. */
  readonly name: string;
  readonly fields: readonly Field[];
}

export interface Statement {
  readonly table: string;
  readonly sql: string;
  /** The index that it builds. */
  readonly index?: Index;
}

/** The tables that a move creates. */
export interface Design {
  readonly loads: readonly Load[];
  readonly beforeRows: readonly Statement[];
  readonly afterRows: readonly Statement[];
  /** The statements as a user would write them. */
  readonly ddl: readonly string[];
}

export interface DesignContext {
  readonly snapshot: Snapshot;
  readonly rules: Rules;
  readonly findings: Findings;
}

/** The server refused a row. `position` counts from 1. */
export class RowRefused extends Error {
  constructor(
    reason: string,
    readonly position: number,
    readonly column: string | undefined,
  ) {
    super(reason);
  }
}

/** Until `commit`, nothing that a move writes can be seen in the user's tables. */
export interface Target {
  readonly dialect: "postgres" | "mysql";
  /** Why this login cannot create tables, where that is known. */
  readonly cannotCreate: string | undefined;
  /** Keeps other moves out, and clears what a killed one left. A dry run does not call it. */
  begin(): Promise<void>;
  tables(): Promise<TargetTable[]>;
  hasRows(name: string): Promise<boolean>;
  design(tables: readonly Table[], context: DesignContext): Design;
  run(sql: string): Promise<void>;
  /** Calls `load` for each of these existing tables, in a way that their foreign keys allow. */
  fill(loads: readonly Load[], load: (load: Load) => Promise<void>): Promise<void>;
  /** A row holds the fields that are not computed. Throws RowRefused where it can tell the row. */
  write(load: Load, rows: Iterable<Row>): Promise<void>;
  read(load: Load, onRow: (row: Row) => void): Promise<void>;
  prepareCommit(loads: readonly Load[]): Promise<void>;
  /** Makes all of it visible. By its end, each identity is past its table's rows. */
  commit(loads: readonly Load[]): Promise<void>;
  /** Undoes whatever was not committed. It never throws. */
  close(): Promise<void>;
}

/** How long a move waits for a lock, or for another move to end. */
export const lockTimeoutSeconds = 30;

/** `holder` says how to end it, where that is known. */
export function anotherMove(holder: string | undefined): MoveStopped {
  const advice = holder === undefined ? "" : `. If its command has ended, end its session with ${holder}`;
  return new MoveStopped({
    reason: `another move to this database is still running after ${lockTimeoutSeconds} s${advice}`,
  });
}

/** An index's name in at most 63 bytes, which both servers take. */
export function shortName(name: string): string {
  if (Buffer.byteLength(name) <= 63) return name;
  const start = Buffer.from(name)
    .toString("utf8", 0, 54)
    .replace(/\uFFFD$/, "");
  return `${start}_${createHash("sha256").update(name).digest("hex").slice(0, 8)}`;
}
