/**
 * Keeps one pool on the right servers. A role is learnt from each login, and from what backends report later.
 *
 * Invariants:
 *  Z1. A backend serves only while its server has the role that is wanted.
 *  Z2. Where one server takes the writes, the pool stays with it for as long as it can be reached and suits.
 *  Z3. A second choice is left as soon as a first choice is known to be back.
 */
import { now } from "../../../core/alarm.js";
import type { Log } from "../../../daemon/log.js";
import { mismatch, type Role, type Target } from "../../hosts.js";
import type { Credentials } from "../../wire/credentials.js";
import { asProtocolError, type ProtocolError } from "../../wire/protocol-error.js";
import type { Config } from "../config/config.js";
import type { Database } from "../pool/database.js";
import type { Backend } from "../relay/backend.js";
import { connect, disconnect, type Opened, failureKindOf } from "./connect.js";
import { isForWrites, Roles } from "./roles.js";
import { type Server, timeoutOf, Unavailable } from "./server.js";
import type { ServerList } from "./servers.js";

interface PoolView {
  readonly context: { readonly config: Config; readonly log: Log };
  readonly label: string;
  readonly database: Pick<Database, "entry" | "parameters">;
  readonly backends: ReadonlyMap<Backend, unknown>;
}

/** A server, as last heard. */
interface Facts {
  readonly server: Server;
  readonly version: string | undefined;
  role: Role;
}

/** The operator has ended a login that was under way. */
class Abandoned extends Unavailable {}

export class Route {
  readonly list: ServerList;
  /** When a backend or a login last showed a role. */
  observedAt = 0;
  readonly #pool: PoolView;
  readonly #roles: Roles;
  readonly #dials = new Map<AbortController, Server>();
  /** When a login last showed each server to be up. */
  readonly #visitedAt = new Map<Server, number>();
  #sweptAt = now();
  /** The server that the pool last logged in to. */
  #latest: Facts | undefined;

  constructor(pool: PoolView, list: ServerList) {
    this.#pool = pool;
    this.list = list;
    this.#roles = new Roles(pool, list);
  }

  /** The server that a login is told of: the newest backend's that still serves, or else the last login's. */
  get latest(): Facts | undefined {
    const backend = this.#serving().at(-1);
    const role = backend && this.#roles.of(backend.origin.server);
    if (!role) return this.#latest;
    return { server: backend.origin.server, version: backend.reported.map.get("server_version"), role };
  }

  /** Whether a change of role can matter. */
  get follows(): boolean {
    return this.list.servers.length > 1 || this.#roles.passes[0] !== "any";
  }

  /** The pool has had a server, and now knows of none that suits. */
  get isLost(): boolean {
    return (
      this.follows && this.#latest !== undefined && this.#roles.suiting(this.#roles.inForce).length === 0
    );
  }

