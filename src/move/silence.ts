/**
 * An index on a large table can take hours, so no statement of a move has a time limit. When its connection has been
 * quiet for a while, a second login asks the server whether it is still at work.
 */
import type { Duplex } from "node:stream";
import { duration } from "../core/text.js";
import type { SqlSession } from "../servers/session.js";

export interface SilenceLimits {
  /** How long the connection may be quiet before the server is asked, and between questions. */
  readonly quietMs: number;
  /** For a login, and for each question. */
  readonly answerMs: number;
}

export const silenceLimits: SilenceLimits = { quietMs: 10_000, answerMs: 10_000 };

export interface Inquiry {
  /** Changes whenever a byte comes or goes on the move's connection. */
  readonly traffic: () => number;
  readonly connect: () => Promise<SqlSession>;
  /** False only if the move's session is known to be gone, or to be waiting for its client. */
  isWorking(other: SqlSession): Promise<boolean>;
  /** Ends the move's session, so that it does not keep the next move out. */
  end(other: SqlSession): Promise<unknown>;
}

/** One bad sign could be an answer that is still on its way. */
const signsNeeded = 2;

/** Destroys `socket` with an error if the server is lost. It watches until the socket closes. */
export function watchForSilence(socket: Duplex, inquiry: Inquiry, limits: SilenceLimits): void {
  const { traffic } = inquiry;
  let seen = traffic();
  let since = performance.now();
  let signs = 0;

  async function isLost(): Promise<boolean> {
    const start = performance.now();
    const other = await inquiry.connect().catch(() => undefined);
    // A server that refuses the login is alive.
    if (!other) return count(performance.now() - start > 0.9 * limits.answerMs);
    try {
      // A pooler with no connection to spare may leave the question unanswered.
      if (!count(!(await inquiry.isWorking(other).catch(() => true)))) return false;
      await inquiry.end(other).catch(() => undefined);
      return true;
    } finally {
      await other.close();
    }
  }

  function count(isBad: boolean): boolean {
    signs = isBad && traffic() === seen ? signs + 1 : 0;
    return signs >= signsNeeded;
  }

  async function check(): Promise<void> {
    if (socket.destroyed) return;
    if (traffic() !== seen) [seen, since, signs] = [traffic(), performance.now(), 0];
    else if (await isLost())
      socket.destroy(
        new Error(`the connection was lost: nothing came for ${duration(performance.now() - since)}`),
      );
    timer.refresh();
  }

  const timer = setTimeout(() => void check(), limits.quietMs).unref();
}
