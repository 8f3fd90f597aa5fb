import { serverDefaults, settingOf } from "../budgets/budget.js";
import type { Route, Server } from "../budgets/server.js";
import { type Client, instancesAt, loadOf } from "./clients.js";
import {
  type Amount,
  capped,
  ceiling,
  combine,
  count,
  type Figure,
  figure,
  plus,
  times,
  weight,
} from "../model/figure.js";
import { nowhere } from "../pools/address.js";
import { libraries } from "../pools/libraries.js";
import { firstStated, nothing, placesOf } from "../model/value.js";

const sum = (amounts: Amount[]) => amounts.reduce(plus, 0);

/**
 * What a pooler opens to its servers: one row for each database. Each replica keeps a pool for each pair of user and
 * database, and a pool never outgrows its clients.
 * A client whose user is in no file may have one of its own, which gives the most, or share one, which gives the least.
 */
export function clientsBehind(server: Server, clients: readonly Client[]): Client[] {
  const users = new Set(clients.flatMap(({ address }) => address.user ?? []));
  const [shared = "(shared)"] = users;
  const stated = server.service?.processes;
  const spare = Number(stated?.value ?? Infinity) - users.size;
  const strangers = [...new Set(clients.flatMap(({ address, name }) => (address.user ? [] : name)))];
  const own = ({ name }: Client) => (spare > 0 ? `(${strangers.indexOf(name) % spare})` : shared);
  const lows = poolsOf(server, clients, "least", stated ? own : () => shared);
  return poolsOf(server, clients, "load", own).map((row, index) => {
    const low = lows[index] ?? row;
    const least = loadOf((moment) => (low.load[moment] === "unknown" ? 0 : low.load[moment]));
    const note = "pairs of user and database, at most: no file gives some clients' user";
    const guessed = { ...row.processes, note, least: low.processes.value };
    return { ...row, least, processes: guessed.least === guessed.value ? row.processes : guessed };
  });
}

function poolsOf(
  server: Server,
  clients: readonly Client[],
  bound: "load" | "least",
  userOf: (client: Client) => string,
): Client[] {
  const routes = server.pooler?.routes ?? new Map<string, Route>();
  const fallback: Route = routes.get("*") ??
    [...routes.values()][0] ?? { address: { ...nowhere, engine: "postgres" }, settings: new Map() };
  const databases = new Map<string, Map<string, Client[]>>();
  const names = new Set(clients.flatMap(({ address }) => address.database ?? []));
  for (const client of clients) {
    const name =
      client.address.database ?? (names.size === 1 ? [...names].join() : ([...routes.keys()][0] ?? "*"));
    const user = (routes.get(name) ?? fallback).address.user ?? client.address.user ?? userOf(client);
    const pairs = databases.get(name) ?? new Map<string, Client[]>();
    databases.set(name, pairs.set(user, [...(pairs.get(user) ?? []), client]));
  }

  const instances = server.service?.instances ?? figure(1, fallback.address.from, "assumed");
  const replicas = server.service ? instancesAt(server.service) : loadOf(() => 1);
  const unlimited = figure("unbounded");
  const rows = [...databases].map(([name, pairs]): Client => {
    const { address, settings } = routes.get(name) ?? fallback;
    const setting = (own: string, general: string, user?: string) =>
      firstStated(
        server.pooler?.users.get(user ?? "")?.get(own) ?? nothing,
        settings.get(own) ?? nothing,
        settingOf(server, general),
      );
    // A limit that may be hidden is taken to be absent, which can only overstate the load.
    const limit = (key: string, user?: string): Figure => {
      const found = ceiling(setting(key, key, user), key, unlimited);
      return found.value === "unknown" ? unlimited : found;
    };
    const from = server.service ? [server.service.place] : address.from;
    const usual = figure(serverDefaults.pooler.default_pool_size, from, "the default pool size");
    const pools = [...pairs].map(([user, members]) => {
      const size = combine(
        plus,
        ceiling(setting("pool_size", "default_pool_size", user), "pool_size", usual),
        count(setting("reserve_pool_size", "reserve_pool_size", user), "reserve_pool_size", figure(0)),
      );
      const most = limit("max_user_connections", user);
      return { members, size: size.value === "unknown" ? size : combine(capped, size, most) };
    });
    const cap = limit("max_db_connections");
    const load = loadOf((moment) => {
      const open = pools.map(({ members, size }) => {
        if (bound === "load" && members.some((member) => !member.service)) return "unknown";
        return capped(
          sum(members.map((member) => member[bound][moment])),
          times(replicas[moment], size.value),
        );
      });
      return capped(sum(open), times(replicas[moment], cap.value));
    });
    const largest =
      pools.toSorted((a, b) => weight(b.size.value) - weight(a.size.value))[0]?.size ?? figure(0);
    const isCut = load.steady !== times(times(replicas.steady, pools.length), largest.value);
    const [user] = pairs.size === 1 ? [...pairs.keys()].filter((key) => !key.startsWith("(")) : [];
    const addresses = [...pairs.values()]
      .flat()
      .slice(0, 6)
      .map((member) => member.address);
    const held = "at most: a pool is held to its clients and to max_db_connections";
    const note = isCut && typeof largest.value === "number" ? held : largest.note;
    return {
      name: databases.size > 1 ? `${server.name} (${name})` : server.name,
      service: server.service,
      library: libraries.pooler,
      instances,
      surge: server.service?.surge?.(instances) ?? figure(0),
      processes: figure(pools.length, placesOf(address, ...addresses), "pairs of user and database"),
      each: figure(largest.value, [...largest.from, ...(cap.value === "unbounded" ? [] : cap.from)], note),
      load,
      least: load,
      address: { ...address, user, database: address.database ?? name },
    };
  });

  // fairgate's proxy can cap all its pools to one server together.
  const overall = ceiling(server.settings.get("max_server_connections") ?? nothing, "its cap", unlimited);
  const left = new Map<string, Amount>();
  return rows.map((row) => ({
    ...row,
    load: loadOf((moment) => {
      const key = `${moment} ${row.address.hosts.join()}`;
      const room = left.get(key) ?? times(replicas[moment], overall.value);
      const taken = capped(row.load[moment], room);
      if (typeof room === "number" && typeof taken === "number") left.set(key, room - taken);
      return taken;
    }),
  }));
}
