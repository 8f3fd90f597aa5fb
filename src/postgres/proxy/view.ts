/** The state of a proxy, as the console, the metrics and `fairgate status` read it. */
import { now } from "../../core/alarm.js";
import type { Stats } from "../../core/database.js";
import { printable } from "../../core/text.js";
import { fromUtf8 } from "../wire/messages.js";
import type { Cancels } from "./cancel/cancels.js";
import type { Clients } from "./clients.js";
import type { LoginHandler } from "./login/login-handler.js";
import { holdings } from "./pool/diagnosis.js";
import type { Pool } from "./pool/pool.js";
import type { Pools } from "./pool/pools.js";

export interface View {
  readonly pools: Pools;
  readonly clients: Clients;
  readonly cancels: Cancels;
  readonly loginHandler: LoginHandler;
}

export interface ProxyStatus {
  running: boolean;
  pid: number | null;
  clients: number;
  /** The client that has had its backend longest. `pid` is the backend's. */
  holder: { pid: number; command: string; heldMs: number; sql: string } | null;
  stats: Stats | null;
  pools: { database: string; user: string; mode: string; clients: number; pinned: number; stats: Stats }[];
}

/** The pools of the databases that exist. Any other is only waiting for its backends to close. */
export function livePools({ pools }: View): Pool[] {
  return pools.all().filter(({ database }) => pools.databases.get(database.name) === database);
}

export function pinnedCount(pool: Pool): number {
  return holdings(pool.backends.keys()).filter(({ pins }) => pins !== 0).length;
}

/** SQL may hold anything, so only an admin is shown it. */
export function statusOf(view: View, showsSql: boolean): ProxyStatus {
  const time = now();
  const all = livePools(view);
  const pools = all.map((pool) => ({
    database: pool.database.name,
    user: pool.user,
    mode: pool.limits.mode,
    clients: pool.clients,
    pinned: pinnedCount(pool),
    stats: pool.stats(time),
  }));
  const total = (key: "limit" | "inUse" | "idle" | "waiting") =>
    pools.reduce((sum, { stats }) => sum + stats[key], 0);
  const occupancy = {
    limit: total("limit"),
    inUse: total("inUse"),
    idle: total("idle"),
    waiting: total("waiting"),
  };
  const [longest] = holdings(all.flatMap((pool) => [...pool.backends.keys()]));
  return {
    running: true,
    pid: process.pid,
    clients: view.clients.byId.size,
    holder: longest
      ? {
          pid: longest.pid,
          command: longest.who,
          heldMs: Math.round(time - longest.since),
          sql: showsSql ? printable(fromUtf8(longest.sql.slice(0, 2000))) : "",
        }
      : null,
    stats: view.pools.waits.read(occupancy, time),
    pools,
  };
}
