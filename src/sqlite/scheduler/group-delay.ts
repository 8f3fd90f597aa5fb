/**
 * When the next group may start.
 *
 * On a fast disk a commit ends before more than a write or two have arrived, and then commits, not writes,
 * use up the processors. So while commits follow each other closely, a write from a client that is in no
 * hurry waits a moment for others. A client that writes back to back never waits, nor does a write on a quiet file.
 */
import { Type } from "../transport/frames.js";
import type { Request } from "./entry.js";

/** Nothing waits longer than this after the start of the previous group. */
export const maxGatherMs = 3;
/** A write waits for at most this share of the time since its client's last answer, and of its own timeout. */
const shareOfPause = 0.2;

export class GroupDelay {
  #nextAt = 0;

  get nextAt(): number {
    return this.#nextAt;
  }

  arrived({ client, frame }: Pick<Request, "client" | "frame">, now: number): void {
    const pauseMs =
      frame.type === Type.write && client.entries.size === 0 ? now - (client.answeredAt ?? now) : 0;
    const delayMs = Math.min(pauseMs, frame.wait || Infinity) * shareOfPause;
    // No timer is finer than a millisecond.
    this.#nextAt = Math.min(this.#nextAt, delayMs < 1 ? now : now + delayMs);
  }

  started(now: number): void {
    this.#nextAt = now + maxGatherMs;
  }

  /** Some of what waits has been passed over already. */
  skip(): void {
    this.#nextAt = 0;
  }
}
