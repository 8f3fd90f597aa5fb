/**
 * What a drop-in does for one connection, on any synchronous driver. Turns are the extension's business. This
 * loads it, switches the file to WAL, and explains a busy error.
 */
import { loadExtension, type Native } from "../native.js";
import { gateIsOff, warnDirect } from "../direct-mode.js";
import { DirectLock } from "./direct-lock.js";
import { type Intent, other, stepsOf, write } from "./intent.js";
import { Journal } from "./journal.js";
import { fileOf, type Adapter } from "./adapter.js";
import { optionsOf, type Settings } from "./settings.js";

export class DropInConnection {
  readonly journal: Journal;
  readonly #adapter: Adapter;
  readonly #settings: Settings;
  readonly #native: Native | undefined;
  readonly #direct: DirectLock | undefined;
  /** Why it is in direct mode, until the first write has warned of that. */
  #warning: string | undefined;

  constructor(adapter: Adapter, settings: Settings, timeoutMs: number, readOnly: boolean) {
    this.#adapter = adapter;
    this.#settings = settings;
    this.journal = new Journal(adapter, settings.wal);
    this.journal.ready ||= readOnly;
    const loaded = gateIsOff()
      ? undefined
      : loadExtension(adapter.loadExtension, timeoutMs, optionsOf(settings));
    if (typeof loaded === "object") this.#native = loaded;
    else if (!readOnly) [this.#direct, this.#warning] = [new DirectLock(adapter, settings.deferred), loaded];
  }

  /** A statement of that kind can go straight to the driver, so long as its error is explained. */
  needsNothingFor({ kind }: Intent): boolean {
    return kind !== "setting" && this.journal.ready && !this.#direct;
  }

  /** Runs a statement, or for a setting prepares it too: some PRAGMAs act as they are prepared. */
  perform<T>({ kind, name, value }: Intent, call: () => T): T {
    try {
      if (kind === "setting") return this.#set(name, value, call);
      if (kind === "write" || kind === "begin") this.beforeWrite();
      const begins = kind === "begin" && this.#direct && !this.#adapter.inTransaction();
      const result = kind === "write" && this.#direct ? this.#direct.write(call) : call();
      if (begins) this.begun();
      return result;
    } catch (error) {
      throw this.explained(error);
    }
  }

  /** Runs a script one statement at a time, for as long as any of it may need that. */
  exec(script: unknown, exec: (sql: string) => void): void {
    const run = (intent: Intent, sql: string): void => {
      this.perform(intent, () => {
        exec(sql);
      });
    };
    if (typeof script !== "string") {
      exec(script as string);
      return;
    }
    let done = 0;
    const lastSetting = /pragma/i.test(script) ? script.search(/pragma(?![^]*?pragma)/i) : -1;
    if (lastSetting >= 0 || !this.needsNothingFor(write)) {
      for (const [intent, end] of stepsOf(script)) {
        if (done > lastSetting && this.needsNothingFor(write)) break;
        run(intent, script.slice(done, end));
        done = end;
      }
    }
    if (done === 0 || done < script.length) run(other, script.slice(done));
  }

  beforeWrite(): void {
    if (this.#warning !== undefined) warnDirect(fileOf(this.#adapter), this.#warning);
    this.#warning = undefined;
    this.journal.prepare();
  }

  /** Call this when a plain BEGIN has opened a transaction. */
  begun(): void {
    this.#direct?.take();
  }

  /** Takes a turn that outlasts transactions, and gives the function that ends it. */
  hold(): () => void {
    const adapter = this.#adapter;
    this.perform(write, () => {
      if (!this.#native) return;
      // The extension can see who has the lock only once SQLite has opened the WAL.
      if (!adapter.inTransaction()) adapter.rows("PRAGMA schema_version");
      adapter.exec("PRAGMA fairgate_hold");
    });
    return () => {
      try {
        if (this.#native) adapter.exec("PRAGMA fairgate_release");
      } catch {
        // It has been closed, which ended the turn.
      }
    };
  }

  /**
   * After a wait, the message names the holder. A program that does not wait has its own retries, which may
   * compare the driver's exact text, so there the words go only in `cause`.
   */
  explained(error: unknown): unknown {
    const words = this.#adapter.isBusy(error) && this.#native?.explain();
    if (!words || !(error instanceof Error) || error.message !== "database is locked") return error;
    if (words.startsWith("+")) {
      const message = `${error.message}. ${words.slice(1)}`;
      error.stack = error.stack?.replace(error.message, () => message);
      error.message = message;
    } else
      Object.defineProperty(error, "cause", { value: words.slice(1), writable: true, configurable: true });
    return error;
  }

  #set<T>(name: string | undefined, value: string | undefined, call: () => T): T {
    const result = this.journal.follow(name, value, call);
    const forcedMs = this.#settings.forcedTimeoutMs;
    if (name === "busy_timeout" && forcedMs !== undefined)
      this.#adapter.exec(`PRAGMA busy_timeout = ${forcedMs}`);
    return result;
  }
}
