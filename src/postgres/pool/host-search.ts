/**
 * One attempt to connect: goes through the hosts until one suits. A host that says nothing does not hold up the rest.
 *
 * Invariants:
 *  HS1. An attempt has at most one socket to each host, and all but the winner's have closed when it ends.
 *  HS2. Each socket is given up by a deadline, and the attempt ends when each host has had its first turn.
 *  HS3. While one host is silent, the others are tried again and again, so a promotion is seen within `againMs`.
 */
import { onAbort } from "../../core/abort-watch.js";
import { now } from "../../core/alarm.js";
import { codeOf } from "../../core/errors.js";
import { duration } from "../../core/text.js";
import { isServerFull, reasonOf, terminated } from "../../pool/failures.js";
import { type Host, hostLabel, mismatch, type Target } from "../hosts.js";
import type { PostgresConnection } from "./connection.js";
import { identify, roleOf } from "./login.js";

export const againMs = 250;
/** Where the order of the list decides, a host that sends nothing for this long loses its place. */
const keepsPlaceMs = 2000;

/** A host, and what is asked of it. */
export interface Candidate {
  readonly host: Host | undefined;
  readonly target: Target;
  /** How long it may take to send its first byte, and to finish the login. */
  readonly firstByteMs: number;
  readonly loginMs: number;
}

export interface Search {
  /** In order. Asked anew for each time through. */
  candidates(): readonly Candidate[];
  connectionTo(host: Host | undefined): PostgresConnection;
  readonly identifies: boolean;
  /** A host has failed, or lost to another. `heard` is false if that was by its silence. */
  heardFrom(host: Host | undefined, heard: boolean): void;
  /** No host has suited yet, and the search goes on. */
  failing(error: Error): void;
}

/** The server is up, and has the wrong role. */
export class Unsuitable extends Error {}

/** Why each host of a list failed. */
export class NoHost extends AggregateError {
  constructor(failures: ReadonlyMap<string, Error>) {
    const reasons = [...failures].map(([label, error]) => `${label}: ${reasonOf(error)}`);
    super(failures.values(), reasons.join("; "));
  }
}

/** One host's turn in a search. */
interface Try {
  readonly connection: PostgresConnection;
  readonly began: number;
  readonly ended: Promise<void>;
}

export function labelOf(host: Host | undefined): string {
  return host ? hostLabel(host) : "";
}

/** Only one server should be writable, so it does not matter which is asked first. */
export function wantsWritable(target: Target): boolean {
  return target === "read-write" || target === "primary";
}

export async function findHost(search: Search, signal: AbortSignal): Promise<PostgresConnection> {
  const tries = new Map<string, Try>();
  const failures = new Map<string, Error>();
  const end: { found?: PostgresConnection; error?: Error } = {};
  let wake: (() => void) | undefined;
  const over = (): boolean => Boolean(end.found ?? end.error) || signal.aborted;
  const unwatch = onAbort(signal, () => wake?.());

  async function until(done: () => boolean, limitMs?: number): Promise<void> {
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve) => {
      if (limitMs !== undefined) timer = setTimeout(resolve, limitMs);
      (wake = () => {
        if (over() || done()) resolve();
      })();
    });
    clearTimeout(timer);
  }

  async function run(connection: PostgresConnection, candidate: Candidate, label: string): Promise<void> {
    const began = now();
    try {
      await logIn(connection, candidate, search.identifies);
      if (over()) throw terminated();
      end.found = connection;
    } catch (thrown) {
      const error = thrown as Error;
      const silent = !connection.heard && (over() || codeOf(error) === "ETIMEDOUT");
      if (!silent || now() - began >= againMs) search.heardFrom(candidate.host, !silent);
      connection.close();
      await connection.closed;
      failures.set(label, error);
      if (!over() && endsSearch(error, candidate.target)) end.error = error;
    }
    tries.delete(label);
    wake?.();
  }

  /** A host that is only slow keeps its place. */
  async function waitForEarlier(): Promise<void> {
    const latest = Math.max(...[...tries.values()].map(({ began }) => began));
    await until(() => tries.size === 0, Math.max(latest + keepsPlaceMs - now(), 0));
    await until(() => ![...tries.values()].some(({ connection }) => connection.heard));
  }

  async function goThrough(): Promise<void> {
    for (const candidate of search.candidates()) {
      const { host, target } = candidate;
      const label = labelOf(host);
      if (tries.has(label)) continue;
      if (!wantsWritable(target)) await waitForEarlier();
      // The host that is full may be the one that is wanted.
      if (over() || (target === "any" && [...failures.values()].some(isServerFull))) return;
      const connection = search.connectionTo(host);
      connection.host = host;
      tries.set(label, { connection, began: now(), ended: run(connection, candidate, label) });
      await until(() => !tries.has(label), againMs);
      if (connection.heard) await until(() => !tries.has(label), againMs * 2);
    }
  }

  try {
    await goThrough();
    // Two silent hosts would otherwise take turns to keep it going for ever.
    const first = new Set(tries.values());
    const done = (): boolean => over() || ![...tries.values()].some((each) => first.has(each));
    while (!done()) {
      if (failures.size > 0) search.failing(failureOf(failures));
      await until(done, againMs);
      if (!done()) await goThrough();
    }
  } finally {
    unwatch();
    if (!end.found) end.error ??= signal.aborted ? terminated() : failureOf(failures);
    for (const { connection } of tries.values()) connection.cut(terminated());
    await Promise.all([...tries.values()].map(({ ended }) => ended));
  }
  if (end.found) return end.found;
  throw end.error ?? terminated();
}

async function logIn(
  connection: PostgresConnection,
  candidate: Candidate,
  identifies: boolean,
): Promise<void> {
  const { target, firstByteMs, loginMs } = candidate;
  const timers = [
    setTimeout(() => {
      if (!connection.heard) connection.cut(connectTimedOut(firstByteMs));
    }, firstByteMs),
    setTimeout(() => {
      connection.cut(connectTimedOut(loginMs));
    }, loginMs),
  ];
  try {
    await connection.connect();
    if (identifies) await identify(connection);
    if (target === "any" && !candidate.host) return;
    const role = (connection.role = await roleOf(connection));
    const why = mismatch(target, role);
    if (why !== undefined) throw new Unsuitable(why);
  } finally {
    for (const timer of timers) clearTimeout(timer);
  }
}

export function connectTimedOut(limitMs: number): Error {
  return Object.assign(new Error(`connecting took over ${duration(limitMs)}`), { code: "ETIMEDOUT" });
}

/** As in libpq, a server that refuses the login has the last word, unless it is starting or stopping. */
function endsSearch(error: Error, target: Target): boolean {
  if (!("severity" in error) || /^(57P|08)/.test(codeOf(error))) return false;
  return !(isServerFull(error) && wantsWritable(target));
}

function failureOf(failures: ReadonlyMap<string, Error>): Error {
  const errors = [...failures.values()];
  return errors.find(isServerFull) ?? (failures.has("") ? errors[0] : undefined) ?? new NoHost(failures);
}
