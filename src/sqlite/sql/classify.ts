/**
 * What a statement would do, judged from its text. Preparing it to find out is not safe: flag PRAGMAs
 * act when they are prepared, and SQLite calls BEGIN and ATTACH read-only.
 */
import { BoundedCache } from "../../core/bounded-cache.js";
import { checkText } from "../../core/calls.js";
import { type Token, tokens } from "../../core/lexer.js";

export type Kind =
  | "read"
  /** INSERT, UPDATE and DELETE, and whatever SQLite will call a syntax error. */
  | "write"
  /** Changes the schema or the file's header. */
  | "schema"
  /** Cannot run inside a transaction. */
  | "maintenance"
  /** Begins or ends a transaction or a savepoint. */
  | "control"
  /** Changes the connection, not the file. */
  | "session";

export interface Statement {
  readonly kind: Kind;
  /** The keyword that says what it does, past any WITH clause, in lower case. */
  readonly verb: string;
  readonly pragma: { readonly name: string; readonly value: string | undefined } | undefined;
  /** Every parameter as it is written, in order. */
  readonly parameters: readonly string[];
  readonly upsert: boolean;
  /** Calls one of the functions that report on the connection's earlier statements. */
  readonly readsCounters: "last_insert_rowid" | "changes" | "total_changes" | undefined;
  /** Its answer is fixed when it is prepared, from the schema as the connection last saw it. */
  readonly introspects: boolean;
  /** How the name of the file begins, in ATTACH and VACUUM INTO. */
  readonly path: Token | undefined;
  readonly start: number;
  readonly end: number;
}

const kinds = (kind: Kind, names: string): [string, Kind][] => names.split(" ").map((name) => [name, kind]);
const verbs = new Map([
  ...kinds("read", "select values"),
  ...kinds("schema", "create drop alter analyze reindex"),
  ...kinds("maintenance", "vacuum"),
  ...kinds("control", "begin commit end rollback savepoint release"),
  ...kinds("session", "attach detach"),
]);
const pragmaActions = new Map([
  ...kinds("schema", "optimize incremental_vacuum"),
  ...kinds("maintenance", "wal_checkpoint"),
  ...kinds("session", "fairgate_hold fairgate_release fairgate_resume"),
]);
const pragmasWithValue = new Map([
  ...kinds("read", "table_info table_xinfo table_list index_list index_info index_xinfo foreign_key_list"),
  ...kinds("read", "foreign_key_check integrity_check quick_check"),
  ...kinds("schema", "user_version application_id"),
]);

/** Enough for `EXPLAIN QUERY PLAN CREATE VIRTUAL TABLE IF NOT EXISTS temp . name`. */
const headLength = 12;

/** Quoted text may spell a name, but never a keyword or punctuation. */
function syntaxOf(token: Token | undefined): string | undefined {
  return token?.kind === "quoted" ? undefined : token?.text;
}

/** Gathers what matters of one statement as its tokens pass, in memory that only its parameters grow. */
class Scan {
  readonly head: Token[] = [];
  readonly parameters: string[] = [];
  explained = false;
  verb = "";
  upsert = false;
  readsPragma = false;
  readsCounters: Statement["readsCounters"];
  depth = 0;
  last: Token | undefined;
  beforeLast: Token | undefined;

  add(token: Token): void {
    const { kind, text } = token;
    const previous = syntaxOf(this.last);
    if (this.verb === "" && kind === "word" && ["explain", "query", "plan"].includes(text)) {
      this.explained = true;
    } else {
      if (this.head.length < headLength) this.head.push(token);
      if (this.verb === "") this.verb = kind === "word" ? text : "?";
    }
    if (text.startsWith("pragma_")) this.readsPragma = true;
    if (kind === "parameter" && !this.inModuleArguments) this.parameters.push(text);
    else if (kind === "word") {
      if (this.verb === "with" && this.depth === 0 && previous === ")" && text !== "as") this.verb = text;
      if (text === "update" && previous === "do") this.upsert = true;
    } else if (kind === "symbol" && text === "(") this.depth++;
    else if (kind === "symbol" && text === ")") {
      this.depth--;
      const called = previous === "(" && this.readsCounters !== "total_changes" ? this.beforeLast?.text : "";
      if (called === "last_insert_rowid" || called === "changes" || called === "total_changes")
        this.readsCounters = called;
    }
    this.beforeLast = this.last;
    this.last = token;
  }

