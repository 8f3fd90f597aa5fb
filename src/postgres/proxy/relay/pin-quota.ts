/**
 * Keeps pinned clients from taking every backend. A statement that would pin its client, or wait for an advisory
 * lock, first needs a place here, and waits for one without a backend.
 *
 * Invariants:
 *  PN1. Under the pool's size and under each quota, places are given only while `min_unpinned` backends are left for
 *      others. One place is always given, or nobody could take a lock.
 *  PN2. Those who wait for the same lock leave the last place, since the lock's holder may need it to finish.
 *  PN3. A client that already has something on its backend cannot wait without it. It is counted, and never refused.
 */
import type { Pool } from "../pool/pool.js";

export interface PinWaiter {
  readonly pool: Pool;
  /** The SQL with which it waits, or is about to wait, for a session's advisory lock. */
  readonly lockSql: string | undefined;
  /** It wants only to LISTEN, which needs no place once the pool has a hub. */
  readonly onlyListens: boolean;
  /** It has left the queue. */
  onRoom(hasPlace: boolean): void;
}

interface Count {
  pins: number;
  hubs: number;
}

/** How many who wait for the same lock are looked past, for somebody who wants another. */
const maxPassedOver = 64;

const pinQuotas = new WeakMap<object, PinQuota>();

export function pinQuotaOf({ context }: Pick<Pool, "context">): PinQuota {
  let quota = pinQuotas.get(context);
  if (!quota) pinQuotas.set(context, (quota = new PinQuota()));
  return quota;
}

export class PinQuota {
  /** By pool, and by quota. */
  readonly #counts = new WeakMap<object, Count>();
  readonly #holders = new Map<PinWaiter, Count[]>();
  readonly #waiting = new Map<Pool, Set<PinWaiter>>();

  waitingIn(pool: Pool): number {
    return this.#waiting.get(pool)?.size ?? 0;
  }

  placesTakenIn(pool: Pool): number {
    const { pins, hubs } = this.#countOf(pool);
    return pins + hubs;
  }

  /** A hub must never be the only backend. */
  hasRoomForHub(pool: Pool): boolean {
    return this.#limits(pool).every(([{ hubs }, limit]) => hubs + 1 < limit);
  }

  /** Gives the function that takes it out again. */
  addHub(pool: Pool): () => void {
    const counts = this.#limits(pool).map(([count]) => count);
    for (const count of counts) count.hubs++;
    for (const waiter of this.#waiting.get(pool) ?? []) {
      if (waiter.onlyListens) this.#serve(waiter, false);
    }
    return () => {
      for (const count of counts) count.hubs--;
      this.offer();
    };
  }

  /** A newcomer passes only those who cannot have the place that it takes. */
  tryTake(waiter: PinWaiter): boolean {
    if (!this.#fits(waiter)) return false;
    this.take(waiter);
    return true;
  }

  take(waiter: PinWaiter): void {
    const counts = this.#limits(waiter.pool).map(([count]) => count);
    for (const count of counts) count.pins++;
    this.#holders.set(waiter, counts);
  }

  giveBack(waiter: PinWaiter): void {
    for (const count of this.#holders.get(waiter) ?? []) count.pins--;
    this.#holders.delete(waiter);
    this.offer();
  }

  wait(waiter: PinWaiter): void {
    this.#waiting.set(waiter.pool, (this.#waiting.get(waiter.pool) ?? new Set()).add(waiter));
  }

  withdraw(waiter: PinWaiter): void {
    const queue = this.#waiting.get(waiter.pool);
    if (queue?.delete(waiter) && queue.size === 0) this.#waiting.delete(waiter.pool);
  }

  /** Serves those who fit now. A pool that is served goes behind the others. */
  offer(): void {
    for (const [pool, queue] of [...this.#waiting]) {
      let passedOver = 0;
      for (const waiter of queue) {
        if (!this.#fits(waiter)) {
          if (waiter.lockSql === undefined || ++passedOver > maxPassedOver) break;
          continue;
        }
        this.#waiting.delete(pool);
        this.#waiting.set(pool, queue);
        this.#serve(waiter, true);
      }
    }
  }

  #serve(waiter: PinWaiter, hasPlace: boolean): void {
    this.withdraw(waiter);
    if (hasPlace) this.take(waiter);
    waiter.onRoom(hasPlace);
  }

  #fits({ pool, lockSql }: PinWaiter): boolean {
    const kept = pool.context.config.settings.min_unpinned;
    if (kept === 0) return true;
    let free = Infinity;
    for (const [{ pins, hubs }, limit] of this.#limits(pool)) {
      free = Math.min(free, Math.max(limit - kept - hubs, 1) - pins);
    }
    if (free !== 1 || lockSql === undefined) return free > 0;
    return ![...this.#holders.keys()].some((other) => other.pool === pool && other.lockSql === lockSql);
  }

  #limits(pool: Pool): [Count, number][] {
    const { limits, quotas } = pool;
    return [
      [this.#countOf(pool), limits.size],
      ...quotas.map((quota): [Count, number] => [this.#countOf(quota), limits[quota.key] || Infinity]),
    ];
  }

  #countOf(scope: object): Count {
    let count = this.#counts.get(scope);
    if (!count) this.#counts.set(scope, (count = { pins: 0, hubs: 0 }));
    return count;
  }
}
