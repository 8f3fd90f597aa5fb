import type { WriteConnection } from "./write-connection.js";

export interface Counts {
  changes: bigint;
  rowid: bigint;
}

/** The connection's `changes()` and `last_insert_rowid()`, which all callers share and each must see as its own. */
export class Counters {
  /** The connection's `last_insert_rowid()`, where it is known without asking. */
  knownRowid: bigint | undefined;
  /** What they should give the present caller. */
  own: Counts = { changes: 0n, rowid: 0n };
  readonly #connection: WriteConnection;

  constructor(connection: WriteConnection) {
    this.#connection = connection;
  }

  read(): Counts {
    return this.#connection
      .command("SELECT changes() AS changes, last_insert_rowid() AS rowid")
      .get() as Counts;
  }

  /** From the next `restore` on, both are 0, as on a new connection. */
  reset(): void {
    this.own = { changes: 0n, rowid: 0n };
  }

  /** Our own work moves them: a full-text index writes at each savepoint, and EXPLAIN makes `changes()` 0. */
  restore(): void {
    const { changes, rowid } = this.read();
    if (changes !== this.own.changes || rowid !== this.own.rowid) this.set(this.own);
  }

  /** Setting the rowid disturbs `changes()`, which only changing that many rows puts right. */
  set({ changes, rowid }: Counts): void {
    this.setRowid(rowid);
    if (changes === 1n) return;
    this.#connection
      .command(
        "WITH n(i) AS (SELECT 1 WHERE $times > 0 UNION ALL SELECT i + 1 FROM n WHERE i < $times) " +
          "REPLACE INTO temp.fairgate_rowid (rowid, one) SELECT $rowid, 1 FROM n",
      )
      .run({ times: changes, rowid });
  }

  /**
   * SQL has no way to set it but to insert, so one row is kept in the connection's TEMP database.
   * SQLite's C interface has, but none for `changes()`, and direct mode has to do without it.
   */
  setRowid(rowid: bigint): void {
    this.#connection.command("CREATE TEMP TABLE IF NOT EXISTS fairgate_rowid (one UNIQUE)").run();
    this.#connection.command("REPLACE INTO temp.fairgate_rowid (rowid, one) VALUES (?, 1)").run(rowid);
    this.knownRowid = rowid;
  }
}
