/** The broker's membership of the file's queue. */
import { unlinkSync } from "node:fs";
import type { Stats } from "../../core/database.js";
import { nativeOrNone } from "../native.js";
import { queueStatus } from "../control/queue-status.js";
import { queueTurns } from "../queue-turns.js";
import { noTurns, type Turns } from "../scheduler/turns.js";

/** Makes the queue if need be, so that even a lone drop-in's turns are counted. */
export function joinQueue(file: string, onWake: () => void): Turns {
  const native = nativeOrNone();
  const member = native && { native, place: native.join(file) };
  return member ? queueTurns(file, () => member, onWake) : noTurns;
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
