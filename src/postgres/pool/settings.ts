import pg from "pg";
import { FairgateError, messageOf } from "../../core/errors.js";
import { booleanOption, numberOption } from "../../core/options.js";
import { printable } from "../../core/text.js";
import type { Settings as PoolSettings } from "../../pool/settings.js";
import { hostLabel } from "../hosts.js";
import { defaultDeadPeerTimeoutMs } from "../liveness.js";
import { sharedRoute } from "../shared/route.js";
import { withoutUrl } from "../shared/url.js";
import { destinationOf } from "./destination.js";
import { type Driver, newDriver } from "./driver.js";

/** pg's options, and fairgate's. 0 turns a time limit off. A number may be given as a string. */
export interface PoolConfig extends pg.PoolConfig {
  /** How long a caller may wait for a connection: `connectionTimeoutMillis` if that is set, else 5 s. */
  acquireTimeoutMs?: number | undefined;
  /** How long a statement may run before it is cancelled: `query_timeout` if that is set, else off. */
  statementTimeoutMs?: number | undefined;
  /** How long a transaction may stay open with nothing running. 30 s. */
  idleInTransactionTimeoutMs?: number | undefined;
  /** The age at which a connection is replaced: `maxLifetimeSeconds` if that is set, else 30 minutes. */
  maxLifetimeMs?: number | undefined;
  /** Refuse a caller at once, with `FAIRGATE_QUEUE_FULL`, when this many already wait. 10,000. */
  maxWaiting?: number | undefined;
  /** How long a client may be held before it is reported as a leak. 30 s. */
  leakAfterMs?: number | undefined;
  /** How long a server may show no life, on any connection, before it is taken for dead. 10 s. */
  deadPeerTimeoutMs?: number | undefined;
  /** Which server of a list of hosts to use, as in libpq. By default a writable one, or else any. */
  target_session_attrs?:
    "any" | "read-write" | "read-only" | "primary" | "standby" | "prefer-standby" | undefined;
  /** Makes `max` hold for all of this user's processes on the host together, through a proxy that starts by itself. */
  shared?: boolean | undefined;
}

export interface Settings extends PoolSettings {
  /** For the application's hooks. */
  readonly setUpTimeoutMs: number;
  readonly shared: boolean;
}

/** PostgreSQL's own bound on max_connections. */
const maxConnections = 262_143;

export function settingsFrom(config: PoolConfig & { poolSize?: unknown }): Settings {
  const option = (name: keyof typeof config, fallback: number, min?: number, max?: number): number =>
    numberOption(name, config[name] ?? undefined, fallback, min, max);
  checkUrl(config);
  const destination = destinationOf(config.shared === true ? withoutUrl(config) : config);
  const { host, port, database, user, connectionParameters } = unconnected(
    destination.at(destination.hosts?.[0]),
  );
  const hosts = destination.hosts?.map(hostLabel).join(",") ?? `${host}:${port}`;
  const queryTimeout = connectionParameters?.query_timeout;
  const deadPeerTimeoutMs = option("deadPeerTimeoutMs", defaultDeadPeerTimeoutMs);
  if (deadPeerTimeoutMs > 0) option("deadPeerTimeoutMs", deadPeerTimeoutMs, 100);
  const connectMs = option("connectionTimeoutMillis", 0);
  const acquireTimeoutMs = option("acquireTimeoutMs", option("connectionTimeoutMillis", 5000));
  const setUpTimeoutMs = connectMs || Math.max(acquireTimeoutMs, 10_000);
  const max = option("max", option("poolSize", 10, 1, maxConnections), 1, maxConnections);
  const idle = config.idleTimeoutMillis as unknown;
  return {
    // After a password with a slash that is not encoded, the port and the database are its two halves.
    target: printable(database?.includes("@") ? host : `${hosts}/${database ?? ""}`),
    user: user ?? "",
    leaseTimeouts: {
      acquireTimeoutMs,
      statementTimeoutMs: option("statementTimeoutMs", numberOption("query_timeout", queryTimeout || 0, 0)),
      idleInTransactionTimeoutMs: option("idleInTransactionTimeoutMs", 30_000),
      leakAfterMs: option("leakAfterMs", 30_000),
    },
    max,
    min: option("min", 0),
    maxWaiting: option("maxWaiting", 10_000, 1, 1_000_000),
    maxUses: option("maxUses", 0, 0, Infinity) || Infinity,
    maxLifetimeMs: option("maxLifetimeMs", option("maxLifetimeSeconds", 1800) * 1000),
    idleTimeoutMs: idle === null || idle === false ? 0 : option("idleTimeoutMillis", 10_000),
    deadPeerTimeoutMs,
    // A server that is waking up may take as long as a caller would wait for it.
    loginTimeoutMs: connectMs || Math.max(acquireTimeoutMs, deadPeerTimeoutMs || setUpTimeoutMs, 2000),
    setUpTimeoutMs,
    shared: booleanOption("shared", config.shared, false),
    allowExitOnIdle: booleanOption("allowExitOnIdle", config.allowExitOnIdle, false),
  };
}

/** Gives what a pool asks before each new connection. `config` is read each time, as pg.Pool reads its options. */
export function routeFor(
  config: PoolConfig,
  { max, leaseTimeouts, shared, deadPeerTimeoutMs }: Settings,
): () => PoolConfig | Promise<PoolConfig> {
  if (!shared) return () => config;
  const destination = destinationOf(withoutUrl(config));
  const first = destination.at(destination.hosts?.[0]);
  const { host, port } = unconnected(first);
  const { hosts = [{ host, port }], target } = destination;
  return sharedRoute(
    config,
    first,
    { max, acquireTimeoutMs: leaseTimeouts.acquireTimeoutMs, deadPeerTimeoutMs },
    { hosts, target },
  );
}

const urlOrSocket = /^([a-z][a-z\d+.-]*:)?\/|^(socket|postgres(ql)?):(\?|$)/i;

function checkUrl(config: PoolConfig): void {
  // pg would take all of it for the name of a database, password included, on a host called "base".
  if (config.connectionString && !urlOrSocket.test(config.connectionString)) {
    throw new FairgateError(
      "FAIRGATE_CONFIG",
      "The connectionString must be a URL, as in postgres://user:password@host/database, with no quotes or " +
        "spaces around it. pg does not read the form host=… user=….",
    );
  }
}

/** A client that is never connected, to learn what pg makes of the options and the environment. */
function unconnected(config: pg.PoolConfig): Driver {
  let client: Driver;
  try {
    client = newDriver(config.Client ?? pg.Client, { ...config, stream: undefined });
    if (!client.connection) client = newDriver(pg.Client, { ...config, stream: undefined });
  } catch (error) {
    // No cause, which could hold the URL and its password.
    const reason = printable(messageOf(error));
    throw new FairgateError(
      "FAIRGATE_CONFIG",
      `The connectionString or a connection option is wrong: ${reason}`,
    );
  }
  numberOption("port", client.port, 0, 1, 65_535);
  return client;
}
