import type { Engine } from "../model/model.js";
import {
  gapIn,
  hole,
  nothing,
  type Place,
  placesOf,
  scalar,
  textOf,
  unknown,
  type Value,
} from "../model/value.js";

/** Where a client connects. A part that is undefined is in no file. It never holds the password. */
export interface Address {
  /** "other" is a database that has no connection limit for us to check, such as SQLite. */
  readonly engine?: Engine | "other";
  /** Each with its `:port`, if one is given. */
  readonly hosts: readonly string[];
  readonly user?: string;
  readonly database?: string;
  /** By name, in lower case and with only its letters: `maxpoolsize`. */
  readonly parameters: ReadonlyMap<string, Value>;
  readonly from: readonly Place[];
}

export const nowhere: Address = { hosts: [], parameters: new Map(), from: [] };

/** The engine behind a scheme, a dialect or a driver's name. */
export function engineOf(name: string | undefined): Address["engine"] {
  if (name === undefined) return undefined;
  if (/sqlite|mssql|sqlserver|oracle|redis|amqp|^h2|^file$|dummy|libsql|clickhouse|^https?$/i.test(name))
    return "other";
  if (/postg|^pgx?\b|pgsql|psql|psycopg|asyncpg|cockroach/i.test(name)) return "postgres";
  return /mysql|maria|trilogy|myxql|tidb/i.test(name) ? "mysql" : /mongo/i.test(name) ? "mongodb" : undefined;
}

function plain(text: string | undefined): string | undefined {
  return text && !text.includes(hole) ? text : undefined;
}

/** Only what looks like a host is kept, since hosts are printed and a malformed URL may put a password here. */
function hostsIn(text: string | undefined, port?: string): string[] {
  return (text ?? "").split(",").flatMap((item) => {
    if (item.startsWith("/")) return "localhost";
    const [, host, own] = /^([\w.-]+|\[[\da-f:]+\])(?::(\d{1,5}|\uE000))?$/i.exec(item.trim()) ?? [];
    const number = plain(own ?? port);
    return host === undefined
      ? []
      : host.toLowerCase() + (number && /^\d+$/.test(number) ? `:${number}` : "");
  });
}

/** A URL, a JDBC URL, Go's MySQL DSN, or the `key=value` strings of libpq, PDO and .NET. */
export function parseAddress(source: Value): Address {
  const text = textOf(source)
    ?.trim()
    .replace(/^jdbc:/, "");
  const { from } = source;
  if (text === undefined) return { ...nowhere, from };
  const parameters = new Map<string, Value>();
  const collect = (pairs: string, separator: RegExp) => {
    for (const pair of pairs.split(separator)) {
      const [, key = "", value = ""] = /^([^=]*)=(.*)$/s.exec(pair) ?? [];
      const bare = value.trim().replace(/^(['"])(.*)\1$/, "$2");
      const name = key.toLowerCase().replace(/[^a-z]/g, "");
      const read = bare.includes(hole) ? unknown(gapIn(source) ?? "", from) : scalar(bare, from);
      if (!/password|pwd/.test(name)) parameters.set(name, read);
    }
  };
  const parameter = (...names: string[]) => names.map((name) => textOf(parameters.get(name))).find(Boolean);
  const dsn = text.replace(
    /^(?!\w+:\/\/)(.*@)?(?:tcp|unix)\(([^)]*)\)/,
    (_, login: string | undefined, host: string) =>
      `mysql://${login ?? ""}${host.startsWith("/") ? "localhost" : host}`,
  );
  const [, scheme, rest] =
    /^([\w+:.\uE000-]+):\/\/(.*)$/s.exec(dsn.replace(/([?&;])password=[^&]*/gi, "$1")) ?? [];
  if (rest === undefined) {
    const [, prefix, pairs = ""] = /^(?:(\w+):)?(.*)$/s.exec(text) ?? [];
    collect(pairs, pairs.includes(";") ? /;/ : /\s+(?=\w+\s*=)/);
    const hosts = hostsIn(parameter("host", "server", "datasource"), parameter("port"));
    const [user, database] = [
      parameter("user", "username", "userid", "uid"),
      parameter("dbname", "database"),
    ];
    return { engine: engineOf(prefix), hosts, user, database, parameters, from };
  }
  // People leave @, / and ? unescaped in passwords. The host follows the last @ that is not in a parameter.
  const login = /^(.*)@/s.exec(rest.replace(/\/[^/@]*\?[\w.-]+=.*$/s, ""))?.[1];
  const [, authority, database, query = ""] =
    /^([^/?]*)\/?([^?]*)\??(.*)$/s.exec(rest.slice(login === undefined ? 0 : login.length + 1)) ?? [];
  collect(query, /&/);
  const user = plain(login?.replace(/:.*/s, "")) ?? parameter("user");
  const hosts = hostsIn(parameter("host") ?? authority);
  return { engine: engineOf(scheme), hosts, user, database: plain(database), parameters, from };
}

type Parts = Pick<Address, "engine"> & Partial<Record<"url" | "host" | "port" | "user" | "database", Value>>;

/** An address from a URL, with separate settings for whatever that leaves out. */
export function addressOf({ engine, url = nothing, host = nothing, port, user, database }: Parts): Address {
  const parsed = parseAddress(url);
  // A URL that is hidden still beats the settings beside it.
  const own = parsed.hosts.length > 0 || url.kind === "unknown";
  return {
    engine: parsed.engine ?? engine,
    hosts: own ? parsed.hosts : hostsIn(textOf(host), textOf(port)),
    user: parsed.user ?? plain(textOf(user)),
    database: parsed.database ?? plain(textOf(database)),
    parameters: parsed.parameters,
    from: placesOf(own ? url : host),
  };
}

export function parameterOf({ parameters }: Address, ...names: string[]): Value {
  return names.map((name) => parameters.get(name)).find(Boolean) ?? nothing;
}
