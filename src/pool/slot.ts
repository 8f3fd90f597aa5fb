/**
 * The life of one connection in the pool.
 *
 *   idle ⇄ checking      idle → lent → (finishing →) (resetting →) idle      any → closing → gone
 *
 * Invariants:
 *  N1. An idle connection is quiet, alive as far as is known, and in no transaction.
 *  N2. A lease is freed once, by its own `release`. Age never ends it: only the death of its connection does.
 *  N3. Every state has a deadline: `#deadlines` does not compile without one. A statement may outlast it, in `lent` or
 *      `finishing`, only while the server shows that it is alive (H1 in postgres/liveness.ts, MY5 in mysql/connection.ts). A borrower that runs
 *      nothing, outside a transaction, is only reported: it may hold a session's lock.
 */
import { Alarm, now } from "../core/alarm.js";
import { graceMs, type PooledConnection, type Watcher } from "./connection.js";
import { holderOf } from "./diagnosis.js";
import { idledTooLong } from "./failures.js";
import type { Lease } from "./lease.js";
import type { Settings } from "./settings.js";

/**
 * - `checking`: a ping is out, or a question about another connection.
 * - `finishing`: given back with the borrower's statement or stream still running.
 * - `resetting`: given back, and one answer from the server away from idle.
 */
export type State = "idle" | "checking" | "lent" | "finishing" | "resetting" | "closing" | "gone";

/** A connection that has been idle for this long is pinged before it is lent. */
const trustedForMs = 5000;

interface Deadline {
  dueAt(slot: Slot): number;
  /** Moves the slot on, or its deadline. */
  overdue(slot: Slot, at: number): void;
}

export interface SlotOwner<C extends PooledConnection> {
  moved(slot: Slot<C>, from: State, to: State, at: number): void;
  /** Whether an idle connection may be closed. */
  aboveMin(): boolean;
  leaked(lease: Lease<C>): void;
  /** A borrower left a transaction or a stream open. */
  leftOpen(what: "transaction" | "stream", slot: Slot<C>): void;
  lostIdle(slot: Slot<C>, error: Error): void;
  failedCheck(): void;
  readOnly(slot: Slot<C>): void;
  roleChanged(slot: Slot<C>): void;
}

