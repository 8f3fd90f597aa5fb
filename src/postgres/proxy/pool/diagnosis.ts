import { duration, printable } from "../../../core/text.js";
import type { FairQueue } from "../../../queue/fair-queue.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import type { Backend, Holding } from "../relay/backend.js";
import { describePins } from "../sql/effects.js";
import type { Limits, Quota } from "./limits.js";

interface PoolState {
  readonly backends: ReadonlyMap<Backend, unknown>;
  readonly queue: Pick<FairQueue<unknown>, "length">;
  readonly limits: Limits;
  readonly quotas: readonly Quota[];
  readonly isPaused: boolean;
  readonly opener: { readonly failure: { error: Error } | undefined };
}

/** The backends that clients have, the one held longest first. */
export function holdings(backends: Iterable<Backend>): (Holding & { pid: number })[] {
  return [...backends]
    .flatMap(({ holder, pid }) => (holder ? [{ ...holder.describe(), pid }] : []))
    .sort((a, b) => a.since - b.since);
}

/** Says who is in the way. It leaves out their SQL, which is not this client's to see. */
export function diagnose(pool: PoolState, waitedMs: number, time: number): ProtocolError {
  const { limits } = pool;
  const { failure } = pool.opener;
  const held = holdings(pool.backends.keys());
  const pinned = held.filter(({ pins }) => pins !== 0);
  const reasons = describePins(pinned.reduce((all, { pins }) => all | pins, 0));
  const full = pool.quotas.find((quota) => quota.isFull(limits));
  const [longest] = held;
  const sentences = [
    `query_wait_timeout: waited ${duration(waitedMs)} for a backend: ${held.length}` +
      `${limits.size === Infinity ? "" : ` of ${limits.size}`} in use` +
      `${pinned.length > 0 ? ` (${pinned.length} pinned by ${reasons})` : ""}, ${pool.queue.length} more waiting`,
    pool.isPaused && "The pool is paused",
    full && `The limit ${full.key} = ${limits[full.key]} is reached`,
    failure && `The last attempt to connect failed: ${failure.error.message}`,
    longest &&
      `Longest holder: ${duration(time - longest.since)}, ${printable(longest.who)}, backend ${longest.pid}`,
    held.length > 0 &&
      limits.mode === "session" &&
      "In session mode a client keeps its backend until it disconnects; pool_mode = transaction shares it",
  ];
  return new ProtocolError(`${sentences.filter(Boolean).join(". ")}.`, "53300");
}
