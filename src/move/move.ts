/**
 * Moves a SQLite file to a server: plan, create, load, compare, commit.
 *
 * 1. Every read of the file is in one snapshot.
 * 2. The commit comes only after every table has been read back and found equal, and the file found unchanged.
 * 3. A table that had rows is only read. If they are the file's rows, it counts as moved, so a move can be run again.
 */
import { codeOf, FairgateError } from "../core/errors.js";
import { type Address, isServerUrl, parseAddress } from "../servers/address.js";
import { reasonOf } from "../servers/failure.js";
import { compare, Digest } from "./compare.js";
import type { Epochs } from "./dates.js";
import { type Findings, MoveStopped, type Problem } from "./model.js";
import { alreadyExists, alreadyHasRows, type Plan, planMove } from "./plan.js";
import { type SilenceLimits, silenceLimits } from "./silence.js";
import { duplicates, longestKey } from "./source/keys.js";
import { examplesPerProblem, RowReader } from "./source/rows.js";
import { readSchema, type Schema } from "./source/schema.js";
import { Snapshot } from "./source/snapshot.js";
import {
  type DesignContext,
  type Load,
  type Row,
  RowRefused,
  type Statement,
  type Target,
} from "./target.js";
import type { Rules } from "./values.js";

export interface Progress {
  readonly step: "checking" | "loading" | "indexing" | "comparing";
  readonly table: string;
  readonly done: number;
  readonly rows: number;
}

export interface MoveOptions {
  readonly dryRun: boolean;
  readonly dataOnly: boolean;
  readonly epochs: Epochs;
  readonly onProgress: (progress: Progress) => void;
  readonly silence?: SilenceLimits;
}

export interface MoveResult extends Findings {
  readonly server: string;
  /** `verified` is true once the rows are on the server to stay, and were compared. */
  readonly tables: { name: string; rows: number; verified: boolean }[];
  readonly ddl: string[];
  /**
   * `found`: the server had every row already. `unknown`: the commit failed, or was not answered. `stale`: the file
   * was written to during the commit.
   */
  outcome: "moved" | "found" | "checked" | "stopped" | "unknown" | "stale";
}

const rowsPerReport = 4096;
const duplicateCodes = ["23505", "ER_DUP_ENTRY"];
const keyTooLong = "54000";

export async function move(file: string, url: string, options: MoveOptions): Promise<MoveResult> {
  const address = addressOf(file, url);
  const { silence = silenceLimits } = options;
  const snapshot = new Snapshot(file);
  try {
    const target =
      address.protocol === "postgres"
        ? await (await import("./postgres/target.js")).postgresTarget(address, silence)
        : await (await import("./mysql/target.js")).mysqlTarget(address, silence);
    return await new Move(snapshot, target, address, options).run().finally(() => target.close());
  } finally {
    snapshot.close();
  }
}

