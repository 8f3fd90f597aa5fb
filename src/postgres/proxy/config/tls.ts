import { constants, createPrivateKey, X509Certificate } from "node:crypto";
import { createSecureContext, DEFAULT_CIPHERS, getCiphers, type SecureContext } from "node:tls";
import { messageOf } from "../../../core/errors.js";
import { printable } from "../../../core/text.js";
import { authMethods, readAuthMethods, type Security } from "../../wire/security.js";
import type { SettingName, Settings } from "./settings.js";
import { ConfigError, located, type Place, readText } from "./source.js";

type Side = "client" | "server";
type PlaceOf = (name: SettingName) => Place;

/** Each version, with the option that turns it off. */
const versions = [
  ["TLSv1", constants.SSL_OP_NO_TLSv1],
  ["TLSv1.1", constants.SSL_OP_NO_TLSv1_1],
  ["TLSv1.2", constants.SSL_OP_NO_TLSv1_2],
  ["TLSv1.3", constants.SSL_OP_NO_TLSv1_3],
] as const;

/** The places in `versions` that each of PgBouncer's names stands for. */
const protocolNames = new Map([
  ["tlsv1.0", [0]],
  ["tlsv1.1", [1]],
  ["tlsv1.2", [2]],
  ["tlsv1.3", [3]],
  ["secure", [2, 3]],
  ["default", [2, 3]],
  ["all", [0, 1, 2, 3]],
  ["legacy", [0, 1, 2, 3]],
  ["tlsv1", [0, 1, 2, 3]],
]);

// As in PostgreSQL, no session is resumed: that would skip the check of a certificate.
const noResumption = constants.SSL_OP_NO_TICKET;

/** A certificate and its key do not make a pair. Between the two SETs that replace them, that is so. */
export class Unpaired extends ConfigError {}

export function clientTls(
  settings: Settings,
  placeOf: PlaceOf,
  warnings: string[],
): SecureContext | undefined {
  const { client_tls_sslmode: mode, client_tls_dheparams: dheparams, client_tls_ecdhcurve: curve } = settings;
  const isByCert = settings.auth_type === "cert";
  if (isByCert && mode === "disable")
    throw new ConfigError(placeOf("auth_type"), "auth_type = cert needs client_tls_sslmode");
  if (mode === "disable") return undefined;
  // Without it, any certificate from a public authority would let a client in.
  if ((isByCert || mode.startsWith("verify")) && settings.client_tls_ca_file === "") {
    const [key, value] = isByCert
      ? (["auth_type", "cert"] as const)
      : (["client_tls_sslmode", mode] as const);
    throw new ConfigError(placeOf(key), `${key} = ${value} needs client_tls_ca_file`);
  }
  const asAuto = (key: SettingName, why: string) =>
    warnings.push(located(placeOf(key), `${key} is taken as auto: ${why}`));
  const hasNoCurve = curve.toLowerCase() === "none";
  if (hasNoCurve) asAuto("client_tls_ecdhcurve", "OpenSSL always agrees on a curve");
  if (dheparams === "legacy") asAuto("client_tls_dheparams", "OpenSSL refuses 1024 bits");
  return contextOf("client", settings, placeOf, {
    ecdhCurve: hasNoCurve || curve.toLowerCase() === "auto" ? "auto" : curve,
    honorCipherOrder: true,
    ...(dheparams !== "none" && { dhparam: "auto" }),
  });
}

export function isServerSecurityKey(key: string): boolean {
  return /^server_(tls|require_auth$)/.test(key);
}

/** As in PgBouncer, only the verify modes check the server's certificate. */
export function serverSecurity(settings: Settings, placeOf: PlaceOf): Security {
  const { server_tls_sslmode: sslmode, server_tls_channel_binding: channelBinding } = settings;
  const mode = sslmode === "verify-ca" || sslmode === "verify-full" ? "require" : sslmode;
  const direct = settings.server_tls_negotiation === "direct";
  if (direct && mode !== "require") {
    const reason = "server_tls_negotiation = direct needs server_tls_sslmode = require, or stricter";
    throw new ConfigError(placeOf("server_tls_negotiation"), reason);
  }
  const methods = readAuthMethods(settings.server_require_auth.replaceAll(" ", ""));
  if (!methods) {
    const reason = `server_require_auth must be a list of ${authMethods.join(", ")}, with ! before all or before none`;
    throw new ConfigError(placeOf("server_require_auth"), reason);
  }
  const secureContext = mode === "disable" ? undefined : contextOf("server", settings, placeOf, {});
  const tls = { secureContext, rejectUnauthorized: sslmode.startsWith("verify") };
  return { mode, tls, anyName: sslmode === "verify-ca", direct, channelBinding, methods };
}

