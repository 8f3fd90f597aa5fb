/** A subclass of node:sqlite's DatabaseSync that takes turns. Nothing here may load better-sqlite3. */
import type { DatabaseSync as Stock, DatabaseSyncOptions, StatementSync } from "node:sqlite";
import { FairgateError } from "../../core/errors.js";
import { DropInConnection } from "./connection.js";
import { isCovered } from "./covered.js";
import { exclusively } from "./exclusive.js";
import { intentOf, write } from "./intent.js";
import { openable } from "./journal.js";
import type { Adapter } from "./adapter.js";
import { isQuiet, quietly } from "./quiet.js";
import { type Settings, settingsFrom, type TurnOptions, withTimeout } from "./settings.js";
import { prepareWatched } from "./statements.js";
import { dropInFor } from "../stock-classes.js";

type Driver = typeof Stock;
type Method = (this: object, ...args: unknown[]) => unknown;

const sqliteOk = 0;
const sqliteBusy = 5;

/** Each open connection to a file. */
const connections = new WeakMap<object, DropInConnection>();

function adapterOf(db: Stock, { prototype: stock }: Driver): Adapter {
  return {
    inTransaction: () => db.isOpen && db.isTransaction,
    exec(sql) {
      quietly(() => {
        stock.exec.call(db, sql);
      });
    },
    rows: (sql) =>
      quietly(() =>
        stock.prepare
          .call(db, sql)
          .all()
          .map((row) => Object.values(row as object) as unknown[]),
      ),
    isBusy: (error) =>
      (Number((error as { errcode?: unknown } | null | undefined)?.errcode) & 0xff) === sqliteBusy,
    loadExtension(path) {
      stock.enableLoadExtension.call(db, true);
      stock.loadExtension.call(db, path);
    },
  };
}

/** A tag store prepares its statements itself, out of sight of `prepare`. */
function gateTagStore(store: object, db: object): object {
  for (const name of ["run", "get", "all", "iterate"]) {
    const method = Reflect.get(store, name) as Method;
    const value = (...args: unknown[]): unknown => {
      const connection = connections.get(db);
      const [strings] = args;
      const call = (): unknown => method.apply(store, args);
      return connection && Array.isArray(strings)
        ? connection.perform(intentOf(strings.join("?")), call)
        : call();
    };
    Object.defineProperty(store, name, { value, configurable: true, writable: true });
  }
  return store;
}

/** The methods that only some versions of Node have. Each gets the driver's own to call. */
const laterMethods: Record<string | symbol, (db: object, call: Method, args: unknown[]) => unknown> = {
  applyChangeset: (db, method, args) => {
    const call = (): unknown => method.apply(db, args);
    const connection = connections.get(db);
    return connection ? connection.perform(write, call) : call();
  },
  createTagStore: (db, method, args) => gateTagStore(method.apply(db, args) as object, db),
  setAuthorizer: (db, method, [authorize, ...rest]) => {
    const ours = (...args: unknown[]): unknown =>
      isQuiet() ? sqliteOk : (authorize as Method).apply(db, args);
    return method.call(db, typeof authorize === "function" ? ours : authorize, ...rest);
  },
  deserialize: (db, method, [image, ...rest]) => method.call(db, openable(image), ...rest),
  serialize: (db, method, args) => {
    const image = method.apply(db, args) as Uint8Array;
    return connections.get(db)?.journal.unmark(image) ?? image;
  },
};

/** `location` came with `isTransaction`, and with `timeout`. */
export function canTakeTurns(Driver: Driver): boolean {
  return "location" in Driver.prototype;
}

function subclassOf(Driver: Driver): Driver {
  if (!canTakeTurns(Driver)) {
    const message = `The drop-in for node:sqlite needs Node 22.16 or later, and this is ${process.version}.`;
    throw new FairgateError("FAIRGATE_CONFIG", message);
  }

  class DatabaseSync extends Driver {
    readonly #settings: Settings;
    readonly #timeoutMs: number;
    readonly #readOnly: boolean;
    readonly #covered: boolean;
    readonly #allowsExtensions: boolean;
    #loadsExtensions: boolean;

    constructor(path: string | Buffer | URL, options?: DatabaseSyncOptions & TurnOptions) {
      const settings = settingsFrom(options);
      const covered = isCovered(path);
      const given = withTimeout(options, settings);
      const asked: unknown = given.allowExtension;
      // Under Node's permission model, asking for extensions is an error. So is an option of the wrong type.
      const asksForUs =
        typeof given === "object" && !("permission" in process) && (asked === undefined || asked === false);
      const ours = asksForUs ? { ...given, allowExtension: true } : given;
      super(path, covered && (options as unknown) !== null ? ours : options === undefined ? {} : options);
      this.#covered = covered;
      this.#allowsExtensions = this.#loadsExtensions = asked === true;
      this.#settings = settings;
      this.#timeoutMs = Math.max(given.timeout, 0);
      this.#readOnly = given.readOnly === true || /^file:.*[?&](mode=ro|immutable=1)(&|$)/.test(String(path));
      if (this.isOpen) this.#opened();
    }

    override open(): void {
      super.open();
      this.#opened();
    }

    override enableLoadExtension(allow: boolean): void {
      if ((allow as unknown) === true && !this.#allowsExtensions) {
        // A connection of the driver's own gives the driver's own refusal.
        new Driver(":memory:").enableLoadExtension(true);
      }
      super.enableLoadExtension(allow);
      this.#loadsExtensions = allow;
    }

    override prepare(sql: string, ...options: unknown[]): StatementSync {
      const connection = connections.get(this);
      const prepare = (): StatementSync => super.prepare(sql, ...options);
      return connection ? prepareWatched(connection, sql, prepare) : prepare();
    }

    override exec(script: string): void {
      const connection = this.isOpen && connections.get(this);
      const exec = (sql: string): void => {
        super.exec(sql);
      };
      if (connection) connection.exec(script, exec);
      else exec(script);
    }

    exclusive<T>(work: () => T): T {
      return exclusively(this.isOpen ? connections.get(this) : undefined, work);
    }

    #opened(): void {
      const adapter = adapterOf(this, Driver);
      if (this.#covered && this.location())
        connections.set(this, new DropInConnection(adapter, this.#settings, this.#timeoutMs, this.#readOnly));
      if (!this.#loadsExtensions) super.enableLoadExtension(false);
    }
  }

  for (const name of Reflect.ownKeys(laterMethods)) {
    const method = Reflect.get(Driver.prototype, name) as Method | undefined;
    const value: Method = function (...args) {
      return method && laterMethods[name]?.(this, method, args);
    };
    if (method)
      Object.defineProperty(DatabaseSync.prototype, name, { value, configurable: true, writable: true });
  }
  return DatabaseSync;
}

export function gateNodeSqlite(Driver: Driver): Driver {
  return dropInFor(Driver, subclassOf);
}
