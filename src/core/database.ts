/** A value that a statement can bind. A Date or an object is for a server, and an array for PostgreSQL alone. */
export type Value =
  | null
  | string
  | number
  | bigint
  | boolean
  | Uint8Array
  | Date
  | readonly unknown[]
  | Readonly<Record<string, unknown>>;

/** An array for `?`, `?1` and `$1`; an object for `:name`, `@name` and `$name`. */
export type Params = readonly Value[] | Readonly<Record<string, Value>>;

/** One row of a result, by column name. */
export type Row = Record<string, unknown>;

/** What a write did. */
export interface RunResult {
  /** Rows that the statement itself inserted, updated or deleted. */
  changes: number;
  /** Undefined unless this statement inserted a SQLite row, or one with MySQL's AUTO_INCREMENT. */
  lastInsertRowid: number | bigint | undefined;
}

/** One statement of a batch. */
export interface BatchStatement {
  sql: string;
  params?: Params | undefined;
  /** Undo the whole batch, with `FAIRGATE_UNEXPECTED_CHANGES`, unless exactly this many rows change. */
  expectChanges?: number | undefined;
}

/** What one statement of a batch did. */
export interface BatchResult extends RunResult {
  rows: Row[];
}

/** A named script that `migrate` applies once. */
export interface Migration {
  name: string;
  sql: string;
}

/** Time limits, in milliseconds. 0 turns one off. */
export interface Timeouts {
  /** How long a call may wait in the queue. */
  acquireTimeoutMs?: number | undefined;
  /** How long one statement may run. */
  statementTimeoutMs?: number | undefined;
  /** How long a transaction may stay open with nothing running. */
  idleInTransactionTimeoutMs?: number | undefined;
}

/** Settings for one call. The timeouts replace the handle's. */
export interface CallOptions extends Timeouts {
  /** Gives the call up, with `FAIRGATE_ABORTED`. Once COMMIT is under way, its answer stands. */
  signal?: AbortSignal | undefined;
}

/** Settings for a handle. */
export interface OpenOptions extends Timeouts {
  /** Refuse a call at once, with `FAIRGATE_QUEUE_FULL`, when this many already wait. */
  maxWaiting?: number | undefined;
  /** Servers only: the most connections that this handle opens. 10 by default. */
  max?: number | undefined;
  /** Servers only: the age at which a connection is replaced. 30 minutes by default. */
  maxLifetimeMs?: number | undefined;
  /** Servers only: how long a server may show no life before it is taken for dead. 10 s by default. */
  deadPeerTimeoutMs?: number | undefined;
  /** PostgreSQL only: which server of the URL's list to use, as in libpq. By default a writable one, or else any. */
  target_session_attrs?:
    "any" | "read-write" | "read-only" | "primary" | "standby" | "prefer-standby" | undefined;
  /** `"full"` (the default) survives a power cut. `"normal"` is faster, and survives only a crash. */
  synchronous?: "full" | "normal" | undefined;
  /** Enforce foreign keys. On by default. */
  foreignKeys?: boolean | undefined;
  /** Only read. No broker is started, and the file must exist. */
  readonly?: boolean | undefined;
  /** `false` runs SQLite's writes in this process, in the file's queue, and starts no other. */
  broker?: boolean | undefined;
  /** Write straight to SQLite where no broker can be had (the default). `false` makes that an error. */
  fallback?: boolean | undefined;
  /** Store a receipt with each write, so that a broker's crash neither doubles it nor leaves it unknown. */
  exactlyOnce?: boolean | undefined;
}

/** One handle's view of the queue. Percentiles cover the last minute. */
export interface Stats {
  limit: number;
  inUse: number;
  idle: number;
  waiting: number;
  /** Time in the queue, waits that ended in a timeout included. */
  waitMs: { p50: number; p99: number; max: number };
  /** Time from leaving the queue to the answer. */
  holdMs: { mean: number; p99: number };
  acquired: number;
  timeouts: number;
}

/** The calls that a database and a transaction share. */
export interface Queryable {
  /** Runs one statement. */
  run(sql: string, params?: Params, options?: CallOptions): Promise<RunResult>;
  /** Runs one statement and gives its first row. */
  get<T = Row>(sql: string, params?: Params, options?: CallOptions): Promise<T | undefined>;
  /** Runs one statement and gives all its rows. */
  all<T = Row>(sql: string, params?: Params, options?: CallOptions): Promise<T[]>;
  /** Runs several statements in one trip: all of them take effect, or none. */
  batch(statements: readonly BatchStatement[], options?: CallOptions): Promise<BatchResult[]>;
}

/** An open transaction. It ends when the function that received it settles. */
export interface Transaction extends Queryable {
  /** Runs `work` in a savepoint: if it throws, only its own changes are undone. */
  transaction<T>(work: (tx: Transaction) => T | Promise<T>): Promise<T>;
}

/** What the function of `concurrent` works with. It may run more than once. */
export interface ConcurrentTransaction extends Pick<Queryable, "get" | "all"> {
  /** Adds a write to those that are made when the function returns. Its reads do not see it. */
  defer(sql: string, params?: Params): void;
}

/** A handle on one database. Every error from its calls has an `outcome`. */
export interface Database extends Queryable, AsyncDisposable {
  /** `"gate"` through the broker, `"local"` with `broker: false`, `"direct"` where neither can be had, `"postgres"` or `"mysql"`. */
  readonly mode: "gate" | "local" | "direct" | "postgres" | "mysql";
  /** Runs `work` alone in a transaction: commits if it returns, rolls back if it throws. */
  transaction<T>(work: (tx: Transaction) => T | Promise<T>, options?: CallOptions): Promise<T>;
  /**
   * Runs `work` beside other writers, then makes its deferred writes together. If what it read has changed
   * by then, it runs again.
   */
  concurrent<T>(work: (tx: ConcurrentTransaction) => T | Promise<T>, options?: CallOptions): Promise<T>;
  /** Applies the migrations that are not yet recorded, in one transaction save for MySQL's DDL. Gives their names. */
  migrate(migrations: readonly Migration[], options?: CallOptions): Promise<string[]>;
  /** Runs a script alone, outside any transaction. */
  exec(script: string, options?: CallOptions): Promise<void>;
  stats(): Stats;
  /** Lets the calls already made finish, then closes the handle. */
  close(): Promise<void>;
}
