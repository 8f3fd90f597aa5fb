import type { CallSettings } from "../core/options.js";

/** The time limits of one lease. */
export interface LeaseTimeouts extends CallSettings {
  readonly leakAfterMs: number;
}

export interface Settings {
  /** host:port/database, for messages. */
  readonly target: string;
  readonly user: string;
  readonly leaseTimeouts: LeaseTimeouts;
  readonly max: number;
  readonly min: number;
  readonly maxWaiting: number;
  readonly maxUses: number;
  readonly maxLifetimeMs: number;
  readonly idleTimeoutMs: number;
  readonly deadPeerTimeoutMs: number;
  /** For each host. */
  readonly loginTimeoutMs: number;
  readonly allowExitOnIdle: boolean;
}
