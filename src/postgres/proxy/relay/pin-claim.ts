/** One client's place among the pinned, and its wait for one. */
import { now } from "../../../core/alarm.js";
import { duration } from "../../../core/text.js";
import type { Link } from "../../wire/link.js";
import { errorResponse } from "../../wire/messages.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import type { Pool } from "../pool/pool.js";
import type { Values } from "../session/values.js";
import { type Effects, Pin } from "../sql/effects.js";
import { type PinWaiter, pinQuotaOf } from "./pin-quota.js";

export interface ClaimOwner {
  readonly pool: Pool;
  readonly link: Link;
  readonly waitLimitMs: number;
  readonly wanted: Values;
  refuse(error: ProtocolError): void;
}

/** A limit may have been raised meanwhile. */
const recheckMs = 1000;
const detail = { D: "It was still waiting for a backend that it could keep." };
const cancelled = errorResponse("ERROR", "57014", "canceling statement due to user request", detail);
const timeouts = [
  ["lock_timeout", errorResponse("ERROR", "55P03", "canceling statement due to lock timeout", detail)],
  [
    "statement_timeout",
    errorResponse("ERROR", "57014", "canceling statement due to statement timeout", detail),
  ],
] as const;
const unitsMs: Record<string, number> = { us: 0.001, s: 1000, min: 60_000, h: 3_600_000, d: 86_400_000 };

export class PinClaim implements PinWaiter {
  lockSql: string | undefined;
  onlyListens = false;
  isHeld = false;
  /** While it waits for a place. */
  waitingSince: number | undefined;
  /** A statement has given its backend back, and has not run yet. */
  isDeferred = false;
  /** The BEGIN, and any SET LOCAL, that were rolled back for that. They run again ahead of it. */
  opening: string | undefined;
  /** The error that the statement gets in place of running. */
  refusal: Buffer | undefined;
  readonly #owner: ClaimOwner;
  #timer: NodeJS.Timeout | undefined;

  constructor(owner: ClaimOwner) {
    this.#owner = owner;
  }

  get pool(): Pool {
    return this.#owner.pool;
  }

  /** False if there is no place for a statement with these effects. */
  tryTake(effects: Readonly<Effects>, sql: string): boolean {
    this.lockSql = effects.waitsForLock && effects.pins & Pin.advisoryLock ? sql : undefined;
    this.onlyListens = !effects.keepsBackend;
    return (this.isHeld ||= pinQuotaOf(this.pool).tryTake(this));
  }

  /** Takes a place, whether or not there is one (PN3). */
  force(): void {
    if (!this.isHeld) pinQuotaOf(this.pool).take(this);
    this.isHeld = true;
  }

  /** The statement has been answered, so it waits for no lock. */
  answered(): void {
    if (this.lockSql === undefined || this.isDeferred) return;
    this.lockSql = undefined;
    pinQuotaOf(this.pool).offer();
  }

  giveBack(): void {
    if (!this.isHeld || this.isDeferred) return;
    this.isHeld = false;
    this.lockSql = undefined;
    pinQuotaOf(this.pool).giveBack(this);
  }

  /** Waits for a place. The client's own time limits hold, as they would on the server. */
  defer(opening: string | undefined, waitsForLock: boolean): void {
    const since = (this.waitingSince = now());
    this.isDeferred = true;
    this.opening ??= opening;
    pinQuotaOf(this.pool).wait(this);
    const own = timeouts
      .slice(waitsForLock ? 0 : 1)
      .map(([name, error]) => ({ at: since + this.#timeoutMs(name), error }))
      .reduce((a, b) => (b.at < a.at ? b : a));
    const limitAt = since + (this.#owner.waitLimitMs || Infinity);
    const check = (): void => {
      const time = now();
      if (time >= own.at) this.#fail(own.error);
      else if (time >= limitAt) this.#owner.refuse(this.#diagnose(time - since));
      else {
        this.#timer = setTimeout(check, Math.min(recheckMs, own.at - time, limitAt - time));
        if (time - since >= recheckMs) pinQuotaOf(this.pool).offer();
      }
    };
    this.#timer = setTimeout(check, Math.min(recheckMs, own.at - since, limitAt - since));
  }

  onRoom(hasPlace: boolean): void {
    this.isHeld = hasPlace;
    this.#stopWaiting();
  }

  cancel(): void {
    this.#fail(cancelled);
  }

  /** The deferred statement's turn has come. Gives the error, if it is not to run. */
  resume(): Buffer | undefined {
    const { refusal } = this;
    this.isDeferred = false;
    this.refusal = undefined;
    return refusal;
  }

  close(): void {
    pinQuotaOf(this.pool).withdraw(this);
    clearTimeout(this.#timer);
    this.isDeferred = false;
    this.giveBack();
  }

  /** The error must abort the client's transaction, so the statement still goes to a backend, as an ordinary one. */
  #fail(error: Buffer): void {
    this.refusal ??= error;
    pinQuotaOf(this.pool).withdraw(this);
    this.#stopWaiting();
  }

  #stopWaiting(): void {
    clearTimeout(this.#timer);
    this.waitingSince = undefined;
    // Whoever made room may be in the middle of giving its backend back.
    queueMicrotask(() => {
      this.#owner.link.resume();
    });
  }

  #timeoutMs(name: string): number {
    const local = [
      ...(this.opening ?? "").matchAll(new RegExp(`\\b${name}\\s*(?:=|to)\\s*'?([^';]*)`, "gi")),
    ].at(-1);
    const [, number = "0", unit = ""] =
      /([\d.]+)\s*([a-z]*)/.exec(local?.[1] ?? this.#owner.wanted.map.get(name) ?? "") ?? [];
    return Number(number) * (unitsMs[unit] ?? 1) || Infinity;
  }

  #diagnose(waitedMs: number): ProtocolError {
    const { pool } = this;
    const quota = pinQuotaOf(pool);
    const text =
      `query_wait_timeout: waited ${duration(waitedMs)} for a backend to keep for a lock or other session state: ` +
      `${quota.placesTakenIn(pool)}${pool.limits.size === Infinity ? "" : ` of ${pool.limits.size}`} are pinned or wait for ` +
      `a lock, ${quota.waitingIn(pool) - 1} more waiting. min_unpinned = ${pool.context.config.settings.min_unpinned} ` +
      "keeps the rest for ordinary statements.";
    return new ProtocolError(text, "53300");
  }
}
