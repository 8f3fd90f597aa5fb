/** A scheduler's turns, in the file's native queue. */
import { now } from "../core/alarm.js";
import { loopNumber } from "./event-loop.js";
import { type Membership, Turn } from "./native.js";
import { type QueueStatus, queueStatus } from "./control/queue-status.js";
import type { Turns } from "./scheduler/turns.js";

const seenForMs = 10;
/** How often it looks if it has no thread to wait on. */
const pollMs = 5;

/** While `member` gives none, it always has the turn. `onWake` says that it is time to ask again. */
export function queueTurns(file: string, member: () => Membership | undefined, onWake: () => void): Turns {
  let state: "idle" | "waiting" | "holding" = "idle";
  let seen: (QueueStatus & { at: number; own: number }) | undefined;
  return {
    ticket() {
      const own = member();
      return own?.native.ticket(own.place) ?? 0;
    },
    take(ticket) {
      const own = member();
      state = own?.native.take(own.place, ticket) === Turn.refused ? "waiting" : "holding";
      if (state === "waiting" && !own?.native.sleep(own.place, onWake)) setTimeout(onWake, pollMs);
      return state === "holding";
    },
    release() {
      const own = member();
      own?.native.release(own.place);
      state = "idle";
    },
    comesFirst() {
      const own = member();
      const next = own?.native.nextTicket(own.place) ?? 0;
      // Tickets wrap at 32 bits. A request has none if it came before there was a queue.
      return (ticket) => next === 0 || ticket === 0 || ((ticket - next) | 0) < 0;
    },
    blocks(loop) {
      const own = member();
      return loopNumber(loop) !== 0 && Boolean(own?.native.blocksLoop(own.place, loopNumber(loop)));
    },
    name(holder, loop) {
      const own = member();
      own?.native.name(
        own.place,
        holder?.pid ?? 0,
        holder?.command ?? "",
        holder?.sql ?? "",
        loopNumber(loop),
      );
    },
    others() {
      // A flood of refusals and timeouts would otherwise read /proc/locks once for each.
      if (!seen || now() - seen.at > seenForMs)
        seen = { ...queueStatus(file), at: now(), own: Number(state === "waiting") };
      return { holder: seen.holder, waiting: Math.max((seen.stats?.waiting ?? 0) - seen.own, 0) };
    },
    count(waitMs, holdMs) {
      const own = member();
      own?.native.count(own.place, waitMs, holdMs ?? -1);
    },
  };
}
