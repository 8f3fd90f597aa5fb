/** A cursor or a COPY goes at its reader's pace, so silence under one may be the reader's and not the server's. */
import type { Socket } from "node:net";

/** What pg-cursor, pg-query-stream and pg-copy-streams show of their progress. */
export interface PacedQuery {
  readonly text?: unknown;
  readonly state?: unknown;
  readonly cursor?: { readonly state?: unknown };
  readonly writableEnded?: boolean;
}

/** False for a kind of query that is not known, which is then never cut for its own silence. */
export function waitsForServer(query: PacedQuery, socket: Socket): boolean {
  const { state } = query.cursor ?? query;
  if (typeof state === "string") return ["submitted", "busy", "done", "error"].includes(state);
  if (typeof query.text !== "string" || !/^\s*copy\b/i.test(query.text)) return false;
  if (query.writableEnded === undefined) return socket.readableLength === 0;
  // pg-copy-streams keeps what is written to it until the server has said that the copy may start.
  const backedUp = socket.writableLength > 0 || Boolean(Reflect.get(query, "writableLength"));
  return query.writableEnded || backedUp;
}
