import { codeOf } from "../../core/errors.js";
import type { CallSettings } from "../../core/options.js";
import { Flag, receiptLifeMs, Type } from "../transport/frames.js";
import type { IdempotencyKey } from "../transport/messages.js";
import { connectionLost } from "./call.js";
import type { Channel } from "./channel.js";
import { requestOf } from "./requests.js";

/** `exactlyOnce`: names each of a handle's writes, so that the broker can find its receipt. */
export class IdempotencyKeys {
  readonly #session = process.getBuiltinModule("node:crypto").randomBytes(16).toString("base64url");
  readonly #unanswered = new Set<number>();
  readonly #commits = new Set<Promise<void>>();
  #last = 0;
  #floor = 1;

  /** `send` must queue its request at once, so that the numbers rise in queue order. */
  with<T>(send: (idempotencyKey: IdempotencyKey) => Promise<T>): Promise<T> {
    const number = ++this.#last;
    this.#unanswered.add(number);
    while (!this.#unanswered.has(this.#floor)) this.#floor++;
    const settle = (): void => void this.#unanswered.delete(number);
    try {
      return send([this.#session, number, this.#floor]).finally(settle);
    } catch (error) {
      settle();
      throw error;
    }
  }

  /** Keeps track of a COMMIT together with its recovery. Between the two, the channel has no call to show for it. */
  follow(commit: Promise<void>): Promise<void> {
    this.#commits.add(commit);
    return commit.finally(() => this.#commits.delete(commit));
  }

  /** Resolves once the COMMITs made so far need the channel no more. */
  async settled(): Promise<void> {
    await Promise.allSettled(this.#commits);
  }
}

function outcomeOf(error: unknown): unknown {
  return (error as { outcome?: unknown }).outcome;
}

/** If the answer to a COMMIT is lost, the receipt that was stored with its BEGIN tells what became of it. */
export function commitRecovery(
  channel: Channel,
  file: string,
  flags: number,
  idempotencyKey: IdempotencyKey,
  settings: CallSettings,
): (error: unknown) => Promise<void> {
  const askUntil = Date.now() + receiptLifeMs / 2;
  return async (error) => {
    const leftMs = askUntil - Date.now();
    if (outcomeOf(error) !== "unknown" || codeOf(error) !== "FAIRGATE_CONNECTION_LOST" || leftMs <= 0)
      throw error;
    const acquireTimeoutMs = Math.min(settings.acquireTimeoutMs || leftMs, leftMs);
    // A write of nothing, under the same key. It is answered `true` from the transaction's receipt, if there is one.
    const call = { ...settings, acquireTimeoutMs, signal: undefined };
    const lookup = requestOf(
      Type.write,
      flags | Flag.receipt,
      [[], ...idempotencyKey],
      call,
      (body) => body === true,
    );
    let stored = false;
    try {
      stored = await channel.request({ ...lookup, inDoubt: true });
    } catch (failure) {
      // Only an answer from the receipts has this code and a known outcome: a later write is there, and this is not.
      if (codeOf(failure) !== "FAIRGATE_CONNECTION_LOST" || outcomeOf(failure) === "unknown") throw error;
    }
    if (!stored) throw connectionLost(file, "rolled-back");
  };
}
