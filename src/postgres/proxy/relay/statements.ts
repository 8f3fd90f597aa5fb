/**
 * One client's prepared statements, which follow it from backend to backend.
 *
 * A client's name is its own. A backend knows a statement by its text and by the settings that give the text its
 * meaning, under a name of the proxy's, and parses it again when a client that needs it comes along.
 *
 * Invariants:
 *  P1. A client's Parse goes to the server, so it gets the errors and the columns of today, never a cached plan's.
 *      `adopt` is the one exception.
 *  P2. A statement runs only with the parameters and columns that it had when the client prepared it. Otherwise the
 *      client gets 0A000, as on a connection of its own.
 *  P3. The books are kept as requests are sent, and put right if one fails or is skipped. Within a batch that is
 *      safe, since an error skips all that relied on it. A later batch waits for the outcome.
 *  P4. The unnamed statement that a client uses is the one that it parsed last, or none. It is never another's.
 */
import type { BoundedCache } from "../../../core/bounded-cache.js";
import { Fields } from "../../wire/fields.js";
import { closeStatement, describeStatement, errorResponse, fromUtf8, message } from "../../wire/messages.js";
import { failedStatus, Reply, Request } from "../../wire/types.js";
import type { Graph } from "../catalogue/graph.js";
import type { Traffic } from "../pool/database.js";
import { type Dialect, mask } from "../sql/dialect.js";
import type { Effects } from "../sql/effects.js";
import { scan } from "../sql/scan.js";
import type { Backend } from "./backend.js";
import { digest, type Prepared, unknown } from "./prepared-cache.js";
import { expect, type Expected } from "./replies.js";

/** What follows the name in a Parse. The clients of a pool share one for each text. */
export interface Text {
  readonly body: string;
  /** Masked. */
  readonly sql: string;
  readonly effects: Readonly<Effects>;
  readonly digest: string;
  /** The server has accepted it before. */
  parsed: boolean;
  /** Its parameters' types, if it gave no rows when it was last described. */
  rowless?: string | undefined;
  /** Its effects with those that it hides, by the catalogue as it last was. */
  judged?: { graph: Graph; sharesEncoding: boolean; effects: Readonly<Effects> };
}

interface Statement {
  readonly text: Text;
  /** Undefined if the client will take whatever columns the statement has at its next use. */
  shape: string | undefined;
  /** The client asked for the columns once, and may rely on them. Others ask each time that they run it. */
  described: boolean;
}

/** What must happen before a statement can be used: nothing, a wait for all replies, or this error. */
export type Readiness = { name: string; expected: Expected | undefined } | "wait" | Buffer;

const maxNameBytes = 1000;
const maxStatements = 10_000;
const maxTextBytes = 64 * 2 ** 20;

// Drivers know a stale plan by this routine's name, and then prepare the statement again.
const stalePlan = errorResponse("ERROR", "0A000", "cached plan must not change result type", {
  R: "RevalidateCachedQuery",
});
const tooMany = errorResponse(
  "ERROR",
  "54000",
  `a client may have ${maxStatements} prepared statements, with ${maxTextBytes / 2 ** 20} MiB of SQL; close some`,
);

export class Statements {
  /** False where names go to the server as they are: in session mode, or with no cache. */
  renames = false;
  /** Empty statements that stand in for the client's on the server, for DEALLOCATE to remove. */
  placeholders: string[] = [];
  #cacheLimit = 0;
  readonly #traffic: Traffic;
  readonly #texts: BoundedCache<Text>;
  readonly #named = new Map<string, Statement>();
  #textBytes = 0;
  #unnamed: Text | undefined;
  /** What was parsed again for the message that is waiting. */
  #refreshed: Prepared | undefined;

  constructor(texts: BoundedCache<Text>, traffic: Traffic) {
    this.#texts = texts;
    this.#traffic = traffic;
  }

  get count(): number {
    return this.#named.size;
  }

