/** What SHOW gives. PgBouncer 1.18's columns come first and in its order, and those of later versions follow. */
import { createRequire } from "node:module";
import { getHeapSpaceStatistics } from "node:v8";
import { now } from "../../../core/alarm.js";
import { lastCatalogueOf } from "../catalogue/inspection.js";
import { consoleName, type DatabaseEntry } from "../config/entries.js";
import { isFixedAtStart, settingKeys, settingNames } from "../config/settings.js";
import { limitsOf } from "../pool/limits.js";
import type { Pool } from "../pool/pool.js";
import type { Backend } from "../relay/backend.js";
import { pinQuotaOf } from "../relay/pin-quota.js";
import { livePools, pinnedCount, statusOf, type View } from "../view.js";
import { showClients, showServers, showSockets } from "./show-connections.js";
import { showStats, showStatsAverages, showStatsTotals, showTotals } from "./show-stats.js";
import { bigint, int, numeric, table, text } from "./table.js";

export const pgbouncerVersion = "1.25.2";

function count(pool: Pool, which: (backend: Backend) => boolean): number {
  return [...pool.backends.keys()].filter(which).length;
}

function backendsOf(pools: readonly Pool[]): number {
  return pools.reduce((sum, pool) => sum + pool.size, 0);
}

function balancing({ host, load_balance_hosts = "round-robin" }: DatabaseEntry): string | undefined {
  return host?.includes(",") ? load_balance_hosts : undefined;
}

function showPools(view: View): Buffer[] {
  const time = now();
  const waitMs = (pool: Pool): number => time - (pool.queue.first?.arrivedAt ?? time);
  const waiting = (pool: Pool): number => {
    let clients = pinQuotaOf(pool).waitingIn(pool);
    for (let ticket = pool.queue.first; ticket; ticket = ticket.behind) if (ticket.value.id !== 0) clients++;
    return clients;
  };
  const cancelling = int<Pool>((pool) => count(pool, (backend) => backend.cancelling !== undefined));
  return table(livePools(view), {
    database: text((pool) => pool.database.name),
    user: text((pool) => pool.user),
    cl_active: int((pool) => pool.clients - waiting(pool)),
    cl_waiting: int((pool) => pool.queue.length + pinQuotaOf(pool).waitingIn(pool)),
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
    load_balance_hosts: text((pool) => balancing(pool.database.entry)),
  });
}

