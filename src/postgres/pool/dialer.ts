/** Opens connections, and paces itself while the server will not take them. */
import type pg from "pg";
import { onAbort } from "../../core/abort-watch.js";
import { now } from "../../core/alarm.js";
import { codeOf, messageOf } from "../../core/errors.js";
import type { Connection } from "./connection.js";
import { type Destination, destinationOf } from "./destination.js";
import type { Driver } from "./driver.js";
import { isServerFull, terminated } from "./failures.js";
import { HostOrder } from "./host-order.js";
import { againMs, type Candidate, connectTimedOut, findHost, NoHost, Unsuitable } from "./host-search.js";
import { newConnection } from "./login.js";
import type { Settings } from "./settings.js";

const firstPauseMs = 50;
const longestPauseMs = 1000;

/**
 * - `unavailable`: the server is full, restarting, out of reach or in the wrong role. Waiting may cure it.
 * - `refused`: the login or the configuration is wrong.
 * - `hook`: the application's own set-up of this connection failed.
 */
export type Trouble = "unavailable" | "refused" | "hook";

export interface DialOptions {
  /** Asked before each new connection. */
  config(): pg.PoolConfig | Promise<pg.PoolConfig>;
  /** Sets a new connection up, before anybody borrows it. */
  prepare?(client: Driver): Promise<void>;
}

interface Answers {
  loggedIn(connection: Connection): void;
  opened(connection: Connection): void;
  failed(error: Error, trouble: Trouble): void;
}

const passing =
  /^(57P0[123]|0800[0136]|E(CONN\w+|TIMEDOUT|PIPE|AI_AGAIN|(HOST|NET)(UNREACH|DOWN)|AGAIN|MFILE|ADDRNOTAVAIL))$/;

export class Dialer {
  /** Attempts under way. Each counts against `max` until its sockets have closed. */
  pending = 0;
  /** Why the last attempt failed, unless one has succeeded since. */
  lastFailure: Error | undefined;
  /** No attempt starts before this. */
  retryAt = 0;
  readonly hostOrder: HostOrder;
  readonly #settings: Settings;
  readonly #options: DialOptions;
  readonly #answers: Answers;
  /** Stops the attempts under way. */
  #stop = new AbortController();
  #pauseMs = 0;
  #everConnected = false;

  constructor(settings: Settings, options: DialOptions, answers: Answers) {
    this.#settings = settings;
    this.#options = options;
    this.#answers = answers;
    this.hostOrder = new HostOrder(settings);
  }

  /** Starts up to `wanted` attempts. After a failure they go one at a time, until one succeeds. */
  dial(wanted: number): void {
    if (now() < this.retryAt) return;
    for (let left = wanted; left > 0 && !(this.lastFailure && this.pending > 0); left--)
      void this.#attempt(this.#stop.signal);
  }

  /** Gives up the attempts under way. */
  stop(): void {
    this.#stop.abort();
    this.#stop = new AbortController();
  }

  /** Attempts under way may be waiting for that host too, so they start again. */
  foundDead({ host }: Connection, error: Error): void {
    this.hostOrder.heardFrom(host, false);
    this.lastFailure = error;
    this.stop();
  }

  async destination(signal: AbortSignal): Promise<Destination> {
    const config = await orStopped(this.#options.config(), signal);
    // The shared pool's proxy chooses among the hosts.
    return this.#settings.shared
      ? { hosts: undefined, target: undefined, at: () => config }
      : destinationOf(config);
  }

  /** Whether a host that is preferred to those of `connections` is back. */
  async betterIsBack(connections: readonly Connection[]): Promise<boolean> {
    const { signal } = this.#stop;
    try {
      const destination = await this.destination(signal);
      const missed = this.hostOrder.missed(destination, connections);
      if (missed.length === 0) return false;
      const connection = await this.#find(destination, () => missed, signal, false);
      this.hostOrder.heardFrom(connection.host, true);
      connection.close();
      await connection.closed;
      return true;
    } catch {
      return false;
    }
  }

  #find(destination: Destination, candidates: () => Candidate[], signal: AbortSignal, forCaller: boolean) {
    const { deadPeerTimeoutMs, shared } = this.#settings;
    const search: Parameters<typeof findHost>[0] = {
      candidates,
      connectionTo: (host) => newConnection(destination.at(host), deadPeerTimeoutMs),
      identifies: deadPeerTimeoutMs > 0 && !shared,
      heardFrom: (host, heard) => {
        this.hostOrder.heardFrom(host, heard);
      },
      failing: (error) => {
        if (forCaller) this.lastFailure = error;
      },
    };
    return findHost(search, signal);
  }

