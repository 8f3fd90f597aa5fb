/** The client's side of a connection to a server: the socket, the choice of TLS, and requests to cancel. */
import { maxTimerMs } from "../../core/alarm.js";
import { codeOf } from "../../core/errors.js";
import { duration } from "../../core/text.js";
import { Conversation } from "./conversation.js";
import { ServerError } from "./fields.js";
import { opening } from "./messages.js";
import type { Security } from "./security.js";
import { checkPeer, isTlsFailure, startTls } from "./trust.js";
import { Opening } from "./types.js";

export interface Address {
  /** A name, an IP address, or the folder of a Unix socket. */
  readonly host: string;
  readonly port: number;
  /** Where to connect, if not to whatever `host` resolves to now. */
  readonly ip?: string | undefined;
  readonly security?: Security | undefined;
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

/** It is given the address with the choice of TLS that was made, for a request to cancel to go the same way. */
type Exchange<T> = (conversation: Conversation, address: Address) => Promise<T>;

/**
 * Connects and runs `talk`, until `signal`. The socket stays open only if all goes well. Where the address leaves a choice
 * of TLS and one way is refused, the other is tried. Each has `limitMs`.
 */
export async function dial<T>(
  address: Address,
  limitMs: number,
  talk: Exchange<T>,
  signal?: AbortSignal,
): Promise<T> {
  let wasOffered = false;
  const first = (conversation: Conversation): Promise<T> => {
    wasOffered = "encrypted" in conversation.link.socket;
    return talk(conversation, address);
  };
  return attempt(address, limitMs, first, signal).catch((error: unknown) => {
    const { security } = address;
    const hasNoRule = error instanceof ServerError && error.code === "28000";
    const triesTls = security?.mode === "allow" && error instanceof ServerError;
    const triesPlain =
      security?.mode === "prefer" && security.fallsBack && (isTlsFailure(error) || (wasOffered && hasNoRule));
    if (!(triesTls || triesPlain) || isSocketFolder(address.host)) throw error;
    const other: Address = { ...address, security: { ...security, mode: triesTls ? "require" : "disable" } };
    return attempt(other, limitMs, talk, signal).catch((second: unknown) => {
      // That this way is closed too says less than why the first failed.
      throw /^(08001|28000)$/.test(codeOf(second)) ? error : second;
    });
  });
}

async function attempt<T>(
  address: Address,
  limitMs: number,
  talk: Exchange<T>,
  signal?: AbortSignal,
): Promise<T> {
  signal?.throwIfAborted();
  limitMs = Math.min(limitMs || longestWaitMs, maxTimerMs);
  const { host, port, ip, security } = address;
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
    if (local) checkPeer(conversation.link, security?.peer);
    else if (security?.mode === "prefer" || security?.mode === "require")
      await startTls(conversation, host, security);
    return await talk(conversation, address);
  } catch (error) {
    conversation.link.destroy();
    throw error;
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", stop);
  }
}

/** Resolves when a server is there. It logs nobody in, and the server logs no error for it. */
export async function probe(
  { host, port, ip, security }: Address,
  limitMs: number,
  signal?: AbortSignal,
): Promise<void> {
  const talk = async (conversation: Conversation): Promise<void> => {
    const { link } = conversation;
    // Nothing is sent under TLS, so it does not matter who answers. The server would log a handshake left half done.
    const tls = { rejectUnauthorized: false };
    const { direct, names } = security ?? {};
    await startTls(conversation, host, {
      mode: "prefer",
      tls,
      direct: direct && !isSocketFolder(host),
      names,
    }).catch((error: unknown) => {
      if (link.bytesRead === 0 && /^E[A-Z]+$/.test(codeOf(error))) throw error;
    });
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
