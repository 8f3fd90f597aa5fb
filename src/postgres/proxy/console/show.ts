/** What SHOW gives. The columns are those of PgBouncer 1.18, in its order, because exporters read them. */
import { createRequire } from "node:module";
import { now } from "../../../core/alarm.js";
import { lastCatalogueOf } from "../catalogue/inspection.js";
import { isFixedAtStart, settingKeys, settingNames } from "../config/settings.js";
import { limitsOf } from "../pool/limits.js";
import type { Pool } from "../pool/pool.js";
import type { Backend } from "../relay/backend.js";
import { pinRoomOf } from "../relay/pin-room.js";
import { livePools, pinnedCount, statusOf, type View } from "../view.js";
import { showClients, showServers } from "./show-connections.js";
import { showStats, showStatsAverages, showStatsTotals, showTotals } from "./show-stats.js";
import { int, numeric, table, text } from "./table.js";

export const pgbouncerVersion = "1.18.0";

function count(pool: Pool, which: (backend: Backend) => boolean): number {
  return [...pool.backends.keys()].filter(which).length;
}

function showPools(view: View): Buffer[] {
  const time = now();
  const waitMs = (pool: Pool): number => time - (pool.queue.first?.arrivedAt ?? time);
  const waiting = (pool: Pool): number => {
    let clients = pinRoomOf(pool).waitingIn(pool);
    for (let ticket = pool.queue.first; ticket; ticket = ticket.behind) if (ticket.value.id !== 0) clients++;
    return clients;
  };
  const cancelling = int<Pool>((pool) => count(pool, (backend) => backend.cancelling !== undefined));
  return table(livePools(view), {
    database: text((pool) => pool.database.name),
    user: text((pool) => pool.user),
    cl_active: int((pool) => pool.clients - waiting(pool)),
    cl_waiting: int((pool) => pool.queue.length + pinRoomOf(pool).waitingIn(pool)),
    cl_active_cancel_req: cancelling,
    cl_waiting_cancel_req: int(() => 0),
    sv_active: int((pool) => count(pool, ({ state }) => state === "leased")),
    sv_active_cancel: cancelling,
    sv_being_canceled: int((pool) => count(pool, ({ state }) => state === "closing")),
    sv_idle: int((pool) => pool.idle.length),
    sv_used: int(() => 0),
    sv_tested: int((pool) => count(pool, ({ state }) => state === "own")),
    sv_login: int((pool) => pool.size - pool.backends.size),
    maxwait: int((pool) => Math.floor(waitMs(pool) / 1000)),
    maxwait_us: int((pool) => Math.floor((waitMs(pool) % 1000) * 1000)),
    pool_mode: text((pool) => pool.limits.mode),
  });
}

function showDatabases({ pools }: View): Buffer[] {
  const rows = [...pools.databases.values()].map((it) => ({
    it,
    limits: limitsOf(pools.config, it.entry, ""),
  }));
  return table(rows, {
    name: text(({ it }) => it.name),
    host: text(({ it }) => it.entry.host),
    port: int(({ it }) => it.port),
    database: text(({ it }) => it.dbname),
    force_user: text(({ it }) => it.entry.user),
    pool_size: int(({ limits }) => (limits.size === Infinity ? 0 : limits.size)),
    min_pool_size: int(({ limits }) => limits.min),
    reserve_pool: int(({ limits }) => limits.reserve),
    pool_mode: text(({ it }) => it.entry.pool_mode),
    max_connections: int(({ limits }) => limits.max_db_connections),
    current_connections: int(({ it }) => pools.all(it).reduce((sum, pool) => sum + pool.size, 0)),
    paused: int(({ it }) => it.paused || pools.paused),
    disabled: int(({ it }) => it.disabled),
  });
}

function userNames({ pools }: View): string[] {
  const { secrets, users } = pools.config;
  return [...new Set([...secrets.keys(), ...users.keys(), ...pools.all().map(({ user }) => user)])].sort();
}

