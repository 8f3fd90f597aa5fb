import { unexpectedChanges } from "../../core/calls.js";
import { printable } from "../../core/text.js";
import { boundedJson, tooLarge } from "../transport/failures.js";
import { Flag, type Frame, maxFrameBytes } from "../transport/frames.js";
import type { ReadCheck, WireParams, WireResult, WireStatement, WireValue } from "../transport/messages.js";
import { encodeResult, type SqliteValue } from "../transport/values.js";
import { conflict, digestOf, rawRows } from "../sql/read-check.js";
import type { Binding } from "../sql/bind.js";
import { classify, type Statement } from "../sql/classify.js";
import { refuseMisplaced, refuseRelativePath } from "../sql/refusals.js";
import { Counters } from "./counters.js";
import { type Plan, Plans } from "./plans.js";
import { Receipts } from "./receipts.js";
import type { Progress } from "./report.js";
import type { WriteConnection } from "./write-connection.js";

/** One statement of a request, checked and ready. */
export interface Step {
  readonly sql: string;
  readonly statement: Statement;
  readonly params: WireParams;
  readonly expectChanges: number | undefined;
  /** For a read that `concurrent` repeats, what it gave before. */
  readonly seen: ReadCheck | undefined;
}

/** A rowid that nobody's insert is likely to get. */
const unlikelyRowid = -0x5a3c_9e17_44d2_b60fn;

const mayReadCounters = /last_insert_rowid|changes/i;

const numbers: Readonly<Record<string, string>> = {
  on: "1",
  true: "1",
  yes: "1",
  normal: "1",
  off: "0",
  false: "0",
  no: "0",
  full: "2",
};

function maxRowsOf(flags: number): number {
  return flags & Flag.allRows ? Infinity : flags & Flag.firstRow ? 1 : 0;
}

/** Runs callers' statements so that each call sees the shared connection as if it were its own. */
export class Writer {
  readonly connection: WriteConnection;
  readonly plans: Plans;
  readonly receipts: Receipts;
  readonly progress: Progress;
  /** A caller has left state on the connection, which must be reopened before the next. */
  needsReopen = false;
  /** The request that is being run. */
  request: Frame | undefined;
  readonly #counters: Counters;
  #resultBytes = 0;

  constructor(connection: WriteConnection, progress: Progress) {
    this.connection = connection;
    this.plans = new Plans(connection);
    this.receipts = new Receipts(connection);
    this.progress = progress;
    this.#counters = new Counters(connection);
  }

  begin(): void {
    this.connection.command("BEGIN IMMEDIATE").run();
    this.plans.refresh();
    this.receipts.begun();
  }

  /** Runs a caller's statement, which its timeout or its signal may stop. */
  watch<T>(statement: () => T): T {
    return this.connection.within(this.request?.run ?? 0, () => this.progress.watch(statement));
  }

  /** The steps of a request. Throws if any of them is refused. */
  read(body: unknown, flags: number, inTransaction: boolean): Step[] {
    const statements = body as WireStatement[];
    const place = inTransaction ? "transaction" : statements.length > 1 ? "batch" : "alone";
    return statements.map(([text, params, expectChanges, seen]) => {
      let statement = classify(text);
      const needless = this.changesNothing(statement, inTransaction ? undefined : flags);
      const sql = needless ? `PRAGMA ${statement.pragma?.name ?? ""}` : text;
      if (sql !== text) statement = classify(sql);
      refuseMisplaced(statement, place);
      refuseRelativePath(statement, params);
      return { sql, statement, params, expectChanges: expectChanges ?? undefined, seen };
    });
  }

  /** Many programs begin by asking for the settings that they already have here. */
  changesNothing({ kind, pragma }: Statement, flags?: number): boolean {
    if (
      kind !== "session" ||
      !pragma ||
      !["journal_mode", "foreign_keys", "synchronous"].includes(pragma.name)
    ) {
      return false;
    }
    const { name, value = "" } = pragma;
    const asked = numbers[value] ?? value;
    // In a group the connection has the strictest member's level, which may not be the caller's.
    if (name === "synchronous" && flags !== undefined) return asked === (flags & Flag.fullSync ? "2" : "1");
    const current = String(this.connection.db.pragma(name, { simple: true }));
    return current === asked || (current === "memory" && asked === "wal");
  }

  /** True if the steps could affect a neighbour in the same transaction, or be affected by one. */
  mustRunAlone(steps: readonly Step[]): boolean {
    if (steps.some(({ statement }) => statement.kind !== "write" && statement.kind !== "read")) return true;
    return (
      this.plans.mayDefer &&
      steps.some(({ sql, statement, params }) => {
        if (statement.kind !== "write") return false;
        try {
          const plan = this.plans.of(sql, statement);
          return this.plans.effectsOf(plan, plan.bind(params)).defersKeys;
        } catch {
          // An earlier step may fail first, and its error is then the answer.
          return true;
        }
      })
    );
  }

