import type { PooledConnection } from "./connection.js";
import type { Origin } from "./origin.js";
import type { LeaseTimeouts } from "./settings.js";

/** What a lease needs of its slot. */
interface LeasedSlot<C extends PooledConnection> {
  readonly connection: C;
  readonly lease: Lease<C> | undefined;
  settle(): void;
  close(): void;
}

/** A caller's request for a connection. */
export interface Borrower<C extends PooledConnection> {
  readonly leaseTimeouts: LeaseTimeouts;
  /** Left out where the pool itself holds the connection for one call, which cannot leak. */
  readonly origin: Origin | undefined;
  /** Called once, in the midst of the pool's own work: it may not run the application's code. */
  readonly answer: (result: Lease<C> | Error) => void;
}

/** One borrower's right to one connection. */
export class Lease<C extends PooledConnection = PooledConnection> {
  readonly connection: C;
  readonly leaseTimeouts: LeaseTimeouts;
  readonly origin: Origin | undefined;
  readonly since: number;
  leaksAt: number;
  released = false;
  readonly #slot: LeasedSlot<C>;

  constructor(slot: LeasedSlot<C>, { leaseTimeouts, origin }: Borrower<C>, at: number) {
    this.#slot = slot;
    this.connection = slot.connection;
    this.leaseTimeouts = leaseTimeouts;
    this.origin = origin;
    this.since = at;
    this.leaksAt = origin && leaseTimeouts.leakAfterMs > 0 ? at + leaseTimeouts.leakAfterMs : Infinity;
  }

  /** Does nothing the second time, or if the connection has died and been taken back. */
  release(discard = false): void {
    if (this.released) return;
    this.released = true;
    if (this.#slot.lease !== this) return;
    if (discard) this.#slot.close();
    else this.#slot.settle();
  }
}
