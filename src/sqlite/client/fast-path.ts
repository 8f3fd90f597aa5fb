/**
 * With `broker: false`, a handle's only write needs no scheduler. That matters in a crowd, where each process wakes for
 * one write with cold caches, and holds the turn while it runs. Whatever is unusual goes to the scheduler, from the same
 * place in the queue: a second call, a long wait, a lock that was taken outside the gate, a file that has moved.
 */
import { now } from "../../core/alarm.js";
import type { Engine } from "../engine/engine.js";
import type { LoneWrite } from "../engine/lone-write.js";
import { Turn } from "../native.js";
import type { WireResult } from "../transport/messages.js";

/** A sleep lasts a second at most, so a write whose timeout is above the sum needs no timer. */
const maxWaitMs = 1000;
const minTimeoutMs = 2500;
/** Writes that follow one another give the event loop a turn this often. */
const yieldEveryMs = 2;
const resolved = Promise.resolve();

export interface FastCall extends LoneWrite {
  succeed(result: WireResult, waitMs: number, holdMs: number): void;
  fail(error: Error, waitMs: number, holdMs: number): void;
  /** It has left no trace. */
  useScheduler(): void;
}

export interface FastPathOwner {
  readonly engine: Engine;
  readonly command: string;
  /** The one function that the connection's sleeps call. */
  readonly onWake: () => void;
  keepAlive(on: boolean): void;
  /** Its scheduler has nothing, not even a rollback, still to run. */
  isIdle(): boolean;
  /** Has its scheduler take over the place in the queue, or give that up. */
  advanceSoon(): void;
}

export class FastPath {
  /** When the call that is pending, or that is being handed over, was made. */
  since: number | undefined;
  readonly #owner: FastPathOwner;
  #call: FastCall | undefined;
  #waits = false;
  #yieldedAt = 0;

  constructor(owner: FastPathOwner) {
    this.#owner = owner;
  }

  get pending(): boolean {
    return this.#call !== undefined;
  }

  suits(acquireTimeoutMs: number): boolean {
    return (
      !this.#call && this.#owner.isIdle() && (acquireTimeoutMs === 0 || acquireTimeoutMs >= minTimeoutMs)
    );
  }

  /** It runs once the caller's own code has, so that writes which are not awaited share a commit. */
  start(call: FastCall): void {
    this.#call = call;
    this.since = now();
    if (this.since - this.#yieldedAt < yieldEveryMs) void resolved.then(this.#try);
    else setImmediate(this.wake);
  }

  readonly wake = (): void => {
    this.#yieldedAt = now();
    this.#try();
  };

  /** Sends the pending call, if there is one, to the scheduler. */
  handOver(): void {
    const call = this.#take();
    if (!call) return;
    call.useScheduler();
    this.#owner.advanceSoon();
    this.since = undefined;
  }

  readonly #try = (): void => {
    const call = this.#call;
    if (!call) return;
    const { engine, onWake } = this.#owner;
    const { member } = engine;
    const began = now();
    const waitMs = began - (this.since ?? began);
    const turn = member && waitMs < maxWaitMs ? member.native.take(member.place, 0) : undefined;
    if (turn === Turn.refused && member?.native.sleep(member.place, onWake)) {
      if (!this.#waits) this.#owner.keepAlive((this.#waits = true));
      return;
    }
    if (!member || !turn) {
      this.handOver();
      return;
    }
    let result: WireResult | Error | undefined;
    try {
      if (turn === Turn.inQueue)
        member.native.name(member.place, process.pid, this.#owner.command, call.statement[0], 0);
      result = engine.runLoneWrite(call);
    } catch (error) {
      result = error as Error;
    }
    if (!result) {
      if (turn === Turn.inQueue) member.native.stepBack(member.place);
      this.handOver();
      return;
    }
    this.#take();
    this.since = undefined;
    const holdMs = now() - began;
    if (turn === Turn.inQueue) {
      member.native.release(member.place);
      member.native.count(member.place, waitMs, holdMs);
    }
    engine.tidy();
    if (Array.isArray(result)) call.succeed(result, waitMs, holdMs);
    else call.fail(result, waitMs, holdMs);
  };

  #take(): FastCall | undefined {
    const call = this.#call;
    if (this.#waits) this.#owner.keepAlive((this.#waits = false));
    this.#call = undefined;
    return call;
  }
}
