/** SQLite finds a database's WAL and index by name, and never looks again. This does, for `open()`'s connections. */
import { FairgateError } from "../core/errors.js";
import { fileIdOf, inMemory } from "./file.js";
import type { Membership } from "./native.js";

/** "gone" and "replaced" are of the WAL or its index, while the database itself is in place. */
export type FileState = "in place" | "database gone" | "database replaced" | "gone" | "replaced";

const byFile = new Map<string, Set<OpenFiles>>();

/** The three files that one connection has open. */
export class OpenFiles {
  readonly databaseId: string | null;
  readonly #file: string;
  readonly #walId: string | null;
  readonly #indexId: string | null;
  readonly #role: "reader" | "writer";
  readonly #close: () => void;

  /** Call this after the connection's first read. `close` asks the connection's owner to close it, if it can. */
  constructor(file: string, databaseId: string | null, role: "reader" | "writer", close: () => void) {
    this.#role = role;
    this.#file = file;
    this.databaseId = databaseId;
    this.#walId = file === inMemory ? null : fileIdOf(`${file}-wal`);
    this.#indexId = fileIdOf(`${file}-shm`);
    this.#close = close;
    if (file !== inMemory) byFile.set(file, (byFile.get(file) ?? new Set()).add(this));
  }

  /**
   * Call this before opening `file`. The connections of one process share an index, so a new one would be given one
   * that has been deleted.
   */
  static closeOutdated(file: string): void {
    const all = [...(byFile.get(file) ?? [])];
    // They share their fate too, and a process may have thousands.
    if (all[0]?.locate() === "in place") return;
    for (const each of all) if (["gone", "replaced"].includes(each.locate())) each.#close();
  }

  /** Closes the readers of this process that have the same files open. Their snapshots would hold up a checkpoint. */
  closeReaders(): void {
    for (const each of [...(byFile.get(this.#file) ?? [])])
      if (each.#role === "reader" && each.#walId === this.#walId) each.#close();
  }

  get walIsInPlace(): boolean {
    return this.#walId !== null && fileIdOf(`${this.#file}-wal`) === this.#walId;
  }

  get indexIsInPlace(): boolean {
    return this.#indexId !== null && fileIdOf(`${this.#file}-shm`) === this.#indexId;
  }

  /** To ask Node for a WAL's identity slows its next fsync. The extension can do without that, and knows already. */
  locateRoughly(member: Membership | undefined): FileState {
    return member?.native.hasFilesInPlace(member.place) ? "in place" : this.locate();
  }

  locate(): FileState {
    const file = this.#file;
    const database = fileIdOf(file);
    if (database !== this.databaseId) return database === null ? "database gone" : "database replaced";
    if (this.#walId === null) return "in place";
    const [wal, index] = [fileIdOf(`${file}-wal`), fileIdOf(`${file}-shm`)];
    if (wal === this.#walId && index === this.#indexId) return "in place";
    return (wal ?? this.#walId) === this.#walId && (index ?? this.#indexId) === this.#indexId
      ? "gone"
      : "replaced";
  }

  forget(): void {
    const all = byFile.get(this.#file);
    if (all?.delete(this) && all.size === 0) byFile.delete(this.#file);
  }
}

export function walLost(file: string, consequence: string): FairgateError {
  return new FairgateError(
    "FAIRGATE_CONNECTION_LOST",
    `The -wal or -shm file of ${file} was deleted or replaced while it was in use. ${consequence}`,
  );
}
