import { codeOf, FairgateError, type Outcome } from "../../core/errors.js";
import { toError } from "../transport/failures.js";
import { type Header, Type } from "../transport/frames.js";

/** A request, from the moment it is made until its answer. */
export interface Call extends Header {
  readonly json: string;
  deadline: number;
  readonly signal: AbortSignal | undefined;
  readonly decode: (body: never) => unknown;
  readonly resolve: (value: unknown) => void;
  /** Its number on the current link, or 0 while it waits for a link. */
  sequence: number;
  unwatch: (() => void) | undefined;
  /** Until when its receipt makes it safe to send again, on the clock that receipts are pruned by. */
  readonly resendUntil: number;
  /** It may have been stored by a broker that was lost. Only its receipt can tell. */
  inDoubt: boolean;
}

/** A transaction that the scheduler has granted. Its steps reuse the id of its `begin`. */
export interface OpenTransaction {
  readonly id: number;
  /** Why it is over, once it is. */
  ended: Error | "finished" | undefined;
  /** Called if it is rolled back between steps, when there is no call to bring the news. */
  onLost?: (why: Error) => void;
}

export function isStep({ type }: Header): boolean {
  return type === Type.step || type === Type.control;
}

/**
 * Rejects a call so that the error's stack shows the code that awaits it. V8 finds that code when the
 * stack is taken in a promise that the call's own follows, so a call that succeeds pays nothing for it.
 */
export function fail(call: Pick<Call, "resolve">, error: Error): void {
  const later = Promise.resolve().then(() => undefined);
  call.resolve(
    later.then(() => {
      Error.captureStackTrace(error);
      throw error;
    }),
  );
}

/** A copy, since one error may fail many calls, of which only some were ever sent. */
export function withUnknownOutcome(error: Error): Error {
  const { name, message } = error;
  return Object.assign(
    toError({ name, code: codeOf(error), message, outcome: "unknown" }),
    error.cause === undefined ? {} : { cause: error.cause },
  );
}

export function connectionLost(file: string, outcome: Outcome): FairgateError {
  const advice =
    outcome === "unknown"
      ? "before it answered, so the write may or may not be stored. Check before you repeat it"
      : "during the transaction, which was rolled back. Run it again";
  return new FairgateError("FAIRGATE_CONNECTION_LOST", `The broker of ${file} was lost ${advice}.`, outcome);
}
