/** A subclass of better-sqlite3's Database that takes turns. It uses only the driver's public interface. */
import type BetterSqlite3 from "better-sqlite3";
import { codeOf } from "../../core/errors.js";
import type { Driver } from "../driver.js";
import { DropInConnection } from "./connection.js";
import { isCovered } from "./covered.js";
import { exclusively } from "./exclusive.js";
import { intentOf } from "./intent.js";
import { openable } from "./journal.js";
import type { Adapter } from "./adapter.js";
import { isQuiet, quietly } from "./quiet.js";
import { settingsFrom, type TurnOptions, withTimeout } from "./settings.js";
import { prepareWatched } from "./statements.js";
import { dropInFor } from "../stock-classes.js";

type Stock = BetterSqlite3.Database;
type Work = (this: unknown, ...args: unknown[]) => unknown;
type Variant = "default" | "deferred" | "immediate" | "exclusive";

/** Not a private field, which a Proxy around the connection would hide. */
const turns = Symbol("fairgate");

function adapterOf(db: Stock, Driver: Driver): Adapter {
  const stock = Driver.prototype;
  const rows = (sql: string): unknown[][] =>
    quietly(() => {
      const statement = stock.prepare.call(db, sql) as BetterSqlite3.Statement;
      if (statement.reader) return statement.raw().all() as unknown[][];
      statement.run();
      return [];
    });
  return {
    inTransaction: () => db.inTransaction,
    rows,
    exec(sql) {
      try {
        quietly(() => stock.exec.call(db, sql));
      } catch (error) {
        // While an iterator is open, the driver runs only statements that give rows.
        if (!(error instanceof TypeError && sql.startsWith("PRAGMA"))) throw error;
        rows(sql);
      }
    },
    isBusy: (error) => codeOf(error).startsWith("SQLITE_BUSY"),
    // With its name, the entry point is not searched for.
    loadExtension: (path) => void (stock.loadExtension as Work).call(db, path, "sqlite3_fairgate_init"),
  };
}

/** The driver begins and ends the transaction, so that what it does with errors and promises stays its own. */
function watchedTransaction(
  db: Stock,
  connection: DropInConnection,
  stock: (work: Work) => Record<Variant, Work>,
  work: Work,
): Work {
  let plainBegin = false;
  const variants = stock(function (...args) {
    if (plainBegin) connection.begun();
    return work.apply(this, args);
  });
  const watched = (variant: Variant): Work =>
    function sqliteTransaction(...args) {
      connection.beforeWrite();
      plainBegin = (variant === "default" || variant === "deferred") && !db.inTransaction;
      try {
        return variants[variant].apply(this, args);
      } catch (error) {
        throw connection.explained(error);
      }
    };
  const properties = {
    default: { value: watched("default") },
    deferred: { value: watched("deferred") },
    immediate: { value: watched("immediate") },
    exclusive: { value: watched("exclusive") },
    database: { value: db, enumerable: true },
  };
  for (const variant of ["deferred", "immediate", "exclusive"] as const)
    Object.defineProperties(properties[variant].value, properties);
  return Object.defineProperties(properties.default.value, properties);
}

function subclassOf(Driver: Driver): Driver {
  class Database extends Driver {
    static override readonly SqliteError = Driver.SqliteError;
    declare readonly [turns]: DropInConnection | undefined;

    constructor(file?: string | Buffer, options?: BetterSqlite3.Options & TurnOptions) {
      const settings = settingsFrom(options);
      // A Buffer is a database's contents.
      if (typeof file === "string" && !isCovered(file)) {
        super(file, options);
        return;
      }
      const given = withTimeout(options, settings);
      const { verbose } = given;
      if (typeof verbose === "function") {
        given.verbose = function (...args) {
          if (!isQuiet()) verbose.apply(this, args);
        };
      }
      super(Buffer.isBuffer(file) ? openable(file) : file, given);
      if (this.memory) return;
      Object.defineProperty(this, turns, {
        value: new DropInConnection(adapterOf(this, Driver), settings, given.timeout, this.readonly),
      });
    }

    override prepare(sql: string): never {
      const connection = this[turns];
      return (
        connection ? prepareWatched(connection, sql, () => super.prepare(sql)) : super.prepare(sql)
      ) as never;
    }

    override exec(script: string): this {
      const connection = this[turns];
      if (connection && this.open) connection.exec(script, (sql) => super.exec(sql));
      else super.exec(script);
      return this;
    }

    override pragma(source: string, options?: BetterSqlite3.PragmaOptions): unknown {
      const connection = this[turns];
      const call = (): unknown => super.pragma(source, options);
      if (!connection || typeof source !== "string") return call();
      return connection.perform(intentOf(`PRAGMA ${source}`), call);
    }

    override transaction(work: Work): never {
      const connection = this[turns];
      if (!connection || typeof work !== "function") return super.transaction(work) as never;
      return watchedTransaction(this, connection, (inner) => super.transaction(inner), work) as never;
    }

    exclusive<T>(work: () => T): T {
      return exclusively(this.open ? this[turns] : undefined, work);
    }

    override serialize(options?: BetterSqlite3.SerializeOptions): Buffer {
      const image = super.serialize(options);
      return this[turns]?.journal.unmark(image) ?? image;
    }
  }

  // The driver's class can be called without `new`.
  const callable = new Proxy(Database, {
    apply: (_, __, args: ConstructorParameters<typeof Database>) => new Database(...args),
  });
  Database.prototype.constructor = callable;
  return callable as unknown as Driver;
}

export function gateBetterSqlite3(Driver: Driver): Driver {
  return dropInFor(Driver, subclassOf);
}