  async #attempt(signal: AbortSignal): Promise<void> {
    this.pending++;
    let connection: Connection | undefined;
    try {
      const destination = await this.destination(signal);
      connection = await this.#find(destination, () => this.hostOrder.candidates(destination), signal, true);
      this.hostOrder.lastLoginMs = now() - connection.createdAt;
      this.hostOrder.chose(connection.host, connection.role);
      this.#answers.loggedIn(connection);
      await this.#prepare(connection, signal);
    } catch (error) {
      const lost = signal.aborted || connection?.lost;
      const trouble = lost ? "unavailable" : connection ? "hook" : this.#troubleOf(error);
      connection?.close();
      await connection?.closed;
      this.#failed((signal.aborted && this.lastFailure) || (error as Error), trouble);
      return;
    }
    this.#succeeded(connection);
  }

  async #prepare(connection: Connection, signal: AbortSignal): Promise<void> {
    const limitMs = this.#settings.setUpTimeoutMs;
    const timer = setTimeout(() => {
      connection.cut(connectTimedOut(limitMs));
    }, limitMs);
    const unwatch = onAbort(signal, () => {
      connection.cut(terminated());
    });
    try {
      if (signal.aborted) throw terminated();
      await Promise.race([this.#options.prepare?.(connection.client), connection.closed]);
      // A `connect` listener does not await its statement, and the waiter would get a second connection meanwhile.
      await connection.settled();
      if (connection.lost) throw connection.lost;
    } finally {
      clearTimeout(timer);
      unwatch();
    }
  }

  #succeeded(connection: Connection): void {
    this.pending--;
    this.#everConnected = true;
    this.lastFailure = undefined;
    this.retryAt = this.#pauseMs = 0;
    this.#answers.opened(connection);
  }

  #failed(error: Error, trouble: Trouble): void {
    this.pending--;
    if (trouble !== "hook") {
      this.lastFailure = error;
      const at = now();
      // Attempts that began together and failed together are one failure.
      if (at >= this.retryAt) {
        // A promotion may come at any moment, and a silent host has cost its wait already.
        const soon = error instanceof NoHost || error instanceof Unsuitable || codeOf(error) === "ETIMEDOUT";
        const doubled = Math.min(this.#pauseMs * 2, soon ? againMs : longestPauseMs);
        this.#pauseMs = trouble === "refused" ? firstPauseMs : Math.max(doubled, firstPauseMs);
        this.retryAt = at + this.#pauseMs * (0.5 + Math.random() / 2);
      }
    }
    this.#answers.failed(error, trouble);
  }

  #troubleOf(error: unknown): Trouble {
    const code = codeOf(error);
    const passes =
      passing.test(code) ||
      code === "FAIRGATE_CONNECTION_LOST" ||
      isServerFull(error) ||
      error instanceof Unsuitable ||
      (error instanceof NoHost && error.errors.some((each) => this.#troubleOf(each) === "unavailable")) ||
      messageOf(error) === "Connection terminated unexpectedly" ||
      // A container's name and a Unix socket vanish during a restart. At the start they are more likely misspelt.
      ((code === "ENOTFOUND" || code === "ENOENT") && this.#everConnected);
    return passes ? "unavailable" : "refused";
  }
}

async function orStopped<T>(value: T | Promise<T>, signal: AbortSignal): Promise<T> {
  let unwatch: (() => void) | undefined;
  const stopped = new Promise<never>((_, reject) => {
    unwatch = onAbort(signal, () => {
      reject(terminated());
    });
  });
  return await Promise.race([value, stopped]).finally(unwatch);
}
