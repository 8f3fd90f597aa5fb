import * as stock from "node:sqlite";
import type { Exclusive } from "./sqlite/drivers/exclusive.js";
import { gateNodeSqlite } from "./sqlite/drivers/node-sqlite.js";
import type { TurnOptions } from "./sqlite/drivers/settings.js";

export * from "node:sqlite";

/** node:sqlite's connection, and `exclusive`. */
export interface DatabaseSync extends stock.DatabaseSync, Exclusive {}
/** node:sqlite's options, and `wal` and `begin`. `timeout` is the wait in the queue, and 60 s by default. */
export interface DatabaseSyncOptions extends stock.DatabaseSyncOptions, TurnOptions {}

interface DatabaseSyncConstructor {
  new (
    path: ConstructorParameters<typeof stock.DatabaseSync>[0],
    options?: DatabaseSyncOptions,
  ): DatabaseSync;
  prototype: DatabaseSync;
}

/** Node's built-in driver, with writes that wait their turn in the file's queue. */
export const DatabaseSync = gateNodeSqlite(stock.DatabaseSync) as unknown as DatabaseSyncConstructor;

const sqlite: Omit<typeof stock, "DatabaseSync" | "default"> & { DatabaseSync: DatabaseSyncConstructor } = {
  ...(process.getBuiltinModule("node:sqlite") as typeof stock),
  DatabaseSync,
};

export default sqlite;
