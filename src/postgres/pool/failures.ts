/** What can go wrong on one connection, in words. */
import { codeOf, FairgateError, messageOf, type Outcome, withOutcome } from "../../core/errors.js";
import { duration, printable } from "../../core/text.js";
import { withoutLiterals } from "./sql-text.js";

export function warn(code: `FAIRGATE_${string}`, message: string): void {
  process.emitWarning(message, { type: "FairgateWarning", code });
}

/** Node's error for a name with several addresses has a code, but no message. */
export function reasonOf(error: unknown): string {
  return printable(messageOf(error)) || codeOf(error);
}

/** PostgreSQL's word for it, or PgBouncer's. */
export function isServerFull(error: unknown): boolean {
  return codeOf(error) === "53300" || messageOf(error).startsWith("no more connections allowed");
}

/** pg's words for a connection that was ended from this side. */
export function terminated(): Error {
  return new Error("Connection terminated");
}

/** The server has said that a statement prepared on this connection is gone, or can never run again. */
export function isStalePrepared(error: Error): boolean {
  const code = codeOf(error);
  return code === "26000" || (code === "0A000" && Reflect.get(error, "routine") === "RevalidateCachedQuery");
}

/**
 * pg.Pool replaces a connection after any error in `query`, which also cures what a session has cached. So one is kept
 * only after an error that is about the data, the text or another transaction. A named statement keeps the types that
 * its parameters had when it was prepared, and after a migration those show as errors of data and text.
 */
export function mayRecur(error: Error, named: boolean): boolean {
  if (error instanceof FairgateError) return false;
  if (!("severity" in error)) return named;
  const code = codeOf(error);
  if (/^(2[13]|4[04]|P0|55P03|57014)/.test(code)) return false;
  return named || !/^(22|42)/.test(code) || code === "42804" || code === "42P05";
}

export function connectionLost(cause: unknown, outcome: Outcome = "not-started"): FairgateError {
  const saysSo = codeOf(cause) === "FAIRGATE_CONNECTION_LOST";
  const message = `${saysSo ? "" : "The connection to PostgreSQL was lost: "}${reasonOf(cause)}`;
  return new FairgateError("FAIRGATE_CONNECTION_LOST", message, outcome, { cause });
}

export function ranTooLong(limitMs: number, sql: string, outcome: Outcome): FairgateError {
  return new FairgateError(
    "FAIRGATE_STATEMENT_TIMEOUT",
    `The statement was cancelled after ${duration(limitMs)}: ${withoutLiterals(sql)}. ` +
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

/** It has PostgreSQL's own code for a statement in a failed transaction. The cause's message may quote a value. */
export function notCommitted(cause: Error | undefined): Error {
  const message =
    `The transaction was rolled back, because a statement in it had failed${cause ? ` with ${codeOf(cause)} (see cause)` : ""}. ` +
    "To carry on after a failure, run that statement in a savepoint.";
  return Object.assign(new Error(message, { cause }), { code: "25P02", outcome: "rolled-back" });
}

export function endedByWork(cause: unknown): FairgateError {
  return new FairgateError(
    "FAIRGATE_UNSUPPORTED",
    "The transaction's function ran COMMIT or ROLLBACK itself, so part of its work may be stored. " +
      "Return to commit, throw to roll back, and use a savepoint to nest.",
    "unknown",
    cause === undefined ? undefined : { cause },
  );
}

/** A COMMIT that the server refused stored nothing. One on a connection that was `lost` may have. */
export function commitFailure(error: unknown, { lost }: { lost: Error | undefined }): unknown {
  return lost ? connectionLost(error, "unknown") : withOutcome(error, "rolled-back");
}

export function closed(message: string): FairgateError {
  return new FairgateError("FAIRGATE_CLOSED", message);
}
