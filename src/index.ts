import type { Database, OpenOptions } from "./core/database.js";

export type {
  BatchResult,
  BatchStatement,
  CallOptions,
  ConcurrentTransaction,
  Database,
  Migration,
  OpenOptions,
  Params,
  Queryable,
  Row,
  RunResult,
  Stats,
  Timeouts,
  Transaction,
  Value,
} from "./core/database.js";
export { FairgateError, isOverload, type ErrorCode, type Outcome } from "./core/errors.js";

/**
 * Opens a database on PostgreSQL, MySQL, MariaDB or TiDB by its URL, or a SQLite file, by path or `file:` URL,
 * which it creates if need be.
 */
export async function open(target: string | URL, options?: OpenOptions): Promise<Database> {
  if (/^\s*postgres(ql)?:\/\//i.test(String(target))) {
    const { openPostgres } = await import("./postgres/database/open.js");
    return openPostgres(String(target).trim(), options);
  }
  if (/^\s*(mysql|mariadb|tidb)(\+\w+)?:\/\//i.test(String(target))) {
    const { openMysql } = await import("./mysql/open.js");
    return openMysql(String(target), options);
  }
  const { openSqlite } = await import("./sqlite/client/open.js");
  return openSqlite(target, options);
}
