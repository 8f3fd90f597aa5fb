/** The servers that a pool's options name. pg knows of one host only, so each gets options of its own. */
import type pg from "pg";
import { FairgateError } from "../../core/errors.js";
import { type Host, pairHosts, readTarget, splitUrl, type Target } from "../hosts.js";

export interface Destination {
  /** Undefined if there is no list, and pg reads the one host as it always does. */
  readonly hosts: readonly Host[] | undefined;
  readonly target: Target | undefined;
  /** pg's options for one host. */
  at(host: Host | undefined): pg.PoolConfig;
}

type Options = Omit<pg.PoolConfig, "host" | "port"> & {
  host?: unknown;
  port?: unknown;
  target_session_attrs?: unknown;
};

/** As in pg, a URL overrules the other options, and the environment fills in the rest. */
export function destinationOf(config: pg.PoolConfig): Destination {
  const { connectionString, host, port, target_session_attrs: option } = config as Options;
  const { PGHOST = "", PGPORT = "", PGTARGETSESSIONATTRS } = process.env;
  const isUrl = /^postgres(ql)?:\/\//i.test(connectionString ?? "");
  const mayList = /,|%2c|target_session_attrs=/i.test(`${connectionString}${PGHOST}`);
  const url = connectionString && isUrl && mayList ? splitUrl(connectionString) : undefined;
  const named = text(option) || PGTARGETSESSIONATTRS;
  const target = url?.target ?? (named ? readTarget(named) : undefined);
  const given = url ?? (connectionString ? undefined : withPorts(text(host), text(port)));
  const hostList = given ? given.hostList || PGHOST : "";
  if (!given || !`${hostList}${given.portList}`.includes(","))
    return { hosts: undefined, target, at: () => config };
  // What looks like a list would then be the start of the password, and messages name each host.
  if (url && /^[^/]*\/\/\/[^?]*@/.test(url.rest)) {
    const message =
      "The URL has an @ after its hosts. Write a / in the password as %2F, and an @ elsewhere as %40.";
    throw new FairgateError("FAIRGATE_CONFIG", message);
  }
  return {
    hosts: pairHosts(hostList, given.portList || PGPORT),
    target,
    at: (one) => ({
      ...config,
      // pg.Pool hides the password from a spread.
      password: config.password,
      ...one,
      connectionString: url && one && withHost(url.rest, one),
    }),
  };
}

/** An array becomes a list with commas. */
function text(value: unknown): string {
  return typeof value === "string" || typeof value === "number" || Array.isArray(value) ? String(value) : "";
}

/** In a list, a host may have its port behind it, as in a URL. */
function withPorts(hostList: string, portList: string): { hostList: string; portList: string } {
  const items = hostList.split(",").map((item) => /^\s*(\[.*\]|[^:/]*):(\d+)\s*$/.exec(item) ?? ["", item]);
  if (items.length === 1 || items.every((item) => item[2] === undefined)) return { hostList, portList };
  return {
    hostList: items.map((item) => item[1]).join(","),
    portList: items.map((item) => item[2] ?? (portList || process.env.PGPORT)).join(","),
  };
}

function withHost(url: string, { host, port }: Host): string {
  // pg encodes a URL that has a space in it once more, so no more is escaped than must be.
  const escaped = host.replace(/[%&#+]/g, encodeURIComponent);
  return `${url}${url.includes("?") ? "&" : "?"}host=${escaped}&port=${port}`;
}
