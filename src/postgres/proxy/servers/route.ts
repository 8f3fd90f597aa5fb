/**
 * Which of a database's servers one pool uses. A role is learnt from each login, and from what backends report later.
 *
 * Invariants:
 *  J1. A backend serves only while its server has the role that is wanted.
 *  J2. Where one server takes the writes, the pool stays with it for as long as it can be reached and suits.
 *  J3. A second choice is left as soon as a first choice is back.
 */
import { now } from "../../../core/alarm.js";
import type { Log } from "../../../daemon/log.js";
import { mismatch, passesOf, type Role, type Target } from "../../hosts.js";
import type { Credentials } from "../../wire/credentials.js";
import { asProtocolError, type ProtocolError } from "../../wire/protocol-error.js";
import type { Config } from "../config/config.js";
import type { Database } from "../pool/database.js";
import type { Backend } from "../relay/backend.js";
import { connect, disconnect, type Opened, troubleOf } from "./connect.js";
import { type Server, timeoutOf, Unavailable } from "./server.js";
import type { ServerList } from "./servers.js";

interface PoolView {
  readonly site: { readonly config: Config; readonly log: Log };
  readonly label: string;
  readonly database: Pick<Database, "entry" | "parameters">;
  readonly backends: ReadonlyMap<Backend, unknown>;
}

export class Route {
  readonly list: ServerList;
  /** What a server reported at the last login, and its role as last heard. */
  latest: { readonly version: string | undefined; readonly role: Role } | undefined;
  readonly #pool: PoolView;
  readonly #roles = new Map<Server, Role>();
  readonly #dials = new Map<AbortController, Server>();
  /** When a server was last known to take writes. */
  #writableAt = -Infinity;
  #surveyedAt = now();

  constructor(pool: PoolView, list: ServerList) {
    this.#pool = pool;
    this.list = list;
  }

  /** Whether a change of role can matter. */
  get follows(): boolean {
    return this.list.servers.length > 1 || this.#passes[0] !== "any";
  }

  /** The pool has had a server, and now knows of none that suits. */
  get isLost(): boolean {
    return this.follows && this.latest !== undefined && this.#suitable(this.#inForce).length === 0;
  }

  /** Tries the hosts in turn, and gives the first that suits. */
  async connect(credentials: Credentials): Promise<Opened> {
    const failures = new Map<Server, ProtocolError>();
    for (const pass of this.#passes) {
      for (const server of this.#candidates(pass).filter((each) => !failures.has(each))) {
        try {
          const opened = await this.#visit(server, credentials);
          if (mismatch(pass, opened.role) === undefined) return this.#accept(opened);
          await disconnect(opened.link);
        } catch (caught) {
          const error = asProtocolError(caught);
          const isWriter = this.#staysPut(pass) && server === this.list.writer;
          if (error instanceof Abandoned || (isWriter && troubleOf(error) !== "down")) throw error;
          failures.set(server, error);
        }
      }
    }
    throw this.#explain(failures);
  }

