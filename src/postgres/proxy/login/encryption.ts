/** The server's side of TLS, which a client either asks for in the clear or begins at once. */
import { TLSSocket } from "node:tls";
import { type Conversation, Hangup } from "../../wire/conversation.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import { alpnProtocol } from "../../wire/security.js";
import { Request } from "../../wire/types.js";
import type { Config } from "../config/config.js";
import type { ClientInfo } from "../relay/client-info.js";

/** The first byte of a TLS handshake. As the start of a startup message's length, it would be far too much. */
const handshakeRecord = 0x16;

export function offersTls({ clientTls }: Config, { address }: ClientInfo): boolean {
  return clientTls !== undefined && address !== undefined;
}

/** Waits for a connection's first bytes. If they begin a handshake, it is finished. */
export async function acceptDirectTls(
  conversation: Conversation,
  info: ClientInfo,
  config: Config,
): Promise<void> {
  const { link } = conversation;
  const secured = await conversation.until<TLSSocket | undefined>((resolve) => {
    link.onBytes = (bytes, length) => {
      link.onBytes = undefined;
      // pg says goodbye before its hello if `end` follows `connect` at once.
      if (bytes[0] === Request.terminate) throw new Hangup();
      if (bytes[0] !== handshakeRecord) link.framer.push(bytes, 0, length);
      else if (!offersTls(config, info))
        throw new Error("it began direct TLS, but client_tls_sslmode is disable");
      resolve(
        bytes[0] === handshakeRecord ? begin(conversation, config, bytes.subarray(0, length)) : undefined,
      );
    };
  });
  if (!secured) return;
  await finish(conversation, secured, config);
  // Or a client of another protocol could be turned on this one.
  if (secured.alpnProtocol !== alpnProtocol) throw new Error("it began direct TLS without ALPN");
}

export function acceptTls(conversation: Conversation, config: Config): Promise<void> {
  return finish(conversation, begin(conversation, config), config);
}

/** `read` is what has already been taken from the socket. */
function begin({ link }: Conversation, { clientTls, settings, hba }: Config, read?: Buffer): TLSSocket {
  const requestCert =
    settings.client_tls_sslmode.startsWith("verify") ||
    settings.auth_type === "cert" ||
    (settings.client_tls_ca_file !== "" && hba.some(({ method }) => method === "cert"));
  const options = { isServer: true, secureContext: clientTls, requestCert, ALPNProtocols: [alpnProtocol] };
  return link.startTls((socket) => {
    if (read) socket.unshift(Buffer.from(read));
    return new TLSSocket(socket, options);
  });
}

async function finish(conversation: Conversation, secured: TLSSocket, { settings }: Config): Promise<void> {
  await conversation.until((resolve) => secured.once("secure", resolve));
  const fault = settings.client_tls_sslmode.startsWith("verify") ? certificateFault(secured) : undefined;
  if (fault !== undefined)
    throw new ProtocolError(`a valid client certificate is required: ${fault}`, "28000");
}

/** To have no certificate is a fault too. */
export function certificateFault(secured: TLSSocket): string | undefined {
  // Only a tls.Server checks a client's certificate by itself, and it does so by this call.
  const { ssl } = secured as unknown as { ssl: { verifyError(): Error | null } | null };
  return ssl ? ssl.verifyError()?.message : "the connection was closed";
}
