/** A running proxy, apart from its listening sockets and its process. */
import { now } from "../../core/alarm.js";
import { messageOf } from "../../core/errors.js";
import type { Log } from "../../daemon/log.js";
import { startBatches } from "../wire/batches.js";
import type { Address } from "../wire/dial.js";
import { outbox } from "../wire/outbox.js";
import { ProtocolError } from "../wire/protocol-error.js";
import { Cancels } from "./cancel/cancels.js";
import { Clients } from "./clients.js";
import { type Config, withSetting } from "./config/config.js";
import { ConfigError } from "./config/source.js";
import type { Controls, Shutdown } from "./console/commands.js";
import { Console, consoleSettings } from "./console/console.js";
import { PendingCommands } from "./console/pending.js";
import { describeAverages } from "./console/show-stats.js";
import { hubOf } from "./listen/hub.js";
import { LoginHandler } from "./login/login-handler.js";
import type { Database } from "./pool/database.js";
import { Pools } from "./pool/pools.js";
import type { ClientInfo } from "./relay/client-info.js";

export interface Host {
  readonly log: Log;
  /** Gives the config as it is now, or throws. */
  reload(): Config;
  /** Opens and watches the files that a config names, after a SET. It may throw. */
  takeUp?(config: Config): void;
  /** Called once, when a shutdown begins. Connections may still come until it resolves. */
  stopListening?(): Promise<void>;
  handOver?(): void;
  /** The other proxies on this one's port. */
  siblings?(): Address[];
  share?(request: string): string;
}

/** Every time limit is checked this often. */
const sweepMs = 100;
/** How long an immediate shutdown waits for the server to confirm that its statements are cancelled. */
const lastWaitMs = 1000;
/** How long a shutdown waits for a connection that has yet to say who it is. */
const greetingWaitMs = 5000;
const urgency: Shutdown[] = ["clients", "servers", "now"];
const goodbye = "the proxy is shutting down";

export class Proxy implements Controls {
  readonly pools: Pools;
  readonly clients: Clients;
  readonly cancels: Cancels;
  readonly loginHandler: LoginHandler;
  readonly share: Controls["share"];
  /** Resolves when the last client and the last backend have gone. */
  readonly stopped: Promise<void>;
  shutdown: Shutdown | undefined;
  readonly #host: Host;
  readonly #timer: NodeJS.Timeout;
  readonly #pending = new PendingCommands();
  #periodStart = now();
  #shutdownAt = Infinity;
  #isListening = true;
  #giveUpAt = Infinity;
  #onStopped: (() => void) | undefined;

