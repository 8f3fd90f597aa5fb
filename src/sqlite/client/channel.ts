/**
 * A handle's calls on their way to the scheduler and back, across the loss of a broker.
 *
 * Invariants:
 *  C1. Calls are sent in the order in which they were made, and resent in that order.
 *  C2. A call is resent only where that cannot store it twice (`resend.ts`).
 *  C3. Every call ends by its deadline, even if the broker freezes (`deadlines.ts`).
 *  C4. The link keeps the process alive only while there is a call or a transaction.
 */
import { onAbort } from "../../core/abort-watch.js";
import { now } from "../../core/alarm.js";
import { refused } from "../../core/calls.js";
import type { Stats } from "../../core/database.js";
import { aborted, FairgateError, withOutcome } from "../../core/errors.js";
import type { CallSettings } from "../../core/options.js";
import { WaitStats } from "../../queue/wait-stats.js";
import { toError } from "../transport/failures.js";
import {
  bodyOf,
  Flag,
  type Frame,
  maxQueuedBytes,
  receiptLifeMs,
  ReplyFlag,
  replyUnitsPerMs,
  Type,
} from "../transport/frames.js";
import type { WireFailure, WireStatement } from "../transport/messages.js";
import { type Call, connectionLost, fail, type OpenTransaction, withUnknownOutcome } from "./call.js";
import type { LinkListener } from "../transport/link.js";
import type { HandleLink } from "./handle-link.js";
import { Deadlines } from "./deadlines.js";
import { failUnrepeatable, resend } from "./resend.js";
import { type Request, requestOf, type Shape } from "./requests.js";
import type { Connector } from "./connector.js";

