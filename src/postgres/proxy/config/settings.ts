/** The keys of the [pgbouncer] section. They keep PgBouncer's names, defaults and units: times are in seconds. */
import {
  count,
  fileMode,
  flag,
  integer,
  type Kind,
  list,
  oneOf,
  poolMode,
  port,
  seconds,
  sslMode,
  text,
} from "./values.js";

const defaultAuthQuery =
  "SELECT rolname, CASE WHEN rolvaliduntil < pg_catalog.now() THEN NULL ELSE rolpassword END " +
  "FROM pg_catalog.pg_authid WHERE rolname = $1 AND rolcanlogin";

/** As `server_check_query`, it stands for a query with no text. */
export const emptyQuery = "<empty>";

/** Each key's kind and default. "at start" marks those that a reload cannot change. */
export const settingKeys = {
  admin_users: [list, ""],
  application_name_add_host: [flag, "0"],
  auth_dbname: [text, ""],
  auth_file: [text, ""],
  auth_hba_file: [text, ""],
  auth_ident_file: [text, ""],
  auth_query: [text, defaultAuthQuery],
  auth_type: [oneOf("scram-sha-256", "md5", "plain", "cert", "trust", "any", "hba"), "md5"],
  auth_user: [text, ""],
  autodb_idle_timeout: [seconds, "3600"],
  cancel_wait_timeout: [seconds, "10"],
  client_idle_timeout: [seconds, "0"],
  client_login_timeout: [seconds, "60"],
  client_tls13_ciphers: [text, ""],
  client_tls_ca_file: [text, ""],
  client_tls_cert_file: [text, ""],
  client_tls_ciphers: [text, "default"],
  client_tls_dheparams: [oneOf("auto", "none", "legacy"), "auto"],
  client_tls_ecdhcurve: [text, "auto"],
  client_tls_key_file: [text, ""],
  client_tls_protocols: [list, "secure"],
  client_tls_sslmode: [sslMode, "disable"],
  default_pool_size: [count, "20"],
  disable_pqexec: [flag, "0"],
  dns_max_ttl: [seconds, "15"],
  idle_transaction_timeout: [seconds, "0"],
  ignore_startup_parameters: [list, ""],
  inspect_functions: [flag, "1"],
  listen_addr: [list, "", "at start"],
  listen_backlog: [count, "4096", "at start"],
  listen_port: [port, "6432", "at start"],
  log_connections: [flag, "1"],
  log_disconnections: [flag, "1"],
  log_pooler_errors: [flag, "1"],
  log_stats: [flag, "1"],
  logfile: [text, ""],
  login_notify_message: [text, ""],
  login_wait_timeout: [seconds, "5"],
  max_client_conn: [count, "100"],
  max_db_client_connections: [count, "0"],
  max_db_connections: [count, "0"],
  max_packet_size: [integer(1024, 2 ** 32 - 1), "2147483647"],
  max_prepared_statements: [count, "200"],
  max_server_connections: [count, "0"],
  max_user_client_connections: [count, "0"],
  max_user_connections: [count, "0"],
  metrics_addr: [text, "127.0.0.1", "at start"],
  metrics_port: [integer(0, 65_535), "0", "at start"],
  min_pool_size: [count, "0"],
  min_unpinned: [count, "1"],
  peer_id: [integer(0, 16_383), "0", "at start"],
  pidfile: [text, "", "at start"],
  pool_idle_timeout: [seconds, "0"],
  pool_mode: [poolMode, "session"],
  query_timeout: [seconds, "0"],
  query_wait_notify: [seconds, "5"],
  query_wait_timeout: [seconds, "120"],
  reserve_pool_size: [count, "0"],
  reserve_pool_timeout: [seconds, "5"],
  scram_iterations: [integer(1, 100_000), "4096"],
  server_check_delay: [seconds, "30"],
  server_check_query: [text, emptyQuery],
  server_connect_timeout: [seconds, "15"],
  server_dead_timeout: [seconds, "10"],
  server_fast_close: [flag, "0"],
  server_idle_timeout: [seconds, "600"],
  server_lifetime: [seconds, "3600"],
  server_login_retry: [seconds, "15"],
  server_require_auth: [text, ""],
  server_reset_query: [text, "DISCARD ALL"],
  server_reset_query_always: [flag, "0"],
  server_round_robin: [flag, "0"],
  server_tls13_ciphers: [text, ""],
  server_tls_ca_file: [text, ""],
  server_tls_cert_file: [text, ""],
  server_tls_channel_binding: [oneOf("disable", "prefer", "require"), "disable"],
  server_tls_ciphers: [text, "default"],
  server_tls_key_file: [text, ""],
  server_tls_negotiation: [oneOf("postgres", "direct"), "postgres"],
  server_tls_protocols: [list, "secure"],
  server_tls_sslmode: [sslMode, "prefer"],
  shutdown_timeout: [seconds, "0"],
  so_reuseport: [flag, "0", "at start"],
  stateful_functions: [list, ""],
  stats_period: [integer(1), "60"],
  stats_users: [list, ""],
  tcp_keepalive: [flag, "1"],
  tcp_keepidle: [count, "0"],
  track_extra_parameters: [list, "IntervalStyle"],
  transaction_timeout: [seconds, "0"],
  unix_socket_dir: [text, "/tmp", "at start"],
  unix_socket_group: [text, "", "at start"],
  unix_socket_mode: [fileMode, "0777", "at start"],
  user: [text, "", "at start"],
} as const satisfies Record<string, readonly [Kind<unknown>, string, "at start"?]>;

export type SettingName = keyof typeof settingKeys;
export type Settings = {
  readonly [Name in SettingName]: (typeof settingKeys)[Name][0] extends Kind<infer T> ? T : never;
};
export type PoolMode = Settings["pool_mode"];
export type SslMode = Settings["server_tls_sslmode"];

export const settingNames = Object.keys(settingKeys) as SettingName[];

export function isSettingName(key: string): key is SettingName {
  return Object.hasOwn(settingKeys, key);
}

export function isFixedAtStart(name: SettingName): boolean {
  return settingKeys[name].length > 2;
}

function sharing(reason: string, ...keys: string[]): [string, string][] {
  return keys.map((key) => [key, reason]);
}

/** PgBouncer's tuning keys that do not apply, each with the reason. */
export const ignoredKeys = new Map([
  ...sharing("Node sizes the buffers", "pkt_buf", "sbuf_loopcnt", "tcp_socket_buffer"),
  ...sharing(
    "Node cannot set this socket option",
    "tcp_defer_accept",
    "tcp_keepcnt",
    "tcp_keepintvl",
    "tcp_user_timeout",
  ),
  ...sharing(
    "the system looks a host up for each new backend",
    "dns_nxdomain_ttl",
    "dns_zone_check_period",
    "resolv_conf",
  ),
  ...sharing("the log goes to stderr and to logfile", "syslog", "syslog_facility", "syslog_ident"),
  ...sharing("the log has one level", "verbose"),
  ...sharing("there is no SUSPEND", "suspend_timeout"),
  ...sharing("the command line names the file", "conffile"),
  ...sharing("there is no Windows service", "job_name", "service_name"),
]);

/** Keys that decide who gets in, or how safely. To pass over one would be to weaken it silently. */
export const refusedKeys = new Set(["auth_ldap_options"]);
