/** `new Pool({ shared: true })`. A pool that is not shared loads nothing of the proxy. */
import pg from "pg";
import { FairgateError } from "../../core/errors.js";
import type { HostChoice } from "../hosts.js";
import { passwordOf } from "../url/url.js";
import type { Destination } from "./join.js";
import { securityFor, sslOption, urlOf } from "./url.js";

/** What pg makes of the options, the URL and the environment together. */
interface Resolved {
  readonly host: string;
  readonly port: number;
  readonly user: string | undefined;
  readonly database: string | undefined;
  readonly password: unknown;
  readonly options: string | undefined;
  readonly replication: unknown;
}

/** These go to the server at login, and may have come from the URL. */
const startupOptions = [
  "application_name",
  "fallback_application_name",
  "client_encoding",
  "statement_timeout",
  "lock_timeout",
  "idle_in_transaction_session_timeout",
  "binary",
];

/** The options of tls.connect that are plain data. */
const tlsOptions = new Set(
  "ca cert ciphers crl ecdhCurve key maxVersion minVersion passphrase pfx rejectUnauthorized require servername sigalgs".split(
    " ",
  ),
);

/**
 * Gives the function that a pool asks before each new connection. That starts the shared proxy if need be, and gives
 * the options that reach it. Throws at once for an option that another process could not use. `given` are the
 * pool's own options, `config` the same for its first host and with the URL taken apart, and `choice` all of its hosts.
 */
export function sharedRoute(
  given: pg.PoolConfig,
  config: pg.PoolConfig,
  limits: { readonly max: number; readonly acquireTimeoutMs: number; readonly deadPeerTimeoutMs: number },
  choice: HostChoice,
): () => Promise<pg.PoolConfig> {
  const resolved = (
    new pg.Client({ ...config, password: config.password, stream: undefined }) as unknown as {
      connectionParameters: Resolved;
    }
  ).connectionParameters;
  const { host, port, user = "", database = user } = resolved;
  const url = urlOf(given);
  const unshareable = [
    typeof given.password === "function" && "a password callback",
    given.stream && "the option stream",
    resolved.replication && "a replication connection",
    ...Object.entries(sslOption(given, url) || {}).map(
      ([name, value]) => value !== undefined && !tlsOptions.has(name) && `the option ssl.${name}`,
    ),
  ].find((what) => typeof what === "string");
  if (unshareable !== undefined) {
    const reason = "another process makes the connections";
    throw new FairgateError(
      "FAIRGATE_CONFIG",
      `shared: true does not go with ${unshareable}, since ${reason}.`,
    );
  }
  const { balance, connectSeconds, keepAlive, startup } = url;
  const security = securityFor(given, url);
  const destination: Destination = {
    ...choice,
    user,
    database,
    security,
    tuning: { balance, connectSeconds, keepAlive },
  };
  const password =
    typeof resolved.password === "string"
      ? resolved.password
      : passwordOf(url, { host, port }, database, user);
  for (const warning of url.warnings)
    process.emitWarning(warning, { type: "FairgateWarning", code: "FAIRGATE_URL" });
  // PGDATESTYLE is left out: pg reads dates in the ISO style only.
  const zone =
    startup.timezone === undefined ? "" : `-c timezone=${startup.timezone.replace(/[\s\\]/g, "\\$&")}`;
  const since = performance.timeOrigin + performance.now();
  const options: pg.PoolConfig = {
    ...config,
    ...Object.fromEntries(startupOptions.map((name) => [name, Reflect.get(resolved, name) as unknown])),
    connectionString: undefined,
    user,
    database,
    // A function, since pg takes an empty password for none.
    password: () => password ?? "",
    ssl: false,
    options: `${zone} ${resolved.options ?? ""} -c fairgate.acquire_timeout_ms=${limits.acquireTimeoutMs}`,
  };
  let hasWarned = false;
  return async () => {
    const { join } = await import("./join.js");
    const { address, warning } = await join(destination, limits, since);
    if (warning !== undefined && !hasWarned) {
      hasWarned = true;
      process.emitWarning(warning, { type: "FairgateWarning", code: "FAIRGATE_SHARED_MAX" });
    }
    return { ...options, ...address };
  };
}
