/** All the servers of a proxy, and the watch on their backends. */
import type { Log } from "../../../daemon/log.js";
import type { Host } from "../../hosts.js";
import { Liveness } from "../../liveness.js";
import type { Config } from "../config/config.js";
import { hostsOf } from "../config/entries.js";
import type { Backend } from "../relay/backend.js";
import { checker } from "./checker.js";
import { Server } from "./server.js";

/** The hosts of a line in [databases], and what has been learnt of them as a set. Lines with the same list share one. */
export class ServerList {
  readonly servers: readonly Server[];
  /** Where writes last went. It is tried first, so that an old primary that comes back gets none. */
  writer: Server | undefined;
  /** Since when logins there have found it down or starting, unless one has succeeded since. */
  writerDownAt: number | undefined;
  /** Those that have ever been seen as standbys. */
  readonly standbys = new Set<Server>();

  constructor(servers: readonly Server[]) {
    this.servers = servers;
  }
}

export class Servers {
  readonly #log: Log;
  readonly #servers = new Map<string, Server>();
  readonly #backends = new Set<Backend>();
  #lists = new Map<string, ServerList>();
  #liveness = new Liveness(0, checker);
  #timeoutMs = 0;

  constructor(log: Log) {
    this.#log = log;
  }

  listOf(hosts: readonly Host[]): ServerList {
    const key = JSON.stringify(hosts);
    const list =
      this.#lists.get(key) ?? new ServerList([...new Set(hosts.map((host) => this.#serverAt(host)))]);
    this.#lists.set(key, list);
    return list;
  }

  reconfigure({ databases, settings }: Config): void {
    const lists = new Set([...databases.values()].map((entry) => this.listOf(hostsOf(entry, settings))));
    this.#lists = new Map([...this.#lists].filter(([, list]) => lists.has(list)));
    for (const server of this.#servers.values()) {
      const own = [...lists].filter(({ servers }) => servers.includes(server));
      server.isListed = own.length > 0;
      server.hasAlternative = own.some(({ servers }) => servers.length > 1);
    }
    if (this.#timeoutMs === settings.server_dead_timeout * 1000) return;
    const before = this.#liveness;
    this.#timeoutMs = settings.server_dead_timeout * 1000;
    this.#liveness = new Liveness(this.#timeoutMs, checker);
    for (const backend of this.#backends) {
      before.delete(backend);
      this.#liveness.add(backend);
    }
  }

  watch(backend: Backend): void {
    backend.origin.server.backends.add(backend);
    this.#backends.add(backend);
    this.#liveness.add(backend);
  }

  forget(backend: Backend): void {
    backend.origin.server.backends.delete(backend);
    this.#backends.delete(backend);
    this.#liveness.delete(backend);
  }

  sweep(time: number, { settings }: Config): void {
    for (const [key, server] of this.#servers) {
      if (server.isListed || server.backends.size + server.dials.size > 0) server.sweep(time, settings);
      else {
        this.#servers.delete(key);
        for (const [name, { servers }] of this.#lists) if (servers.includes(server)) this.#lists.delete(name);
      }
    }
  }

  #serverAt(host: Host): Server {
    const key = `${host.host} ${host.port}`;
    const server = this.#servers.get(key) ?? new Server(host, this.#log);
    this.#servers.set(key, server);
    return server;
  }
}
