/**
 * First come, first served, with deadlines. The queue does no I/O and reads no clock: its owner passes
 * the time in, and decides what being served means and how many may wait.
 *
 * Invariants:
 *  Q1. Tickets are served in the order of their arrival. One that is put back regains its place.
 *  Q2. A ticket is waiting or it is not: it leaves by `remove` or by `expire`, once.
 *  Q3. `expire` gives exactly the waiting tickets whose deadline has come.
 *  Q4. Every operation costs O(log n) or less, and a ticket that has left is not referred to.
 *  Q5. The heap has each ticket whose deadline is earlier than that of the one ahead of it. No other can be the
 *      earliest. So where all wait equally long, it has only the first, and every operation costs O(1).
 */
import { invariant } from "../core/errors.js";
import { DeadlineHeap } from "./deadline-heap.js";

/** A place in the queue. */
export class Ticket<T> {
  readonly value: T;
  readonly arrivedAt: number;
  readonly deadline: number;
  /** The rest is the queue's to write. */
  waiting = false;
  heapIndex = -1;
  ahead: Ticket<T> | undefined;
  behind: Ticket<T> | undefined;

  /** A `timeoutMs` of 0 waits for ever. */
  constructor(value: T, now: number, timeoutMs: number) {
    this.value = value;
    this.arrivedAt = now;
    this.deadline = timeoutMs > 0 ? now + timeoutMs : Infinity;
  }
}

export class FairQueue<T> {
  #first: Ticket<T> | undefined;
  #last: Ticket<T> | undefined;
  #length = 0;
  readonly #deadlines = new DeadlineHeap<Ticket<T>>();

  get length(): number {
    return this.#length;
  }

  /** The ticket to serve next. */
  get first(): Ticket<T> | undefined {
    return this.#first;
  }

  /** When `expire` next has something to give. */
  get nextDeadline(): number {
    return this.#deadlines.earliest?.deadline ?? Infinity;
  }

  push(ticket: Ticket<T>): void {
    this.insertBefore(ticket, undefined);
  }

  /** Returns tickets that were taken from the front but not served, in their order, to the front. */
  putBack(tickets: readonly Ticket<T>[]): void {
    const first = this.#first;
    for (const ticket of tickets) this.insertBefore(ticket, first);
  }

  /** Puts `ticket` just ahead of the waiting ticket `behind`, or last. */
  insertBefore(ticket: Ticket<T>, behind: Ticket<T> | undefined): void {
    invariant(
      !ticket.waiting && behind?.waiting !== false,
      "a ticket joins the queue once, beside others in it",
    );
    const ahead = behind ? behind.ahead : this.#last;
    ticket.waiting = true;
    this.#link(ahead, ticket);
    this.#link(ticket, behind);
    this.#length++;
  }

  remove(ticket: Ticket<T>): void {
    invariant(ticket.waiting, "only a waiting ticket leaves the queue");
    this.#link(ticket.ahead, ticket.behind);
    ticket.waiting = false;
    ticket.ahead = ticket.behind = undefined;
    this.#length--;
    this.#deadlines.remove(ticket);
  }

  /** Removes one ticket whose deadline has come, earliest first. */
  expire(now: number): Ticket<T> | undefined {
    const ticket = this.#deadlines.earliest;
    if (!ticket || ticket.deadline > now) return undefined;
    this.remove(ticket);
    return ticket;
  }

  #link(ahead: Ticket<T> | undefined, behind: Ticket<T> | undefined): void {
    if (ahead) ahead.behind = behind;
    else this.#first = behind;
    if (!behind) {
      this.#last = ahead;
      return;
    }
    behind.ahead = ahead;
    if (behind.deadline >= (ahead?.deadline ?? Infinity)) this.#deadlines.remove(behind);
    else if (behind.heapIndex < 0) this.#deadlines.add(behind);
  }
}