  /** A virtual table's arguments may hold any token, and only its module reads them. */
  get inModuleArguments(): boolean {
    return this.verb === "create" && this.depth > 0 && this.head[1]?.text === "virtual";
  }

  /** A trigger's body has semicolons of its own, and ends at `; END`. */
  get inTriggerBody(): boolean {
    const words = this.head.slice(1, 3).map((token) => token.text);
    const trigger = words[0] === "trigger" || (words[1] === "trigger" && isTemp(words[0]));
    const ended = syntaxOf(this.last) === "end" && syntaxOf(this.beforeLast) === ";";
    return this.verb === "create" && trigger && !ended;
  }

  finish(start: number, end: number): Statement {
    const { verb, parameters, upsert } = this;
    const words = this.head.map((token) => token.text);
    const pragma = verb === "pragma" ? pragmaOf(words) : undefined;
    let kind = verbs.get(verb) ?? "write";
    if (pragma) {
      const asked = pragma.value === undefined ? "read" : pragmasWithValue.get(pragma.name);
      kind = pragmaActions.get(pragma.name) ?? asked ?? "session";
      if (kind === "schema" && words[1] === "temp") kind = "session";
    } else if (verb === "create" && createsTemp(words)) kind = "session";
    if (this.explained && !(pragma && kind === "session")) kind = "read";
    const readsCounters = kind === "read" || kind === "write" ? this.readsCounters : undefined;
    const introspects = this.explained || this.readsPragma || pragma !== undefined;
    const path = this.explained ? undefined : pathOf(verb, this.head);
    return { kind, verb, pragma, parameters, upsert, readsCounters, introspects, path, start, end };
  }
}

function isTemp(word: string | undefined): boolean {
  return word === "temp" || word === "temporary";
}

function createsTemp(words: readonly string[]): boolean {
  const nameAt = words.findIndex((word) => ["table", "view", "index", "trigger"].includes(word)) + 1;
  const at = words[nameAt] === "if" && words[nameAt + 1] === "not" ? nameAt + 3 : nameAt;
  return isTemp(words[1]) || (words[at] === "temp" && words[at + 1] === ".");
}

function pathOf(verb: string, head: readonly Token[]): Token | undefined {
  if (verb === "attach") return head[syntaxOf(head[1]) === "database" ? 2 : 1];
  const into = verb === "vacuum" ? head.findIndex((token) => syntaxOf(token) === "into") : -1;
  return into < 0 ? undefined : head[into + 1];
}

function pragmaOf(words: readonly string[]): NonNullable<Statement["pragma"]> {
  const at = words[2] === "." ? 3 : 1;
  return { name: words[at] ?? "", value: words.length > at + 1 ? (words[at + 2] ?? "") : undefined };
}

/** The statements of a script, without the empty ones. */
export function* statementsOf(script: string): Generator<Statement, void> {
  let scan = new Scan();
  let start = 0;
  for (const token of tokens(script)) {
    if (token.kind === "symbol" && token.text === ";" && !scan.inTriggerBody && !scan.inModuleArguments) {
      if (scan.last) yield scan.finish(start, token.end);
      scan = new Scan();
    } else {
      if (!scan.last) start = token.start;
      scan.add(token);
    }
  }
  if (scan.last) yield scan.finish(start, script.length);
}

const classified = new BoundedCache<Statement>();

/** The one statement in `sql`. Throws a TypeError if there is none, or more. */
export function classify(sql: string): Statement {
  const known = classified.get(sql);
  if (known) return known;
  checkText(sql);
  const [statement, another] = statementsOf(sql);
  if (!statement) throw new TypeError("The SQL holds no statement.");
  if (another) throw new TypeError("The SQL holds more than one statement. Use batch, or exec for a script.");
  return classified.keep(sql, statement);
}

export function isRead(sql: string): boolean {
  return classify(sql).kind === "read";
}

/** True for text that `batch` does not take: several statements, or VACUUM. */
export function needsExec(sql: string): boolean {
  const [statement, another] = statementsOf(sql);
  return another !== undefined || statement?.verb === "vacuum";
}
