import { FairgateError } from "../core/errors.js";
import { printable } from "../core/text.js";

export type Protocol = "postgres" | "mysql" | "mongodb";

/** A server's URL, taken apart. Only `label` may be printed. */
export interface Address {
  readonly protocol: Protocol;
  readonly url: string;
  /** The URL with no login and no parameters, such as `postgres://db:5432/shop`. */
  readonly label: string;
  /** It names a pooler's console, the database `pgbouncer`. */
  readonly isConsole: boolean;
  /** It is the private socket of this user's own proxy, which the PG variables were not meant for. */
  readonly isPrivate?: true;
  /** The passwords in the URL, to keep out of messages. */
  readonly secrets: readonly string[];
}

const protocols = new Map<string, Protocol>([
  ["postgres", "postgres"],
  ["postgresql", "postgres"],
  ["mysql", "mysql"],
  ["mariadb", "mysql"],
  ["tidb", "mysql"],
  ["mongodb", "mongodb"],
  ["mongodb+srv", "mongodb"],
]);

/** True for anything that was meant for a server, even what `parseAddress` refuses. It may hold a password. */
export function isServerUrl(target: string): boolean {
  const hasScheme = /^\s*(?!file:)[a-z][\w+.:-]*:\/\//i.test(target);
  const hasKeywords = /(^|[\s;?&])(host|server|password|dbname)=/i.test(target);
  // A URL that lost a slash, or kept its quotes or its variable's name, still has its login.
  const hasLogin = !/^(\.{0,2}\/(?!\/)|file:|[a-z]:\\)/i.test(target) && /:.*@/s.test(target);
  return hasScheme || hasKeywords || hasLogin;
}

// The URL class cannot do this: it refuses MongoDB's lists of hosts, and PostgreSQL's login with no host.
const shape = /^([a-z][\w+.:-]*):\/\/(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(?:\?([^#]*))?(#.*)?$/is;

export function parseAddress(text: string): Address {
  const url = text.trim();
  const [, written = "", login = "", hosts = "", path = "", query = "", fragment] = shape.exec(url) ?? [];
  // SQLAlchemy names its driver in the scheme: postgresql+psycopg.
  const scheme = written.toLowerCase().replace(/^(postgres(?:ql)?|mysql|mariadb)\+\w+$/, "$1");
  const protocol = protocols.get(scheme);
  if (!protocol) throw badUrl("Give a URL that starts with postgres://, mysql:// or mongodb://.");

  // A bare /, ? or # ends the login early, and then the rest of the password would pass for a host or a path.
  const parameters = [...new URLSearchParams(query)];
  const stray = path.includes("@") || parameters.some(([name]) => name.includes("@"));
  const badPort = hosts.split(",").some((host) => !/^(\[[^\]]*\]|[^:]*)(:\d{0,5})?$/.test(host));
  if (stray || badPort || fragment !== undefined) {
    throw badUrl("The URL is malformed. In a password, write / as %2F, ? as %3F, # as %23 and @ as %40.");
  }

  const password = /:(.*)/s.exec(login)?.[1] ?? "";
  const secrets = [password, ...parameters.filter(([name]) => /password/i.test(name)).map(([, v]) => v)];
  const socket = parameters.find(([name]) => /^(host|socket|socketPath)$/.test(name))?.[1];
  return {
    protocol,
    url: scheme + url.slice(written.length),
    label: printable(`${scheme}://${socket ?? hosts}${path}`),
    isConsole: protocol === "postgres" && path === "/pgbouncer",
    secrets: secrets.filter((secret) => secret !== ""),
  };
}

/** True for loopback, and for the folder of a Unix socket. */
export function isLocalHost(host: string): boolean {
  return /^(\/|localhost$|127(\.\d+){3}$|::1$)/.test(host);
}

function badUrl(message: string): FairgateError {
  return new FairgateError("FAIRGATE_CONFIG", message);
}
