import { randomUUID } from "node:crypto";
import { failure } from "../../dist/sqlite/transport/failures.js";
import {
  bodyOf,
  encodeFrame,
  Flag,
  type Frame,
  frameAt,
  ReplyFlag,
  Type,
} from "../../dist/sqlite/transport/frames.js";
import type { WireFailure } from "../../dist/sqlite/transport/messages.js";
import type { SimulatedBroker } from "./broker.js";
import { type Call, inventCall } from "./calls.js";
import type { Scene } from "./simulate.js";

interface Pending {
  readonly call: Call;
  readonly idempotencyKey: [session: string, number: number, floor: number];
  /** An inquiry asks the receipts what became of a COMMIT. */
  phase: "asking" | "holding" | "committing" | "inquiring";
  sent: boolean;
  /** A broker that was lost may have stored it. */
  inDoubt: boolean;
}

const lost = (outcome: WireFailure["outcome"]) => failure("FAIRGATE_CONNECTION_LOST", "", outcome);

/** A process that follows docs/protocol.md, and believes what it is told. */
export class SimulatedClient {
  readonly pid: number;
  readonly exactlyOnce: boolean;
  readonly maxWaiting: number;
  readonly session = randomUUID();
  /** The most receipts that it can have needed at once. */
  widestWindow = 0;
  alive = true;
  readonly #scene: Scene;
  /** By id. */
  readonly #pending = new Map<number, Pending>();
  #link: ReturnType<SimulatedBroker["connect"]> | "connecting" | undefined;
  #lastId = 0;
  #lastNumber = 0;
  #ownTurn: Call | undefined;

  constructor(scene: Scene, pid: number) {
    this.#scene = scene;
    this.pid = pid;
    this.exactlyOnce = scene.world.chance(0.5);
    this.maxWaiting = scene.world.pick(1000, 1000, 1000, 10);
  }

  call(kind: Call["kind"]) {
    const { world, ledger, odds } = this.#scene;
    const call = inventCall(world, ledger.calls.length, this, kind);
    ledger.calls.push(call);
    const number = ++this.#lastNumber;
    const floor = Math.min(
      number,
      ...[...this.#pending.values()].map(({ idempotencyKey }) => idempotencyKey[1]),
    );
    this.widestWindow = Math.max(this.widestWindow, number - floor + 1);
    const id = this.#ask({
      call,
      idempotencyKey: [this.session, number, floor],
      phase: "asking",
      sent: false,
      inDoubt: false,
    });
    if (world.chance(odds.abort)) world.after(world.below(world.pick(5, 100)), () => this.#abort(id));
  }

