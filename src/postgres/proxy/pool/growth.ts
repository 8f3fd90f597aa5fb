/** Decides when a pool opens another connection: for its queue, for its minimum, or for a probe (O2). */
import type { Log } from "../../../daemon/log.js";
import { FairQueue, type Ticket } from "../../../queue/fair-queue.js";
import type { ProtocolError } from "../../wire/protocol-error.js";
import type { Config } from "../config/config.js";
import type { Database } from "./database.js";
import type { Limits, Quota } from "./limits.js";
import type { Opener } from "./opener.js";

/** A short connection of the proxy's own, to try a password or to ask a server for its role. */
export interface Probe {
  admit(leave: () => void): void;
  onRefusal(error: ProtocolError): void;
}

/** A pool, as far as its size goes. */
interface PoolView {
  readonly context: { readonly config: Config; readonly log: Log };
  readonly database: Database;
  readonly user: string;
  readonly label: string;
  readonly limits: Limits;
  readonly quotas: readonly [Quota, Quota, Quota];
  readonly opener: Opener;
  readonly queue: { readonly length: number };
  readonly size: number;
  readonly clients: number;
  readonly isPaused: boolean;
  readonly waitingSince: number;
  takeSlot(): readonly Quota[];
  freeSlot(quotas: readonly Quota[]): void;
  waitForQuota(quota: Quota): void;
  stopWaitingForQuota(): void;
}

export class Growth {
  /** They run one at a time, ahead of new backends. */
  readonly probes = new FairQueue<Probe>();
  readonly #pool: PoolView;
  #hasProbe = false;

  constructor(pool: PoolView) {
    this.#pool = pool;
  }

  /** Opens what the queue needs and the limits allow. */
  grow(time: number): void {
    const pool = this.#pool;
    const { limits, context, opener } = pool;
    while (!pool.isPaused && (pool.size < limits.size + limits.reserve || this.probes.length > 0)) {
      const probe = this.#hasProbe ? undefined : this.probes.first;
      const shortfall = this.#keepsMinimum(time) ? limits.min - pool.size + opener.connecting : 0;
      if (!probe && !opener.isDue(Math.max(pool.queue.length, shortfall), time)) break;
      if (!probe && time < (opener.failure?.retryAt ?? 0)) return;
      const mayUseReserve =
        time - pool.waitingSince >= (context.config.settings.reserve_pool_timeout * 1000 || Infinity);
      const full = pool.quotas.find((quota) => quota.isFull(limits));
      if (pool.size >= limits.size + (mayUseReserve ? limits.reserve : 0)) {
        if (!probe) break;
        pool.waitForQuota(pool.quotas[0]);
        return;
      }
      if (full) {
        if (pool.waitingSince === Infinity) break;
        pool.waitForQuota(full);
        return;
      }
      pool.stopWaitingForQuota();
      if (pool.size >= limits.size && !opener.failure)
        context.log(`${pool.label} takes a backend from its reserve`);
      if (probe) this.#admit(probe);
      else void opener.open(pool.takeSlot());
    }
    pool.stopWaitingForQuota();
  }

  /** With no client, only a pool whose user is in the config is kept filled, and a failure is retried at leisure. */
  #keepsMinimum(time: number): boolean {
    const { clients, context, database, user, opener } = this.#pool;
    if (clients > 0) return true;
    const { databases, settings } = context.config;
    const isListed = databases.get(database.name) === database.entry;
    const retryAt = (opener.failure?.retryAt ?? -Infinity) + settings.server_login_retry * 1000;
    return isListed && database.entry.user === user && time >= retryAt;
  }

  #admit(probe: Ticket<Probe>): void {
    const quotas = this.#pool.takeSlot();
    this.probes.remove(probe);
    this.#hasProbe = true;
    probe.value.admit(() => {
      this.#hasProbe = false;
      this.#pool.freeSlot(quotas);
    });
  }
}