  /** Takes up `max_prepared_statements`, between leases. A client that has statements goes on as it began. */
  limitTo(cacheLimit: number): void {
    if (this.#named.size === 0) this.renames = cacheLimit > 0;
    if (cacheLimit > 0) this.#cacheLimit = cacheLimit;
  }

  textOf(name: string): Text | undefined {
    return name === "" ? this.#unnamed : this.#named.get(name)?.text;
  }

  /** Unnamed statements often hold their values, and are not worth sharing. */
  read(name: string, body: string, dialect: Dialect): Text {
    const { backslashes } = dialect;
    const shared = name !== "" && isPlain(dialect);
    const known = shared ? this.#texts.get(body) : undefined;
    if (known) return known;
    const sql = mask(body.slice(0, Math.max(body.indexOf("\0"), 0)), dialect);
    const text = { body, sql, effects: scan(sql, backslashes), digest: name && digest(body), parsed: false };
    return shared ? this.#texts.keep(body, text) : text;
  }

  /**
   * Takes a statement that the server has accepted before, without a backend. A program that prepares on one
   * connection while its others hold every backend, as pgbench does, would otherwise wait for itself.
   */
  adopt(name: string, body: string, dialect: Dialect): boolean {
    const text = isPlain(dialect) ? this.#texts.get(body) : undefined;
    if (!this.renames || name === "" || !text?.parsed || this.#refusal(name, text)) return false;
    this.#put(name, { text, shape: undefined, described: false });
    this.#traffic.clientParses++;
    return true;
  }

  /** The caller sends the client's own Parse with this entry. */
  parseUnnamed(backend: Backend, text: Text): Expected {
    const [before, onServer] = [this.#unnamed, backend.prepared.unnamed];
    this.#unnamed = backend.prepared.unnamed = text;
    backend.prepared.unnamedChangedAt = backend.replies.sent + 1;
    return expect(Request.parse, "all", {
      onFailure: (code) => {
        if (backend.prepared.unnamed === text)
          backend.prepared.unnamed = code === undefined ? onServer : unknown;
        if (this.#unnamed === text) this.#unnamed = code === undefined ? before : undefined;
      },
    });
  }

  /** A Query ends the unnamed statement. */
  forgetUnnamed(): void {
    this.#unnamed = undefined;
  }

  /** Gives the error, if the client may not have this statement. */
  parse(backend: Backend, name: string, text: Text): Buffer | undefined {
    const refusal = this.#refusal(name, text);
    if (refusal) {
      // The server looks at the SQL before the name, and its own error would come first.
      if (this.renames) this.#prepare(backend, text, "errors");
      backend.prepared.namedChangedAt = backend.replies.sent;
      return refusal;
    }
    const statement: Statement = { text, shape: undefined, described: false };
    this.#put(name, statement);
    if (this.renames) this.#traffic.clientParses++;
    const undo = (): void => {
      if (this.#named.get(name) === statement) this.#put(name, undefined);
    };
    if (this.renames) this.#prepare(backend, text, "all", undo, (shape) => (statement.shape = shape));
    else backend.request(expect(Request.parse, "all", { onFailure: undo }), parseMessage(name, text.body));
    backend.prepared.namedChangedAt = backend.replies.sent;
    return undefined;
  }

  /** The caller sends the client's own Close with this entry. The backend keeps its statement for others. */
  close(backend: Backend, name: string): Expected {
    const [statement, unnamed, onServer] = [this.#named.get(name), this.#unnamed, backend.prepared.unnamed];
    if (name === "") this.#unnamed = backend.prepared.unnamed = undefined;
    else this.#put(name, undefined);
    backend.prepared[name === "" ? "unnamedChangedAt" : "namedChangedAt"] = backend.replies.sent + 1;
    return expect(Request.close, "all", {
      onFailure: () => {
        if (name !== "") this.#put(name, statement);
        else
          [this.#unnamed, backend.prepared.unnamed] = [
            this.#unnamed ?? unnamed,
            backend.prepared.unnamed ?? onServer,
          ];
      },
    });
  }

  /** Whether a message about this name must wait for an earlier batch (P3). */
  mustWait({ replies, prepared }: Backend, name: string): boolean {
    return replies.isUndecided(name === "" ? prepared.unnamedChangedAt : prepared.namedChangedAt);
  }

  /** Makes sure that the backend has the statement, for a Bind or a Describe. */
  use(backend: Backend, name: string, describes: boolean): Readiness {
    if (name === "") this.#restoreUnnamed(backend);
    const statement = this.#named.get(name);
    // The server refuses a name that it does not know in its own words.
    if (!statement || !this.renames) return { name: serverName(name), expected: undefined };
    const text = describes ? this.#toDescribe(backend, statement) : statement.text;
    const prepared = backend.prepared.use(backend.context + text.digest);
    const isFresh = prepared === this.#refreshed;
    this.#refreshed = undefined;
    if (!prepared || (prepared.shape !== statement.shape && !isFresh)) {
      this.#refreshed = this.#prepare(backend, text, "errors");
      backend.prepared.namedChangedAt = backend.replies.sent;
      return "wait";
    }
    const noteStale = (): void => {
      if (!statement.described) statement.shape = undefined;
    };
    if ((statement.shape ??= prepared.shape) !== prepared.shape) {
      noteStale();
      return stalePlan;
    }
    statement.described ||= describes;
    if (!describes) this.#traffic.binds++;
    const onFailure = (code: string | undefined): void => {
      if (code === "0A000") noteStale();
      if (code === "0A000" || code === "26000") backend.prepared.drop(prepared);
    };
    const expected = expect(describes ? Request.describe : Request.bind, "all", { onFailure });
    return { name: prepared.name, expected };
  }

  /** Gives the server something to deallocate under each of the client's names, so that its own answer is right. */
  standIn(backend: Backend, names: readonly string[], passes: Expected["passes"]): boolean {
    const known = this.renames ? names.filter((name) => this.#named.has(name)) : [];
    for (const name of known) {
      backend.request(expect(Request.close, passes), closeStatement(name));
      backend.request(expect(Request.parse, passes), parseMessage(name, "\0\0\0"));
      if (!this.placeholders.includes(name)) this.placeholders.push(name);
    }
    return known.length > 0;
  }

  deallocated(name: string): void {
    this.#put(name, undefined);
    this.placeholders = this.placeholders.filter((other) => other !== name);
  }

  deallocatedAll(): void {
    this.#named.clear();
    this.#textBytes = 0;
    this.placeholders = [];
  }

  #refusal(name: string, text: Text): Buffer | undefined {
    if (this.#named.has(name)) {
      return errorResponse("ERROR", "42P05", `prepared statement "${fromUtf8(name)}" already exists`);
    }
    const bytes = this.#textBytes + name.length + text.body.length;
    return this.#named.size >= maxStatements || bytes > maxTextBytes ? tooMany : undefined;
  }

  #put(name: string, statement: Statement | undefined): void {
    const size = (one: Statement | undefined): number => (one ? name.length + one.text.body.length : 0);
    this.#textBytes += size(statement) - size(this.#named.get(name));
    if (statement) this.#named.set(name, statement);
    else this.#named.delete(name);
  }

  /**
   * In a failed transaction the server describes a statement with no rows, but will not parse it again. It will parse
   * an empty one with the same parameters, whose description is the same.
   */
  #toDescribe(backend: Backend, { text, shape }: Statement): Text {
    const { rowless } = text;
    const cached = backend.prepared.use(backend.context + text.digest);
    if (rowless === undefined || (cached && cached.shape === shape)) return text;
    const fits = shape === undefined ? backend.status === failedStatus : shape === digest(rowless);
    return fits ? this.read("empty", `\0${rowless}`, backend.dialect) : text;
  }

  #restoreUnnamed(backend: Backend): void {
    const text = this.#unnamed;
    const { prepared } = backend;
    if (prepared.unnamed === text) return;
    const onFailure = (): void => void (prepared.unnamed = unknown);
    if (text) backend.request(expect(Request.parse, "errors", { onFailure }), parseMessage("", text.body));
    else backend.request(expect(Request.close, "errors", { onFailure }), closeStatement(""));
    prepared.unnamed = text;
    prepared.unnamedChangedAt = backend.replies.sent;
  }

  #prepare(
    backend: Backend,
    text: Text,
    passes: Expected["passes"],
    undo?: () => void,
    onShape?: (shape: string) => void,
  ): Prepared {
    const cache = backend.prepared;
    this.#traffic.serverParses++;
    const prepared = cache.add(backend.context + text.digest, this.#cacheLimit);
    for (const name of cache.toClose.splice(0)) {
      const onFailure = (): void => void cache.toClose.push(name);
      backend.request(expect(Request.close, "errors", { onFailure }), closeStatement(name));
    }
    const onFailure = (): void => {
      cache.drop(prepared);
      undo?.();
    };
    let parameters = "";
    const onReply: Expected["onReply"] = (type, bytes, start, end) => {
      const fields = new Fields(bytes, start, end);
      if (type === Reply.parameterDescription) parameters = fields.take();
      if (type !== Reply.rowDescription && type !== Reply.noData) return;
      prepared.shape = digest(parameters + columnsOf(fields));
      text.parsed = true;
      text.rowless = type === Reply.noData ? parameters : undefined;
      onShape?.(prepared.shape);
    };
    backend.request(expect(Request.parse, passes, { onFailure }), parseMessage(prepared.name, text.body));
    backend.request(
      expect(Request.describe, "errors", { onReply, onFailure }),
      describeStatement(prepared.name),
    );
    return prepared;
  }
}

/** The server tells names apart by their first 63 bytes, and hangs up on a Describe or a Close with a very long one. */
export function serverName(name: string): string {
  return name.length > maxNameBytes ? name.slice(0, maxNameBytes) : name;
}

/** Only in the usual dialect do the same bytes have the same effects for every client. */
function isPlain({ backslashes, pairs }: Dialect): boolean {
  return !backslashes && !pairs;
}

function parseMessage(name: string, body: string): Buffer {
  return message(Request.parse, `${name}\0${body}`);
}

/** Each column's name, type and modifier: what the server compares when it checks a plan. */
function columnsOf(fields: Fields): string {
  let columns = "";
  for (let left = fields.done ? 0 : fields.int16(); left > 0; left--) {
    columns += `${fields.string()}\0`;
    fields.skip(6);
    columns += fields.take(12);
  }
  return columns;
}
