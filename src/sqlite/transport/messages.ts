/** The JSON bodies of the broker protocol. */
import type { Stats } from "../../core/database.js";
import type { Outcome } from "../../core/errors.js";

/** What JSON cannot carry exactly goes as a tag and text: an integer, a real, or a blob in base64. */
export type WireValue = null | string | number | [tag: "i" | "r" | "b", text: string];
export type WireParams = WireValue[] | Record<string, WireValue>;
export type WireStatement = [
  sql: string,
  params: WireParams,
  expectChanges?: number | null,
  seen?: ReadCheck,
];
/** What a read gave in a snapshot: which rows were taken, as a request flag, and their digest. */
export type ReadCheck = [rowsFlag: number, digest: string];
/** Names one write of one handle. The handle has the answers to all its writes below `floor`. */
export type IdempotencyKey = [session: string, number: number, floor: number];
export type KeyedBody = [body: unknown, ...idempotencyKey: IdempotencyKey];
export type WireResult = [
  changes: number,
  lastInsertRowid: WireValue,
  columns?: string[],
  rows?: WireValue[][],
];

/** The body of a `control` frame, in a transaction. */
export type Control = "savepoint" | "release" | "undo" | "commit" | "rollback";

export interface Greeting {
  protocol: number;
  pid: number;
  /** The identity of the file that the broker has open, if any. */
  fileId: string | null;
  /** It was started by `fairgate serve`. */
  supervised: boolean;
  /** Why the broker takes no more clients. It hangs up after saying so. */
  refusal?: string;
}

export interface Hello {
  protocol: number;
  pid: number;
  command: string;
  /** The same on all the connections of one event loop, and on no others. */
  loop?: string;
  /** An `open()` handle: the database stays open while there is one. */
  attach: boolean;
  maxWaiting: number;
  /** The value of TZ, or null if that is not set. */
  timeZone?: string | null;
  /** As `ownLimits` gives them. */
  limits?: number[];
}

export interface WireFailure {
  name: string;
  /** "" for a TypeError. */
  code: string;
  message: string;
  outcome: Outcome;
}

export interface Holder {
  pid: number;
  command: string;
  heldMs: number;
  sql: string;
  /** It took SQLite's lock with no turn, so nothing is known of its SQL, or of when it began. */
  outside?: true;
  /** With `outside`: it has the extension, and was alone when it began. */
  gated?: boolean;
}

export interface BrokerStatus {
  running: boolean;
  pid: number | null;
  clients: number;
  holder: Holder | null;
  stats: Stats | null;
}