function addressOf(file: string, url: string): Address {
  const wrongUse = (message: string) => new FairgateError("FAIRGATE_CONFIG", message);
  if (isServerUrl(file))
    throw wrongUse("The SQLite file comes first, and then the server: fairgate move FILE URL");
  if (!/^\s*(postgres|mysql|mariadb|tidb)[\w+]*:\/\//i.test(url))
    throw wrongUse("Give the server as a URL that starts with postgres:// or mysql://.");
  return parseAddress(url);
}

function epochsFor({ tables, maker }: Schema, given: Epochs): Epochs {
  const labels = tables.flatMap((table) => table.columns.map(({ name }) => `${table.name}.${name}`));
  const unknown = [...given.columns.keys()].find((label) => !labels.includes(label));
  if (unknown !== undefined)
    throw new MoveStopped({ reason: `--epoch names ${unknown}, and the file has no such column` });
  if (maker !== "prisma" || given.others) return given;
  // Prisma reads every number as milliseconds.
  const columns = new Map(labels.map((label) => [label, given.columns.get(label) ?? "milliseconds"]));
  return { columns, others: undefined };
}

class Move {
  readonly #result: MoveResult;
  readonly #digests = new Map<Load, Digest>();
  #rules: Rules;

  constructor(
    readonly snapshot: Snapshot,
    readonly target: Target,
    readonly address: Address,
    readonly options: MoveOptions,
  ) {
    const notes = new Set<string>();
    this.#result = {
      server: address.label,
      tables: [],
      ddl: [],
      skipped: [],
      problems: [],
      notes,
      outcome: "stopped",
    };
    this.#rules = { dialect: target.dialect, epochs: options.epochs, notes };
  }

  async run(): Promise<MoveResult> {
    const result = this.#result;
    try {
      const plan = await this.#plan();
      for (const load of plan.present) await this.#comparePresent(load);
      if (this.options.dryRun) {
        for (const load of [...plan.design.loads, ...plan.fills]) this.#check(load);
        for (const load of plan.design.loads) {
          for (const index of load.table.indexes)
            result.problems.push(...duplicates(load, index, this.#context));
        }
        result.outcome = "checked";
      } else if (result.problems.length === 0) {
        await this.#write(plan);
      }
    } catch (error) {
      result.problems.push(this.#problemOf(error));
    }
    // MySQL's tables are designed under two sets of names, which finds each omission twice.
    const skipped = new Map(result.skipped.map((item) => [JSON.stringify(item), item]));
    return { ...result, skipped: [...skipped.values()] };
  }

  get #context(): DesignContext {
    return { snapshot: this.snapshot, rules: this.#rules, findings: this.#result };
  }

  async #plan(): Promise<Plan> {
    const { snapshot, target, options } = this;
    const result = this.#result;
    const schema = readSchema(snapshot);
    result.skipped.push(...schema.skippedObjects);
    if (schema.tables.length === 0)
      throw new MoveStopped({ reason: `${snapshot.file} has no tables to move` });
    this.#rules = { ...this.#rules, epochs: epochsFor(schema, options.epochs) };
    if (!options.dryRun) await target.begin();
    const plan = await planMove(schema, target, options.dataOnly, this.#context);
    if (
      !options.dataOnly &&
      schema.tables.some(({ columns }) => columns.some(({ type }) => type.kind === "text"))
    )
      result.notes.add("SQLite's LIKE ignores case. For that on the server, put lower() on both sides.");
    result.ddl.push(...plan.design.ddl);
    const moved = new Set([...plan.design.loads, ...plan.fills, ...plan.present].map(({ table }) => table));
    for (const { name, rows } of schema.tables.filter((table) => moved.has(table)))
      result.tables.push({ name, rows, verified: false });
    return plan;
  }

  async #write({ design, fills, present }: Plan): Promise<void> {
    const { target } = this;
    const result = this.#result;
    for (const statement of design.beforeRows) await this.#run(statement, design.loads);
    for (const load of design.loads) await this.#load(load);
    for (const statement of design.afterRows) {
      this.options.onProgress({ step: "indexing", table: statement.table, done: 0, rows: 0 });
      await this.#run(statement, design.loads);
    }
    if (fills.length > 0) await target.fill(fills, (load) => this.#load(load));
    // Only now, since loading one table can change another through a trigger.
    const loads = [...design.loads, ...fills, ...present];
    const wrote = loads.length > present.length;
    for (const load of wrote ? loads : []) {
      const difference = await this.#compare(load);
      if (difference) throw new MoveStopped(difference);
    }
    await target.prepareCommit(loads);
    const written = `${this.snapshot.file} was written to during the move`;
    if (this.snapshot.endAndCheckChanged())
      throw new MoveStopped({ reason: `${written}. Stop its writers, and run this again` });
    result.outcome = "unknown";
    await target.commit(loads);
    result.outcome = "stale";
    if (this.snapshot.endAndCheckChanged()) throw new MoveStopped({ reason: written });
    result.outcome = wrote ? "moved" : "found";
    for (const table of result.tables) table.verified = true;
  }

  /** The server does not say which row an index refused, so the file is searched for it. */
  async #run({ table, sql, index }: Statement, loads: readonly Load[]): Promise<void> {
    await this.target.run(sql).catch((error: unknown) => {
      const start = sql.split("\n", 1).join().replace(/ \($/, "");
      const reason = `${this.#problemOf(error).reason} (in ${start})`;
      const load = loads.find((candidate) => candidate.table.name === table);
      if (!load || !index) throw new MoveStopped({ table, reason });
      if (codeOf(error) === keyTooLong)
        throw new MoveStopped({
          ...longestKey(load, index, this.snapshot),
          reason: `${reason}. This row has the longest key`,
        });
      const [duplicate] = duplicateCodes.includes(codeOf(error))
        ? duplicates(load, index, this.#context)
        : [];
      throw new MoveStopped(duplicate ?? { table, reason });
    });
  }

  /** Counts rows, and reports now and then. */
  #counter(step: Progress["step"], { table: { name, rows } }: Load): () => void {
    let done = 0;
    this.options.onProgress({ step, table: name, done, rows });
    return () => {
      if (++done % rowsPerReport === 0) this.options.onProgress({ step, table: name, done, rows });
    };
  }

  /** Lists every value that would stop the move. */
  #check(load: Load): Digest {
    const { problems } = this.#result;
    const counts = new Map<string, number>();
    const digest = new Digest(load, "file");
    const count = this.#counter("checking", load);
    const rows = new RowReader(this.snapshot, load, this.#rules).rows((column, describe) => {
      const seen = (counts.get(column) ?? 0) + 1;
      counts.set(column, seen);
      if (seen <= examplesPerProblem) problems.push(describe());
    });
    for (const row of rows) {
      digest.add(row);
      count();
    }
    for (const [column, seen] of counts) {
      const more = seen - examplesPerProblem;
      if (more > 0)
        problems.push({ table: load.table.name, column, reason: `${more} more values cannot be moved` });
    }
    return digest;
  }

  async #comparePresent(load: Load): Promise<void> {
    this.#digests.set(load, this.#check(load));
    if (!(await this.#compare(load))) return;
    const reason = (await this.target.hasRows(load.name)) ? alreadyHasRows : alreadyExists;
    this.#result.problems.push({ table: load.table.name, reason });
  }

  async #load(load: Load): Promise<void> {
    const reader = new RowReader(this.snapshot, load, this.#rules);
    const digest = new Digest(load, "file");
    this.#digests.set(load, digest);
    const count = this.#counter("loading", load);
    const hasComputed = load.fields.some(({ computed }) => computed);
    function* rows(): Generator<Row, void> {
      const stop = (_: string, describe: () => Problem) => {
        throw new MoveStopped(describe());
      };
      for (const row of reader.rows(stop)) {
        digest.add(row);
        count();
        yield hasComputed ? row.filter((_, at) => !load.fields[at]?.computed) : row;
      }
    }
    const source = rows();
    try {
      await this.target.write(load, source).finally(() => source.return());
    } catch (error) {
      const place = error instanceof RowRefused && {
        ...(error.column !== undefined && { column: error.column }),
        row: reader.labelAt(error.position),
      };
      throw new MoveStopped({ table: load.table.name, ...place, ...this.#problemOf(error) });
    }
  }

  #compare(load: Load): Promise<Problem | undefined> {
    const reader = new RowReader(this.snapshot, load, this.#rules);
    const expected = this.#digests.get(load) ?? this.#check(load);
    const { name: table, rows } = load.table;
    if (expected.rows !== rows)
      throw new MoveStopped({
        table,
        reason: `it has ${rows} rows, and ${expected.rows} were read. The file may be damaged`,
      });
    return compare(this.target, reader, expected, this.#counter("comparing", load));
  }

  #problemOf(error: unknown): Problem {
    if (error instanceof MoveStopped) return error.problem;
    const reason = reasonOf(this.address, error);
    if (codeOf(error).startsWith("SQLITE_"))
      return { reason: `${this.snapshot.file} cannot be read: ${reason}` };
    // PostgreSQL gives the key of a duplicate, or of an orphan, apart from its message.
    const { detail, hint } = error as { detail?: string; hint?: string };
    const more = [detail, hint].flatMap((text) => (text ? reasonOf(this.address, new Error(text)) : []));
    return { reason: [reason, ...more].join(". ") };
  }
}
