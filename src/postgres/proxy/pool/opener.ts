/** Opens a pool's backends, and deals with the attempts that fail (O3). */
import { now } from "../../../core/alarm.js";
import { messageOf } from "../../../core/errors.js";
import type { Log } from "../../../daemon/log.js";
import { identitySql, mayBeRealPid, readIdentity } from "../../backend-check.js";
import { Credentials } from "../../wire/credentials.js";
import { ServerError } from "../../wire/fields.js";
import { utf8 } from "../../wire/messages.js";
import { asProtocolError, ProtocolError } from "../../wire/protocol-error.js";
import { catalogueOf, inspect } from "../catalogue/inspection.js";
import type { Config } from "../config/config.js";
import { hostsOf } from "../config/entries.js";
import { Backend, type BackendOwner } from "../relay/backend.js";
import { failureKindOf } from "../servers/connect.js";
import { Route } from "../servers/route.js";
import type { Servers } from "../servers/servers.js";
import { PossibleChanges } from "../session/possible-changes.js";
import { Values } from "../session/values.js";
import { scan } from "../sql/scan.js";
import type { Database } from "./database.js";
import { type Failure, nextFailure } from "./failure.js";
import type { Limits, Quota } from "./limits.js";

/** A pool, as its opener sees it. */
interface PoolView extends BackendOwner {
  readonly context: { readonly config: Config; readonly log: Log; readonly servers: Servers };
  readonly database: Database;
  readonly user: string;
  readonly label: string;
  readonly backends: Map<Backend, readonly Quota[]>;
  readonly limits: Limits;
  readonly quotas: readonly [Quota, Quota, Quota];
  readonly openCount: number;
  release(backend: Backend): void;
  freeSlot(quotas: readonly Quota[]): void;
  grow(time: number): void;
  waitForQuota(quota: Quota): void;
  refuseAll(error: ProtocolError, which?: (borrower: { id: number }, arrivedAt: number) => boolean): void;
}

const maxConnectingAtOnce = 4;
/** With nobody waiting, a server that is down is tried this much less often. */
const idleRetryMs = 1000;

export class Opener {
  /** What the last login has shown of the user's password. */
  clientCredentials: Credentials | undefined;
  connecting = 0;
  /** Why the last attempt to connect failed, unless one has succeeded since. */
  failure: Failure | undefined;
  route: Route;
  readonly #pool: PoolView;
  #configured: Credentials;

  constructor(pool: PoolView) {
    this.#pool = pool;
    this.#configured = this.#readCredentials();
    this.route = this.#newRoute();
  }

