import { now } from "../../core/alarm.js";
import { backoffMs, jittered } from "../../core/backoff.js";
import { networkFileSystemOf } from "../file.js";
import { nativeOrNone } from "../native.js";
import { warnDirect } from "../direct-mode.js";
import { fileOf, hasAttachedFile, type Adapter, valueOf } from "./adapter.js";

/** How long the first write waits to switch. Then it goes on without, and later writes try with no wait. */
const firstSwitchMs = 1000;
const neverChanges = new Int32Array(new SharedArrayBuffer(4));

const isMarked = (image: Uint8Array): boolean => image[18] === 2 && image[19] === 2;

/** SQLite cannot open an image that is marked as WAL, as is the copy of a file that a drop-in has switched. */
export function openable<T>(image: T): T | Buffer {
  return image instanceof Uint8Array && isMarked(image) ? Buffer.from(image).fill(1, 18, 20) : image;
}

/**
 * The switch to WAL. It waits for the first write, so that a program can still choose its own journal mode,
 * page size and encoding, and a program that only reads changes nothing.
 */
export class Journal {
  /** There is nothing left for `prepare` to do. */
  ready: boolean;
  /** If the file is in WAL mode, the program did not ask for that. */
  walIsOurs: boolean;
  readonly #adapter: Adapter;
  #switchMs = firstSwitchMs;
  #synchronousSetBy: "nobody" | "us" | "program" = "nobody";

  constructor(adapter: Adapter, wanted: boolean) {
    this.#adapter = adapter;
    this.ready = !wanted;
    this.walIsOurs = wanted;
  }

  /** Call this before a write. If it fails, the program's own statement meets the same trouble and reports it. */
  prepare(): void {
    if (this.ready || this.#adapter.inTransaction()) return;
    try {
      this.#keepDurable();
      this.ready = valueOf(this.#adapter, "PRAGMA main.journal_mode") === "wal" || this.#switch();
    } catch {
      // The next write tries again.
    }
  }

  /** Runs the program's own PRAGMA of that name. */
  follow<T>(name: string | undefined, value: string | undefined, call: () => T): T {
    if (value === undefined) {
      if (name === "journal_mode") this.prepare();
      if (name === "synchronous") this.#keepDurable();
      return call();
    }
    if (name !== "journal_mode") {
      const result = call();
      if (name === "synchronous") this.#synchronousSetBy = "program";
      return result;
    }
    this.ready = true;
    this.walIsOurs = false;
    const result = value === "wal" ? this.#retryWhileBusy(this.#timeoutMs(), call) : call();
    this.#followDriver();
    return result;
  }

  /** `deserialize` cannot read an image that is marked as WAL. */
  unmark<T extends Uint8Array>(image: T): T {
    if (this.walIsOurs && isMarked(image)) image.fill(1, 18, 20);
    return image;
  }

  /** True if the matter is settled, one way or the other. */
  #switch(): boolean {
    const adapter = this.#adapter;
    const file = fileOf(adapter);
    const network = networkFileSystemOf(file);
    if (network) warnDirect(file, `The file is on ${network}, where WAL is not safe`);
    // A commit across files is atomic only if none of them is in WAL mode.
    if (network || hasAttachedFile(adapter)) return true;
    if (valueOf(adapter, "PRAGMA query_only")) return false;
    const timeoutMs = this.#timeoutMs();
    const waitMs = Math.min(this.#switchMs, Math.ceil(timeoutMs / 4));
    this.#switchMs = 0;
    this.#setTimeout(waitMs);
    try {
      // A refusal with no error is for good: the file system cannot share memory.
      this.#retryWhileBusy(waitMs, () => {
        // Under `fairgate run`, the extension then tells the user.
        adapter.exec("PRAGMA fairgate_switch");
        adapter.rows("PRAGMA main.journal_mode = WAL");
      });
      return true;
    } finally {
      this.#setTimeout(timeoutMs);
    }
  }

  /** SQLite calls no busy handler when two connections switch at once, since they could deadlock. */
  #retryWhileBusy<T>(waitMs: number, change: () => T): T {
    const deadline = now() + waitMs;
    for (let failures = 0; ; failures++) {
      const pauseMs = backoffMs(failures, 1, 50);
      try {
        return change();
      } catch (error) {
        if (!this.#adapter.isBusy(error) || now() + pauseMs >= deadline) throw error;
        if (nativeOrNone()?.holding(fileOf(this.#adapter))) throw error;
      }
      Atomics.wait(neverChanges, 0, 0, jittered(pauseMs));
    }
  }

  /** The second PRAGMA is the extension's, which would otherwise undo the first under FAIRGATE_TIMEOUT_MS. */
  #setTimeout(ms: number): void {
    for (const name of ["busy_timeout", "fairgate_timeout"]) this.#adapter.exec(`PRAGMA ${name} = ${ms}`);
  }

  #timeoutMs(): number {
    return Number(valueOf(this.#adapter, "PRAGMA busy_timeout"));
  }

  /**
   * Unless it is set by hand, better-sqlite3 lowers `synchronous` for any file in WAL mode. It may be another
   * drop-in that switched this one, so the level is kept whatever mode the file is found in.
   */
  #keepDurable(): void {
    if (!this.walIsOurs || this.#synchronousSetBy !== "nobody" || this.#adapter.inTransaction()) return;
    this.#adapter.exec("PRAGMA synchronous = FULL");
    this.#synchronousSetBy = "us";
  }

  /** After the program has set a journal mode of its own, it gets the level that the driver gives that mode. */
  #followDriver(): void {
    if (this.#synchronousSetBy !== "us" || this.#adapter.inTransaction()) return;
    const lowers = valueOf(this.#adapter, "SELECT sqlite_compileoption_used('DEFAULT_WAL_SYNCHRONOUS=1')");
    const mode = valueOf(this.#adapter, "PRAGMA main.journal_mode");
    this.#adapter.exec(`PRAGMA synchronous = ${lowers && mode === "wal" ? "NORMAL" : "FULL"}`);
  }
}
