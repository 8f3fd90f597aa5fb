/**
 * A handle's calls on their way to the scheduler and back, across the loss of a broker.
 *
 * Invariants:
 *  C1. Calls are sent in the order in which they were made, and resent in that order.
 *  C2. A call is resent only if it provably never ran: it never left, the broker said goodbye, or it
 *      stores nothing; or if its receipt will stop it from running twice. Otherwise it fails as "unknown".
 *  C3. The scheduler keeps the deadlines of the calls that it has. The alarm here is for calls that
 *      have no link, and for a broker that has frozen.
 *  C4. The link keeps the process alive only while there is a call or a transaction.
 */
import { onAbort } from "../../core/abort-watch.js";
import { Alarm, now } from "../../core/alarm.js";
import { refused } from "../../core/calls.js";
import type { Stats } from "../../core/database.js";
import { aborted, FairgateError, withOutcome } from "../../core/errors.js";
import type { CallSettings } from "../../core/options.js";
import { WaitStats } from "../../queue/wait-stats.js";
import { toError } from "../protocol/failures.js";
import {
  bodyOf,
  Flag,
  type Frame,
  isUpkeep,
  maxQueuedBytes,
  receiptLifeMs,
  ReplyFlag,
  replyUnitsPerMs,
  Type,
} from "../protocol/frames.js";
import type { WireFailure, WireStatement } from "../protocol/messages.js";
import { type Call, connectionLost, fail, type Hold, inDoubt, isStep } from "./call.js";
import type { Link, LinkListener } from "./link.js";
import { type Request, requestOf, type Shape } from "./requests.js";
import type { Route } from "./route.js";

const probeEveryMs = 1000;
/** A broker that leaves this many probes in a row unanswered, past a call's deadline, is given up. */
const maxSilentProbes = 5;

