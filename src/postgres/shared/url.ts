/** A shared pool's URL, which the proxy keeps to as libpq would. pg is shown only what it can read. */
import type { ConnectionOptions } from "node:tls";
import type pg from "pg";
import { type Parameters, pgSettings } from "../url/parameters.js";
import { securityOf } from "../url/security.js";
import { readUrl, type Url } from "../url/url.js";
import type { Security } from "../wire/security.js";

/** pg takes any scheme. Only `socket:` and a path are no URL of a server. */
const scheme = /^(?!socket:)[a-z][a-z\d+.-]*:(\/\/)?/i;

/** With no URL, the environment still counts. */
export function urlOf({ connectionString = "" }: pg.PoolConfig): Url {
  return readUrl(
    scheme.test(connectionString) ? connectionString.replace(scheme, "postgres://") : "postgres://",
  );
}

/** The same options with the URL taken apart. As in pg, a URL overrules the options that name the server and the login. */
export function withoutUrl<Config extends pg.PoolConfig>(config: Config): Config {
  const plain = { ...config, password: config.password, ssl: false, sslnegotiation: "postgres" };
  const isUrl = scheme.test(config.connectionString ?? "");
  if (config.connectionString && !isUrl) return plain;
  const { hosts, target, parameters, written } = urlOf(config);
  const where = { host: hosts.map(({ host }) => host).join(), port: hosts.map(({ port }) => port).join() };
  const names = [
    "options",
    "application_name",
    "fallback_application_name",
    "client_encoding",
    "query_timeout",
    "binary",
  ] as const;
  const said = {
    ...Object.fromEntries([...names, ...pgSettings].map((name) => [name, written[name]])),
    host: (written.host ?? parameters.hostaddr) && where.host,
    port: written.port && where.port,
    target_session_attrs: written.target_session_attrs && target,
    user: written.user,
    password: written.password,
    database: written.dbname,
  };
  const given = Object.fromEntries(Object.entries(said).filter(([, value]) => value));
  if (!isUrl) {
    const own = Object.entries(plain).filter(([, value]) => (value as unknown) !== undefined);
    return { ...given, ...Object.fromEntries(own) } as Config;
  }
  const overruled = {
    host: undefined,
    port: undefined,
    user: undefined,
    password: undefined,
    database: undefined,
  };
  return { ...plain, ...overruled, ...given, connectionString: undefined };
}

const tlsNames = ["sslmode", "sslcert", "sslkey", "sslrootcert"] as const;

/** The option `ssl`, unless the URL overrules it. */
export function sslOption({ ssl }: pg.PoolConfig, { written }: Url): ConnectionOptions | false | undefined {
  const option = ssl as unknown;
  if (option === undefined || tlsNames.some((name) => written[name])) return undefined;
  if (option === "no-verify") return { rejectUnauthorized: false };
  if (!option) return false;
  // pg hides the key from a spread.
  return typeof option === "object" ? { ...option, key: Reflect.get(option, "key") as string } : {};
}

/**
 * pg checks the certificate and the name under every sslmode that allows TLS, unless the URL has uselibpqcompat=true.
 * To share a pool must not weaken that, so there the stricter reading holds.
 */
export function securityFor(config: pg.PoolConfig, url: Url): Security {
  const option = sslOption(config, url);
  const direct = url.written.sslnegotiation ?? config.sslnegotiation;
  const parameters: Parameters = { ...url.parameters, ...(direct && { sslnegotiation: direct }) };
  const { sslmode = "", uselibpqcompat } = parameters;
  const asksForTls =
    tlsNames.some((name) => url.written[name]) || direct === "direct" || !/^(|allow)$/.test(sslmode);
  const isStrict =
    asksForTls && uselibpqcompat !== "true" && /^(|allow|prefer|require|verify-ca)$/.test(sslmode);
  if (option === false)
    Object.assign(parameters, { sslmode: "disable", sslrootcert: url.written.sslrootcert });
  else if (option || isStrict) parameters.sslmode = "verify-full";
  // Nor does pg read ~/.postgresql, whose authority would take the place of Node's own.
  const env = option || isStrict ? { ...url.env, HOME: undefined } : url.env;
  const security = securityOf({ ...url, parameters, env });
  if (parameters.sslmode !== "verify-full") return security;
  // Left to Node, as pg leaves it, so that NODE_TLS_REJECT_UNAUTHORIZED counts.
  const own = Object.entries(option || {}).filter(([, value]) => value !== undefined);
  return { ...security, tls: { ...security.tls, rejectUnauthorized: undefined, ...Object.fromEntries(own) } };
}
