/**
 * The scheduler keeps the deadlines of the calls that it has. These are for the rest (C3): calls that have no link,
 * and those of a broker that has frozen.
 */
import { Alarm, now } from "../../core/alarm.js";
import { Type } from "../transport/frames.js";
import type { Link } from "../transport/link.js";
import type { Call } from "./call.js";

const probeEveryMs = 1000;
/** A broker that leaves this many probes in a row unanswered, past a call's deadline, is given up. */
const maxSilentProbes = 5;

interface Owner {
  link(): Link | undefined;
  hasBroker(): boolean;
  /** The call was never sent. */
  onTimeout(call: Call, time: number): void;
  onFrozen(): void;
}

export class Deadlines {
  readonly #calls: ReadonlyMap<number, Call>;
  readonly #owner: Owner;
  readonly #alarm = new Alarm(() => {
    this.#check();
  });
  #silentProbes = 0;

  constructor(calls: ReadonlyMap<number, Call>, owner: Owner) {
    this.#calls = calls;
    this.#owner = owner;
  }

  checkBy(time: number): void {
    this.#alarm.ringBy(time);
  }

  /** The call has been cancelled, so a broker that gives no answer now is frozen. */
  expectAnswer(call: Call): void {
    call.deadline = Math.min(call.deadline, now());
    this.#alarm.ringBy(call.deadline + probeEveryMs);
  }

  heard(): void {
    this.#silentProbes = 0;
  }

  clear(): void {
    this.#alarm.clear();
  }

  #check(): void {
    const time = now();
    let overdue = false;
    let next = Infinity;
    for (const call of this.#calls.values()) {
      if (call.deadline > time) next = Math.min(next, call.deadline);
      else if (call.sequence > 0) overdue = true;
      else this.#owner.onTimeout(call, time);
    }
    const link = this.#owner.link();
    if (!link) this.#alarm.ringBy(Math.max(next, time + 10));
    else if (!overdue || !this.#owner.hasBroker()) this.#alarm.ringBy(Math.max(next, time + probeEveryMs));
    else if (this.#silentProbes++ < maxSilentProbes) {
      link.send({ type: Type.ping, flags: 0, id: 0, wait: 0, run: 0 }, "", true);
      this.#alarm.ringBy(time + probeEveryMs);
    } else {
      this.#owner.onFrozen();
      this.#alarm.ringBy(next);
    }
  }
}
