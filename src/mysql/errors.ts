/** What the server's errors mean. They are told by number, since mysql2 has no names for TiDB's own. */
import { FairgateError } from "../core/errors.js";

export const queryInterrupted = 1317;

/**
 * A deadlock; MariaDB's "record has changed"; Group Replication's refusal of a commit; and those after which TiDB's
 * manual says to run the transaction again.
 */
const conflicts = [1213, 1020, 3101, 8002, 8005, 8022, 8028, 9007];
const errorDuringCommit = 1180;

export function errnoOf(error: unknown): unknown {
  return Reflect.get(error as object, "errno");
}

/** It came from the server, and not from the network or the driver. */
export function isAnswer(error: Error): boolean {
  return "sqlState" in error && !Reflect.get(error, "fatal");
}

export function isConflict(error: Error): boolean {
  return conflicts.includes(errnoOf(error) as number);
}

/** The error itself says that the work may have been stored. */
export function isUndetermined(error: Error): boolean {
  if (error instanceof FairgateError) return error.outcome === "unknown";
  return errnoOf(error) === errorDuringCommit || error.message.includes("execution result undetermined");
}

export function isReadOnly(error: Error): boolean {
  return errnoOf(error) === 1836 || (errnoOf(error) === 1290 && /read.only/.test(error.message));
}

export function leftOpen(): FairgateError {
  return new FairgateError(
    "FAIRGATE_UNSUPPORTED",
    "The statement left a transaction open, which was rolled back. End it with COMMIT where it begins.",
    "unknown",
  );
}

export function endedByStatement(cause?: Error): FairgateError {
  return new FairgateError(
    "FAIRGATE_UNSUPPORTED",
    "A statement ended the transaction that it ran in, so part of its work may be stored. " +
      "Call a procedure that commits, or that changes the schema, with db.run.",
    "unknown",
    cause && { cause },
  );
}
