/** Passes one client's messages to the backend that it has, and tells the reply queue what each will bring. */
import { Fields } from "../../wire/fields.js";
import { describeStatement, message, sync } from "../../wire/messages.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import { headerBytes, Reply, Request, statementTarget } from "../../wire/types.js";
import type { Session } from "../session/session.js";
import { type Effects, Pin } from "../sql/effects.js";
import { advancing, noEffects, scan } from "../sql/scan.js";
import type { Backend } from "./backend.js";
import { expect, type Expected, plain } from "./replies.js";
import type { Sequences } from "./sequences.js";
import type { Statements } from "./statements.js";

const certainFailure = describeStatement("fairgate refused a statement");
const maxPortals = 1000;

function isCopyMessage(type: number): boolean {
  return type === Request.copyData || type === Request.copyDone || type === Request.copyFail;
}

/** These bring no reply outside a transaction, and need no backend. */
export function isIgnoredAtRest(type: number): boolean {
  return type === Request.flush || isCopyMessage(type);
}

export class Requests {
  /** "holding" takes no message until the backend owes nothing, or asks for COPY data. */
  flow: "open" | "holding" | "copying" = "open";
  /** The last message went to the backend, so the rest of it must too. */
  streams = false;
  lastSql = "";
  readonly session: Session;
  readonly statements: Statements;
  readonly sequences: Sequences;
  /** The portals whose statements are decisive, and have not yet run. */
  #portals: Map<string, Readonly<Effects>> | undefined;

  constructor(session: Session, statements: Statements, sequences: Sequences) {
    this.session = session;
    this.statements = statements;
    this.sequences = sequences;
  }

  /** The transaction is over, and its portals with it. */
  rest(): void {
    this.flow = "open";
    this.streams = false;
    this.#portals = undefined;
  }

  /** False if the message must wait. */
  forward(backend: Backend, type: number, bytes: Buffer, start: number, end: number): boolean {
    if (this.flow === "holding") return false;
    this.streams = false;
    if (this.flow === "copying") return this.#copy(backend, type, bytes, start, end);
    // The server would ignore these too.
    if (isCopyMessage(type) || (backend.replies.skipping && type !== Request.sync)) return true;
    switch (type) {
      case Request.query:
        return this.#query(backend, bytes, start, end);
      case Request.parse:
        return this.#parse(backend, bytes, start, end);
      case Request.bind:
        return this.#bind(backend, bytes, start, end);
      case Request.describe:
      case Request.close:
        return this.#describeOrClose(backend, type, bytes, start, end);
      case Request.execute: {
        if (!this.#portals) break;
        const portal = new Fields(bytes, start, end).string();
        const effects = this.#portals.get(portal);
        if (!effects) break;
        this.#portals.delete(portal);
        return this.#decisive(backend, effects, type, bytes, start, end);
      }
      case Request.flush:
        backend.flush();
        return true;
      case Request.functionCall:
        this.streams = true;
        break;
    }
    backend.request(plain(type), bytes, start, end);
    if (type === Request.sync) this.#endBatch();
    return true;
  }

  /** Takes no more messages until all replies have come. Always false. */
  hold(backend: Backend): false {
    if (backend.replies.inBatch) backend.flush();
    this.flow = "holding";
    return false;
  }

  /** The effects of the statement that a message parses or runs. */
  peek(backend: Backend, type: number, bytes: Buffer, start: number, end: number): Readonly<Effects> {
    if (type !== Request.query && type !== Request.parse && type !== Request.bind) return noEffects;
    const fields = new Fields(bytes, start, end);
    const first = fields.string();
    if (type === Request.bind) return this.statements.textOf(fields.string())?.effects ?? advancing;
    return scan(type === Request.query ? first : fields.string(), backend.backslashes);
  }

  #query(backend: Backend, bytes: Buffer, start: number, end: number): boolean {
    const sql = bytes.toString("latin1", start + headerBytes, end - 1);
    const effects = scan(sql, backend.backslashes);
    if (effects.decisive && !backend.replies.isEmpty) return this.hold(backend);
    this.lastSql = sql;
    this.statements.forgetUnnamed();
    this.sequences.clear(backend, effects);
    const refusal = this.sequences.admit(backend, effects);
    if (refusal) {
      refuse(backend, refusal);
      backend.request(plain(Request.sync), sync);
      return true;
    }
    if (effects.touchesSession) this.session.suspect().add(effects);
    if (effects.decisive) return this.#decisive(backend, effects, Request.query, bytes, start, end);
    backend.request(plain(Request.query), bytes, start, end);
    this.#endBatch();
    return true;
  }

