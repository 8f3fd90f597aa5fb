import { checkWork, refused } from "../../core/calls.js";
import type {
  CallOptions,
  ConcurrentTransaction,
  Database,
  Migration,
  Stats,
  Transaction,
} from "../../core/database.js";
import { FairgateError, withOutcome } from "../../core/errors.js";
import { checkMigrations } from "../../core/migrations.js";
import { type CallSettings, callSettings } from "../../core/options.js";
import { callerHolds } from "../../core/transaction-scope.js";
import type { PooledConnection } from "../connection.js";
import { closed } from "../failures.js";
import { Lease } from "../lease.js";
import type { PoolCore } from "../pool-core.js";
import { Origin } from "../origin.js";
import type { Settings } from "../settings.js";
import { runConcurrent } from "./concurrent.js";
import type { Dialect } from "./dialect.js";
import { runScript } from "./script.js";
import { Session } from "./session.js";
import { type Job, Statements } from "./statements.js";
import { PooledTransaction, transact } from "./transaction.js";

/** A handle on a server's database. Each call borrows a connection from the handle's own pool. */
export class PooledDatabase<C extends PooledConnection> extends Statements implements Database {
  readonly mode: Dialect["mode"];
  readonly #core: PoolCore<C>;
  readonly #settings: Settings;
  /** The sessions that are running a function of the application's, and how many of its calls wait in the queue. */
  readonly #transactions = new Map<Session, { waiting: number }>();
  #calls = 0;
  #lastCallEnded: (() => void) | undefined;
  #closed: Promise<void> | undefined;

  constructor(core: PoolCore<C>, settings: Settings, dialect: Dialect) {
    super("alone", dialect);
    this.mode = dialect.mode;
    this.#core = core;
    this.#settings = settings;
  }

  /* eslint-disable @typescript-eslint/unbound-method -- The methods only mark a frame. */
  transaction<T>(work: (tx: Transaction) => T | Promise<T>, options?: CallOptions): Promise<T> {
    return this.#hosting(work, options, new Origin(PooledDatabase.prototype.transaction), (session, call) =>
      transact(session, this.dialect.plain, call, (level) => work(new PooledTransaction(session, level))),
    );
  }

  concurrent<T>(work: (tx: ConcurrentTransaction) => T | Promise<T>, options?: CallOptions): Promise<T> {
    return this.#hosting(work, options, new Origin(PooledDatabase.prototype.concurrent), (session, call) =>
      runConcurrent(session, call, work),
    );
  }
  /* eslint-enable @typescript-eslint/unbound-method */

  migrate(migrations: readonly Migration[], options?: CallOptions): Promise<string[]> {
    return this.#script(() => checkMigrations(migrations), options, this.dialect.migrate.bind(this.dialect));
  }

  exec(script: string, options?: CallOptions): Promise<void> {
    return this.#script(() => this.dialect.scriptSteps(script), options, runScript);
  }

  stats(): Stats {
    return this.#core.stats();
  }

  close(): Promise<void> {
    if (this.#heldByCaller().length > 0)
      return refused(this.#selfDeadlock("would wait for it to end. Close the handle after it"));
    return (this.#closed ??= this.#close());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  protected submit<T>(options: CallOptions | undefined, job: Job<T>): Promise<T> {
    return this.#call(callSettings(this.#settings.leaseTimeouts, options), undefined, job);
  }

  #script<B, T>(
    check: () => B,
    options: CallOptions | undefined,
    run: (session: Session, call: CallSettings, body: B) => Promise<T>,
  ): Promise<T> {
    try {
      const body = check();
      const call = callSettings({ ...this.#settings.leaseTimeouts, statementTimeoutMs: 0 }, options);
      return this.#call(call, undefined, (session) => run(session, call, body));
    } catch (error) {
      return refused(error);
    }
  }

  #hosting<T>(work: unknown, options: CallOptions | undefined, origin: Origin, job: Job<T>): Promise<T> {
    try {
      checkWork(work);
      return this.#call(callSettings(this.#settings.leaseTimeouts, options), origin, job);
    } catch (error) {
      return refused(error);
    }
  }

  /** A call has an `origin` if it runs a function of the application's. */
  async #call<T>(call: CallSettings, origin: Origin | undefined, job: Job<T>): Promise<T> {
    if (this.#closed) throw closed(`This handle on ${this.#settings.target} is closed.`);
    this.#calls++;
    let session: Session | undefined;
    try {
      const own = this.#heldByCaller();
      const answer = await (own.length === 0
        ? ask(this.#core, call, origin)
        : this.#askWithin(own, call, origin));
      session = new Session(leaseOf(answer), this.dialect);
      if (origin) this.#transactions.set(session, { waiting: 0 });
      return await job(session, call);
    } finally {
      if (origin && session) this.#transactions.delete(session);
      session?.end();
      if (--this.#calls === 0) this.#lastCallEnded?.();
    }
  }

  async #askWithin(
    own: readonly { waiting: number }[],
    call: CallSettings,
    origin: Origin | undefined,
  ): Promise<Lease<C> | Error> {
    for (const transaction of own) transaction.waiting++;
    try {
      this.#refuseDeadlock();
      return await ask(this.#core, call, origin);
    } finally {
      for (const transaction of own) transaction.waiting--;
    }
  }

  #heldByCaller(): { waiting: number }[] {
    const own = [];
    for (const [session, transaction] of this.#transactions) if (callerHolds(session)) own.push(transaction);
    return own;
  }

  #refuseDeadlock(): void {
    const { max } = this.#settings;
    const stuck = [...this.#transactions].filter(
      ([session, { waiting }]) => waiting > 0 && session.holdsConnection,
    );
    if (stuck.length < max) return;
    throw this.#selfDeadlock(
      `needs a second connection, but all ${max} are held by transactions that wait for one: a nested acquire. ` +
        "Use the transaction's own tx in place of db",
    );
  }

  #selfDeadlock(rest: string): FairgateError {
    const message = `This call is inside a transaction on ${this.#settings.target}, and ${rest}.`;
    return new FairgateError("FAIRGATE_SELF_DEADLOCK", message);
  }

  async #close(): Promise<void> {
    // Calls with no deadline would wait for ever for a server that never comes back.
    const timer = setInterval(() => {
      this.#core.refuseIfDown();
    }, this.#settings.loginTimeoutMs);
    if (this.#calls > 0) await new Promise<void>((resolve) => (this.#lastCallEnded = resolve));
    clearInterval(timer);
    await this.#core.end();
  }
}

export function ask<C extends PooledConnection>(
  core: PoolCore<C>,
  call: CallSettings,
  origin?: Origin,
): Promise<Lease<C> | Error> {
  // A transaction that is never ended meets its idle timeout, so there are no leaks to report.
  const leaseTimeouts = { ...call, leakAfterMs: 0 };
  return new Promise((answer) => {
    core.acquire({ leaseTimeouts, origin, answer });
  });
}

/** Call it after the wait, so that a refusal's stack leads to the code that awaited. */
export function leaseOf<C extends PooledConnection>(result: Lease<C> | Error): Lease<C> {
  if (result instanceof Lease) return result;
  Error.captureStackTrace(result);
  throw withOutcome(result, "not-started");
}
