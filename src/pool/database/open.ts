import type { Database, OpenOptions } from "../../core/database.js";
import { FairgateError } from "../../core/errors.js";
import { booleanOption, refuseUnknownOptions, timeoutNames } from "../../core/options.js";
import type { PooledConnection } from "../connection.js";
import type { PoolCore } from "../pool-core.js";
import type { Settings } from "../settings.js";
import { ask, leaseOf, PooledDatabase } from "./database.js";
import type { Dialect } from "./dialect.js";

export const defaultStatementTimeoutMs = 15_000;
export const poolNames = [
  ...timeoutNames,
  "max",
  "maxWaiting",
  "maxLifetimeMs",
  "deadPeerTimeoutMs",
] as const;
/** SQLite's options, and the value of each that a server honours unasked. */
const sqliteFlags = { foreignKeys: true, readonly: false, exactlyOnce: false } as const;

export function checkOptions(options: OpenOptions, server: string, own: readonly string[]): void {
  // The last two ask for nothing that a server lacks. They are taken so that changing the URL is enough.
  refuseUnknownOptions(options, [
    ...poolNames,
    ...own,
    ...Object.keys(sqliteFlags),
    "synchronous",
    "fallback",
  ]);
  for (const [name, honoured] of Object.entries(sqliteFlags)) {
    if (booleanOption(name, options[name as keyof typeof sqliteFlags], honoured) === honoured) continue;
    throw new FairgateError(
      "FAIRGATE_CONFIG",
      `The option ${name}: ${String(!honoured)} is for SQLite, and would promise nothing on ${server}. Leave it out.`,
    );
  }
}

/** Resolves once it has logged in, so that a wrong URL fails here. */
export async function openOn<C extends PooledConnection>(
  core: PoolCore<C>,
  settings: Settings,
  dialectOf: (first: C) => Dialect,
): Promise<Database> {
  // A short limit is meant for the queue, and not for the first login.
  const { acquireTimeoutMs } = settings.leaseTimeouts;
  const first = {
    ...settings.leaseTimeouts,
    acquireTimeoutMs: acquireTimeoutMs && Math.max(acquireTimeoutMs, 5000),
  };
  try {
    const lease = leaseOf(await ask(core, first));
    lease.release();
    core.forgetHistory();
    return new PooledDatabase(core, settings, dialectOf(lease.connection));
  } catch (error) {
    await core.end();
    throw error;
  }
}
