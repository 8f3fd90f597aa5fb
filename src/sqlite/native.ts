/** What the native library does for SQLite. It is both a SQLite extension and a Node addon. */
import { FairgateError, messageOf } from "../core/errors.js";
import { type Library, loadLibrary, type SystemCalls } from "../core/native-library.js";
import { loopName, loopNumber } from "./event-loop.js";

/** A scheduler's place in a file's queue. */
export type Place = { readonly place: unique symbol };

export interface Membership {
  readonly native: Native;
  readonly place: Place;
}

export interface Native {
  /** Sets up the next connection that this thread loads the extension into. Negative options cancel that. */
  expect(timeoutMs: number, options: number, loop: number): void;
  /** Why this thread's last lock was refused, after "+" if it was ready to wait and "-" if not. Or "". */
  explain(): string;
  /** Not 0 if a connection of this thread has the file's turn or lock. */
  holding(file: string): number;
  /** Three lines: JSON, the holder's command, and its SQL. */
  status(file: string): string;

  /** 0 if FAIRGATE_ONLY or FAIRGATE_EXCEPT leaves the file out. It takes a real path. */
  covers(file: string): number;

  /** These four are for `fairgate run`: see native/run. */
  checkProgram(path: string): void;
  checkDescendants(): void;
  beginSummary(): void;
  printSummary(): void;

  /** Makes the queue if there is none. */
  join(file: string): Place;
  /** The place of the connection that this thread has just loaded the extension into. It makes no queue until it must wait. */
  adopt(): Place;
  /** Call this before that connection is closed. */
  leave(place: Place): void;
  ticket(place: Place): number;
  /** Gives up any turn, and waits with the ticket. It gives a `Turn`. */
  take(place: Place, ticket: number): number;
  /** After a `take` that failed, calls `onWake`, which never changes, when it is time for another. 0 if it cannot. */
  sleep(place: Place, onWake: () => void): number;
  /** Gives up a turn that could not be used, and waits on with the same ticket. */
  stepBack(place: Place): void;
  /** While this is 1, an adopted connection's commits do not pass the turn on. */
  keep(place: Place, keeps: 0 | 1): void;
  release(place: Place): void;
  /** Of the first other waiter, or 0. */
  nextTicket(place: Place): number;
  blocksLoop(place: Place, loop: number): number;
  name(place: Place, pid: number, command: string, sql: string, loop: number): void;
  /** A negative `holdMs` counts a timeout. */
  count(place: Place, waitMs: number, holdMs: number): void;

  /** Between these two, an adopted connection is interrupted after `limitMs`, unless that is 0. */
  watch(place: Place, limitMs: number): void;
  unwatch(place: Place): void;
  /** Interrupts every connection of the process that is being watched. */
  stopStatements(): void;
  /** How many frames of an adopted connection's WAL are not yet in the database. */
  unsavedFrames(place: Place): number;
  /** Not 0 if an adopted connection's database, WAL and index all had their names within the last millisecond. */
  hasFilesInPlace(place: Place): number;
  /** Not 0 if that is so and it is not writing. It then refuses to write until the next `take`. */
  lend(place: Place): number;
  /** Raises the limits on file size, memory and processor time as far as the system allows. */
  raiseLimits(): void;
}

export const Turn = { refused: 0, noQueue: 1, inQueue: 2 } as const;

/** `enum option` in native/extension/connection.h. */
export const Option = {
  deferred: 1,
  forcedTimeout: 2,
  movable: 4,
  noTurns: 16,
  owned: 1024,
  scheduled: 2048,
} as const;

/** The library, or a clause that says why there is none. */
export function libraryOrProblem(): Library<Native> | string {
  return loadLibrary() as Library<Native & SystemCalls> | string;
}

export function nativeOrNone(): Native | undefined {
  const library = libraryOrProblem();
  return typeof library === "string" ? undefined : library.native;
}

export function libraryPath(): string {
  const library = libraryOrProblem();
  if (typeof library === "string") throw new FairgateError("FAIRGATE_CONFIG", `${library}.`);
  return library.path;
}

/** Has a driver load the extension, with these options. Gives the library's functions, or why it could not. */
export function loadExtension(
  load: (path: string) => void,
  timeoutMs: number,
  options: number,
): Native | string {
  const library = libraryOrProblem();
  if (typeof library === "string") return library;
  library.native.expect(timeoutMs, options, loopNumber(loopName()));
  try {
    load(library.path);
    return library.native;
  } catch (error) {
    library.native.expect(0, -1, 0);
    return `The driver did not load fairgate's extension: ${messageOf(error)}`;
  }
}
