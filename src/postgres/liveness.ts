/**
 * Tells a dead peer from a slow statement. Both say nothing, so the server is asked on another connection: a check.
 *
 * Time is counted in ticks, ten to the timeout, and each tick samples every connection. So a statement costs nothing
 * here, and a process that was frozen or busy does not take its own silence for the server's.
 *
 * Invariants:
 *  H1. A connection that is owed an answer, and hears nothing, is checked again and again until one or the other ends.
 *  H2. A server is dead when a check has had no byte from it for seven ticks, and neither has any other connection.
 *  H3. A connection is lost when two checks running find its backend gone, or waiting for the client that waits for it.
 *  H4. Nothing else cuts a connection. A server that answers without saying where the backend is gets more time.
 *  H5. A server has one check at a time.
 *  H6. Logins for a statement that raises no doubt are ever further apart. The checks between them ask for any byte.
 */
import { duration } from "../core/text.js";
import {
  activitySql,
  type Identity,
  pgpoolSql,
  stateOf,
  terminateSql,
  type TextRow,
} from "./backend-check.js";

export const defaultDeadPeerTimeoutMs = 10_000;

const ticksPerTimeout = 10;
const ticksBetweenChecks = 3;
const ticksForAnswer = 7;
const mostTicksBetweenLogins = 30;
/** A backend that is reading a large statement waits for its client too. No network is taken to be slower than this. */
const slowestBytesPerMs = 64;

export interface Watched {
  /** The same for all connections to one address. */
  readonly server: string;
  /** Undefined where the backend cannot be found, as behind a pooler. */
  identity: Identity | undefined;
  /** Changes whenever the server shows life on this connection. */
  readonly progress: number;
  /** It is the server's turn to speak. */
  readonly owed: boolean;
  /** How many bytes may still be on their way to the server. */
  readonly sending: number;
  /** We have hung up, and wait for the server to. No answer can be lost, so one early check settles it. */
  readonly closing?: boolean;
}

/**
 * The first row of the answer, or else:
 * - `alive`: the server sent something else, such as an error, or the question could not be put.
 * - `refused`: the connection was refused, or closed without a byte.
 * - `unreachable`: the network says that there is no way to the host.
 * - `silent`: no byte had come when the signal fired.
 */
export type Answer = TextRow | "alive" | "refused" | "unreachable" | "silent";

export interface Checker<C> {
  /**
   * Runs `sql` at the address of `beside`, on another connection. With no `sql`, any byte from there will do.
   * Never rejects, and resolves promptly once `signal` fires.
   */
  ask(beside: C, sql: string | undefined, signal: AbortSignal): Promise<Answer>;
  /** Whether running `sql` there now would take a login, and so one of the server's slots. */
  mustLogIn?(beside: C): boolean;
  cut(connection: C, reason: string): void;
  /** Called before each of the server's connections is cut. */
  dead(beside: C, reason: string): void;
  /** A check found its backend at work. */
  working?(connection: C): void;
  /** A check could not tell what its backend is doing. */
  unsure?(connection: C): void;
  /** A connection is owed nothing, and has heard nothing for a while. One that waits to be notified needs a ping. */
  quiet?(connection: C): void;
}

interface Silence {
  progress: number;
  owed: boolean;
  /** The tick at which it was first seen. */
  readonly since: number;
  checkAt: number;
  logInAt: number;
  checked: boolean;
  /** The last check went against it. */
  doubted: boolean;
}

interface Check {
  readonly since: number;
  /** When any connection last heard from the server. */
  heardAt: number;
  readonly stop: AbortController;
}

const reasons = {
  gone: "the server no longer has this connection's backend",
  waiting: "the network has dropped this connection, and its backend was waiting for it",
  refused: "the server no longer takes connections",
  unreachable: "the server's host cannot be reached",
};

export class Liveness<C extends Watched> {
  readonly #tickMs: number;
  readonly #checker: Checker<C>;
  readonly #connections = new Map<C, Silence>();
  readonly #checks = new Map<string, Check>();
  #timer: NodeJS.Timeout | undefined;
  #tick = 0;

  /** A `timeoutMs` of 0 turns it off. */
  constructor(timeoutMs: number, checker: Checker<C>) {
    this.#tickMs = timeoutMs / ticksPerTimeout;
    this.#checker = checker;
  }

  /** It has just logged in. */
  add(connection: C): void {
    if (this.#tickMs === 0) return;
    this.#heard(connection);
    this.#timer ??= setInterval(() => {
      this.#sample();
    }, this.#tickMs).unref();
  }

