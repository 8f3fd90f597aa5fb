/** What happens between a client's statement and its backend: it is judged, given a place if it pins, and led in. */
import { ServerError } from "../../wire/fields.js";
import { query } from "../../wire/messages.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import { failedStatus, Reply, Request } from "../../wire/types.js";
import { hubOf } from "../listen/hub.js";
import { type Listener, Subscription } from "../listen/subscription.js";
import type { Session } from "../session/session.js";
import { allDialects, mask, unmask } from "../sql/dialect.js";
import { type Effects, Pin } from "../sql/effects.js";
import { advancing, beginning, noEffects, scan } from "../sql/scan.js";
import type { Backend } from "./backend.js";
import { type ClaimOwner, PinClaim } from "./pin-claim.js";
import { expect } from "./replies.js";
import type { Sequences } from "./sequences.js";
import { StatementLog } from "./statement-log.js";

/** "hold" waits for the backend's replies, and "defer" gives the backend back. A Buffer is the error to give. */
export type Verdict = "go" | "hold" | "defer" | Buffer;

const dialectSettings = /client_encoding|conforming_strings|\bnames\b/i;

export class Admission {
  readonly statementLog: StatementLog;
  /** Most clients never need these two. */
  claim: PinClaim | undefined;
  subscription: Subscription | undefined;
  readonly #client: ClaimOwner & Listener;
  readonly #session: Session;
  readonly #sequences: Sequences;
  /** False in session mode. */
  readonly #sharesBackends: boolean;
  /** The server reports a change of dialect only with ReadyForQuery, and more SQL may come before that. */
  #dialectMayChange = false;
  #isClosed = false;

  constructor(
    client: ClaimOwner & Listener,
    session: Session,
    sequences: Sequences,
    sharesBackends: boolean,
  ) {
    this.#client = client;
    this.#session = session;
    this.#sequences = sequences;
    this.#sharesBackends = sharesBackends;
    this.statementLog = new StatementLog(client.pool, sharesBackends);
  }

  /** The client is between transactions. */
  rest(): void {
    this.statementLog.clear();
    this.#dialectMayChange = false;
    if (this.#sharesBackends && this.#session.pinReasons !== 0) this.#needClaim().force();
    else this.claim?.giveBack();
  }

  subscribe(): Subscription {
    return (this.subscription ??= new Subscription(this.#client));
  }

  /**
   * Call this when the session has been settled. It moves the client's channels to its pool's hub, unless something
   * else pins it. If there is no hub, it gives the channels, and the backend should become it.
   */
  async shareListening(backend: Backend, mayHaveChanged: boolean): Promise<ReadonlySet<string> | undefined> {
    const session = this.#session;
    if (this.#isClosed || !(this.subscription?.isShared || session.pinReasons === Pin.listen))
      return undefined;
    const outcome = await this.subscribe().settle(backend, mayHaveChanged);
    session.pins = outcome === "shared" ? session.pins & ~Pin.listen : session.pins | Pin.listen;
    return typeof outcome === "string" ? undefined : outcome;
  }

  /** The lease is over. True if its backend is still listening for the client. */
  leaveBackend(): boolean {
    this.claim?.giveBack();
    const { subscription } = this;
    if (!subscription?.isMirrored) return false;
    subscription.isMirrored = false;
    return true;
  }

  close(): void {
    this.#isClosed = true;
    this.subscription?.close();
    this.claim?.close();
  }

  /** Sends what must go ahead of a client's request. None of it costs a round trip. `sql` is new text, or empty. */
  lead(backend: Backend, effects: Readonly<Effects>, sql: string): void {
    const { isAtRest } = backend;
    this.statementLog.check(backend, effects.defines ? "" : sql, isAtRest);
    if (!isAtRest) return;
    this.#sequences.clear(backend, effects);
    this.subscription?.mirror(backend);
  }

  /** Decides on a statement that is about to run, and leads it in. `isNew` tells that its text has just come. */
  admit(backend: Backend, effects: Readonly<Effects>, sql: string, isNew: boolean): Verdict {
    if (this.#wantsPlace(effects)) {
      const verdict = this.#claimPlace(backend, effects, sql);
      if (verdict !== "go") return verdict;
    }
    const { claim } = this;
    this.lead(backend, claim?.opening ? beginning : effects, isNew ? sql : "");
    if (!claim?.isDeferred) return "go";
    if (!claim.opening) return claim.resume() ?? "go";
    backend.request(expect(Request.query, "none", { onReply: mustSucceed }), query(claim.opening));
    for (const statement of claim.opening.split("\n;")) this.statementLog.add(backend, statement, noEffects);
    claim.opening = undefined;
    return "hold";
  }

  /** Call this as a statement is sent. */
  note(backend: Backend, effects: Readonly<Effects>, sql: string): void {
    this.statementLog.add(backend, sql, effects);
    if (this.#dialectMayChange && !backend.isAtRest && sql.includes("\\")) this.#suspectAnyDialect(sql);
    if (effects === noEffects || effects === advancing) return;
    if (effects.touchesSession) this.#session.noteChanges().add(effects);
    if (effects.pins & Pin.prepare) this.#session.prepared(effects);
    this.#dialectMayChange ||=
      dialectSettings.test(sql) ||
      effects.resets.has("all") ||
      dialectSettings.test([...effects.sets].join());
  }

  #suspectAnyDialect(sql: string): void {
    for (const dialect of allDialects) {
      const effects = scan(mask(unmask(sql), dialect), dialect.backslashes);
      if (effects.touchesSession) this.#session.noteChanges().add(effects);
    }
  }

  #wantsPlace(effects: Readonly<Effects>): boolean {
    const listens = effects.listens && (effects.pins & Pin.listen) !== 0 && !effects.isHidden;
    const wants = effects.keepsBackend || (listens && !hubOf(this.#client.pool));
    return wants && this.#sharesBackends && !this.claim?.refusal;
  }

  #claimPlace(backend: Backend, effects: Readonly<Effects>, sql: string): Verdict {
    const claim = this.#needClaim();
    if (claim.tryTake(effects, sql)) return "go";
    const { replies } = backend;
    const hasState = this.#session.pinReasons !== 0 || this.#session.possibleChanges !== undefined;
    const opening = hasState || this.#dialectMayChange ? undefined : this.statementLog.opening;
    // What is under way may end the transaction, or fail.
    if (!replies.isEmpty && (opening !== undefined || !replies.inBatch)) return "hold";
    if (opening === undefined || backend.status === failedStatus) {
      claim.force();
      return "go";
    }
    claim.defer(opening || undefined, effects.waitsForLock);
    return "defer";
  }

  #needClaim(): PinClaim {
    return (this.claim ??= new PinClaim(this.#client));
  }
}

/** The client's statement must not run outside the transaction that it began. To throw here ends the backend. */
function mustSucceed(type: number, bytes: Buffer, start: number, end: number): void {
  if (type !== Reply.error) return;
  throw new ProtocolError(
    `the transaction could not be begun again: ${new ServerError(bytes, start, end).message}`,
  );
}
