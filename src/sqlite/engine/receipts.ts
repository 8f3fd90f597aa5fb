/**
 * `exactlyOnce`: the answer to each write, stored in the write's own commit.
 *
 * Invariants:
 *  R1. A write that has a receipt is answered from it, and does not run again.
 *  R2. A write never runs after a later one of its handle. Every write leaves a receipt, so a later one
 *      is always there to be found.
 *  R3. A receipt goes only when its handle has said that it has the answer, or after `receiptLifeMs`.
 *      So a handle has about as many receipts as it has writes in flight.
 *  R4. A receipt is written again when it is used. Its maker may have died between a commit's last write
 *      and its fsync, and only a commit that writes something makes up for that.
 */
import { failure } from "../transport/failures.js";
import {
  bodyOf,
  Flag,
  type Frame,
  frameAt,
  headerBytes,
  receiptLifeMs,
  ReplyFlag,
  Type,
} from "../transport/frames.js";
import type { IdempotencyKey, KeyedBody } from "../transport/messages.js";
import { answer } from "./report.js";
import type { WriteConnection } from "./write-connection.js";

/** Format 1. `made_at` is in milliseconds since 1970, and `answer` is the body of the reply. */
const createTable = `CREATE TABLE IF NOT EXISTS main.fairgate_receipts (
  session TEXT NOT NULL, number INTEGER NOT NULL, made_at INTEGER NOT NULL, failed INTEGER NOT NULL,
  answer TEXT NOT NULL, PRIMARY KEY (session, number)) WITHOUT ROWID`;
const pruneEveryMs = 60_000;

const overtaken = JSON.stringify(
  failure(
    "FAIRGATE_CONNECTION_LOST",
    "The broker was lost after it had turned this write away, and later writes have been made. Nothing was stored.",
  ),
);

/** A request's own body, and its idempotency key if it wants a receipt. */
export function contentsOf(request: Frame): { body: unknown; idempotencyKey: IdempotencyKey | undefined } {
  if (!(request.flags & Flag.receipt)) return { body: bodyOf(request), idempotencyKey: undefined };
  const [body, ...idempotencyKey] = bodyOf(request) as KeyedBody;
  if (
    typeof idempotencyKey[0] !== "string" ||
    !Number.isSafeInteger(idempotencyKey[1]) ||
    !Number.isSafeInteger(idempotencyKey[2])
  )
    throw new TypeError("A request for a receipt needs a session, a number and a floor.");
  return { body, idempotencyKey };
}

/** Every call needs the write lock. */
export class Receipts {
  readonly #connection: WriteConnection;
  #hasTable = false;
  #prunedAt = 0;

  constructor(connection: WriteConnection) {
    this.#connection = connection;
  }

  /** Call this in each new transaction: the last may have been undone, and the table with it. */
  begun(): void {
    this.#hasTable = false;
  }

  /** The answer to a request that must not run (R1, R2). */
  find([session, number]: IdempotencyKey, request: Frame): Buffer | undefined {
    this.#prepareTable();
    const row = this.#connection
      .command(
        "SELECT number, failed, answer FROM fairgate_receipts WHERE session = ? AND number >= ? ORDER BY number LIMIT 1",
      )
      .get(session, number) as { number: bigint; failed: bigint; answer: string } | undefined;
    if (!row) return undefined;
    if (Number(row.number) > number) return answer(request, Type.failed, overtaken, ReplyFlag.receipt);
    this.#connection
      .command("UPDATE fairgate_receipts SET made_at = made_at + 1 WHERE session = ? AND number = ?")
      .run(session, number);
    return answer(request, row.failed ? Type.failed : Type.done, row.answer, ReplyFlag.receipt);
  }

  keep([session, number, floor]: IdempotencyKey, reply: Buffer): void {
    const connection = this.#connection;
    const failed = frameAt(reply, 0).type === Type.failed;
    this.#prepareTable();
    connection.command("DELETE FROM fairgate_receipts WHERE session = ? AND number < ?").run(session, floor);
    connection
      .command(
        "REPLACE INTO fairgate_receipts (session, number, made_at, failed, answer) VALUES (?, ?, ?, ?, ?)",
      )
      .run(session, number, Date.now(), Number(failed), reply.toString(undefined, headerBytes));
  }

  /** False if that failed, which may have undone the whole transaction. */
  tryToKeep(idempotencyKey: IdempotencyKey, reply: Buffer): boolean {
    try {
      this.keep(idempotencyKey, reply);
      return true;
    } catch {
      return false;
    }
  }

  #prepareTable(): void {
    if (this.#hasTable) return;
    this.#connection.command(createTable).run();
    this.#hasTable = true;
    const time = Date.now();
    if (Math.abs(time - this.#prunedAt) < pruneEveryMs) return;
    this.#prunedAt = time;
    this.#connection.command("DELETE FROM fairgate_receipts WHERE made_at < ?").run(time - receiptLifeMs);
  }
}
