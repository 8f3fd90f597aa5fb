import { fileOf, hasAttachedFile, type Port } from "./port.js";

/** For each file, the connection of this thread that last took the lock. */
const lastTakers = new Map<string, WeakRef<Port>>();
const maxFiles = 1000;

/** In direct mode, makes a plain BEGIN take SQLite's write lock, so that a later write cannot fail as stale. */
export class DirectLock {
  readonly #port: Port;
  readonly #deferred: boolean;
  #file: string | undefined;

  constructor(port: Port, deferred: boolean) {
    this.#port = port;
    this.#deferred = deferred;
  }

  /** It never fails, since a plain BEGIN never does. A write that follows reports any trouble. */
  take(): void {
    const port = this.#port;
    if (this.#deferred) return;
    try {
      const file = (this.#file ??= fileOf(port));
      const last = lastTakers.get(file)?.deref();
      // It would wait for its own thread, or lock files that it may only read.
      if ((last !== port && last?.inTransaction()) || hasAttachedFile(port)) return;
      if (lastTakers.size >= maxFiles) lastTakers.clear();
      if (last !== port) lastTakers.set(file, new WeakRef(port));
      // Inside a transaction this takes the lock before it finds that it is out of place, and the lock stays.
      port.exec("BEGIN IMMEDIATE");
    } catch {
      // That, or the wait ran out.
    }
  }
}
