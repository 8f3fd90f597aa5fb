/** Opens connections to the right one of PostgreSQL's hosts. */
import type pg from "pg";
import { onAbort } from "../../core/abort-watch.js";
import { now } from "../../core/alarm.js";
import { untilAborted } from "../../core/deadline.js";
import { codeOf, messageOf } from "../../core/errors.js";
import { type DialListener, Dialer, isPassing, type FailureKind } from "../../pool/dialer.js";
import { terminated } from "../../pool/failures.js";
import type { PostgresConnection } from "./connection.js";
import { type Destination, destinationOf } from "./destination.js";
import type { Driver } from "./driver.js";
import { HostOrder } from "./host-order.js";
import { againMs, type Candidate, connectTimedOut, findHost, NoHost, Unsuitable } from "./host-search.js";
import { newConnection } from "./login.js";
import type { Settings } from "./settings.js";

export interface DialOptions {
  /** Asked before each new connection. */
  config(): pg.PoolConfig | Promise<pg.PoolConfig>;
  /** Sets a new connection up, before anybody borrows it. */
  prepare?(client: Driver): Promise<void>;
}

export class PostgresDialer extends Dialer<PostgresConnection> {
  readonly hostOrder: HostOrder;
  readonly #settings: Settings;
  readonly #options: DialOptions;
  readonly #loggedIn: (connection: PostgresConnection) => void;

  constructor(
    settings: Settings,
    options: DialOptions,
    answers: DialListener<PostgresConnection>,
    loggedIn: (connection: PostgresConnection) => void,
  ) {
    super(answers);
    this.#settings = settings;
    this.#options = options;
    this.#loggedIn = loggedIn;
    this.hostOrder = new HostOrder(settings);
  }

  /** Attempts under way may be waiting for that host too, so they start again. */
  foundDead({ host }: PostgresConnection, error: Error): void {
    this.hostOrder.heardFrom(host, false);
    this.lastFailure = error;
    this.stop();
  }

  async destination(signal: AbortSignal): Promise<Destination> {
    const config = await untilAborted(this.#options.config(), signal, terminated);
    // The shared pool's proxy chooses among the hosts.
    return this.#settings.shared
      ? { hosts: undefined, target: undefined, at: () => config }
      : destinationOf(config);
  }

  /** Whether a host that is preferred to those of `connections` is back. */
  async betterIsBack(connections: readonly PostgresConnection[]): Promise<boolean> {
    const { signal } = this;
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

  protected async logIn(signal: AbortSignal): Promise<PostgresConnection> {
    const destination = await this.destination(signal);
    const connection = await this.#find(
      destination,
      () => this.hostOrder.candidates(destination),
      signal,
      true,
    );
    this.hostOrder.lastLoginMs = now() - connection.createdAt;
    this.hostOrder.chose(connection.host, connection.role);
    this.#loggedIn(connection);
    return connection;
  }

  protected override async prepare(connection: PostgresConnection, signal: AbortSignal): Promise<void> {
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

  /** A promotion may come at any moment, and a silent host has cost its wait already. */
  protected override longestPauseMs(error: Error): number | undefined {
    const soon = error instanceof NoHost || error instanceof Unsuitable || codeOf(error) === "ETIMEDOUT";
    return soon ? againMs : undefined;
  }

  protected failureKindOf(error: unknown, everConnected: boolean): FailureKind {
    // So the shared pool's proxy says that the server is not what the URL asks for.
    if (this.#settings.shared && codeOf(error) === "08001") return "refused";
    const passes =
      /^(57P0[123]|0800[0136])$/.test(codeOf(error)) ||
      isPassing(error, everConnected) ||
      error instanceof Unsuitable ||
      (error instanceof NoHost &&
        error.errors.some((each) => this.failureKindOf(each, everConnected) === "unavailable")) ||
      messageOf(error) === "Connection terminated unexpectedly";
    return passes ? "unavailable" : "refused";
  }
}
