/** What can go wrong on a connection to PostgreSQL alone, in words. */
import { codeOf, FairgateError, withOutcome } from "../../core/errors.js";
import { connectionLost } from "../../pool/failures.js";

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
