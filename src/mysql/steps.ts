/** A caller's SQL, checked and made ready to send. */
import { BoundedCache } from "../core/bounded-cache.js";
import { checkText } from "../core/calls.js";
import { FairgateError } from "../core/errors.js";
import { type Place, type Step as AnyStep, unsupported, verbOf } from "../pool/database/dialect.js";
import type { Server } from "./server.js";
import { type Outline, outline } from "./sql-text.js";
import { bindValue } from "./values.js";

export interface Step extends AnyStep {
  readonly values: readonly unknown[];
  /** It is sent first, and its result is dropped. */
  readonly before?: Step;
  readonly writes?: "inserts" | "changes" | undefined;
  /** It is expected to end an open transaction. */
  readonly mayCommit?: boolean;
  /** When it is killed, it may answer as if it had finished. */
  readonly hidesKill?: boolean;
  readonly isLarge?: boolean;
  /** It asks about an earlier statement, as LAST_INSERT_ID() does. */
  readonly readsHistory?: boolean;
}

/** The protocol counts them in 16 bits. */
const maxParameters = 65_535;
const largeBytes = 65_536;
/** At most this much goes with a statement, and with each of its values. */
const [headerBytes, bytesPerValue] = [32, 16];

const control =
  /^(begin(?! not )|start transaction|commit|rollback|savepoint|release|xa|(un)?lock|set (session |local )?(transaction|autocommit)|set @ @ (\w+ \. )?autocommit) /;
const lasting =
  /^(set (?!global |persist|password |default role |statement |@ @ (global|persist))|(use|prepare|deallocate|handler) )/;
/** These may leave a setting or a lock, in some of their forms. */
const suspect = /^(set(?! statement )|lock|xa|flush|backup) /;
const temporary = /^(create (or replace )?|drop )temporary /;
const read = /^(select|with|values|table|show|explain|describe|desc|\() /;
/** Any other statement may commit the open transaction, as all changes of schema do. */
const transactional =
  /^(insert|replace|update|delete|do|call|load (data|xml)|set(?! password | default role )) /;

export function command(sql: string, values: readonly unknown[] = []): Step {
  return { sql, rows: Infinity, values, mayCommit: sql === "COMMIT" || sql === "ROLLBACK" };
}

export function commitsByItself(head: string): boolean {
  return !read.test(head) && !transactional.test(head) && !temporary.test(head);
}

interface Parsed {
  readonly statement: Outline;
  readonly traits: Omit<Step, "values" | "rows">;
  /** The places in which it has been found to be allowed. */
  readonly places: Set<Place>;
}

/** What a definition mentions is for later, and its `@` may be that of an account. */
function usesNow({ head, uses }: Outline): Outline["uses"] {
  return commitsByItself(head) || /^(show|set (password|default role)) /.test(head) ? new Set() : uses;
}

function traitsOf(statement: Outline): Parsed["traits"] {
  const { sql, head, verb } = statement;
  const uses = usesNow(statement);
  const changes = /^(update|delete|load|call)$/.test(verb) ? "changes" : undefined;
  const leavesState = [lasting, suspect, temporary].some((kind) => kind.test(head));
  return {
    sql,
    writes: /^(insert|replace)$/.test(verb) ? "inserts" : changes,
    commitsMidway: /^(call|execute|drop(?! temporary)|create or replace table|begin not|batch) /.test(head),
    leavesState: leavesState || uses.has("lock") || uses.has("assignment"),
    hidesKill: uses.has("wait"),
    readsHistory: uses.has("history"),
  };
}

/** Reads SQL as one server does. */
export class Steps {
  readonly #server: Server;
  readonly #parsed = new BoundedCache<Parsed>();

  constructor(server: Server) {
    this.#server = server;
  }

  one(sql: unknown, params: unknown, rows: number, place: Place): Step {
    const { statement, traits, places } = this.#parsed.get(sql as string) ?? this.#parse(sql);
    if (!places.has(place)) {
      refuseMisplaced(statement, place);
      places.add(place);
    }
    const values = bind(params, statement);
    const { writes, commitsMidway, leavesState, hidesKill } = traits;
    const text = place === "read" && this.#server.flavor === "tidb" ? checkedAtCommit(statement) : traits.sql;
    return {
      sql: text,
      rows,
      values,
      writes,
      commitsMidway,
      leavesState,
      hidesKill,
      isLarge: this.#checkSize(text, values),
    };
  }

  script(script: unknown, inMigration: boolean): Step[] {
    checkText(script);
    return outline(script.replace(/^\uFEFF/, ""), this.#server.sqlMode).map((statement) => {
      const { head, sql } = statement;
      if (inMigration && (control.test(head) || head.startsWith("use ")))
        throw unsupported(`${verbOf(head)} cannot be in a migration. Run that script with exec.`);
      const traits = traitsOf(statement);
      const isLarge = this.#checkSize(sql, []);
      return {
        ...traits,
        isLarge,
        rows: 0,
        values: [],
        mayCommit: !inMigration || commitsByItself(head),
      };
    });
  }

  #parse(sql: unknown): Parsed {
    checkText(sql);
    const [statement, another] = outline(sql, this.#server.sqlMode);
    if (!statement || another)
      throw new TypeError("The SQL must be one statement. For several, use batch or exec.");
    return this.#parsed.keep(sql, { statement, traits: traitsOf(statement), places: new Set() });
  }

  /** The server would hang up. Says whether the statement is large. */
  #checkSize(sql: string, values: readonly unknown[]): boolean {
    let bytes = headerBytes + (values.length * bytesPerValue || Buffer.byteLength(sql));
    for (const value of values)
      if (typeof value === "string" || value instanceof Buffer) bytes += Buffer.byteLength(value);
    const most = this.#server.maxPacketBytes;
    if (bytes < most) return bytes > largeBytes;
    throw new FairgateError(
      "FAIRGATE_TOO_LARGE",
      `The statement has about ${bytes} bytes, and the server's max_allowed_packet is ${most}. Split it, or raise that.`,
    );
  }
}

