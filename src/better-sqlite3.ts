import type Stock from "better-sqlite3";
import { loadDriver } from "./sqlite/driver.js";
import { gateBetterSqlite3 } from "./sqlite/drivers/better-sqlite3.js";
import type { Exclusive } from "./sqlite/drivers/exclusive.js";
import type { TurnOptions } from "./sqlite/drivers/settings.js";

/** The program's own better-sqlite3, with writes that wait their turn in the file's queue. */
export const Database = gateBetterSqlite3(loadDriver()) as Database.DatabaseConstructor;

// eslint-disable-next-line @typescript-eslint/no-namespace -- programs name the driver's types as Database.Statement
export declare namespace Database {
  interface DatabaseConstructor {
    new (filename?: string | Buffer, options?: Options): Database;
    (filename?: string, options?: Options): Database;
    prototype: Database;
    SqliteError: Stock.SqliteError;
  }
  /** better-sqlite3's connection, and `exclusive`. */
  interface Database extends Stock.Database, Exclusive {}
  /** better-sqlite3's options, and `wal` and `begin`. `timeout` is the wait in the queue, and 60 s by default. */
  interface Options extends Stock.Options, TurnOptions {}
  type Statement<Params extends unknown[] | object = unknown[], Result = unknown> = Stock.Statement<
    Params,
    Result
  >;
  type Transaction<Work extends AnyWork = AnyWork> = Stock.Transaction<Work>;
  type AggregateOptions = Stock.AggregateOptions;
  type BackupMetadata = Stock.BackupMetadata;
  type BackupOptions = Stock.BackupOptions;
  type ColumnDefinition = Stock.ColumnDefinition;
  type PragmaOptions = Stock.PragmaOptions;
  type RegistrationOptions = Stock.RegistrationOptions;
  type RunResult = Stock.RunResult;
  type SerializeOptions = Stock.SerializeOptions;
  type SqliteError = Stock.SqliteError;
}

type AnyWork = Parameters<Stock.Database["transaction"]>[0];

export type Database = Database.Database;
export type Options = Database.Options;
export type SqliteError = Stock.SqliteError;
export const SqliteError: Stock.SqliteError = Database.SqliteError;
export type {
  AggregateOptions,
  BackupMetadata,
  BackupOptions,
  ColumnDefinition,
  PragmaOptions,
  RegistrationOptions,
  RunResult,
  SerializeOptions,
  Statement,
  Transaction,
} from "better-sqlite3";
export default Database;
