/** What the engine and the scheduler tell each other about a job: requests that end in at most one commit. */
import type { Outcome } from "../../core/errors.js";
import { toFailure } from "../transport/failures.js";
import { encodeFrame, type Frame, Type } from "../transport/frames.js";

/** A job's answers are for its first requests, in order. The rest left no trace, and wait again. */
export interface Ending {
  /** The write lock is held outside the gate. */
  busy?: true;
  /** The requests from the first index up to the second may each run only alone. */
  alone?: [from: number, to: number];
  /** The file is no longer the one that was opened. */
  moved?: true;
  /** A statement of the request at this index was stopped. Nothing of the job was committed, unless it is a script. */
  stopped?: number;
}

export interface JobResult extends Ending {
  inTransaction: boolean;
  /** The identity of the open file, or null if it is closed. */
  fileId: string | null;
}

export interface Work extends Ending {
  answers: Buffer[];
}

export type Report = JobResult & Work;

/** Ends a whole job. */
export class Stopped extends Error {}

/** Lets another thread see how far a job is, and stop it. */
export interface Progress {
  /** Asks to take on the job's next request. The first is always allowed. */
  admit(): boolean;
  /** Runs one statement, and throws `Stopped` if it was told to stop meanwhile. */
  watch<T>(statement: () => T): T;
}

export const unwatched: Progress = {
  admit: () => true,
  watch: (statement) => statement(),
};

export function answer(request: Frame, type: number, json: string, flags = 0): Buffer {
  return encodeFrame({ type, flags, id: request.id, wait: 0, run: 0 }, json);
}

export function done(request: Frame, json = ""): Buffer {
  return answer(request, Type.done, json);
}

/** `Stopped` is nobody's answer, and is thrown on. */
export function failed(request: Frame, error: unknown, outcome: Outcome, file: string, flags = 0): Buffer {
  if (error instanceof Stopped) throw error;
  return answer(request, Type.failed, JSON.stringify(toFailure(error, outcome, file)), flags);
}
