/** Borrowers' mistakes that the pool survives, and tells of. */
import { duration } from "../../core/text.js";
import { holderOf } from "../../pool/diagnosis.js";
import { warn } from "../../pool/failures.js";
import type { Lease } from "../../pool/lease.js";

/** A client that has been held past `leakAfterMs`. */
export interface Leak {
  heldMs: number;
  /** Where it was borrowed, one frame on each line. */
  stack: string;
  /** Without its bound values and string literals. Undefined if the borrower ran nothing. */
  lastQuery: string | undefined;
}

export function warnOfLeak({ heldMs, stack }: Leak, lease: Lease): void {
  warn(
    "FAIRGATE_LEAK",
    `A client has been held for ${duration(heldMs)}: ${holderOf(lease)}. Release it in a finally block, ` +
      `or, if it is meant to be held, borrow it with connect({ leakAfterMs: 0 }).\n${stack}`,
  );
}

const maxPlaces = 1000;
const warnedOf = new Set<string>();

/** Warns once for each place, since the mistake may be made on every request. */
export function warnOfLeftOpen(
  what: "transaction" | "stream",
  { lease }: { lease: Lease | undefined },
): void {
  const who = !lease
    ? "A client that nobody had borrowed"
    : lease.origin
      ? `The client borrowed at ${lease.origin.place}`
      : "The client behind one pool.query()";
  if (warnedOf.has(who + what) || warnedOf.size >= maxPlaces) return;
  warnedOf.add(who + what);
  const rest =
    what === "transaction"
      ? "in a transaction, which was rolled back. Commit before releasing, or use pool.transaction()"
      : "with a cursor or a stream open, and its connection was closed. Close that before releasing";
  warn("FAIRGATE_LEFT_OPEN", `${who} came back ${rest}.`);
}
