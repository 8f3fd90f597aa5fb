import { now } from "../../core/alarm.js";
import { brokerStatus } from "../../sqlite/control/broker-control.js";
import { canonicalFile } from "../../sqlite/file.js";
import { readHeader } from "../sqlite/files.js";
import { counted } from "../wording.js";
import type { Source } from "./reading.js";

/** Writes that wait for the next group commit are the gate at work. */
const shortWaitMs = 100;

export function brokerSource(target: string): Source {
  const file = canonicalFile(target);
  let outsider: { pid: number; since: number } | undefined;
  return {
    async read() {
      const { pid, clients, holder, stats } = await brokerStatus(file);
      // Refuses what is no database, which would otherwise look like a quiet one.
      if (!stats) readHeader(file);
      const [inUse, p99WaitMs] = [stats?.inUse ?? 0, stats?.waitMs.p99 ?? 0];
      // The system does not say when an outsider took the lock, so that is timed from when it was first seen.
      if (!holder?.outside) outsider = undefined;
      else if (outsider?.pid !== holder.pid) outsider = { pid: holder.pid, since: now() };
      const heldMs = outsider ? now() - outsider.since : (holder?.heldMs ?? 0);
      return {
        title: `${file}: ${pid === null ? "no broker" : `broker pid ${pid}, ${counted(clients, "client")}`}`,
        limit: 1,
        inUse,
        full: inUse > 0,
        waiting: stats?.waiting ?? 0,
        p99WaitMs,
        backlog:
          holder?.gated === false
            ? "outsider"
            : Math.max(p99WaitMs, heldMs) < shortWaitMs
              ? "flowing"
              : "one-writer",
        holders: holder
          ? [
              {
                who: `pid ${holder.pid} (${holder.command})`,
                heldMs,
                what: holder.gated === false ? "(outside the gate)" : holder.sql,
              },
            ]
          : [],
        note: stats ? undefined : "There is no queue. One is made when two gated writers first collide.",
      };
    },
    close: () => Promise.resolve(),
  };
}
