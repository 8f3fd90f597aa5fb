/** Passes one client's messages to the backend that it has, and tells the reply queue what each will bring. */
import { Fields } from "../../wire/fields.js";
import { closeStatement, describeStatement, message, sync } from "../../wire/messages.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import { headerBytes, Reply, Request, statementTarget } from "../../wire/types.js";
import type { Session } from "../session/session.js";
import { mask } from "../sql/dialect.js";
import { type Effects, Pin } from "../sql/effects.js";
import { advancing, noEffects, scan } from "../sql/scan.js";
import type { Admission, Verdict } from "./admission.js";
import type { Backend } from "./backend.js";
import { expect, type Expected, plain } from "./replies.js";
import type { Sequences } from "./sequences.js";
import { serverName, type Statements } from "./statements.js";

const certainFailure = describeStatement("fairgate refused a statement");
/** The server's own limit for messages that hold no SQL and no data. */
export const maxSmallBytes = 10_000;
const maxPortals = 1000;
/** Of a named Parse, where names go to the server as they are. */
const preparing = advancing.copy();
preparing.keep(Pin.prepare);

function isCopyMessage(type: number): boolean {
  return type === Request.copyData || type === Request.copyDone || type === Request.copyFail;
}

/** These bring no reply outside a transaction, and need no backend. */
export function isIgnoredAtRest(type: number): boolean {
  return type === Request.flush || isCopyMessage(type);
}

export class Requests {
  /**
   * "holding" takes no message until the backend owes nothing, or asks for COPY data. "deferring" tells the lease to
   * give the backend back.
   */
  flow: "open" | "holding" | "copying" | "deferring" = "open";
  /** The last message went to the backend, so the rest of it must too. */
  streams = false;
  lastSql = "";
  readonly session: Session;
  readonly statements: Statements;
  readonly sequences: Sequences;
  readonly admission: Admission;
  /** The portals whose statements are decisive, and have not yet run. */
  #portals: Map<string, Readonly<Effects>> | undefined;

  constructor(session: Session, statements: Statements, sequences: Sequences, admission: Admission) {
    this.admission = admission;
    this.session = session;
    this.statements = statements;
    this.sequences = sequences;
  }

  /** The transaction is over, and its portals with it. */
  onIdle(): void {
    this.flow = "open";
    this.streams = false;
    this.#portals = undefined;
    this.admission.rest();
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
      case Request.flush:
        backend.flush();
        return true;
    }
    if (type !== Request.sync && backend.isAtRest) this.admission.lead(backend, noEffects, "");
    switch (type) {
      case Request.describe:
      case Request.close:
        return this.#describeOrClose(backend, type, bytes, start, end);
      case Request.execute: {
        if (!this.#portals) break;
        const portal = new Fields(bytes, start, end).string();
        const effects = this.#portals.get(portal);
        if (!effects) break;
        this.#portals.delete(portal);
        return this.#blocksPipeline(backend, effects, type, bytes, start, end);
      }
      case Request.functionCall: {
        const effects = this.admission.statementLog.addCall(backend, new Fields(bytes, start, end).int32());
        if (effects) this.session.noteChanges().add(effects);
        this.streams = true;
      }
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
    const { dialect } = backend;
    return scan(mask(type === Request.query ? first : fields.string(), dialect), dialect.backslashes);
  }

  #query(backend: Backend, bytes: Buffer, start: number, end: number): boolean {
    const { admission } = this;
    const { dialect } = backend;
    const sql = mask(bytes.toString("latin1", start + headerBytes, end - 1), dialect);
    const effects = admission.statementLog.judge(backend, sql, scan(sql, dialect.backslashes));
    if (effects.blocksPipeline && !backend.replies.isEmpty) return this.hold(backend);
    const verdict = admission.admit(backend, effects, sql, true);
    if (verdict === "hold" || verdict === "defer") return this.#wait(backend, verdict);
    this.lastSql = sql;
    this.statements.forgetUnnamed();
    const refusal = verdict === "go" ? this.sequences.admit(backend, effects) : verdict;
    if (refusal) {
      refuse(backend, refusal);
      backend.request(plain(Request.sync), sync);
      return true;
    }
    admission.note(backend, effects, sql);
    if (effects.blocksPipeline)
      return this.#blocksPipeline(backend, effects, Request.query, bytes, start, end);
    backend.request(plain(Request.query), bytes, start, end);
    this.#endBatch();
    return true;
  }