  die() {
    this.alive = false;
    if (typeof this.#link === "object") this.#link.close();
    if (this.#ownTurn) this.#scene.disk.outside.exec("ROLLBACK");
    // Nobody is left to be told, so any outcome will do, but half of a call will not.
    for (const { call } of this.#pending.values()) call.outcome = "unknown";
    if (this.#ownTurn) this.#ownTurn.outcome = "not stored";
    this.#pending.clear();
  }

  onFrame(frame: Frame) {
    const { id, flags } = frame;
    const pending = this.#pending.get(id);
    // A turn's grant may cross its release.
    if (!pending) return;
    const { ledger } = this.#scene;
    const { call, phase } = pending;
    const body = bodyOf(frame);
    if (flags & ReplyFlag.holding) {
      if (call.kind === "turn") return this.#useTurn(id, call);
      if (phase === "holding" && frame.type === Type.done) call.rows++;
      return this.#nextStep(id, pending);
    }
    if (frame.type === Type.failed) {
      if (flags & ReplyFlag.receipt) pending.inDoubt = false;
      return this.#fail(id, pending, body as WireFailure);
    }
    this.#pending.delete(id);
    if (pending.inDoubt && flags & ReplyFlag.receipt) this.#scene.world.note("a receipt gave the answer");
    if (call.kind === "write") ledger.stored(call, body[0][3][0][0]);
    else if (phase === "committing" || body === true) ledger.stored(call);
    else ledger.settle(call, "not stored");
  }

  onEnd(goodbye: boolean) {
    this.#link = "connecting";
    const lastUnknownId = Math.max(
      ...[...this.#pending].map(([id, { call, sent }]) =>
        call.kind === "write" && sent && !goodbye && !this.exactlyOnce ? id : 0,
      ),
    );
    for (const [id, pending] of [...this.#pending]) {
      const { call, phase } = pending;
      const mayHaveRun = pending.sent && !goodbye;
      pending.sent = false;
      pending.inDoubt ||= mayHaveRun && call.kind === "write";
      if (phase === "holding" || phase === "committing")
        this.#fail(id, pending, lost(mayHaveRun && phase === "committing" ? "unknown" : "rolled-back"));
      else if (pending.inDoubt && !this.exactlyOnce) this.#fail(id, pending, lost("unknown"));
      else if (call.kind === "transaction" && id < lastUnknownId)
        this.#fail(id, pending, lost("rolled-back"));
      else if (call.aborted && phase === "asking") this.#fail(id, pending, failure("FAIRGATE_ABORTED", ""));
    }
    this.#link = undefined;
    if (this.#pending.size > 0) this.#connect();
  }

  #ask(pending: Pending) {
    const id = ++this.#lastId;
    this.#pending.set(id, pending);
    if (typeof this.#link === "object") this.#sendRequest(id, pending);
    else if (!this.#link) this.#connect();
    return id;
  }

  #connect() {
    this.#link = "connecting";
    this.#scene.reachBroker((broker) => {
      if (!this.alive) return;
      this.#link = broker.connect(this);
      for (const [id, pending] of this.#pending) this.#sendRequest(id, pending);
    });
  }

  #sendRequest(id: number, pending: Pending) {
    const { call, idempotencyKey, phase } = pending;
    const lookup = phase === "inquiring";
    const type = lookup
      ? Type.write
      : { write: Type.write, transaction: Type.begin, turn: Type.turn }[call.kind];
    const body = lookup ? [] : { write: call.statements, transaction: null, turn: "BEGIN" }[call.kind];
    const stamped = this.exactlyOnce && type !== Type.turn;
    const wait =
      call.deadline === Infinity || lookup ? 0 : Math.max(call.deadline - this.#scene.world.now, 1);
    const run = type === Type.begin ? 100 : call.statementTimeoutMs;
    const flags = call.flags | (stamped ? Flag.receipt : 0);
    pending.sent = true;
    this.#send({ type, id, flags, wait, run }, stamped ? [body, ...idempotencyKey] : body, call);
  }

  #send(header: Partial<Frame>, body?: unknown, call?: Call) {
    const bytes = encodeFrame({ type: 0, flags: 0, id: 0, wait: 0, run: 0, ...header }, JSON.stringify(body));
    if (typeof this.#link === "object") this.#link.send(Object.assign(frameAt(bytes, 0), { call }));
  }

  #nextStep(id: number, pending: Pending) {
    const { world } = this.#scene;
    const { call } = pending;
    pending.phase = "holding";
    world.after(world.below(world.chance(0.1) ? 200 : 5), () => {
      if (!this.#pending.has(id) || call.aborted) return;
      if (call.rows === 0 || world.chance(0.4))
        return this.#send({ type: Type.step, id, run: call.statementTimeoutMs }, call.statements, call);
      if (world.chance(0.85)) pending.phase = "committing";
      this.#send({ type: Type.control, id }, pending.phase === "committing" ? "commit" : "rollback");
    });
  }

  /** The holder writes on its own connection, and carries on whatever becomes of the broker. */
  #useTurn(id: number, call: Call) {
    const { world, disk, ledger } = this.#scene;
    this.#pending.delete(id);
    if (!disk.lockOutside()) {
      ledger.settle(call, "not stored");
      return this.#send({ type: Type.release, id });
    }
    this.#ownTurn = call;
    world.after(world.below(world.chance(0.1) ? 150 : 5), () => {
      if (!this.alive) return;
      this.#ownTurn = undefined;
      disk.outside.exec(`INSERT INTO log VALUES (${call.name}); COMMIT`);
      ledger.stored(call);
      this.#send({ type: Type.release, id });
    });
  }

  #abort(id: number) {
    const pending = this.#pending.get(id);
    if (!pending) return;
    const { call, sent } = pending;
    call.aborted = true;
    if (sent) this.#send({ type: call.kind === "turn" ? Type.release : Type.cancel, id });
    if (!sent || call.kind === "turn") this.#fail(id, pending, failure("FAIRGATE_ABORTED", ""));
  }

  #fail(id: number, pending: Pending, why: WireFailure) {
    this.#pending.delete(id);
    const answerLost = why.outcome === "unknown" && why.code === "FAIRGATE_CONNECTION_LOST";
    if (answerLost && pending.phase === "committing" && this.exactlyOnce) {
      this.#scene.world.note("an inquiry after a COMMIT");
      this.#ask({ ...pending, phase: "inquiring", sent: false, inDoubt: true });
    } else {
      // Only the receipts can say that a transaction is not there. An inquiry's own failure says nothing of it.
      const unsure =
        pending.inDoubt || (pending.phase === "inquiring" && why.code !== "FAIRGATE_CONNECTION_LOST");
      this.#scene.ledger.failed(pending.call, unsure ? { ...why, outcome: "unknown" } : why);
    }
  }
}
