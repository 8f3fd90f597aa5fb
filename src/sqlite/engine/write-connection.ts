import { renameSync, rmSync, statSync } from "node:fs";
import { now } from "../../core/alarm.js";
import { codeOf, type Outcome } from "../../core/errors.js";
import { awaitSharedSyncs, type Connection, loadDriver, type Prepared } from "../driver.js";
import { fileIdOf, inMemory, networkFileSystemOf } from "../file.js";
import { Flag } from "../protocol/frames.js";

/** Past this size the WAL is emptied, even if writers must wait a moment for readers to move on. */
export const maxWalBytes = 16 * 2 ** 20;
const walCheckEveryMs = 50;
/**
 * A checkpoint notes once which of SQLite's reader slots are behind, and waits for each to be free. Short reads that
 * follow one another keep a slot taken long after it has caught up, so one long wait fails where many short ones succeed.
 */
const walTrimTries = 25;
const walTrimWaitMs = 10;
/** After a reader has outlasted a trim, writers get this long before they are held up again. */
const walTrimRestMs = 5000;
/** How long work that has begun, and cannot go back to the queue, waits for a lock. */
const patientMs = 60_000;

/** A failed COMMIT stored nothing if it failed before its last frame was in the WAL. After that, nobody knows. */
export function outcomeOfFailedCommit(error: unknown): Outcome {
  const code = codeOf(error);
  return code.startsWith("SQLITE_IOERR") && code !== "SQLITE_IOERR_WRITE" ? "unknown" : "rolled-back";
}

/** The one connection that writes: its settings, its transactions and its WAL. */
export class WriteConnection {
  readonly db: Connection;
  readonly file: string;
  readonly fileId: string | null;
  readonly #busyMs: number;
  readonly #wal: boolean;
  readonly #walId: string | null;
  readonly #commands = new Map<string, Prepared>();
  #flags = -1;
  #nextWalCheck = 0;

  /** `busyMs` is how long a lock is waited for before the work goes back to the queue. */
  constructor(file: string, busyMs: number) {
    this.file = file;
    this.#busyMs = busyMs;
    this.db = new (loadDriver())(file, { timeout: busyMs }).defaultSafeIntegers();
    try {
      awaitSharedSyncs(this.db);
      // Unless it is set by hand, better-sqlite3 lowers `synchronous` on entering WAL mode.
      this.db.exec(`PRAGMA synchronous = FULL; PRAGMA journal_size_limit = ${String(maxWalBytes)}`);
      const request = networkFileSystemOf(file) ? "journal_mode" : "journal_mode = WAL";
      this.#wal = this.db.pragma(request, { simple: true }) === "wal";
      this.db.exec("SELECT 1 FROM sqlite_schema LIMIT 1");
    } catch (error) {
      this.db.close();
      throw error;
    }
    this.fileId = fileIdOf(file);
    this.#walId = fileIdOf(`${file}-wal`);
  }

  /** A statement of our own, prepared once. */
  command(sql: string): Prepared {
    let prepared = this.#commands.get(sql);
    if (!prepared) this.#commands.set(sql, (prepared = this.db.prepare(sql)));
    return prepared;
  }

  get foreignKeys(): boolean {
    return (this.#flags & Flag.foreignKeys) !== 0;
  }

  /** Takes a request's settings. Neither can change inside a transaction. */
  configure(requestFlags: number): void {
    const flags = requestFlags & (Flag.fullSync | Flag.foreignKeys);
    if (flags === this.#flags) return;
    // Without a WAL, NORMAL risks the whole file in a power cut, not just the last commits.
    const full = (flags & Flag.fullSync) !== 0 || !this.#wal;
    this.db.exec(
      `PRAGMA synchronous = ${full ? "FULL" : "NORMAL"}; PRAGMA fullfsync = ${String(full)};` +
        `PRAGMA checkpoint_fullfsync = true; PRAGMA foreign_keys = ${String((flags & Flag.foreignKeys) !== 0)}`,
    );
    this.#flags = flags;
  }

  /** Call this when a script may have changed what `configure` set. */
  forgetSettings(): void {
    this.#flags = -1;
  }

  commit(): void {
    // Without a WAL, a commit has to wait for readers.
    if (this.#wal) this.command("COMMIT").run();
    else this.waitingUpTo(patientMs, () => this.command("COMMIT").run());
  }

  rollBack(): void {
    if (this.db.inTransaction) this.command("ROLLBACK").run();
  }

  waitingUpTo<T>(waitMs: number, work: () => T): T {
    this.db.exec(`PRAGMA busy_timeout = ${String(waitMs || patientMs)}`);
    try {
      return work();
    } finally {
      this.db.exec(`PRAGMA busy_timeout = ${String(this.#busyMs)}`);
    }
  }

  /** SQLite's own checkpoints never wait, so readers that overlap keep the WAL from starting over. */
  trimWal(): void {
    if (!this.#wal || this.db.inTransaction || now() < this.#nextWalCheck) return;
    const oversize = (): boolean =>
      (statSync(`${this.file}-wal`, { throwIfNoEntry: false })?.size ?? 0) > maxWalBytes;
    let restMs = walCheckEveryMs;
    if (oversize()) {
      this.waitingUpTo(walTrimWaitMs, () => {
        for (let tries = 0; tries < walTrimTries; tries++) if (this.#checkpoint() !== "busy") break;
      });
      if (oversize()) restMs = walTrimRestMs;
    }
    this.#nextWalCheck = now() + restMs;
  }

  /** Moves the WAL's rows into the file first: a read-only connection that closed last would leave them. */
  close(): void {
    try {
      this.rollBack();
      this.db.exec("PRAGMA synchronous = FULL");
      this.#checkpoint();
    } finally {
      this.db.close();
    }
    if (this.file !== inMemory && fileIdOf(this.file) !== this.fileId) this.#clearWalAway();
  }

  /**
   * SQLite leaves the WAL of a file that has gone, and the next file of that name would take it for its own. But a
   * reader may have kept its commits out of the file, which may yet come back.
   */
  #clearWalAway(): void {
    const wal = `${this.file}-wal`;
    if (this.#walId === null || fileIdOf(wal) !== this.#walId) return;
    if (!statSync(wal, { throwIfNoEntry: false })?.size) rmSync(wal, { force: true });
    else if (fileIdOf(this.file) === null) return;
    else renameSync(wal, `${wal}.kept-${String(Date.now())}`);
    rmSync(`${this.file}-shm`, { force: true });
  }

  #checkpoint(): "done" | "busy" | "failed" {
    try {
      return this.db.pragma("main.wal_checkpoint(TRUNCATE)", { simple: true }) ? "busy" : "done";
    } catch {
      // On a full disk, say. The rows are safe in the WAL, and writes will report the trouble themselves.
      return "failed";
    }
  }
}
