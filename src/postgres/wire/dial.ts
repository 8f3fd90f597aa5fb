/** The client's side of a connection to a server: the socket, TLS, and requests to cancel. */
import { isIP } from "node:net";
import type { ConnectionOptions } from "node:tls";
import { maxTimerMs } from "../../core/alarm.js";
import { duration } from "../../core/text.js";
import { Conversation, Hangup } from "./conversation.js";
import { opening } from "./messages.js";
import { ProtocolError } from "./protocol-error.js";
import { Opening } from "./types.js";

export interface Address {
  /** A name, an IP address, or the folder of a Unix socket. */
  readonly host: string;
  readonly port: number;
  /** Where to connect, if not to whatever `host` resolves to now. */
  readonly ip?: string | undefined;
  readonly tls?: { readonly required: boolean; readonly options: ConnectionOptions } | undefined;
}

const maxReplyBytes = 2 ** 20;
/** Stands in for a time limit of 0: no wait for a server is endless. */
export const longestWaitMs = 300_000;

export function isSocketFolder(host: string): boolean {
  return host.startsWith("/") || host.startsWith("@");
}

export function socketPath(folder: string, port: number): string {
  return `${folder.replace(/^@/, "\0")}/.s.PGSQL.${port}`;
}

/** Connects and runs `talk`, all within `limitMs` and until `signal`. The socket stays open only if all goes well. */
export async function dial<T>(
  address: Address,
  limitMs: number,
  talk: (conversation: Conversation) => Promise<T>,
  signal?: AbortSignal,
): Promise<T> {
  signal?.throwIfAborted();
  limitMs = Math.min(limitMs || longestWaitMs, maxTimerMs);
  const { host, port, ip, tls } = address;
  const local = isSocketFolder(host);
  const target = local ? { path: socketPath(host, port) } : { host: ip ?? host, port };
  const conversation = new Conversation(target, maxReplyBytes);
  const giveUp = (): void => {
    conversation.abort(Object.assign(new Error(`no answer in ${duration(limitMs)}`), { code: "ETIMEDOUT" }));
  };
  const stop = (): void => {
    conversation.abort(signal?.reason);
  };
  const timer = setTimeout(giveUp, limitMs);
  signal?.addEventListener("abort", stop);
  try {
    await conversation.until((resolve) => conversation.link.socket.once("connect", resolve));
    if (tls && !local) await secure(conversation, host, tls);
    return await talk(conversation);
  } catch (error) {
    conversation.link.destroy();
    throw error;
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", stop);
  }
}

async function secure(
  conversation: Conversation,
  host: string,
  tls: NonNullable<Address["tls"]>,
): Promise<void> {
  const { link } = conversation;
  const { connect } = process.getBuiltinModule("node:tls");
  link.send(opening(Opening.tls));
  await conversation.until((resolve, reject) => {
    link.onBytes = (bytes, length) => {
      link.onBytes = undefined;
      // Anything behind the one byte came in the clear, from whoever is on the path.
      const answer = length === 1 ? bytes.toString("latin1", 0, 1) : "";
      if (answer === "S") {
        const options = { host, servername: isIP(host) ? undefined : host, ...tls.options };
        link.startTls((socket) => connect({ ...options, socket })).once("secureConnect", resolve);
      } else if (answer !== "N") reject(new Hangup());
      else if (tls.required) reject(new ProtocolError("the server does not offer TLS", "08001"));
      else resolve(undefined);
    };
  });
}

/** Resolves when a server is there. It logs nobody in, and the server logs no error for it. */
export async function probe(
  { host, port, ip }: Address,
  limitMs: number,
  signal?: AbortSignal,
): Promise<void> {
  const talk = async (conversation: Conversation): Promise<void> => {
    const { link } = conversation;
    // Nothing is sent under TLS, so it does not matter who answers. The server would log a handshake left half done.
    await secure(conversation, host, { required: false, options: { rejectUnauthorized: false } }).catch(
      (error: unknown) => {
        if (link.bytesRead === 0) throw error;
      },
    );
    link.hangUp();
  };
  await dial({ host, port, ip }, limitMs, talk, signal);
}

/** Resolves when the server has hung up, which it does once it has signalled the backend. */
export function sendCancel(address: Address, key: string, limitMs: number): Promise<void> {
  return dial(address, limitMs, async (conversation) => {
    conversation.link.send(opening(Opening.cancel, key));
    await conversation.next().catch((error: unknown) => {
      if (!conversation.link.closed) throw error;
    });
    conversation.link.destroy();
  });
}
