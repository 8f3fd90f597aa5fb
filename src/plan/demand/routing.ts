/** Decides which server each client reaches. */
import { serverDefaults, settingOf } from "../budgets/budget.js";
import { outsidePooler, outsideServer } from "../budgets/recognize.js";
import type { Server } from "../budgets/server.js";
import { type Client, loadOf, unreadClient } from "./clients.js";
import { figure } from "../model/figure.js";
import { clientsBehind } from "./pooler-demand.js";
import type { Context, Engine } from "../model/model.js";
import { serversNamedBy, type Survey } from "./survey.js";
import { textOf, unknown } from "../model/value.js";

const ports: Record<string, Engine | undefined> = {
  "5432": "postgres",
  "6432": "postgres",
  "3306": "mysql",
  "4000": "mysql",
  "27017": "mongodb",
};

/** Proxies that are not read, and managed servers, whose limit follows their size. */
const opaque =
  /pgpool|pgcat|proxysql|\.(rds\.amazonaws|database\.azure|ondigitalocean|aivencloud|render|psdb)\.(com|cloud)$|\.(neon\.tech|supabase\.com?)$/;

export function isLocal(host: string): boolean {
  return /^(localhost|127\.[\d.]+|0\.0\.0\.0|\[::1\])(:\d+)?$/.test(host);
}

export function engineOfServer({ kind }: Server): Engine {
  return kind === "pgbouncer" || kind === "fairgate-proxy" ? "postgres" : kind;
}

/**
 * Each server with its clients, poolers first. `lent` are the servers of a deployment that has nothing else, and `edit`
 * tries other settings on the poolers.
 */
