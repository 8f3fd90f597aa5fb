// Tells the gate from direct mode by what the drop-in does: only the native library makes FILE-queue, and it
// does so when a write finds the lock taken.
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { loadDriver } from "../../../sqlite/driver.js";
import type { Workers } from "../run/clients.js";
import type { Plan, Release } from "../worker/protocol.js";
import type { Scratch } from "./scratch.js";

export type DropInMode = "gate" | "direct";

/** Has one of the drop-in's processes try a write against a lock that is held. */
export async function findDropInMode(scratch: Scratch, workers: Workers): Promise<DropInMode> {
  const file = join(scratch.folder, `collision-${randomUUID()}.db`);
  const Driver = loadDriver();
  const holder = new Driver(file);
  const program = workers.programOf("drop-in");
  const worker = scratch.startProgram({ ...program, env: { ...program.env, FAIRGATE_TIMEOUT_MS: "100" } });
  try {
    holder.exec("PRAGMA journal_mode = WAL; CREATE TABLE marks (mark)");
    await worker.ask({
      contender: "drop-in",
      file,
      synchronous: "normal",
      reconnect: false,
      cycle: [{ kind: "run", sql: "INSERT INTO marks VALUES (1)", params: [] }],
      writes: 1,
      inFlight: 1,
      pausesMs: [],
      longWaitMs: 0,
    } satisfies Plan);
    holder.exec("BEGIN IMMEDIATE");
    await worker.ask({ startAt: Date.now(), stopAt: Date.now() + 60_000 } satisfies Release);
    return existsSync(`${file}-queue`) ? "gate" : "direct";
  } finally {
    worker.kill();
    holder.close();
  }
}
