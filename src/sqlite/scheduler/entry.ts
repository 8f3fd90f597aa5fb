import type { Ticket } from "../../queue/fair-queue.js";
import type { Frame } from "../transport/frames.js";

/** A client, as the scheduler sees it. */
export interface Client {
  readonly pid: number;
  readonly command: string;
  /** Names its event loop, if it said. */
  readonly loop?: string | undefined;
  /** As in its hello. */
  readonly timeZone?: string | null | undefined;
  readonly maxWaiting: number;
  /** Its requests that are waiting, running or holding, by id. Only the scheduler writes it. */
  readonly entries: Map<number, Entry>;
  /** When it last had an answer. Only the scheduler writes it. */
  answeredAt?: number;
  send(frame: Buffer): void;
  /** A request of its own that may have been stored is left unanswered, so a goodbye would be false. */
  withholdGoodbye?(): void;
}

/** A caller that blocks for one of these stops the other as well. */
export function shareLoop(one: Client, other: Client): boolean {
  return one.pid === other.pid && one.command === other.command && one.loop === other.loop;
}

export interface Request {
  readonly client: Client;
  readonly frame: Frame;
  /** Its place among the other members of the file's queue. */
  ticket: number;
  /** It may not share a commit. */
  alone: boolean;
  /** Its caller has aborted it or gone. It is stopped if it can be, and never run again. */
  unwanted: boolean;
  /** It may have been stored by a runner that crashed. Only its receipt can tell. */
  inDoubt: boolean;
}

export type Entry = Ticket<Request>;
