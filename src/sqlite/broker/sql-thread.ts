import { Worker } from "node:worker_threads";
import { now, pause } from "../../core/alarm.js";
import { messageOf } from "../../core/errors.js";
import { printable } from "../../core/text.js";
import { neutralEnvironment } from "../../daemon/inheritance.js";
import type { JobResult } from "../engine/report.js";
import { nativeOrNone } from "../native.js";
import { bytesOf, type Frame } from "../transport/frames.js";
import type { Client } from "../scheduler/entry.js";
import type { Runner, RunnerEnd, RunnerListener } from "../scheduler/runner.js";
import { framesIn, Mailbox, type Payload } from "./mailbox.js";
import { SharedProgress } from "./shared-progress.js";

/** How long a statement has to end once it has been interrupted. SQLite looks only between its instructions. */
const graceMs = 1000;

export interface SqlSetup {
  readonly file: string;
  readonly fileId: string | null;
  readonly mailbox: SharedArrayBuffer;
  readonly progress: SharedArrayBuffer;
}

export type SqlReport = [jobResult: JobResult, answers: Payload];

interface Thread {
  readonly worker: Worker;
  readonly mailbox: Mailbox;
  readonly progress: SharedProgress;
  phase: "starting" | "ready" | "ended";
}

/** The main thread's end of the SQL thread, which it starts when there is a job and none is running. */
export class SqlThread implements Runner {
  /** The identity of the file that it has open, or had when it crashed. */
  fileId: string | null = null;
  /** It has been started with success at least once. */
  everReady = false;
  /** It is in a statement that will not stop. It can commit nothing, but only the end of the process frees its lock. */
  stuck = false;
  readonly #file: string;
  readonly #listener: RunnerListener;
  readonly #ownTimeZone = process.env.TZ ?? null;
  #timeZone = this.#ownTimeZone;
  #thread: Thread | undefined;
  #job: readonly Frame[] | undefined;
  #grace: NodeJS.Timeout | undefined;
  #onStarted: ((end?: RunnerEnd) => void) | undefined;

  constructor(file: string, listener: RunnerListener) {
    this.#file = file;
    this.#listener = listener;
  }

  /** Starts it before there is a job. Rejects if it cannot be started. */
  async start(): Promise<void> {
    this.#thread ??= this.#start();
    const end = await new Promise<RunnerEnd | undefined>((resolve) => (this.#onStarted = resolve));
    if (end?.how === "broken") throw new Error(`its SQL thread cannot start (${end.reason})`);
  }

  run(requests: readonly Frame[], caller: Client | undefined): void {
    if (caller) this.#setTimeZone(caller.timeZone === undefined ? this.#ownTimeZone : caller.timeZone);
    const { worker, mailbox, progress } = (this.#thread ??= this.#start());
    this.#job = requests;
    progress.startJob();
    mailbox.send(mailbox.pack(requests.map(bytesOf)), worker);
  }

  pollProgress(): void {
    const job = this.#job;
    queueMicrotask(() => {
      const seen = job && job === this.#job && this.#thread?.progress.look();
      if (seen) this.#listener.progressed(seen);
    });
  }

  stop(statement: number): void {
    if (!this.#thread?.progress.stop(statement)) return;
    const native = nativeOrNone();
    native?.stopStatements();
    const giveUp = (): void => {
      this.stuck = true;
      this.fileId = null;
      this.#end({ how: "stopped" });
    };
    this.#grace = setTimeout(giveUp, native ? graceMs : 0);
  }

  /** Ends the thread, and tells the listener nothing. False if that failed, and it may still have the lock. */
  async close(): Promise<boolean> {
    const thread = this.#thread;
    this.#thread = undefined;
    clearTimeout(this.#grace);
    thread?.mailbox.close();
    const until = now() + graceMs;
    while (thread && thread.phase !== "ended") {
      if (now() > until) return false;
      const statement = thread.progress.look()?.statement;
      if (statement && thread.progress.stop(statement)) nativeOrNone()?.stopStatements();
      await pause(2);
    }
    return !this.stuck;
  }

  /** SQLite's `localtime` asks libc, which has one zone for the whole process. */
  #setTimeZone(zone: string | null): void {
    if (zone === this.#timeZone) return;
    this.#timeZone = zone;
    if (zone === null) delete process.env.TZ;
    else process.env.TZ = zone;
  }

  #start(): Thread {
    const [mailbox, progress] = [new Mailbox(), new SharedProgress()];
    const { fileId } = this;
    const setup: SqlSetup = { file: this.#file, fileId, mailbox: mailbox.memory, progress: progress.memory };
    const worker = new Worker(new URL("./sql-main.js", import.meta.url), {
      workerData: setup,
      execArgv: [],
      env: neutralEnvironment(),
    });
    const thread: Thread = { worker, mailbox, progress, phase: "starting" };
    let reason = "it exited";
    worker.on("message", (report: SqlReport | null) => {
      if (this.#thread !== thread) return;
      if (report) this.#finished(thread, report);
      else {
        thread.phase = "ready";
        this.everReady = true;
        this.#onStarted?.();
      }
    });
    worker.on("error", (error) => (reason = printable(messageOf(error), 500)));
    // Only now has its connection been closed.
    worker.on("exit", () => {
      const how = thread.phase === "ready" ? "crashed" : "broken";
      thread.phase = "ended";
      if (this.#thread !== thread) return;
      // Nothing is left that could close the file.
      if (how === "broken") this.fileId = null;
      this.#end({ how, reason });
    });
    return thread;
  }

  #finished({ mailbox }: Thread, [jobResult, payload]: SqlReport): void {
    const bytes = mailbox.unpack(payload);
    clearTimeout(this.#grace);
    this.fileId = jobResult.fileId;
    this.#job = undefined;
    // The next job is sent before these answers are.
    this.#listener.finished(jobResult, framesIn(typeof payload === "number" ? Buffer.from(bytes) : bytes));
  }

  #end(end: RunnerEnd): void {
    clearTimeout(this.#grace);
    this.#thread = this.#job = undefined;
    this.#onStarted?.(end);
    this.#listener.ended(end);
  }
}
