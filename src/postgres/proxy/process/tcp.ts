/** The TCP ports of a proxy: that of its clients, and that of its metrics. */
import { lookup } from "node:dns/promises";
import type { ListenOptions, Server } from "node:net";
import { codeOf, FairgateError, messageOf } from "../../../core/errors.js";
import { printable } from "../../../core/text.js";
import { type Pages, servePages } from "../../../daemon/http-pages.js";
import type { Log } from "../../../daemon/log.js";
import { type Config, isLoopback } from "../config/config.js";
import type { Settings } from "../config/settings.js";
import { type Accept, listen, type Listener } from "./listener.js";
import { bindReused, leaveReused } from "./reused-port.js";

/** The IP addresses on which to take clients. */
export async function clientAddresses({ settings: { listen_addr }, asksServer }: Config): Promise<string[]> {
  const isConfined = asksServer && (listen_addr.length === 0 || !listen_addr.every(isLoopback));
  const names = isConfined ? ["127.0.0.1", "::1"] : listen_addr;
  return [...new Set((await Promise.all(names.map(addressesOf))).flat())];
}

export function listenOnTcp(
  hosts: readonly string[],
  settings: Settings,
  accept: Accept,
  log: Log,
): Promise<Listener[]> {
  const { listen_port: port, listen_backlog } = settings;
  return listenOnEach(hosts, port, settings, (name, where) =>
    listen(name, where, listen_backlog, accept, log),
  );
}

export async function listenForMetrics(settings: Settings, pages: Pages): Promise<Listener[]> {
  const { metrics_addr, metrics_port: port } = settings;
  const hosts = [...new Set(await addressesOf(metrics_addr || "*"))];
  return listenOnEach(
    hosts,
    port,
    settings,
    async (_name, where) => (await servePages(port, where, pages)).server,
  );
}

async function listenOnEach(
  hosts: readonly string[],
  port: number,
  { so_reuseport }: Settings,
  open: (name: string, where: () => ListenOptions | { fd: number }) => Promise<Server>,
): Promise<Listener[]> {
  const listeners: Listener[] = [];
  let missing: unknown;
  for (const host of hosts) {
    const ipv6Only = host.includes(":");
    const name = `${ipv6Only ? `[${host}]` : host}:${port}`;
    try {
      const server = await open(name, () =>
        so_reuseport ? bindReused(host, port) : { host, port, ipv6Only },
      );
      listeners.push({ name, close: () => (so_reuseport ? leaveReused(server) : void server.close()) });
    } catch (error) {
      const code = codeOf((error as Error).cause);
      if (so_reuseport && code === "EADDRINUSE") {
        const advice = "To share the port, both must set so_reuseport, and run as the same user.";
        throw new FairgateError("FAIRGATE_CONFIG", `${messageOf(error)} ${advice}`);
      }
      // Many hosts have no IPv6.
      if (!ipv6Only || !/^E(ADDRNOTAVAIL|AFNOSUPPORT)$/.test(code)) throw error;
      missing = error;
    }
  }
  if (hosts.length > 0 && listeners.length === 0) throw missing;
  return listeners;
}

async function addressesOf(name: string): Promise<string[]> {
  if (name === "*") return ["0.0.0.0", "::"];
  try {
    return (await lookup(name, { all: true })).map(({ address }) => address);
  } catch (error) {
    throw new FairgateError("FAIRGATE_CONFIG", `Cannot listen on ${printable(name)}: ${messageOf(error)}.`);
  }
}
