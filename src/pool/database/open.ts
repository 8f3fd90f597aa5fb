import type { Database, OpenOptions } from "../../core/database.js";
import { FairgateError } from "../../core/errors.js";
import { booleanOption, refuseUnknownOptions, timeoutNames } from "../../core/options.js";
import type { Pooled } from "../connection.js";
import type { Lender } from "../lender.js";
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
export async function openOn<C extends Pooled>(
  lender: Lender<C>,
  settings: Settings,
  dialectOf: (first: C) => Dialect,
): Promise<Database> {
  // A short limit is meant for the queue, and not for the first login.
  const { acquireTimeoutMs } = settings.terms;
  const first = { ...settings.terms, acquireTimeoutMs: acquireTimeoutMs && Math.max(acquireTimeoutMs, 5000) };
  try {
    const lease = leaseOf(await ask(lender, first));
    lease.release();
    lender.forgetHistory();
    return new PooledDatabase(lender, settings, dialectOf(lease.connection));
  } catch (error) {
    await lender.end();
    throw error;
  }
}