  get credentials(): Credentials {
    return (
      (this.#pool.database.entry.password === undefined ? this.clientCredentials : undefined) ??
      this.#configured
    );
  }

  /** No server that suits can be reached, as far as is known. */
  get isDown(): boolean {
    return this.failure !== undefined && failureKindOf(this.failure.error) === "down" && !this.hasServing;
  }

  /** Some backend is open, and may serve again. */
  get hasServing(): boolean {
    for (const { isOpen, closeNeeded } of this.#pool.backends.keys()) if (isOpen && !closeNeeded) return true;
    return false;
  }

  /** Whether to begin another attempt now, for `demand` backends. */
  isDue(demand: number, time: number): boolean {
    const { failure } = this;
    if (demand > 0) return this.connecting < Math.min(demand, failure ? 1 : maxConnectingAtOnce);
    // With no client to try for it, the pool finds out by itself where it stands, so that /ready is true.
    const isInDoubt = failure
      ? this.isDown && time >= failure.retryAt + idleRetryMs
      : this.route.isLost && !this.hasServing;
    return isInDoubt && this.connecting === 0;
  }

  /** With `retires`, the logins that are under way are given up, and the roles of the servers forgotten. */
  reconfigure(retires: string | undefined): void {
    this.#configured = this.#readCredentials();
    if (!this.#configured.isEmpty) this.clientCredentials = undefined;
    this.failure = undefined;
    if (retires === undefined) return;
    this.route.abandon(retires);
    this.route = this.#newRoute();
  }

  /** Fills the place that `quotas` stand for, or gives it back. */
  async open(quotas: readonly Quota[]): Promise<void> {
    const { route } = this;
    const pool = this.#pool;
    const { context } = pool;
    const startedAt = now();
    let backend: Backend | undefined;
    this.connecting++;
    try {
      backend = new Backend(await route.connect(this.credentials), pool);
      pool.backends.set(backend, quotas);
      context.servers.watch(backend);
      backend.link.resume();
      await this.#prepare(backend);
    } catch (error) {
      this.connecting--;
      backend?.close(messageOf(error));
      if (route === this.route) this.#onFailure(asProtocolError(error), startedAt, backend);
      if (!backend) pool.freeSlot(quotas);
      return;
    }
    this.connecting--;
    this.failure = undefined;
    if (context.config.settings.log_connections)
      context.log(`backend ${backend.pid} of ${pool.label} is open`);
    if (route !== this.route) backend.closeNeeded = "the config has changed";
    pool.release(backend);
    pool.grow(now());
  }

  /** The error for a login that has met `failure` for long enough, if it has. libpq tries its next host on 57P03. */
  loginRefusal({ error, since }: Pick<Failure, "error" | "since">, time: number): ProtocolError | undefined {
    if (time - since < this.#pool.context.config.settings.login_wait_timeout * 1000) return undefined;
    return failureKindOf(error) === "down" ? new ProtocolError(error.message, "57P03") : error;
  }

  async #prepare(backend: Backend): Promise<void> {
    const { database } = this.#pool;
    // A server that only speaks PostgreSQL's protocol may have none of these functions.
    if (mayBeRealPid(backend.pid)) {
      const [row] = await backend.ask(identitySql).catch(() => []);
      backend.identity = row && readIdentity(row, backend.pid);
    }
    await inspect(this.#pool, backend);
    if (database.entry.connect_query)
      await runConnectQuery(this.#pool, backend, database.entry.connect_query);
    if (!backend.isOpen) throw new ProtocolError("the server closed the connection", "57P01");
  }

  #onFailure(caught: ProtocolError, startedAt: number, backend: Backend | undefined): void {
    const time = now();
    const pool = this.#pool;
    // A connection that was lost just after its login is no refusal.
    const error = backend && caught.code === "08006" ? new ProtocolError(caught.message, "57P01") : caught;
    const failureKind = failureKindOf(error);
    const last = this.failure;
    const failure = (this.failure = nextFailure(last, error, startedAt, time, pool.context.config.settings));
    if (failure.count === 1 || last?.error.message !== error.message)
      pool.context.log(`no backend for ${pool.label}: ${error.message}`);
    if (failureKind === "full") {
      // Only the server's own limit is one that other pools can make room under.
      if (pool.openCount === 0 && !/ for (role|database) /.test(error.message))
        pool.waitForQuota(pool.quotas[2]);
    } else if (failureKind === "refused" && !this.hasServing) {
      pool.refuseAll(error);
    } else {
      const refusal = this.loginRefusal(failure, time);
      // While backends serve, a login has its own time to wait for one of them.
      const hasWaited = (since: number): boolean =>
        !this.hasServing || !!this.loginRefusal({ error, since }, time);
      if (refusal) pool.refuseAll(refusal, ({ id }, arrivedAt) => id === 0 && hasWaited(arrivedAt));
    }
  }

  #readCredentials(): Credentials {
    const { database, context, user } = this.#pool;
    const own = database.entry.user === user ? database.entry.password : undefined;
    return Credentials.fromSecret(user, own ?? context.config.secrets.get(user));
  }

  #newRoute(): Route {
    const { database, context } = this.#pool;
    return new Route(this.#pool, context.servers.listOf(hostsOf(database.entry, context.config.settings)));
  }
}

/** Runs `connect_query`, and keeps what it has set, so that a reset does not lose it. */
async function runConnectQuery(pool: PoolView, backend: Backend, text: string): Promise<void> {
  const sql = utf8(text);
  const possibleChanges = new PossibleChanges();
  const { dialect } = backend;
  possibleChanges.add(scan(sql, dialect.backslashes));
  for (const name of catalogueOf(pool, backend)?.graph.hiddenIn(sql, dialect)?.sets ?? [])
    possibleChanges.addSetting(name);
  possibleChanges.addSetting("?");
  try {
    await backend.ask(sql);
  } catch (error) {
    if (!(error instanceof ServerError) || !backend.isOpen) throw error;
    pool.context.log(`connect_query failed for ${pool.label}, and is passed over: ${error.message}`);
    await backend.rollBack();
  }
  if (!backend.isAtRest) throw new ProtocolError("connect_query leaves a transaction open", "25001");
  const rows = await backend.ask(possibleChanges.questions(Values.none).join("; "));
  backend.settings = backend.baseline = possibleChanges.read(rows, Values.none, Values.none);
}