/** In an optimistic transaction, TiDB fails the commit if a row that was read FOR UPDATE has changed. */
function checkedAtCommit({ sql, head }: Outline): string {
  if (!/^(select|with|\() /.test(head) || /\bfor\s+update\b[^')]*$/i.test(sql)) return sql;
  // TiDB has no shared locks.
  return `${sql.replace(/\s(for\s+share|lock\s+in\s+share\s+mode)$/i, "")} FOR UPDATE`;
}

/** Why a statement means nothing as a call of its own, on whichever connection is free. */
function needsOwnConnection(statement: Outline): string | undefined {
  const { head, verb } = statement;
  const uses = usesNow(statement);
  if (temporary.test(head)) return "A TEMPORARY table would outlive the call";
  if (lasting.test(head)) return `${verbOf(head)} would outlive the call`;
  if (uses.has("lock")) return "GET_LOCK's lock would end with the call";
  if (uses.has("history"))
    return "LAST_INSERT_ID(), ROW_COUNT() and FOUND_ROWS() would not be this caller's (run gives lastInsertRowid and changes)";
  if (/^show (count \( \* \) )?(warnings|errors) /.test(head))
    return "The warnings would not be this caller's";
  const readsVariable = uses.has("variable") && !uses.has("assignment") && !/^(call|load)$/.test(verb);
  return readsVariable ? "A user variable would not have the value of an earlier call" : undefined;
}

function refuseMisplaced(statement: Outline, place: Place): void {
  const { head, verb } = statement;
  if (control.test(head)) {
    throw unsupported(
      `${head.startsWith("set ") ? "This SET" : verbOf(head)} cannot be run as a statement. ` +
        "Use db.transaction(async (tx) => …), and tx.transaction for a savepoint.",
    );
  }
  const why = place === "alone" && needsOwnConnection(statement);
  if (why)
    throw unsupported(
      `${why}, since callers share connections. Use it within a transaction, a batch or exec.`,
    );
  if (place === "read" && !read.test(`${verb} `))
    throw unsupported("In concurrent(), get and all only read. Pass a write to tx.defer(sql, params).");
  if (place !== "alone" && commitsByItself(head))
    throw unsupported(
      `On MySQL, ${verbOf(head)} may commit the transaction or batch that it is in. Use run, exec or migrate.`,
    );
}

function bind(params: unknown = [], { marks, isPlain }: Outline): unknown[] {
  if (!Array.isArray(params))
    throw new TypeError("On MySQL, parameters are ? or $1, $2 and so on, and their values go in an array.");
  if (marks.length > maxParameters) {
    throw new FairgateError(
      "FAIRGATE_TOO_LARGE",
      `The statement has ${marks.length} parameters, and MySQL takes ${maxParameters}. Use batch.`,
    );
  }
  const highest = marks.reduce((most, mark) => Math.max(most, mark), 0);
  if (highest > 0 && marks.includes(0)) throw new TypeError("The statement has both ? and $1. Use one kind.");
  const count = highest || marks.length;
  if (params.length !== count)
    throw new TypeError(`The statement takes an array of ${count} parameter(s), but got ${params.length}.`);
  return marks.map((mark, place) => {
    const index = mark > 0 ? mark - 1 : place;
    return bindValue(params[index], index, isPlain);
  });
}