  constructor(config: Config, host: Host) {
    startBatches();
    this.#host = host;
    this.share = host.share?.bind(host);
    this.pools = new Pools(config, host.log);
    this.clients = new Clients(this.pools);
    this.cancels = new Cancels(this.pools, this.clients, this.#pending, () => host.siblings?.() ?? []);
    this.loginHandler = new LoginHandler(
      this.pools,
      this.clients,
      this.cancels,
      (info, isAdmin, application) => {
        this.clients.enterConsole(info, isAdmin, application);
        info.link.handTo(new Console(this, info, isAdmin));
        return consoleSettings;
      },
    );
    this.stopped = new Promise((resolve) => (this.#onStopped = resolve));
    this.#timer = setInterval(() => {
      this.#sweep(now());
    }, sweepMs);
    this.pools.sweep(now());
  }

  reload(): void {
    this.apply(this.#host.reload());
  }

  set(key: string, value: string): readonly string[] {
    try {
      const config = withSetting(this.pools.config, key, value);
      this.#host.takeUp?.(config);
      this.apply(config);
      return config.warnings;
    } catch (error) {
      const isOfValue = error instanceof ConfigError && error.place.file === "SET";
      throw new ProtocolError(`the old value stays: ${isOfValue ? error.reason : messageOf(error)}`);
    }
  }

  apply(config: Config): void {
    const evicted = new Set(this.pools.reconfigure(config));
    const reason = "its database has left the config, or has another user";
    if (evicted.size > 0) this.clients.evict(reason, ({ pool }) => evicted.has(pool));
    this.clients.evictReplications(reason, (pool) => evicted.has(pool));
    for (const pool of evicted) pool.refuseAll(new ProtocolError(reason, "57P01"));
  }

  beginPause(database?: Database): void {
    (database ?? this.pools).paused = true;
    this.#host.log(`pausing ${database?.name ?? "all databases"}`);
  }

  async pause(sender: ClientInfo, database?: Database): Promise<void> {
    const { pools } = this;
    const isPaused = (): boolean => (database ?? pools).paused;
    const isDrained = (): boolean => pools.all(database).every((pool) => pool.size === (hubOf(pool) ? 1 : 0));
    const wasPaused = isPaused();
    this.beginPause(database);
    try {
      await this.#pending.until(sender, () => !isPaused() || isDrained());
    } catch (error) {
      // A cancel must not lift a pause that somebody else has made.
      if (!wasPaused && isPaused()) this.resume(database);
      throw error;
    }
    if (!isPaused()) throw new ProtocolError("it was resumed meanwhile", "57014");
  }

  waitClose(sender: ClientInfo, database?: Database): Promise<void> {
    const backends = () => this.pools.all(database).flatMap((pool) => [...pool.backends.keys()]);
    return this.#pending.until(sender, () =>
      backends().every(({ closeNeeded }) => closeNeeded === undefined),
    );
  }

  /** A database that was paused or killed by name stays so when a pause of the whole proxy ends. */
  resume(database?: Database): void {
    const { pools } = this;
    const resumed = database ? [database] : pools.paused ? [pools] : [...pools.databases.values()];
    if (!resumed.some(({ paused }) => paused)) {
      throw new ProtocolError(this.shutdown ? goodbye : "it is not paused");
    }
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
    this.clients.evictReplications(
      "terminating connection due to administrator command",
      (pool) => pool.database === database,
    );
    for (const pool of this.pools.all(database)) {
      for (const backend of pool.backends.keys()) backend.kill("KILL");
      pool.reconfigure("KILL");
    }
    this.#sweep(now());
  }

  /** A later call can only hurry it. */
  shutDown(how: Shutdown): void {
    if (this.shutdown === undefined) void this.#stopListening();
    else if (urgency.indexOf(how) <= urgency.indexOf(this.shutdown)) return;
    this.shutdown = how;
    const when = {
      clients: "when the clients have left",
      servers: "when open and queued transactions have ended, and sessions have left their backends",
      now: "now",
    };
    this.#host.log(`shutting down ${when[how]}`);
    if (how !== "clients") this.clients.admitsUntil = -Infinity;
    this.pools.draining = how !== "clients";
    if (how === "now") this.#giveUpAt = now() + lastWaitMs;
  }

  handOver(): void {
    if (this.shutdown === undefined) throw new ProtocolError("the proxy is not shutting down", "55000");
    this.#host.handOver?.();
  }

  async #stopListening(): Promise<void> {
    this.#shutdownAt = now();
    await this.#host.stopListening?.();
    this.#isListening = false;
    this.clients.admitsUntil = Math.min(this.clients.admitsUntil, now());
  }

  #sweep(time: number): void {
    const { pools } = this;
    this.loginHandler.sweep(time);
    this.clients.sweep(time);
    pools.sweep(time);
    this.#pending.sweep();
    if (time - this.#periodStart >= pools.config.settings.stats_period * 1000) this.#endPeriod(time);
    if (this.shutdown !== undefined) this.#drain(time);
  }

  #endPeriod(time: number): void {
    const { listed, config } = this.pools;
    this.#periodStart = time;
    for (const database of listed) database.endPeriod(time);
    if (config.settings.log_stats) this.#host.log(`stats: ${describeAverages(listed)}`);
  }

  #drain(time: number): void {
    const limitMs = this.pools.config.settings.shutdown_timeout * 1000 || Infinity;
    const spentMs = time - this.#shutdownAt;
    if (spentMs >= limitMs / 2) this.shutDown(spentMs >= limitMs ? "now" : "servers");
    const { clients, pools, shutdown } = this;
    if (shutdown !== "clients") {
      clients.evict(goodbye, (client) => {
        if (shutdown === "now") return true;
        if (client.isIdle) return !client.holdsSession;
        // Whoever waits for a paused pool would wait for ever, and a session that began now might never end.
        return !client.lease && (client.pool.isPaused || client.mode === "session");
      });
    }
    if (shutdown === "now") clients.evictReplications(goodbye, () => true);
    if (clients.byId.size + clients.replications.size > 0) return;
    const isAwaited = ({ arrivedAt, user }: ClientInfo): boolean =>
      arrivedAt <= clients.admitsUntil && (user !== "" || time - arrivedAt < greetingWaitMs);
    if (this.#isListening || [...this.loginHandler.logins.keys()].some(isAwaited)) return;
    pools.paused = true;
    pools.sweep(time);
    if (pools.all().some(({ size }) => size > 0) && time < this.#giveUpAt) return;
    clearInterval(this.#timer);
    this.loginHandler.refuseAll(new ProtocolError(goodbye, "57P03"));
    outbox.flush();
    this.#host.log("stopped");
    this.#onStopped?.();
  }
}