  /**
   * Makes `last_insert_rowid()` and `changes()` 0, as on a new connection. That costs a TEMP database, so it is put off
   * until SQL is run that may ask for them. Give it any script that is to be run.
   */
  forgetEarlierCalls(script = ""): void {
    this.#counters.reset();
    if (this.plans.schemaReadsCounters || mayReadCounters.test(script)) this.#counters.restore();
  }

  /** Call this after running SQL on the connection by any other way. */
  lostTrack(): void {
    this.#counters.knownRowid = undefined;
    this.plans.forget();
  }

  /** Runs a request's steps, and gives the JSON of their results. */
  run(steps: readonly Step[], flags: number): string {
    const maxRows = maxRowsOf(flags);
    this.#resultBytes = 0;
    const results = steps.map((step, index) => {
      const result = this.watch(() => this.#runStep(step, maxRows));
      if (step.expectChanges === undefined || step.expectChanges === result[0]) return result;
      throw unexpectedChanges(index, result[0], step.expectChanges, printable(step.sql));
    });
    return boundedJson("result", results);
  }

  /** The same for one plain write, which is the whole of its call. */
  runWrite(sql: string, statement: Statement, params: WireParams, flags: number): WireResult {
    const plan = this.plans.of(sql, statement);
    this.#resultBytes = 0;
    return this.#write(plan, plan.bind(params), statement, maxRowsOf(flags));
  }

  #runStep({ sql, statement, params, seen }: Step, maxRows: number): WireResult {
    const { kind, verb } = statement;
    if (kind === "session" && verb === "create") this.needsReopen = true;
    // A new trigger or default may ask for them.
    if (statement.readsCounters || (kind !== "write" && kind !== "read" && mayReadCounters.test(sql)))
      this.#counters.restore();
    const plan = this.plans.of(sql, statement);
    const binding = plan.bind(params);
    if (seen && kind === "read") {
      if (digestOf(rawRows(plan.prepared, binding, seen[0])) !== seen[1]) throw conflict();
      return [0, null];
    }
    if (kind === "write") return this.#write(plan, binding, statement, maxRows);
    if (kind !== "read") this.lostTrack();
    if (plan.prepared.reader) return [0, null, ...this.#rows(plan, binding, maxRows, kind === "read")];
    // `run` steps only once, and `incremental_vacuum` frees one page a step.
    if (statement.pragma) this.connection.db.exec(plan.prepared.source);
    else plan.prepared.run(...binding);
    return [0, null];
  }

  #write(
    plan: Plan,
    binding: Binding,
    { verb, upsert, readsCounters }: Statement,
    maxRows: number,
  ): WireResult {
    const inserts = verb === "insert" || verb === "replace";
    const earlier = this.#counters.knownRowid ?? this.#counters.read().rowid;
    // An upsert may insert a row whose id equals the last one, or only update. A mark tells them apart.
    const marked = upsert && !readsCounters && !this.plans.schemaReadsCounters;
    if (marked) this.#counters.setRowid(unlikelyRowid);
    this.#counters.knownRowid = undefined;
    try {
      let rows: [] | [string[], WireValue[][]] = [];
      let changes: number | bigint;
      let rowid: bigint;
      if (plan.prepared.reader) {
        rows = this.#rows(plan, binding, maxRows, false);
        ({ changes, rowid } = this.#counters.read());
      } else {
        const info = plan.prepared.run(...binding);
        [changes, rowid] = [info.changes, BigInt(info.lastInsertRowid)];
      }
      this.#counters.knownRowid = rowid;
      // FTS4 sets it to 0 at a savepoint, unseen.
      const moved = marked ? rowid !== unlikelyRowid : rowid !== earlier && rowid !== 0n;
      const inserted =
        inserts && changes > 0 && (moved || (!upsert && this.plans.effectsOf(plan, binding).setsRowid));
      this.#counters.own.changes = BigInt(changes);
      if (inserted) this.#counters.own.rowid = rowid;
      return [Number(changes), inserted ? encodeResult(rowid) : null, ...rows];
    } finally {
      if (marked && this.connection.db.inTransaction) this.#unmark(earlier);
    }
  }

  /** Puts back the rowid that the mark replaced. */
  #unmark(earlier: bigint): void {
    const { changes, rowid } = this.#counters.read();
    if (rowid === unlikelyRowid) this.#counters.set({ changes, rowid: earlier });
  }

  #rows(plan: Plan, binding: Binding, maxRows: number, mayStopEarly: boolean): [string[], WireValue[][]] {
    const rows: WireValue[][] = [];
    for (const row of plan.prepared.iterate(...binding) as Iterable<SqliteValue[]>) {
      if (rows.length < maxRows) {
        for (const value of row)
          this.#resultBytes += typeof value === "string" || Buffer.isBuffer(value) ? value.length + 3 : 4;
        if (this.#resultBytes > maxFrameBytes) throw tooLarge("result");
        rows.push(row.map(encodeResult));
      }
      // A write's constraints are checked at its end, and stopping early would hide their errors.
      if (mayStopEarly && rows.length >= maxRows) break;
    }
    return [rows.length > 0 ? plan.prepared.columns().map((column) => column.name) : [], rows];
  }
}
