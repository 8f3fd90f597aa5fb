/** All the databases and pools of a proxy, and how they share the quotas. */
import { now } from "../../../core/alarm.js";
import { printable } from "../../../core/text.js";
import type { Log } from "../../../daemon/log.js";
import { WaitStats } from "../../../queue/wait-stats.js";
import { hostLabel } from "../../hosts.js";
import type { Config } from "../config/config.js";
import { consoleName, hostsOf } from "../config/entries.js";
import { isServerSecurityKey } from "../config/tls.js";
import { Servers } from "../servers/servers.js";
import { Database } from "./database.js";
import { clearTheWay } from "./exclusive.js";
import { Quota } from "./limits.js";
import { Pool, type ProxyContext } from "./pool.js";

/** A pool that has backends waits this long before it takes another pool's, since a move costs a login. */
const longWaitMs = 100;
/** Anybody can ask for a name, so a pool that has never served is soon forgotten. */
const unusedPoolMs = 5000;

export class Pools implements ProxyContext {
  config: Config;
  paused = false;
  draining = false;
  readonly log: Log;
  readonly servers: Servers;
  readonly waits = new WaitStats();
  readonly waitingForQuota = new Map<Pool, Quota>();
  readonly databases = new Map<string, Database>();
  /** It has no pool, and only counts. */
  readonly console: Database;
  readonly #pools = new Map<string, Pool>();
  readonly #quotas = new Map<string, Quota>();

  constructor(config: Config, log: Log) {
    this.config = config;
    this.log = log;
    this.servers = new Servers(log);
    const entry = { port: config.settings.listen_port, user: consoleName, pool_mode: "statement" } as const;
    this.console = new Database(consoleName, entry, now());
    this.reconfigure(config);
  }

  /** The databases as the console shows them, which is with itself. */
  get listed(): Database[] {
    return [...this.databases.values(), this.console];
  }

