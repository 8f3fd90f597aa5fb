/** Reads a URL as libpq does. Each parameter is honoured, or refused by name, or if it is only tuning, warned of by name. */
import { isIP } from "node:net";
import { FairgateError } from "../../core/errors.js";
import { type Host, type HostChoice, pairHosts, readTarget } from "../hosts.js";
import { homeFile, passwordIn } from "./files.js";
import {
  choiceOf,
  driversOwn,
  type Environment,
  integerOf,
  labelOf,
  type Name,
  type Parameters,
  pgSettings,
  readParameters,
  urlFault,
} from "./parameters.js";

export interface Url extends HostChoice {
  readonly parameters: Parameters;
  /** Those that did not come from the environment. */
  readonly written: Parameters;
  readonly env: Environment;
  /** With `hostaddr`, `hosts` has the addresses, and this the name of each. */
  readonly names: Readonly<Record<string, string>> | undefined;
  readonly balance: "disable" | "random" | undefined;
  readonly connectSeconds: number | undefined;
  readonly keepAlive: { readonly on: boolean; readonly idleSeconds: number | undefined };
  /** What the server is told at login, besides the user and the database. */
  readonly startup: Readonly<
    Partial<Record<"options" | "application_name" | "client_encoding" | "datestyle" | "timezone", string>>
  >;
  readonly warnings: string[];
}

const any = /^/;
const gss = "GSS is not supported";
const oauth = "OAuth is not supported";

/** The values that are refused, and why. */
const refused: [Name, RegExp, string][] = [
  ["gssencmode", /^require$/i, gss],
  ["min_protocol_version", /^(?!3\.0$)/, "only protocol 3.0 is spoken"],
  ["oauth_client_id", any, oauth],
  ["oauth_client_secret", any, oauth],
  ["oauth_issuer", any, oauth],
  ["oauth_scope", any, oauth],
  ["replication", /^(?!(false|off|no|0)$)/i, "this URL is for ordinary connections"],
  ["scram_client_key", any, "give the password"],
  ["scram_server_key", any, "give the password"],
  ["sslcertmode", /^require$/i, "Node cannot tell whether the server asked for a certificate"],
  ["sslkeylogfile", any, "keys are never written out"],
];

const ignored: [readonly Name[], string][] = [
  [["keepalives_interval", "keepalives_count", "tcp_user_timeout"], "Node cannot set this socket option"],
  [["krbsrvname", "gsslib", "gssdelegation"], gss],
  [["sslcompression"], "TLS is never compressed"],
  [driversOwn.slice(3), "it is another driver's own"],
];

export function isPostgresUrl(target: string): boolean {
  return /^postgres(ql)?:\/\//i.test(target);
}

/** It reads no certificate and no password file: `securityOf` and `passwordOf` do. */
export function readUrl(text: string, env: Environment = process.env): Url {
  const { written, all: parameters } = explained(text, () => readParameters(text, env));
  for (const [name, values, why] of refused) {
    const value = parameters[name];
    if (value !== undefined && values.test(value))
      throw urlFault(`${labelOf(name)} cannot be honoured: ${why}`);
  }
  choiceOf(parameters, "gssencmode", "disable", "prefer");
  choiceOf(parameters, "max_protocol_version", "3.0", "3.2", "latest");
  const { target_session_attrs: target } = parameters;
  return {
    ...explained(text, () => ({
      ...hostsOf(parameters),
      target: target === undefined ? undefined : readTarget(target),
    })),
    parameters,
    written,
    env,
    balance: choiceOf(parameters, "load_balance_hosts", "disable", "random"),
    connectSeconds: integerOf(parameters, "connect_timeout"),
    keepAlive: {
      on: integerOf(parameters, "keepalives") !== 0,
      idleSeconds: integerOf(parameters, "keepalives_idle"),
    },
    startup: startupOf(parameters, env),
    warnings: ignored.flatMap(([names, why]) =>
      names
        .filter((name) => (parameters[name] ?? "0") !== "0")
        .map((name) => `the URL's ${labelOf(name)} is ignored: ${why}`),
    ),
  };
}

/** The URL's own password, or PGPASSWORD, or the password file's for this login. It may add to the URL's warnings. */
export function passwordOf(
  url: Url,
  { host, port }: Host,
  database: string,
  user: string,
): string | undefined {
  const { password, passfile = homeFile(url.env, ".pgpass") } = url.parameters;
  if (password !== undefined || passfile === undefined) return password;
  const name = url.names?.[host] ?? host;
  // libpq looks its usual socket up as localhost. Which folder that is depends on how it was built.
  const spellings = /^(\/tmp|(\/var)?\/run\/postgresql)$/.test(name) ? ["localhost", name] : [name];
  const warn = (warning: string): void => {
    if (!url.warnings.includes(warning)) url.warnings.push(warning);
  };
  return spellings
    .map((each) => passwordIn(passfile, [each, String(port), database, user], warn))
    .find(Boolean);
}

/** The faults of hosts.ts are clauses. A / or ? in the password ends the login early, and shows as some other fault. */
function explained<T>(text: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    if (!(error instanceof FairgateError)) throw error;
    const { message } = error.message.endsWith(".") ? error : urlFault(error.message);
    const advice = /^[^/]*\/\/[^/?@]*:[^@]*[/?][^@]*@/.test(text)
      ? " In a password, write / as %2F and ? as %3F."
      : "";
    throw new FairgateError("FAIRGATE_CONFIG", message + advice);
  }
}

function hostsOf({ host = "", hostaddr, port = "" }: Parameters): Pick<Url, "hosts" | "names"> {
  if (hostaddr === undefined) return { hosts: pairHosts(host, port), names: undefined };
  const addresses = hostaddr.split(",");
  if (addresses.some((address) => address !== "" && !isIP(address))) {
    throw urlFault(`${labelOf("hostaddr")} takes only IP addresses`);
  }
  const named = pairHosts(host || hostaddr, port);
  if (named.length !== addresses.length) {
    throw urlFault(`could not match ${named.length} host names to ${addresses.length} hostaddr values`);
  }
  const hosts = named.map((each, index) => ({ ...each, host: addresses[index] || each.host }));
  const names = Object.fromEntries(hosts.map((each, index) => [each.host, named[index]?.host ?? ""]));
  if (hosts.some((each, index) => names[each.host] !== named[index]?.host)) {
    throw urlFault("hostaddr gives one address to two hosts");
  }
  return { hosts, names };
}

function startupOf(parameters: Parameters, env: Environment): Url["startup"] {
  const own = (value: string | undefined) => (value && !/^(default|auto)$/i.test(value) ? value : undefined);
  const settings = [
    ...pgSettings.map((name) => [name, parameters[name]] as const),
    ["geqo", own(env.PGGEQO)] as const,
  ];
  const flags = settings.flatMap(([name, value]) =>
    value ? `-c ${name}=${value.replace(/[\s\\]/g, "\\$&")}` : [],
  );
  return {
    options: [parameters.options ?? [], flags].flat().join(" ") || undefined,
    application_name: parameters.application_name ?? parameters.fallback_application_name,
    client_encoding: own(parameters.client_encoding),
    datestyle: own(env.PGDATESTYLE),
    timezone: own(env.PGTZ),
  };
}
