import { mapBatch, refused } from "../../core/calls.js";
import type {
  BatchResult,
  BatchStatement,
  CallOptions,
  Params,
  Queryable,
  Row,
  RunResult,
} from "../../core/database.js";
import type { CallSettings } from "../../core/options.js";
import type { Dialect, Place } from "./dialect.js";
import type { Session } from "./session.js";

export type Job<T> = (session: Session, call: CallSettings) => Promise<T>;

/** The four calls that a database and a transaction share. */
export abstract class Statements implements Queryable {
  readonly #place: Place;
  protected readonly dialect: Dialect;

  constructor(place: Place, dialect: Dialect) {
    this.#place = place;
    this.dialect = dialect;
  }

  /** Runs `job` when its turn comes. May throw. */
  protected abstract submit<T>(options: CallOptions | undefined, job: Job<T>): Promise<T>;

  run(sql: string, params?: Params, options?: CallOptions): Promise<RunResult> {
    return this.#one(sql, params, 0, options).then(([result]) => ({
      changes: result?.changes ?? 0,
      lastInsertRowid: result?.lastInsertRowid,
    }));
  }

  get<T = Row>(sql: string, params?: Params, options?: CallOptions): Promise<T | undefined> {
    return this.#one(sql, params, 1, options).then(([result]) => result?.rows[0] as T | undefined);
  }

  all<T = Row>(sql: string, params?: Params, options?: CallOptions): Promise<T[]> {
    return this.#one(sql, params, Infinity, options).then(([result]) => (result?.rows ?? []) as T[]);
  }

  batch(statements: readonly BatchStatement[], options?: CallOptions): Promise<BatchResult[]> {
    try {
      const steps = mapBatch(statements, ({ sql, params, expectChanges }) => ({
        ...this.dialect.stepOf(sql, params, Infinity, "transaction"),
        expectChanges,
      }));
      return this.submit(options, (session, call) =>
        session.batch(this.#place === "alone" ? this.dialect.plain : session.savepoint, steps, call),
      );
    } catch (error) {
      return refused(error);
    }
  }

  #one(sql: string, params: unknown, rows: number, options: CallOptions | undefined): Promise<BatchResult[]> {
    try {
      const step = this.dialect.stepOf(sql, params, rows, this.#place);
      return this.submit(options, (session, call) => session.send([step], call));
    } catch (error) {
      return refused(error);
    }
  }
}
