/** How a pool puts a question to a server on which a connection has gone silent. */
import { onAbort } from "../../core/abort-watch.js";
import { codeOf } from "../../core/errors.js";
import { terminated } from "../../pool/failures.js";
import type { TextRow } from "../backend-check.js";
import type { Answer } from "../liveness.js";
import type { PostgresConnection } from "./connection.js";
import type { PostgresDialer } from "./dialer.js";
import { firstRow, newConnection } from "./login.js";
import { askForAnyByte, streamTo } from "./side-channel.js";

export interface CheckerOptions {
  /** Asks on one of the pool's connections to `server`. Undefined if none was free, or it gave no answer. */
  askOnSpare(server: string, sql: string): Promise<TextRow | "alive" | undefined>;
  readonly dialer: PostgresDialer;
}

/** It logs in, beyond `max`, only if the pool has no connection to spare. */
export async function ask(
  ways: CheckerOptions,
  beside: PostgresConnection,
  sql: string | undefined,
  signal: AbortSignal,
): Promise<Answer> {
  try {
    if (sql === undefined) {
      const { heard, error } = await askForAnyByte(beside, beside.identity !== undefined, signal);
      return heard ? "alive" : withoutAByte(beside, error, signal);
    }
    return (await ways.askOnSpare(beside.server, sql)) ?? (await askOnNew(ways.dialer, beside, sql, signal));
  } catch {
    // The application's own `stream` or `Client` threw, which says nothing of the server.
    return "alive";
  }
}

async function askOnNew(
  dialer: PostgresDialer,
  beside: PostgresConnection,
  sql: string,
  signal: AbortSignal,
): Promise<Answer> {
  const config = (await dialer.destination(signal)).at(beside.host);
  if (signal.aborted) return "alive";
  const connection = newConnection({ ...config, password: config.password, stream: streamTo(beside) }, 0);
  const unwatch = onAbort(signal, () => {
    connection.cut(terminated());
  });
  try {
    await connection.connect();
    return await firstRow(connection, sql);
  } catch (error) {
    return connection.heard ? "alive" : withoutAByte(beside, error, signal);
  } finally {
    connection.close();
    await connection.closed;
    unwatch();
  }
}

function withoutAByte(beside: PostgresConnection, error: unknown, signal: AbortSignal): Answer {
  const code = codeOf(error);
  if (signal.aborted) return "silent";
  if (/^E((HOST|NET)(UNREACH|DOWN)|TIMEDOUT)$/.test(code)) return "unreachable";
  // A tunnel or a balancer that drains stops listening, and serves its connections to the end. Had it died, TCP would
  // say so. Only a pool with other hosts to go to gains by not waiting.
  if (code === "ECONNREFUSED" && !beside.host) return "alive";
  // Any other, such as EMFILE, is this process's own trouble.
  return /^(|ECONNREFUSED|ECONNRESET|EPIPE)$/.test(code) ? "refused" : "alive";
}
