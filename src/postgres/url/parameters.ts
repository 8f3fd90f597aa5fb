/** libpq's connection parameters, and where each comes from: the URL, then the service file, then the environment. */
import { FairgateError } from "../../core/errors.js";
import { printable } from "../../core/text.js";
import { splitUrl } from "../hosts.js";
import { serviceParameters } from "./files.js";

/** Each with its environment variable, if it has one. */
const variables = {
  application_name: "PGAPPNAME",
  channel_binding: "PGCHANNELBINDING",
  client_encoding: "PGCLIENTENCODING",
  connect_timeout: "PGCONNECT_TIMEOUT",
  dbname: "PGDATABASE",
  fallback_application_name: "",
  gssdelegation: "PGGSSDELEGATION",
  gssencmode: "PGGSSENCMODE",
  gsslib: "PGGSSLIB",
  host: "PGHOST",
  hostaddr: "PGHOSTADDR",
  keepalives: "",
  keepalives_count: "",
  keepalives_idle: "",
  keepalives_interval: "",
  krbsrvname: "PGKRBSRVNAME",
  load_balance_hosts: "PGLOADBALANCEHOSTS",
  max_protocol_version: "PGMAXPROTOCOLVERSION",
  min_protocol_version: "PGMINPROTOCOLVERSION",
  oauth_client_id: "",
  oauth_client_secret: "",
  oauth_issuer: "",
  oauth_scope: "",
  options: "PGOPTIONS",
  passfile: "PGPASSFILE",
  password: "PGPASSWORD",
  port: "PGPORT",
  replication: "",
  require_auth: "PGREQUIREAUTH",
  requirepeer: "PGREQUIREPEER",
  scram_client_key: "",
  scram_server_key: "",
  service: "PGSERVICE",
  ssl_max_protocol_version: "PGSSLMAXPROTOCOLVERSION",
  ssl_min_protocol_version: "PGSSLMINPROTOCOLVERSION",
  sslcert: "PGSSLCERT",
  sslcertmode: "PGSSLCERTMODE",
  sslcompression: "PGSSLCOMPRESSION",
  sslcrl: "PGSSLCRL",
  sslcrldir: "PGSSLCRLDIR",
  sslkey: "PGSSLKEY",
  sslkeylogfile: "",
  sslmode: "PGSSLMODE",
  sslnegotiation: "PGSSLNEGOTIATION",
  sslpassword: "",
  sslrootcert: "PGSSLROOTCERT",
  sslsni: "PGSSLSNI",
  target_session_attrs: "PGTARGETSESSIONATTRS",
  tcp_user_timeout: "",
  user: "PGUSER",
} as const;

/** pg sends these as settings at login. */
export const pgSettings = [
  "statement_timeout",
  "lock_timeout",
  "idle_in_transaction_session_timeout",
] as const;

/** What pg, Prisma, pgx and Rails put in a URL for their own use. libpq refuses them, but none bears on security. */
export const driversOwn = [
  ...["uselibpqcompat", "query_timeout", "binary"],
  ...["schema", "connection_limit", "pool_timeout", "socket_timeout", "pgbouncer", "statement_cache_size"],
  ...[
    "pool_max_conns",
    "pool_min_conns",
    "pool_max_conn_lifetime",
    "pool_max_conn_idle_time",
    "default_query_exec_mode",
  ],
  ...["pool", "encoding", "prepared_statements", "checkout_timeout", "reaping_frequency"],
] as const;

export type Name = keyof typeof variables | (typeof pgSettings)[number] | (typeof driversOwn)[number];
export type Parameters = Partial<Record<Name, string>>;
export type Environment = Readonly<Record<string, string | undefined>>;

export const libpqNames = Object.keys(variables) as Name[];
const names = new Set<string>([...libpqNames, ...pgSettings, ...driversOwn]);

/** libpq refuses these when they are empty. To take that for the default would overrule the environment's demand. */
const neverEmpty: Name[] = ["sslmode", "channel_binding", "gssencmode", "sslcertmode", "sslnegotiation"];

export function urlFault(text: string): FairgateError {
  return new FairgateError("FAIRGATE_CONFIG", `The URL is not valid: ${text}.`);
}

