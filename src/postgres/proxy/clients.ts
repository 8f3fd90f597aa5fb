import { fatal } from "../wire/messages.js";
import { ProtocolError } from "../wire/protocol-error.js";
import { Descriptors } from "./pool/descriptors.js";
import type { Pool } from "./pool/pool.js";
import type { Pools } from "./pool/pools.js";
import type { StartupSettings } from "./pool/startup-settings.js";
import { Client } from "./relay/client.js";
import { Replication } from "./relay/replication.js";
import { enforceTimeouts, notifyQueued, probeUnread } from "./relay/timeouts.js";
import type { ClientInfo } from "./relay/client-info.js";
import type { Opened } from "./servers/connect.js";

const maxConsoles = 1000;

/** Everybody who has logged in, and the limits on their number. */
export class Clients {
  readonly byId = new Map<number, Client>();
  /** They count as clients, but use no pool's backends. */
  readonly replications = new Map<number, Replication>();
  /** Those at the console, each with its application_name. They do not count against max_client_conn. */
  readonly atConsole = new Map<ClientInfo, string>();
  refused = 0;
  /** In a shutdown, whoever has connected after this time is refused. */
  admitsUntil = Infinity;
  readonly descriptors: Descriptors;
  readonly #pools: Pools;
  readonly #counts = new Map<string, number>();

  constructor(pools: Pools) {
    this.#pools = pools;
    this.descriptors = new Descriptors(pools);
  }

