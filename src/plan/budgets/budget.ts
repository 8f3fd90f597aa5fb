import { ceiling, combine, count, type Figure, figure, plus, times } from "../model/figure.js";
import { nothing, placesOf, type Value } from "../model/value.js";
import type { Server } from "./server.js";

/** What each server does when it is told nothing. docs/plan.md gives the sources. */
export const serverDefaults = {
  postgres: { max_connections: 100, superuser_reserved_connections: 3, reserved_connections: 0 },
  mysql: { max_connections: 151 },
  pooler: { max_client_conn: 100, default_pool_size: 20, listen_port: 6432 },
} as const;

export function settingOf(server: Server, name: string): Value {
  return server.settings.get(name) ?? server.hidden ?? nothing;
}

/** The connections that applications may hold. `max` replaces the server's own setting; reserves still come off. */
export function budgetOf(server: Server, max?: Figure, reserved?: Figure): Figure {
  const from = server.service ? [server.service.place] : [];
  const read = (name: string, usual: number) =>
    count(settingOf(server, name), name, figure(usual, from, "default"));
  const described = (name: string, { value, from: places, note }: Figure) =>
    figure(value, places, typeof value === "number" ? `${name} ${value}${note ? ` (${note})` : ""}` : note);
  const limit = (name: string, usual: number) => described(name, max ?? read(name, usual));
  if (server.kind === "postgres") {
    const all = limit("max_connections", serverDefaults.postgres.max_connections);
    // A flag settles the limit even where the file is missing, and few files change the reserves.
    const reserve = (name: "superuser_reserved_connections" | "reserved_connections") =>
      count(server.settings.get(name) ?? nothing, name, figure(serverDefaults.postgres[name]));
    const kept =
      reserved ?? combine(plus, reserve("superuser_reserved_connections"), reserve("reserved_connections"));
    if (typeof all.value !== "number" || typeof kept.value !== "number") return combine(plus, all, kept);
    const note = `${all.note ?? ""} less ${kept.value} reserved`;
    return figure(Math.max(0, all.value - kept.value), placesOf(all, kept), note);
  }
  if (server.kind === "mysql") {
    if (max ?? !server.isTidb) return limit("max_connections", serverDefaults.mysql.max_connections);
    const setting = server.settings.get("max_server_connections") ?? settingOf(server, "max_connections");
    const none = figure("unbounded", from, "TiDB has no limit by default");
    return described("max_connections", ceiling(setting, "max_connections", none));
  }
  if (server.kind === "mongodb") {
    const name = "maxIncomingConnections";
    const usual = figure("unknown", from, `no file sets ${name}, so it follows the open-file limit`);
    return described(name, max ?? count(settingOf(server, "maxconns"), name, usual));
  }
  const each = limit("max_client_conn", serverDefaults.pooler.max_client_conn);
  const replicas = server.service?.instances ?? figure(1);
  const note = `${each.note ?? ""} on each of ${replicas.value} replicas`;
  return replicas.value === 1 ? each : { ...combine(times, each, replicas), note };
}
