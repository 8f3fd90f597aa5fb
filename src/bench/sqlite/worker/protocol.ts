// What the runner and a worker say to each other: one line of JSON at a time, on the worker's stdin and stdout.
//
//   runner → Plan       worker → {}        the database is open
//   runner → Release    worker → {}        its last write has ended
//   runner → {}         worker → Tally     sent only when every worker is done
//   runner → {}         worker → {}        it has closed the database; another Plan may follow
//
// A worker that fails says why on stderr and exits. One that reads the end of its input exits.
// Times are milliseconds since the Unix epoch, the one clock that all languages share.
// python/bench/ is the other implementation of the worker's side.
import type { ContenderName } from "../contenders.js";
import type { LongWait } from "../results/tail.js";

/** One commit. */
export type Write =
  /** A claim returns the id of a job. */
  | { kind: "run" | "claim"; sql: string; params: (string | number)[] }
  /** One transaction. Each statement binds the job last claimed, and must change exactly one row. */
  | { kind: "batch"; statements: string[] };

export interface Plan {
  contender: ContenderName;
  file: string;
  synchronous: "full" | "normal";
  /** Connect for each write, and close after it. */
  reconnect: boolean;
  /** The worker goes round and round these. */
  cycle: Write[];
  writes: number;
  /** How many writes may be under way at once. */
  inFlight: number;
  /** The pause before each write. Empty for none. */
  pausesMs: number[];
  /** Waits longer than this go into `longWaits`. */
  longWaitMs: number;
}

export interface Release {
  startAt: number;
  /** No write or retry begins after this. */
  stopAt: number;
}

export interface Tally {
  acknowledged: number;
  /** Of those, how many were acknowledged after `stopAt`. */
  late: number;
  /** The sum of `changes` over the acknowledged writes. */
  changes: number;
  /** Failed writes, by error code, with the first message of each. */
  errors: Record<string, { count: number; message: string }>;
  /** When its last write ended. */
  endedAt: number;
  /** Base64 of one native-endian double for each write begun, whatever became of it. */
  latenciesMs: string;
  /** Each is watched only until `stopAt`, after which the load falls away. */
  longWaits: LongWait[];
}
