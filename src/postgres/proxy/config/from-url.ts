import { FairgateError } from "../../../core/errors.js";
import { readUrl } from "../url.js";
import { type Config, parseConfig } from "./config.js";
import { entryFor } from "./entries.js";
import { ConfigError } from "./source.js";

const maxClients = 10_000;

/** The config of `fairgate proxy URL`: transaction mode on loopback, with the server checking each password. */
export function configFromUrl(url: string, port: number, poolSize: number): Config {
  const { hosts, target, database, password, query } = readUrl(url);
  const mode = query.get("sslmode") ?? (/^(true|1)$/.test(query.get("ssl") ?? "") ? "verify-full" : "prefer");
  const authority = query.get("sslrootcert") ?? "";
  const balance = query.get("load_balance_hosts") === "disable" ? "disable" : "round-robin";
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
    // As in libpq, to name an authority is to ask that it be checked.
    server_tls_sslmode:
      mode === "no-verify" ? "require" : mode === "require" && authority ? "verify-ca" : mode,
    server_tls_ca_file: authority === "system" ? "" : authority,
    server_tls_cert_file: query.get("sslcert") ?? "",
    server_tls_key_file: query.get("sslkey") ?? "",
  }).map(([key, value]) => `${key} = ${String(value).replace(/[\r\n]/g, " ")}`);
  try {
    const note = "the URL's password is not used: each client gives its own";
    return {
      ...parseConfig(["[pgbouncer]", ...lines].join("\n"), "URL"),
      databases: new Map([
        [database ?? "*", { ...entryFor({ hosts, target }), load_balance_hosts: balance }],
      ]),
      warnings: password === undefined ? [] : [note],
    };
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    throw new FairgateError(
      "FAIRGATE_CONFIG",
      `The URL has a fault: ${error.reason.replace("server_tls_", "")}.`,
    );
  }
}
