import { now, pause } from "../../core/alarm.js";
import { pollPauseMs } from "../../core/backoff.js";
import { BoundedCache } from "../../core/bounded-cache.js";
import type { Row } from "../../core/database.js";
import { aborted, codeOf, FairgateError } from "../../core/errors.js";
import type { CallSettings } from "../../core/options.js";
import { duration } from "../../core/text.js";
import {
  type Connection,
  loadDriver,
  loadExtensionInto,
  maxPreparedLength,
  type Prepared,
} from "../driver.js";
import { fileIdOf, fileMoved } from "../file.js";
import { type Membership, Option } from "../native.js";
import { OpenFiles } from "../open-files.js";
import { incomplete, isBusy, toError, toFailure } from "../transport/failures.js";
import { Flag } from "../transport/frames.js";
import type { WireStatement } from "../transport/messages.js";
import { type RawRows, rawRows } from "../sql/read-check.js";
import { narrowInteger } from "../transport/values.js";
import { type Binder, binderFor } from "../sql/bind.js";
import type { Statement } from "../sql/classify.js";
import type { Channel } from "./channel.js";
import type { Settings } from "./settings.js";

interface Plan {
  readonly prepared: Prepared;
  readonly bind: Binder;
  /** It has a column named `__proto__`, which the driver's own rows would lose. */
  readonly raw: boolean;
}

/** How long SQLite itself may block the event loop on a lock. Longer waits are done with timers. */
const busyMs = 5;
/** To see that its files are in place costs as much as a small read. */
const checkEveryMs = 1;

function narrow(row: Row): Row {
  for (const name in row) {
    const value = row[name];
    if (typeof value === "bigint") row[name] = narrowInteger(value);
  }
  return row;
}

export function objectsOf({ columns, rows }: RawRows): Row[] {
  return rows.map((row) => narrow(Object.fromEntries(columns.map((name, index) => [name, row[index]]))));
}

/** A handle's own connection, for reads. It is opened by the first: a process that only writes never loads SQLite. */
export class Reader {
  readonly #file: string;
  readonly #fileId: string | null;
  readonly #settings: Settings;
  readonly #channel: Channel | undefined;
  readonly #plans = new BoundedCache<Plan>(maxPreparedLength);
  readonly #waiting = new Set<Promise<unknown>>();
  #db: Connection | undefined;
  #files: OpenFiles | undefined;
  #member: Membership | undefined;
  #nextCheck = 0;

  /** With a `channel`, it reads on the connection that writes, for as long as that is in this process and free. */
  constructor(file: string, fileId: string | null, settings: Settings, channel?: Channel) {
    this.#channel = channel;
    this.#file = file;
    this.#fileId = fileId;
    this.#settings = settings;
  }

  /** Gives what `run`, `get` or `all` gives, as `rowsFlag` says. */
  read(wire: WireStatement, statement: Statement, rowsFlag: number, call: CallSettings): Promise<unknown> {
    return this.#retryWhileBusy(() => this.#run(wire, statement, rowsFlag), call);
  }

