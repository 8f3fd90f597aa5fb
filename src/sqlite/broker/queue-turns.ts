import { unlinkSync } from "node:fs";
import { now } from "../../core/alarm.js";
import type { Stats } from "../../core/database.js";
import { loopNumber } from "../event-loop.js";
import { nativeOrNone } from "../native.js";
import { type QueueStatus, queueStatus } from "../queue-status.js";
import { noTurns, type Turns } from "../scheduler/turns.js";

const seenForMs = 10;

/** Joins the file's queue, and makes it if need be, so that even a lone drop-in's turns are counted. */
export function joinQueue(file: string, onWake: () => void): Turns {
  const native = nativeOrNone();
  if (!native) return noTurns;
  const place = native.join(file);
  let state: "idle" | "waiting" | "holding" = "idle";
  let seen: (QueueStatus & { at: number; own: number }) | undefined;
  return {
    ticket: () => native.ticket(place),
    take(ticket) {
      state = native.take(place, ticket) ? "holding" : "waiting";
      if (state === "waiting") void native.nap(place)?.then(onWake);
      return state === "holding";
    },
    release() {
      if (state !== "idle") native.release(place);
      state = "idle";
    },
    comesFirst() {
      const next = native.nextTicket(place);
      // Tickets wrap at 32 bits.
      return (ticket) => next === 0 || ((ticket - next) | 0) < 0;
    },
    blocks: (loop) => loopNumber(loop) !== 0 && native.blocksLoop(place, loopNumber(loop)) !== 0,
    name(holder, loop) {
      native.name(place, holder?.pid ?? 0, holder?.command ?? "", holder?.sql ?? "", loopNumber(loop));
    },
    others() {
      // A flood of refusals and timeouts would otherwise read /proc/locks once for each.
      if (!seen || now() - seen.at > seenForMs)
        seen = { ...queueStatus(file), at: now(), own: Number(state === "waiting") };
      return { holder: seen.holder, waiting: Math.max((seen.stats?.waiting ?? 0) - seen.own, 0) };
    },
    count(waitMs, holdMs) {
      native.count(place, waitMs, holdMs ?? -1);
    },
  };
}

/** A queue in which only this broker has had turns goes with it. `own` are the broker's numbers. */
export function removeUnsharedQueue(file: string, own: Stats): void {
  const { exists, stats } = queueStatus(file);
  if (!exists || stats?.acquired !== own.acquired || stats.waiting + stats.inUse > 0) return;
  try {
    unlinkSync(`${file}-queue`);
  } catch {
    // It holds no data, and may as well stay.
  }
}
