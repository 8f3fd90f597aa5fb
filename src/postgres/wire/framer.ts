/**
 * Cuts a stream of bytes into messages, without copying those that arrive whole.
 *
 * Invariants:
 *  F1. The sink is given every byte once and in order, however the stream was cut into chunks.
 *  F2. Nothing refers to a chunk once `push` returns. What is kept is a copy.
 *  F3. Memory follows the bytes that have arrived, never the length that a header claims.
 *  F4. Bytes that the sink was given are not overwritten before the next `push`.
 */
import { ProtocolError } from "./protocol-error.js";
import { headerBytes } from "./types.js";

export interface Sink {
  /** How much of an incomplete message must be here before `onMessage`. It throws if `size` is too large. */
  headBytes(type: number, size: number): number;
  /** A message, or its head if `missing` is above 0. False leaves it, and all behind it, until `resume`. */
  onMessage(type: number, bytes: Buffer, start: number, end: number): boolean;
  /** More of the message whose head was taken. */
  onMoreBytes(bytes: Buffer, start: number, end: number): void;
}

const nothing = Buffer.alloc(0);

export class Framer {
  sink: Sink;
  /** False for a client's first messages, which have only a length. The sink sees type 0. */
  typed = true;
  /** What is still to come of the message that is passing through. */
  missing = 0;
  /** The sink has refused a message. */
  stalled = false;
  /** How much of that message it was offered. */
  refusedBytes = 0;
  /** During `onMessage`, where the bytes that have arrived end. */
  available = 0;
  #held: Buffer = nothing;
  #start = 0;
  #end = 0;
  #running = false;

  constructor(sink: Sink) {
    this.sink = sink;
  }

  get heldBytes(): number {
    return this.#end - this.#start;
  }

  push(chunk: Buffer, start: number, end: number): void {
    if (this.heldBytes === 0) {
      const taken = this.#run(chunk, start, end);
      if (taken < end) this.#hold(chunk, taken, end);
    } else {
      this.#hold(chunk, start, end);
      if (!this.stalled) this.resume();
    }
  }

  /** Offers the refused message again. From inside the sink it does nothing. */
  resume(): void {
    if (this.#running || this.heldBytes === 0) return;
    this.#start = this.#run(this.#held, this.#start, this.#end);
    if (this.heldBytes > 0) return;
    this.#held = nothing;
    this.#start = this.#end = 0;
  }

  #run(bytes: Buffer, at: number, end: number): number {
    this.#running = true;
    this.stalled = false;
    this.available = end;
    try {
      while (at < end) {
        if (this.missing > 0) {
          const from = at;
          at = Math.min(end, at + this.missing);
          this.missing -= at - from;
          this.sink.onMoreBytes(bytes, from, at);
          continue;
        }
        const typeBytes = this.typed ? 1 : 0;
        if (end - at < headerBytes - 1 + typeBytes) break;
        const type = this.typed ? (bytes[at] ?? 0) : 0;
        const length = bytes.readInt32BE(at + typeBytes);
        if (length < 4) throw new ProtocolError("invalid message length");
        const size = length + typeBytes;
        if (size > end - at) {
          if (this.sink.headBytes(type, size) > end - at) break;
          this.missing = size - (end - at);
        }
        const next = at + size - this.missing;
        if (!this.sink.onMessage(type, bytes, at, next)) {
          this.missing = 0;
          this.stalled = true;
          this.refusedBytes = next - at;
          break;
        }
        at = next;
      }
      return at;
    } finally {
      this.#running = false;
    }
  }

  #hold(chunk: Buffer, start: number, end: number): void {
    const held = this.heldBytes;
    if (this.#end + end - start > this.#held.length) {
      const larger = Buffer.allocUnsafe(2 * held + end - start);
      if (held > 0) this.#held.copy(larger, 0, this.#start, this.#end);
      this.#held = larger;
      this.#start = 0;
      this.#end = held;
    }
    copyBytes(chunk, start, end, this.#held, this.#end);
    this.#end += end - start;
  }
}

/** `Buffer.copy` makes an object for each call, which costs more than to copy a short message byte by byte. */
export function copyBytes(from: Buffer, start: number, end: number, to: Buffer, at: number): void {
  if (end - start > 128) from.copy(to, at, start, end);
  else while (start < end) to[at++] = from[start++] ?? 0;
}
