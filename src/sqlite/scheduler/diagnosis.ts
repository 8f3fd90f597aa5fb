/** Who is in the way, in words. */
import { duration, printable } from "../../core/text.js";
import { failure } from "../transport/failures.js";
import { type Frame, headerBytes, Type } from "../transport/frames.js";
import type { Holder, WireFailure } from "../transport/messages.js";
import { redact } from "../sql/redact.js";

const maxSqlBytes = 800;
/** The queue is told of every write's SQL, and to redact it would cost the broker a tenth of that write. */
const remembered = new Map<string, string>();
const maxRemembered = 256;

function redacted(json: string): string {
  try {
    return printable(redact(JSON.parse(`"${json}"`) as string));
  } catch {
    return "";
  }
}

/** The start of a request's first statement. Never its parameters, which may be secret. */
export function sqlOf(frame: Frame): string {
  if (frame.type === Type.begin) return "BEGIN";
  if (frame.type === Type.migrate) return "(migrations)";
  const from = frame.start + headerBytes;
  const head = frame.source.toString(undefined, from, Math.min(frame.end, from + maxSqlBytes));
  const text = /^\[*"((?:[^"\\]|\\[^u]|\\u[\da-f]{4})*)/.exec(head)?.[1] ?? "";
  let shown = remembered.get(text);
  if (shown === undefined) {
    if (remembered.size >= maxRemembered) remembered.clear();
    remembered.set(text, (shown = redacted(text)));
  }
  return shown;
}

export interface Occupancy {
  readonly file: string;
  readonly waiting: number;
  readonly holder: Holder | null;
  /** For how long a program outside the gate has had the write lock, if one has. */
  readonly outsideMs: number | undefined;
}

function describe({ waiting, holder, outsideMs }: Occupancy): string {
  const queue = `${String(waiting)} waiting`;
  if (holder?.gated)
    return `${queue}, and pid ${String(holder.pid)} (${holder.command}) took the lock before anyone queued`;
  if (holder?.outside)
    return `${queue}, and a program outside the gate, pid ${String(holder.pid)} (${holder.command}), holds the lock`;
  if (outsideMs !== undefined)
    return `${queue}, and a program outside the gate has held the lock for ${duration(outsideMs)}`;
  if (!holder) return queue;
  const { pid, command, heldMs, sql } = holder;
  return `${queue}, and pid ${String(pid)} (${command}) has held it for ${duration(heldMs)}${sql && `, last running: ${sql}`}`;
}

export function waitedTooLong({ type }: Frame, waitedMs: number, occupancy: Occupancy): WireFailure {
  const advice =
    occupancy.outsideMs === undefined && !occupancy.holder?.outside
      ? "Shorten that work"
      : "End that program's transaction";
  return failure(
    "FAIRGATE_ACQUIRE_TIMEOUT",
    `Waited ${duration(waitedMs)} to write to ${occupancy.file}: ${describe(occupancy)}. ${advice}, or raise ${type === Type.turn ? "the timeout" : "acquireTimeoutMs"}.`,
  );
}

export function queueFull(limit: string, occupancy: Occupancy): WireFailure {
  return failure(
    "FAIRGATE_QUEUE_FULL",
    `The queue for ${occupancy.file} is full (${limit}): ${describe(occupancy)}. Await writes before making more.`,
  );
}

export function waitsForItself(file: string): WireFailure {
  return failure(
    "FAIRGATE_SELF_DEADLOCK",
    `This thread has a transaction on ${file} from open(), which could never finish while a synchronous write ` +
      "waited for it. Write on that transaction, or after it.",
  );
}

export function idledTooLong(limitMs: number, waiting: number): WireFailure {
  return failure(
    "FAIRGATE_IDLE_IN_TRANSACTION",
    `The transaction ran nothing for ${duration(limitMs)}, with ${String(waiting)} waiting, and was rolled back. ` +
      "Do slow work outside it, or raise idleInTransactionTimeoutMs.",
    "rolled-back",
  );
}
