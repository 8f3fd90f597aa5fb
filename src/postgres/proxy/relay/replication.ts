/**
 * A replication connection. It has a server connection of its own, outside every pool and quota, and its messages pass
 * unread in both directions, no faster than the other end takes them.
 */
import { pause } from "../../../core/alarm.js";
import { messageOf } from "../../../core/errors.js";
import { passesOf } from "../../hosts.js";
import { firstSuiting } from "../../wire/choose-host.js";
import { Hangup } from "../../wire/conversation.js";
import type { Credentials } from "../../wire/credentials.js";
import { sendCancel } from "../../wire/dial.js";
import type { Link, Peer } from "../../wire/link.js";
import { fatal, fromUtf8 } from "../../wire/messages.js";
import { asProtocolError, type ProtocolError } from "../../wire/protocol-error.js";
import type { Pool } from "../pool/pool.js";
import { connect, type Opened, failureKindOf } from "../servers/connect.js";
import type { ClientInfo } from "./client-info.js";

const resumeCheckMs = 100;

/**
 * Logs in to the pool's server with the client's own settings. The order of the hosts is fixed, since pg_basebackup opens two
 * connections, and both must reach the same one.
 */
export async function openReplication(
  pool: Pool,
  { replication, link }: ClientInfo,
  credentials: Credentials,
  settings: ReadonlyMap<string, string> = new Map(),
): Promise<Opened> {
  while (pool.isPaused && !link.closed) await pause(resumeCheckMs);
  if (link.closed) throw new Hangup();
  const { parameters: own, entry } = pool.database;
  const { servers, writer } = pool.opener.route.list;
  const asked = Object.fromEntries([...settings].map(([name, value]) => [fromUtf8(name), fromUtf8(value)]));
  // The client's settings must not stand in for the names that its login was checked under.
  const parameters = {
    ...own,
    ...asked,
    options: [own.options, asked.options].filter(Boolean).join(" ") || undefined,
    user: credentials.user,
    database: own.database,
    replication: replication === "logical" ? "database" : "true",
  };
  const target = entry.target_session_attrs;
  return firstSuiting(
    [...new Set([...(writer ? [writer] : []), ...servers])],
    target ? passesOf(target) : servers.length > 1 ? ["primary", "any"] : ["any"],
    (server) => connect({ server, credentials, parameters }, pool.context.config),
    (error) => failureKindOf(asProtocolError(error)) === "down",
  );
}

export class Replication {
  readonly info: ClientInfo;
  readonly pool: Pool;
  readonly server: Opened;
  /** The pool's, when it began. */
  readonly generation: number;
  #onEnd: ((reason: string) => void) | undefined;

  /** Nothing passes until each link is resumed. `onEnd` is called once. */
  constructor(info: ClientInfo, pool: Pool, server: Opened, onEnd: (reason: string) => void) {
    this.info = info;
    this.pool = pool;
    this.server = server;
    this.generation = pool.generation;
    this.#onEnd = onEnd;
    info.link.pair(server.link);
    info.link.handTo(this.#passingTo(server.link, "the client"));
    server.link.handTo(this.#passingTo(info.link, "the server"));
  }

  /** Never rejects. */
  async cancel(): Promise<void> {
    const { address, greeting } = this.server;
    await sendCancel(address, greeting.cancelKey, this.pool.waitLimits.cancelMs).catch(() => undefined);
  }

  refuse(error: ProtocolError): void {
    // In the middle of a message, an error would be taken for its data.
    if (this.server.link.framer.missing === 0) this.info.link.send(fatal(error));
    this.#end(error.message);
  }

  #passingTo(other: Link, who: string): Peer {
    return {
      headBytes: () => 0,
      onMessage(_type, bytes, start, end) {
        other.send(bytes, start, end);
        return true;
      },
      onMoreBytes(bytes, start, end) {
        other.send(bytes, start, end);
      },
      onClose: (error) => {
        this.#end(`${who} closed the connection${error ? `: ${error.message}` : ""}`);
      },
      onFault: (error) => {
        this.#end(`${who} broke the protocol: ${messageOf(error)}`);
      },
    };
  }

  #end(reason: string): void {
    const onEnd = this.#onEnd;
    if (!onEnd) return;
    this.#onEnd = undefined;
    this.info.link.unpair();
    this.info.link.hangUp();
    this.server.link.hangUp();
    onEnd(reason);
  }
}
