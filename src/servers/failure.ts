import { within } from "../core/deadline.js";
import { codeOf, FairgateError, messageOf } from "../core/errors.js";
import { duration, printable } from "../core/text.js";
import type { Address } from "./address.js";

/** The server has no connection to spare. To a diagnosis that is a result, so it can be told apart. */
export class ServerFull extends FairgateError {
  /** The server's own words, safe to print. */
  readonly reason: string;

  constructor(address: Address, reason: string) {
    super("FAIRGATE_CONFIG", `Cannot connect to ${address.label}: it is full (${reason}).`);
    this.reason = reason;
  }
}

const networkCauses: Record<string, string> = {
  ECONNREFUSED: "the connection was refused. Check the host and port, and that the server is running",
  ENOTFOUND: "no host has that name",
  EAI_AGAIN: "the host's name could not be looked up",
  EHOSTUNREACH: "there is no route to the host",
  ENETUNREACH: "there is no route to the host",
};

/** What a driver threw, as one line with no password. The error itself is dropped, since it may hold the URL. */
export function reasonOf(address: Address, error: unknown): string {
  // A name with several addresses fails with one error for each, and no message of its own.
  const first: unknown = error instanceof AggregateError ? error.errors[0] : error;
  const message = messageOf(first);
  const code = Object.keys(networkCauses).find((name) => codeOf(first) === name || message.includes(name));
  if (code) return `${networkCauses[code] ?? ""} (${code})`;
  // Only where a URL has it: blanking the password "postgres" out of `user "postgres"` would give it away.
  const safe = address.secrets.reduce(
    (text, secret) => text.replaceAll(`:${secret}@`, ":***@").replaceAll(`=${secret}`, "=***"),
    message,
  );
  return printable(safe, 400).replace(/\.$/, "");
}

export function cannotConnect(address: Address, reason: string): FairgateError {
  return new FairgateError("FAIRGATE_CONFIG", `Cannot connect to ${address.label}: ${reason}.`);
}

export function cannotRead(address: Address, error: unknown): FairgateError {
  if (error instanceof FairgateError) return error;
  return new FairgateError("FAIRGATE_CONFIG", `Cannot read ${address.label}: ${reasonOf(address, error)}.`);
}

/** Gives up on `work` after `timeoutMs`, and calls `abandon`, which must free its socket. */
export async function answerWithin<T>(
  address: Address,
  timeoutMs: number,
  work: Promise<T>,
  abandon: () => void,
): Promise<T> {
  return within(work, timeoutMs, () => {
    // The error that this causes must not overtake ours.
    setImmediate(abandon);
    throw new FairgateError(
      "FAIRGATE_CONFIG",
      `${address.label} did not answer within ${duration(timeoutMs)}.`,
    );
  });
}

/** Undefined if the server refuses the request. A timeout is still an error. */
export function ifAllowed<Reply>(request: Promise<Reply>): Promise<Reply | undefined> {
  return request.catch((error: unknown) => {
    if (error instanceof FairgateError) throw error;
    return undefined;
  });
}