export class Channel implements LinkListener {
  /** The transaction that was granted last. */
  #hold: Hold | undefined;
  readonly #route: Route;
  readonly #maxWaiting: number;
  readonly #calls = new Map<number, Call>();
  readonly #stats = new WaitStats();
  readonly #alarm = new Alarm(() => {
    this.#checkDeadlines();
  });
  #link: Link | undefined;
  #connecting: Promise<void> | undefined;
  #lastId = 0;
  #bytes = 0;
  #silentProbes = 0;
  #onQuiet: (() => void) | undefined;

  constructor(route: Route, maxWaiting: number) {
    this.#route = route;
    this.#maxWaiting = maxWaiting;
  }

  get link(): Link | undefined {
    return this.#link;
  }

  connect(): Promise<void> {
    return (this.#connecting ??= this.#route.connect(this).then(
      (link) => {
        this.#connecting = undefined;
        this.#link = link;
        this.#silentProbes = 0;
        for (const call of this.#calls.values()) {
          if (call.wait > 0) call.wait = Math.max(Math.ceil(call.deadline - now()), 1);
          if (call.doubted) this.#sendInDoubt(link, call);
          else call.sequence = link.send(call, call.json, false);
        }
        link.keepAlive(this.#calls.size > 0);
      },
      (error: unknown) => {
        this.#connecting = undefined;
        for (const call of this.#calls.values()) this.#fail(call, withOutcome(error as Error, "not-started"));
        throw error;
      },
    ));
  }

  request<T>({
    type,
    flags,
    json,
    waitMs,
    runMs,
    signal,
    decode,
    hold,
    doubted = false,
  }: Request<T>): Promise<T> {
    this.#link?.shortcut?.handOver();
    const calls = this.#calls;
    if (!hold && (calls.size > this.#maxWaiting || this.#bytes + json.length > maxQueuedBytes))
      throw this.#full();
    return new Promise((resolve) => {
      const id = hold ? hold.id : (this.#lastId = (this.#lastId % 2 ** 30) + 1);
      const deadline = waitMs > 0 ? now() + waitMs : Infinity;
      const call: Call = {
        type,
        flags,
        id,
        wait: waitMs,
        run: runMs,
        json,
        deadline,
        signal,
        decode,
        resolve: resolve as Call["resolve"],
        sequence: 0,
        unwatch: undefined,
        resendUntil: flags & Flag.receipt ? Date.now() + receiptLifeMs / 2 : 0,
        doubted,
      };
      calls.set(id, call);
      this.#bytes += json.length;
      this.#alarm.ringBy(deadline);
      if (signal) {
        call.unwatch = onAbort(signal, () => {
          if (call.sequence === 0) {
            this.#fail(call, aborted(signal));
            return;
          }
          this.#cancel(id);
          // Its answer is due now, so a broker that gives none is found to be frozen.
          call.deadline = Math.min(call.deadline, now());
          this.#alarm.ringBy(call.deadline + probeEveryMs);
        });
      }
      const link = this.#link;
      if (!link) {
        // Its calls get the error.
        if (!this.#connecting) this.connect().catch(() => undefined);
        return;
      }
      if (calls.size === 1) link.keepAlive(true);
      call.sequence = link.send(call, json, calls.size === 1);
    });
  }

  /** Undefined unless the link has a shortcut, and the handle nothing else under way. */
  loneWrite<T>(
    statement: WireStatement,
    flags: number,
    shape: Shape<T>,
    call: CallSettings,
  ): Promise<T> | undefined {
    const shortcut = this.#link?.shortcut;
    if (!shortcut?.suits(call.acquireTimeoutMs) || call.signal || this.#calls.size > 0 || this.#holding)
      return undefined;
    return new Promise((resolve) => {
      shortcut.start({
        statement,
        flags,
        runMs: call.statementTimeoutMs,
        succeed: (result, waitMs, holdMs) => {
          this.#stats.served(waitMs, holdMs, now());
          resolve(shape.decode([result]));
        },
        fail: (error, waitMs, holdMs) => {
          this.#stats.served(waitMs, holdMs, now());
          fail({ resolve: resolve as Call["resolve"] }, error);
        },
        goTheLongWay: () => {
          try {
            resolve(this.request(requestOf(Type.write, flags, [statement], call, shape.decode)));
          } catch (error) {
            resolve(refused(error));
          }
        },
      });
    });
  }

  /** Rolls a transaction back, even in the middle of a step. */
  abandon(hold: Hold, why: Error): void {
    hold.ended = why;
    this.#cancel(hold.id);
    this.#rest();
  }

  onFrame(frame: Frame): void {
    this.#silentProbes = 0;
    const { id, flags } = frame;
    const call = this.#calls.get(id);
    const body = bodyOf(frame);
    const error = frame.type === Type.failed ? toError(body as WireFailure) : undefined;
    if (flags & ReplyFlag.holding) {
      if (this.#hold?.id !== id) this.#hold = { id, ended: undefined };
    } else if (this.#hold?.id === id) this.#endHold(error ?? "finished");
    if (flags & ReplyFlag.acquired)
      this.#stats.served(frame.wait / replyUnitsPerMs, frame.run / replyUnitsPerMs, now());
    else if (flags & ReplyFlag.timedOut) this.#stats.timedOut(frame.wait / replyUnitsPerMs, now());

    if (!call) this.#rest();
    else if (error) {
      if (call.signal?.aborted && (body as WireFailure).code === "FAIRGATE_ABORTED")
        error.cause = call.signal.reason;
      if (flags & ReplyFlag.receipt) call.doubted = false;
      this.#fail(call, error);
    } else {
      this.#forget(call);
      call.resolve(call.decode((call.type === Type.begin ? this.#hold : body) as never));
    }
  }

  onEnd(goodbye: boolean): void {
    const { file } = this.#route;
    const delivered = goodbye ? 0 : (this.#link?.delivered ?? 0);
    this.#link = undefined;
    this.#endHold(connectionLost(file, "rolled-back"));
    const begins: Call[] = [];
    for (const call of this.#calls.values()) {
      const mayHaveRun = call.sequence > 0 && call.sequence <= delivered;
      call.sequence = 0;
      call.doubted ||= mayHaveRun && call.type !== Type.begin && !isUpkeep(call) && !isStep(call);
      // A begin may have been turned away unheard. It must not follow a later write that has no receipt to show it (C1).
      if (call.doubted && call.resendUntil === 0)
        for (const begin of begins.splice(0)) this.#fail(begin, connectionLost(file, "rolled-back"));
      if (isStep(call))
        this.#fail(
          call,
          connectionLost(file, mayHaveRun && call.json === '"commit"' ? "unknown" : "rolled-back"),
        );
      else if (call.type === Type.detach) this.#fail(call, connectionLost(file, "not-started"));
      else if (call.doubted && call.resendUntil === 0) this.#fail(call, connectionLost(file, "unknown"));
      else if (call.signal?.aborted) this.#fail(call, aborted(call.signal));
      else {
        if (call.type === Type.begin) begins.push(call);
        this.#alarm.ringBy(call.deadline);
      }
    }
    // An idle handle waits for its next call: `fairgate stop` would be of no use otherwise.
    if (this.#calls.size > 0) this.connect().catch(() => undefined);
    else this.#rest();
  }

  stats(): Stats {
    const inUse = this.#holding ? 1 : 0;
    const waiting =
      Number(this.#link?.shortcut?.pending ?? 0) +
      this.#calls.size -
      (this.#hold && this.#calls.has(this.#hold.id) ? 1 : 0);
    return this.#stats.read({ limit: 1, inUse, idle: 1 - inUse, waiting }, now());
  }

  /** Resolves when there is no call and no transaction. */
  async quiet(): Promise<void> {
    this.#link?.shortcut?.handOver();
    if (this.#calls.size > 0 || this.#holding)
      await new Promise<void>((resolve) => (this.#onQuiet = resolve));
    await this.#connecting?.catch(() => undefined);
  }

  close(): void {
    this.#alarm.clear();
    this.#link?.close();
    this.#link = undefined;
  }

  get #holding(): boolean {
    return this.#hold !== undefined && this.#hold.ended === undefined;
  }

  #endHold(why: Error | "finished"): void {
    const hold = this.#hold;
    if (!hold || hold.ended) return;
    hold.ended = why;
    if (why !== "finished" && !this.#calls.has(hold.id)) hold.onLost?.(why);
  }

  /** It may wait only as long as its receipt is sure to be there. After that it could run a second time. */
  #sendInDoubt(link: Link, call: Call): void {
    const leftMs = call.resendUntil - Date.now();
    if (leftMs <= 0) this.#fail(call, connectionLost(this.#route.file, "unknown"));
    else
      call.sequence = link.send({ ...call, wait: Math.min(call.wait || leftMs, leftMs) }, call.json, false);
  }

  /** Asks the scheduler to give up a call. Its answer says what came of that. */
  #cancel(id: number, atOnce = false): void {
    this.#link?.send({ type: Type.cancel, flags: 0, id, wait: 0, run: 0 }, "", atOnce);
  }

  #full(): FairgateError {
    const limit =
      this.#calls.size > this.#maxWaiting
        ? `maxWaiting is ${String(this.#maxWaiting)}`
        : `the limit is ${String(maxQueuedBytes / 2 ** 20)} MiB`;
    return new FairgateError(
      "FAIRGATE_QUEUE_FULL",
      `This handle has ${String(this.#calls.size)} calls to ${this.#route.file} unanswered, and ${limit}. Await writes before making more.`,
    );
  }

  #fail(call: Call, error: Error): void {
    this.#forget(call);
    fail(call, call.doubted ? inDoubt(error) : error);
  }

  #forget(call: Call): void {
    this.#calls.delete(call.id);
    this.#bytes -= call.json.length;
    call.unwatch?.();
    this.#rest();
  }

  #rest(): void {
    if (this.#calls.size > 0 || this.#holding) return;
    this.#link?.keepAlive(false);
    this.#onQuiet?.();
  }

  #checkDeadlines(): void {
    const time = now();
    let overdue = false;
    let next = Infinity;
    for (const call of this.#calls.values()) {
      if (call.deadline > time) next = Math.min(next, call.deadline);
      else if (call.sequence > 0) overdue = true;
      else {
        this.#stats.timedOut(call.wait, time);
        const message = `The broker of ${this.#route.file} did not answer before the call's deadline. Its log is in the gate folder.`;
        this.#fail(call, new FairgateError("FAIRGATE_ACQUIRE_TIMEOUT", message));
      }
    }
    const link = this.#link;
    if (!link) this.#alarm.ringBy(Math.max(next, time + 10));
    else if (!overdue || this.#route.mode !== "gate") this.#alarm.ringBy(Math.max(next, time + probeEveryMs));
    else if (this.#silentProbes++ < maxSilentProbes) {
      link.send({ type: Type.ping, flags: 0, id: 0, wait: 0, run: 0 }, "", true);
      this.#alarm.ringBy(time + probeEveryMs);
    } else {
      // A broker that thaws may read these calls before it sees the hang-up, and must not run them then.
      for (const id of this.#calls.keys()) this.#cancel(id, true);
      link.close();
      this.onEnd(false);
      this.#alarm.ringBy(next);
    }
  }
}
