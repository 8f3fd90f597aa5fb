/** A caller's SQL, checked and made ready to send. */
import { BoundedCache } from "../../core/bounded-cache.js";
import { checkText } from "../../core/calls.js";
import { FairgateError } from "../../core/errors.js";
import { type Place, type Step as AnyStep, unsupported, verbOf } from "../../pool/database/dialect.js";
import { type Outline, outline } from "../pool/sql-text.js";
import { bind, type Binding } from "./values.js";

/** The protocol counts them in 16 bits. */
const maxParameters = 65_535;

export interface Step extends AnyStep, Binding {}

const control = /^(begin|start|commit|end|rollback|abort|savepoint|release|prepare transaction) /;
const lasting =
  /^(set (?!local |transaction |constraints )|(reset|listen|unlisten|discard|prepare|deallocate|load) )/;
const temporary = /^create (or replace )?(global |local )?temp(orary)? /;
const read = /^(select|with|values|table|show|explain|\() /;

/** A statement of our own. */
export function command(sql: string, params: readonly unknown[] = []): Step {
  return { sql, rows: Infinity, ...bind(params) };
}

const outlines = new BoundedCache<Outline[]>();

export function stepOf(sql: unknown, params: unknown, rows: number, place: Place): Step {
  checkText(sql);
  const [statement, another] = outlines.get(sql) ?? outlines.keep(sql, outline(sql));
  if (!statement || another)
    throw new TypeError("The SQL must be one statement. For several, use batch or exec.");
  refuseMisplaced(statement, place);
  const { head, commitsMidway } = statement;
  const leavesState = temporary.test(head) && !/\bon\s+commit\s+drop\b/i.test(sql);
  return { sql, rows, commitsMidway, leavesState, ...bind(checkParams(params, statement)) };
}

export function scriptSteps(script: unknown, inMigration: boolean): Step[] {
  checkText(script);
  return outline(script.replace(/^\uFEFF/, "")).map((statement) => {
    const { sql, head } = statement;
    refuseStream(statement);
    if (inMigration && control.test(head))
      throw unsupported(`${verbOf(head)} cannot be in a migration, which already runs in a transaction.`);
    const leavesState = lasting.test(head) || temporary.test(head) || /set_config|advisory_lock/i.test(sql);
    return { sql, rows: 0, leavesState, types: [], values: [] };
  });
}

function refuseStream({ streams }: Outline): void {
  if (streams)
    throw unsupported("COPY through the client needs a stream. Use pg-copy-streams on fairgate/pg.");
}

function refuseMisplaced(statement: Outline, place: Place): void {
  const { head } = statement;
  refuseStream(statement);
  if (control.test(head)) {
    throw unsupported(
      `${verbOf(head)} cannot be run as a statement. Use db.transaction(async (tx) => …), ` +
        "and tx.transaction for a savepoint.",
    );
  }
  if (lasting.test(head) || (place === "alone" && temporary.test(head))) {
    throw unsupported(
      `${temporary.test(head) ? "A TEMP object" : verbOf(head)} would outlive the call, on a connection that callers ` +
        "share. Use a transaction, with SET LOCAL for a setting. For a connection of your own, use fairgate/pg.",
    );
  }
  if (place === "read" && !read.test(head))
    throw unsupported("In concurrent(), get and all only read. Pass a write to tx.defer(sql, params).");
}

function checkParams(params: unknown = [], { parameters, head }: Outline): readonly unknown[] {
  if (!Array.isArray(params))
    throw new TypeError("On PostgreSQL, parameters are $1, $2 and so on, and their values go in an array.");
  if (params.length > maxParameters) {
    throw new FairgateError(
      "FAIRGATE_TOO_LARGE",
      `The statement has ${params.length} parameters, and PostgreSQL takes ${maxParameters}. Pass an array, or use batch.`,
    );
  }
  // In the body of a function, $1 is the function's own.
  if (params.length === parameters || (params.length === 0 && head.startsWith("create "))) return params;
  const hint = parameters === 0 ? " On PostgreSQL they are $1, $2 and so on, never ? or :name." : "";
  throw new TypeError(
    `The statement takes an array of ${parameters} parameter(s), but got ${params.length}.${hint}`,
  );
}