/** Reads the certificates once, and not for each connection. */
export function withContext(security: Security): Security {
  const { tls } = security;
  return {
    ...security,
    tls: tls && { ...tls, secureContext: createSecureContext({ ...tls, secureOptions: noResumption }) },
  };
}

/** The keys, certificates and limits of one side, read now so that a fault shows before anybody connects. */
function contextOf(side: Side, settings: Settings, placeOf: PlaceOf, more: object): SecureContext {
  const modePlace = placeOf(`${side}_tls_sslmode`);
  const [ca, cert, key] = (["ca", "cert", "key"] as const).map((kind) => {
    const name = `${side}_tls_${kind}_file` as const;
    return settings[name] === "" ? undefined : readText(settings[name], placeOf(name));
  });
  if ((side === "client" || cert !== undefined || key !== undefined) && !(cert && key)) {
    throw new Unpaired(modePlace, `TLS needs both ${side}_tls_cert_file and ${side}_tls_key_file`);
  }
  if (ca !== undefined && !ca.includes("-----BEGIN ")) {
    throw new ConfigError(placeOf(`${side}_tls_ca_file`), `${side}_tls_ca_file holds no PEM certificate`);
  }
  const limits = { ...protocolsOf(side, settings, placeOf), ciphers: ciphersOf(side, settings, placeOf) };
  try {
    // OpenSSL takes a key of another type than the certificate's, and then fails every handshake.
    const isPair = !cert || !key || new X509Certificate(cert).checkPrivateKey(createPrivateKey(key));
    if (isPair) return createSecureContext({ ca, cert, key, ...limits, ...more });
  } catch (error) {
    throw new ConfigError(modePlace, `the ${side}_tls settings do not work: ${messageOf(error)}`);
  }
  throw new Unpaired(
    placeOf(`${side}_tls_key_file`),
    `${side}_tls_key_file is not the key of ${side}_tls_cert_file`,
  );
}

/** A name after ! is taken away: from all, if it comes first. */
function protocolsOf(side: Side, settings: Settings, placeOf: PlaceOf) {
  const key = `${side}_tls_protocols` as const;
  const names = settings[key].flatMap((item) => item.toLowerCase().split(":"));
  const allowed = new Set(protocolNames.get(names[0]?.startsWith("!") ? "all" : names[0] ? "" : "secure"));
  for (const name of names) {
    const places = protocolNames.get(name.replace(/^!/, ""));
    if (!places) {
      throw new ConfigError(
        placeOf(key),
        `${printable(name, 40)} is not one of ${[...protocolNames.keys()].join(", ")}`,
      );
    }
    for (const place of places) allowed[name.startsWith("!") ? "delete" : "add"](place);
  }
  const chosen = versions.filter((_, place) => allowed.has(place));
  if (chosen.length === 0) throw new ConfigError(placeOf(key), `${key} leaves no version`);
  const secureOptions = versions.reduce(
    (bits, [, off], place) => (allowed.has(place) ? bits : bits | off),
    noResumption,
  );
  return { minVersion: chosen[0]?.[0], maxVersion: chosen.at(-1)?.[0], secureOptions };
}

/** Node takes the suites of TLS 1.3 and the older ciphers in one list. Its default stands in for the system's. */
function ciphersOf(side: Side, settings: Settings, placeOf: PlaceOf): string | undefined {
  const key = `${side}_tls13_ciphers` as const;
  const written = settings[`${side}_tls_ciphers`];
  const older = /^(|default|secure|fast|normal)$/i.test(written)
    ? undefined
    : written.replace(/^all$/i, "ALL");
  if (settings[key] === "") return older;
  const suites = settings[key].split(/[:,\s]+/);
  const unknown = suites.find(
    (suite) => !suite.startsWith("TLS_") || !getCiphers().includes(suite.toLowerCase()),
  );
  if (unknown !== undefined)
    throw new ConfigError(placeOf(key), `${printable(unknown, 60)} is not a cipher of TLS 1.3`);
  return [
    ...suites,
    ...(older ?? DEFAULT_CIPHERS).split(":").filter((name) => !name.startsWith("TLS_")),
  ].join(":");
}
