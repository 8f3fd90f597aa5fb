import type { ConnectionOptions } from "mysql2";
import type { Database, OpenOptions } from "../core/database.js";
import { FairgateError } from "../core/errors.js";
import { numberOption, withTimeouts } from "../core/options.js";
import { printable } from "../core/text.js";
import { checkOptions, defaultStatementTimeoutMs, openOn } from "../pool/database/open.js";
import { warn } from "../pool/failures.js";
import { PoolCore } from "../pool/pool-core.js";
import type { Settings } from "../pool/settings.js";
import { parseAddress } from "../servers/address.js";
import { type MysqlLogin, mysqlLogin } from "../servers/mysql-url.js";
import type { MysqlConnection } from "./connection.js";
import { dialectOf } from "./dialect.js";
import { MysqlDialer } from "./dialer.js";
import { mysql2 } from "./server.js";

/** The server allows 16,382 for all its connections together, and 151 connections. */
const preparedPerConnection = 100;
/** mysql2's own switches for the form of results. */
const switches = ["dateStrings", "decimalNumbers", "jsonStrings"];

/** Resolves once it has logged in, so that a wrong URL fails here. */
export async function openMysql(url: string, options: OpenOptions = {}): Promise<Database> {
  checkOptions(options, "MySQL", []);
  const address = parseAddress(url);
  const given = mysqlLogin(address);
  const login = { ...given, options: { ...given.options, ...driverOptions(given) } };
  const settings = settingsFrom(options, address.label.replace(/^\w+:\/\//, ""), login);
  mysql2();
  const core = new PoolCore<MysqlConnection>(settings, {
    source: (answers) => ({ dialer: new MysqlDialer(login, settings, answers) }),
  });
  return await openOn(core, settings, ({ link }) => dialectOf(link.server));
}

function driverOptions({ others }: MysqlLogin): ConnectionOptions {
  const zone = others.get("timezone")?.replace(/^ /, "+") ?? "Z";
  if (!/^(local|Z|[+-]\d\d:\d\d)$/.test(zone))
    throw new FairgateError(
      "FAIRGATE_CONFIG",
      "The URL's timezone must be Z, local, or an offset such as +02:00.",
    );
  for (const name of others.keys()) {
    if ([...switches, "timezone", "charset"].includes(name)) continue;
    const message = `The URL's parameter ${printable(name, 40)} means nothing to fairgate`;
    if (/ssl|tls|cert/i.test(name))
      throw new FairgateError("FAIRGATE_CONFIG", `${message}. For TLS, use ssl-mode and ssl-ca.`);
    warn("FAIRGATE_CONFIG", `${message}, and is ignored.`);
  }
  return {
    ...Object.fromEntries(switches.filter((name) => others.get(name) === "true").map((name) => [name, true])),
    timezone: zone === "Z" ? "+00:00" : zone,
    supportBigNumbers: true,
    maxPreparedStatements: preparedPerConnection,
    flags: ["-LOCAL_FILES"],
  };
}

function settingsFrom(options: OpenOptions, target: string, login: MysqlLogin): Settings {
  const defaults = {
    acquireTimeoutMs: 5000,
    statementTimeoutMs: defaultStatementTimeoutMs,
    idleInTransactionTimeoutMs: 30_000,
  };
  const leaseTimeouts = { ...withTimeouts(defaults, options), leakAfterMs: 0 };
  const deadPeerTimeoutMs = numberOption("deadPeerTimeoutMs", options.deadPeerTimeoutMs, 10_000);
  if (deadPeerTimeoutMs > 0) numberOption("deadPeerTimeoutMs", deadPeerTimeoutMs, 0, 100);
  return {
    target,
    user: login.options.user ?? "",
    leaseTimeouts,
    max: numberOption("max", options.max, 10, 1, 100_000),
    min: 0,
    maxWaiting: numberOption("maxWaiting", options.maxWaiting, 10_000, 1, 1_000_000),
    maxUses: Infinity,
    maxLifetimeMs: numberOption("maxLifetimeMs", options.maxLifetimeMs, 1_800_000),
    idleTimeoutMs: 10_000,
    deadPeerTimeoutMs,
    loginTimeoutMs: Math.max(leaseTimeouts.acquireTimeoutMs, deadPeerTimeoutMs || 10_000, 2000),
    allowExitOnIdle: true,
  };
}