  /** Reads in a transaction, which the first read begins. A reader that is used for this is used for nothing else. */
  readInSnapshot(
    [sql, params]: WireStatement,
    statement: Statement,
    rowsFlag: number,
    call: CallSettings,
  ): Promise<RawRows> {
    return this.#retryWhileBusy(() => {
      const { prepared, bind } = this.#plan(sql, statement);
      if (!prepared.database.inTransaction) prepared.database.exec("BEGIN");
      return rawRows(prepared.reader ? prepared.raw() : prepared, bind(params), rowsFlag);
    }, call);
  }

  async endSnapshot(): Promise<void> {
    await Promise.allSettled(this.#waiting);
    if (this.#db?.inTransaction) this.#db.exec("ROLLBACK");
  }

  #retryWhileBusy<T>(attempt: () => T, call: CallSettings): Promise<T> {
    try {
      return Promise.resolve(this.#onPresentFiles(attempt));
    } catch (error) {
      if (!isBusy(error)) throw this.#explain(error);
      const waiting = this.#retry(attempt, call).finally(() => this.#waiting.delete(waiting));
      this.#waiting.add(waiting);
      return waiting;
    }
  }

  /** A WAL that has been deleted still has the newest commits, until another has its name. */
  #onPresentFiles<T>(attempt: () => T): T {
    if (this.#files && now() >= this.#nextCheck) {
      const fileState = this.#files.locateRoughly(this.#member);
      // A read-only handle keeps the file that it has, since renaming a new one in is a way to publish data.
      if (fileState === "database replaced" && !this.#settings.readonly) throw fileMoved(this.#file);
      if (fileState === "replaced") this.#disconnect();
      this.#nextCheck = now() + checkEveryMs;
    }
    try {
      return attempt();
    } catch (error) {
      // The extension has noticed first.
      if (codeOf(error) !== "SQLITE_IOERR_VNODE") throw error;
      this.#disconnect();
      return attempt();
    }
  }

  /** With `tidy`, the connection is opened if need be, so that closing it last leaves no WAL. */
  async close(tidy: boolean): Promise<void> {
    await Promise.allSettled(this.#waiting);
    try {
      if (tidy) this.#open().pragma("wal_checkpoint(PASSIVE)");
    } catch (error) {
      // Otherwise the file is gone, or somebody else has it open and will do the same.
      if (/^SQLITE_(FULL|IOERR)/.test(codeOf(error)))
        throw toError(toFailure(incomplete(error), "unknown", this.#file));
    } finally {
      this.#disconnect();
    }
  }

  #disconnect(): void {
    this.#files?.forget();
    this.#plans.clear();
    this.#db?.close();
    this.#db = this.#files = this.#member = undefined;
  }

  /** Readers are kept out only briefly in WAL mode: during recovery, or another connection's last checkpoint. */
  async #retry<T>(attempt: () => T, { acquireTimeoutMs, signal }: CallSettings): Promise<T> {
    const began = now();
    for (;;) {
      await pause(Math.min(pollPauseMs(now() - began), 50));
      if (signal?.aborted) throw aborted(signal);
      try {
        return attempt();
      } catch (error) {
        if (!isBusy(error)) throw this.#explain(error);
      }
      if (acquireTimeoutMs > 0 && now() - began >= acquireTimeoutMs) {
        throw new FairgateError(
          "FAIRGATE_ACQUIRE_TIMEOUT",
          `Waited ${duration(now() - began)} to read ${this.#file}: a program outside the gate has locked readers out. End its transaction, or raise acquireTimeoutMs.`,
        );
      }
    }
  }

  #plan(sql: string, statement: Statement): Plan {
    const lent =
      this.#db || statement.pragma || statement.introspects
        ? undefined
        : this.#channel?.link?.idleConnection?.(this.#settings.flags);
    const db = lent ?? this.#open();
    const known = this.#plans.get(sql);
    if (known?.prepared.database === db) return known;
    // SQLite notices that the schema has changed only when a statement reads the file.
    if (statement.introspects) db.exec("SELECT 1 FROM sqlite_schema LIMIT 1");
    const prepared = db.prepare(sql.slice(statement.start, statement.end));
    const raw = prepared.reader && prepared.columns().some(({ name }) => name === "__proto__");
    const plan = { prepared, bind: binderFor(statement.parameters), raw };
    return statement.introspects ? plan : this.#plans.keep(sql, plan);
  }

  #run([sql, params]: WireStatement, statement: Statement, rowsFlag: number): unknown {
    const plan = this.#plan(sql, statement);
    const { prepared } = plan;
    const binding = plan.bind(params);
    if (plan.raw && rowsFlag !== 0) {
      const rows = objectsOf(rawRows(prepared.raw(), binding, rowsFlag));
      return rowsFlag === Flag.allRows ? rows : rows[0];
    }
    if (rowsFlag === Flag.allRows && prepared.reader) return (prepared.all(...binding) as Row[]).map(narrow);
    if (rowsFlag === Flag.firstRow && prepared.reader) {
      const row = prepared.get(...binding) as Row | undefined;
      return row && narrow(row);
    }
    prepared.run(...binding);
    return rowsFlag === 0
      ? { changes: 0, lastInsertRowid: undefined }
      : rowsFlag === Flag.allRows
        ? []
        : undefined;
  }

  #open(): Connection {
    if (this.#db) return this.#db;
    if (fileIdOf(this.#file) !== this.#fileId) throw fileMoved(this.#file);
    OpenFiles.closeOutdated(this.#file);
    const { readonly, flags } = this.#settings;
    const db = new (loadDriver())(this.#file, {
      readonly,
      fileMustExist: true,
      timeout: busyMs,
    }).defaultSafeIntegers();
    try {
      this.#member = loadExtensionInto(db, Option.noTurns);
      // The last two only make a PRAGMA that asks for them give the handle's own settings.
      db.exec(
        `PRAGMA query_only = true; PRAGMA foreign_keys = ${String((flags & Flag.foreignKeys) !== 0)};` +
          `PRAGMA synchronous = ${flags & Flag.fullSync ? "FULL" : "NORMAL"}; SELECT 1 FROM sqlite_schema LIMIT 1`,
      );
    } catch (error) {
      db.close();
      throw error;
    }
    this.#files = new OpenFiles(this.#file, this.#fileId, "reader", () => {
      this.#disconnect();
    });
    return (this.#db = db);
  }

  #explain(error: unknown): Error {
    return toError(toFailure(error, "not-started", this.#file));
  }
}
