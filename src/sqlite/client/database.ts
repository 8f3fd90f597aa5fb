import { checkText, checkWork, refused } from "../../core/calls.js";
import type {
  CallOptions,
  ConcurrentTransaction,
  Database,
  Migration,
  Stats,
  Transaction,
} from "../../core/database.js";
import { FairgateError, type Outcome } from "../../core/errors.js";
import { checkMigrations } from "../../core/migrations.js";
import { type CallSettings, callSettings } from "../../core/options.js";
import { callerHolds } from "../../core/transaction-scope.js";
import { inMemory } from "../file.js";
import { toError } from "../transport/failures.js";
import { Flag, Type } from "../transport/frames.js";
import type { WireStatement } from "../transport/messages.js";
import type { Statement } from "../sql/classify.js";
import { refuseMisplaced } from "../sql/refusals.js";
import type { Channel } from "./channel.js";
import { Concurrent } from "./concurrent.js";
import { Reader } from "./reader.js";
import { requestOf, type Shape, unchanged } from "./requests.js";
import type { Connector } from "./connector.js";
import type { Settings } from "./settings.js";
import { commitRecovery, IdempotencyKeys } from "./idempotency-keys.js";
import { Statements } from "./statements.js";
import { type SqliteTransaction, transact } from "./transaction.js";

/** Frees the socket and the connections of a handle that was dropped unclosed. */
const dropped = new FinalizationRegistry<{ channel: Channel; reader: Reader | undefined }>(
  ({ channel, reader }) => {
    const close = async (): Promise<void> => {
      await channel.quiet();
      await reader?.close(false);
      channel.close();
    };
    close().catch(() => undefined);
  },
);

/** A handle on a SQLite file. Writes go down the channel, and reads to the handle's own connection. */
export class SqliteDatabase extends Statements implements Database {
  readonly #connector: Connector;
  readonly #channel: Channel;
  readonly #settings: Settings;
  /** A database in memory has only the one connection. */
  readonly #reader: Reader | undefined;
  /** What a transaction on this handle holds. Handles on one file share it. */
  readonly #lock: unknown;
  readonly #keys: IdempotencyKeys | undefined;
  #concurrent: Concurrent | undefined;
  #closed: Promise<void> | undefined;

  constructor(connector: Connector, channel: Channel, settings: Settings) {
    super();
    this.#connector = connector;
    this.#channel = channel;
    this.#settings = settings;
    this.#reader =
      connector.file === inMemory
        ? undefined
        : new Reader(connector.file, connector.fileId, settings, channel);
    this.#lock = this.#reader ? connector.file : this;
    this.#keys = settings.exactlyOnce ? new IdempotencyKeys() : undefined;
    dropped.register(this, { channel, reader: this.#reader }, this);
  }

  get mode(): Connector["mode"] {
    return this.#connector.mode;
  }

  transaction<T>(work: (tx: Transaction) => T | Promise<T>, options?: CallOptions): Promise<T> {
    try {
      checkWork(work);
      return this.#transact(work, this.#mayWrite(this.#settings.call, options));
    } catch (error) {
      return refused(error);
    }
  }

  concurrent<T>(work: (tx: ConcurrentTransaction) => T | Promise<T>, options?: CallOptions): Promise<T> {
    try {
      checkWork(work);
      const call = this.#mayWrite(this.#settings.call, options);
      const { file, fileId } = this.#connector;
      this.#concurrent ??= new Concurrent({
        lock: this.#lock,
        maxWaiting: this.#settings.maxWaiting,
        newReader: this.#reader && (() => new Reader(file, fileId, this.#settings)),
        commit: (statements, settings) => this.#send(Type.write, 0, statements, settings, () => undefined),
        transact: (exclusive, settings) => this.#transact(exclusive, settings),
      });
      return this.#concurrent.run(work, call);
    } catch (error) {
      return refused(error);
    }
  }

  migrate(migrations: readonly Migration[], options?: CallOptions): Promise<string[]> {
    return this.#script(Type.migrate, () => checkMigrations(migrations), options);
  }

  exec(script: string, options?: CallOptions): Promise<void> {
    if (Array.isArray(options))
      return refused(new TypeError("A script takes no parameters. Use run or batch."));
    const check = (): string => {
      checkText(script);
      return script;
    };
    return this.#script(Type.exec, check, options);
  }

  stats(): Stats {
    return this.#channel.stats();
  }

