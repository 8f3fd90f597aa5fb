import { FairgateError } from "../../../core/errors.js";
import { securityOf, sslModeOf } from "../../url/security.js";
import { readUrl, type Url } from "../../url/url.js";
import { type Config, parseConfig } from "./config.js";
import { entryFor } from "./entries.js";
import { ConfigError } from "./source.js";
import { withContext } from "./tls.js";

const maxClients = 10_000;

/** The config of `fairgate proxy URL`: transaction mode on loopback, with the server checking each password. */
export function configFromUrl(text: string, port: number, poolSize: number): Config {
  const url = readUrl(text);
  const security = securityOf(url);
  const lines = Object.entries({
    listen_port: port,
    unix_socket_dir: "",
    pool_mode: "transaction",
    default_pool_size: poolSize,
    max_server_connections: poolSize,
    max_client_conn: maxClients,
    log_connections: 0,
    log_disconnections: 0,
    log_stats: 0,
    ...keysOf(url),
    server_tls_sslmode: sslModeOf(url.parameters).replace("no-verify", "require"),
    server_tls_negotiation: security.direct ? "direct" : "postgres",
    server_tls_channel_binding: security.channelBinding,
    server_require_auth: url.parameters.require_auth ?? "",
  }).map(([key, value]) => `${key} = ${String(value).replace(/[\r\n]/g, " ")}`);
  try {
    const note = "the URL's password is not used: each client gives its own";
    return {
      ...parseConfig(["[pgbouncer]", ...lines].join("\n"), "URL"),
      databases: new Map([[url.parameters.dbname ?? "*", { ...entryFor(url), ...url.startup }]]),
      serverSecurity: withContext(security),
      isFromUrl: true,
      warnings: [...url.warnings, ...(url.written.password ? [note] : [])],
    };
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    throw new FairgateError("FAIRGATE_CONFIG", `The URL has a fault: ${error.reason}.`);
  }
}

/** The keys of [pgbouncer] that stand for a URL's timeout and keepalives. */
export function keysOf({
  connectSeconds,
  keepAlive,
}: Pick<Url, "connectSeconds" | "keepAlive">): Record<string, number> {
  return {
    ...(connectSeconds !== undefined && { server_connect_timeout: connectSeconds }),
    tcp_keepalive: Number(keepAlive.on),
    tcp_keepidle: keepAlive.idleSeconds ?? 0,
  };
}
