import type { SecureContext } from "node:tls";
import { printable } from "../../../core/text.js";
import type { Security } from "../../wire/security.js";
import { parseAuthFile } from "./auth-file.js";
import {
  consoleName,
  type DatabaseEntry,
  type PeerEntry,
  readDatabase,
  readPeer,
  readUser,
  type UserEntry,
  zeroWarnings,
} from "./entries.js";
import { type HbaRule, parseHba } from "./hba.js";
import { parseIdent } from "./ident.js";
import { type IniEntry, parseIni } from "./ini.js";
import {
  ignoredKeys,
  isFixedAtStart,
  isSettingName,
  refusedKeys,
  settingKeys,
  type SettingName,
  settingNames,
  type Settings,
} from "./settings.js";
import { ConfigError, located, type Place, readText } from "./source.js";
import { clientTls, isServerSecurityKey, serverSecurity, Unpaired } from "./tls.js";
import { type Kind, readValue } from "./values.js";

/** Everything that a config file says, with the files that it names already read. It never changes. */
export interface Config {
  readonly settings: Settings;
  /** The text gives some key of [pgbouncer]. One that is empty or half written does not. */
  readonly hasKeys: boolean;
  /** By the name that clients ask for. `*` stands for any other. */
  readonly databases: ReadonlyMap<string, DatabaseEntry>;
  readonly users: ReadonlyMap<string, UserEntry>;
  /** By `peer_id`. */
  readonly peers: ReadonlyMap<number, PeerEntry>;
  /** The entries of `auth_file`, or the login of a URL. */
  readonly secrets: ReadonlyMap<string, string>;
  readonly hba: readonly HbaRule[];
  readonly clientTls: SecureContext | undefined;
  readonly serverSecurity: Security;
  /** A URL has set `serverSecurity`, and says more than the keys can. */
  readonly isFromUrl?: boolean;
  /** There is no list of users, so the server itself is asked about each password. */
  readonly asksServer: boolean;
  /** What is ignored, or may surprise, each with its place. */
  readonly warnings: readonly string[];
}

export function readConfig(file: string): Config {
  return parseConfig(readText(file), file);
}

/** Throws a `ConfigError` at the first fault. It reads the files that the text names, and reaches no host. */
export function parseConfig(text: string, file: string): Config {
  const warnings: string[] = [];
  const databases = new Map<string, DatabaseEntry>();
  const users = new Map<string, UserEntry>();
  const peers = new Map<number, PeerEntry>();
  const places = new Map<DatabaseEntry | UserEntry | undefined, Place>();
  const placed = <T extends DatabaseEntry | UserEntry>(line: T, place: Place): T => {
    places.set(line, place);
    return line;
  };
  const written = new Map<string, IniEntry>();
  for (const entry of parseIni(text, file)) {
    if (entry.section === "pgbouncer") {
      written.delete(entry.key);
      written.set(entry.key, entry);
    } else if (entry.section === "users") users.set(entry.key, placed(readUser(entry), entry));
    else if (entry.section === "peers") peers.set(...readPeer(entry));
    else if (entry.section === "databases") databases.set(entry.key, placed(readDatabase(entry), entry));
    else {
      const reason = `there is no section [${printable(entry.section, 40)}]`;
      throw new ConfigError(
        entry.header,
        `${reason}; the sections are databases, users, peers and pgbouncer`,
      );
    }
  }
  const settings = readSettings(written, warnings);
  const placeOf = (name: SettingName): Place => written.get(name) ?? { file, line: 1 };
  for (const line of [...databases.values(), ...users.values()]) {
    for (const warning of zeroWarnings(line, settings))
      warnings.push(located(places.get(line) ?? { file, line: 1 }, warning));
  }
  if (databases.size === 0) warnings.push(`${printable(file)}: [databases] names no database`);
  if (peers.size > 0 && settings.peer_id === 0)
    warnings.push(`${printable(file)}: [peers] is ignored with no peer_id`);
  const logins = readLogins(settings, databases, placeOf, warnings, (name) =>
    places.get(databases.get(name)),
  );
  if (logins.asksServer && !settings.listen_addr.every(isLoopback)) {
    const reason = "with no auth_file or auth_user, the proxy listens on loopback only";
    warnings.push(located(placeOf("listen_addr"), `listen_addr is ignored: ${reason}`));
  }
  const tls = {
    clientTls: clientTls(settings, placeOf, warnings),
    serverSecurity: serverSecurity(settings, placeOf),
  };
  return { settings, hasKeys: written.size > 0, databases, users, peers, ...logins, ...tls, warnings };
}