  delete(connection: C): void {
    this.#connections.delete(connection);
    if (this.#connections.size > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
    for (const { stop } of this.#checks.values()) stop.abort();
  }

  #heard(connection: C): void {
    const check = this.#checks.get(connection.server);
    if (check) check.heardAt = this.#tick;
    this.#restart(connection);
  }

  #restart(connection: C): void {
    const { progress, owed } = connection;
    const since = this.#tick;
    // It fell silent during the tick before this one.
    const checkAt = since + ticksBetweenChecks - 1;
    this.#connections.set(connection, {
      progress,
      owed,
      since,
      checkAt,
      logInAt: 0,
      checked: false,
      doubted: false,
    });
  }

  #sample(): void {
    const tick = ++this.#tick;
    const suspects = new Map<string, Map<C, Silence>>();
    for (const [connection, silence] of this.#connections) {
      const { server, progress, owed } = connection;
      if (progress !== silence.progress) this.#heard(connection);
      else if (owed !== silence.owed) this.#restart(connection);
      else if (tick < silence.checkAt && !(connection.closing && !silence.checked)) continue;
      else if (!owed) this.#checker.quiet?.(connection);
      else if (!this.#checks.has(server))
        suspects.set(server, (suspects.get(server) ?? new Map<C, Silence>()).set(connection, silence));
    }
    for (const { since, heardAt, stop } of this.#checks.values()) {
      if (tick - heardAt >= ticksForAnswer || tick - since >= ticksForAnswer * 2) stop.abort();
    }
    for (const [server, ofServer] of suspects) {
      const check = { since: tick, heardAt: tick, stop: new AbortController() };
      this.#checks.set(server, check);
      void this.#check(ofServer, check).finally(() => this.#checks.delete(server));
    }
  }

  async #check(suspects: ReadonlyMap<C, Silence>, check: Check): Promise<void> {
    const [beside] = suspects.keys();
    if (!beside) return;
    const ask = (sql: string | undefined): Promise<Answer> =>
      this.#checker.ask(beside, sql, check.stop.signal);
    const backends = identitiesOf(suspects.keys());
    const sql = backends.length > 0 ? activitySql(backends) : undefined;
    const loginIsDue = [...suspects.values()].some(({ logInAt }) => check.since >= logInAt);
    const byte = sql && !loginIsDue && this.#checker.mustLogIn?.(beside) ? await ask(undefined) : undefined;
    if (byte === "alive") {
      for (const silence of suspects.values()) silence.checkAt = check.since + ticksBetweenChecks;
      return;
    }
    const answer = byte === "silent" ? byte : await ask(sql);
    if (answer === "silent" && this.#tick - check.heardAt >= ticksForAnswer) {
      this.#cutServer(beside);
      return;
    }
    const lost = new Map<C, keyof typeof reasons>();
    for (const [connection, silence] of suspects) {
      const doubt = this.#doubt(connection, silence, answer);
      if (doubt && (silence.doubted || connection.closing)) lost.set(connection, doubt);
      silence.checked = true;
      silence.doubted = doubt !== undefined;
      silence.logInAt = doubt
        ? 0
        : check.since + Math.min(check.since - silence.since, mostTicksBetweenLogins);
      // A late answer may yet come from a backend that waits, but hardly from one that has gone.
      silence.checkAt = check.since + (doubt === "gone" ? 1 : ticksBetweenChecks);
    }
    const stillLost = (): C[] => [...lost.keys()].filter((each) => this.#isSilent(each, suspects.get(each)));
    if (typeof answer !== "string" && [...lost.values()].includes("waiting")) {
      if (typeof (await ask(pgpoolSql)) !== "string") {
        for (const connection of suspects.keys()) connection.identity = undefined;
        return;
      }
      const orphans = identitiesOf(stillLost());
      if (orphans.length > 0) await ask(terminateSql(orphans));
    }
    for (const connection of stillLost())
      this.#checker.cut(connection, reasons[lost.get(connection) ?? "gone"]);
  }

  #doubt(connection: C, { since }: Silence, answer: Answer): keyof typeof reasons | undefined {
    const { identity, sending } = connection;
    if (answer === "unreachable") return answer;
    // A pooler stops listening while its last transactions finish. PostgreSQL listens to the end.
    if (identity && answer === "refused") return answer;
    const state = identity && typeof answer !== "string" ? stateOf(identity, answer) : "unseen";
    if (state === "unseen") this.#checker.unsure?.(connection);
    if (state === "working") this.#checker.working?.(connection);
    if (state === "waiting")
      return (this.#tick - since) * this.#tickMs * slowestBytesPerMs > sending ? state : undefined;
    return state === "gone" ? state : undefined;
  }

  #isSilent(connection: C, silence: Silence | undefined): boolean {
    return this.#connections.get(connection) === silence && connection.progress === silence?.progress;
  }

  #cutServer(beside: C): void {
    const all = [...this.#connections].filter(([{ server }]) => server === beside.server);
    if (!all.every(([connection, silence]) => this.#isSilent(connection, silence))) return;
    const reason = `the server has answered nothing for ${duration(this.#tickMs * ticksPerTimeout)}, on any connection`;
    this.#checker.dead(beside, reason);
    for (const [connection] of all) this.#checker.cut(connection, reason);
  }
}

function identitiesOf(connections: Iterable<Watched>): Identity[] {
  return [...connections].flatMap(({ identity }) => identity ?? []);
}