  all(database?: Database): Pool[] {
    return [...this.#pools.values()].filter((pool) => !database || pool.database === database);
  }

  database(name: string): Database | undefined {
    let database = this.databases.get(name);
    const entry = this.#entryOf(name);
    if (!database && entry) this.databases.set(name, (database = new Database(name, entry, now())));
    return database;
  }

  pool(database: Database, user: string): Pool {
    const key = `${database.name}\0${user}`;
    let pool = this.#pools.get(key);
    if (!pool) this.#pools.set(key, (pool = new Pool(this, database, user)));
    pool.usedAt = now();
    return pool;
  }

  /** Whether a server of this line can be reached, and no pool has found that none suits. */
  isServed(name: string): boolean {
    const entry = this.config.databases.get(name);
    const { servers = [] } = entry ? this.servers.listOf(hostsOf(entry, this.config.settings)) : {};
    const pools = this.all().filter(({ database }) => database.entry === entry);
    return (
      servers.some(({ isUp }) => isUp) &&
      (pools.some(({ opener }) => opener.hasServing) || !pools.some(({ opener }) => opener.isDown))
    );
  }

  /** Gives the pools whose clients must go: their database is no longer there, or now has another user. */
  reconfigure(config: Config): Pool[] {
    const tlsOf = ({ settings }: Config): string =>
      JSON.stringify(Object.entries(settings).filter(([name]) => isServerSecurityKey(name)));
    const tlsChanged = tlsOf(config) !== tlsOf(this.config);
    const evicted: Pool[] = [];
    this.config = config;
    this.servers.reconfigure(config);
    for (const database of this.databases.values()) {
      const { identity, entry: before } = database;
      const entry = this.#entryOf(database.name);
      if (entry) database.entry = entry;
      else this.databases.delete(database.name);
      const changed = !entry || tlsChanged || identity !== database.identity;
      for (const pool of this.all(database)) {
        pool.reconfigure(changed ? `the config of ${printable(database.name)} has changed` : undefined);
        if (!entry || entry.user !== before.user) evicted.push(pool);
      }
    }
    for (const name of config.databases.keys()) if (name !== "*") this.database(name);
    // A database that comes back is a new one, and its old pools only wait for their backends to go.
    for (const [key, pool] of [...this.#pools]) {
      if (this.databases.get(pool.database.name) === pool.database || key.startsWith("\0")) continue;
      this.#pools.delete(key);
      this.#pools.set(`\0${key}\0${now()}`, pool);
    }
    return evicted;
  }

  sweep(time: number): void {
    const { autodb_idle_timeout, pool_idle_timeout } = this.config.settings;
    const keepMs = Math.max(autodb_idle_timeout * 1000 || Infinity, unusedPoolMs);
    let forgot = false;
    this.servers.sweep(time, this.config);
    clearTheWay(this.#pools.values());
    for (const database of this.databases.values()) {
      const { user, min_pool_size = this.config.settings.min_pool_size } = database.entry;
      // Such a pool is filled before any client comes, and kept.
      if (user !== undefined && min_pool_size > 0 && this.config.databases.has(database.name))
        this.pool(database, user);
    }
    for (const [key, pool] of this.#pools) {
      pool.sweep(time);
      if (pool.clients + pool.backends.size > 0) pool.usedAt = time;
      if (pool.size + pool.clients > 0 || pool.waitingSince !== Infinity) continue;
      const mayReturn = pool.waits.allWaits.counts.some(Boolean) && !key.startsWith("\0");
      const limitMs = Math.min(mayReturn ? keepMs : unusedPoolMs, pool_idle_timeout * 1000 || Infinity);
      if (time - pool.usedAt < limitMs) continue;
      this.#pools.delete(key);
      forgot = true;
    }
    if (forgot || this.databases.size > this.config.databases.size + this.#pools.size) this.#forget(time);
  }

  quotasOf({ database, user }: Pool): [Quota, Quota, Quota] {
    const quota = (key: Quota["key"], name: string): Quota => {
      const found = this.#quotas.get(key + name) ?? new Quota(key);
      this.#quotas.set(key + name, found);
      return found;
    };
    return [
      quota("max_db_connections", database.name),
      quota("max_user_connections", user),
      quota(
        "max_server_connections",
        hostsOf(database.entry, this.config.settings).map(hostLabel).sort().join(),
      ),
    ];
  }

  /**
   * Whether `pool` should close a backend, for a pool that a quota keeps from opening one. Busy pools come to equal
   * shares, and where there are more pools than places, the one that has waited longest is next.
   */
  shouldYield(pool: Pool, time: number): boolean {
    for (const [other, quota] of this.waitingForQuota) {
      if (quota.closing > 0 || !pool.quotas.includes(quota)) continue;
      if (other === pool) {
        if (pool.probes.length > 0) return true;
        continue;
      }
      if (other.size >= other.limits.size) continue;
      const hasWaitedLong = time - other.waitingSince >= longWaitMs;
      if (pool.waitingSince === Infinity) {
        if (other.size === 0 || hasWaitedLong) return true;
      } else if (hasWaitedLong && pool.size > other.size + 1) return true;
      else if (hasWaitedLong && other.size === 0 && other.waitingSince < pool.waitingSince) return true;
    }
    return false;
  }

  offerRoom(time: number): void {
    for (const pool of this.#pools.values()) {
      if (pool.idle.length > 0 && this.shouldYield(pool, time)) pool.idle[0]?.close("its place is needed");
    }
  }

  /** The pool with the fewest backends is offered the place first. */
  onRoom(freed: Pool): void {
    const time = now();
    const waiters = [...new Set([...this.waitingForQuota.keys(), freed])];
    waiters.sort((a, b) => a.size - b.size || a.waitingSince - b.waitingSince || 0);
    for (const pool of waiters) {
      const { failure } = pool.opener;
      if (pool !== freed && failure && !freed.opener.failure) failure.retryAt = time;
      pool.grow(time);
    }
  }

  #entryOf(name: string): Database["entry"] | undefined {
    return this.config.databases.get(name) ?? this.config.databases.get("*");
  }

  /** Drops what only forgotten pools referred to. */
  #forget(time: number): void {
    const used = new Set<unknown>(this.all().flatMap((pool) => [pool.database, ...pool.quotas]));
    for (const [name, database] of this.databases) {
      const isKept =
        database.paused || database.disabled || time - (database.marks[0]?.time ?? 0) < unusedPoolMs;
      if (!used.has(database) && !isKept && !this.config.databases.has(name)) this.databases.delete(name);
    }
    for (const [key, quota] of this.#quotas)
      if (!used.has(quota) && quota.backends === 0) this.#quotas.delete(key);
  }
}
