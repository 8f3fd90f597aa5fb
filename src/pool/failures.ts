/** What can go wrong on one connection, in words. */
import { codeOf, FairgateError, messageOf, mysqlFullCodes, type Outcome } from "../core/errors.js";
import { duration, printable } from "../core/text.js";

export function warn(code: `FAIRGATE_${string}`, message: string): void {
  process.emitWarning(message, { type: "FairgateWarning", code });
}

/** Node's error for a name with several addresses has a code, but no message. */
export function reasonOf(error: unknown): string {
  return printable(messageOf(error)) || codeOf(error);
}

/** PostgreSQL's word for it, MySQL's or PgBouncer's. */
export function isServerFull(error: unknown): boolean {
  return (
    ["53300", ...mysqlFullCodes].includes(codeOf(error)) ||
    messageOf(error).startsWith("no more connections allowed")
  );
}

/** pg's words for a connection that was ended from this side. */
export function terminated(): Error {
  return new Error("Connection terminated");
}

export function connectionLost(
  cause: unknown,
  outcome: Outcome = "not-started",
  server = "PostgreSQL",
): FairgateError {
  const saysSo = codeOf(cause) === "FAIRGATE_CONNECTION_LOST";
  const message = `${saysSo ? "" : `The connection to ${server} was lost: `}${reasonOf(cause)}`;
  return new FairgateError("FAIRGATE_CONNECTION_LOST", message, outcome, { cause });
}

export function ranTooLong(limitMs: number, shownSql: string, outcome: Outcome): FairgateError {
  return new FairgateError(
    "FAIRGATE_STATEMENT_TIMEOUT",
    `The statement was cancelled after ${duration(limitMs)}: ${shownSql}. ` +
      "Make it faster, end the transaction that blocks it, or raise statementTimeoutMs (Query read timeout).",
    outcome,
  );
}

export function idledTooLong(limitMs: number, holder: string): FairgateError {
  return new FairgateError(
    "FAIRGATE_IDLE_IN_TRANSACTION",
    `The transaction ran nothing for ${duration(limitMs)}, and was rolled back (${holder}). ` +
      "Do slow work outside it, or raise idleInTransactionTimeoutMs.",
    "rolled-back",
  );
}

export function closed(message: string): FairgateError {
  return new FairgateError("FAIRGATE_CLOSED", message);
}
