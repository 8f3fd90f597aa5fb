/** A run of failed attempts to connect, and when the next may be made (O3). */
import { backoffMs } from "../../../core/backoff.js";
import type { ProtocolError } from "../../wire/protocol-error.js";
import type { Config } from "../config/config.js";
import { failureKindOf } from "../servers/connect.js";
import { Unavailable } from "../servers/server.js";

export interface Failure {
  /** The latest. */
  readonly error: ProtocolError;
  readonly since: number;
  readonly count: number;
  retryAt: number;
}

const firstRetryMs = 50;
/** A standby may be promoted at any moment, and nothing announces it. */
const longestRetryMs = { down: 250, full: 1000, refused: 1000 };
/** A failure that nobody has looked into for this long says nothing of how long the next has lasted. */
const staleMs = 2000;

/** Adds the attempt that began at `startedAt` to the run. */
export function nextFailure(
  last: Failure | undefined,
  error: ProtocolError,
  startedAt: number,
  time: number,
  { server_login_retry }: Config["settings"],
): Failure {
  const failureKind = failureKindOf(error);
  const goesOn = last && startedAt - last.retryAt < staleMs && failureKindOf(last.error) === failureKind;
  const { since = startedAt, count = 0 } = goesOn ? last : {};
  const pauseMs = backoffMs(
    count,
    firstRetryMs,
    Math.min(longestRetryMs[failureKind], server_login_retry * 1000),
  );
  const known = error instanceof Unavailable ? error.since : since;
  return { error, since: Math.min(since, known), count: count + 1, retryAt: time + pauseMs };
}
