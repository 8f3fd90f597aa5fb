import { checkWork, refused, runUntilAborted } from "../../core/calls.js";
import type { CallOptions, Transaction } from "../../core/database.js";
import { aborted, FairgateError } from "../../core/errors.js";
import { Level } from "../../core/nesting.js";
import { type CallSettings, callSettings } from "../../core/options.js";
import { Flag, Type } from "../transport/frames.js";
import type { Control, IdempotencyKey, WireStatement } from "../transport/messages.js";
import type { OpenTransaction } from "./call.js";
import type { Channel } from "./channel.js";
import { type Request, requestOf, type Shape, unchanged } from "./requests.js";
import { Statements } from "./statements.js";

type Work<T> = (tx: Transaction) => T | Promise<T>;
/** Follows a COMMIT, and resolves if the transaction was stored, even if the answer was lost. */
type Recovery = (commit: Promise<void>) => Promise<void>;

/** What all the levels of one transaction share. */
class Session {
  readonly settings: CallSettings;
  readonly #channel: Channel;
  readonly #transaction: OpenTransaction;

  constructor(channel: Channel, transaction: OpenTransaction, settings: CallSettings) {
    this.#channel = channel;
    this.#transaction = transaction;
    this.settings = { ...settings, signal: undefined };
  }

  /** Once the transaction has been rolled back, every step fails for the same reason. */
  async send<T>(request: Request<T>): Promise<T> {
    const { ended } = this.#transaction;
    if (ended)
      throw ended instanceof Error
        ? ended
        : new FairgateError("FAIRGATE_CLOSED", "This transaction has ended.");
    if (request.signal?.aborted) throw aborted(request.signal);
    return await this.#channel.request({ ...request, transaction: this.#transaction });
  }

  control(verb: Control): Promise<void> {
    return this.send(requestOf(Type.control, 0, verb, this.settings, () => undefined));
  }

  /** Runs `work`, then keeps or undoes what it did. */
  async settle<T>(work: () => Promise<T>, keep: Control, undo: Control, recover?: Recovery): Promise<T> {
    let result: T;
    try {
      result = await work();
    } catch (error) {
      // This fails only if the transaction is gone, which has undone the work as well.
      await this.control(undo).catch(() => undefined);
      throw error;
    }
    const kept = this.control(keep);
    await (recover?.(kept) ?? kept);
    return result;
  }

  /** No commit can follow this. */
  abort(error: Error): void {
    if (!this.#transaction.ended) this.#channel.abandon(this.#transaction, error);
  }
}

export class SqliteTransaction extends Statements implements Transaction {
  readonly #session: Session;
  readonly #level: Level;

  constructor(session: Session, level: Level) {
    super();
    this.#session = session;
    this.#level = level;
  }

  transaction<T>(work: Work<T>): Promise<T> {
    const session = this.#session;
    try {
      checkWork(work);
      return this.#level.enqueue(async (level) => {
        await session.control("savepoint");
        return session.settle(
          () => level.nest((inner) => work(new SqliteTransaction(session, inner))),
          "release",
          "undo",
        );
      });
    } catch (error) {
      return refused(error);
    }
  }

  submit<T>(statements: WireStatement[], shape: Shape<T>, options: CallOptions | undefined): Promise<T> {
    const request = requestOf(
      Type.step,
      shape.flag,
      statements,
      callSettings(this.#session.settings, options),
      shape.decode,
    );
    return this.#level.enqueue(() => this.#session.send(request));
  }
}

/** Queues for the connection at once, in order with the handle's other writes. May throw. */
export function transact<T>(
  channel: Channel,
  holds: unknown,
  flags: number,
  settings: CallSettings,
  work: (tx: SqliteTransaction) => T | Promise<T>,
  once?: { idempotencyKey: IdempotencyKey; recover: Recovery },
): Promise<T> {
  const begin = once
    ? requestOf(
        Type.begin,
        flags | Flag.receipt,
        [null, ...once.idempotencyKey],
        settings,
        unchanged<OpenTransaction>,
      )
    : requestOf(Type.begin, flags, undefined, settings, unchanged<OpenTransaction>);
  return channel.request(begin).then((transaction) => {
    const session = new Session(channel, transaction, settings);
    const level = new Level();
    const run = (): Promise<T> => level.span(holds, () => work(new SqliteTransaction(session, level)));
    const { signal } = settings;
    const abort = (error: Error): void => {
      session.abort(error);
    };
    const watch = (letGo: (why: Error) => void): void => {
      transaction.onLost = letGo;
      // The news of its end may have come together with its grant.
      if (transaction.ended instanceof Error) letGo(transaction.ended);
    };
    const whileHeld = (): Promise<T> => runUntilAborted(signal, run, abort, watch);
    return session.settle(whileHeld, "commit", "rollback", once?.recover);
  });
}
