/** `new Pool({ shared: true })`. A pool that is not shared loads only this file. */
import pg from "pg";
import { FairgateError } from "../../core/errors.js";
import type { HostChoice } from "../hosts.js";
import type { Destination } from "./join.js";

/** What pg makes of the options, the URL and the environment together. */
interface Resolved {
  readonly host: string;
  readonly port: number;
  readonly user: string | undefined;
  readonly database: string | undefined;
  readonly password: unknown;
  readonly ssl: unknown;
  readonly options: string | undefined;
  readonly replication: unknown;
  readonly sslnegotiation: unknown;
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
 * the options that reach it. Throws at once for an option that another process could not use. `choice` stands in for the
 * one host of `config`.
 */
export function sharedRoute(
  config: pg.PoolConfig,
  limits: { readonly max: number; readonly acquireTimeoutMs: number; readonly deadPeerTimeoutMs: number },
  choice?: HostChoice,
): () => Promise<pg.PoolConfig> {
  const resolved = (
    new pg.Client({ ...config, password: config.password, stream: undefined }) as unknown as {
      connectionParameters: Resolved;
    }
  ).connectionParameters;
  const { host, port, user = "", database = user, password, ssl } = resolved;
  // pg hides the key from a spread.
  const tls =
    typeof ssl === "object" && ssl !== null ? { ...ssl, key: Reflect.get(ssl, "key") as unknown } : {};
  const unshareable = [
    typeof config.password === "function" && "a password callback",
    config.stream && "the option stream",
    resolved.replication && "a replication connection",
    resolved.sslnegotiation === "direct" && "sslnegotiation=direct",
    Reflect.get(config, "enableChannelBinding") && "enableChannelBinding",
    ...Object.entries(tls).map(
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
  const destination: Destination = {
    ...(choice ?? { hosts: [{ host, port }], target: undefined }),
    user,
    database,
    tls: ssl ? (tls as Destination["tls"]) : undefined,
  };
  const since = performance.timeOrigin + performance.now();
  const options: pg.PoolConfig = {
    ...config,
    ...Object.fromEntries(startupOptions.map((name) => [name, Reflect.get(resolved, name) as unknown])),
    connectionString: undefined,
    user,
    database,
    // A function, since pg takes an empty password for none.
    password: () => (typeof password === "string" ? password : ""),
    ssl: false,
    options: `${resolved.options ?? ""} -c fairgate.acquire_timeout_ms=${limits.acquireTimeoutMs}`,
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
