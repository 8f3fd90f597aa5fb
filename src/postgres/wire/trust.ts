/** How a client makes sure of its server, before it logs in: by TLS, or by who owns the other end of a Unix socket. */
import { isIP } from "node:net";
import type { ConnectionOptions, PeerCertificate } from "node:tls";
import { codeOf } from "../../core/errors.js";
import { printable } from "../../core/text.js";
import { type Conversation, Hangup } from "./conversation.js";
import type { Link } from "./link.js";
import { opening } from "./messages.js";
import { peerName } from "./peer.js";
import { ProtocolError } from "./protocol-error.js";
import { alpnProtocol, type Security } from "./security.js";
import { Opening } from "./types.js";

/** OpenSSL's and Node's codes have underscores. Of the system's, only the resolver's do. */
export function isTlsFailure(error: unknown): boolean {
  return /^(?!EAI_|FAIRGATE_)[A-Z]+_/.test(codeOf(error));
}

/** Under `prefer`, a server that offers no TLS leaves the connection in the clear. */
export async function startTls(conversation: Conversation, host: string, security: Security): Promise<void> {
  const { link } = conversation;
  const { connect } = process.getBuiltinModule("node:tls");
  const handshake = () => link.startTls((socket) => connect({ ...optionsFor(host, security), socket }));
  if (security.direct) {
    const secured = handshake();
    await conversation
      .until((resolve) => secured.once("secureConnect", resolve))
      .catch((error: unknown) => {
        if (codeOf(error) !== "ECONNRESET") throw error;
        throw new Hangup("the server hung up on direct TLS, which needs PostgreSQL 17 with ssl = on");
      });
    if (secured.alpnProtocol === alpnProtocol) return;
    throw new ProtocolError(
      "the server took direct TLS, but did not say by ALPN that it is PostgreSQL",
      "08001",
    );
  }
  link.send(opening(Opening.tls));
  await conversation.until((resolve, reject) => {
    link.onBytes = (bytes, length) => {
      link.onBytes = undefined;
      // Anything behind the one byte came in the clear, from whoever is on the path.
      const answer = length === 1 ? bytes.toString("latin1", 0, 1) : "";
      if (answer === "S") handshake().once("secureConnect", resolve);
      else if (answer !== "N") reject(new Hangup());
      else if (security.mode === "prefer") resolve(undefined);
      else reject(new ProtocolError("the server does not offer TLS", "08001"));
    };
  });
}

function optionsFor(address: string, { tls, names, anyName, noSni, direct }: Security): ConnectionOptions {
  const host = names && Object.hasOwn(names, address) ? (names[address] ?? address) : address;
  return {
    host,
    servername: noSni || isIP(host) ? undefined : host,
    ALPNProtocols: direct ? [alpnProtocol] : undefined,
    checkServerIdentity: anyName ? () => undefined : checkName,
    ...tls,
  };
}

/** libpq, unlike Node, also takes an IP address as the common name. */
function checkName(host: string, certificate: PeerCertificate): Error | undefined {
  const listsAddresses = certificate.subjectaltname?.includes("IP Address:");
  const subject = certificate.subject as { CN?: unknown } | undefined;
  if (isIP(host) && !listsAddresses && subject?.CN === host) return undefined;
  return process.getBuiltinModule("node:tls").checkServerIdentity(host, certificate);
}

export function checkPeer(link: Link, wanted: string | undefined): void {
  if (wanted === undefined) return;
  const name = peerName(link, "requirepeer");
  if (name === wanted) return;
  const found = name === undefined ? "a user with no name" : `"${printable(name)}"`;
  throw new ProtocolError(`requirepeer is "${printable(wanted)}", but ${found} serves the socket`, "08001");
}
