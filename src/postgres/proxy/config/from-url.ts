import { FairgateError } from "../../../core/errors.js";
import { printable } from "../../../core/text.js";
import { securityOf, sslModeOf } from "../../url/security.js";
import { passwordOf, readUrl, type Url } from "../../url/url.js";
import { type Config, isLoopback, parseConfig } from "./config.js";
import { entryFor } from "./entries.js";
import { ConfigError, readText } from "./source.js";
import { isServerSecurityKey, withContext } from "./tls.js";

const maxClients = 10_000;

export interface UrlFlags {
  readonly listen?: string | undefined;
  readonly metricsPort?: number | undefined;
  readonly passwordFile?: string | undefined;
  /** Keys of [pgbouncer], with their values. They come last, so they win. */
  readonly set?: readonly (readonly [key: string, value: string])[] | undefined;
}

/**
 * The config of `fairgate proxy URL`: transaction mode on loopback, with the server checking each password. That check takes the
 * password in the clear, so beyond loopback the URL's own login is the list of users.
 */
export function configFromUrl(text: string, port: number, poolSize: number, flags: UrlFlags = {}): Config {
  const { listen, metricsPort, passwordFile, set = [] } = flags;
  const url = readUrl(text);
  const security = securityOf(url);
  const lines = Object.entries({
    listen_port: port,
    ...(listen !== undefined && {
      listen_addr: listen,
      metrics_addr: listen.trim().split(/[\s,]/, 1).join(),
    }),
    metrics_port: metricsPort ?? 0,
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
  const config = parseLines(lines, set);
  const { auth_file, auth_type, auth_user, listen_addr } = config.settings;
  if (passwordFile !== undefined && auth_file !== "")
    throw fault("--password-file does not go with auth_file.");
  const needsLogin =
    passwordFile !== undefined || auth_user !== "" || auth_type === "any" || !listen_addr.every(isLoopback);
  const login = needsLogin && auth_file === "" ? loginOf(url, passwordFile) : undefined;
  if (auth_type === "any" && url.parameters.user === undefined)
    throw fault("auth_type = any needs a user in the URL.");
  const entry = {
    ...entryFor(url),
    ...url.startup,
    ...(auth_type === "any" && { user: url.parameters.user }),
  };
  const isScram = login && auth_user === "" && !set.some(([key]) => key === "auth_type");
  const note = "the URL's password is not used: each client gives its own";
  return {
    ...config,
    settings: isScram ? { ...config.settings, auth_type: "scram-sha-256" } : config.settings,
    databases: new Map([[url.parameters.dbname ?? "*", entry]]),
    ...(login && { secrets: new Map([login]), asksServer: false }),
    ...(!setsSecurity(url, set) && { serverSecurity: withContext(security), isFromUrl: true }),
    warnings: [...url.warnings, ...config.warnings, ...(url.written.password && !login ? [note] : [])],
  };
}

function fault(message: string): FairgateError {
  return new FairgateError("FAIRGATE_CONFIG", message);
}

function parseLines(own: string[], set: NonNullable<UrlFlags["set"]>): Config {
  const broken = set.find(([key, value]) => /\W/.test(key) || /[\r\n]/.test(value));
  if (broken)
    throw fault(`--set has a fault: ${printable(broken[0], 60)} must be a key, with a value of one line.`);
  const lines = ["[pgbouncer]", ...own, ...set.map(([key, value]) => `${key} = ${value}`)];
  try {
    const config = parseConfig(lines.join("\n"), "URL");
    // The warnings of databases and logins are left out, since those come later.
    const warnings = config.warnings.flatMap(
      (warning) => /^URL:\d+: (?!listen_addr)(.*)/s.exec(warning)?.[1] ?? [],
    );
    return { ...config, warnings };
  } catch (error) {
    if (!(error instanceof ConfigError) || error.place.file !== "URL") throw error;
    throw fault(`${error.place.line > own.length + 1 ? "--set" : "The URL"} has a fault: ${error.reason}.`);
  }
}

/** The keys and the URL's parameters do not map one to one, so to mix them could drop a demand. */
function setsSecurity({ parameters }: Url, set: NonNullable<UrlFlags["set"]>): boolean {
  const [key] = set.find(([name]) => isServerSecurityKey(name)) ?? [];
  const parameter = Object.keys(parameters).find((name) => /^(ssl|channel_binding|require)/.test(name));
  if (key === undefined || parameter === undefined) return key !== undefined;
  throw fault(
    `--set ${key} cannot be used, since the URL has ${parameter}. Say all of it in one or the other.`,
  );
}

function loginOf(url: Url, passwordFile: string | undefined): [user: string, password: string] {
  const { user, dbname = user } = url.parameters;
  if (user === undefined)
    throw fault("The proxy needs a user to log in as: name one in the URL, or in PGUSER.");
  if (passwordFile !== undefined) {
    const password = readText(passwordFile).replace(/[\r\n]+$/, "");
    if (/^[^\0\r\n]+$/.test(password)) return [user, password];
    throw fault(`${printable(passwordFile)} must hold a password, on one line.`);
  }
  const password = url.hosts.map((host) => passwordOf(url, host, dbname ?? user, user)).find(Boolean);
  if (password !== undefined) return [user, password];
  throw fault(
    "Beyond loopback, or with auth_user or auth_type = any, the proxy needs the password of the URL's user. " +
      "Give it in PGPASSWORD or with --password-file, or list the users with --set auth_file=FILE.",
  );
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
