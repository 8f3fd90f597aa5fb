/**
 * Carries a job to the SQL thread, and its answers back, in memory that the two threads share. They take turns with
 * it: the next job is sent only once the last has been reported.
 */
import { type MessagePort, receiveMessageOnPort } from "node:worker_threads";
import { type Frame, frameAt } from "../transport/frames.js";

const boxBytes = 262_144;
/** Slot 0 counts the jobs that were sent, and slot 1 has the size of the last, or `elsewhere` or `closed`. */
const slotBytes = 8;
const elsewhere = -1;
const closed = -2;

/** The size of what is in the shared memory, or the bytes themselves if they would not fit. */
export type Payload = number | Uint8Array<ArrayBuffer>;

export function framesIn(bytes: Buffer): Frame[] {
  const frames: Frame[] = [];
  for (let at = 0; at < bytes.length; at = frames[frames.length - 1]?.end ?? Infinity)
    frames.push(frameAt(bytes, at));
  return frames;
}

export class Mailbox {
  readonly memory: SharedArrayBuffer;
  readonly #slots: Int32Array;
  readonly #box: Buffer;
  #received = 0;

  constructor(memory = new SharedArrayBuffer(slotBytes + boxBytes)) {
    this.memory = memory;
    this.#slots = new Int32Array(memory, 0, 2);
    this.#box = Buffer.from(memory, slotBytes);
  }

  pack(parts: readonly Buffer[]): Payload {
    const size = parts.reduce((sum, part) => sum + part.length, 0);
    const target = size <= boxBytes ? this.#box : new Uint8Array(size);
    let at = 0;
    for (const part of parts) {
      target.set(part, at);
      at += part.length;
    }
    return size <= boxBytes ? size : (target as Uint8Array<ArrayBuffer>);
  }

  /** What was in the shared memory is good only until the next `pack`. */
  unpack(payload: Payload): Buffer {
    return typeof payload === "number" ? this.#box.subarray(0, payload) : Buffer.from(payload.buffer);
  }

  send(payload: Payload, port: Pick<MessagePort, "postMessage">): void {
    if (typeof payload !== "number") port.postMessage(payload, [payload.buffer]);
    this.#ring(typeof payload === "number" ? payload : elsewhere);
  }

  close(): void {
    this.#ring(closed);
  }

  /** Sleeps in the kernel, which wakes faster than an event loop. Undefined once the mailbox is closed. */
  receive(port: MessagePort): Buffer | undefined {
    while (Atomics.load(this.#slots, 0) === this.#received) Atomics.wait(this.#slots, 0, this.#received);
    this.#received = Atomics.load(this.#slots, 0);
    const size = Atomics.load(this.#slots, 1);
    if (size === closed) return undefined;
    return this.unpack(size === elsewhere ? (receiveMessageOnPort(port)?.message as Payload) : size);
  }

  #ring(size: number): void {
    Atomics.store(this.#slots, 1, size);
    Atomics.add(this.#slots, 0, 1);
    Atomics.notify(this.#slots, 0);
  }
}