  close(): Promise<void> {
    const { inUse, waiting } = this.#channel.stats();
    if (callerHolds(this.#lock) && (inUse + waiting > 0 || this.#concurrent?.busy))
      return refused(this.#selfDeadlock("close"));
    return (this.#closed ??= this.#close());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  protected submit<T>(
    statements: WireStatement[],
    shape: Shape<T>,
    options: CallOptions | undefined,
    only?: Statement,
  ): Promise<T> {
    const { call } = this.#settings;
    const first = statements[0];
    if (only?.kind === "read" && first && this.#reader && !this.#closed) {
      refuseMisplaced(only, "alone");
      return this.#reader.read(first, only, shape.flag, callSettings(call, options)) as Promise<T>;
    }
    // This needs no queue, and inside a transaction it is a better answer than a deadlock.
    if (only?.kind === "control") refuseMisplaced(only, "alone");
    const settings = this.#mayWrite(call, options);
    const isPlain = !only && first?.length === 2 && statements.length === 1 && !this.#keys;
    const lone =
      isPlain && this.#channel.loneWrite(first, this.#settings.flags | shape.flag, shape, settings);
    if (lone) return lone;
    return this.#send(
      Type.write,
      shape.flag,
      statements,
      settings,
      shape.decode,
      only?.kind !== "maintenance",
    );
  }

  /** `atomic` is false for work that does not run in one transaction, and so can have no receipt. */
  #send<T>(
    type: number,
    rowsFlag: number,
    body: unknown,
    call: CallSettings,
    decode: (body: never) => T,
    atomic = true,
  ): Promise<T> {
    const flags = this.#settings.flags | rowsFlag;
    if (!this.#keys || !atomic) return this.#channel.request(requestOf(type, flags, body, call, decode));
    return this.#keys.with((idempotencyKey) =>
      this.#channel.request(requestOf(type, flags | Flag.receipt, [body, ...idempotencyKey], call, decode)),
    );
  }

  #transact<T>(work: (tx: SqliteTransaction) => T | Promise<T>, call: CallSettings): Promise<T> {
    const channel = this.#channel;
    const { flags } = this.#settings;
    const keys = this.#keys;
    if (!keys) return transact(channel, this.#lock, flags, call, work);
    return keys.with((idempotencyKey) => {
      const inquire = commitRecovery(channel, this.#connector.file, flags, idempotencyKey, call);
      const recover = (commit: Promise<void>): Promise<void> => keys.follow(commit.catch(inquire));
      return transact(channel, this.#lock, flags, call, work, { idempotencyKey, recover });
    });
  }

  #script<T>(type: number, body: () => unknown, options: CallOptions | undefined): Promise<T> {
    try {
      const call = this.#mayWrite({ ...this.#settings.call, statementTimeoutMs: 0 }, options);
      return this.#send(type, 0, body(), call, unchanged<T>, type !== Type.exec);
    } catch (error) {
      return refused(error);
    }
  }

  /** The call's settings. Throws if it may not join the queue. */
  #mayWrite(defaults: CallSettings, options: CallOptions | undefined): CallSettings {
    const { file } = this.#connector;
    if (this.#closed) throw new FairgateError("FAIRGATE_CLOSED", `This handle on ${file} is closed.`);
    if (this.#settings.readonly) {
      const message = `attempt to write a readonly database: ${file} was opened with readonly: true, which allows only get and all`;
      throw toError({ name: "SqliteError", code: "SQLITE_READONLY", message, outcome: "not-started" });
    }
    if (callerHolds(this.#lock)) throw this.#selfDeadlock("call");
    return callSettings(defaults, options);
  }

  #selfDeadlock(what: "call" | "close"): FairgateError {
    const advice =
      what === "call"
        ? "Use the transaction's own tx in place of db: tx.run, or tx.defer in concurrent()"
        : "Close the handle after it";
    return new FairgateError(
      "FAIRGATE_SELF_DEADLOCK",
      `This ${what} is inside a transaction on ${this.#connector.file}, and would wait for that transaction to end. ${advice}.`,
    );
  }

  async #close(): Promise<void> {
    const channel = this.#channel;
    const { call, readonly } = this.#settings;
    await this.#concurrent?.close();
    await channel.quiet();
    await this.#keys?.settled();
    // The reader goes first, so that the writer is the last connection, and leaves the one file complete.
    await this.#reader?.close(false);
    dropped.unregister(this);
    let detached = false;
    try {
      if (channel.link)
        detached = await channel.request(requestOf(Type.detach, 0, undefined, call, () => true));
    } catch (error) {
      // The file was closed, and is not complete. After any other failure, it was never reached.
      if ((error as { outcome?: Outcome }).outcome === "unknown") throw error;
    } finally {
      channel.close();
    }
    if (!detached && !readonly) await this.#reader?.close(true);
  }
}
