import type { Limit } from "../../servers/budget.js";
import { lines } from "../finding.js";
import type { Samples } from "../sampling.js";
import type { SessionFunction } from "../session-functions.js";
import type { Client, Database, Pool, Pooler } from "./console.js";

export interface Evidence {
  readonly pooler: Pooler;
  readonly login: string;
  readonly samples: Samples<{ databases: Database[]; pools: Pool[] }>;
  readonly clients: readonly Client[];
  /** By `poolKey`. */
  readonly clientsByPool: ReadonlyMap<string, readonly Client[]>;
  /** By server, for those that could be asked. */
  readonly budgets: ReadonlyMap<string, Limit>;
  readonly stuckMs: number;
  readonly functions: readonly SessionFunction[];
}

/** The lines that change a setting of `[pgbouncer]`. Only PgBouncer's console has SET. */
export function change({ isFairgate }: Pooler, setting: string, value: number | string): string {
  if (isFairgate) {
    return lines(
      setting === "default_pool_size" &&
        "-- With no config file, this is --pool-size, or the max of a shared Pool.",
      `-- In [pgbouncer], write: ${setting} = ${value}`,
      "RELOAD;",
    );
  }
  return lines(
    "-- On the console, and in pgbouncer.ini to make it last:",
    `SET ${setting} = ${typeof value === "string" ? `'${value}'` : value};`,
  );
}

/** The lines that change a setting which a database has of its own. */
export function changeOwn(setting: string, value: number | string): string {
  return lines(`-- On that database's line in [databases], write: ${setting}=${value}`, "RELOAD;");
}
