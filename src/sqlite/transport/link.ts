import type { Frame, Header } from "./frames.js";

/** A way to a scheduler: the broker's, or one in this process. */
export interface Link {
  /** How many of the frames sent may have arrived. The rest provably have not. */
  readonly delivered: number;
  /** Gives the frame's number, from 1. Unless `atOnce`, frames may gather until the end of the tick. */
  send(header: Header, json: string, atOnce: boolean): number;
  /** Whether the link keeps the process alive. */
  keepAlive(on: boolean): void;
  /** Ends the link, and tells its listener nothing. */
  close(): void;
}

export interface LinkListener {
  /** The frame is good only during the call. */
  onFrame(frame: Frame): void;
  /** After a goodbye, what is still unanswered never ran. */
  onEnd(goodbye: boolean): void;
}
