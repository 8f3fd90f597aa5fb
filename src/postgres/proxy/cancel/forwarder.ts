import { now } from "../../../core/alarm.js";
import { type Address, longestWaitMs, sendCancel } from "../../wire/dial.js";

const maxWaiting = 1000;

/** Passes requests to cancel on to another proxy, a limited number at a time and in order. */
export class Forwarder {
  active = 0;
  readonly #waiting: (() => void)[] = [];

  get waiting(): number {
    return this.#waiting.length;
  }

  /** `limitMs` covers the wait too: those ahead came earlier, so they end earlier. */
  async send(address: Address, key: string, size: number, limitMs: number): Promise<void> {
    const deadline = now() + (limitMs || longestWaitMs);
    if (this.active < size) this.active++;
    else if (this.waiting >= maxWaiting) throw new Error(`${maxWaiting} are waiting already`);
    else await new Promise<void>((resolve) => this.#waiting.push(resolve));
    try {
      await sendCancel(address, key, Math.max(deadline - now(), 1));
    } finally {
      const next = this.#waiting.shift();
      if (next) next();
      else this.active--;
    }
  }
}
