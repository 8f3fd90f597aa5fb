import { type Frame, frameAt, headerBytes, lengthAt, maxFrameBytes } from "./frames.js";

export class ProtocolError extends Error {}

/**
 * Cuts a byte stream into frames. A frame that lies within one chunk refers to that chunk; the reader
 * itself keeps no reference to it, so a caller that is done with its frames may reuse the chunk.
 */
export class FrameReader {
  /** A longer frame throws a `ProtocolError`, after which the stream is of no use. */
  maxBytes: number;
  readonly #onFrame: (frame: Frame) => void;
  /** The frame that is arriving in pieces, or just its header while its length is unknown. */
  #partial: Buffer | undefined;
  #filled = 0;

  constructor(onFrame: (frame: Frame) => void, maxBytes = maxFrameBytes) {
    this.#onFrame = onFrame;
    this.maxBytes = maxBytes;
  }

  push(chunk: Buffer, size = chunk.length): void {
    for (let at = 0; at < size;) {
      if (this.#partial === undefined && size - at >= headerBytes) {
        const frame = frameAt(chunk, at);
        this.#check(frame.end - at);
        if (frame.end <= size) {
          at = frame.end;
          this.#onFrame(frame);
          continue;
        }
      }
      at += this.#gather(chunk, at, size);
    }
  }

  #gather(chunk: Buffer, at: number, size: number): number {
    const partial = (this.#partial ??= Buffer.allocUnsafe(headerBytes));
    const taken = chunk.copy(partial, this.#filled, at, size);
    this.#filled += taken;
    if (this.#filled < partial.length) return taken;
    const length = lengthAt(partial, 0);
    this.#check(length);
    if (length > partial.length) {
      this.#partial = Buffer.allocUnsafe(length);
      partial.copy(this.#partial);
    } else {
      this.#partial = undefined;
      this.#filled = 0;
      this.#onFrame(frameAt(partial, 0));
    }
    return taken;
  }

  #check(length: number): void {
    if (length < headerBytes || length > this.maxBytes) {
      throw new ProtocolError(`a frame claims a length of ${String(length)} bytes`);
    }
  }
}
