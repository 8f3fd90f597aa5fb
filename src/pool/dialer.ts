/** Opens connections, and paces itself while the server will not take them. */
import { now } from "../core/alarm.js";
import { backoffMs } from "../core/backoff.js";
import { codeOf } from "../core/errors.js";
import type { PooledConnection } from "./connection.js";
import { isServerFull } from "./failures.js";

const firstPauseMs = 50;
const longestPauseMs = 1000;

/**
 * - `unavailable`: the server is full, restarting, out of reach or in the wrong role. Waiting may cure it.
 * - `refused`: the login or the configuration is wrong.
 * - `hook`: the application's own set-up of this connection failed.
 */
export type FailureKind = "unavailable" | "refused" | "hook";

export interface DialListener<C> {
  opened(connection: C): void;
  failed(error: Error, failureKind: FailureKind): void;
}

const passing = /^E(CONN\w+|TIMEDOUT|PIPE|AI_AGAIN|(HOST|NET)(UNREACH|DOWN)|AGAIN|MFILE|ADDRNOTAVAIL)$/;

/** Waiting may cure it, whatever the server. */
export function isPassing(error: unknown, everConnected: boolean): boolean {
  const code = codeOf(error);
  return (
    passing.test(code) ||
    code === "FAIRGATE_CONNECTION_LOST" ||
    isServerFull(error) ||
    // A container's name and a Unix socket vanish during a restart. At the start they are more likely misspelt.
    ((code === "ENOTFOUND" || code === "ENOENT") && everConnected)
  );
}

export abstract class Dialer<C extends PooledConnection> {
  /** Attempts under way. Each counts against `max` until its sockets have closed. */
  pending = 0;
  /** Why the last attempt failed, unless one has succeeded since. */
  lastFailure: Error | undefined;
  /** No attempt starts before this. */
  retryAt = 0;
  readonly #answers: DialListener<C>;
  /** Stops the attempts under way. */
  #stop = new AbortController();
  #pauseMs = 0;
  #everConnected = false;

  constructor(answers: DialListener<C>) {
    this.#answers = answers;
  }

  /** Gives up when `signal` fires. */
  protected abstract logIn(signal: AbortSignal): Promise<C>;
  protected abstract failureKindOf(error: unknown, everConnected: boolean): FailureKind;
  /** The application's own set-up of a connection. */
  protected prepare?(connection: C, signal: AbortSignal): Promise<void>;
  /** Where a failure calls for a shorter one than usual. */
  protected longestPauseMs?(error: Error): number | undefined;

  /** Fires at the next `stop`. */
  protected get signal(): AbortSignal {
    return this.#stop.signal;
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

  async #attempt(signal: AbortSignal): Promise<void> {
    this.pending++;
    let connection: C | undefined;
    try {
      connection = await this.logIn(signal);
      await this.prepare?.(connection, signal);
    } catch (error) {
      const lost = signal.aborted || connection?.lost;
      const failureKind = lost
        ? "unavailable"
        : connection
          ? "hook"
          : this.failureKindOf(error, this.#everConnected);
      connection?.close();
      await connection?.closed;
      this.#failed((signal.aborted && this.lastFailure) || (error as Error), failureKind);
      return;
    }
    this.#succeeded(connection);
  }

  #succeeded(connection: C): void {
    this.pending--;
    this.#everConnected = true;
    this.lastFailure = undefined;
    this.retryAt = this.#pauseMs = 0;
    this.#answers.opened(connection);
  }

  #failed(error: Error, failureKind: FailureKind): void {
    this.pending--;
    if (failureKind !== "hook") {
      this.lastFailure = error;
      const at = now();
      // Attempts that began together and failed together are one failure.
      if (at >= this.retryAt) {
        // Failures differ in their longest pause, so this doubles the last one.
        const doubled = backoffMs(1, this.#pauseMs, this.longestPauseMs?.(error) ?? longestPauseMs);
        this.#pauseMs = failureKind === "refused" ? firstPauseMs : Math.max(doubled, firstPauseMs);
        this.retryAt = at + this.#pauseMs * (0.5 + Math.random() / 2);
      }
    }
    this.#answers.failed(error, failureKind);
  }
}
