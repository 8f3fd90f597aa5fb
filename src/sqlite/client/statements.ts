import { checkText, refused } from "../../core/calls.js";
import type {
  BatchResult,
  BatchStatement,
  CallOptions,
  Params,
  Queryable,
  Row,
  RunResult,
} from "../../core/database.js";
import type { WireStatement } from "../transport/messages.js";
import { encodeParams } from "../transport/values.js";
import { classify, type Statement } from "../sql/classify.js";
import { asAll, asBatch, asGet, asRun, encodeBatch, type Shape } from "./requests.js";

/** The engine classifies every statement itself. Doing so here as well would be most of the cost of a process's first write. */
const plainWrite = /^\s*(?:insert|update|delete|replace)\s/i;

/** The four calls that a database and a transaction share. They are not `async`, which would cost each write a promise. */
export abstract class Statements implements Queryable {
  /** `only` describes the statement, unless this is a batch or plainly a write. May throw. */
  protected abstract submit<T>(
    statements: WireStatement[],
    shape: Shape<T>,
    options: CallOptions | undefined,
    only?: Statement,
  ): Promise<T>;

  run(sql: string, params?: Params, options?: CallOptions): Promise<RunResult> {
    return this.#one(sql, params, options, asRun);
  }

  get<T = Row>(sql: string, params?: Params, options?: CallOptions): Promise<T | undefined> {
    return this.#one(sql, params, options, asGet) as Promise<T | undefined>;
  }

  all<T = Row>(sql: string, params?: Params, options?: CallOptions): Promise<T[]> {
    return this.#one(sql, params, options, asAll) as Promise<T[]>;
  }

  batch(statements: readonly BatchStatement[], options?: CallOptions): Promise<BatchResult[]> {
    try {
      return this.submit(encodeBatch(statements), asBatch, options);
    } catch (error) {
      return refused(error);
    }
  }

  #one<T>(
    sql: unknown,
    params: Params | undefined,
    options: CallOptions | undefined,
    shape: Shape<T>,
  ): Promise<T> {
    try {
      if (typeof sql !== "string") checkText(sql);
      return this.submit(
        [[sql, encodeParams(params)]],
        shape,
        options,
        plainWrite.test(sql) ? undefined : classify(sql),
      );
    } catch (error) {
      return refused(error);
    }
  }
}
