import { refused } from "../../core/calls.js";
import type { CallOptions, ConcurrentTransaction, Params, Row } from "../../core/database.js";
import { transactionEnded } from "../../core/nesting.js";
import { Flag } from "../transport/frames.js";
import type { WireStatement } from "../transport/messages.js";
import { encodeParams } from "../transport/values.js";
import { classify, type Statement } from "../sql/classify.js";
import { refuseMisplaced, unsupported } from "../sql/refusals.js";

type Read = (
  wire: WireStatement,
  statement: Statement,
  rowsFlag: number,
  options?: CallOptions,
) => Promise<Row[]>;

/** One run of the function of `concurrent`. The same calls are allowed whether it runs on a snapshot or alone. */
export class Attempt {
  /** What the function is given. */
  readonly tx: ConcurrentTransaction = {
    get: <T>(sql: string, params?: Params, options?: CallOptions) =>
      this.#rows(sql, params, Flag.firstRow, options).then(([row]) => row as T | undefined),
    all: <T>(sql: string, params?: Params, options?: CallOptions) =>
      this.#rows(sql, params, Flag.allRows, options) as Promise<T[]>,
    defer: (sql, params) => {
      this.#checkOpen();
      refuseMisplaced(classify(sql), "batch");
      this.#writes.push([sql, encodeParams(params)]);
    },
  };
  readonly #read: Read;
  readonly #writes: WireStatement[] = [];
  #ended: Error | "finished" | undefined;

  constructor(read: Read) {
    this.#read = read;
  }

  /** Fails later calls. */
  stop(why?: Error): void {
    this.#ended ??= why ?? "finished";
  }

  /** Gives the deferred writes. Throws if it was stopped. */
  finish(): WireStatement[] {
    this.#checkOpen();
    this.stop();
    return this.#writes;
  }

  #checkOpen(): void {
    if (this.#ended) throw this.#ended === "finished" ? transactionEnded() : this.#ended;
  }

  #rows(sql: string, params: Params | undefined, rowsFlag: number, options?: CallOptions): Promise<Row[]> {
    try {
      this.#checkOpen();
      const statement = classify(sql);
      refuseMisplaced(statement, "alone");
      if (statement.kind !== "read")
        throw unsupported("In concurrent(), get and all only read. Pass a write to tx.defer(sql, params).");
      return this.#read([sql, encodeParams(params)], statement, rowsFlag, options);
    } catch (error) {
      return refused(error);
    }
  }
}
