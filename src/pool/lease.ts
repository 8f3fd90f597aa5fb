import type { Pooled } from "./connection.js";
import type { Origin } from "./origin.js";
import type { Terms } from "./settings.js";

/** What a lease needs of its slot. */
interface Lent<C extends Pooled> {
  readonly connection: C;
  readonly lease: Lease<C> | undefined;
  settle(): void;
  close(): void;
}

/** A caller's request for a connection. */
export interface Borrower<C extends Pooled> {
  readonly terms: Terms;
  /** Left out where the pool itself holds the connection for one call, which cannot leak. */
  readonly origin: Origin | undefined;
  /** Called once, in the midst of the pool's own work: it may not run the application's code. */
  readonly answer: (result: Lease<C> | Error) => void;
}

/** One borrower's right to one connection. */
export class Lease<C extends Pooled = Pooled> {
  readonly connection: C;
  readonly terms: Terms;
  readonly origin: Origin | undefined;
  readonly since: number;
  leaksAt: number;
  released = false;
  readonly #slot: Lent<C>;

  constructor(slot: Lent<C>, { terms, origin }: Borrower<C>, at: number) {
    this.#slot = slot;
    this.connection = slot.connection;
    this.terms = terms;
    this.origin = origin;
    this.since = at;
    this.leaksAt = origin && terms.leakAfterMs > 0 ? at + terms.leakAfterMs : Infinity;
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
