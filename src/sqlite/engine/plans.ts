import { BoundedCache } from "../../core/bounded-cache.js";
import { maxPreparedLength, type Prepared } from "../driver.js";
import { type Binder, binderFor, type Binding } from "../sql/bind.js";
import type { Statement } from "../sql/classify.js";
import type { WriteConnection } from "./write-connection.js";

/** What only SQLite's compiled program can tell, since it depends on the schema and on triggers. */
export interface Effects {
  /** It may break or mend a foreign key that is checked only at COMMIT. */
  defersKeys: boolean;
  /** A row that it inserts gets a rowid: the target is no view, and no WITHOUT ROWID table. */
  setsRowid: boolean;
}

export interface Plan {
  readonly prepared: Prepared;
  readonly bind: Binder;
  effects?: Effects;
}

/** The flag on an Insert instruction that makes it set `last_insert_rowid()`. */
const setsLastRowid = 0x20n;

/** Callers' statements, prepared once for each version of the schema. */
export class Plans {
  /** A trigger, a view or a default calls `last_insert_rowid()` or `changes()`, so any statement may. */
  schemaReadsCounters = false;
  readonly #connection: WriteConnection;
  readonly #plans = new BoundedCache<Plan>(maxPreparedLength);
  #readVersion: Prepared | undefined;
  #schemaVersion: unknown;
  #mayDefer = true;
  #preparedLength = 0;

  constructor(connection: WriteConnection) {
    this.#connection = connection;
  }

  /** Call this with the write lock newly held: another process may have changed the schema. */
  refresh(): void {
    const version = (this.#readVersion ??= this.#connection.command("PRAGMA schema_version").pluck()).get();
    if (version === this.#schemaVersion) return;
    this.forget();
    const deferred = this.#connection.command("SELECT 1 FROM sqlite_schema WHERE sql LIKE '%deferred%'");
    this.#mayDefer = deferred.get() !== undefined;
    const recalling = this.#connection.command(
      "SELECT 1 FROM sqlite_schema WHERE sql LIKE '%last_insert_rowid%' OR sql LIKE '%changes()%'",
    );
    this.schemaReadsCounters = recalling.get() !== undefined;
    this.#schemaVersion = version;
  }

  /** Call this when we change the schema ourselves. If that is undone, its version number is used again. */
  forget(): void {
    this.#plans.clear();
    this.#schemaVersion = undefined;
  }

  of(sql: string, statement: Statement): Plan {
    const known = this.#plans.get(sql);
    if (known) return known;
    const prepared = this.#connection.db.prepare(sql.slice(statement.start, statement.end));
    this.#preparedLength += sql.length;
    const plan = {
      prepared: prepared.reader ? prepared.raw() : prepared,
      bind: binderFor(statement.parameters),
    };
    // A PRAGMA does its work while it is prepared.
    return statement.pragma ? plan : this.#plans.keep(sql, plan);
  }

  /** The driver frees a statement when V8 collects it, which knows nothing of its size, or else with its connection. */
  get wasteMemory(): boolean {
    return this.#preparedLength > 2 * maxPreparedLength;
  }

  /** False if no statement at all can have a deferred foreign key to answer for. */
  get mayDefer(): boolean {
    return this.#mayDefer && this.#connection.foreignKeys;
  }

  effectsOf(plan: Plan, binding: Binding): Effects {
    if (plan.effects) return plan.effects;
    const effects = { defersKeys: false, setsRowid: false };
    const listing = this.#connection.db.prepare(`EXPLAIN ${plan.prepared.source}`).iterate(...binding);
    // The programs of triggers follow the statement's own, each numbered from 0.
    let programs = 0;
    for (const { addr, opcode, p1, p5 } of listing as Iterable<{
      addr: bigint;
      opcode: string;
      p1: bigint;
      p5: bigint;
    }>) {
      if (addr === 0n) programs++;
      if (opcode === "FkCounter" && p1 !== 0n) effects.defersKeys = true;
      const inserts = opcode === "Insert" ? (p5 & setsLastRowid) !== 0n : opcode === "VUpdate" && p1 !== 0n;
      if (inserts && programs === 1) effects.setsRowid = true;
    }
    // With foreign keys off, their instructions are left out, so the answer is good for this call only.
    return this.#connection.foreignKeys ? (plan.effects = effects) : effects;
  }
}
