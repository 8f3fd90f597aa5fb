/** When a backend that no client has is closed. Each answer is the reason for the log, or undefined to keep it. */
import type { Config } from "../config/config.js";
import type { Backend } from "../relay/backend.js";
import type { Limits } from "./limits.js";

interface PoolState {
  readonly context: { readonly config: Config };
  readonly limits: Limits;
  readonly isPaused: boolean;
  readonly size: number;
  readonly openCount: number;
  /** Whether another pool needs one of this one's places. */
  mustYield(time: number): boolean;
}

/** For a backend that has just come back, or is idle. */
export function reasonToClose(pool: PoolState, backend: Backend, time: number): string | undefined {
  const { limits } = pool;
  if (backend.closeNeeded !== undefined) return backend.closeNeeded;
  if (pool.isPaused) return "the pool is paused";
  // Backends that opened together do not all close together.
  const isOld = time - backend.connectedAt > limits.lifetimeMs * (1 - (backend.pid % 16) / 160);
  if (isOld && (limits.lifetimeMs > 0 || backend.hasServed)) return "server_lifetime";
  const max = limits.size + limits.reserve;
  if (pool.size > max && pool.openCount > max) return "the pool has shrunk";
  return pool.mustYield(time) ? "its place is needed" : undefined;
}

/** For a backend that has been idle for a while. */
export function reasonToShed(pool: PoolState, backend: Backend, time: number): string | undefined {
  const { limits, openCount } = pool;
  const { server_idle_timeout, reserve_pool_timeout } = pool.context.config.settings;
  const idleSeconds = (time - backend.idleSince) / 1000;
  if (openCount > limits.size && idleSeconds > reserve_pool_timeout) return "the reserve is not needed";
  const hasTimedOut = server_idle_timeout > 0 && idleSeconds > server_idle_timeout;
  return openCount > limits.min && hasTimedOut ? "server_idle_timeout" : undefined;
}

/** Where a change of role matters, an idle backend is asked this often. */
const heartbeatMs = 1000;

/** A backend that does not report its role is asked as often, even if it never rests. */
export function needsAsking({ role, pingedAt }: Backend, time: number): boolean {
  return time - pingedAt > heartbeatMs && role.isHidden;
}

/** Whether an idle backend must show that it works, before a client's statement is risked on it. */
export function needsPing(backend: Backend, follows: boolean, time: number): boolean {
  const provenAt = Math.max(backend.idleSince, backend.pingedAt);
  return provenAt < backend.origin.server.suspectSince || (follows && time - provenAt > heartbeatMs);
}
