/** Shares out the process's descriptors, so that clients cannot take those that their own backends need. */
import { readdirSync } from "node:fs";
import type { Link } from "../../wire/link.js";
import type { Pools } from "./pools.js";

/** For listeners, the log, a reload, name lookups, scrapes, and the connections that cancel or check a backend. */
const keptForChores = 24;
/** So that a proxy that is full can still say so, take a cancel, and open its console. */
const keptForLogins = 8;

interface Report {
  readonly userLimits?: { readonly open_files?: { readonly soft: number | "unlimited" } };
}

export class Descriptors {
  /** What `ulimit -n` says. Node has raised it to the hard limit. */
  readonly limit: number;
  readonly #pools: Pools;
  /** For clients, logins and backends together. */
  readonly #free: number;
  #accepted = 0;

  /** Make this before any socket is open: Node's report looks up the name of each. */
  constructor(pools: Pools) {
    this.#pools = pools;
    this.limit = Number((process.report.getReport() as Report).userLimits?.open_files?.soft) || Infinity;
    this.#free = this.limit - readdirSync("/dev/fd").length - keptForChores;
  }

  /** Counts an accepted connection until it has closed. False if it is one too many. */
  take(link: Link): boolean {
    link.socket.once("close", this.#giveBack);
    return this.#fits(++this.#accepted);
  }

  hasRoomFor(clients: number): boolean {
    return this.#fits(clients + keptForLogins);
  }

  readonly #giveBack = (): void => {
    this.#accepted--;
  };

  /** No client needs more than one backend, so the backends are never kept more than half. */
  #fits(connections: number): boolean {
    if (connections <= this.#free / 2) return true;
    const backends = this.#pools.all().reduce((sum, { limits }) => sum + limits.size + limits.reserve, 0);
    return connections + backends <= this.#free;
  }
}
