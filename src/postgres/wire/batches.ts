/**
 * Reads and writes many sockets at a time, through the native library.
 *
 * Node enters JavaScript once for each read, and leaves it once for each write. Each write wakes another process,
 * which often leaves the processor's caches cold for the next read. Here every socket that is ready is read first, the
 * protocol's code runs on all of that, and then all is written.
 */
import { getSystemErrorName } from "node:util";
import { isMainThread } from "node:worker_threads";
import { systemCallsOrNone } from "../../core/native-library.js";
import { outbox } from "./outbox.js";

/** native/node/sockets.c. A table has a descriptor and a length for each transfer, whose bytes lie end to end. */
interface SocketCalls {
  /** 0, or a negative errno. Both buffers must live for ever. A length of 0 is the end, and one below it an errno. */
  startReads(onReads: (count: number) => void, input: ArrayBufferLike, table: ArrayBufferLike): number;
  /** 0, or a negative errno. */
  watchSocket(descriptor: number): number;
  unwatchSocket(descriptor: number): void;
  /** Each length in the table becomes what the kernel took, or a negative errno. */
  writeSockets: (output: ArrayBufferLike, table: ArrayBufferLike, count: number) => void;
}

export interface Reader {
  /** It must not keep `bytes`. */
  onRead(bytes: Buffer, start: number, end: number): void;
  /** The other end has closed, or the socket has failed. */
  onEnd(error: Error | undefined): void;
}

/** As in native/node/sockets.c. */
const maxReads = 64;
const maxReadBytes = 65_536;

export class Batches {
  readonly #calls: SocketCalls;
  /** Its pages are touched only as far as one batch has reached. */
  readonly #input = Buffer.allocUnsafeSlow(maxReads * maxReadBytes);
  readonly #table = new Int32Array(2 * maxReads);
  /** By descriptor. */
  readonly #readers: (Reader | undefined)[] = [];
  readonly hasStarted: boolean;

  constructor(calls: SocketCalls) {
    this.#calls = calls;
    this.hasStarted = calls.startReads(this.#onReads, this.#input.buffer, this.#table.buffer) === 0;
  }

  /** False if the kernel has no room to watch another socket. */
  watch(descriptor: number, reader: Reader): boolean {
    while (this.#readers.length < descriptor) this.#readers.push(undefined);
    this.#readers[descriptor] = reader;
    return this.#calls.watchSocket(descriptor) === 0;
  }

  /** What this batch has read already is still delivered. */
  pause(descriptor: number): void {
    this.#calls.unwatchSocket(descriptor);
  }

  /** Call this before the descriptor is closed, since its number will be given out again. */
  forget(descriptor: number): void {
    this.#calls.unwatchSocket(descriptor);
    this.#readers[descriptor] = undefined;
  }

  readonly #onReads = (count: number): void => {
    const table = this.#table;
    outbox.reading = true;
    for (let at = 0, start = 0; at < 2 * count; at += 2) {
      const reader = this.#readers[table[at] ?? -1];
      const length = table[at + 1] ?? 0;
      if (length <= 0) reader?.onEnd(length < 0 ? readError(length) : undefined);
      else {
        reader?.onRead(this.#input, start, start + length);
        start += length;
      }
    }
    outbox.flush();
    outbox.reading = false;
  };
}

/** The process's one, once it has been started. */
export let batches: Batches | undefined;

/**
 * For a proxy's own process, and not for an application that only talks to one. It does nothing without the library, on any
 * system but Linux, or in a worker thread.
 */
export function startBatches(): void {
  const calls = isMainThread && !batches ? (systemCallsOrNone() as SocketCalls | undefined) : undefined;
  if (!calls) return;
  const made = new Batches(calls);
  if (!made.hasStarted) return;
  batches = made;
  outbox.writeAll = calls.writeSockets;
}

/** As Node words it. */
function readError(errno: number): Error {
  const code = getSystemErrorName(errno);
  return Object.assign(new Error(`read ${code}`), { errno, code, syscall: "read" });
}
