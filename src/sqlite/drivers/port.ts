/** All that fairgate needs of one connection of a driver. */
export interface Port {
  /** False once it is closed. */
  inTransaction(): boolean;
  /** Runs a statement of ours, unseen by the program's logger and authorizer. */
  exec(sql: string): void;
  /** The same, and gives the values of its first row. */
  row(sql: string): unknown[];
  /** Whether the error is SQLITE_BUSY, or one of its extended codes. */
  isBusy(error: unknown): boolean;
  readonly loadExtension: (path: string) => void;
}

/** The real path of the connection's file. */
export function fileOf(port: Port): string {
  return String(port.row("PRAGMA database_list")[2]);
}

export function hasAttachedFile(port: Port): boolean {
  return port.row("SELECT 1 FROM pragma_database_list WHERE seq > 1 AND file <> ''").length > 0;
}
