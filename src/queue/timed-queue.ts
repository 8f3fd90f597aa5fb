import { onAbort } from "../core/abort-watch.js";
import { Alarm, now } from "../core/alarm.js";
import { FairQueue, type Ticket } from "./fair-queue.js";

interface Listener<T> {
  /** These have left the queue at their deadlines, earliest first. */
  onExpired(tickets: readonly Ticket<T>[], time: number): void;
  /** It has left the queue. */
  onAborted(ticket: Ticket<T>, signal: AbortSignal): void;
}

/** A fair queue that ends each wait by itself, at its deadline or when its signal fires. */
export class TimedQueue<T> extends FairQueue<T> {
  readonly #listener: Listener<T>;
  readonly #unwatch = new Map<Ticket<T>, () => void>();
  readonly #alarm = new Alarm(() => {
    const time = now();
    const expired: Ticket<T>[] = [];
    for (let ticket; (ticket = this.expire(time));) expired.push(ticket);
    this.#alarm.ringBy(this.nextDeadline);
    if (expired.length > 0) this.#listener.onExpired(expired, time);
  });

  constructor(listener: Listener<T>) {
    super();
    this.#listener = listener;
  }

  /** Call this after `push`, unless the ticket was served at once. */
  watch(ticket: Ticket<T>, signal: AbortSignal | undefined): void {
    this.#alarm.ringBy(ticket.deadline);
    if (!signal) return;
    const abort = (): void => {
      this.remove(ticket);
      this.#listener.onAborted(ticket, signal);
    };
    this.#unwatch.set(ticket, onAbort(signal, abort));
  }

  override remove(ticket: Ticket<T>): void {
    super.remove(ticket);
    if (this.#unwatch.size === 0) return;
    this.#unwatch.get(ticket)?.();
    this.#unwatch.delete(ticket);
  }

  /** Call this once it is empty. */
  close(): void {
    this.#alarm.clear();
  }
}
