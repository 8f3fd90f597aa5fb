import { frameAt, plainFrame, Type } from "../transport/frames.js";
import type { Client } from "../scheduler/entry.js";
import type { Scheduler } from "../scheduler/scheduler.js";
import type { SqlThread } from "./sql-thread.js";

/**
 * Keeps the database open only while an `open()` handle is attached. At any other time the one file is
 * complete, and safe to copy, move or delete. Clients that only take turns do not attach.
 */
export class OpenFile {
  readonly #scheduler: Scheduler;
  readonly #sql: Pick<SqlThread, "fileId">;
  readonly #attached = new Set<Client>();
  readonly #self: Client = {
    pid: process.pid,
    command: "the broker",
    maxWaiting: 0,
    entries: new Map(),
    send: () => undefined,
  };
  #requests = 0;
  /** A close has been asked for. One that fails is not tried over and over. */
  #closing = false;

  constructor(scheduler: Scheduler, sql: Pick<SqlThread, "fileId">) {
    this.#scheduler = scheduler;
    this.#sql = sql;
  }

  get isOpen(): boolean {
    return this.#sql.fileId !== null;
  }

  /** The identity of the file, if it is open and going to stay so. */
  get lastingId(): string | null {
    return this.#attached.size > 0 && this.#self.entries.size === 0 ? this.#sql.fileId : null;
  }

  attach(client: Client): void {
    this.#attached.add(client);
    this.#closing = false;
  }

  /** True if that leaves the database open for nobody. */
  detach(client: Client): boolean {
    this.#attached.delete(client);
    return this.#attached.size === 0 && this.isOpen;
  }

  closeIfUnused(): void {
    if (!this.isOpen) this.#closing = false;
    else if (this.#attached.size === 0 && !this.#closing) this.close();
  }

  /** Joins the queue to have the engine see that its files are in place. */
  check(): void {
    if (this.lastingId !== null) this.#request(Type.attach);
  }

  /** Joins the queue to close it. */
  close(): void {
    this.#closing = true;
    this.#request(Type.detach);
  }

  #request(type: number): void {
    this.#scheduler.receive(this.#self, frameAt(plainFrame(type, ++this.#requests), 0));
  }
}
