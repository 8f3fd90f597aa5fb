/** Logs in to one server, and tells what a failure means. */
import { once } from "node:events";
import { codeOf, messageOf } from "../../../core/errors.js";
import type { Role } from "../../hosts.js";
import type { Conversation } from "../../wire/conversation.js";
import type { Credentials } from "../../wire/credentials.js";
import { type Address, dial } from "../../wire/dial.js";
import { ServerError } from "../../wire/fields.js";
import type { Link } from "../../wire/link.js";
import { type Greeting, logIn, roleOf } from "../../wire/log-in.js";
import { terminate } from "../../wire/messages.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import type { Config } from "../config/config.js";
import { type Server, Unavailable } from "./server.js";

/** Where a connection goes, and as whom. */
export interface Origin {
  readonly server: Server;
  readonly credentials: Credentials;
  readonly parameters: Readonly<Record<string, string | undefined>>;
}

export interface Opened {
  readonly origin: Origin;
  readonly link: Link;
  readonly address: Address;
  readonly greeting: Greeting;
  readonly role: Role;
}

/** "full" and "down" may pass. */
export function failureKindOf(error: ProtocolError): "full" | "down" | "refused" {
  if (error.code === "53300") return "full";
  return error instanceof Unavailable || error.code.startsWith("57P0") ? "down" : "refused";
}

/** `stop` gives up, with its reason. The server's death does so too. */
export async function connect(origin: Origin, config: Config, stop = new AbortController()): Promise<Opened> {
  const { server } = origin;
  if (server.isDead && server.outage) throw server.outage;
  const limitMs = config.settings.server_connect_timeout * 1000;
  const { host, port } = server;
  server.dials.add(stop);
  try {
    const opened = await dial(
      { host, port, security: config.serverSecurity },
      limitMs,
      (conversation, address) => greet(conversation, origin, address, config),
      stop.signal,
    );
    server.noteAnswer();
    return opened;
  } catch (error) {
    if (error instanceof ServerError) server.noteAnswer();
    if (error instanceof ProtocolError) throw error;
    // These are the codes of the system. Any other comes from TLS, and waiting will not cure it.
    if (/^E[A-Z]+$|^EAI_AGAIN$/.test(codeOf(error))) throw server.noteFailure(error);
    throw new ProtocolError(
      `cannot connect to ${server.label}: ${messageOf(error) || codeOf(error)}`,
      "08001",
    );
  } finally {
    server.dials.delete(stop);
  }
}

/** Resolves when the server has let go of a connection that never became a backend. */
export async function disconnect(link: Link): Promise<void> {
  if (link.closed) return;
  link.hangUp(terminate);
  await once(link.socket, "close").catch(() => undefined);
}

async function greet(
  conversation: Conversation,
  origin: Origin,
  address: Address,
  config: Config,
): Promise<Opened> {
  const { tcp_keepalive, tcp_keepidle, server_dead_timeout } = config.settings;
  const greeting = await logIn(conversation, origin.credentials, origin.parameters, address.security);
  const role = await roleOf(conversation, greeting);
  const { link } = conversation;
  // The system's own default is two hours.
  link.socket.setKeepAlive(tcp_keepalive, (tcp_keepidle || Math.ceil(server_dead_timeout / 2)) * 1000);
  // A name may stand for several servers, and a request to cancel must reach this one.
  return { origin, link, greeting, role, address: { ...address, ip: link.socket.remoteAddress } };
}
