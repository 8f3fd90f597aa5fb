import type { Holder } from "../transport/messages.js";

/** The file's queue, in which the scheduler is one member beside the drop-ins. */
export interface Turns {
  /** Marks a request's place among the other members'. */
  ticket(): number;
  /** Gives up any turn, and waits with this ticket. If that does not give it the turn, it is woken to ask again. */
  take(ticket: number): boolean;
  /** Gives up the turn, or the wait. */
  release(): void;
  /** Gives a test of whether a ticket comes before every other member's. */
  comesFirst(): (ticket: number) => boolean;
  /** Whether a member that is waiting has blocked that event loop. */
  blocks(loop: string | undefined): boolean;
  /** Says whose work has the turn, and the event loop without which it cannot end. */
  name(holder: Holder | null, loop: string | undefined): void;
  /** Who has the turn or SQLite's lock, and how many wait besides the scheduler. It is not cheap. */
  others(): { holder: Holder | null; waiting: number };
  /** A `holdMs` of undefined is for a timeout. */
  count(waitMs: number, holdMs: number | undefined): void;
}

/** With no queue, SQLite's own lock is all that there is between the scheduler and other writers. */
export const noTurns: Turns = {
  ticket: () => 0,
  take: () => true,
  release: () => undefined,
  comesFirst: () => () => true,
  blocks: () => false,
  name: () => undefined,
  others: () => ({ holder: null, waiting: 0 }),
  count: () => undefined,
};