export function route(
  given: Survey,
  lent: readonly Server[],
  context: Context,
  edit = (server: Server) => server,
) {
  const survey = { ...given, servers: given.servers.map(edit) };
  const { notes } = context;
  const routes = new Map<Server, Client[]>(survey.servers.map((server) => [server, []]));
  const byHost = new Map<string, Server[]>();
  for (const server of survey.servers)
    for (const host of new Set(server.service?.hosts))
      byHost.set(host.toLowerCase(), [...(byHost.get(host.toLowerCase()) ?? []), server]);
  const outside = new Map<string, Server>();
  const loose = survey.servers.some((server) => server.pooler) ? undefined : outsidePooler(context);
  const pooler = loose && edit(loose);
  const add = (server: Server, client: Client) =>
    routes
      .set(server, routes.get(server) ?? [])
      .get(server)
      ?.push(client);
  const listensOn = (server: Server, port: string | undefined) =>
    port === (textOf(settingOf(server, "listen_port")) ?? String(serverDefaults.pooler.listen_port));

  function engineOf({ address, name }: Client, port?: string): Engine {
    const engines = new Set([...routes.keys()].map(engineOfServer));
    const known =
      (address.engine === "other" ? undefined : address.engine) ??
      ports[port ?? ""] ??
      (engines.size === 1 ? [...engines][0] : undefined);
    if (!known) notes.assume(`Nothing tells which engine ${name} uses, so PostgreSQL is assumed.`);
    return known ?? "postgres";
  }

  /** `isOpaque`: it is managed, a proxy, or a program that we do not know, so no default holds for it. */
  function outsider(name: string, engine: Engine, isOpaque = false): Server {
    let server = outside.get(`${engine} ${name}`);
    if (!server) {
      server = outsideServer(name, engine, context);
      if (isOpaque)
        server = { ...server, hidden: unknown(`no file gives the limit of ${name}, which has no default`) };
    }
    outside.set(`${engine} ${name}`, server);
    return server;
  }

  /** Undefined where the host tells nothing. */
  function serverAt(address: string, client: Client, from?: Server): Server | undefined {
    const [, host = "", port] = /^(.*?)(?::(\d+))?$/.exec(address) ?? [];
    const { service } = client;
    const fits = (server: Server) =>
      server !== from && (client.address.engine ?? engineOfServer(server)) === engineOfServer(server);
    const pick = (servers: readonly Server[]) => {
      const able = servers.filter(fits);
      return (
        able.find((server) => server.pooler && listensOn(server, port)) ??
        able.find((server) => !server.pooler) ??
        able[0]
      );
    };
    if (pooler && !from && (listensOn(pooler, port) || host.includes("bouncer")) && fits(pooler))
      return pooler;
    if (isLocal(host)) {
      const inContainer = service?.platform === "container";
      const isNear = (server: Server) =>
        inContainer ? server.service?.pod === service.pod : !server.pooler || listensOn(server, port);
      const near = pick(survey.servers.filter(isNear)) ?? (inContainer ? undefined : pick(lent));
      // A container has no database of its own: this is a fallback for laptops, which production replaces.
      if (near ?? (inContainer && !survey.tunnels?.includes(service.pod))) return near;
    }
    const [label = "", namespace = service?.namespace, suffix] = host.split(".");
    const pod = /-\d+$/.test(label) ? byHost.get(label.replace(/-\d+$/, "")) : undefined;
    const inCluster = (byHost.get(label) ?? pod ?? []).filter(
      (server) => suffix === undefined || host.includes(".svc") || server.service?.namespace === namespace,
    );
    const named = byHost.get(host) ?? inCluster;
    const engine = engineOf(client, port);
    const found = pick(named.filter((server) => server.service?.namespace === namespace)) ?? pick(named);
    const name =
      (isLocal(host) ? "localhost" : host) +
      (port && ports[port] !== engine ? `:${port}` : port === "6432" ? ":6432" : "");
    const isOpaque = isLocal(host)
      ? service?.platform === "container"
      : opaque.test(host) || survey.hosts?.includes(host);
    // Each member of a MongoDB replica set has a budget of its own.
    return found && pod && engine === "mongodb"
      ? (outside.get(host) ?? outside.set(host, { ...found, name: label }).get(host))
      : (found ?? outsider(name, engine, isOpaque));
  }

  function placeHidden(client: Client, from?: Server): void {
    const engine = engineOf(client);
    const all = [...new Set([...routes.keys(), ...(survey.isFallback ? lent : [])])].filter(
      (server) => server !== from && engineOfServer(server) === engine,
    );
    const named = client.service ? serversNamedBy(client.service, all) : [];
    const needed =
      named.length > 0 ? named : all.filter(({ name }) => client.service?.dependsOn?.includes(name));
    const direct = all.filter((server) => !server.pooler);
    const [only, ...others] = needed.length === 1 ? needed : direct.length > 0 ? direct : from ? [] : all;
    if (only && others.length === 0) {
      if (!only.name.startsWith("("))
        notes.assume(
          `No file gives the host of ${client.name}'s database, so it is taken to be ${only.name}.`,
        );
      add(only, client);
    } else if (!only) add(outsider("(host in no file)", engine), client);
    else
      for (const server of [only, ...others])
        add(server, { ...client, load: loadOf(() => "unknown"), least: loadOf(() => 0), isUnplaced: true });
  }

  function place(clients: readonly Client[], from?: Server): Client[] {
    return clients.filter((client) => {
      const servers = new Set(client.address.hosts.flatMap((host) => serverAt(host, client, from) ?? []));
      for (const server of servers) add(server, client);
      return servers.size === 0;
    });
  }

  const hidden = place(survey.clients);
  const pending = () => [...routes.keys()].filter((server) => server.pooler && !done.has(server));
  const done = new Set<Server>();
  // A pooler's own server must be known before a hidden host can be taken to be it.
  for (const server of pending()) {
    for (const { address } of server.pooler?.routes.values() ?? []) {
      const asked = { ...unreadClient(figure(0)), address, service: server.service };
      const behind = address.hosts[0] && serverAt(address.hosts[0], asked, server);
      if (behind && hidden.length > 0) routes.set(behind, routes.get(behind) ?? []);
    }
  }
  for (const client of hidden) placeHidden(client);
  if (routes.size === 0 && survey.unread.length > 0)
    routes.set(outsider("(host in no file)", "postgres"), []);
  for (const server of pending()) for (const reason of survey.unread) add(server, unreadClient(reason));

  const feeds = (a: Server, b: Server) =>
    [...(a.pooler?.routes.values() ?? [])].some(({ address }) =>
      address.hosts.some((host) => b.service?.hosts?.includes(host.replace(/:\d+$/, ""))),
    );
  for (let waiting = pending(); waiting[0]; waiting = pending()) {
    const next =
      waiting.find((server) => !waiting.some((other) => other !== server && feeds(other, server))) ??
      waiting[0];
    done.add(next);
    for (const client of place(clientsBehind(next, routes.get(next) ?? []), next)) placeHidden(client, next);
  }
  for (const server of routes.keys())
    if (!server.pooler) for (const reason of survey.unread) add(server, unreadClient(reason));
  return new Map([...routes].sort(([a], [b]) => Number(!a.pooler) - Number(!b.pooler)));
}