function showDatabases({ pools, clients }: View): Buffer[] {
  const rows = pools.listed.map((it) => ({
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
    current_connections: int(({ it }) => backendsOf(pools.all(it))),
    paused: int(({ it }) => it.paused || (pools.paused && it.name !== consoleName)),
    disabled: int(({ it }) => it.disabled),
    reserve_pool_size: int(({ limits }) => limits.reserve),
    server_lifetime: int(({ limits }) => limits.lifetimeMs / 1000),
    load_balance_hosts: text(({ it }) => balancing(it.entry)),
    max_client_connections: int(({ it }) => clients.roomIn("database", it.name).limit),
    current_client_connections: int(({ it }) => clients.roomIn("database", it.name).count),
  });
}

function showUsers(view: View): Buffer[] {
  const { pools, clients } = view;
  const { users, settings } = pools.config;
  return table(userNames(view), {
    name: text((name) => name),
    pool_mode: text((name) => users.get(name)?.pool_mode),
    pool_size: text((name) => String(users.get(name)?.pool_size ?? "")),
    reserve_pool_size: text((name) => String(users.get(name)?.reserve_pool_size ?? "")),
    max_user_connections: int(
      (name) => users.get(name)?.max_user_connections ?? settings.max_user_connections,
    ),
    current_connections: int((name) => backendsOf(pools.all().filter(({ user }) => user === name))),
    max_user_client_connections: int((name) => clients.roomIn("user", name).limit),
    current_client_connections: int((name) => clients.roomIn("user", name).count),
  });
}

function userNames({ pools, clients }: View): string[] {
  const { secrets, users } = pools.config;
  const present = [...pools.all(), ...[...clients.byId.values()].map(({ info }) => info)];
  return [...new Set([...secrets.keys(), ...users.keys(), ...present.map(({ user }) => user)])].sort();
}

function showPeers({ pools, cancels }: View): Buffer[] {
  return table(pools.config.peers, {
    peer_id: int(([id]) => id),
    host: text(([, peer]) => peer.host),
    port: int(([, peer]) => peer.port),
    pool_size: int(([, peer]) => cancels.poolSizeOf(peer)),
  });
}

function showPeerPools({ pools, cancels }: View): Buffer[] {
  const active = int((id: number) => cancels.forwarderTo(id).active);
  return table(pools.config.peers.keys(), {
    peer_id: int((id) => id),
    cl_active_cancel_req: active,
    cl_waiting_cancel_req: int((id) => cancels.forwarderTo(id).waiting),
    sv_active_cancel: active,
    sv_login: int(() => 0),
  });
}

function showLists(view: View): Buffer[] {
  const { pools, clients, loginHandler } = view;
  const lists = {
    databases: pools.listed.length,
    users: userNames(view).length,
    pools: livePools(view).length,
    free_clients: Math.max(pools.config.settings.max_client_conn - clients.byId.size, 0),
    used_clients: clients.byId.size + clients.atConsole.size,
    login_clients: loginHandler.logins.size,
    free_servers: 0,
    used_servers: backendsOf(pools.all()),
    dns_names: lookups(view).size,
    dns_zones: 0,
    dns_queries: 0,
    dns_pending: 0,
    peers: pools.config.peers.size,
    peer_pools: pools.config.peers.size,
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

export function versionText(): string {
  const { version } = createRequire(import.meta.url)("../../../../package.json") as { version: string };
  return `PgBouncer ${pgbouncerVersion} (fairgate ${version})`;
}

function showState({ pools: { paused } }: View): Buffer[] {
  return table(Object.entries({ active: !paused, paused, suspended: false }), {
    key: text(([key]) => key),
    value: text(([, is]) => (is ? "yes" : "no")),
  });
}

/** The spaces of the JavaScript heap, in units of one byte. */
function showMemory(): Buffer[] {
  return table(getHeapSpaceStatistics(), {
    name: text((space) => space.space_name),
    size: int(() => 1),
    used: int((space) => space.space_used_size),
    free: int((space) => space.space_available_size),
    memtotal: int((space) => space.space_size),
  });
}

/** The last answer for each host name that has had backends. */
function lookups({ pools }: View) {
  const servers = pools.all().flatMap(({ opener }) => opener.route.list.servers);
  return new Map(servers.flatMap(({ host, lookup }) => (lookup ? [[host, lookup] as const] : [])));
}

function showHosts(view: View): Buffer[] {
  const { dns_max_ttl } = view.pools.config.settings;
  return table(lookups(view), {
    hostname: text(([host]) => host),
    ttl: bigint(([, { at }]) => Math.max(dns_max_ttl - (now() - at) / 1000, 0)),
    addrs: text(([, { addresses }]) => addresses.join()),
  });
}

/** No zone is ever watched, as in a PgBouncer that was built without c-ares. */
function showZones(): Buffer[] {
  return table([], { zonename: text(String), serial: bigint(Number), count: int(Number) });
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
    ACTIVE_SOCKETS: (view: View) => showSockets(view, true),
    CLIENTS: showClients,
    CONFIG: showConfig,
    DATABASES: showDatabases,
    DNS_HOSTS: showHosts,
    DNS_ZONES: showZones,
    FUNCTIONS: showFunctions,
    LISTS: showLists,
    MEM: showMemory,
    PEER_POOLS: showPeerPools,
    PEERS: showPeers,
    POOLS: showPools,
    SERVERS: showServers,
    SOCKETS: (view: View) => showSockets(view, false),
    STATE: showState,
    STATS: showStats,
    STATS_AVERAGES: showStatsAverages,
    STATS_TOTALS: showStatsTotals,
    STATUS: (view: View, isAdmin: boolean) =>
      table([statusOf(view, isAdmin)], { status: text((status) => JSON.stringify(status)) }),
    TOTALS: showTotals,
    USERS: showUsers,
    VERSION: () => table([versionText()], { version: text((version) => version) }),
    WAITS: showWaits,
  }),
);
