/** What became of a failed call. The first two promise that nothing was stored. */
export type Outcome = "not-started" | "rolled-back" | "unknown";

/** The codes of fairgate's own errors. */
export type ErrorCode =
  | "FAIRGATE_ACQUIRE_TIMEOUT"
  | "FAIRGATE_QUEUE_FULL"
  | "FAIRGATE_STATEMENT_TIMEOUT"
  | "FAIRGATE_IDLE_IN_TRANSACTION"
  | "FAIRGATE_CONNECTION_LOST"
  | "FAIRGATE_SELF_DEADLOCK"
  | "FAIRGATE_UNEXPECTED_CHANGES"
  | "FAIRGATE_UNSUPPORTED"
  | "FAIRGATE_TOO_LARGE"
  | "FAIRGATE_ABORTED"
  | "FAIRGATE_CLOSED"
  | "FAIRGATE_CONFIG";

/** An error of fairgate's own. Errors from the database keep their own code and message. */
export class FairgateError extends Error {
  override readonly name = "FairgateError";
  readonly code: ErrorCode;
  readonly outcome: Outcome;

  constructor(code: ErrorCode, message: string, outcome: Outcome = "not-started", options?: ErrorOptions) {
    super(message, options);
    this.code = code;
    this.outcome = outcome;
  }
}

export const mysqlFullCodes = ["ER_CON_COUNT_ERROR", "ER_TOO_MANY_USER_CONNECTIONS", "ER_USER_LIMIT_REACHED"];

const overloadCodes = new Set([
  "FAIRGATE_ACQUIRE_TIMEOUT",
  "FAIRGATE_QUEUE_FULL",
  "53300",
  "55P03",
  "ER_LOCK_WAIT_TIMEOUT",
  "ER_LOCK_NOWAIT",
  ...mysqlFullCodes,
]);

/** True where HTTP 503 is the answer: the database is busy, and the call is sound. Follows `cause`. */
export function isOverload(error: unknown): boolean {
  const seen = new Set<unknown>();
  for (let link = error; typeof link === "object" && link !== null && !seen.has(link);) {
    const code = codeOf(link);
    if (overloadCodes.has(code) || code.startsWith("SQLITE_BUSY")) return true;
    seen.add(link);
    link = (link as { cause?: unknown }).cause;
  }
  return false;
}

/** The `code` of anything thrown, or "". */
export function codeOf(error: unknown): string {
  const code = (error as { code?: unknown } | null | undefined)?.code;
  return typeof code === "string" ? code : "";
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Gives an error an `outcome`, unless it has one. */
export function withOutcome<E>(error: E, outcome: Outcome): E {
  if (typeof error === "object" && error !== null && !("outcome" in error)) {
    Reflect.set(error, "outcome", outcome);
  }
  return error;
}

export function aborted(signal: AbortSignal, outcome: Outcome = "not-started"): FairgateError {
  return new FairgateError("FAIRGATE_ABORTED", "The call was aborted by its signal.", outcome, {
    cause: signal.reason,
  });
}

/** A check that stays on in production: past a broken invariant, no answer could be trusted. */
export function invariant(holds: unknown, claim: string): asserts holds {
  if (!holds) throw new Error(`fairgate has a bug: expected that ${claim}`);
}
