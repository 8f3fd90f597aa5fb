/** Before a login is greeted from memory, makes sure that its server is there, and still has the same role. */
import { now } from "../../../core/alarm.js";
import { within } from "../../../core/deadline.js";
import type { Pool } from "./pool.js";

/** What a backend said this recently needs no asking again. */
const freshMs = 20;
/** A pool whose backends are all taken delays a login no longer than this, and passes its limit no more often. */
const surveyMs = 1000;

/**
 * Undefined if there is nothing to wait for. The promise gives true if the pool had to start afresh, and rejects as a
 * login would if no backend can be had. A login never waits behind other clients, unless their server is in trouble.
 */
export function refresh(pool: Pool): Promise<boolean> | undefined {
  const { opener, limits } = pool;
  const { route } = opener;
  if (pool.isPaused) return undefined;
  const ageMs = now() - route.observedAt;
  if (pool.idle.length > 0) return ageMs > freshMs ? pingIdle(pool) : undefined;
  if (opener.isDown || route.list.servers.every(({ outage }) => outage)) return pingNew(pool);
  if (ageMs <= freshMs || opener.failure?.error.code === "53300") return undefined;
  const hasRoom = pool.size < limits.size && !pool.quotas.some((quota) => quota.isFull(limits));
  if (!opener.hasServing) return hasRoom || pool.openCount < pool.size ? pingNew(pool) : undefined;
  const { latest } = route;
  // A primary becomes a standby only by a restart, which the pool would have noticed. A promotion makes no sound.
  if (!latest || !(hasRoom || (latest.role.readOnly && ageMs > surveyMs))) return undefined;
  const survey = (): Promise<void> => route.probeRole(latest.server, opener.credentials);
  const done = hasRoom ? pool.runProbe(survey).catch(() => undefined) : survey();
  return within(done, surveyMs, () => undefined).then(() => false);
}

async function pingIdle(pool: Pool): Promise<boolean> {
  const lastUsed = pool.idle.at(-1);
  if (lastUsed) await pool.ping(lastUsed);
  return lastUsed?.isOpen ? false : pingNew(pool);
}

async function pingNew(pool: Pool): Promise<true> {
  await pool.use((backend) => backend.ping());
  return true;
}
