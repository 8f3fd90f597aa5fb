import type { Config } from "../config/config.js";
import type { DatabaseEntry } from "../config/entries.js";

export type Limits = ReturnType<typeof limitsOf>;

/** A user's own value comes first, then the database's, then the [pgbouncer] section's. */
export function limitsOf({ settings, users }: Config, database: DatabaseEntry, userName: string) {
  const user = users.get(userName) ?? {};
  return {
    mode: user.pool_mode ?? database.pool_mode ?? settings.pool_mode,
    size: (user.pool_size ?? database.pool_size ?? settings.default_pool_size) || Infinity,
    reserve: user.reserve_pool_size ?? database.reserve_pool_size ?? settings.reserve_pool_size,
    min: database.min_pool_size ?? settings.min_pool_size,
    waitMs: (user.query_wait_timeout ?? database.query_wait_timeout ?? settings.query_wait_timeout) * 1000,
    lifetimeMs: (database.server_lifetime ?? settings.server_lifetime) * 1000,
    max_db_connections: database.max_db_connections ?? settings.max_db_connections,
    max_user_connections: user.max_user_connections ?? settings.max_user_connections,
    max_server_connections: settings.max_server_connections,
    timeouts: {
      query_timeout: user.query_timeout ?? settings.query_timeout,
      idle_transaction_timeout: user.idle_transaction_timeout ?? settings.idle_transaction_timeout,
      transaction_timeout: user.transaction_timeout ?? settings.transaction_timeout,
    },
  };
}

/** The backends of all the pools of one database, one user or one server. */
export class Quota {
  readonly key: "max_db_connections" | "max_user_connections" | "max_server_connections";
  backends = 0;
  closing = 0;

  constructor(key: Quota["key"]) {
    this.key = key;
  }

  isFull(limits: Limits): boolean {
    return limits[this.key] > 0 && this.backends >= limits[this.key];
  }
}
