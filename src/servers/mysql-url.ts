/** A MySQL URL, read as the `mysql` client reads its flags. Other drivers' spellings of those flags are taken too. */
import { readFileSync } from "node:fs";
import { userInfo } from "node:os";
import type { ConnectionOptions, SslOptions } from "mysql2";
import { codeOf, FairgateError } from "../core/errors.js";
import { printable } from "../core/text.js";
import type { Address } from "./address.js";

export interface MysqlHost {
  readonly host: string;
  readonly port: number;
  readonly socketPath?: string;
}

export interface MysqlLogin {
  /** One or more. */
  readonly hosts: readonly MysqlHost[];
  /** All of mysql2's options but the host. */
  readonly options: ConnectionOptions;
  /** `options.ssl` is left out where the server offers no TLS. */
  readonly tlsIsOptional: boolean;
  /** The parameters that are not about logging in. */
  readonly others: ReadonlyMap<string, string>;
}

/** Takes a parameter by any of its names, which are given in lower case and without `-` or `_`. */
type Take = (...names: string[]) => string | undefined;

const sslModes = ["DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY"];

export function mysqlLogin({ url }: Address): MysqlLogin {
  const [, scheme, login = "", list = "", path = "", query = ""] =
    /^(\w+):\/\/(?:([^/?]*)@)?([^/?]*)\/?([^?]*)\??(.*)$/s.exec(url) ?? [];
  const others = new Map(new URLSearchParams(query));
  const take: Take = (...names) => {
    const found = [...others].filter(([name]) => names.includes(name.toLowerCase().replace(/[-_]/g, "")));
    for (const [name] of found) others.delete(name);
    return found.at(-1)?.[1];
  };

  const socketPath = take("socket", "socketpath", "unixsocket");
  const hosts = list.split(",").map((each) => hostOf(each, scheme === "tidb" ? 4000 : 3306));
  const { ssl, tlsIsOptional } = tlsOf(take, socketPath !== undefined);
  const [, user = "", password = ""] = /^([^:]*):?(.*)$/s.exec(login) ?? [];
  const options = {
    user: take("user") ?? (decoded(user) || userInfo().username),
    password: take("password") ?? (decoded(password) || process.env.MYSQL_PWD),
    database: decoded(path),
    ssl,
    // Older versions of mysql2 complain of these names, so each is given only when it is asked for.
    allowPublicKeyRetrieval: isOn(take("getserverpublickey", "allowpublickeyretrieval")) || undefined,
    serverPublicKey: contentOf(take("serverpublickeypath"), "server-public-key-path"),
    enableCleartextPlugin: isOn(take("enablecleartextplugin")) || undefined,
  };
  return {
    hosts: socketPath === undefined ? hosts : [{ host: "localhost", port: 3306, socketPath }],
    options: Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined)),
    tlsIsOptional,
    others,
  };
}

function hostOf(text: string, defaultPort: number): MysqlHost {
  const [, host = "", digits = ""] = /^\[?(.*?)\]?(?::(\d*))?$/.exec(text) ?? [];
  const port = digits === "" ? defaultPort : Number(digits);
  if (port < 1 || port > 65_535) throw wrong("The URL's port must be from 1 to 65535.");
  return { host: decoded(host) || "localhost", port };
}

function tlsOf(
  take: Take,
  onSocket: boolean,
): { ssl: SslOptions | string | undefined; tlsIsOptional: boolean } {
  // Prisma's `sslcert` is the authority. The mysql client's `ssl-cert` is its own, and comes with a key.
  const key = contentOf(take("sslkey"), "ssl-key");
  const cert = contentOf(take("sslcert"), "ssl-cert");
  const ca = contentOf(take("sslca"), "ssl-ca") ?? (key === undefined ? cert : undefined);
  const files = { ...(ca && { ca }), ...(key && cert && { key, cert }) };
  const own = take("ssl", "tls");
  const accept = take("sslaccept");
  const strict = isOn(take("sslverifyidentity", "sslverifyservercert")) || accept === "strict" || isOn(own);
  const verifies = isOn(take("sslverifycert")) || ca !== undefined;
  const given = take("sslmode")?.toUpperCase().replace("-", "_");
  if (given === undefined && own !== undefined && !/^(true|false|[01]|)$/i.test(own))
    return { ssl: driverSsl(own, files), tlsIsOptional: false };

  const mode = given ?? impliedMode(strict, accept !== undefined, verifies, own !== undefined);
  if (!sslModes.includes(mode)) throw wrong(`ssl-mode must be ${sslModes.join(", ")}.`);
  if (mode === "DISABLED" || (mode === "PREFERRED" && onSocket))
    return { ssl: undefined, tlsIsOptional: true };
  const checks = {
    rejectUnauthorized: mode.startsWith("VERIFY"),
    verifyIdentity: mode === "VERIFY_IDENTITY",
  };
  return { ssl: { ...files, ...checks }, tlsIsOptional: mode === "PREFERRED" };
}

function impliedMode(strict: boolean, lax: boolean, verifies: boolean, off: boolean): string {
  if (strict) return "VERIFY_IDENTITY";
  if (lax) return "REQUIRED";
  if (verifies) return "VERIFY_CA";
  return off ? "DISABLED" : "PREFERRED";
}

/** mysql2's own `ssl=`: an object in JSON, or the name of a profile. */
function driverSsl(text: string, files: SslOptions): SslOptions | string {
  if (!text.startsWith("{")) return text;
  try {
    return { ...files, ...(JSON.parse(text) as SslOptions) };
  } catch {
    throw wrong("The URL's ssl= is not valid JSON.");
  }
}

function isOn(value: string | undefined): boolean {
  return value !== undefined && /^(true|1|)$/i.test(value);
}

function contentOf(path: string | undefined, name: string): string | undefined {
  try {
    return path === undefined ? undefined : readFileSync(path, "utf8");
  } catch (error) {
    throw wrong(`The URL's ${name} cannot be read: ${printable(path ?? "")} (${codeOf(error)}).`);
  }
}

function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw wrong("The URL is malformed. In a password, write % as %25.");
  }
}

function wrong(message: string): FairgateError {
  return new FairgateError("FAIRGATE_CONFIG", message);
}
