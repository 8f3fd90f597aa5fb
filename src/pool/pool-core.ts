/**
 * The pool proper: a fair queue in front of at most `max` connections. `Pool`, and `open()` on every server,
 * are faces on it.
 *
 * Invariants:
 *  L1. Sockets never number more than `max`, counting those that are opening and those that are closing. That is
 *      for each server, and but for the one that checks on a silent connection when the pool has none to spare.
 *  L2. Borrowers are served in order. One stays in the queue until a connection is ready for it, so a failed ping or
 *      connect costs it neither its place nor its call, and nothing that may have run is ever retried.
 *  L3. Each borrower is answered once, and by its deadline.
 *  L4. A connection is opened only for a waiter whom no idle, opening or returning connection will serve.
 */
import { now } from "../core/alarm.js";
import type { Stats } from "../core/database.js";
import { aborted, invariant } from "../core/errors.js";
import { Ticket } from "../queue/fair-queue.js";
import { TimedQueue } from "../queue/timed-queue.js";
import { WaitStats } from "../queue/wait-stats.js";
import { countPool } from "./pool-count.js";
import type { PooledConnection } from "./connection.js";
import { type Occupancy, queueFull, waitedTooLong } from "./diagnosis.js";
import type { DialListener, Dialer, FailureKind } from "./dialer.js";
import { closed, reasonOf } from "./failures.js";
import { type Borrower, Lease } from "./lease.js";
import type { Settings } from "./settings.js";
import { Slot, type SlotOwner, type State } from "./slot.js";

/** Keeps the connections on the right server. With none, one that is refused a write is replaced. */
export interface Supervisor<C extends PooledConnection> extends Pick<
  SlotOwner<C>,
  "readOnly" | "roleChanged"
> {
  /** A connection has become idle. A check may take it, ahead of the queue. */
  offer(slot: Slot<C>): void;
}

/** Where a pool's connections come from. */
export type Source<C extends PooledConnection> = (
  answers: DialListener<C>,
  slots: ReadonlySet<Slot<C>>,
) => { dialer: Dialer<C>; supervisor?: Supervisor<C> };

export interface PoolCoreOptions<C extends PooledConnection> extends Partial<
  Pick<SlotOwner<C>, "leaked" | "leftOpen">
> {
  readonly source: Source<C>;
  lostIdle?(connection: C, error: Error): void;
  removed?(connection: C): void;
}

