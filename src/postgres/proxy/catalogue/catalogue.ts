/**
 * What the proxy knows of one database's schema on one server. It has no connection and no timer of its own: it asks
 * on the backends that clients are using anyway.
 *
 * A check compares a fingerprint of the schema. It is sent ahead of a client's transaction, so it costs no round trip.
 * Only if that has changed is anything read, and then only the objects that are new.
 *
 * Invariants:
 *  CA1. A transaction that ends after a check has seen a change is judged by the new schema, before its backend is
 *      given to anybody else. A change that came through the proxy is checked for before its client is answered.
 *  CA2. If something has begun to leave state, each backend is wiped before it next changes hands, since that may
 *      have run unseen. While the catalogue cannot be read, each is wiped at every change of hands.
 */
import { setImmediate as nextTurn } from "node:timers/promises";
import { now, pause } from "../../../core/alarm.js";
import { printable } from "../../../core/text.js";
import { ServerError } from "../../wire/fields.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import { fromHex, type Row } from "../session/questions.js";
import { Graph } from "./graph.js";
import { type CatalogueObject, readObject } from "./objects.js";
import {
  fingerprintSql,
  keysSql,
  objectColumns,
  type ObjectRow,
  objectsSql,
  preamble,
  wordsSql,
} from "./queries.js";
import { type Entry, report } from "./report.js";

export interface Reader {
  ask(sql: string): Promise<Row[]>;
}

export const checkSql = preamble + fingerprintSql;
export const maxObjects = 200_000;
const maxSourceBytes = 128 * 2 ** 20;
/** Above this many new objects, all are asked for. */
const maxKeysInQuery = 1000;
/** Checks are this far apart at least, and take a hundredth of one backend's time at most. */
const minIntervalMs = 100;
const intervalPerCost = 100;
const retryMs = 5000;
/** A new client, or a word that the catalogue lacks, brings a check forward. Such checks may run this far ahead of the usual rate. */
const maxAdvanceMs = 10_000;
const maxUnknownWords = 10_000;
/** A reader waits this long for another backend's answer, and then asks its own. */
const shareMs = 1000;
const sliceMs = 10;

/** A call, or a relation, outside a string. It is rough, since all that it decides is when to check. */
const namedThing = /'[^']*'|\b(?:from|into|update|join)\s+(?:"?\w+"?\.)?"?([a-z_]\w*)|\b([a-z_]\w*)"?\s*\(/gi;
const maxSearchedLength = 4096;

export class Catalogue {
  graph = new Graph([], []);
  /** A check has seen a change that has not been read. */
  isStale = false;
  /** Rises when backends may hold state that was not seen (CA2). */
  epoch = 0;
  isUnreadable = false;
  hasCachedSequences = false;
  readonly #version: number;
  readonly #log: (problem: string) => void;
  #objects = new Map<string, CatalogueObject>();
  #declarations: readonly string[] = [];
  #words = new Set<string>();
  readonly #unknownWords = new Set<string>();
  #fingerprint: string | undefined;
  /** What the last few checks took on the server. A backend's first is slow. */
  #costsMs: number[] = [];
  #checkAt = 0;
  #advancedUntil = 0;
  /** Counts the calls of `refresh`, and how many of them began before the last read that has ended. */
  #asked = 0;
  #served = 0;
  #reading: Promise<unknown> | undefined;

  /** `version` is the server's, as a number such as 150004. */
  constructor(version: number, log: (problem: string) => void) {
    this.#version = version;
    this.#log = log;
  }