  /** Tries the hosts in turn, and gives the first that suits. */
  async connect(credentials: Credentials): Promise<Opened> {
    const roles = this.#roles;
    const failures = new Map<Server, ProtocolError>();
    const { passes } = roles;
    // While the pool has backends, `sweep` looks for a better choice.
    for (const pass of passes.slice(this.#serving().length > 0 ? passes.indexOf(roles.inForce) : 0)) {
      if (this.#mayHideWriter(failures) || !roles.passes.includes(pass)) break;
      const open = this.#serving().map(({ origin }) => origin.server);
      for (const server of roles.candidates(pass, open, [...this.#dials.values()])) {
        if (failures.has(server)) continue;
        const opened = await this.#visit(server, credentials).catch(asProtocolError);
        if (opened instanceof Error) {
          // Z2. An old primary that is back may have room, or still take an old password.
          const isWritersWord =
            roles.wantsOne(pass) && server === this.list.writer && /^(53300|28P01)$/.test(opened.code);
          if (opened instanceof Abandoned || isWritersWord) throw opened;
          failures.set(server, opened);
        } else if (mismatch(pass, opened.role) === undefined) return this.#accept(opened, pass);
        else await disconnect(opened.link);
      }
    }
    throw this.#explain(failures);
  }

  /** Logs in to a server only to learn its role. Never rejects. */
  async probeRole(server: Server, credentials: Credentials): Promise<void> {
    const opened = await this.#visit(server, credentials).catch(() => undefined);
    if (opened) await disconnect(opened.link);
  }

  /** Gives up the logins that are under way. */
  abandon(reason: string): void {
    for (const dial of this.#dials.keys()) dial.abort(new Abandoned(reason));
  }

  /** Takes note of what a backend that no client has reports of its server. */
  observe(backend: Backend, time: number): void {
    const role = backend.role.take();
    if (role) this.#learn(backend.origin.server, role);
    if (role || !backend.role.isHidden) this.observedAt = time;
  }

  /** Now and then, surveys the servers that might serve better, and those whose role seems to have changed. */
  sweep(time: number, credentials: Credentials): void {
    const roles = this.#roles;
    const timeoutMs = timeoutOf(this.#pool.context.config.settings);
    for (const server of this.list.servers) if (server.outage) this.#visitedAt.delete(server);
    if (time - this.#sweptAt < timeoutMs / 10) return;
    this.#sweptAt = time;
    const serving = this.#serving();
    if (serving.some(({ origin }) => roles.of(origin.server)?.readOnly === false)) roles.writableAt = time;
    if (serving.length === 0 || this.#dials.size > 0) return;
    const isSettled = roles.wantsOne(roles.inForce);
    for (const server of this.list.servers.filter(({ outage }) => !outage)) {
      const own = serving.filter(({ origin }) => origin.server === server);
      const isHinted = own.filter((backend) => backend.role.takeHint()).length > 0;
      const isDue =
        !isSettled && own.length === 0 && time - (this.#visitedAt.get(server) ?? -Infinity) > timeoutMs;
      if (isHinted || isDue) void this.probeRole(server, credentials);
    }
    this.#rebalance(serving);
  }

  #serving(): Backend[] {
    return [...this.#pool.backends.keys()].filter((each) => each.isOpen && each.closeNeeded === undefined);
  }

  /** With no target given, a server that is only full may be the primary, which is no reason to settle for a standby. */
  #mayHideWriter(failures: ReadonlyMap<Server, ProtocolError>): boolean {
    const hides = ([server, error]: [Server, ProtocolError]): boolean =>
      failureKindOf(error) === "full" && !this.list.standbys.has(server);
    return !this.#roles.isExplicit && [...failures].some(hides);
  }

  async #visit(server: Server, credentials: Credentials): Promise<Opened> {
    const { context, database } = this.#pool;
    const stop = new AbortController();
    this.#dials.set(stop, server);
    this.#visitedAt.set(server, now());
    try {
      const opened = await connect(
        { server, credentials, parameters: database.parameters },
        context.config,
        stop,
      );
      if (server === this.list.writer) this.list.writerDownAt = undefined;
      this.#learn(server, opened.role);
      this.observedAt = now();
      return opened;
    } catch (caught) {
      const error = asProtocolError(caught);
      const own = this.#serving().filter(({ origin }) => origin.server === server);
      // A smart shutdown waits for our backends to leave, and the successor waits for the shutdown.
      const isLeaving = error.code === "57P03" && this.list.servers.length > 1;
      for (const backend of isLeaving ? own : []) backend.closeNeeded = error.message;
      if (isLeaving || own.length === 0) this.#roles.forget(server);
      if (failureKindOf(error) === "down") {
        this.#visitedAt.delete(server);
        if (server === this.list.writer) this.list.writerDownAt ??= server.outage?.since ?? now();
      }
      throw error;
    } finally {
      this.#dials.delete(stop);
    }
  }

  #accept(opened: Opened, pass: Target): Opened {
    const {
      role,
      greeting,
      origin: { server },
    } = opened;
    const { list } = this;
    this.#latest = { server, version: greeting.reported.get("server_version"), role };
    this.#roles.lastChosen = server;
    if (!isForWrites(pass)) return opened;
    if (list.writer && list.writer !== server && this.#roles.wantsOne(pass)) {
      this.#pool.context.log(`writes for ${this.#pool.label} now go to ${server.label}`);
    }
    list.writer = server;
    list.writerDownAt = undefined;
    this.#roles.writableAt = now();
    return opened;
  }

  /** Z1 and Z3. A client that keeps a backend for its state may read on there, but cannot write. */
  #learn(server: Server, role: Role): void {
    this.#roles.learn(server, role);
    if (this.#latest?.server === server) this.#latest.role = role;
    const pass = this.#roles.inForce;
    for (const backend of this.#pool.backends.keys()) {
      const why = this.#roles.mismatch(backend.origin.server, pass);
      if (why === undefined) continue;
      const reason = `${backend.origin.server.label} no longer suits: ${why}`;
      backend.closeNeeded ??= reason;
      if (isForWrites(pass)) backend.eviction = reason;
    }
  }

  /** A replica that has come back gets its share, one backend at a time. */
  #rebalance(serving: readonly Backend[]): void {
    const pass = this.#roles.inForce;
    if (!this.#roles.spreads(pass)) return;
    const shares = this.#roles
      .suiting(pass)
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
      errors.length === servers.length && errors.every((each) => failureKindOf(each) === "refused");
    // Passwords and databases are the same on a standby, so one server's word on them is final.
    const final = errors.find(({ code }) => isAllRefused || /^(28P01|3D000|53300)$/.test(code));
    if (final) return final;
    if (servers.length === 1 && errors[0]) return errors[0];
    const reasons = servers.flatMap((server) => {
      const error = failures.get(server);
      const why = error?.message ?? this.#roles.mismatch(server, this.#roles.inForce);
      return error instanceof Unavailable ? error.message : why ? `${server.label}: ${why}` : [];
    });
    return new Unavailable(reasons.join("; "));
  }
}
