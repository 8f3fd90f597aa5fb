/** What a URL asks of its server's identity and of the login. What cannot be done as asked is refused, never left out. */
import { readdirSync } from "node:fs";
import { join } from "node:path";
import type { ConnectionOptions } from "node:tls";
import { messageOf } from "../../core/errors.js";
import { printable } from "../../core/text.js";
import { authMethods, readAuthMethods, type Security } from "../wire/security.js";
import { homeFile, readNamed } from "./files.js";
import { choiceOf, type Environment, labelOf, type Parameters, urlFault } from "./parameters.js";
import type { Url } from "./url.js";

const versions = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"] as const;

/** `no-verify` is pg's word for TLS with no check at all. */
export function sslModeOf(parameters: Parameters) {
  const modes = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full", "no-verify"] as const;
  const isSystem = parameters.sslrootcert === "system";
  const mode = choiceOf(parameters, "sslmode", ...modes) ?? (isSystem ? "verify-full" : "prefer");
  if (!isSystem || mode === "verify-full") return mode;
  throw urlFault(
    `${labelOf("sslrootcert")} is system, so ${labelOf("sslmode")} must be verify-full, not ${mode}`,
  );
}

/** Reads the certificates and keys now, so that a fault shows before anything connects. */
export function securityOf({ parameters, env, names }: Pick<Url, "parameters" | "env" | "names">): Security {
  const sslmode = sslModeOf(parameters);
  const mode = sslmode === "disable" || sslmode === "allow" || sslmode === "prefer" ? sslmode : "require";
  const direct = choiceOf(parameters, "sslnegotiation", "postgres", "direct") === "direct";
  if (direct && mode !== "require") {
    throw urlFault(
      `${labelOf("sslnegotiation")} is direct, so sslmode must be require or stricter, not ${mode}`,
    );
  }
  const { require_auth, requirepeer, sslsni } = parameters;
  const methods = require_auth === undefined ? undefined : readAuthMethods(require_auth);
  if (require_auth !== undefined && !methods) {
    const expected = `a list of ${authMethods.join(", ")}, each once, with ! before all or before none`;
    throw urlFault(`${labelOf("require_auth")} must be ${expected}`);
  }
  const tls = mode === "disable" ? undefined : tlsOptions(parameters, sslmode, env);
  return {
    mode,
    tls,
    fallsBack: true,
    anyName: tls?.rejectUnauthorized === true && sslmode !== "verify-full",
    names,
    noSni: sslsni !== undefined && !sslsni.startsWith("1"),
    direct,
    channelBinding: choiceOf(parameters, "channel_binding", "disable", "prefer", "require") ?? "prefer",
    methods,
    peer: requirepeer,
  };
}

function tlsOptions(parameters: Parameters, sslmode: string, env: Environment): ConnectionOptions {
  const read = (name: "sslrootcert" | "sslcert" | "sslkey" | "sslcrl", usual: string): string | undefined => {
    const path = parameters[name] ?? homeFile(env, `.postgresql/${usual}`);
    if (path === undefined) return undefined;
    const text = readNamed(labelOf(name), path);
    if (text.includes("-----BEGIN ")) return text;
    throw urlFault(`${labelOf(name)} ${printable(path)} is not in PEM format`);
  };
  let ca: string | undefined;
  if (parameters.sslrootcert === "system")
    ca = env.SSL_CERT_FILE ? readNamed("SSL_CERT_FILE", env.SSL_CERT_FILE) : undefined;
  else if (sslmode !== "no-verify") ca = read("sslrootcert", "root.crt");
  // Anybody can get a certificate from a public authority, so without the name it proves nothing.
  if (sslmode === "verify-ca" && ca === undefined) throw urlFault("sslmode=verify-ca needs sslrootcert");
  const checks = ca !== undefined || sslmode === "verify-full";
  const lists = checks ? [read("sslcrl", "root.crl") ?? "", ...revocationsIn(parameters.sslcrldir)] : [];
  // Node reads only the first list in each text.
  const crl = lists.flatMap(
    (text) => text.match(/-----BEGIN X509 CRL-----[^-]+-----END X509 CRL-----/g) ?? [],
  );
  if (checks && crl.length === 0 && (parameters.sslcrl ?? parameters.sslcrldir) !== undefined) {
    throw urlFault(`${labelOf(parameters.sslcrl ? "sslcrl" : "sslcrldir")} holds no revocation list`);
  }
  const sendsCert = choiceOf(parameters, "sslcertmode", "disable", "allow") !== "disable";
  const cert = sendsCert ? read("sslcert", "postgresql.crt") : undefined;
  const key = cert === undefined ? undefined : read("sslkey", "postgresql.key");
  if (cert !== undefined && key === undefined) throw urlFault("a client certificate needs sslkey");
  const minVersion = choiceOf(parameters, "ssl_min_protocol_version", ...versions);
  const maxVersion = choiceOf(parameters, "ssl_max_protocol_version", ...versions);
  if (maxVersion && maxVersion < (minVersion ?? "TLSv1.2")) {
    throw urlFault(`ssl_max_protocol_version is below ssl_min_protocol_version, ${minVersion ?? "TLSv1.2"}`);
  }
  const { sslpassword: passphrase } = parameters;
  const options = {
    ca,
    cert,
    key,
    passphrase,
    minVersion,
    maxVersion,
    crl: crl.length > 0 ? crl : undefined,
  };
  try {
    if (cert !== undefined || crl.length > 0)
      process.getBuiltinModule("node:tls").createSecureContext(options);
  } catch (error) {
    throw urlFault(`sslcert, sslkey, sslpassword or sslcrl does not work: ${messageOf(error)}`);
  }
  return { ...options, rejectUnauthorized: checks };
}

/** The lists in a folder that `openssl rehash` has prepared. */
function revocationsIn(folder: string | undefined): string[] {
  if (folder === undefined) return [];
  let files: string[];
  try {
    files = readdirSync(folder).filter((name) => /\.r\d+$/.test(name));
  } catch (error) {
    throw urlFault(`cannot read ${labelOf("sslcrldir")}: ${messageOf(error)}`);
  }
  return files.sort().map((name) => readNamed("sslcrldir", join(folder, name)));
}
