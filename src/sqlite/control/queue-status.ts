/** The file's queue as it is now, read with no broker and without joining it. */
import type { Stats } from "../../core/database.js";
import { printable } from "../../core/text.js";
import { histories } from "../../queue/histories.js";
import { WaitStats } from "../../queue/wait-stats.js";
import { nativeOrNone } from "../native.js";
import type { Holder } from "../transport/messages.js";

export interface QueueStatus {
  readonly holder: Holder | null;
  /** Null if there is no queue, and nobody is writing. */
  readonly stats: Stats | null;
}

/** As native/extension/report.c writes it. Durations are in microseconds. */
interface Reading {
  exists: 0 | 1;
  waiting: number;
  held: number;
  pid: number;
  heldFor: number;
  acquired: number;
  timeouts: number;
  waits: [p50: number, p99: number, max: number];
  holds: [mean: number, p99: number];
  waitSum: number;
  waitCounts: number[];
}

const Held = { outsideGate: 2, beforeQueue: 3 };

export function queueStatus(file: string): QueueStatus & { readonly exists: boolean } {
  const [json, command = "", sql = ""] = nativeOrNone()?.status(file).split("\n") ?? [];
  const reading = json ? (JSON.parse(json) as Reading) : undefined;
  if (!reading || !(reading.exists || reading.held)) return { exists: false, holder: null, stats: null };
  const { waiting, held, pid, acquired, timeouts, waits, holds } = reading;
  const inUse = Number(held > 0);
  const stats: Stats = {
    limit: 1,
    inUse,
    idle: 1 - inUse,
    waiting,
    waitMs: { p50: waits[0] / 1000, p99: waits[1] / 1000, max: waits[2] / 1000 },
    holdMs: { mean: holds[0] / 1000, p99: holds[1] / 1000 },
    acquired,
    timeouts,
  };
  const history = new WaitStats();
  history.allWaits.counts.splice(0, Infinity, ...reading.waitCounts);
  history.allWaits.sum = reading.waitSum / 1e6;
  histories.set(stats, history);
  const holder: Holder = {
    pid,
    command: printable(command),
    heldMs: Math.round(reading.heldFor / 1000),
    sql: printable(sql),
    ...(held >= Held.outsideGate && { outside: true, gated: held === Held.beforeQueue }),
  };
  return { exists: reading.exists === 1, holder: held ? holder : null, stats };
}
