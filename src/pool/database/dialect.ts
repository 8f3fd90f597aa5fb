/** What `open()` needs to know of one kind of server. */
import type { BatchResult, Migration } from "../../core/database.js";
import { FairgateError } from "../../core/errors.js";
import type { CallSettings } from "../../core/options.js";
import type { PooledConnection } from "../connection.js";

/** A statement that is ready to send. A dialect is only ever given back its own. */
export interface Step {
  readonly sql: string;
  /** How many of its rows are wanted. */
  readonly rows: number;
  readonly expectChanges?: number | undefined;
  /** It begins a transaction. */
  readonly begins?: boolean;
  /** Outside a transaction, it can fail with part of its work stored. */
  readonly commitsMidway?: boolean | undefined;
  /** It leaves something on the connection, which therefore may not serve another caller. */
  readonly leavesState?: boolean | undefined;
}

/** Where a statement stands: alone in a call, with others in a transaction, or among the reads of `concurrent`. */
export type Place = "alone" | "transaction" | "read";

/** The statements around a transaction or a savepoint. */
export interface TransactionSteps {
  readonly open: Step;
  readonly keep: Step;
  readonly undo: readonly Step[];
}

/** What a dialect's `migrate` may do with its connection. */
export interface Runner {
  readonly settings: CallSettings;
  readonly holdsConnection: boolean;
  send(steps: readonly Step[], call: CallSettings): Promise<BatchResult[]>;
  within<T>(wrapper: TransactionSteps, call: CallSettings, work: () => Promise<T>): Promise<T>;
}

export interface Dialect {
  readonly mode: "postgres" | "mysql";
  readonly name: string;
  /** It sends all the steps of an exchange in one trip, so a COMMIT may as well go with them. */
  readonly pipelines: boolean;
  readonly plain: TransactionSteps;
  /** For `concurrent`. */
  readonly isolated: TransactionSteps;
  /** `depth` savepoints are open around it. */
  savepoint(depth: number): TransactionSteps;
  /** Checks a caller's statement, and copies its parameters. */
  stepOf(sql: unknown, params: unknown, rows: number, place: Place): Step;
  scriptSteps(script: unknown): Step[];
  migrate(runner: Runner, call: CallSettings, migrations: readonly Migration[]): Promise<string[]>;
  /** Runs `steps` in turn, and stops at the first that fails. `shown` stands for them in messages. */
  exchange(
    connection: PooledConnection,
    steps: readonly Step[],
    shown: string,
    limitMs: number,
  ): Promise<BatchResult[]>;
  /** The error came from the server. */
  isAnswer(error: Error): boolean;
  /** The server asks for the transaction to be run again. */
  isConflict(error: Error): boolean;
  /** The error itself says that the work may have been stored. */
  isUndetermined?(error: Error): boolean;
  /** What a transaction fails with when `cause` has spoiled it. */
  notCommitted(cause: Error): Error;
}

export function transactionSteps(command: (sql: string) => Step, begin = "BEGIN"): TransactionSteps {
  return { open: { ...command(begin), begins: true }, keep: command("COMMIT"), undo: [command("ROLLBACK")] };
}

export function unsupported(message: string): FairgateError {
  return new FairgateError("FAIRGATE_UNSUPPORTED", message);
}

export function verbOf(head: string): string {
  return head.slice(0, head.indexOf(" ")).toUpperCase();
}
