/** Lists of servers, and which of them a connection may use. All is spelled and judged as in libpq. It does no I/O. */
import { FairgateError } from "../core/errors.js";
import { printable } from "../core/text.js";

export interface Host {
  /** A name, an IP address, or the folder of a Unix socket. */
  readonly host: string;
  readonly port: number;
}

/** The values of `target_session_attrs`. */
export const targets = ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"] as const;
export type Target = (typeof targets)[number];

/** Where connections may go. With no target, a host that takes writes is preferred. */
export interface HostChoice {
  readonly hosts: readonly Host[];
  readonly target: Target | undefined;
}

/** What a server is, for one login. A role or a database may be read-only on a primary. */
export interface Role {
  readonly standby: boolean;
  readonly readOnly: boolean;
}

const defaultPort = 5432;

function fault(text: string): FairgateError {
  return new FairgateError("FAIRGATE_CONFIG", text);
}

export function readTarget(text: string): Target {
  const target = targets.find((each) => each === text);
  if (target) return target;
  throw fault(
    `target_session_attrs must be one of ${targets.join(", ")}, but it is "${printable(text, 40)}"`,
  );
}

/** Pairs two lists with commas. One port serves every host, and an empty item takes the default. */
export function pairHosts(hostList: string, portList: string, defaultHost = "localhost"): Host[] {
  const hosts = hostList.split(",").map((host) => host.trim());
  const ports = portList.split(",").map((port) => port.trim());
  if (ports.length !== 1 && ports.length !== hosts.length) {
    throw fault(`could not match ${ports.length} port numbers to ${hosts.length} hosts`);
  }
  return hosts.map((host, index) => {
    const port = ports[ports.length === 1 ? 0 : index] || String(defaultPort);
    // The text is not shown: in a URL with a stray "/" or "?", it is a part of the password.
    if (!/^\d+$/.test(port) || Number(port) < 1 || Number(port) > 65_535) {
      throw fault("a port must be a number from 1 to 65535");
    }
    return { host: host.replace(/^\[(.*)\]$/, "$1") || defaultHost, port: Number(port) };
  });
}

export interface HostsInUrl {
  /** The lists as `pairHosts` takes them. Each is empty if the URL does not say. */
  readonly hostList: string;
  readonly portList: string;
  readonly target: Target | undefined;
  /** The URL without those three, which a parser that knows of one host only can read. */
  readonly rest: string;
}

/** Reads `postgres://a:5432,[::1]:5433/db?target_session_attrs=primary`. `?host=` and `?port=` overrule the front. */
export function splitUrl(url: string): HostsInUrl {
  const [, front = "", authority = "", path = "", search = ""] =
    /^([^:/?]+:\/\/(?:[^/?]*@)?)([^/?]*)([^?]*)(?:\?(.*))?$/s.exec(url) ?? [];
  if (front === "") throw fault("a URL must start with postgres://");
  const items = authority.split(",").map((item) => /^(\[.*\]|[^:]*)(?::(.*))?$/s.exec(item) ?? []);
  const pairs = search.split("&").filter((pair) => pair !== "");
  const isOurs = (pair: string): boolean => /^(host|port|target_session_attrs)=/.test(pair);
  const given = new Map(new URLSearchParams(pairs.filter(isOurs).join("&")));
  const others = pairs.filter((pair) => !isOurs(pair)).join("&");
  const ports = items.map(([, , port = ""]) => port);
  const target = given.get("target_session_attrs");
  return {
    hostList: given.get("host") || items.map(([, host = ""]) => decode(host)).join(","),
    portList: given.get("port") || (ports.some(Boolean) ? ports.join(",") : ""),
    target: target ? readTarget(target) : undefined,
    rest: `${front}${path || "/"}${others && `?${others}`}`,
  };
}

function decode(host: string): string {
  try {
    return decodeURIComponent(host);
  } catch {
    throw fault("a host has a % that starts no escape");
  }
}

export function hostLabel({ host, port }: Host): string {
  return `${printable(host.includes(":") ? `[${host}]` : host)}:${port}`;
}

/** From the ParameterStatus messages of a session that has set nothing. Before PostgreSQL 14, ask `roleSql`. */
export function roleFromStatus(reported: ReadonlyMap<string, string>): Role | undefined {
  const standby = reported.get("in_hot_standby");
  const readOnly = reported.get("default_transaction_read_only");
  if (standby === undefined || readOnly === undefined) return undefined;
  return { standby: standby === "on", readOnly: standby === "on" || readOnly === "on" };
}

/** Gives one row of two texts, for `roleFromRow`. Run it outside a transaction. */
export const roleSql =
  "SELECT pg_catalog.pg_is_in_recovery()::pg_catalog.text AS standby, " +
  "pg_catalog.current_setting('transaction_read_only') AS read_only";

export function roleFromRow([standby, readOnly]: readonly unknown[]): Role {
  return { standby: standby === "true", readOnly: readOnly === "on" };
}

/** Why a server does not suit, in libpq's words, or undefined if it does. */
export function mismatch(target: Target, { standby, readOnly }: Role): string | undefined {
  switch (target) {
    case "any":
      return undefined;
    case "read-write":
      return readOnly ? "session is read-only" : undefined;
    case "read-only":
      return readOnly ? undefined : "session is not read-only";
    case "primary":
      return standby ? "server is in hot standby mode" : undefined;
    case "standby":
    case "prefer-standby":
      return standby ? undefined : "server is not in hot standby mode";
  }
}

/** What to ask of each host, for each time through the list. Only `prefer-standby` goes round twice. */
export function passesOf(target: Target): readonly Target[] {
  return target === "prefer-standby" ? ["standby", "any"] : [target];
}
