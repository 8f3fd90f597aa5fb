import type { Outcome } from "../../core/errors.js";
import { failure, statementTimedOut } from "../transport/failures.js";
import { bodyOf, Flag, type Frame, Type } from "../transport/frames.js";
import type { WireFailure } from "../transport/messages.js";
import type { Entry } from "./entry.js";
import type { RunnerEnd, JobProgress } from "./runner.js";

/** A job takes on no more requests after this long, and is looked at this often from then on. */
export const lookEveryMs = 25;

/** The work that the runner has: a group of writes, one other request, or one step of a transaction. */
export class Job {
  /** Whose work it is. The runner may yet give the later ones back. */
  readonly entries: Entry[];
  readonly frames: readonly Frame[];
  readonly startedAt: number;
  nextLookAt: number;
  /** The index of the request that was last seen running. */
  running = 0;
  #statement = 0;
  #statementSeenAt = 0;
  #aborted = false;

  constructor(entries: Entry[], frames: readonly Frame[], now: number) {
    this.entries = entries;
    this.frames = frames;
    this.startedAt = now;
    this.nextLookAt = now + lookEveryMs;
  }

  /** Takes in a report of progress. True if its statement should be stopped. */
  mustStop({ reached, statement }: JobProgress, now: number): boolean {
    this.running = reached - 1;
    if (statement !== this.#statement) {
      // Timing from the first report is a little late, and never early.
      this.#statement = statement;
      this.#statementSeenAt = now;
    }
    const frame = this.frames[this.running];
    if (statement === 0 || !frame) return false;
    this.#aborted ||= this.entries[this.running]?.value.unwanted === true;
    return this.#aborted || (frame.run > 0 && now - this.#statementSeenAt >= frame.run);
  }

  /** What to tell the request at `index` when the runner has ended. Undefined if it may wait again. */
  failureFor(index: number, end: RunnerEnd): WireFailure | undefined {
    if (end.how === "failed-to-start") return undefined;
    if (end.how === "stopped") return index === this.running ? this.#whyStopped() : undefined;
    if (end.how === "broken")
      return failure("FAIRGATE_CONFIG", `The broker cannot start its SQL thread: ${end.reason}`);
    const request = this.entries[index]?.value;
    // Its receipt makes another try safe. One is enough: the request itself may be what crashes the runner.
    if (
      request &&
      !request.inDoubt &&
      request.frame.flags & Flag.receipt &&
      request.frame.type !== Type.begin
    ) {
      request.inDoubt = true;
      return undefined;
    }
    return runnerLost(end.reason, mayCommit(this.frames[index]) ? "unknown" : "rolled-back");
  }

  #whyStopped(): WireFailure {
    const frame = this.frames[this.running];
    // A script commits as it goes.
    const outcome = frame?.type === Type.exec ? "unknown" : "rolled-back";
    if (this.#aborted)
      return failure("FAIRGATE_ABORTED", "The statement was stopped by its signal.", outcome);
    return statementTimedOut(frame?.run ?? 0, outcome);
  }
}

export function runnerLost(reason: string, outcome: Outcome): WireFailure {
  const advice =
    outcome === "unknown" ? "Check whether the write is there before you repeat it." : "Nothing was stored.";
  return failure("FAIRGATE_CONNECTION_LOST", `The broker's SQL thread ended (${reason}). ${advice}`, outcome);
}

function mayCommit(frame: Frame | undefined): boolean {
  if (frame?.type !== Type.control) return frame?.type !== Type.begin && frame?.type !== Type.step;
  try {
    return bodyOf(frame) === "commit";
  } catch {
    return false;
  }
}
