/**
 * Everything that a backend can wait for, and what ends the wait if the server says nothing. `Backend.wait` must give
 * one of these for each state, and each must have an entry here, so a wait without an end does not compile.
 */
import { longestWaitMs } from "../../wire/dial.js";
import type { Settings } from "../config/settings.js";

/**
 * - `work`: it is idle in its pool.
 * - `client`: its client is to speak, or to read.
 * - `statement`: the server owes its client an answer, which may honestly take any time.
 * - `setup`, `question`, `ping`: the server owes the proxy one. `setup` comes before the backend first serves.
 * - `close`, `kill`: the proxy has hung up, and the server has not.
 */
export type Wait = "work" | "client" | "statement" | "setup" | "question" | "ping" | "close" | "kill";

export interface WaitLimits {
  readonly setupMs: number;
  readonly questionMs: number;
  readonly pingMs: number;
  readonly cancelMs: number;
}

/**
 * A limit on the silence, or else who finds out that it is not an honest one:
 * - `ping`: the pool, once the server is in doubt. Before that, a client that takes the backend waits for a statement.
 * - `probe`: `Server`, when the host dies, and TCP keepalive, when only this connection does.
 * - `check`: `Liveness`, by asking the server about this backend.
 */
type End = ((limits: WaitLimits) => number) | "ping" | "probe" | "check";

const ends: Record<Wait, End> = {
  work: "ping",
  client: "probe",
  statement: "check",
  setup: ({ setupMs }) => setupMs,
  question: ({ questionMs }) => questionMs,
  ping: ({ pingMs }) => pingMs,
  close: () => 15_000,
  kill: () => 2000,
};

export function limitOf(wait: Wait, limits: WaitLimits): number {
  const end = ends[wait];
  return typeof end === "string" ? Infinity : end(limits);
}

/** `queryTimeout` is the pool's. The proxy's own questions get a second at least, however short that is. */
export function waitLimitsOf(settings: Settings, queryTimeout: number): WaitLimits {
  const connectMs = settings.server_connect_timeout * 1000 || longestWaitMs;
  const questionMs = Math.max(Math.min(connectMs, queryTimeout * 1000 || Infinity), 1000);
  return {
    setupMs: Math.max(connectMs, 1000),
    questionMs,
    pingMs: Math.min(settings.server_dead_timeout * 300 || Infinity, questionMs),
    cancelMs: settings.cancel_wait_timeout * 1000,
  };
}
