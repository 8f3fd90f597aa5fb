import { hash } from "node:crypto";
import { readFileSync } from "node:fs";
import type { ConnectionOptions } from "node:tls";
import { fileURLToPath } from "node:url";
import { FairgateError } from "../../core/errors.js";
import { printable } from "../../core/text.js";
import { Unavailable } from "../../daemon/runtime-dir.js";
import { reach } from "../../daemon/reach.js";
import { hostLabel } from "../hosts.js";
import { command } from "../proxy/control/console-client.js";
import { dirPort, type Login, proxyDir, sharedDirPrefix } from "../proxy/process/runtime-dirs.js";
import type { Security } from "../wire/security.js";
import { encodeRequest, type ShareAnswer, type ShareRequest } from "./protocol.js";

export interface Destination extends Login {
  readonly security: Security;
  readonly tuning: ShareRequest["tuning"];
}

const startWaitMs = 20_000;

/** Finds or starts the proxy of `destination`, and tells it what to serve. */
export async function join(
  destination: Destination,
  { max, deadPeerTimeoutMs }: Pick<ShareRequest, "max" | "deadPeerTimeoutMs">,
  since: number,
) {
  const { hosts, target, database, tuning } = destination;
  const { host = "", port = 0 } = hosts[0] ?? {};
  const { mode, tls: options } = destination.security;
  const security = { ...destination.security, tls: options && withEnvironment(options) };
  const tls = mode === "require" ? security.tls : undefined;
  try {
    const runtimeDir = proxyDir(sharedDirPrefix(destination) + digestOf(security));
    const address = { host: runtimeDir.folder, port: dirPort };
    const sql = `SHARE ${encodeRequest({ version: 1, host, port, choice: { hosts, target }, tls, security, tuning, max, deadPeerTimeoutMs, since })}`;
    const program = { script: script(), nodeFlags: [], args: [runtimeDir.folder] };
    const answer = await reach(runtimeDir, (limitMs) => command(address, sql, limitMs), startWaitMs, program);
    const { max: holds, replaced = max } = JSON.parse(answer) as ShareAnswer;
    const other = holds === max ? replaced : holds;
    const warning =
      `The shared pools of ${printable(`${hosts.map(hostLabel).join()}/${database}`)} differ: this one has max ${max}, and another ${other}. ` +
      `The newest holds for all, so it is ${holds}.`;
    return { address, warning: other === max ? undefined : warning };
  } catch (error) {
    if (!(error instanceof Unavailable)) throw error;
    throw new FairgateError("FAIRGATE_CONFIG", `The shared pool's proxy cannot start: ${error.message}.`);
  }
}

/** Pools share a proxy only if they ask the same of the server. What asks for nothing is left out, as in the first release. */
function digestOf({
  mode,
  tls,
  channelBinding,
  anyName,
  names,
  noSni,
  direct,
  methods,
  peer,
}: Security): string {
  const more = {
    anyName,
    names,
    noSni,
    direct,
    methods,
    peer,
    channelBinding: channelBinding !== "prefer" && channelBinding,
  };
  const all =
    mode === "require"
      ? tls
      : { ...tls, rejectUnauthorized: tls?.rejectUnauthorized || undefined, none: true };
  // A digest of a passphrase could be guessed at, and the key that it opens already tells two settings apart.
  const named = [
    ...Object.entries(all ?? {}).filter(([name, value]) => name !== "passphrase" && value !== undefined),
    ...Object.entries(more).filter(([, value]) => value),
  ];
  return hash("sha256", JSON.stringify(named.sort(([a], [b]) => (a < b ? -1 : 1)))).slice(0, 16);
}

/** The proxy does not inherit this process's NODE_ variables, and two of them decide whom it trusts. */
function withEnvironment(tls: ConnectionOptions): ConnectionOptions {
  const { NODE_EXTRA_CA_CERTS: extra, NODE_TLS_REJECT_UNAUTHORIZED: rejects } = process.env;
  const rejectUnauthorized = tls.rejectUnauthorized ?? rejects !== "0";
  if (tls.ca !== undefined || !extra || !rejectUnauthorized) return { ...tls, rejectUnauthorized };
  const { rootCertificates } = process.getBuiltinModule("node:tls");
  return { ...tls, rejectUnauthorized, ca: [...rootCertificates, readFileSync(extra, "utf8")] };
}

function script(): string | undefined {
  try {
    return fileURLToPath(new URL("launcher.js", import.meta.url));
  } catch {
    // A CommonJS bundle has no `import.meta`.
    return undefined;
  }
}
