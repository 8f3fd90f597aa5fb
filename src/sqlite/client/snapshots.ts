import { now } from "../../core/alarm.js";
import { aborted, FairgateError } from "../../core/errors.js";
import type { CallSettings } from "../../core/options.js";
import { duration } from "../../core/text.js";
import { Ticket } from "../../queue/fair-queue.js";
import { TimedQueue } from "../../queue/timed-queue.js";
import type { Reader } from "./reader.js";

/** Each snapshot is a connection, with two descriptors and a page cache. */
export const maxSnapshots = 64;

/** Lends a handle's snapshot connections, in the order asked. */
export class Snapshots {
  readonly #newReader: () => Reader;
  readonly #idle: Reader[] = [];
  readonly #waiting = new TimedQueue<(outcome: Reader | Error) => void>({
    onExpired: (tickets, time) => {
      const others = this.#waiting.length + tickets.length - 1;
      for (const { value, arrivedAt } of tickets) value(this.#timedOut(time - arrivedAt, others));
    },
    onAborted: ({ value }, signal) => {
      value(aborted(signal));
    },
  });
  #made = 0;

  constructor(newReader: () => Reader) {
    this.#newReader = newReader;
  }

  async borrow({ acquireTimeoutMs, signal }: CallSettings): Promise<Reader> {
    if (signal?.aborted) throw aborted(signal);
    if (this.#idle.length === 0 && this.#made < maxSnapshots) {
      this.#made++;
      return this.#newReader();
    }
    const outcome =
      this.#idle.pop() ??
      (await new Promise<Reader | Error>((resolve) => {
        const ticket = new Ticket(resolve, now(), acquireTimeoutMs);
        this.#waiting.push(ticket);
        this.#waiting.watch(ticket, signal);
      }));
    if (outcome instanceof Error) throw outcome;
    return outcome;
  }

  async giveBack(reader: Reader): Promise<void> {
    await reader.endSnapshot();
    const next = this.#waiting.first;
    if (next) {
      this.#waiting.remove(next);
      next.value(reader);
    } else this.#idle.push(reader);
  }

  /** Call this once none is borrowed. */
  async close(): Promise<void> {
    this.#waiting.close();
    await Promise.all(this.#idle.splice(0).map((reader) => reader.close(false)));
  }

  #timedOut(waitedMs: number, waiting: number): FairgateError {
    const message =
      `Waited ${duration(waitedMs)} for a snapshot: this handle's ${String(maxSnapshots)} are in use by other ` +
      `concurrent() calls, with ${String(waiting)} waiting. Make fewer at once, or raise acquireTimeoutMs.`;
    return new FairgateError("FAIRGATE_ACQUIRE_TIMEOUT", message);
  }
}
