import { codeOf, type Outcome } from "../../core/errors.js";
import { type Connection, loadDriver, loadExtensionInto, type Prepared } from "../driver.js";
import { fileIdOf, fileMoved, inMemory, networkFileSystemOf } from "../file.js";
import { type Membership, Option } from "../native.js";
import { OpenFiles, walLost } from "../open-files.js";
import { incomplete } from "../transport/failures.js";
import { Flag } from "../transport/frames.js";
import { Stopped } from "./report.js";
import { keepOrphanedWal, maxWalBytes, Wal } from "./wal.js";

/** How long work that has begun, and cannot go back to the queue, waits for a lock. */
const lockWaitMs = 60_000;

export interface ConnectionOptions {
  /** How long a lock is waited for before the work goes back to the queue. */
  readonly busyMs: number;
  /** It is itself a member of the file's queue. In the broker it is not: the scheduler is, on another thread. */
  readonly takesTurns?: boolean;
  /** Asks for it to be closed, since its WAL or index has lost its name. */
  readonly onOutdated?: () => void;
}

/** A failed COMMIT stored nothing if it failed before its last frame was in the WAL. After that, nobody knows. */
export function outcomeOfFailedCommit(error: unknown): Outcome {
  const code = codeOf(error);
  return code.startsWith("SQLITE_IOERR") && code !== "SQLITE_IOERR_WRITE" ? "unknown" : "rolled-back";
}

/** The one connection that writes: its settings and its transactions. */
export class WriteConnection {
  readonly db: Connection;
  readonly file: string;
  readonly files: OpenFiles;
  /** Undefined with a rollback journal. */
  readonly wal: Wal | undefined;
  /** Undefined without the native library. */
  readonly member: Membership | undefined;
  readonly #busyMs: number;
  readonly #commands = new Map<string, Prepared>();
  #flags = -1;

  constructor(file: string, { busyMs, takesTurns = false, onOutdated = () => undefined }: ConnectionOptions) {
    this.file = file;
    this.#busyMs = busyMs;
    OpenFiles.closeOutdated(file);
    if (file !== inMemory) keepOrphanedWal(file);
    this.db = new (loadDriver())(file, { timeout: busyMs }).defaultSafeIntegers();
    const databaseId = fileIdOf(file);
    try {
      const options = takesTurns ? Option.scheduled | Option.deferred : Option.noTurns;
      if (file !== inMemory || takesTurns) this.member = loadExtensionInto(this.db, options);
      // Unless it is set by hand, better-sqlite3 lowers `synchronous` on entering WAL mode.
      this.db.exec(`PRAGMA synchronous = FULL; PRAGMA journal_size_limit = ${String(maxWalBytes)}`);
      const request = networkFileSystemOf(file) ? "journal_mode" : "journal_mode = WAL";
      if (this.db.pragma(request, { simple: true }) === "wal") this.wal = new Wal(this);
      this.db.exec("SELECT 1 FROM sqlite_schema LIMIT 1");
    } catch (error) {
      this.#disconnect();
      throw error;
    }
    this.files = new OpenFiles(file, databaseId, "writer", onOutdated);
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
    const full = (flags & Flag.fullSync) !== 0 || !this.wal;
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

  /** Throws unless a commit would be in the files that are at the path. */
  checkInPlace(): void {
    const fileState = this.files.locate();
    if (fileState === "in place") return;
    if (fileState.startsWith("database")) throw fileMoved(this.file);
    throw walLost(this.file, "Never delete them: they are part of the database.");
  }

  commit(): void {
    // The extension makes this check itself, as it writes the last frame.
    if (!this.member || !this.wal) this.checkInPlace();
    try {
      // Without a WAL, a commit has to wait for readers.
      if (this.wal) this.command("COMMIT").run();
      else this.waitingUpTo(lockWaitMs, () => this.command("COMMIT").run());
    } catch (error) {
      if (codeOf(error) === "SQLITE_READONLY_DBMOVED") this.checkInPlace();
      throw error;
    }
  }

  rollBack(): void {
    if (this.db.inTransaction) this.command("ROLLBACK").run();
  }

  waitingUpTo<T>(waitMs: number, work: () => T): T {
    this.db.exec(`PRAGMA busy_timeout = ${String(waitMs || lockWaitMs)}`);
    try {
      return work();
    } finally {
      this.db.exec(`PRAGMA busy_timeout = ${String(this.#busyMs)}`);
    }
  }

  /** Throws `Stopped` if the statement is interrupted, after `limitMs` (0 for no limit) or by another thread. */
  within<T>(limitMs: number, statement: () => T): T {
    const { member } = this;
    member?.native.watch(member.place, limitMs);
    try {
      return statement();
    } catch (error) {
      throw codeOf(error) === "SQLITE_INTERRUPT" ? new Stopped() : error;
    } finally {
      member?.native.unwatch(member.place);
    }
  }

  /** Keeps the turn from one commit to the next. */
  inOneTurn<T>(work: () => T): T {
    const { member } = this;
    member?.native.keep(member.place, 1);
    try {
      return work();
    } finally {
      member?.native.keep(member.place, 0);
    }
  }

  /** Closes it in any case. Throws if the database is then left without some of the commits. */
  close(): void {
    const { wal, files } = this;
    const fileState = files.locate();
    files.forget();
    try {
      this.rollBack();
      this.db.exec("PRAGMA synchronous = FULL");
      if (fileState === "in place") this.#completeFile();
      // A database that has lost its name is left alone: it may be deleted, or in use under another.
      else if (!fileState.startsWith("database") && wal && !wal.rescue()) throw wal.keepCopy();
    } finally {
      this.#disconnect();
      if (fileState.startsWith("database")) wal?.clearAway();
    }
  }

  /** SQLite would do this only as the last to close, and a read-only connection never. */
  #completeFile(): void {
    try {
      this.wal?.checkpoint();
    } catch (error) {
      throw incomplete(error);
    }
  }

  #disconnect(): void {
    this.member?.native.leave(this.member.place);
    this.db.close();
  }
}
