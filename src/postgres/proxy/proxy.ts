/** A running proxy, apart from its listening sockets and its process. */
import { now } from "../../core/alarm.js";
import type { Log } from "../../daemon/log.js";
import { outbox } from "../wire/outbox.js";
import { ProtocolError } from "../wire/protocol-error.js";
import { Clients } from "./clients.js";
import type { Config } from "./config/config.js";
import type { Controls, Shutdown } from "./console/commands.js";
import { Console, consoleSettings } from "./console/console.js";
import { averages } from "./console/show-stats.js";
import { hubOf } from "./listen/hub.js";
import { Door } from "./login/door.js";
import type { Database } from "./pool/database.js";
import { Pools } from "./pool/pools.js";

export interface Host {
  readonly log: Log;
  /** Gives the config as it is now, or throws. */
  reload(): Config;
  /** Called once, when a shutdown begins. */
  stopListening(): void;
  share?(request: string): string;
}

/** Every time limit is checked this often. */
const sweepMs = 100;
/** How long an immediate shutdown waits for the server to confirm that its statements are cancelled. */
const lastWaitMs = 1000;
const urgency: Shutdown[] = ["clients", "servers", "now"];
const goodbye = "the proxy is shutting down";

export class Proxy implements Controls {
  readonly pools: Pools;
  readonly clients: Clients;
  readonly door: Door;
  readonly share: Controls["share"];
  /** Resolves when the last client and the last backend have gone. */
  readonly stopped: Promise<void>;
  shutdown: Shutdown | undefined;
  readonly #host: Host;
  readonly #timer: NodeJS.Timeout;
  #pauses: { database: Database | undefined; resolve(): void; reject(error: Error): void }[] = [];
  #periodStart = now();
  #giveUpAt = Infinity;
  #onStopped: (() => void) | undefined;

  constructor(config: Config, host: Host) {
    this.#host = host;
    this.share = host.share?.bind(host);
    this.pools = new Pools(config, host.log);
    this.clients = new Clients(this.pools);
    this.door = new Door(this.pools, this.clients, (visitor, isAdmin, application) => {
      this.clients.atConsole.set(visitor, application);
      visitor.link.handTo(new Console(this, visitor, isAdmin));
      return consoleSettings;
    });
    this.stopped = new Promise((resolve) => (this.#onStopped = resolve));
    this.#timer = setInterval(() => {
      this.#sweep(now());
    }, sweepMs);
    this.pools.sweep(now());
  }

  reload(): void {
    this.apply(this.#host.reload());
  }

  apply(config: Config): void {
    const evicted = new Set(this.pools.reconfigure(config));
    const reason = "its database has left the config, or has another user";
    if (evicted.size > 0) this.clients.evict(reason, ({ pool }) => evicted.has(pool));
    for (const pool of evicted) pool.refuseAll(new ProtocolError(reason, "57P01"));
  }

  pause(database?: Database): Promise<void> {
    (database ?? this.pools).paused = true;
    this.#host.log(`pausing ${database?.name ?? "all databases"}`);
    return new Promise((resolve, reject) => this.#pauses.push({ database, resolve, reject }));
  }

  resume(database?: Database): void {
    const resumed = database ? [database] : [this.pools, ...this.pools.databases.values()];
    if (!resumed.some(({ paused }) => paused)) throw new ProtocolError("it is not paused", "55000");
    for (const each of resumed) each.paused = false;
    this.#host.log(`resuming ${database?.name ?? "all databases"}`);
    this.#sweep(now());
  }

  /** As in PgBouncer, the database stays paused until RESUME. */
  kill(database: Database): void {
    database.paused = true;
    this.#host.log(`killing the connections of ${database.name}`);
    this.clients.evict(
      "terminating connection due to administrator command",
      ({ pool }) => pool.database === database,
    );
    for (const pool of this.pools.all(database)) {
      for (const backend of pool.backends.keys()) backend.kill("KILL");
      pool.reconfigure("KILL");
    }
    this.#sweep(now());
  }

  /** A later call can only hurry it. */
  shutDown(how: Shutdown): void {
    if (this.shutdown === undefined) this.#host.stopListening();
    else if (urgency.indexOf(how) <= urgency.indexOf(this.shutdown)) return;
    this.shutdown = how;
    const when = {
      clients: "when the clients have left",
      servers: "when the transactions have ended",
      now: "now",
    };
    this.#host.log(`shutting down ${when[how]}`);
    this.clients.admits = false;
    this.pools.draining = how !== "clients";
    if (how === "now") this.#giveUpAt = now() + lastWaitMs;
  }

  #sweep(time: number): void {
    const { pools } = this;
    this.door.sweep(time);
    this.clients.sweep(time);
    pools.sweep(time);
    this.#pauses = this.#pauses.filter((pause) => {
      if (!(pause.database ?? pools).paused)
        pause.reject(new ProtocolError("it was resumed meanwhile", "57014"));
      else if (pools.all(pause.database).every((pool) => pool.size === (hubOf(pool) ? 1 : 0)))
        pause.resolve();
      else return true;
      return false;
    });
    if (time - this.#periodStart >= pools.config.settings.stats_period * 1000) this.#endPeriod(time);
    if (this.shutdown !== undefined) this.#drain(time);
  }

  #endPeriod(time: number): void {
    const databases = [...this.pools.databases.values()];
    this.#periodStart = time;
    for (const database of databases) database.endPeriod(time);
    if (!this.pools.config.settings.log_stats) return;
    const labels = [
      "xacts/s",
      "queries/s",
      "B/s in",
      "B/s out",
      "µs a transaction",
      "µs a query",
      "µs a wait",
    ];
    const figures = averages(databases).map((value, index) => `${Math.round(value)} ${labels[index] ?? ""}`);
    this.#host.log(`stats: ${figures.join(", ")}`);
  }

  #drain(time: number): void {
    const { clients, pools, shutdown } = this;
    if (shutdown !== "clients") {
      // Whoever waits for a paused pool would wait for ever.
      clients.evict(
        goodbye,
        (client) => shutdown === "now" || client.isIdle || (!client.lease && client.pool.isPaused),
      );
    }
    if (clients.byId.size > 0) return;
    pools.paused = true;
    pools.sweep(time);
    if (pools.all().some(({ size }) => size > 0) && time < this.#giveUpAt) return;
    clearInterval(this.#timer);
    this.door.refuseAll(new ProtocolError(goodbye, "57P03"));
    outbox.flush();
    this.#host.log("stopped");
    this.#onStopped?.();
  }
}
