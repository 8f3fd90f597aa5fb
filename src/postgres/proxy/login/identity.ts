/** The logins in which the kernel or a certificate says who the client is, and no password is asked. */
import { TLSSocket } from "node:tls";
import { printable } from "../../../core/text.js";
import { peerName } from "../../wire/peer.js";
import type { Config } from "../config/config.js";
import type { Check } from "../config/hba.js";
import { mayBe } from "../config/ident.js";
import type { ClientInfo } from "../relay/client-info.js";
import { certificateFault } from "./encryption.js";

/** Why the client is not the user that it names, for the log. Undefined if it is. */
export function identityFault({ method, map }: Check, info: ClientInfo, config: Config): string | undefined {
  const identities = method === "peer" ? systemUser(info) : certified(info, config);
  if (typeof identities === "string") return identities;
  if (identities.some((identity) => mayBe(map, identity, info.user))) return undefined;
  return `it is ${printable(identities.join(", "), 200) || "nameless"}, which ${map ? "the map does not allow" : "is another name"}`;
}

function systemUser({ address, link }: ClientInfo): string[] | string {
  if (address !== undefined) return "peer needs a Unix socket";
  return [peerName(link, "peer")].filter((name) => name !== undefined);
}

/** The common name and the DNS names, as PgBouncer takes them. A wildcard stands only for itself. */
function certified({ link: { socket } }: ClientInfo, { settings }: Config): string[] | string {
  if (!(socket instanceof TLSSocket)) return "cert needs TLS";
  // Without it, any certificate from a public authority would let a client in.
  if (settings.client_tls_ca_file === "") return "cert needs client_tls_ca_file";
  const fault = certificateFault(socket);
  if (fault !== undefined) return fault;
  const { subject, subjectaltname = "" } = socket.getPeerCertificate() as {
    subject?: { CN?: string | string[] };
    subjectaltname?: string;
  };
  // Node quotes a name that has a comma in it, and escapes the comma.
  const dnsNames = subjectaltname.split(", ").flatMap((name) => /^DNS:([^"]+)$/.exec(name)?.[1] ?? []);
  return [...[subject?.CN ?? []].flat().slice(0, 1), ...dnsNames];
}
