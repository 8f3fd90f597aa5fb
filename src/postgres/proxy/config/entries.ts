/** The lines of [databases], [users] and [peers]. What a line leaves out falls back to the [pgbouncer] section. */
import { messageOf } from "../../../core/errors.js";
import { printable } from "../../../core/text.js";
import { type Host, type HostChoice, pairHosts, targets } from "../../hosts.js";
import { type IniEntry, parsePairs } from "./ini.js";
import type { Settings } from "./settings.js";
import { ConfigError } from "./source.js";
import {
  count,
  integer,
  type Kind,
  oneOf,
  poolMode,
  port,
  ports,
  readValue,
  seconds,
  text,
} from "./values.js";

const databaseKeys = {
  host: text,
  port: ports,
  target_session_attrs: oneOf(...targets),
  load_balance_hosts: oneOf("round-robin", "disable"),
  dbname: text,
  user: text,
  password: text,
  auth_user: text,
  auth_dbname: text,
  auth_query: text,
  client_encoding: text,
  datestyle: text,
  timezone: text,
  application_name: text,
  options: text,
  connect_query: text,
  pool_mode: poolMode,
  pool_size: count,
  min_pool_size: count,
  reserve_pool_size: count,
  max_db_connections: count,
  max_db_client_connections: count,
  server_lifetime: seconds,
  query_wait_timeout: seconds,
};

const userKeys = {
  pool_mode: poolMode,
  pool_size: count,
  reserve_pool_size: count,
  max_user_connections: count,
  max_user_client_connections: count,
  query_timeout: seconds,
  query_wait_timeout: seconds,
  idle_transaction_timeout: seconds,
  transaction_timeout: seconds,
  client_idle_timeout: seconds,
};

const peerKeys = { host: text, port, pool_size: count };

type Values<Keys> = { readonly [Name in keyof Keys]?: Keys[Name] extends Kind<infer T> ? T : never };
export type DatabaseEntry = Values<typeof databaseKeys>;
export type UserEntry = Values<typeof userKeys>;
export type PeerEntry = Values<typeof peerKeys> & Host;

/** The name of the admin console's database, and of its user on the control socket. */
export const consoleName = "pgbouncer";

export function readDatabase(entry: IniEntry): DatabaseEntry {
  if (entry.key === consoleName) {
    throw new ConfigError(entry, `the database name ${consoleName} is kept for the admin console`);
  }
  const database = readPairs(entry, parsePairs(entry), databaseKeys);
  try {
    hostsOf(database, { unix_socket_dir: "" });
  } catch (error) {
    throw new ConfigError(entry, messageOf(error));
  }
  return database;
}

/** The line that stands for a URL's hosts. */
export function entryFor({
  hosts,
  target,
  balance,
}: HostChoice & { balance?: string | undefined }): DatabaseEntry {
  const ports = hosts.map(({ port }) => port);
  const host = hosts.map((each) => each.host).join(",");
  return {
    host,
    port: ports.length === 1 ? ports[0] : ports,
    target_session_attrs: target,
    load_balance_hosts: balance === "disable" ? balance : "round-robin",
  };
}

/** With no host, the server's socket is taken to lie beside the proxy's own. */
export function hostsOf(
  { host = "", port = 5432 }: DatabaseEntry,
  settings: Pick<Settings, "unix_socket_dir">,
): Host[] {
  return pairHosts(host, String(port), settings.unix_socket_dir || "/tmp");
}

export function readUser(entry: IniEntry): UserEntry {
  return readPairs(entry, parsePairs(entry), userKeys);
}

/** On a line, PgBouncer takes 0 in one of these to mean that it is not set. Here 0 means what it does in [pgbouncer]. */
const unsetAtZero = [
  "max_db_connections",
  "max_db_client_connections",
  "server_lifetime",
  "max_user_connections",
  "max_user_client_connections",
  "query_timeout",
  "idle_transaction_timeout",
  "transaction_timeout",
  "client_idle_timeout",
] as const;

/** A warning for each 0 on the line that PgBouncer would pass over for another value. */
export function zeroWarnings(line: DatabaseEntry & UserEntry, settings: Settings): string[] {
  return unsetAtZero
    .filter((key) => line[key] === 0 && settings[key] !== 0)
    .map(
      (key) =>
        `${key}=0 holds here, but PgBouncer would use the ${settings[key]} of [pgbouncer]; for that, leave it out`,
    );
}

export function readPeer(entry: IniEntry): [number, PeerEntry] {
  const id = readValue(integer(1, 65_535), "a peer's id", entry.key, entry);
  const { host, port = 6432, pool_size } = readPairs(entry, parsePairs(entry), peerKeys);
  if (!host) throw new ConfigError(entry, `peer ${id} needs host=`);
  return [id, { host, port, pool_size }];
}

function readPairs<Keys extends Record<string, Kind<unknown>>>(
  entry: IniEntry,
  pairs: Map<string, string>,
  keys: Keys,
): Values<Keys> {
  const values: Record<string, unknown> = {};
  let last = "";
  for (const [written, value] of pairs) {
    const name = written === "reserve_pool" ? "reserve_pool_size" : written;
    const kind = Object.hasOwn(keys, name) ? keys[name] : undefined;
    if (!kind) {
      // What follows an unquoted password may be the rest of it.
      const what = last === "password" ? "what follows the password" : printable(name, 40);
      const known = Object.keys(keys).join(", ");
      throw new ConfigError(
        entry,
        `${what} is not a key of a line in [${entry.section}]; those are ${known}`,
      );
    }
    const isUnset = value === "-1" && (kind === count || kind === seconds);
    if (!isUnset) values[name] = readValue(kind, written, value, entry);
    last = name;
  }
  return values as Values<Keys>;
}
