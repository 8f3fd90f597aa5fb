/** The statements that a client has run since it was last at rest, and what the catalogue says that they hide. */
import { now } from "../../../core/alarm.js";
import type { Graph } from "../catalogue/graph.js";
import { catalogueOf, needWipe, sendCheck } from "../catalogue/inspection.js";
import type { Catalogue } from "../catalogue/catalogue.js";
import type { Pool } from "../pool/pool.js";
import type { Session } from "../session/session.js";
import type { Dialect } from "../sql/dialect.js";
import { type Effects, Pin } from "../sql/effects.js";
import { noEffects } from "../sql/scan.js";
import type { Backend } from "./backend.js";
import type { Text } from "./statements.js";

/** Past these, statements are not kept. If the schema then turns out to have changed, the backend is wiped (CA2). */
const maxStatements = 1000;
const maxBytes = 2 ** 20;
const opens = /^\s*(?:begin|start\s+transaction)\b[^;$]*;?\s*$/i;
const namesCode = /\b(?:function|procedure|trigger|view)\b/i;
const adjusts = /^\s*set\s+(?:local\s|transaction\s+(?!snapshot))[^;$]*;?\s*$/i;

export class StatementLog {
  readonly #pool: Pool;
  /** False in session mode, where a client's backend is its own anyway. */
  readonly #inspects: boolean;
  /** Most transactions are one statement, and need no list. */
  #first: string | undefined;
  #later: string[] | undefined;
  #bytes = 0;
  /** What the first of them was judged by. */
  #graph: Graph | undefined;
  #mustCheck = false;
  /** A program often connects just after its migration has run. */
  #isNewClient = true;

  constructor(pool: Pool, inspects: boolean) {
    this.#pool = pool;
    this.#inspects = inspects;
  }

  /** The SQL that brings a backend to where this one is, if it has done no more than begin a transaction. */
  get opening(): string | undefined {
    const statements = this.#statements;
    const isAll = this.#bytes <= maxBytes && statements.length < maxStatements;
    return isAll && statements.every((sql, index) => (index === 0 ? opens : adjusts).test(sql))
      ? statements.join("\n;")
      : undefined;
  }

  /** `own` with what the statement hides. A prepared statement remembers that in its `text`. */
  judge(backend: Backend, sql: string, own: Readonly<Effects>, text?: Text): Readonly<Effects> {
    const graph = this.#catalogue(backend)?.graph;
    if (!graph) return own;
    const { dialect } = backend;
    const known = text?.judged;
    if (known?.graph === graph && known.sharesEncoding === dialect.sharesEncoding) return known.effects;
    const hidden = graph.hiddenIn(sql, dialect);
    for (const number of hidden ? own.setsByParameter : []) hidden?.setsByParameter.add(number);
    const effects = hidden?.add(own) ?? own;
    if (text) text.judged = { graph, sharesEncoding: dialect.sharesEncoding, effects };
    return effects;
  }

  /** Notes a FunctionCall, as of a large object, and gives what it hides. It is work, so it ends the `opening`. */
  addCall(backend: Backend, id: number): Readonly<Effects> | undefined {
    this.add(backend, "", noEffects);
    return this.#catalogue(backend)?.graph.ofFunction(id);
  }

  /** Has the schema checked, if that is due. `sql` is a text that the client has just sent, or empty. */
  check(backend: Backend, sql: string, isAtRest: boolean): void {
    const catalogue = this.#catalogue(backend);
    if (!catalogue) return;
    const meetsNewName = sql !== "" && catalogue.meetsNewName(sql);
    if (!isAtRest) this.#mustCheck ||= meetsNewName;
    else if (
      catalogue.takeCheck(now()) ||
      meetsNewName ||
      (this.#isNewClient && catalogue.takeEarlyCheck())
    ) {
      sendCheck(backend, catalogue);
    }
    this.#isNewClient = false;
  }

  add(backend: Backend, sql: string, { defines }: Readonly<Effects>): void {
    this.#graph ??= this.#catalogue(backend)?.graph;
    this.#mustCheck ||= defines;
    // Code that is made, run and dropped in one transaction never shows in the catalogue.
    if (defines && namesCode.test(sql)) needWipe(backend);
    this.#bytes += sql.length;
    if (this.#bytes > maxBytes) return;
    if (this.#first === undefined) this.#first = sql;
    else if ((this.#later ??= []).length < maxStatements) this.#later.push(sql);
  }

  onError(backend: Backend, code: string): void {
    if (code === "42883" || code === "42P01") this.#catalogue(backend)?.forgetUnknownWords();
  }

  isUnsettled(backend: Backend): boolean {
    const catalogue = this.#catalogue(backend);
    if (!catalogue) return false;
    return this.#mustCheck || catalogue.isStale || (this.#graph ?? catalogue.graph) !== catalogue.graph;
  }

  /** Reads the schema if need be. If that is not what the statements were judged by, they are judged again (CA1). */
  async settle(backend: Backend, session: Session): Promise<void> {
    const catalogue = this.#catalogue(backend);
    if (!catalogue) return;
    if (this.#mustCheck || catalogue.isStale) await catalogue.refresh(backend);
    if (this.#graph && this.#graph !== catalogue.graph) {
      this.#judgeAgain(this.#graph, catalogue.graph, backend.dialect, session);
    }
    this.clear();
  }

  clear(): void {
    this.#bytes = 0;
    this.#first = this.#later = this.#graph = undefined;
    this.#mustCheck = false;
  }

  get #statements(): string[] {
    return this.#first === undefined ? [] : [this.#first, ...(this.#later ?? [])];
  }

  #judgeAgain(before: Graph, after: Graph, dialect: Dialect, session: Session): void {
    for (const sql of new Set(this.#statements)) {
      const effects = after.hiddenIn(sql, dialect);
      if (!effects?.touchesSession) continue;
      // The values of its parameters are gone by now.
      const known = before.hiddenIn(sql, dialect)?.setsByParameter;
      if ([...effects.setsByParameter].some((number) => !known?.has(number))) effects.pins |= Pin.setting;
      session.noteChanges().add(effects);
    }
  }

  #catalogue(backend: Backend): Catalogue | undefined {
    return this.#inspects ? catalogueOf(this.#pool, backend) : undefined;
  }
}
