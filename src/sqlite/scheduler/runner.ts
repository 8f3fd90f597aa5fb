import type { JobResult } from "../engine/report.js";
import type { Frame } from "../transport/frames.js";
import type { Client } from "./entry.js";

/** What runs jobs, one at a time. It answers through a `RunnerListener`, never during these calls. */
export interface Runner {
  /** `caller` sent the first request. The others share its time zone. */
  run(requests: readonly Frame[], caller: Client | undefined): void;
  /** Asks how far the job is, and closes it to the requests that it has not reached. May go unanswered. */
  pollProgress(): void;
  /** Ends the job if it is still in that statement. */
  stop(statement: number): void;
}

export interface JobProgress {
  /** How many requests have begun. No more will. */
  readonly reached: number;
  /** Identifies the statement that is running, for the last request reached. 0 if none is. */
  readonly statement: number;
}

export type RunnerEnd =
  /** In a statement, by `stop` or its timeout: nothing of the job was committed. */
  | { readonly how: "stopped" }
  /** Before it could read a job. Another try may work. */
  | { readonly how: "failed-to-start" }
  /** It cannot start. */
  | { readonly how: "broken"; readonly reason: string }
  /** At an unknown point. */
  | { readonly how: "crashed"; readonly reason: string };

export interface RunnerListener {
  finished(jobResult: JobResult, answers: readonly Frame[]): void;
  progressed(seen: JobProgress): void;
  ended(end: RunnerEnd): void;
}