  /** Gives up the logins that are under way. */
  abandon(reason: string): void {
    for (const dial of this.#dials.keys()) dial.abort(new Abandoned(reason));
  }

  /** Takes note of what a backend that no client has reports of its server. */
  observe(backend: Backend): void {
    const role = backend.takeRole();
    if (role) this.#learn(backend.origin.server, role);
  }

  /** Now and then, logs in to the servers that might serve better, to learn their roles. */
  sweep(time: number, credentials: Credentials): void {
    if (!this.follows || this.#pool.backends.size === 0) return;
    const serving = this.#serving();
    if (serving.some(({ origin }) => this.#roles.get(origin.server)?.readOnly === false))
      this.#writableAt = time;
    const surveyMs = timeoutOf(this.#pool.site.config.settings) / 5;
    if (time - this.#surveyedAt < surveyMs || this.#dials.size > 0 || serving.length === 0) return;
    this.#surveyedAt = time;
    const [best = "any"] = this.#passes;
    const isSettled = this.#staysPut(best) && this.#inForce === best;
    for (const server of this.list.servers.filter(({ outage }) => !outage)) {
      const own = serving.filter(({ origin }) => origin.server === server);
      // What a backend reports while a client has it may be that client's own doing.
      const isHinted = own.some((backend) => backend.takeHint());
      if (isHinted || (own.length === 0 && !isSettled)) void this.#survey(server, credentials);
    }
    this.#rebalance(serving);
  }

  /** What to ask of each host, best first. */
  get #passes(): readonly Target[] {
    const target = this.#pool.database.entry.target_session_attrs;
    if (target !== undefined) return passesOf(target);
    if (this.list.servers.length === 1) return ["any"];
    // Between a primary's death and the promotion, a write is better queued than refused by a standby.
    const waitMs = this.#pool.site.config.settings.server_connect_timeout * 1000;
    const lostAt = Math.max(this.#writableAt, this.list.writer?.outage?.since ?? -Infinity);
    return now() - lostAt < waitMs ? ["read-write"] : ["read-write", "any"];
  }

  /** The best pass that some server is known to suit. */
  get #inForce(): Target {
    const passes = this.#passes;
    return passes.find((pass) => this.#suitable(pass).length > 0) ?? passes.at(-1) ?? "any";
  }

  #suitable(pass: Target): Server[] {
    const suiting = [...this.#roles].filter(([server, role]) => !server.outage && !mismatch(pass, role));
    return suiting.map(([server]) => server);
  }

  /** J2. A list with no standby in it may be of equals, such as the nodes of a distributed database. */
  #staysPut(pass: Target): boolean {
    const isExplicit = this.#pool.database.entry.target_session_attrs !== undefined;
    return (pass === "read-write" || pass === "primary") && (isExplicit || this.list.replicates);
  }

  #spreads(pass: Target): boolean {
    return !this.#staysPut(pass) && this.#pool.database.entry.load_balance_hosts !== "disable";
  }

  #serving(): Backend[] {
    return [...this.#pool.backends.keys()].filter((each) => each.isOpen && each.closeNeeded === undefined);
  }

  #candidates(pass: Target): Server[] {
    const inUse = this.#serving().map(({ origin }) => origin.server);
    if (this.#staysPut(pass) && inUse[0] && this.#inForce === pass && this.#suits(inUse[0], pass))
      return [inUse[0]];
    const taken = [...inUse, ...this.#dials.values()];
    const rank = (server: Server): number => {
      if (this.#staysPut(pass) && server === this.list.writer) return -1;
      if (server.isLate || server.outage) return 2 ** 31;
      if (!this.#suits(server, pass)) return 2 ** 30;
      return this.#spreads(pass) ? taken.filter((each) => each === server).length : 0;
    };
    return this.list.servers.toSorted((a, b) => rank(a) - rank(b));
  }

  /** As far as is known. */
  #suits(server: Server, pass: Target): boolean {
    const role = this.#roles.get(server);
    return !role || mismatch(pass, role) === undefined;
  }

  async #visit(server: Server, credentials: Credentials): Promise<Opened> {
    const { site, database } = this.#pool;
    const stop = new AbortController();
    this.#dials.set(stop, server);
    try {
      const opened = await connect(
        { server, credentials, parameters: database.parameters },
        site.config,
        stop,
      );
      this.#learn(server, opened.role);
      return opened;
    } catch (caught) {
      const error = asProtocolError(caught);
      if (!this.#serving().some(({ origin }) => origin.server === server)) this.#roles.delete(server);
      // A smart shutdown waits for our backends to leave, and its successor for the shutdown.
      else if (error.code === "57P03" && this.follows)
        this.#retire((each) => (each === server ? error.message : undefined));
      throw error;
    } finally {
      this.#dials.delete(stop);
    }
  }

  #accept(opened: Opened): Opened {
    const { role, greeting, origin } = opened;
    this.latest = { version: greeting.reported.get("server_version"), role };
    if (role.readOnly) return opened;
    const { list } = this;
    if (list.writer !== origin.server && list.writer && this.#staysPut(this.#inForce)) {
      this.#pool.site.log(`writes for ${this.#pool.label} now go to ${origin.server.label}`);
    }
    list.writer = origin.server;
    this.#writableAt = now();
    return opened;
  }

  async #survey(server: Server, credentials: Credentials): Promise<void> {
    const opened = await this.#visit(server, credentials).catch(() => undefined);
    if (opened) await disconnect(opened.link);
  }

  /** J1 and J3. */
  #learn(server: Server, role: Role): void {
    this.#roles.set(server, role);
    this.list.replicates ||= role.standby;
    const pass = this.#inForce;
    const isInUse = this.#serving().some(({ origin }) => origin.server === server);
    if (this.latest && isInUse) this.latest = { ...this.latest, role };
    this.#retire(
      (each) => {
        const known = this.#roles.get(each);
        const why = known && mismatch(pass, known);
        return why && `${each.label} no longer suits: ${why}`;
      },
      role.readOnly && (pass === "read-write" || pass === "primary"),
    );
  }

  /** With `evicts`, a client that keeps such a backend between transactions is ended too. */
  #retire(reasonFor: (server: Server) => string | undefined, evicts = false): void {
    for (const backend of this.#pool.backends.keys()) {
      const reason = reasonFor(backend.origin.server);
      backend.closeNeeded ??= reason;
      if (reason !== undefined && evicts) backend.eviction = reason;
    }
  }

  /** A replica that has come back gets its share, one backend at a time. */
  #rebalance(serving: readonly Backend[]): void {
    const pass = this.#inForce;
    if (!this.#spreads(pass)) return;
    const shares = this.#suitable(pass)
      .map((server) => serving.filter(({ origin }) => origin.server === server))
      .sort((a, b) => a.length - b.length);
    const [fewest = [], most = []] = [shares[0], shares.at(-1)];
    const moved = most.find(({ state }) => state === "idle") ?? most.at(-1);
    if (moved && most.length > fewest.length + 1) moved.closeNeeded = "another host has fewer backends";
  }

  /** One error for a list of which no host would do. */
  #explain(failures: ReadonlyMap<Server, ProtocolError>): ProtocolError {
    const errors = [...failures.values()];
    const { servers } = this.list;
    const isAllRefused =
      errors.length === servers.length && errors.every((each) => troubleOf(each) === "refused");
    // Passwords and databases are the same on a standby, so one server's word on them is final.
    const final = errors.find(({ code }) => isAllRefused || /^(28P01|3D000|53300)$/.test(code));
    if (final) return final;
    if (servers.length === 1 && errors[0]) return errors[0];
    const [pass = "any"] = this.#passes;
    const reasons = servers.flatMap((server) => {
      const [error, role] = [failures.get(server), this.#roles.get(server)];
      const why = error?.message ?? (role && mismatch(pass, role));
      return error instanceof Unavailable ? error.message : why ? `${server.label}: ${why}` : [];
    });
    return new Unavailable(reasons.join("; "));
  }
}

/** The operator has ended a login that was under way. */
class Abandoned extends Unavailable {}
