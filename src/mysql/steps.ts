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
}

/** The protocol counts them in 16 bits. */
const maxParameters = 65_535;
const largeBytes = 65_536;

const control =
  /^(begin(?! not )|start transaction|commit|rollback|savepoint|release|xa|(un)?lock|set (session |local )?(transaction|autocommit)|set @ @ (\w+ \. )?autocommit) /;
const lasting =
  /^(set (?!global |persist|password |default role |statement |@ @ (global|persist))|(use|prepare|deallocate|handler) )/;
const temporary = /^(create (or replace )?|drop )temporary /;
const read = /^(select|with|values|table|show|explain|describe|desc|\() /;
/** Any other statement may commit the open transaction, as all changes of schema do. */
const transactional =
  /^(insert|replace|update|delete|do|call|load (data|xml)|set(?! password | default role )) /;

export function command(sql: string, values: readonly unknown[] = []): Step {
  return { sql, rows: Infinity, values, mayCommit: sql === "COMMIT" };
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

function traitsOf({ sql, head, calls }: Outline): Parsed["traits"] {
  const changes = /^(update|delete|load|with|call) /.test(head) ? "changes" : undefined;
  return {
    sql,
    writes: /^(insert|replace) /.test(head) ? "inserts" : changes,
    commitsMidway: /^(call|execute|drop|begin not|batch) /.test(head),
    soils: lasting.test(head) || temporary.test(head) || calls.has("get_lock"),
    hidesKill: !commitsByItself(head) && [...calls].some((name) => name !== "last_insert_id"),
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
    const { writes, commitsMidway, soils, hidesKill } = traits;
    const text = place === "read" && this.#server.flavor === "tidb" ? checkedAtCommit(statement) : traits.sql;
    return {
      sql: text,
      rows,
      values,
      writes,
      commitsMidway,
      soils,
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
      const soils = traits.soils === true || /^(lock|xa|set|flush) /.test(head);
      const isLarge = this.#checkSize(sql, []);
      return {
        ...traits,
        soils,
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
    let bytes = values.length === 0 ? Buffer.byteLength(sql) : 0;
    for (const value of values)
      if (typeof value === "string" || value instanceof Buffer) bytes += Buffer.byteLength(value);
    const most = this.#server.maxPacketBytes;
    if (bytes < most) return bytes > largeBytes;
    throw new FairgateError(
      "FAIRGATE_TOO_LARGE",
      `The statement has ${bytes} bytes, and the server's max_allowed_packet is ${most}. Split it, or raise that.`,
    );
  }
}

/** In an optimistic transaction, TiDB fails the commit if a row that was read FOR UPDATE has changed. */
function checkedAtCommit({ sql, head }: Outline): string {
  return /^(select|with|\() /.test(head) && !/\bfor\s+update\b[^')]*$/i.test(sql) ? `${sql} FOR UPDATE` : sql;
}

function refuseMisplaced({ head, calls }: Outline, place: Place): void {
  if (control.test(head)) {
    throw unsupported(
      `${head.startsWith("set ") ? "This SET" : verbOf(head)} cannot be run as a statement. ` +
        "Use db.transaction(async (tx) => …), and tx.transaction for a savepoint.",
    );
  }
  if (place === "alone" && (lasting.test(head) || temporary.test(head))) {
    throw unsupported(
      `${temporary.test(head) ? "A TEMPORARY table" : verbOf(head)} would outlive the call, on a connection that ` +
        "callers share. Use it within a transaction or exec.",
    );
  }
  if (place === "alone" && calls.has("last_insert_id") && !head.startsWith("create "))
    throw unsupported(
      "LAST_INSERT_ID() would be another caller's. Use the lastInsertRowid that run gives, or a batch.",
    );
  if (place === "read" && !read.test(head))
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
