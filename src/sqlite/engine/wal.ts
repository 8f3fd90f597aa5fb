/** The write connection's WAL: keeping it short, and saving its commits when a file has lost its name. */
import { renameSync, rmSync, statSync } from "node:fs";
import { now } from "../../core/alarm.js";
import { messageOf } from "../../core/errors.js";
import type { Connection } from "../driver.js";
import { fileIdOf } from "../file.js";
import type { Membership } from "../native.js";
import { type OpenFiles, walLost } from "../open-files.js";
import { isBusy } from "../transport/failures.js";

/** Past this size the WAL is emptied, even if writers must wait a moment for readers to move on. */
export const maxWalBytes = 16 * 2 ** 20;
const checkEveryMs = 50;
/**
 * A checkpoint notes once which of SQLite's reader slots are behind, and waits for each to be free. Short reads that
 * follow one another keep a slot taken long after it has caught up, so one long wait fails where many short ones succeed.
 */
const emptyingTries = 25;
const emptyingWaitMs = 10;
/** After a reader has outlasted a trim, writers get this long before they are held up again. */
const trimRestMs = 5000;

interface WalUser {
  readonly db: Connection;
  readonly file: string;
  readonly files: OpenFiles;
  readonly member: Membership | undefined;
  waitingUpTo<T>(waitMs: number, work: () => T): T;
}

/** SQLite would delete a WAL that it finds when it makes a new database. */
export function keepOrphanedWal(file: string): void {
  const wal = `${file}-wal`;
  try {
    // In this order, it cannot be the WAL of a database that another process has just made.
    if (statSync(wal, { throwIfNoEntry: false })?.size && fileIdOf(file) === null)
      renameSync(wal, keptName(wal));
  } catch {
    // Another process has been quicker.
  }
}

function keptName(path: string): string {
  return `${path}.kept-${String(Date.now())}`;
}

export class Wal {
  readonly #connection: WalUser;
  readonly #path: string;
  #nextCheck = 0;

  constructor(connection: WalUser) {
    this.#connection = connection;
    this.#path = `${connection.file}-wal`;
  }

  /** Moves its commits into the database, and empties it. False if another connection is in the way. */
  checkpoint(): boolean {
    try {
      return !this.#connection.db.pragma("main.wal_checkpoint(TRUNCATE)", { simple: true });
    } catch (error) {
      if (isBusy(error)) return false;
      throw error;
    }
  }

  /** SQLite's own checkpoints never wait, so readers that overlap keep the WAL from starting over. */
  trim(): void {
    if (now() < this.#nextCheck || this.#connection.db.inTransaction) return;
    let restMs = checkEveryMs;
    if (this.#bytesAtPath() > maxWalBytes && this.#connection.files.locate() === "in place") {
      try {
        this.#empty();
      } catch {
        // On a full disk, say. The rows are safe in the WAL, and writes will report the trouble themselves.
      }
      if (this.#bytesAtPath() > maxWalBytes) restMs = trimRestMs;
    }
    this.#nextCheck = now() + restMs;
  }

  /**
   * Call this when the WAL or its index has lost its name, and the database has not. It gives false if the commits
   * that only this connection can still reach could not be moved into the database.
   */
  rescue(): boolean {
    const { files, member } = this.#connection;
    // With only the index lost, the next connection makes another from the WAL. Ours may be out of date.
    if (files.walIsInPlace || member?.native.unsavedFrames(member.place) === 0) return true;
    return !this.hasSuccessor && this.#empty();
  }

  /** Somebody has committed to a new WAL, without the old one's commits. The two cannot be merged. */
  get hasSuccessor(): boolean {
    const { file, files } = this.#connection;
    const wal = files.walIsInPlace ? undefined : statSync(this.#path, { throwIfNoEntry: false });
    if (!wal || wal.size > 0) return wal !== undefined;
    // An empty one has held commits too, if the database has been written since it was made. An index that is still
    // shared would then have forgotten ours.
    return (
      !files.indexIsInPlace && (statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0) >= wal.birthtimeMs
    );
  }

  /** Copies the database as this connection sees it, and gives the error that tells of that. */
  keepCopy(): Error {
    const { db, file } = this.#connection;
    const copy = keptName(file);
    const lacks = "The database lacks the commits that were only in that WAL";
    try {
      db.prepare("VACUUM INTO ?").run(copy);
      return walLost(
        file,
        `${lacks}. ${copy} is a copy of it that has them. Check it, since it may hold pages of the newer commits too.`,
      );
    } catch (error) {
      return walLost(file, `${lacks}, and they could not be copied (${messageOf(error)}).`);
    }
  }

  /**
   * Call this after closing a database that has lost its name. SQLite leaves the WAL, and the next file of that name
   * would take it for its own. But it has commits that the database lacks, which may yet come back.
   */
  clearAway(): void {
    const { file, files, member } = this.#connection;
    const present = fileIdOf(file);
    const isEmpty = this.#bytesAtPath() === 0;
    if (!files.walIsInPlace || present === files.databaseId) return;
    // The database may come back while others have these open. The extension sees to a new one when it is opened.
    if (present === null && (member || !isEmpty)) return;
    if (isEmpty) rmSync(this.#path, { force: true });
    else renameSync(this.#path, keptName(this.#path));
    if (files.indexIsInPlace) rmSync(`${file}-shm`, { force: true });
  }

  #empty(): boolean {
    return this.#connection.waitingUpTo(emptyingWaitMs, () => {
      for (let tries = 0; tries < emptyingTries; tries++) if (this.checkpoint()) return true;
      return false;
    });
  }

  #bytesAtPath(): number {
    return statSync(this.#path, { throwIfNoEntry: false })?.size ?? 0;
  }
}