/** The config after the console's SET. It reads only the files that the key bears on, and throws as `parseConfig` does. */
export function withSetting(config: Config, key: string, value: string): Config {
  const place = { file: "SET", line: 1 };
  const ignored = checkKey(key, value, place);
  if (!isSettingName(key)) return { ...config, warnings: ignored ? [ignored] : [] };
  if (isFixedAtStart(key)) throw new ConfigError(place, `a new ${key} takes a restart`);
  if (config.isFromUrl && isServerSecurityKey(key)) throw new ConfigError(place, `${key} comes from the URL`);
  const warnings: string[] = [];
  const settings = { ...config.settings, [key]: readValue<unknown>(settingKeys[key][0], key, value, place) };
  try {
    return {
      ...config,
      ...(key.startsWith("auth_") && readLogins(settings, config.databases, () => place, warnings)),
      ...(/^(client_tls|auth_type)/.test(key) && { clientTls: clientTls(settings, () => place, warnings) }),
      ...(isServerSecurityKey(key) && { serverSecurity: serverSecurity(settings, () => place) }),
      // A URL's login is in no file.
      ...(config.settings.auth_file + settings.auth_file === "" &&
        config.secrets.size > 0 && { secrets: config.secrets, asksServer: false }),
      settings,
      warnings,
    };
  } catch (error) {
    if (!(error instanceof Unpaired) || !/_(cert|key)_file$/.test(key)) throw error;
    return {
      ...config,
      settings,
      warnings: [`${error.reason}, so TLS stays as it was until the other is set`],
    };
  }
}

function readLogins(
  settings: Settings,
  databases: Config["databases"],
  placeOf: (name: SettingName) => Place,
  warnings: string[],
  lineOf?: (database: string) => Place | undefined,
) {
  const named = (name: "auth_file" | "auth_hba_file" | "auth_ident_file") =>
    [readText(settings[name], placeOf(name)), settings[name]] as const;
  if (settings.auth_type === "hba" && settings.auth_hba_file === "") {
    throw new ConfigError(placeOf("auth_type"), "auth_type = hba needs auth_hba_file");
  }
  if (settings.auth_dbname === consoleName) {
    throw new ConfigError(
      placeOf("auth_dbname"),
      `cannot use the reserved "${consoleName}" database as an auth_dbname`,
    );
  }
  for (const [name, { user }] of databases) {
    if (settings.auth_type !== "any" || user !== undefined) continue;
    const reason = `auth_type = any ignores the client's name, so ${printable(name, 63)} needs user=`;
    throw new ConfigError(lineOf?.(name) ?? placeOf("auth_type"), reason);
  }
  const isHba = settings.auth_type === "hba";
  const maps = isHba && settings.auth_ident_file !== "" ? parseIdent(...named("auth_ident_file")) : undefined;
  return {
    secrets: settings.auth_file === "" ? new Map<string, string>() : parseAuthFile(...named("auth_file")),
    hba: isHba ? parseHba(...named("auth_hba_file"), maps, warnings) : [],
    asksServer:
      settings.auth_type !== "any" &&
      settings.auth_file === "" &&
      settings.auth_user === "" &&
      [...databases.values()].every((database) => database.auth_user === undefined),
  };
}

/** Throws for a key that is unknown or refused, and gives the warning for one that is ignored. */
function checkKey(key: string, value: string, place: Place): string | undefined {
  if (isSettingName(key)) return undefined;
  const reason = ignoredKeys.get(key);
  if (reason !== undefined) return `${key} is ignored: ${reason}`;
  if (!refusedKeys.has(key)) {
    const hint = isSettingName(key.toLowerCase()) ? "; keys are in lower case" : "";
    throw new ConfigError(place, `there is no key ${printable(key, 60)}${hint}`);
  }
  if (value === "") return undefined;
  throw new ConfigError(place, `${key} is not supported, and to ignore it could weaken security`);
}

export function isLoopback(host: string): boolean {
  return /^(localhost|127(\.\d+){3}|::1)$/.test(host);
}

function readSettings(written: ReadonlyMap<string, IniEntry>, warnings: string[]): Settings {
  for (const [key, entry] of written) {
    const ignored = checkKey(key, entry.value, entry);
    if (ignored !== undefined) warnings.push(located(entry, ignored));
    // In admin_users, each word of such a comment would be an admin.
    else if (/(^|\s)[#;]/.test(entry.value) && !/_(query|message)$/.test(key)) {
      warnings.push(located(entry, `what looks like a comment is part of the value of ${key}`));
    }
  }
  // PgBouncer 1.18 goes back to its defaults at each [pgbouncer] line, which such a file cannot have meant.
  const entries = [...written.values()];
  const last = entries.at(-1);
  const earlier = entries.filter((entry) => entry.header !== last?.header).map((entry) => entry.key);
  if (last && earlier.length > 0) {
    const reason = `PgBouncer may forget these at a repeated [pgbouncer], but here they hold: ${earlier.join(", ")}`;
    warnings.push(located(last.header, reason));
  }
  const values = settingNames.map((name) => {
    const [kind, fallback]: readonly [Kind<unknown>, string, ...unknown[]] = settingKeys[name];
    const entry = written.get(name);
    return [name, entry ? readValue(kind, name, entry.value, entry) : kind.read(fallback)];
  });
  return Object.fromEntries(values) as Settings;
}
