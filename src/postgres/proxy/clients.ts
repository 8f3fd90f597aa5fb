import { ProtocolError } from "../wire/protocol-error.js";
import type { Pool } from "./pool/pool.js";
import type { Pools } from "./pool/pools.js";
import type { Welcome } from "./pool/welcome.js";
import { Client } from "./relay/client.js";
import { enforceTimeouts, nudgeUnread } from "./relay/timeouts.js";
import type { Visitor } from "./relay/visitor.js";

/** Everybody who has logged in, and the limits on their number. */
export class Clients {
  readonly byId = new Map<number, Client>();
  /** Those at the console, each with its application_name. They count against no limit but their own. */
  readonly atConsole = new Map<Visitor, string>();
  refused = 0;
  /** False from the start of a shutdown. */
  admits = true;
  readonly #pools: Pools;
  readonly #counts = new Map<string, number>();

  constructor(pools: Pools) {
    this.#pools = pools;
  }

  /** Throws if there is no room for this visitor. */
  checkRoom({ user, database }: Visitor): void {
    if (!this.admits) throw new ProtocolError("the proxy is shutting down", "57P03");
    const { settings, users } = this.#pools.config;
    const entry = this.#pools.databases.get(database)?.entry;
    const check = (name: string, count = 0, limit = Infinity): void => {
      if (count < limit) return;
      this.refused++;
      throw new ProtocolError(`no more connections allowed (${name} = ${limit})`, "53300");
    };
    const perDatabase = entry?.max_db_client_connections ?? settings.max_db_client_connections;
    const perUser = users.get(user)?.max_user_client_connections ?? settings.max_user_client_connections;
    check("max_client_conn", this.byId.size, settings.max_client_conn);
    check("max_db_client_connections", this.#counts.get(`database ${database}`), perDatabase || Infinity);
    check("max_user_client_connections", this.#counts.get(`user ${user}`), perUser || Infinity);
  }

  add(visitor: Visitor, pool: Pool, welcome: Welcome): void {
    this.checkRoom(visitor);
    const client = new Client(visitor, pool, welcome, this.#remove);
    this.byId.set(client.id, client);
    this.#count(client, 1);
    client.link.handTo(client);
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
    if (pools.all().some(({ limits }) => Object.values(limits.timeouts).some(Boolean))) {
      for (const client of this.byId.values()) enforceTimeouts(client, time);
    }
    for (const pool of pools.all()) nudgeUnread(pool, this.byId);
    if (pools.config.settings.server_fast_close) {
      const isInTheWay = ({ lease }: Client): boolean =>
        lease?.isResting === true && !!lease.backend.closeNeeded;
      this.evict("its backend must close (server_fast_close)", isInTheWay);
    }
  }

  readonly #remove = (client: Client, reason: string, refused: boolean): void => {
    this.byId.delete(client.id);
    this.#count(client, -1);
    const { log_disconnections, log_pooler_errors } = this.#pools.config.settings;
    if (log_disconnections || (log_pooler_errors && refused)) {
      this.#pools.log(`${client.visitor.label} has gone: ${reason}`);
    }
  };

  #count({ visitor, pool }: Client, change: number): void {
    pool.clients += change;
    for (const key of [`database ${visitor.database}`, `user ${visitor.user}`]) {
      const count = (this.#counts.get(key) ?? 0) + change;
      if (count === 0) this.#counts.delete(key);
      else this.#counts.set(key, count);
    }
  }
}
