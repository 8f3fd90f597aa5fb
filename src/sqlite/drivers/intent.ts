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

function intentIn(script: string, statement: Statement): Intent {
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

/** A statement of a script, and where it ends. */
type Step = readonly [Intent, number];

/** A program that connects for each write sends the same few PRAGMAs every time. */
const remembered = new Map<string, Step[]>();
const [maxRemembered, maxRememberedLength] = [256, 256];

function* findSteps(script: string): Generator<Step> {
  // As in SQLite, a NUL ends it.
  for (const statement of statementsOf(script.split("\0", 1).join()))
    yield [intentIn(script, statement), statement.end];
}

export function stepsOf(script: string): Iterable<Step> {
  if (script.length > maxRememberedLength) return findSteps(script);
  let steps = remembered.get(script);
  if (!steps) {
    if (remembered.size >= maxRemembered) remembered.clear();
    remembered.set(script, (steps = [...findSteps(script)]));
  }
  return steps;
}

/** Of the first statement in `sql`. What is not SQL is left for the driver to refuse. */
export function intentOf(sql: unknown): Intent {
  if (typeof sql !== "string" || plainRead.test(sql)) return read;
  if (plainWrite.test(sql)) return write;
  if (plainEnd.test(sql)) return other;
  const [step] = stepsOf(sql);
  return step?.[0] ?? read;
}
