/** All that fairgate needs of one connection of a driver. */
export interface Adapter {
  /** False once it is closed. */
  inTransaction(): boolean;
  /** Runs a statement of ours, unseen by the program's logger and authorizer. */
  exec(sql: string): void;
  /** The same, and gives the values of each row. */
  rows(sql: string): unknown[][];
  /** Whether the error is SQLITE_BUSY, or one of its extended codes. */
  isBusy(error: unknown): boolean;
  readonly loadExtension: (path: string) => void;
}

/** The first value that the statement gives. */
export function valueOf(adapter: Adapter, sql: string): unknown {
  return adapter.rows(sql)[0]?.[0];
}

/** The real path of the connection's file. */
export function fileOf(adapter: Adapter): string {
  return String(adapter.rows("PRAGMA database_list")[0]?.[2]);
}

/** Not a SELECT from the PRAGMA's table, which would fix the snapshot of an open transaction. */
export function hasAttachedFile(adapter: Adapter): boolean {
  return adapter.rows("PRAGMA database_list").some(([index, , file]) => Number(index) > 1 && file !== "");
}