export class Slot<C extends PooledConnection = PooledConnection> implements Watcher {
  readonly connection: C;
  /** A new slot is counted as resetting until `settle`. */
  state: State = "resetting";
  /** The last borrower's, until the connection is idle or closing. */
  lease: Lease<C> | undefined;
  expiresAt: number;
  readonly #settings: Settings;
  readonly #owner: SlotOwner<C>;
  readonly #alarm = new Alarm(() => {
    this.#ring();
  });
  #since = now();
  #uses = 0;
  #checkMs = 0;

  constructor(connection: C, settings: Settings, owner: SlotOwner<C>) {
    this.connection = connection;
    this.#settings = settings;
    this.#owner = owner;
    // Connections that were opened together must not all be replaced together.
    this.expiresAt = this.#since + (settings.maxLifetimeMs * (1 - Math.random() / 10) || Infinity);
    connection.watcher = this;
    void connection.closed.then(() => {
      this.#move("gone");
    });
  }

  trusted(at: number): boolean {
    return at - this.connection.since < trustedForMs;
  }

  lend(lease: Lease<C>): void {
    this.lease = lease;
    this.#uses++;
    this.connection.lastQuery = undefined;
    this.connection.statementTimeoutMs = lease.leaseTimeouts.statementTimeoutMs;
    this.#move("lent", lease.since);
  }

  check(): void {
    // The waiter should have time left for a new connection.
    this.#checkMs = Math.min(graceMs, this.#settings.leaseTimeouts.acquireTimeoutMs / 2 || graceMs);
    this.#move("checking");
    this.#command("");
  }

  /** Puts a question of the pool's own, in place of a ping. */
  ask<T>(limitMs: number, question: (connection: C) => T): T {
    this.#checkMs = limitMs;
    this.#move("checking");
    return question(this.connection);
  }

  /** A listener asks nothing, so it would never learn that it has stopped being told. */
  pingListener(): void {
    const { listens, quiet, inTransaction } = this.connection;
    if (this.state === "lent" && listens && quiet && !inTransaction) this.#command("");
  }

  /** Takes the next step towards idle. */
  settle(): void {
    const { connection } = this;
    const at = now();
    if (connection.lost || connection.ending) this.close();
    else if (!connection.quiet) this.#move(connection.awaits === "server" ? "resetting" : "finishing");
    else if (connection.inTransaction) {
      this.#owner.leftOpen("transaction", this);
      this.#move("resetting");
      this.#command("ROLLBACK");
    } else if (this.#uses >= this.#settings.maxUses || (this.#uses > 0 && at >= this.expiresAt)) this.close();
    else this.#move("idle", at);
  }

  /** It is closed as soon as nobody is using it. */
  retire(): void {
    this.expiresAt = 0;
    if (this.state === "idle") this.close();
  }

  close(reason?: Error): void {
    if (this.state === "closing" || this.state === "gone") return;
    this.connection.close(reason);
    this.#move("closing");
  }

  activityChanged(): void {
    const { quiet, inTransaction } = this.connection;
    if (this.state === "lent") {
      if (quiet && inTransaction) this.#alarm.ringBy(this.#dueAt());
    } else if (this.state === "idle" ? !quiet : quiet && this.state !== "closing" && this.state !== "gone") {
      this.settle();
    }
  }

  lost(error: Error): void {
    const wasIdle = this.state === "idle";
    this.close();
    if (wasIdle) this.#owner.lostIdle(this, error);
  }

  readOnly(): void {
    this.#owner.readOnly(this);
  }

  roleChanged(): void {
    this.#owner.roleChanged(this);
  }

  #command(text: string): void {
    this.connection.command(text, () => {
      this.close();
    });
  }

  #move(to: State, at = now()): void {
    const from = this.state;
    if (from === "gone") return;
    this.state = to;
    if (this.#settings.allowExitOnIdle && (from === "idle") !== (to === "idle"))
      this.connection.hold(to !== "idle");
    this.#since = at;
    if (to === "gone") this.#alarm.clear();
    else this.#alarm.ringBy(this.#dueAt());
    this.#owner.moved(this, from, to, at);
  }

  #dueAt(): number {
    return this.state === "gone" ? Infinity : Slot.#deadlines[this.state].dueAt(this);
  }

  #idlesOutAt(): number {
    const { quiet, inTransaction, since } = this.connection;
    const limitMs = this.lease?.leaseTimeouts.idleInTransactionTimeoutMs ?? 0;
    return quiet && inTransaction && limitMs > 0 ? since + limitMs : Infinity;
  }

  #ring(): void {
    const at = now();
    if (this.state !== "gone" && at >= this.#dueAt()) Slot.#deadlines[this.state].overdue(this, at);
    this.#alarm.ringBy(this.#dueAt());
  }

  #lentTooLong(at: number): void {
    const { lease, connection } = this;
    if (!lease) return;
    if (at >= lease.leaksAt) {
      lease.leaksAt = Infinity;
      this.#owner.leaked(lease);
    }
    if (at < this.#idlesOutAt()) return;
    const error = idledTooLong(lease.leaseTimeouts.idleInTransactionTimeoutMs, holderOf(lease));
    this.close(error);
    connection.events.emit("error", error);
  }

  #noAnswer(): void {
    const { awaits } = this.connection;
    if (awaits === "reader") this.#owner.leftOpen("stream", this);
    this.close();
  }

  static readonly #deadlines: Readonly<Record<Exclude<State, "gone">, Deadline>> = {
    idle: {
      dueAt: (slot) => Math.min(slot.expiresAt, slot.#since + (slot.#settings.idleTimeoutMs || Infinity)),
      overdue(slot, at) {
        if (at < slot.expiresAt && !slot.#owner.aboveMin()) slot.#since = at;
        else slot.close();
      },
    },
    checking: {
      dueAt: (slot) => slot.#since + slot.#checkMs,
      overdue(slot) {
        slot.connection.cut(new Error("The connection did not answer a ping."));
        slot.#owner.failedCheck();
        slot.close();
      },
    },
    lent: {
      dueAt: (slot) => Math.min(slot.lease?.leaksAt ?? Infinity, slot.#idlesOutAt()),
      overdue(slot, at) {
        slot.#lentTooLong(at);
      },
    },
    finishing: {
      dueAt: (slot) => slot.#since + graceMs,
      overdue(slot, at) {
        if (slot.connection.awaits === "statement") slot.#since = at;
        else slot.#noAnswer();
      },
    },
    resetting: {
      dueAt: (slot) => slot.#since + graceMs,
      overdue(slot) {
        slot.#noAnswer();
      },
    },
    closing: {
      // The connection cuts its socket at `graceMs`. A custom stream may not say that it has closed even then.
      dueAt: (slot) => slot.#since + graceMs * 2,
      overdue(slot) {
        slot.#move("gone");
      },
    },
  };
}
