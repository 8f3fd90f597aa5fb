import { messageOf } from "../../core/errors.js";
import { fileOf, hasAttachedFile, type Adapter, valueOf } from "./adapter.js";

/** For each file, the connection of this thread that last took the lock. It has it while in that transaction. */
const lastTakers = new Map<string, WeakRef<Adapter>>();
const maxFiles = 1000;

/**
 * In direct mode, makes a plain BEGIN take SQLite's write lock, so that a later write cannot fail as stale, and
 * keeps a thread from waiting for itself.
 */
export class DirectLock {
  readonly #adapter: Adapter;
  readonly #deferred: boolean;
  #knownFile: string | undefined;

  constructor(adapter: Adapter, deferred: boolean) {
    this.#adapter = adapter;
    this.#deferred = deferred;
  }

  /** It never fails, since a plain BEGIN never does. A write that follows reports any trouble. */
  take(): void {
    try {
      if (this.#lastTaker() === this.#adapter) lastTakers.delete(this.#file());
      // It would wait for its own thread, or lock files that it may only read.
      if (this.#deferred || this.#lastTaker()?.inTransaction() || hasAttachedFile(this.#adapter)) return;
      this.#adapter.exec("BEGIN IMMEDIATE");
    } catch (error) {
      // Inside a transaction that takes the lock before it finds that it is out of place, and the lock stays.
      if (messageOf(error).includes("within a transaction")) this.#taken();
    }
  }

  /** Runs a statement that writes. Behind its own thread's writer, it does not wait. */
  write<T>(call: () => T): T {
    const adapter = this.#adapter;
    const last = lastTakers.size > 0 ? this.#lastTaker() : undefined;
    if (last === adapter || !last?.inTransaction()) {
      const result = call();
      if (last !== adapter && adapter.inTransaction()) this.#taken();
      return result;
    }
    const timeoutMs = Number(valueOf(adapter, "PRAGMA busy_timeout"));
    adapter.exec("PRAGMA busy_timeout = 0");
    try {
      return call();
    } catch (error) {
      const value = `Another connection of this thread has the lock of ${this.#file()}, so the thread would wait for itself.`;
      if (adapter.isBusy(error))
        Object.defineProperty(error, "cause", { value, writable: true, configurable: true });
      throw error;
    } finally {
      adapter.exec(`PRAGMA busy_timeout = ${timeoutMs}`);
    }
  }

  #file(): string {
    return (this.#knownFile ??= fileOf(this.#adapter));
  }

  #lastTaker(): Adapter | undefined {
    return lastTakers.get(this.#file())?.deref();
  }

  #taken(): void {
    if (lastTakers.size >= maxFiles) lastTakers.clear();
    lastTakers.set(this.#file(), new WeakRef(this.#adapter));
  }
}