function showLists(view: View): Buffer[] {
  const { pools, clients, door } = view;
  const lists = {
    databases: pools.databases.size,
    users: userNames(view).length,
    pools: livePools(view).length,
    free_clients: Math.max(pools.config.settings.max_client_conn - clients.byId.size, 0),
    used_clients: clients.byId.size + clients.atConsole.size,
    login_clients: door.logins.size,
    free_servers: 0,
    used_servers: pools.all().reduce((sum, pool) => sum + pool.size, 0),
    dns_names: 0,
    dns_zones: 0,
    dns_queries: 0,
    dns_pending: 0,
  };
  return table(Object.entries(lists), { list: text(([name]) => name), items: int(([, items]) => items) });
}

function showConfig({ pools }: View): Buffer[] {
  return table(settingNames, {
    key: text((name) => name),
    value: text((name) => {
      const value = pools.config.settings[name];
      return String(typeof value === "boolean" ? Number(value) : value);
    }),
    default: text((name) => settingKeys[name][1]),
    changeable: text((name) => (isFixedAtStart(name) ? "no" : "yes")),
  });
}

function showVersion(): Buffer[] {
  const { version } = createRequire(import.meta.url)("../../../../package.json") as { version: string };
  return table([version], { version: text(() => `PgBouncer ${pgbouncerVersion} (fairgate ${version})`) });
}

/** Ours: the last minute of each pool's queue. */
function showWaits(view: View): Buffer[] {
  const rows = livePools(view).map((pool) => ({ pool, stats: pool.stats(now()) }));
  return table(rows, {
    database: text(({ pool }) => pool.database.name),
    user: text(({ pool }) => pool.user),
    pinned: int(({ pool }) => pinnedCount(pool)),
    acquired: numeric(({ stats }) => stats.acquired),
    timeouts: numeric(({ stats }) => stats.timeouts),
    wait_p50_ms: numeric(({ stats }) => String(stats.waitMs.p50)),
    wait_p99_ms: numeric(({ stats }) => String(stats.waitMs.p99)),
    wait_max_ms: numeric(({ stats }) => String(stats.waitMs.max)),
    hold_mean_ms: numeric(({ stats }) => String(stats.holdMs.mean)),
    hold_p99_ms: numeric(({ stats }) => String(stats.holdMs.p99)),
  });
}

/** Ours: what may leave state in a session, in each database that has been used. */
function showFunctions(view: View): Buffer[] {
  const catalogues = new Map(livePools(view).map((pool) => [lastCatalogueOf(pool), pool.database.dbname]));
  const rows = [...catalogues].flatMap(([catalogue, database]) =>
    (catalogue?.entries ?? []).map((entry) => ({ ...entry, database })),
  );
  return table(rows, {
    database: text((row) => row.database),
    kind: text((row) => row.kind),
    name: text((row) => row.name),
    handling: text((row) => row.handling),
    detail: text((row) => row.detail),
  });
}

export const shows = new Map<string, (view: View, isAdmin: boolean) => Buffer[]>(
  Object.entries({
    CLIENTS: showClients,
    CONFIG: showConfig,
    DATABASES: showDatabases,
    FUNCTIONS: showFunctions,
    LISTS: showLists,
    POOLS: showPools,
    SERVERS: showServers,
    STATS: showStats,
    STATS_AVERAGES: showStatsAverages,
    STATS_TOTALS: showStatsTotals,
    STATUS: (view: View, isAdmin: boolean) =>
      table([statusOf(view, isAdmin)], { status: text((status) => JSON.stringify(status)) }),
    TOTALS: showTotals,
    USERS: (view: View) =>
      table(userNames(view), {
        name: text((name) => name),
        pool_mode: text((name) => view.pools.config.users.get(name)?.pool_mode),
      }),
    VERSION: showVersion,
    WAITS: showWaits,
  }),
);