  #wait(backend: Backend, verdict: Extract<Verdict, string>): false {
    if (verdict === "hold") return this.hold(backend);
    this.flow = "deferring";
    return false;
  }

  /** Before the next transaction, a RESET must have the login's settings put back (U4), and a listener be served (I4). */
  #endBatch(): void {
    const { possibleChanges } = this.session;
    const listens = possibleChanges?.listens === true || this.admission.subscription?.isShared === true;
    if (listens || possibleChanges?.resetsAnything) this.flow = "holding";
  }

  #parse(backend: Backend, bytes: Buffer, start: number, end: number): boolean {
    const { statements } = this;
    const fields = new Fields(bytes, start, end);
    const name = fields.string();
    if (name !== "" && statements.mustWait(backend, name)) return this.hold(backend);
    const text = statements.read(name, fields.take(), backend.dialect);
    if (name === "" || statements.renames)
      this.admission.lead(backend, text.effects, text.parsed ? "" : text.sql);
    else {
      const verdict = this.admission.admit(backend, preparing, text.sql, true);
      if (verdict !== "go")
        return Buffer.isBuffer(verdict) ? refuse(backend, verdict) : this.#wait(backend, verdict);
    }
    if (name === "") {
      backend.request(statements.parseUnnamed(backend, text), bytes, start, end);
      return true;
    }
    if (!statements.renames) this.session.noteChanges().pins |= Pin.prepare;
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
    const effects = text
      ? this.admission.statementLog.judge(backend, text.sql, text.effects, text)
      : advancing;
    const verdict = this.admission.admit(backend, effects, text?.sql ?? "", false);
    if (verdict !== "go")
      return Buffer.isBuffer(verdict) ? refuse(backend, verdict) : this.#wait(backend, verdict);
    const ready = this.statements.use(backend, name, false);
    if (ready === "wait") return this.hold(backend);
    if (Buffer.isBuffer(ready)) return refuse(backend, ready);
    const refusal = this.sequences.admit(backend, effects);
    if (refusal) return refuse(backend, refusal);

    this.lastSql = text?.sql ?? "";
    const rest = fields.at;
    this.admission.note(backend, effects, this.lastSql);
    if (effects.setsByParameter.size > 0) this.#suspectNamed(effects, fields);
    if (effects.blocksPipeline) (this.#portals ??= new Map()).set(portal, effects);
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

  /** Suspects the settings that parameters name. `bind` is at their formats. */
  #suspectNamed(effects: Readonly<Effects>, bind: Fields): void {
    const possibleChanges = this.session.noteChanges();
    try {
      bind.skip(2 * bind.int16());
      const values = bind.valueList();
      for (const number of effects.setsByParameter)
        possibleChanges.addSetting(values[number - 1]?.toLowerCase() ?? "");
    } catch {
      // Only the head of a long Bind is here.
      possibleChanges.addSetting(undefined);
    }
  }

  #describeOrClose(backend: Backend, type: number, bytes: Buffer, start: number, end: number): boolean {
    const { statements } = this;
    const fields = new Fields(bytes, start, end);
    if (fields.byte() !== statementTarget) {
      if (end - start > maxSmallBytes) throw new ProtocolError("the name of a portal is too long");
      backend.request(plain(type), bytes, start, end);
      return true;
    }
    const name = fields.string();
    if (statements.mustWait(backend, name)) return this.hold(backend);
    if (type === Request.close) {
      if (!statements.renames) this.session.noteChanges().unpins = true;
      backend.request(statements.close(backend, name), closeStatement(serverName(name)));
      return true;
    }
    const ready = statements.use(backend, name, true);
    if (ready === "wait") return this.hold(backend);
    if (Buffer.isBuffer(ready)) return refuse(backend, ready);
    backend.request(ready.expected ?? plain(type), describeStatement(ready.name));
    return true;
  }

  /** Runs a COPY, DEALLOCATE or DISCARD with nothing behind it (X4). */
  #blocksPipeline(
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
      if (this.admission.subscription?.isShared) this.session.noteChanges().listens = true;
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
