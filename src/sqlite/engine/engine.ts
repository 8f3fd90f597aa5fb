import { FairgateError } from "../../core/errors.js";
import type { Connection } from "../driver.js";
import { fileIdOf, fileMoved, inMemory } from "../file.js";
import type { Membership } from "../native.js";
import { walLost } from "../open-files.js";
import { isBusy } from "../transport/failures.js";
import { type Frame, Type } from "../transport/frames.js";
import type { WireResult } from "../transport/messages.js";
import { commitGroup } from "./group-commit.js";
import { commitLoneWrite, type LoneWrite } from "./lone-write.js";
import { done, failed, type Progress, type Report, Stopped, type Work } from "./report.js";
import { exec, migrate } from "./scripts.js";
import { begin, control, step } from "./transaction.js";
import { type ConnectionOptions, WriteConnection } from "./write-connection.js";
import { Writer } from "./writer.js";

export interface EngineOptions extends Omit<ConnectionOptions, "onOutdated"> {
  readonly file: string;
  /** The file that handles already have open, which no other may stand in for. */
  readonly fileId: string | null;
  readonly progress: Progress;
}

const alone = new Map<number, (writer: Writer, request: Frame) => Buffer>([
  [Type.attach, (_: Writer, request: Frame) => done(request)],
  [Type.exec, exec],
  [Type.migrate, migrate],
  [Type.begin, begin],
  [Type.step, step],
  [Type.control, control],
]);

/**
 * Runs the scheduler's jobs on SQLite, synchronously: on the broker's SQL thread, or in the caller's
 * own process. It opens the file when there is work, and closes it on `detach`.
 */
export class Engine {
  readonly #options: EngineOptions;
  #fileId: string | null;
  #writer: Writer | undefined;
  /** Commits were left out of the database while no caller was there to be told. The next one is. */
  #pendingError: FairgateError | undefined;
  #rescued = false;

  constructor(options: EngineOptions) {
    this.#options = options;
    this.#fileId = options.fileId;
  }

  /** The open connection's, if there is one. */
  get member(): Membership | undefined {
    return this.#writer?.connection.member;
  }

  /** A job is a group of writes, or one request of another type. */
  run(requests: readonly Frame[]): Report {
    const work = requests[0] ? this.#work(requests[0], requests) : { answers: [] };
    const inTransaction = this.#writer?.connection.db.inTransaction ?? false;
    // Closing would lose a database that lives in memory, and there is nobody else to shield.
    const mayClose = !inTransaction && this.#options.file !== inMemory;
    if (mayClose && (this.#writer?.needsReopen || this.#writer?.plans.wasteMemory)) this.#closeUnasked();
    return Object.assign(work, { inTransaction, fileId: this.#fileId });
  }

  /** Undefined if it has to be a job like any other. Throws the caller's error. */
  runLoneWrite(write: LoneWrite): WireResult | undefined {
    const writer = this.#writer;
    const member = writer?.connection.member;
    const ready =
      writer &&
      !this.#pendingError &&
      !writer.plans.wasteMemory &&
      member?.native.hasFilesInPlace(member.place);
    return ready ? commitLoneWrite(writer, write) : undefined;
  }

  /** The connection, with a handle's settings, if a read on it now would be as on one of its own. */
  idleConnection(flags: number): Connection | undefined {
    const connection = this.#writer?.connection;
    const member = connection?.member;
    if (this.#writer?.plans.schemaReadsCounters || !member?.native.lend(member.place)) return undefined;
    connection?.configure(flags);
    return connection?.db;
  }

  /** Upkeep that should not delay a job's answers. */
  tidy(): void {
    this.#writer?.connection.wal?.trim();
  }

  #work(first: Frame, requests: readonly Frame[]): Work {
    const { file, progress } = this.#options;
    if (first.type !== Type.write) progress.admit();
    try {
      // A transaction's files are checked by its commit.
      const inTransaction = first.type === Type.step || first.type === Type.control;
      if (!inTransaction && !this.#findFiles(first)) {
        this.#fileId = null;
        this.#closeUnasked();
        return { answers: first.type === Type.detach ? [done(first)] : [], moved: true };
      }
      if (first.type === Type.detach) return { answers: [this.#detach(first)] };
      const writer = this.#open();
      if (!inTransaction && first.type !== Type.attach) this.#tell();
      writer.request = first;
      const run = alone.get(first.type);
      return run ? { answers: [run(writer, first)] } : commitGroup(writer, requests);
    } catch (error) {
      this.#writer?.connection.rollBack();
      if (error instanceof Stopped)
        return { answers: [], stopped: requests.indexOf(this.#writer?.request ?? first) };
      return isBusy(error)
        ? { answers: [], busy: true }
        : { answers: [failed(first, error, "not-started", file)] };
    }
  }

  /** False if the database has lost its name. A connection whose WAL or index has is closed, or else this throws. */
  #findFiles({ type }: Frame): boolean {
    const { file } = this.#options;
    const connection = this.#writer?.connection;
    // A write is checked again by its commit.
    const fileState = connection?.files.locateRoughly(type === Type.write ? connection.member : undefined);
    if (!fileState) return this.#fileId === null || fileIdOf(file) === this.#fileId;
    // It stays open, so that it can go on if the database comes back, and take its WAL away if another comes.
    if (fileState === "database gone" && type !== Type.attach && type !== Type.detach) throw fileMoved(file);
    if (fileState.startsWith("database")) return false;
    if (fileState === "in place" || type === Type.detach || this.#closeOutdated()) return true;
    throw walLost(
      file,
      "A reader's transaction keeps its commits from being saved, and writes are refused until that ends.",
    );
  }

  /** False if it has to stay open. */
  #closeOutdated(): boolean {
    const connection = this.#writer?.connection;
    if (!connection) return true;
    if (connection.db.inTransaction) return false;
    connection.files.closeReaders();
    if (connection.wal && !connection.wal.hasSuccessor && !connection.wal.rescue()) return false;
    this.#closeUnasked();
    return (this.#rescued = true);
  }

  #open(): Writer {
    if (this.#writer) return this.#writer;
    const { file, progress } = this.#options;
    const onOutdated = (): void => void this.#closeOutdated();
    const connection = new WriteConnection(file, { ...this.#options, onOutdated });
    if (this.#fileId !== null && connection.files.databaseId !== this.#fileId) {
      connection.close();
      throw fileMoved(file);
    }
    this.#writer = new Writer(connection, progress);
    this.#fileId = connection.files.databaseId;
    // Whoever opened the database before the rescue has pages in its cache. This makes it drop them.
    if (this.#rescued) connection.wal?.checkpoint();
    this.#rescued = false;
    return this.#writer;
  }

  #detach(request: Frame): Buffer {
    // A process that was killed has left a WAL, which only opening and closing clears.
    if (this.#fileId !== null) this.#open();
    const connection = this.#writer?.connection;
    this.#fileId = null;
    this.#writer = undefined;
    try {
      connection?.close();
      this.#tell();
      return done(request);
    } catch (error) {
      return failed(request, error, "unknown", this.#options.file);
    }
  }

  #closeUnasked(): void {
    const connection = this.#writer?.connection;
    this.#writer = undefined;
    try {
      connection?.close();
    } catch (error) {
      // After SQLite's own errors the rows are safe in the WAL, and writes will report the trouble themselves.
      if (error instanceof FairgateError) this.#pendingError = error;
    }
  }

  #tell(): void {
    const error = this.#pendingError;
    this.#pendingError = undefined;
    if (error) throw error;
  }
}
