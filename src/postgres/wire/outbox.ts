/**
 * Gathers what one event, or one batch of reads, sends: one write for each socket, and all of them together.
 * The whole process has one outbox, so an idle connection has no buffer. Messages that lie side by side in a chunk,
 * as rows do, are copied as one.
 *
 * A destination has one write in a flush at most, so none can overtake what the kernel left of another.
 */
import { writeSync } from "node:fs";
import { copyBytes } from "./framer.js";

export interface Destination {
  /** The outbox's to write: the number of the last flush that had a write for it. */
  flushNumber: number;
  /** Where to write now. Below 0, all is left to `writeRest`. */
  readonly descriptor: number;
  /** Takes what the kernel has not. It must not keep `bytes`, nor send. */
  writeRest(bytes: Buffer, start: number, end: number): void;
}

/** As in native/node/sockets.c. */
const maxWrites = 64;
const stage = Buffer.allocUnsafeSlow(2 ** 18);
const stageMemory = stage.buffer;
/** A descriptor and a length for each write. */
const table = new Int32Array(2 * maxWrites);
const tableMemory = table.buffer;

class Outbox {
  /** A read is being handled, and its end will flush. */
  reading = false;
  /** Makes the table's writes, and leaves in it what the kernel took of each. */
  writeAll: (stage: ArrayBufferLike, table: ArrayBufferLike, count: number) => void = writeEach;
  #flushNumber = 1;
  readonly #destinations = new Array<Destination | undefined>(maxWrites).fill(undefined);
  /** Where each destination's bytes end in the stage. */
  readonly #ends = new Int32Array(maxWrites);
  #count = 0;
  #staged = 0;
  /** The latest bytes, which have not yet been copied. */
  #to: Destination | undefined;
  #run: Buffer = stage;
  #runStart = 0;
  #runEnd = 0;

  /** `bytes` must not change before `flush`. */
  add(to: Destination, bytes: Buffer, start: number, end: number): void {
    if (to === this.#to && bytes === this.#run && start === this.#runEnd) {
      this.#runEnd = end;
      return;
    }
    if (this.#to) this.#stageRun(this.#to);
    else if (!this.reading) queueMicrotask(flushOutbox);
    this.#to = to;
    this.#run = bytes;
    this.#runStart = start;
    this.#runEnd = end;
  }

  flush(): void {
    if (!this.#to) return;
    this.#stageRun(this.#to);
    this.#to = undefined;
    this.#run = stage;
    this.#writeStage();
  }

  /** Flushes, if anything is waiting for `to`. */
  flushFor(to: Destination): void {
    if (to === this.#to || to.flushNumber === this.#flushNumber) this.flush();
  }

  #stageRun(to: Destination): void {
    for (let start = this.#runStart; start < this.#runEnd;) {
      if (this.#staged === stage.length) this.#writeStage();
      if (this.#count === 0 || this.#destinations[this.#count - 1] !== to) {
        if (this.#count === maxWrites || to.flushNumber === this.#flushNumber) this.#writeStage();
        to.flushNumber = this.#flushNumber;
        this.#destinations[this.#count++] = to;
      }
      const end = Math.min(this.#runEnd, start + stage.length - this.#staged);
      copyBytes(this.#run, start, end, stage, this.#staged);
      this.#ends[this.#count - 1] = this.#staged += end - start;
      start = end;
    }
  }

  #writeStage(): void {
    const count = this.#count;
    this.#count = this.#staged = 0;
    this.#flushNumber++;
    for (let at = 0, start = 0; at < count; at++) {
      const end = this.#ends[at] ?? 0;
      table[2 * at] = this.#destinations[at]?.descriptor ?? -1;
      table[2 * at + 1] = end - start;
      start = end;
    }
    this.writeAll(stageMemory, tableMemory, count);
    for (let at = 0, start = 0; at < count; at++) {
      const end = this.#ends[at] ?? 0;
      start += Math.max(table[2 * at + 1] ?? 0, 0);
      if (start < end) this.#destinations[at]?.writeRest(stage, start, end);
      this.#destinations[at] = undefined;
      start = end;
    }
  }
}

export const outbox = new Outbox();

function flushOutbox(): void {
  outbox.flush();
}

function writeEach(_stage: unknown, _table: unknown, count: number): void {
  for (let at = 0, start = 0; at < 2 * count; at += 2) {
    const descriptor = table[at] ?? -1;
    const length = table[at + 1] ?? 0;
    try {
      table[at + 1] = descriptor < 0 ? 0 : writeSync(descriptor, stage, start, length);
    } catch {
      // The kernel has no room, or the socket has failed. The stream waits for the one, and reports the other.
      table[at + 1] = 0;
    }
    start += length;
  }
}
