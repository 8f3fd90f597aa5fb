/**
 * `pg.Pool`'s interface on `PoolCore`.
 *
 * Tracers such as OpenTelemetry's patch `connect` on pg.Pool's prototype, so every borrow still goes through it. It is
 * told that the pool is never full, and therefore hands each caller to `newClient`, which is ours.
 */
import pg from "pg";
import { now } from "../../core/alarm.js";
import { checkWork } from "../../core/calls.js";
import type { Stats } from "../../core/database.js";
import { FairgateError } from "../../core/errors.js";
import { numberOption, refuseUnknownOptions } from "../../core/options.js";
import { lastQueryOf } from "../../pool/diagnosis.js";
import { closed } from "../../pool/failures.js";
import { Lease } from "../../pool/lease.js";
import { PoolCore } from "../../pool/pool-core.js";
import { Origin } from "../../pool/origin.js";
import { type LeaseTimeouts } from "../../pool/settings.js";
import { type PostgresConnection, connectionOf } from "./connection.js";
import type { Driver, QueryObject } from "./driver.js";
import { mayRecur } from "./failures.js";
import { type Callback, promised } from "./promised.js";
import { type PoolConfig, routeFor, settingsFrom } from "./settings.js";
import { postgresSource } from "./supervisor.js";
import { inTransaction } from "./transaction.js";
import { type Leak, warnOfLeak, warnOfLeftOpen } from "./warnings.js";

/** pg's client. `await using` releases it. */
export interface PoolClient extends pg.PoolClient, AsyncDisposable {}

/** Settings for one lease. */
export interface ConnectOptions {
  /** Replaces the pool's. 0 marks a lease that is meant to last, such as one for LISTEN. */
  leakAfterMs?: number | undefined;
}

type Release = (discard?: unknown) => void;
type Connected = (error: Error | undefined, client: PoolClient | undefined, release: Release) => void;

/** Who is about to call pg.Pool's `connect`, which has no parameter for it. */
interface Caller {
  readonly leaseTimeouts: LeaseTimeouts;
  readonly origin: Origin | undefined;
}

const nothing = (): void => undefined;

/** A `pg.Pool` with a fair, bounded queue, time limits and leak reports. */
export class Pool extends pg.Pool implements AsyncDisposable {
  readonly #core: PoolCore<PostgresConnection>;
  /** `query` never shows its client to the application, so it cannot leak, and needs no stack. */
  readonly #query: Caller;
  #caller: Caller | undefined;

