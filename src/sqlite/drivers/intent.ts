/** What a statement's text says of it. This decides when the file is switched to WAL, and nothing about turns. */
import { tokens } from "../../core/lexer.js";
import { type Statement, statementsOf } from "../sql/classify.js";

export interface Intent {
  readonly kind:
    | "read"
    | "write"
    /** A BEGIN that takes no lock, or a SAVEPOINT. */
    | "begin"
    /** One of the PRAGMAs that the drop-in has a hand in. */
    | "setting"
    /** Whatever else may wait for a lock. It leaves the journal mode alone. */
    | "other";
  readonly name?: string;
  readonly value?: string | undefined;
}

const read: Intent = { kind: "read" };
export const write: Intent = { kind: "write" };
export const begin: Intent = { kind: "begin" };
export const other: Intent = { kind: "other" };

/** ORMs prepare every query anew, so the usual ones are told by their first word. */
const plainRead = /^\s*select\b/i;
const plainWrite = /^\s*(?:insert|update|delete|replace|begin (?:immediate|exclusive))\b/i;
const plainEnd = /^\s*(?:commit|rollback|release)\b/i;

const watched = new Set(["busy_timeout", "journal_mode", "synchronous"]);

export function intentIn(script: string, statement: Statement): Intent {
  const { kind, verb, pragma, start, end } = statement;
  const words = () => Array.from(tokens(script.slice(start, end)), (token) => token.text);
  if (pragma && watched.has(pragma.name)) {
    const [, schema, dot] = words();
    return dot === "." && schema !== "main" && pragma.name !== "busy_timeout"
      ? other
      : { kind: "setting", ...pragma };
  }
  if (kind === "read") return read;
  if (verb === "savepoint") return begin;
  if (verb === "begin")
    return words().some((word) => word === "immediate" || word === "exclusive") ? write : begin;
  // A program that sets the page size and then vacuums needs the journal mode as it is.
  return kind === "write" || (kind === "schema" && (!pragma || pragma.value !== undefined)) ? write : other;
}

/** Of the first statement in `sql`. What is not SQL is left for the driver to refuse. */
export function intentOf(sql: unknown): Intent {
  if (typeof sql !== "string" || plainRead.test(sql)) return read;
  if (plainWrite.test(sql)) return write;
  if (plainEnd.test(sql)) return other;
  const [statement] = statementsOf(sql);
  return statement ? intentIn(sql, statement) : read;
}
