/** A cursor or a COPY goes at its reader's pace, so silence under one may be the reader's and not the server's. */
import type { Socket } from "node:net";
import type { Wire } from "./driver.js";

interface Cursor {
  readonly state?: unknown;
  /** The callback of the read that is under way. */
  _cb?: ((error: Error) => void) | null;
}

/** What pg-cursor, pg-query-stream and pg-copy-streams show of their progress. */
export interface PacedQuery extends Cursor {
  readonly text?: unknown;
  readonly cursor?: Cursor;
  readonly writableEnded?: boolean;
  readonly writableLength?: number;
}

/** False for a kind of query that is not known, which is then never cut for its own silence. */
export function waitsForServer(query: PacedQuery, socket: Socket): boolean {
  const { state, _cb: reading } = query.cursor ?? query;
  if (typeof state === "string") return Boolean(reading) || ["submitted", "done", "error"].includes(state);
  if (typeof query.text !== "string" || !/^\s*copy\b/i.test(query.text)) return false;
  if (query.writableEnded === undefined) return true;
  // pg-copy-streams keeps what is written to it until the server has said that the copy may start.
  const backedUp = socket.writableLength > 0 || Boolean(query.writableLength);
  return query.writableEnded || backedUp;
}

/** pg-cursor waits for ReadyForQuery in its last read and in `close`, even on a socket that has closed. */
export function releaseReader(query: PacedQuery, wire: Wire, error: Error): void {
  const cursor = query.cursor ?? query;
  const reading = cursor.state === "done" && cursor._cb;
  if (reading) {
    cursor._cb = null;
    reading(error);
  }
  // The first listener is the client's own.
  for (const closing of wire.listeners("readyForQuery").slice(1)) process.nextTick(closing);
  wire.on("newListener", (event, closing: () => void) => {
    if (event === "readyForQuery") process.nextTick(closing);
  });
}
