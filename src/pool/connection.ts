/** What the pool needs of a connection, whatever the server. */
import type { EventEmitter } from "node:events";
import type { Outcome } from "../core/errors.js";

/** How long a server gets to stop a statement, to finish a rollback or to hang up. */
export const graceMs = 2000;

export interface Watcher {
  /** `quiet` may have changed. */
  activityChanged(): void;
  lost(error: Error): void;
  readOnly(): void;
  roleChanged(): void;
  /** It must not serve another borrower. */
  retire(): void;
  pingListener(): void;
}

export interface PooledConnection {
  /** Resolves when the server has hung up, or the socket has been cut. */
  readonly closed: Promise<void>;
  /** Its "error" tells the borrower that it is gone. */
  readonly events: Pick<EventEmitter, "on" | "off" | "emit">;
  /** Nothing is running, and nothing is on its way. */
  readonly quiet: boolean;
  /** What stands between it and `quiet`: a last word from the server, a statement, or a stream's reader. */
  readonly awaits: "server" | "statement" | "reader";
  readonly inTransaction: boolean;
  /** The error after which the open transaction cannot commit. */
  readonly abortedBy: Error | undefined;
  /** When the last statement ended. */
  readonly since: number;
  readonly lost: Error | undefined;
  /** Its borrower has ended it. */
  readonly ending?: boolean;
  /** Its borrower waits for notifications, and it may be pinged meanwhile. */
  readonly listens?: boolean;
  /** Makes its server's SQL fit for a message. */
  readonly withoutLiterals: (sql: string) => string;
  watcher: Watcher | undefined;
  statementTimeoutMs: number;
  lastQuery: string | undefined;

  /** Runs a statement of the pool's own. An empty one is a ping. */
  command(sql: string, failed: () => void): void;
  /** Resolves when it is quiet or lost. */
  settled(): Promise<void>;
  /** Stops the running statement, which then fails with `reason`. If it finishes first, its answer stands. */
  interrupt(reason: (outcome: Outcome) => Error): void;
  close(reason?: Error): void;
  cut(error: Error): void;
  /** Whether the socket keeps the process alive. */
  hold(alive: boolean): void;
}
