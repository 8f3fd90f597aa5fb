import assert from "node:assert/strict";
import type { WireFailure } from "../../dist/sqlite/transport/messages.js";
import type { Call } from "./calls.js";
import type { Disk } from "./disk.js";
import type { World } from "./world.js";

/** Longer than news of a mishap takes to reach everybody. */
const newsMs = 400;

/** Holds what each caller was told against what is in the file (S4, G1, G2, C1, R1, R2). */
export class Ledger {
  readonly calls: Call[] = [];
  readonly #world: World;
  readonly #disk: Disk;
  readonly #mishaps: { what: string; at: number }[] = [];
  readonly #lastStored = new Map<Call["client"], number>();
  #lastRowid = 0;

  constructor(world: World, disk: Disk) {
    this.#world = world;
    this.#disk = disk;
  }

  /** Something has happened that may excuse an "unknown". */
  mishap(what: "fsync" | "broker" | "sql") {
    this.#mishaps.push({ what, at: this.#world.now });
  }

  stored(call: Call, rowid?: number) {
    this.settle(call, "stored");
    const rows = this.#disk.rowsOf(call.name);
    assert.equal(rows.length, call.rows, `call ${call.name} was acknowledged, and is not committed once`);
    if (rowid !== undefined)
      assert.equal(rowid, rows[0], `call ${call.name} got a result that is not its own`);
  }

  failed(call: Call, { code, outcome, message }: WireFailure) {
    const { name, client } = call;
    this.settle(call, outcome === "unknown" ? "unknown" : "not stored", code);
    if (outcome === "unknown") {
      const mishaps = this.#mishaps.filter(({ at }) => at > call.madeAt - newsMs);
      assert(mishaps.length > 0, `call ${name} is "unknown" for no reason`);
      // A write is tried again after one crash of the SQL thread, but not after two.
      if (client.exactlyOnce && code === "FAIRGATE_CONNECTION_LOST")
        assert(
          mishaps.filter(({ what }) => what === "sql").length > 1,
          `call ${name} has a receipt to go by`,
        );
    }
    if (code === "FAIRGATE_ABORTED") assert(call.aborted, `call ${name} got another's abort`);
    else if (code === "FAIRGATE_STATEMENT_TIMEOUT")
      assert(call.statementMs >= (call.statementTimeoutMs || Infinity), `call ${name} was stopped too soon`);
    else if (!/^(FAIRGATE_|SQLITE_FULL|SQLITE_IOERR)/.test(code))
      assert(call.ownError?.test(code), `call ${name} got another's error: ${code} ${message}`);
    if (code === "SQLITE_CONSTRAINT_UNIQUE") {
      const rival = this.#disk.observer.prepare("SELECT 1 FROM claims WHERE key = ?").get(call.claims);
      assert(rival, `call ${name} lost to a row that was never committed`);
    }
  }

  settle(call: Call, outcome: Call["outcome"], code = "") {
    assert.equal(call.outcome, undefined, `call ${call.name} was answered twice`);
    call.outcome = outcome;
    this.#world.note(`${call.kind} ${outcome}`, `call ${call.name}`);
    if (code) this.#world.note(code);
  }

  /** A handle's writes and transactions are stored in the order made, whatever was lost on the way. */
  readNewRows() {
    const rows = this.#disk.observer.prepare("SELECT rowid, call FROM log WHERE rowid > ?").raw();
    for (const [rowid, name] of rows.all(this.#lastRowid) as number[][]) {
      const { client, kind } = this.calls[name];
      this.#lastRowid = rowid;
      if (kind === "turn") continue;
      if (name < this.#lastStored.get(client)!)
        this.#world.failure ??= new Error(
          `call ${name}, a ${kind}, was stored after a later one of its handle`,
        );
      this.#lastStored.set(client, name);
    }
  }

  audit() {
    this.readNewRows();
    for (const { name, outcome, rows } of this.calls) {
      assert(outcome, `call ${name} was never answered`);
      const allowed = { stored: [rows], "not stored": [0], unknown: [0, rows] }[outcome];
      const found = this.#disk.rowsOf(name).length;
      assert(allowed.includes(found), `call ${name} was ${outcome}, and has ${found} of its ${rows} rows`);
    }
    assert.equal(this.#disk.observer.pragma("integrity_check", { simple: true }), "ok");
  }
}