export class Channel implements LinkListener {
  /** The transaction that was granted last. */
  #transaction: OpenTransaction | undefined;
  readonly #connector: Connector;
  readonly #maxWaiting: number;
  readonly #calls = new Map<number, Call>();
  readonly #stats = new WaitStats();
  readonly #deadlines = new Deadlines(this.#calls, {
    link: () => this.#link,
    hasBroker: () => this.#connector.mode === "gate",
    onTimeout: (call, time) => {
      this.#timeOut(call, time);
    },
    onFrozen: () => {
      this.#leaveFrozenBroker();
    },
  });
  #link: HandleLink | undefined;
  #connecting: Promise<void> | undefined;
  #lastId = 0;
  #bytes = 0;
  #onQuiet: (() => void) | undefined;

  constructor(connector: Connector, maxWaiting: number) {
    this.#connector = connector;
    this.#maxWaiting = maxWaiting;
  }

  get link(): HandleLink | undefined {
    return this.#link;
  }

  connect(): Promise<void> {
    return (this.#connecting ??= this.#connector.connect(this).then(
      (link) => {
        this.#connecting = undefined;
        this.#link = link;
        this.#deadlines.heard();
        for (const call of this.#calls.values()) {
          if (!resend(link, call)) this.#fail(call, connectionLost(this.#connector.file, "unknown"));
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
    transaction,
    inDoubt = false,
  }: Request<T>): Promise<T> {
    this.#link?.fastPath?.handOver();
    const calls = this.#calls;
    if (!transaction && (calls.size > this.#maxWaiting || this.#bytes + json.length > maxQueuedBytes))
      throw this.#full();
    return new Promise((resolve) => {
      const id = transaction ? transaction.id : (this.#lastId = (this.#lastId % 2 ** 30) + 1);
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
        inDoubt,
      };
      calls.set(id, call);
      this.#bytes += json.length;
      this.#deadlines.checkBy(deadline);
      if (signal) {
        call.unwatch = onAbort(signal, () => {
          if (call.sequence === 0) {
            this.#fail(call, aborted(signal));
            return;
          }
          this.#cancel(id);
          this.#deadlines.expectAnswer(call);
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

  /** Undefined unless the link has a fast path, and the handle nothing else under way. */
  loneWrite<T>(
    statement: WireStatement,
    flags: number,
    shape: Shape<T>,
    call: CallSettings,
  ): Promise<T> | undefined {
    const fastPath = this.#link?.fastPath;
    if (!fastPath?.suits(call.acquireTimeoutMs) || call.signal || this.#calls.size > 0 || this.#inTransaction)
      return undefined;
    return new Promise((resolve) => {
      fastPath.start({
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
        useScheduler: () => {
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
  abandon(transaction: OpenTransaction, why: Error): void {
    transaction.ended = why;
    this.#cancel(transaction.id);
    this.#checkQuiet();
  }

  onFrame(frame: Frame): void {
    this.#deadlines.heard();
    const { id, flags } = frame;
    const call = this.#calls.get(id);
    const body = bodyOf(frame);
    const error = frame.type === Type.failed ? toError(body as WireFailure) : undefined;
    if (flags & ReplyFlag.holding) {
      if (this.#transaction?.id !== id) this.#transaction = { id, ended: undefined };
    } else if (this.#transaction?.id === id) this.#endTransaction(error ?? "finished");
    if (flags & ReplyFlag.acquired)
      this.#stats.served(frame.wait / replyUnitsPerMs, frame.run / replyUnitsPerMs, now());
    else if (flags & ReplyFlag.timedOut) this.#stats.timedOut(frame.wait / replyUnitsPerMs, now());

    if (!call) this.#checkQuiet();
    else if (error) {
      if (call.signal?.aborted && (body as WireFailure).code === "FAIRGATE_ABORTED")
        error.cause = call.signal.reason;
      if (flags & ReplyFlag.receipt) call.inDoubt = false;
      this.#fail(call, error);
    } else {
      this.#forget(call);
      call.resolve(call.decode((call.type === Type.begin ? this.#transaction : body) as never));
    }
  }

  onEnd(goodbye: boolean): void {
    const { file } = this.#connector;
    const delivered = goodbye ? 0 : (this.#link?.delivered ?? 0);
    this.#link = undefined;
    this.#endTransaction(connectionLost(file, "rolled-back"));
    failUnrepeatable(this.#calls.values(), delivered, file, (call, error) => {
      this.#fail(call, error);
    });
    for (const call of this.#calls.values()) this.#deadlines.checkBy(call.deadline);
    // An idle handle waits for its next call: `fairgate stop` would be of no use otherwise.
    if (this.#calls.size > 0) this.connect().catch(() => undefined);
    else this.#checkQuiet();
  }

  stats(): Stats {
    const inUse = this.#inTransaction ? 1 : 0;
    const waiting =
      Number(this.#link?.fastPath?.pending ?? 0) +
      this.#calls.size -
      (this.#transaction && this.#calls.has(this.#transaction.id) ? 1 : 0);
    return this.#stats.read({ limit: 1, inUse, idle: 1 - inUse, waiting }, now());
  }

  /** Resolves when there is no call and no transaction. */
  async quiet(): Promise<void> {
    this.#link?.fastPath?.handOver();
    if (this.#calls.size > 0 || this.#inTransaction)
      await new Promise<void>((resolve) => (this.#onQuiet = resolve));
    await this.#connecting?.catch(() => undefined);
  }

  close(): void {
    this.#deadlines.clear();
    this.#link?.close();
    this.#link = undefined;
  }

  get #inTransaction(): boolean {
    return this.#transaction !== undefined && this.#transaction.ended === undefined;
  }

  #endTransaction(why: Error | "finished"): void {
    const transaction = this.#transaction;
    if (!transaction || transaction.ended) return;
    transaction.ended = why;
    if (why !== "finished" && !this.#calls.has(transaction.id)) transaction.onLost?.(why);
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
      `This handle has ${String(this.#calls.size)} calls to ${this.#connector.file} unanswered, and ${limit}. Await writes before making more.`,
    );
  }

  #fail(call: Call, error: Error): void {
    this.#forget(call);
    fail(call, call.inDoubt ? withUnknownOutcome(error) : error);
  }

  #forget(call: Call): void {
    this.#calls.delete(call.id);
    this.#bytes -= call.json.length;
    call.unwatch?.();
    this.#checkQuiet();
  }

  #checkQuiet(): void {
    if (this.#calls.size > 0 || this.#inTransaction) return;
    this.#link?.keepAlive(false);
    this.#onQuiet?.();
  }

  #timeOut(call: Call, time: number): void {
    this.#stats.timedOut(call.wait, time);
    const message = `The broker of ${this.#connector.file} did not answer before the call's deadline. Its log is in the gate folder.`;
    this.#fail(call, new FairgateError("FAIRGATE_ACQUIRE_TIMEOUT", message));
  }

  /** A broker that thaws may read these calls before it sees the hang-up, and must not run them then. */
  #leaveFrozenBroker(): void {
    for (const id of this.#calls.keys()) this.#cancel(id, true);
    this.#link?.close();
    this.onEnd(false);
  }
}