  /** How many clients a database or a user has, and may have. A limit of 0 is none. */
  roomIn(kind: "database" | "user", name: string): { count: number; limit: number } {
    const { settings, users } = this.#pools.config;
    const limit =
      kind === "user"
        ? (users.get(name)?.max_user_client_connections ?? settings.max_user_client_connections)
        : (this.#pools.databases.get(name)?.entry.max_db_client_connections ??
          settings.max_db_client_connections);
    return { count: this.#counts.get(`${kind} ${name}`) ?? 0, limit };
  }

  /** Throws if there is no room for this client. */
  checkRoom(info: ClientInfo): void {
    if (info.arrivedAt > this.admitsUntil) throw new ProtocolError("the proxy is shutting down", "57P03");
    const { max_client_conn } = this.#pools.config.settings;
    if (this.byId.size + this.replications.size >= max_client_conn)
      throw this.#refusal("max_client_conn", max_client_conn);
    if (!this.descriptors.hasRoomFor(this.byId.size + 2 * this.replications.size + 1))
      throw this.refusalForDescriptors();
    this.#checkShares(info);
  }

  refusalForDescriptors(): ProtocolError {
    return this.#refusal("ulimit -n", this.descriptors.limit);
  }

  withKey(cancelKey: string): Client | Replication | undefined {
    for (const clients of [this.byId, this.replications]) {
      for (const client of clients.values()) if (client.info.cancelKey === cancelKey) return client;
    }
    return undefined;
  }

  /** An admin is not held to the limits of a database or a user. */
  enterConsole(info: ClientInfo, isAdmin: boolean, application: string): void {
    if (this.atConsole.size >= maxConsoles) throw new ProtocolError("the console is full", "53300");
    if (!isAdmin) this.#checkShares(info);
    this.atConsole.set(info, application);
    this.#count(info, 1);
    this.#pools.console.traffic.logins++;
  }

  leaveConsole(info: ClientInfo): void {
    if (this.atConsole.delete(info)) this.#count(info, -1);
  }

  /** Ends one client, and its backend with it. False if there is none with this id. */
  kill(id: number): boolean {
    const error = new ProtocolError("terminating connection due to administrator command", "57P01");
    const client = this.byId.get(id);
    const replication = this.replications.get(id);
    const backend = client?.lease?.backend;
    const info = [...this.atConsole.keys()].find((each) => each.id === id);
    if (backend) backend.closeNeeded = "KILL_CLIENT";
    client?.refuse(error);
    backend?.kill("KILL_CLIENT");
    info?.link.hangUp(fatal(error));
    replication?.refuse(error);
    return (client ?? info ?? replication) !== undefined;
  }

  add(info: ClientInfo, pool: Pool, startupSettings: StartupSettings): void {
    this.checkRoom(info);
    const client = new Client(info, pool, startupSettings, this.#remove);
    this.byId.set(client.id, client);
    this.#count(info, 1);
    pool.clients++;
    pool.database.traffic.logins++;
    client.link.handTo(client);
  }

  addReplication(info: ClientInfo, pool: Pool, server: Opened): void {
    this.checkRoom(info);
    const replication = new Replication(info, pool, server, (reason) => {
      this.replications.delete(info.id);
      this.#count(info, -1);
      if (this.#pools.config.settings.log_disconnections)
        this.#pools.log(`${info.label} has gone: ${reason}`);
    });
    this.replications.set(info.id, replication);
    this.#count(info, 1);
  }

  evictReplications(reason: string, which: (pool: Pool) => boolean): void {
    for (const each of this.replications.values())
      if (which(each.pool)) each.refuse(new ProtocolError(reason, "57P01"));
  }

  /** Ends the clients that `which` picks. */
  evict(reason: string, which: (client: Client) => boolean = () => true): void {
    const error = new ProtocolError(reason, "57P01");
    // Those who wait go first, or each backend that comes free would start another's statement.
    const chosen = [...this.byId.values()]
      .filter(which)
      .sort((a, b) => Number(a.waitingSince === undefined) - Number(b.waitingSince === undefined));
    for (const client of chosen) client.refuse(error);
  }

  sweep(time: number): void {
    const pools = this.#pools;
    const { settings, users } = pools.config;
    const hasTimeouts =
      [settings, ...users.values()].some(({ client_idle_timeout }) => client_idle_timeout) ||
      pools.all().some(({ limits }) => Object.values(limits.timeouts).some(Boolean));
    if (hasTimeouts) {
      for (const client of this.byId.values()) enforceTimeouts(client, time);
    }
    for (const pool of pools.all()) {
      probeUnread(pool, this.byId);
      notifyQueued(pool, this.byId, time);
    }
    for (const replication of this.replications.values()) {
      // A pool that was forgotten would miss a reload or a RECONNECT.
      replication.pool.usedAt = time;
      // It may never end by itself, so it is not waited for.
      if (replication.generation !== replication.pool.generation)
        replication.refuse(new ProtocolError("RECONNECT or a reload has retired its connection", "57P01"));
    }
    if (settings.server_fast_close) {
      const isInTheWay = ({ lease }: Client): boolean =>
        lease?.isResting === true && !!lease.backend.closeNeeded;
      this.evict("its backend must close (server_fast_close)", isInTheWay);
    }
  }

  readonly #remove = (client: Client, reason: string, refused: boolean): void => {
    this.byId.delete(client.id);
    this.#count(client.info, -1);
    client.pool.clients--;
    const { log_disconnections, log_pooler_errors } = this.#pools.config.settings;
    if (log_disconnections || (log_pooler_errors && refused)) {
      this.#pools.log(`${client.info.label} has gone: ${reason}`);
    }
  };

  #checkShares({ database, user }: ClientInfo): void {
    const shares = {
      max_db_client_connections: this.roomIn("database", database),
      max_user_client_connections: this.roomIn("user", user),
    };
    for (const [key, { count, limit }] of Object.entries(shares)) {
      if (limit > 0 && count >= limit) throw this.#refusal(key, limit);
    }
  }

  #refusal(key: string, limit: number): ProtocolError {
    this.refused++;
    return new ProtocolError(`no more connections allowed (${key} = ${limit})`, "53300");
  }

  #count(info: ClientInfo, change: number): void {
    for (const key of [`database ${info.database}`, `user ${info.user}`]) {
      const count = (this.#counts.get(key) ?? 0) + change;
      if (count === 0) this.#counts.delete(key);
      else this.#counts.set(key, count);
    }
  }
}
