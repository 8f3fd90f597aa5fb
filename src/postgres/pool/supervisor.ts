/** Keeps a pool's connections on a server that is alive, and that is the right one. */
import { now } from "../../core/alarm.js";
import type { Source } from "../../pool/pool-core.js";
import type { Slot as AnySlot } from "../../pool/slot.js";
import type { TextRow } from "../backend-check.js";
import { Liveness } from "../liveness.js";
import { Addresses } from "./addresses.js";
import { ask } from "./checker.js";
import type { PostgresConnection } from "./connection.js";
import { type DialOptions, PostgresDialer } from "./dialer.js";
import { firstRow } from "./login.js";
import type { Settings } from "./settings.js";

type Slot = AnySlot<PostgresConnection>;

/** How often names are looked up, and a pool on its second choice of host tries the first. */
const reviewEveryMs = 5000;
/** A replica answers each stray write with 25006. That may not cost it all its connections each time. */
const retireAllEveryMs = 5000;

function isSpare({ state, connection }: Slot, server: string): boolean {
  return state === "idle" && connection.server === server;
}

export function postgresSource(settings: Settings, options: DialOptions): Source<PostgresConnection> {
  return (answers, slots) => {
    const dialer = new PostgresDialer(settings, options, answers, (connection) => {
      supervisor.watch(connection);
    });
    const supervisor: Supervisor = new Supervisor(settings, slots, dialer);
    return { dialer, supervisor };
  };
}

class Supervisor {
  readonly #slots: ReadonlySet<Slot>;
  readonly #dialer: PostgresDialer;
  readonly #liveness: Liveness<PostgresConnection>;
  readonly #addresses = new Addresses();
  readonly #spareWaitMs: number;
  /** The checks that wait for a connection to be given back. Each says whether it takes this one. */
  readonly #wantSpare = new Set<(slot: Slot) => boolean>();
  #reviews: NodeJS.Timeout | undefined;
  #reviewing = false;
  #retiredAllAt = -Infinity;

  constructor({ deadPeerTimeoutMs }: Settings, slots: ReadonlySet<Slot>, dialer: PostgresDialer) {
    this.#slots = slots;
    this.#dialer = dialer;
    this.#spareWaitMs = deadPeerTimeoutMs / 20;
    const ways = { dialer, askOnSpare: this.#askOnSpare.bind(this) };
    this.#liveness = new Liveness(deadPeerTimeoutMs, {
      ask: (beside, sql, signal) => ask(ways, beside, sql, signal),
      cut: (connection, reason) => {
        connection.giveUp(reason);
      },
      dead: (beside, reason) => {
        dialer.foundDead(beside, new Error(reason));
      },
      mustLogIn: ({ server }) => ![...slots].some((slot) => isSpare(slot, server)),
      working: (connection) => {
        connection.seenWorking();
      },
      unsure: (connection) => {
        connection.giveUpCommit();
      },
      quiet: ({ watcher }) => watcher?.pingListener(),
    });
  }

  /** Every connection passes through here before it runs anything for the application. */
  watch(connection: PostgresConnection): void {
    // A stand-in shows no bytes, so a slow statement on it could not be told from a dead one.
    if (connection.client.connection) this.#liveness.add(connection);
    this.#reviews ??= setInterval(() => {
      this.#review();
    }, reviewEveryMs).unref();
    void connection.closed.then(() => {
      this.#liveness.delete(connection);
    });
  }

  /** A connection has become idle. A check may take it, ahead of the queue. */
  offer(slot: Slot): void {
    if (this.#wantSpare.size > 0) [...this.#wantSpare].some((takes) => takes(slot));
  }

  /** The server has refused a write. */
  readOnly(slot: Slot): void {
    slot.retire();
    if (now() - this.#retiredAllAt < retireAllEveryMs) return;
    this.#retiredAllAt = now();
    for (const each of this.#slots) each.retire();
  }

  /** The server says that it has been promoted, or made read-only or writable. */
  roleChanged(slot: Slot): void {
    const { host, role } = slot.connection;
    if (this.#dialer.hostOrder.isFirstChoice(role)) this.#dialer.hostOrder.chose(host, role);
    else this.readOnly(slot);
  }

  #askOnSpare(server: string, sql: string): Promise<TextRow | "alive" | undefined> {
    return new Promise((resolve) => {
      const timer = setTimeout(() => {
        this.#wantSpare.delete(takes);
        resolve(undefined);
      }, this.#spareWaitMs).unref();
      const takes = (slot: Slot): boolean => {
        if (!isSpare(slot, server)) return false;
        this.#wantSpare.delete(takes);
        clearTimeout(timer);
        const row = slot.ask(this.#spareWaitMs * 4, (connection) => firstRow(connection, sql));
        resolve(
          row.catch((error: unknown) =>
            Reflect.get(error as Error, "severity") === "ERROR" ? "alive" : undefined,
          ),
        );
        return true;
      };
      if (![...this.#slots].some(takes)) this.#wantSpare.add(takes);
    });
  }

  #review(): void {
    const connections = [...this.#slots].map(({ connection }) => connection);
    if (connections.length === 0 && this.#dialer.pending === 0) {
      clearInterval(this.#reviews);
      this.#reviews = undefined;
    }
    this.#addresses.review(connections, ({ watcher }) => watcher?.retire());
    if (this.#reviewing || !connections.some(({ host }) => host)) return;
    this.#reviewing = true;
    void this.#dialer.betterIsBack(connections).then((isBack) => {
      this.#reviewing = false;
      for (const slot of isBack ? this.#slots : [])
        if (!this.#dialer.hostOrder.isFirstChoice(slot.connection.role)) slot.retire();
    });
  }
}