export class PoolCore<C extends PooledConnection> {
  readonly #settings: Settings;
  readonly #options: PoolCoreOptions<C>;
  readonly #queue = new TimedQueue<Borrower<C>>({
    onExpired: (tickets, at) => {
      this.#timeOut(tickets, at);
    },
    onAborted: ({ value }, signal) => {
      value.answer(aborted(signal));
      this.#dispatch(now());
    },
  });
  #history = new WaitStats();
  readonly #dialer: Dialer<C>;
  readonly #supervisor: Supervisor<C> | undefined;
  readonly #slots = new Set<Slot<C>>();
  /** The most recently used is lent first, so that those that are not needed reach their idle timeout. */
  readonly #idle: Slot<C>[] = [];
  readonly #count = { idle: 0, checking: 0, lent: 0, finishing: 0, resetting: 0, closing: 0, gone: 0 };
  readonly #uncount: () => void;
  /** While the server is down there is no socket, and this is what keeps the process alive for those who wait. */
  #retry: NodeJS.Timeout | undefined;
  #dispatching = false;
  #ended: (() => void) | undefined;

  readonly #owner: SlotOwner<C> = {
    moved: (slot, from, to, at) => {
      this.#moved(slot, from, to, at);
    },
    aboveMin: () => this.open > this.#settings.min,
    leaked: (lease) => this.#options.leaked?.(lease),
    leftOpen: (what, slot) => this.#options.leftOpen?.(what, slot),
    lostIdle: (slot, error) => this.#options.lostIdle?.(slot.connection, error),
    // What dropped one has probably dropped all, and the waiter has no time to ping them in turn.
    failedCheck: () => {
      for (const slot of this.#idle.filter((idle) => !idle.trusted(now()))) {
        slot.connection.cut(new Error("Another connection did not answer a ping."));
        slot.close();
      }
    },
    readOnly: (slot) => {
      if (this.#supervisor) this.#supervisor.readOnly(slot);
      else slot.retire();
    },
    roleChanged: (slot) => {
      this.#supervisor?.roleChanged(slot);
    },
  };

  constructor(settings: Settings, options: PoolCoreOptions<C>) {
    this.#settings = settings;
    this.#options = options;
    this.#uncount = countPool(settings);
    const answers: DialListener<C> = {
      opened: (connection) => {
        const slot = new Slot(connection, settings, this.#owner);
        this.#slots.add(slot);
        this.#count[slot.state]++;
        invariant(this.#room >= 0, "the pool has at most max connections");
        slot.settle();
      },
      failed: (error, failureKind) => {
        this.#dialFailed(error, failureKind);
      },
    };
    const { dialer, supervisor } = options.source(answers, this.#slots);
    this.#dialer = dialer;
    this.#supervisor = supervisor;
  }

  /** Connections that are opening or open. */
  get open(): number {
    return this.#slots.size - this.#count.closing + this.#dialer.pending;
  }

  get idle(): number {
    return this.#count.idle + this.#count.checking;
  }

  get inUse(): number {
    return this.#count.lent + this.#count.finishing + this.#count.resetting;
  }

  get waiting(): number {
    return this.#queue.length;
  }

  get expired(): number {
    return [...this.#slots].filter((slot) => slot.lease && slot.expiresAt <= now()).length;
  }

  get #room(): number {
    return this.#settings.max - this.#slots.size - this.#dialer.pending;
  }

  /** Waiters beyond those for whom there is, or can be, a connection. */
  get #excess(): number {
    return this.#queue.length - (this.#settings.max - this.#count.lent - this.#count.finishing);
  }

  stats(): Stats {
    const { inUse, idle, waiting } = this;
    return this.#history.read({ limit: this.#settings.max, inUse, idle, waiting }, now());
  }

  /** Starts `stats()` afresh. */
  forgetHistory(): void {
    this.#history = new WaitStats();
  }

  acquire(borrower: Borrower<C>): void {
    invariant(!this.#ended, "nobody borrows from a pool that has ended");
    const at = now();
    if (this.#excess >= this.#settings.maxWaiting) {
      borrower.answer(queueFull(this.#occupancy(0), at));
      return;
    }
    const { signal, acquireTimeoutMs } = borrower.leaseTimeouts;
    const ticket = new Ticket(borrower, at, acquireTimeoutMs);
    this.#queue.push(ticket);
    this.#dispatch(at);
    if (ticket.waiting) this.#queue.watch(ticket, signal);
  }

  /** Refuses the waiters if the pool has no connection, and can get none. */
  refuseIfDown(): void {
    const cause = this.#dialer.lastFailure;
    if (!cause || this.#slots.size > 0) return;
    const message = `The handle was closed while this call waited for a connection (${reasonOf(cause)}).`;
    this.#refuse(Infinity, closed(message));
  }

  /** Refuses the waiters, save those whose connection is on its way. Resolves when every socket has closed. */
  end(): Promise<void> {
    this.#uncount();
    return new Promise((resolve) => {
      this.#ended = resolve;
      const spared = this.#dialer.lastFailure ? 0 : this.#queue.length - this.#excess;
      const tickets: Ticket<Borrower<C>>[] = [];
      for (let ticket = this.#queue.first; ticket; ticket = ticket.behind) tickets.push(ticket);
      for (const ticket of tickets.slice(spared)) {
        this.#queue.remove(ticket);
        ticket.value.answer(closed("The pool was ended while this call waited for a connection."));
      }
      this.#dispatch(now());
    });
  }

  #moved(slot: Slot<C>, from: State, to: State, at: number): void {
    this.#count[from]--;
    this.#count[to]++;
    if (from === "idle") {
      if (this.#idle.at(-1) === slot) this.#idle.pop();
      else this.#idle.splice(this.#idle.indexOf(slot), 1);
    }
    if (to === "lent" || to === "checking" || to === "resetting") return;
    if (slot.lease && to !== "finishing") {
      this.#history.released(at - slot.lease.since, at);
      slot.lease = undefined;
    }
    if (to === "idle") {
      this.#idle.push(slot);
      this.#supervisor?.offer(slot);
    }
    if (to === "gone") {
      this.#slots.delete(slot);
      this.#options.removed?.(slot.connection);
    }
    this.#dispatch(at);
  }

  #dispatch(at: number): void {
    if (this.#dispatching) return;
    this.#dispatching = true;
    const queue = this.#queue;
    for (let ticket, slot; (ticket = queue.first) && (slot = this.#idle.at(-1));) {
      if (slot.trusted(at)) {
        queue.remove(ticket);
        this.#history.acquired(at - ticket.arrivedAt, at);
        const lease = new Lease(slot, ticket.value, at);
        slot.lend(lease);
        ticket.value.answer(lease);
      } else if (this.#count.checking < queue.length) slot.check();
      else break;
    }
    const coming = this.#dialer.pending + this.#count.checking + this.#count.resetting;
    this.#grow(Math.min(queue.length - coming, this.#room), at);
    if (this.#ended && queue.length === 0) this.#windDown(this.#ended);
    this.#dispatching = false;
  }

  #grow(wanted: number, at: number): void {
    if (wanted <= 0) {
      if (this.#retry) clearTimeout(this.#retry);
      this.#retry = undefined;
    } else if (at >= this.#dialer.retryAt) {
      this.#dialer.dial(wanted);
    } else {
      this.#retry ??= setTimeout(() => {
        this.#retry = undefined;
        this.#dispatch(now());
      }, this.#dialer.retryAt - at);
    }
  }

  #windDown(ended: () => void): void {
    this.#dialer.stop();
    this.#queue.close();
    for (const slot of [...this.#idle]) slot.close();
    if (this.#slots.size + this.#dialer.pending === 0) ended();
  }

  #dialFailed(error: Error, failureKind: FailureKind): void {
    this.#refuse(failureKind === "hook" ? 1 : failureKind === "refused" || this.#ended ? Infinity : 0, error);
  }

  #refuse(most: number, error: Error): void {
    for (let ticket, left = most; left > 0 && (ticket = this.#queue.first); left--) {
      this.#queue.remove(ticket);
      ticket.value.answer(error);
    }
    this.#dispatch(now());
  }

  #timeOut(tickets: readonly Ticket<Borrower<C>>[], at: number): void {
    const occupancy = this.#occupancy(tickets.length);
    for (const { value, arrivedAt } of tickets) {
      this.#history.timedOut(at - arrivedAt, at);
      value.answer(waitedTooLong(at - arrivedAt, occupancy, at));
    }
    this.#dispatch(now());
  }

  #occupancy(justLeft: number): Occupancy {
    const { target, max } = this.#settings;
    const leases = [];
    for (const { lease } of this.#slots) if (lease) leases.push(lease);
    const { lastFailure } = this.#dialer;
    return { target, max, open: this.#slots.size, waiting: this.waiting + justLeft, leases, lastFailure };
  }
}
