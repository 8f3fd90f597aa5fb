import { Alarm, maxTimerMs, now } from "../../core/alarm.js";
import type { Connection } from "../driver.js";
import { Engine } from "../engine/engine.js";
import { type Report, unwatched } from "../engine/report.js";
import { encodeFrame, type Frame, frameAt, type Header, plainFrame, Type } from "../transport/frames.js";
import { queueTurns } from "../queue-turns.js";
import type { Client } from "../scheduler/entry.js";
import { Scheduler } from "../scheduler/scheduler.js";
import { noTurns, type Turns } from "../scheduler/turns.js";
import { helloFrom } from "../transport/broker-link.js";
import type { LinkListener } from "../transport/link.js";
import type { HandleLink } from "./handle-link.js";
import { FastPath } from "./fast-path.js";

/** The queue passes over a waiter that has not answered for 50 ms. */
const maxBusyPauseMs = 20;

export interface LocalOptions {
  readonly file: string;
  readonly fileId: string | null;
  readonly maxWaiting: number;
  /** It loads the extension, which gives it turns, the shared fsync and statement timeouts. */
  readonly takesTurns: boolean;
  /** Called at each use, by a handle that would rather have a broker. */
  readonly onUse: (() => void) | undefined;
}

/**
 * The broker's scheduler and engine, in this process, for this handle alone. Results and errors are the same as
 * through the broker. It never waits for a lock in SQLite: that would block the event loop, and perhaps the holder.
 */
export class LocalLink implements HandleLink {
  delivered = 0;
  readonly fastPath: FastPath | undefined;
  readonly #engine: Engine;
  readonly #scheduler: Scheduler;
  readonly #client: Client;
  readonly #onUse: (() => void) | undefined;
  readonly #keepAliveTimer = setInterval(() => undefined, maxTimerMs).unref();
  readonly #alarm = new Alarm(() => {
    this.#advance();
  });
  #listener: LinkListener | undefined;
  #answers: Buffer[] = [];
  /** What the scheduler has given it to run. */
  #job: readonly Frame[] | undefined;
  #mayTakeTurn = false;
  #advanceDue = false;
  #retiring = false;
  #busyPauseMs = 1;

  constructor({ file, fileId, maxWaiting, takesTurns, onUse }: LocalOptions, listener: LinkListener) {
    this.#listener = listener;
    this.#onUse = onUse;
    this.#engine = new Engine({ file, fileId, busyMs: 0, takesTurns, progress: unwatched });
    const runner = {
      run: (requests: readonly Frame[]) => void (this.#job = requests),
      pollProgress: () => undefined,
      stop: () => undefined,
    };
    // A call that comes from the fast path has been waiting already.
    const clock = (): number => this.fastPath?.since ?? now();
    this.#scheduler = new Scheduler(file, runner, clock, takesTurns ? this.#turns(file) : noTurns);
    this.#client = {
      ...helloFrom(true, maxWaiting),
      entries: new Map(),
      send: (frame) => this.#answers.push(frame),
    };
    if (!takesTurns || onUse) return;
    this.fastPath = new FastPath({
      engine: this.#engine,
      command: this.#client.command,
      onWake: this.#onWake,
      keepAlive: this.keepAlive.bind(this),
      isIdle: () => this.#scheduler.idle,
      advanceSoon: this.#advanceSoon.bind(this),
    });
  }

  send(header: Header, json: string): number {
    this.#scheduler.receive(this.#client, frameAt(encodeFrame(header, json), 0));
    this.#onUse?.();
    this.#advanceSoon();
    return ++this.delivered;
  }

  idleConnection(flags: number): Connection | undefined {
    return this.#engine.idleConnection(flags);
  }

  /** Finishes what it has, then says goodbye. */
  retire(): void {
    this.#retiring = true;
    this.#scheduler.close();
    this.#advance();
  }

  keepAlive(on: boolean): void {
    if (on) this.#keepAliveTimer.ref();
    else this.#keepAliveTimer.unref();
  }

  close(): void {
    this.#listener = undefined;
    clearInterval(this.#keepAliveTimer);
    this.#alarm.clear();
    this.#engine.run([frameAt(plainFrame(Type.detach), 0)]);
  }

  readonly #onWake = (): void => {
    if (this.fastPath?.pending) this.fastPath.wake();
    else this.#advance();
  };

  /** A turn is taken only when its job runs at once. Otherwise everybody would wait for this process's other work. */
  #turns(file: string): Turns {
    const turns = queueTurns(file, () => this.#engine.member, this.#onWake);
    return {
      ...turns,
      // With none, it keeps the place that it had in the fast path.
      ticket: () => (this.fastPath?.since === undefined ? turns.ticket() : 0),
      take: (ticket) => {
        if (this.#mayTakeTurn) return turns.take(ticket);
        turns.release();
        this.#advanceSoon();
        return false;
      },
    };
  }

  /** The rest of the program gets a look in between two jobs, and its writes join the same group. */
  #advanceSoon(): void {
    if (this.#advanceDue) return;
    this.#advanceDue = true;
    setImmediate(() => {
      this.#advanceDue = false;
      this.#advance();
    });
  }

  #advance(): void {
    const listener = this.#listener;
    if (!listener || this.fastPath?.pending) return;
    this.#mayTakeTurn = true;
    this.#scheduler.advance();
    this.#mayTakeTurn = false;
    if (this.#job) this.#run(this.#job);
    if (this.#job) this.#advanceSoon();
    this.#alarm.ringBy(this.#scheduler.wakeAt);
    for (const answer of this.#answers.splice(0)) listener.onFrame(frameAt(answer, 0));
    if (this.#retiring && this.#scheduler.idle) {
      this.close();
      listener.onEnd(true);
    }
  }

  #run(requests: readonly Frame[]): void {
    this.#job = undefined;
    const report = this.#engine.run(requests);
    this.#busyPauseMs = report.busy ? Math.min(this.#busyPauseMs * 1.5, maxBusyPauseMs) : 1;
    if (report.busy) {
      const { member } = this.#engine;
      // Nobody calls it when a lock that was taken outside the queue comes free.
      if (requests[0]?.type !== Type.attach) member?.native.stepBack(member.place);
      const retry = (): void => {
        if (this.#listener) this.#finish(report);
        this.#advance();
      };
      setTimeout(retry, this.#busyPauseMs * Math.random());
    } else {
      this.#finish(report);
      this.#engine.tidy();
    }
  }

  #finish(report: Report): void {
    const answers = report.answers.map((answer) => frameAt(answer, 0));
    this.#scheduler.finished(report, answers);
    if (report.moved) {
      this.#retiring = true;
      this.#scheduler.abandon();
    }
    // This gives up the turn, if the commit has not.
    if (!report.busy) this.#scheduler.advance();
  }
}
