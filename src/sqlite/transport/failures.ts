/** Errors between the engine, the wire and a caller. */
import { codeOf, type ErrorCode, FairgateError, messageOf, type Outcome } from "../../core/errors.js";
import { duration } from "../../core/text.js";
import { diskIsFull } from "../file.js";
import { maxFrameBytes } from "./frames.js";
import type { WireFailure } from "./messages.js";

/** An error from SQLite, with its own code and message. */
class SqliteError extends Error {
  override readonly name = "SqliteError";
}

/** SQLite's messages for these do not say which file. */
const aboutTheFile = /^SQLITE_(NOTADB|CANTOPEN|READONLY|FULL|IOERR|CORRUPT|PERM)/;

/** A message may quote a whole statement, or text that a trigger made. */
const maxMessageLength = 65_536;

function causeOf(code: string, file: string): string {
  if (/_(DBMOVED|VNODE|SHORT_READ)$/.test(code))
    return " (the database, its -wal or its -shm was moved, deleted or cut short while in use: close every connection to it)";
  return /^SQLITE_(IOERR|CANTOPEN)/.test(code) && diskIsFull(file) ? " (the disk is full)" : "";
}

export function toFailure(error: unknown, outcome: Outcome, file: string): WireFailure {
  const code = codeOf(error);
  const message = messageOf(error).slice(0, maxMessageLength);
  if (error instanceof FairgateError) return { name: error.name, code, message, outcome };
  if (!code.startsWith("SQLITE_")) return { name: "TypeError", code: "", message, outcome };
  return {
    name: "SqliteError",
    code,
    message: aboutTheFile.test(code) ? `${message}${causeOf(code, file)}: ${file}` : message,
    outcome,
  };
}

export function failure(code: ErrorCode, message: string, outcome: Outcome = "not-started"): WireFailure {
  return { name: "FairgateError", code, message, outcome };
}

export function statementTimedOut(limitMs: number, outcome: Outcome): WireFailure {
  return failure(
    "FAIRGATE_STATEMENT_TIMEOUT",
    `The statement was stopped after ${duration(limitMs)}, since all other writers wait for it. ` +
      "Make it smaller, or raise statementTimeoutMs for this call.",
    outcome,
  );
}

export function toError({ name, code, message, outcome }: WireFailure): Error {
  if (name === "FairgateError") return new FairgateError(code as ErrorCode, message, outcome);
  if (name === "TypeError") return Object.assign(new TypeError(message), { outcome });
  return Object.assign(new SqliteError(message), { code, outcome });
}

/** Says what the error of a last checkpoint means. */
export function incomplete(error: unknown): unknown {
  const meaning = "Nothing is lost, but the database is not complete without its -wal file, so copy both";
  if (error instanceof Error) error.message = `${meaning}. The last checkpoint failed with ${error.message}`;
  return error;
}

export function isBusy(error: unknown): boolean {
  return /^SQLITE_(BUSY|PROTOCOL)/.test(codeOf(error));
}

export function tooLarge(what: "request" | "result"): FairgateError {
  return new FairgateError(
    "FAIRGATE_TOO_LARGE",
    `The ${what} is over the limit of ${String(maxFrameBytes / 2 ** 20)} MiB, in which a blob counts for ` +
      "four thirds of its size. Split it over several calls.",
  );
}

/** JSON for a frame's body. Throws `FAIRGATE_TOO_LARGE` if no frame could hold it. */
export function boundedJson(what: "request" | "result", body: unknown): string {
  const room = maxFrameBytes - 1024;
  let json: string;
  try {
    json = JSON.stringify(body);
  } catch (error) {
    throw error instanceof RangeError ? tooLarge(what) : error;
  }
  if (json.length * 3 > room && Buffer.byteLength(json) > room) throw tooLarge(what);
  return json;
}
