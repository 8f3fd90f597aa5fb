/** What one pool knows of the roles of its servers, and which of them it therefore wants. It does no I/O. */
import { now } from "../../../core/alarm.js";
import { mismatch, passesOf, type Role, type Target } from "../../hosts.js";
import type { Config } from "../config/config.js";
import type { DatabaseEntry } from "../config/entries.js";
import type { Server } from "./server.js";
import type { ServerList } from "./servers.js";

export interface PoolConfig {
  readonly context: { readonly config: Config };
  readonly database: { readonly entry: DatabaseEntry };
}

export function isForWrites(pass: Target): boolean {
  return pass === "read-write" || pass === "primary";
}

export class Roles {
  /** When the pool last had a server that takes writes. */
  writableAt = -Infinity;
  /** Where its last backend went. */
  lastChosen: Server | undefined;
  readonly #pool: PoolConfig;
  readonly #list: ServerList;
  readonly #known = new Map<Server, Role>();

  constructor(pool: PoolConfig, list: ServerList) {
    this.#pool = pool;
    this.#list = list;
  }

  get isExplicit(): boolean {
    return this.#pool.database.entry.target_session_attrs !== undefined;
  }

  /** What to ask of each host, best first. */
  get passes(): readonly Target[] {
    const target = this.#pool.database.entry.target_session_attrs;
    if (target !== undefined) return passesOf(target);
    if (this.#list.servers.length === 1) return ["any"];
    // Between a primary's death and the promotion, a write is better queued than refused by a standby.
    const waitMs = this.#pool.context.config.settings.server_connect_timeout * 1000;
    const lostAt = Math.max(this.writableAt, this.#list.writerDownAt ?? -Infinity);
    return now() - lostAt < waitMs ? ["read-write"] : ["read-write", "any"];
  }

  /** The best pass that some server is known to suit, or else the last. */
  get inForce(): Target {
    const { passes } = this;
    return passes.find((pass) => this.suiting(pass).length > 0) ?? passes.at(-1) ?? "any";
  }

  of(server: Server): Role | undefined {
    return this.#known.get(server);
  }

  learn(server: Server, role: Role): void {
    this.#known.set(server, role);
    if (role.standby) this.#list.standbys.add(server);
  }

  forget(server: Server): void {
    this.#known.delete(server);
  }

  /** Why a server is known not to suit. */
  mismatch(server: Server, pass: Target): string | undefined {
    const role = this.#known.get(server);
    return role && mismatch(pass, role);
  }

  suiting(pass: Target): Server[] {
    return [...this.#known.keys()].filter((server) => !server.outage && !this.mismatch(server, pass));
  }

  /** A list that has never had a standby in it may be of equals, such as the nodes of a distributed database. */
  wantsOne(pass: Target): boolean {
    return isForWrites(pass) && (this.isExplicit || this.#list.standbys.size > 0);
  }

  spreads(pass: Target): boolean {
    return !this.wantsOne(pass) && this.#pool.database.entry.load_balance_hosts !== "disable";
  }

  /** The servers to try for a new backend. `open` and `opening` have the server of each of the pool's others. */
  candidates(pass: Target, open: readonly Server[], opening: readonly Server[]): Server[] {
    const wantsOne = this.wantsOne(pass);
    if (wantsOne && open[0] && !this.mismatch(open[0], pass)) return [open[0]];
    const rank = (server: Server): number => {
      if (wantsOne && server === this.#list.writer) return -1;
      if (server.isLate || server.outage) return 2 ** 31;
      if (this.mismatch(server, pass)) return 2 ** 30;
      if (this.spreads(pass)) return [...open, ...opening].filter((each) => each === server).length;
      return server === this.lastChosen ? 0 : 1;
    };
    return this.#list.servers.toSorted((a, b) => rank(a) - rank(b));
  }
}
