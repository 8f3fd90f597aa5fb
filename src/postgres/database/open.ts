import type { Database, OpenOptions } from "../../core/database.js";
import { FairgateError } from "../../core/errors.js";
import { booleanOption, numberOption, refuseUnknownOptions, timeoutNames } from "../../core/options.js";
import { Lender } from "../pool/lender.js";
import { type PoolConfig, settingsFrom } from "../pool/settings.js";
import { borrow, PostgresDatabase } from "./database.js";

/** SQLite's options, and the value of each that PostgreSQL honours unasked. */
const sqliteFlags = { foreignKeys: true, readonly: false, exactlyOnce: false } as const;
const poolNames = [
  ...timeoutNames,
  "max",
  "maxWaiting",
  "maxLifetimeMs",
  "deadPeerTimeoutMs",
  "target_session_attrs",
] as const;
/** The last two ask for nothing that PostgreSQL lacks. They are taken so that changing the URL is enough. */
const names = [...poolNames, ...Object.keys(sqliteFlags), "synchronous", "fallback"];

/** Resolves once it has logged in, so that a wrong URL fails here. */
export async function openPostgres(url: string, options: OpenOptions = {}): Promise<Database> {
  const config = configFrom(url, options);
  const settings = settingsFrom(config);
  const lender = new Lender(settings, { config: () => config });
  // A short limit is meant for the queue, and not for the first login.
  const { acquireTimeoutMs } = settings.terms;
  const first = { ...settings.terms, acquireTimeoutMs: acquireTimeoutMs && Math.max(acquireTimeoutMs, 5000) };
  try {
    (await borrow(lender, first)).release();
  } catch (error) {
    await lender.end();
    throw error;
  }
  lender.forgetHistory();
  return new PostgresDatabase(lender, settings);
}

function configFrom(connectionString: string, options: OpenOptions): PoolConfig {
  refuseUnknownOptions(options, names);
  for (const [name, honoured] of Object.entries(sqliteFlags)) {
    if (booleanOption(name, options[name as keyof typeof sqliteFlags], honoured) === honoured) continue;
    throw new FairgateError(
      "FAIRGATE_CONFIG",
      `The option ${name}: ${String(!honoured)} is for SQLite, and would promise nothing on PostgreSQL. Leave it out.`,
    );
  }
  return {
    ...Object.fromEntries(poolNames.map((name) => [name, options[name]])),
    statementTimeoutMs: numberOption("statementTimeoutMs", options.statementTimeoutMs, 15_000),
    connectionString,
    allowExitOnIdle: true,
  };
}
