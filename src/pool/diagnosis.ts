/** Who is in the way, in words. */
import { FairgateError } from "../core/errors.js";
import { duration } from "../core/text.js";
import { isServerFull, reasonOf } from "./failures.js";
import type { Lease } from "./lease.js";

const maxHoldersShown = 10;

export interface Occupancy {
  readonly target: string;
  readonly max: number;
  readonly open: number;
  readonly waiting: number;
  readonly leases: readonly Lease[];
  readonly lastFailure: Error | undefined;
}

/** Under overload the same few are described to thousands of callers. */
const described = new WeakMap<Lease, { query: string; shown: string }>();

export function lastQueryOf(lease: Lease): string | undefined {
  const query = lease.connection.lastQuery;
  if (query === undefined) return undefined;
  let known = described.get(lease);
  if (known?.query !== query)
    described.set(lease, (known = { query, shown: lease.connection.withoutLiterals(query) }));
  return known.shown;
}

export function holderOf(lease: Lease): string {
  const { quiet, inTransaction } = lease.connection;
  const query = lastQueryOf(lease);
  const doing = quiet ? `idle${inTransaction ? " in a transaction" : ""}, last ran` : "running";
  const activity = query === undefined ? "no query yet" : `${doing}: ${query}`;
  return lease.origin ? `borrowed at ${lease.origin.place}, ${activity}` : activity;
}

function counts({ leases, max, waiting }: Occupancy): string {
  return `${leases.length} of ${max} in use in pid ${process.pid}, ${waiting} waiting`;
}

function holders(leases: readonly Lease[], at: number, most: number): string {
  const longest = leases.toSorted((a, b) => a.since - b.since).slice(0, most);
  const lines = longest.map((lease) => `\n  held for ${duration(at - lease.since)}, ${holderOf(lease)}`);
  return lines.join("") + (leases.length > most ? `\n  and ${leases.length - most} more` : "");
}

function advice(
  { leases, max, open, waiting, lastFailure }: Occupancy,
  waitedMs: number,
  at: number,
): string {
  if (lastFailure && open < max) {
    if (!isServerFull(lastFailure))
      return `The last attempt to connect failed (${reasonOf(lastFailure)}). Bring the server back`;
    return (
      `The server is full (${reasonOf(lastFailure)}), and this pool has ${open} of its ${max}. ` +
      `Processes × ${max}, with those that overlap in a deploy and all other clients, must stay below the ` +
      "server's connection limit less its reserved slots. `fairgate plan` does that sum. Lower max"
    );
  }
  if (leases.length < max) return "The server is slow to accept or to answer connections. Look at its load";
  const silent = leases.every(({ connection }) => connection.quiet && at - connection.since > waitedMs / 2);
  if (!silent) return "Shorten the holders' work";
  // A nested acquire leaves a waiter for each holder, and one that began to wait about when its holder fell silent.
  const nested = waiting >= max && leases.some(({ connection }) => at - connection.since < waitedMs * 2);
  return nested
    ? "No holder is running anything. This looks like a nested acquire: each waits for a second connection. " +
        "Use the client that you already hold, look for a missing release()"
    : "No holder is running anything. Look for a missing release() or slow work between queries";
}

/** `waiting` counts the caller. */
export function waitedTooLong(waitedMs: number, occupancy: Occupancy, at: number): FairgateError {
  const { target, leases, lastFailure } = occupancy;
  return new FairgateError(
    "FAIRGATE_ACQUIRE_TIMEOUT",
    `Waited ${duration(waitedMs)} for a connection to ${target}: ${counts(occupancy)}. ` +
      `${advice(occupancy, waitedMs, at)}, or raise acquireTimeoutMs ` +
      // pg.Pool's own words, which programs look for.
      `(timeout exceeded when trying to connect).${holders(leases, at, maxHoldersShown)}`,
    "not-started",
    lastFailure && { cause: lastFailure },
  );
}

/** This is the path that sheds load, so it names the longest holder only. */
export function queueFull(occupancy: Occupancy, at: number): FairgateError {
  return new FairgateError(
    "FAIRGATE_QUEUE_FULL",
    `The queue for ${occupancy.target} is full: ${counts(occupancy)}. ` +
      `Shed load, or raise maxWaiting.${holders(occupancy.leases, at, 1)}`,
  );
}