  /** After a RESET, the settings of the login must be put back before the next transaction (U4). */
  #endBatch(): void {
    if (this.session.suspicion?.resetsAnything) this.flow = "holding";
  }

  #parse(backend: Backend, bytes: Buffer, start: number, end: number): boolean {
    const { statements } = this;
    const fields = new Fields(bytes, start, end);
    const name = fields.string();
    if (name !== "" && statements.mustWait(backend, name)) return this.hold(backend);
    const text = statements.read(name, fields.take(), backend.backslashes);
    this.sequences.clear(backend, text.effects);
    if (name === "") {
      backend.request(statements.parseUnnamed(backend, text), bytes, start, end);
      return true;
    }
    if (!statements.renames) this.session.suspect().pins |= Pin.prepare;
    const refusal = statements.parse(backend, name, text);
    return refusal ? refuse(backend, refusal) : true;
  }

  #bind(backend: Backend, bytes: Buffer, start: number, end: number): boolean {
    const fields = new Fields(bytes, start, end);
    const portal = fields.string();
    const name = fields.string();
    if (this.statements.mustWait(backend, name)) return this.hold(backend);
    const text = this.statements.textOf(name);
    // A name that the proxy does not know may be one from PREPARE.
    const effects = text?.effects ?? advancing;
    this.sequences.clear(backend, effects);
    const ready = this.statements.use(backend, name, false);
    if (ready === "wait") return this.hold(backend);
    if (Buffer.isBuffer(ready)) return refuse(backend, ready);
    const refusal = this.sequences.admit(backend, effects);
    if (refusal) return refuse(backend, refusal);

    this.lastSql = text?.sql ?? "";
    const rest = fields.at;
    if (effects.touchesSession) this.#suspect(effects, fields);
    if (effects.decisive) (this.#portals ??= new Map()).set(portal, effects);
    else this.#portals?.delete(portal);
    if (this.#portals && this.#portals.size > maxPortals) {
      throw new ProtocolError(
        `over ${maxPortals} COPY, DEALLOCATE or DISCARD portals wait to be run`,
        "54000",
      );
    }
    this.streams = true;
    if (!ready.expected) backend.request(plain(Request.bind), bytes, start, end);
    else {
      const following = start + 1 + bytes.readInt32BE(start + 1) - rest;
      backend.request(ready.expected, message(Request.bind, `${portal}\0${ready.name}\0`, following));
      backend.link.send(bytes, rest, end);
    }
    return true;
  }

  /** `bind` is at the formats of the parameters. */
  #suspect(effects: Readonly<Effects>, bind: Fields): void {
    const suspicion = this.session.suspect();
    suspicion.add(effects);
    if (effects.setsByParameter.size === 0) return;
    try {
      bind.skip(2 * bind.int16());
      const values = bind.valueList();
      for (const number of effects.setsByParameter)
        suspicion.addSetting(values[number - 1]?.toLowerCase() ?? "");
    } catch {
      // Only the head of a long Bind is here.
      suspicion.addSetting(undefined);
    }
  }

  #describeOrClose(backend: Backend, type: number, bytes: Buffer, start: number, end: number): boolean {
    const { statements } = this;
    const fields = new Fields(bytes, start, end);
    if (fields.byte() !== statementTarget) {
      backend.request(plain(type), bytes, start, end);
      return true;
    }
    const name = fields.string();
    if (statements.mustWait(backend, name)) return this.hold(backend);
    if (type === Request.close) {
      if (!statements.renames) this.session.suspect().unpins = true;
      backend.request(statements.close(backend, name), bytes, start, end);
      return true;
    }
    const ready = statements.use(backend, name, true);
    if (ready === "wait") return this.hold(backend);
    if (Buffer.isBuffer(ready)) return refuse(backend, ready);
    backend.request(ready.expected ?? plain(type), describeStatement(ready.name));
    return true;
  }

  /** Runs a COPY, DEALLOCATE or DISCARD with nothing behind it (X4). */
  #decisive(
    backend: Backend,
    { deallocates }: Readonly<Effects>,
    type: number,
    bytes: Buffer,
    start: number,
    end: number,
  ): true {
    const { statements } = this;
    // With no batch of the client's open, a failed stand-in must not make the server skip the Query.
    const alone = !backend.replies.inBatch && type === Request.query;
    if (statements.standIn(backend, deallocates, alone ? "none" : "errors") && alone) {
      backend.request(expect(Request.sync, "none"), sync);
    }
    let done = 0;
    const onReply: Expected["onReply"] = (reply, bytes, start, end) => {
      if (reply !== Reply.commandComplete) return;
      const tag = new Fields(bytes, start, end).string();
      backend.noteTag(tag);
      if (tag === "DEALLOCATE") statements.deallocated(deallocates[done++] ?? "");
      if (tag === "DEALLOCATE ALL" || tag === "DISCARD ALL") statements.deallocatedAll();
      if (tag !== "DISCARD ALL") return;
      this.session.discarded();
      this.sequences.discarded();
    };
    backend.request(expect(type, "all", { onReply }), bytes, start, end);
    this.hold(backend);
    return true;
  }

  #copy(backend: Backend, type: number, bytes: Buffer, start: number, end: number): true {
    if (type === Request.sync || type === Request.flush) return true;
    if (!isCopyMessage(type)) throw new ProtocolError("unexpected message during COPY from stdin");
    backend.link.send(bytes, start, end);
    this.streams = true;
    if (type !== Request.copyData) this.hold(backend);
    return true;
  }
}

/** The server is made to fail too, so that the batch is skipped and the transaction aborted, as for any error. */
function refuse(backend: Backend, refusal: Buffer): true {
  backend.request(expect(Request.describe, "errors", { refusal }), certainFailure);
  return true;
}
