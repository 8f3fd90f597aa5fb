import { checkWork, refused, runUntilAborted } from "../../core/calls.js";
import type { CallOptions, Transaction } from "../../core/database.js";
import { Level } from "../../core/nesting.js";
import { type CallSettings, callSettings } from "../../core/options.js";
import type { TransactionSteps, Place, Step } from "./dialect.js";
import type { Session } from "./session.js";
import { type Job, Statements } from "./statements.js";

export class PooledTransaction extends Statements implements Transaction {
  readonly #session: Session;
  readonly #level: Level;

  constructor(session: Session, level: Level, place: Place = "transaction") {
    super(place, session.dialect);
    this.#session = session;
    this.#level = level;
  }

  transaction<T>(work: (tx: Transaction) => T | Promise<T>): Promise<T> {
    const session = this.#session;
    try {
      checkWork(work);
      return this.#level.enqueue((level) =>
        session.within(session.savepoint, session.settings, () =>
          level.nest((inner) => work(new PooledTransaction(session, inner))),
        ),
      );
    } catch (error) {
      return refused(error);
    }
  }

  protected submit<T>(options: CallOptions | undefined, job: Job<T>): Promise<T> {
    const call = callSettings(this.#session.settings, options);
    return this.#level.enqueue(() => job(this.#session, call));
  }
}

/** Runs the application's function in a transaction. */
export function transact<T>(
  session: Session,
  wrapper: TransactionSteps,
  call: CallSettings,
  work: (level: Level) => T | Promise<T>,
  deferred?: readonly Step[],
): Promise<T> {
  const level = new Level();
  const run = (): Promise<T> => level.span(session, () => work(level));
  const abort = (error: Error): void => {
    session.end(error);
  };
  const watch = session.watch.bind(session);
  return session.within(wrapper, call, () => runUntilAborted(call.signal, run, abort, watch), deferred);
}