  get entries(): Entry[] {
    return report(this.#objects.values(), this.graph);
  }

  /** Takes up the entries of `stateful_functions`. */
  declare(declarations: readonly string[]): void {
    if (declarations === this.#declarations) return;
    const isSame = declarations.join() === this.#declarations.join();
    this.#declarations = declarations;
    if (!isSame) this.#rebuild();
  }

  /** If a check is due, the caller must make it. */
  takeCheck(time: number): boolean {
    if (time < this.#checkAt) return false;
    this.#checkAt = time + this.#intervalMs;
    return true;
  }

  /** Whether `sql` names something that the catalogue lacks, for the first time. The caller must then check. */
  meetsNewName(sql: string): boolean {
    if (this.isUnreadable) return false;
    const head = sql.length > maxSearchedLength ? sql.slice(0, maxSearchedLength) : sql;
    let isNew = false;
    namedThing.lastIndex = 0;
    for (let found = namedThing.exec(head); found; found = namedThing.exec(head)) {
      const word = (found[1] ?? found[2])?.toLowerCase();
      if (word === undefined || this.#words.has(word) || this.#unknownWords.has(word)) continue;
      if (this.#unknownWords.size >= maxUnknownWords) this.#unknownWords.clear();
      // A part of a string would keep all of it alive.
      this.#unknownWords.add(Buffer.from(word.slice(0, 64)).toString());
      isNew = word.length < 64;
    }
    return isNew && this.#advance(maxAdvanceMs);
  }

  /** Whether a check can be spared before it is due. It leaves most of that room to new names. */
  takeEarlyCheck(): boolean {
    return !this.isUnreadable && this.#advance(maxAdvanceMs / 5);
  }

  #advance(limitMs: number): boolean {
    if (this.#advancedUntil - now() > limitMs) return false;
    this.#advancedUntil = Math.max(this.#advancedUntil, now()) + this.#intervalMs;
    return true;
  }

  /** The server has said that something does not exist. It may be created next. */
  forgetUnknownWords(): void {
    this.#unknownWords.clear();
  }

  /** Takes the row of `checkSql`. */
  onCheck([fingerprint, cached, costMs]: Row): void {
    this.hasCachedSequences = cached === "t";
    this.#costsMs = [...this.#costsMs.slice(-2), Number(costMs)];
    this.isStale ||= fingerprint !== this.#fingerprint;
  }

  /** Resolves when the schema is known as it was at this call, or is known to be unreadable. */
  async refresh(reader: Reader): Promise<void> {
    const ticket = ++this.#asked;
    const giveUp = this.#reading && pause(shareMs).then(() => "late");
    while (this.#reading && this.#served < ticket) {
      if ((await Promise.race([this.#reading, giveUp])) === "late") break;
    }
    if (this.#served >= ticket) return;
    const work = this.#read(reader, this.#asked);
    const reading = (this.#reading = work
      .catch(() => undefined)
      .then(() => {
        if (this.#reading === reading) this.#reading = undefined;
      }));
    await work;
  }

  /** To compile these queries takes longer than to run them. */
  get #preamble(): string {
    return this.#version >= 110_000 ? `${preamble}SET LOCAL jit = off; ` : preamble;
  }

  get #intervalMs(): number {
    if (this.isUnreadable) return retryMs;
    return Math.max(
      minIntervalMs,
      intervalPerCost * Math.min(...this.#costsMs, this.#costsMs.length < 2 ? 0 : Infinity),
    );
  }

  async #read(reader: Reader, ticket: number): Promise<void> {
    try {
      const [row = []] = await reader.ask(checkSql);
      this.onCheck(row);
      if (row[0] !== this.#fingerprint) {
        const [objects, words] = await this.#readObjects(reader);
        if (ticket < this.#served) return;
        const isSame =
          objects.size === this.#objects.size && [...objects.keys()].every((key) => this.#objects.has(key));
        [this.#objects, this.#words, this.#fingerprint] = [objects, words, row[0] ?? ""];
        if (!isSame) this.#rebuild();
      }
      if (this.isUnreadable) this.epoch++;
      this.isUnreadable = false;
    } catch (error) {
      const isRefusal = error instanceof TooLarge || (error instanceof ServerError && !error.isFatal);
      if (!isRefusal) throw error;
      if (!this.isUnreadable) this.#log(printable(error.message));
      this.isUnreadable = true;
      this.#fingerprint = undefined;
    }
    this.isStale = false;
    this.#served = Math.max(this.#served, ticket);
    this.#checkAt = now() + this.#intervalMs;
  }

  async #readObjects(reader: Reader): Promise<[Map<string, CatalogueObject>, Set<string>]> {
    const [[words] = [], ...listed] = await reader.ask(
      `${this.#preamble}${wordsSql}; ${keysSql(this.#version, maxObjects + 1)}`,
    );
    if (
      listed.length > maxObjects ||
      listed.reduce((sum, [, bytes]) => sum + Number(bytes), 0) > maxSourceBytes
    ) {
      throw new TooLarge(
        `it has over ${maxObjects} objects that run code, or ${maxSourceBytes / 2 ** 20} MiB of it`,
      );
    }
    const objects = new Map<string, CatalogueObject>();
    const missing: string[] = [];
    for (const [key] of listed) {
      const known = this.#objects.get(key ?? "");
      if (known) objects.set(key ?? "", known);
      else missing.push(key ?? "");
    }
    const sql = objectsSql(this.#version, missing.length > maxKeysInQuery ? undefined : missing);
    let sliceEnd = now() + sliceMs;
    for (const values of missing.length > 0 ? await reader.ask(this.#preamble + sql) : []) {
      const row = Object.fromEntries(
        objectColumns.map((name, index) => [name, values[index] ?? null]),
      ) as ObjectRow;
      if (!objects.has(row.key ?? "")) objects.set(row.key ?? "", readObject(row));
      if (now() < sliceEnd) continue;
      await nextTurn();
      sliceEnd = now() + sliceMs;
    }
    return [
      objects,
      new Set(
        fromHex(words ?? "")
          .toLowerCase()
          .split(" "),
      ),
    ];
  }

  #rebuild(): void {
    const before = this.graph;
    this.graph = new Graph([...this.#objects.values()], this.#declarations);
    if (this.graph.exceeds(before)) this.epoch++;
  }
}

class TooLarge extends ProtocolError {}