/** `written` is what the URL and its service say, and `all` has the environment's too. An empty value counts as none. */
export function readParameters(url: string, env: Environment): { written: Parameters; all: Parameters } {
  const own = parametersIn(url);
  const service = own.service ?? env.PGSERVICE;
  const written = { ...(service && serviceParameters(service, env, libpqNames)), ...own };
  const empty = neverEmpty.find((name) => written[name] === "");
  if (empty) throw urlFault(`${empty} is empty`);
  const inherited = Object.entries(variables).map(([name, variable]) => [name, env[variable]] as const);
  const legacy = env.PGREQUIRESSL?.startsWith("1") ? { sslmode: "require" } : {};
  return { written, all: filled({ ...legacy, ...filled(Object.fromEntries(inherited)), ...written }) };
}

function filled(parameters: Parameters): Parameters {
  return Object.fromEntries(Object.entries(parameters).filter(([, value]) => value));
}

function parametersIn(url: string): Parameters {
  const { hostList, portList, target, rest } = splitUrl(url);
  const [, user = "", password = "", path = "", search = ""] =
    /^[^/]*\/\/(?:([^:/]*)(?::([^/]*))?@)?\/([^?]*)(?:\?(.*))?$/s.exec(rest) ?? [];
  const front = { user: decode(user), password: decode(password), dbname: decode(path) };
  const found = filled({ ...front, host: hostList, port: portList, target_session_attrs: target });
  for (const pair of search.split("&").filter(Boolean)) {
    // A form's encoder writes + for a space, which libpq would take as it stands. After -c, that can never be meant.
    const spaced = pair.startsWith("options=-c+") ? pair.replaceAll("+", " ") : pair;
    const [name = "", value] = spaced.split(/=(.*)/s, 2).map(decode);
    // After a / in the password that was not encoded, this may be the rest of it.
    const shown = `${path}${search}`.includes("@") ? "one of its parameters" : printable(name, 40);
    if (value === undefined) throw urlFault(`${shown} has no = after it`);
    // libpq reads ssl=true as require. To JDBC and pg, which it comes from, it means more.
    if (name === "ssl" && /^(true|1|no-verify)$/.test(value))
      found.sslmode = /^(require|verify-)/i.test(found.sslmode ?? "")
        ? found.sslmode
        : value === "no-verify"
          ? value
          : "verify-full";
    else if (name === "ssl" && /^(false|0)$/.test(value)) found.sslmode ??= "disable";
    else if (name === "requiressl") found.sslmode = value.startsWith("1") ? "require" : "prefer";
    else if (names.has(name)) found[name as Name] = value;
    else throw urlFault(`libpq does not know ${shown}`);
  }
  return found;
}

/** A % that starts no escape stands for itself, as it does to pg. */
function decode(text: string): string {
  const decoded = text.replace(/(?:%[\da-f]{2})+/gi, (run) =>
    Buffer.from(run.replaceAll("%", ""), "hex").toString(),
  );
  if (decoded.includes("\0")) throw urlFault("it has %00 in it");
  return decoded;
}

/** The parameter's value, which must be one of `choices` if it is given. */
export function choiceOf<const T extends string>(
  parameters: Parameters,
  name: Name,
  ...choices: T[]
): T | undefined {
  const value = parameters[name];
  const choice = choices.find((each) => each.toLowerCase() === value?.toLowerCase());
  if (choice !== undefined || value === undefined) return choice;
  throw urlFault(
    `${labelOf(name)} must be one of ${choices.join(", ")}, but it is "${printable(value, 40)}"`,
  );
}

export function integerOf(parameters: Parameters, name: Name): number | undefined {
  const value = parameters[name];
  if (value === undefined) return undefined;
  if (/^\s*[+-]?\d{1,9}\s*$/.test(value)) return Math.max(Number(value), 0);
  throw urlFault(`${labelOf(name)} must be a whole number, but it is "${printable(value, 40)}"`);
}

/** For a message. The value may have come from a variable that the user has forgotten. */
export function labelOf(name: Name): string {
  const variable = (variables as Parameters)[name];
  return variable && process.env[variable] ? `${name} (or ${variable})` : name;
}