  constructor(config: PoolConfig = {}) {
    const given: unknown = config;
    if (typeof given !== "object" || given === null)
      throw new FairgateError(
        "FAIRGATE_CONFIG",
        "Pool takes an object, as in new Pool({ connectionString }).",
      );
    const settings = settingsFrom(config);
    super(config);
    this.options.max = settings.max;
    this.#query = { leaseTimeouts: settings.leaseTimeouts, origin: undefined };
    const later = (event: string, ...args: unknown[]): void => {
      process.nextTick(() => this.listenerCount(event) > 0 && this.emit(event, ...args));
    };
    this.#core = new PoolCore<PostgresConnection>(settings, {
      source: postgresSource(settings, {
        config: routeFor(this.options, settings),
        prepare: (client) => this.#prepare(client as unknown as PoolClient),
      }),
      leftOpen: warnOfLeftOpen,
      leaked: (lease) => {
        const heldMs = Math.round(now() - lease.since);
        const leak: Leak = { heldMs, stack: lease.origin?.frames ?? "", lastQuery: lastQueryOf(lease) };
        if (this.listenerCount("leak") > 0) later("leak", leak);
        else warnOfLeak(leak, lease);
      },
      lostIdle: ({ client }, error) => {
        // Hidden, so that logging the error does not print the whole client.
        Object.defineProperty(error, "client", { value: client, configurable: true });
        if (this.listenerCount("error") > 0) this.emit("error", error, client);
      },
      removed: ({ client }) => {
        later("remove", client);
      },
    });
  }

  /** Borrows a client. Release it, or declare it with `await using`. */
  override connect(options?: ConnectOptions): Promise<PoolClient>;
  override connect(callback: Connected): void;
  override connect(argument?: ConnectOptions | Connected): Promise<PoolClient> | undefined {
    const caller = this.#caller ?? {
      leaseTimeouts: this.#timeoutsFor(argument),
      // eslint-disable-next-line @typescript-eslint/unbound-method -- It only marks a frame.
      origin: new Origin(Pool.prototype.connect),
    };
    return promised(typeof argument === "function" ? argument : undefined, (callback) => {
      this.#caller = undefined;
      if (this.ending) {
        process.nextTick(
          callback,
          closed("Cannot use a pool after calling end on the pool"),
          undefined,
          nothing,
        );
        return;
      }
      this.#as(caller, () => {
        super.connect(callback as never);
      });
    });
  }

  /** Runs `work` in a transaction on one client: commits if it returns, rolls back if it throws. */
  async transaction<T>(work: (client: pg.ClientBase) => T | Promise<T>): Promise<T> {
    const caller = {
      leaseTimeouts: this.#query.leaseTimeouts,
      // eslint-disable-next-line @typescript-eslint/unbound-method -- It only marks a frame.
      origin: new Origin(Pool.prototype.transaction),
    };
    checkWork(work);
    return inTransaction(await this.#as(caller, () => this.connect()), work);
  }

  /** This pool's occupancy now, and its waits in the last minute. */
  stats(): Stats {
    return this.#core.stats();
  }

  /** Refuses those who wait, with `FAIRGATE_CLOSED`, lets work in flight finish, and closes every connection. */
  override end(): Promise<void>;
  override end(callback: () => void): void;
  override end(given?: () => void): Promise<void> | undefined {
    return promised<undefined>(given, (callback) => {
      if (this.ending) {
        process.nextTick(callback, closed("Called end on pool more than once"));
        return;
      }
      Object.assign(this, { ending: true });
      void this.#core.end().then(() => {
        Object.assign(this, { ended: true });
        process.nextTick(callback);
      });
    });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (!this.ending) await this.end();
  }

  /** `leak` fires once for each client that is held past `leakAfterMs`. */
  override on(event: "leak", listener: (leak: Leak) => void): this;
  override on<K extends "error" | "release" | "connect" | "acquire" | "remove">(
    event: K,
    listener: K extends "error" | "release"
      ? (error: Error, client: pg.PoolClient) => void
      : (client: pg.PoolClient) => void,
  ): this;
  override on(event: string, listener: (...args: never[]) => void): this {
    return super.on(event as "remove", listener as () => void);
  }

  #timeoutsFor(argument: ConnectOptions | Connected | undefined): LeaseTimeouts {
    const { leaseTimeouts } = this.#query;
    if (!argument || typeof argument !== "object") return leaseTimeouts;
    refuseUnknownOptions(argument, ["leakAfterMs"]);
    return {
      ...leaseTimeouts,
      leakAfterMs: numberOption("leakAfterMs", argument.leakAfterMs, leaseTimeouts.leakAfterMs),
    };
  }

  #as<T>(caller: Caller, connect: () => T): T {
    this.#caller = caller;
    try {
      return connect();
    } finally {
      this.#caller = undefined;
    }
  }

  #enqueue(callback: Connected): void {
    const caller = this.#caller ?? {
      leaseTimeouts: this.#query.leaseTimeouts,
      // eslint-disable-next-line @typescript-eslint/unbound-method -- It only marks a frame.
      origin: new Origin(super.connect),
    };
    this.#core.acquire({
      leaseTimeouts: caller.leaseTimeouts,
      origin: caller.origin,
      answer: (result) => {
        process.nextTick(this.#deliver, result, callback);
      },
    });
  }

  /**
   * The client is the same object for every borrower, as Kysely needs. Its `release` changes as late as it can, and not
   * at all for `query`, so that a second call by the last borrower still reaches that borrower's own lease.
   */
  readonly #deliver = (lease: Lease<PostgresConnection> | Error, callback: Connected): void => {
    if (!(lease instanceof Lease)) {
      callback(lease, undefined, nothing);
      return;
    }
    const { client } = lease.connection;
    const release: Release = (discard) => {
      if (lease.released)
        throw new Error("Release called on client which has already been released to the pool.");
      try {
        this.emit("release", discard, client);
      } finally {
        lease.release(Boolean(discard));
      }
    };
    if (lease.origin) {
      client.release = release;
      client[Symbol.asyncDispose] = () => {
        if (!lease.released) release();
        return Promise.resolve();
      };
    }
    try {
      this.emit("acquire", client);
    } finally {
      callback(undefined, client as unknown as PoolClient, release);
    }
  };

  async #prepare(client: PoolClient): Promise<void> {
    const { onConnect, verify } = this.options;
    client.release = nothing;
    await (onConnect as ((client: PoolClient) => unknown) | undefined)?.(client);
    this.emit("connect", client);
    if (verify) await promised(undefined, verify.bind(undefined, client));
  }

  #runQuery(query: unknown, values: unknown, callback: Callback<unknown>): void {
    const connected: Connected = (refusal, client, release) => {
      if (!client) {
        callback(refusal);
        return;
      }
      let answered = false;
      // pg answers twice when a value cannot be bound.
      const answer: Callback<unknown> = (error, result) => {
        if (answered) return;
        answered = true;
        if (error) {
          const connection = connectionOf(client);
          connection.failedEarly();
          if (mayRecur(error, Boolean((query as QueryObject | undefined)?.name)))
            connection.watcher?.retire();
        }
        release();
        callback(error ?? undefined, result);
      };
      try {
        (client as unknown as Driver).query(query, values, answer);
      } catch (error) {
        answer(error as Error);
      }
    };
    this.#as(this.#query, () => {
      this.connect(connected);
    });
  }

  // These keep the types that pg.Pool gives them, or have none.
  static {
    const method = (value: (this: Pool, ...args: never[]) => unknown) => ({
      value,
      writable: true,
      configurable: true,
    });
    const count = (name: "open" | "idle" | "waiting" | "expired") => ({
      get(this: Pool) {
        return this.#core[name];
      },
      configurable: true,
    });
    Object.defineProperties(this.prototype, {
      totalCount: count("open"),
      idleCount: count("idle"),
      waitingCount: count("waiting"),
      expiredCount: count("expired"),
      _isFull: method(() => false),
      newClient: method(function (pending: { callback: Connected }) {
        this.#enqueue(pending.callback);
      }),
      query: method(function (query: unknown, values: unknown, given: unknown) {
        if (typeof query === "function")
          return (pg.Pool.prototype.query as Driver["query"]).call(this, query);
        const [params, callback] = typeof values === "function" ? [undefined, values] : [values, given];
        return promised(callback as Callback<unknown> | undefined, (answer) => {
          this.#runQuery(query, params, answer);
        });
      }),
    });
  }
}
