/**
 * One socket that carries messages, with backpressure.
 *
 * Node's streams allocate for every read and every write, which would be most of a relay's work. So plain sockets
 * are read in batches, or else one by one into one buffer, and write straight to their descriptor while the kernel has
 * room. Where Node does not give up the handle for that, and under TLS, the stream does the work.
 */
import { writeSync } from "node:fs";
import { Socket, type SocketConnectOpts, type SocketConstructorOpts } from "node:net";
import type { TLSSocket } from "node:tls";
import { codeOf } from "../../core/errors.js";
import { type Batches, batches, type Reader } from "./batches.js";
import { Framer, type Sink } from "./framer.js";
import { type Accepted, descriptorOf, detach, unsentBytes } from "./handles.js";
import { type Destination, outbox } from "./outbox.js";

export interface Peer extends Sink {
  /** Called once, when the socket has closed. */
  onClose(error: Error | undefined): void;
  /** The framing failed, or the peer threw. All further input is dropped. */
  onFault(error: unknown): void;
  onDrain?(): void;
}

export type Source = Accepted | SocketConnectOpts;

const readBuffer = Buffer.allocUnsafeSlow(65_536);
/** Reading stops when this much waits behind what was offered of a refused message. Until then a close is seen. */
const maxBacklogBytes = 2 ** 18;
const goodbyeMs = 2000;
const nothing = Buffer.alloc(0);

/** Node closes a descriptor when a write fails, and says so only later. */
class PlainSocket extends Socket {
  beforeClose: (() => void) | undefined;

  override _destroy(error: Error | null, done: (error?: Error | null) => void): void {
    this.beforeClose?.();
    super._destroy(error, done);
  }
}

export class Link implements Reader, Destination {
  readonly framer: Framer;
  /** Takes input in place of the framer. */
  onBytes: ((bytes: Buffer, length: number) => void) | undefined;
  /** More is waiting to be written than the other end is reading. */
  congested = false;
  bytesRead = 0;
  /** What has been written since the last read. */
  unansweredBytes = 0;
  flushNumber = 0;
  #peer: Peer;
  #socket: Socket;
  #descriptor = -1;
  /** Undefined while Node does the reading. */
  #batches: Batches | undefined;
  #partner: Link | undefined;
  #paused = false;
  #closed = false;
  #error: Error | undefined;

  /** Takes over an accepted socket, or connects. */
  constructor(source: Source, peer: Peer) {
    this.#peer = peer;
    this.framer = new Framer(peer);
    const onread = { buffer: readBuffer, callback: (length: number) => this.#readAlone(readBuffer, length) };
    if (source instanceof Socket && descriptorOf(source) >= 0) source = detach(source);
    if (source instanceof Socket)
      this.#socket = source.on("data", (chunk) => this.#readAlone(chunk, chunk.length));
    else if ("handle" in source) {
      const socket = new PlainSocket({ handle: source.handle, onread } as SocketConstructorOpts);
      this.#socket = socket;
      this.#takeDescriptor(socket);
    } else {
      const socket = new PlainSocket({ onread } as SocketConstructorOpts);
      this.#socket = socket.connect(source).once("connect", () => {
        this.#takeDescriptor(socket);
      });
    }
    this.#watch(this.#socket.setNoDelay(true));
  }

  get socket(): Socket {
    return this.#socket;
  }

  get closed(): boolean {
    return this.#closed;
  }

  /** It is not being read, so its silence says nothing. */
  get paused(): boolean {
    return this.#paused;
  }

  /** Changes when the other end writes, or reads some of a backlog. */
  get progress(): number {
    return this.bytesRead - unsentBytes(this.#socket);
  }

  /** Gives the link a new peer, which is offered what is waiting at the next `resume`. */
  handTo(peer: Peer): void {
    this.#peer = this.framer.sink = peer;
  }

  /** `bytes` must not change before the end of this event. */
  send(bytes: Buffer, start = 0, end = bytes.length): void {
    this.unansweredBytes += end - start;
    outbox.add(this, bytes, start, end);
  }

  /** For the outbox alone. Nothing may overtake what the stream holds. */
  get descriptor(): number {
    return this.#socket.writable && this.#socket.writableLength === 0 ? this.#descriptor : -1;
  }

  /** For the outbox alone. */
  writeRest(bytes: Buffer, start: number, end: number): void {
    const socket = this.#socket;
    if (!socket.writable || socket.write(Buffer.from(bytes.subarray(start, end)))) return;
    this.congested = true;
    if (this.#partner) this.#partner.#throttle();
  }

  /** While two links are paired, neither reads faster than the other can write. */
  pair(other: Link): void {
    this.#partner = other;
    other.#partner = this;
  }

  unpair(): void {
    const other = this.#partner;
    if (!other) return;
    this.#partner = other.#partner = undefined;
    this.#throttle();
    other.#throttle();
  }

  /** Offers the peer the message that it refused. */
  resume(): void {
    if (this.framer.heldBytes === 0 || this.onBytes) return;
    if (this.#paused && this.#wasReset()) return;
    try {
      this.framer.resume();
    } catch (error) {
      this.#fault(error);
    }
    this.#throttle();
  }

  startTls(wrap: (socket: Socket) => TLSSocket): TLSSocket {
    outbox.flushFor(this);
    this.#giveUpDescriptor();
    const secured = wrap(this.#socket);
    this.#socket = secured.on("data", (chunk: Buffer) => this.#readAlone(chunk, chunk.length));
    this.#watch(secured);
    return secured;
  }

  /** Sends what is waiting, drops all input, and waits for the other end to close. */
  end(): void {
    outbox.flushFor(this);
    this.#dropInput();
    this.#socket.end();
  }

  /** The same, for a limited time. To close at once could reset the connection, and lose `lastWords`. */
  hangUp(lastWords?: Buffer): void {
    if (this.#closed) return;
    if (lastWords) this.send(lastWords);
    this.end();
    const timer = setTimeout(() => this.#socket.destroy(), goodbyeMs).unref();
    this.#socket.once("close", () => {
      clearTimeout(timer);
    });
  }

  destroy(error?: Error): void {
    this.#dropInput();
    this.onEnd(error);
  }

  /** For a batch alone. */
  onRead(bytes: Buffer, start: number, end: number): void {
    this.bytesRead += end - start;
    this.unansweredBytes = 0;
    try {
      if (this.onBytes) this.onBytes(bytes.subarray(start, end), end - start);
      else this.framer.push(bytes, start, end);
    } catch (error) {
      this.#fault(error);
    }
    this.#throttle();
  }

  /** For a batch alone. A peer that has said its last word reads no more, so what is unsent must not delay the close. */
  onEnd(error?: Error): void {
    outbox.flushFor(this);
    this.#error ??= error;
    this.#socket.destroy();
  }

  #takeDescriptor(socket: PlainSocket): void {
    this.#descriptor = descriptorOf(socket);
    if (this.#descriptor < 0) return;
    socket.beforeClose = () => {
      this.#giveUpDescriptor();
    };
    this.#batches = batches;
    if (!this.#batches) return;
    socket.pause();
    this.#startReading();
  }

  #giveUpDescriptor(): void {
    this.#batches?.forget(this.#descriptor);
    this.#batches = undefined;
    this.#descriptor = -1;
  }

  #startReading(): void {
    if (!this.#batches) this.#socket.resume();
    else if (!this.#batches.watch(this.#descriptor, this)) {
      this.#socket.destroy(new Error("the kernel cannot watch another socket (fs.epoll.max_user_watches)"));
    }
  }

  /** A socket that is not being read reports no reset. An empty write does, and the link is then destroyed. */
  #wasReset(): boolean {
    const descriptor = descriptorOf(this.#socket);
    try {
      if (descriptor >= 0) writeSync(descriptor, nothing);
      return false;
    } catch (error) {
      if (!/^E(PIPE|CONNRESET)$/.test(codeOf(error))) return false;
      this.destroy(error as Error);
      return true;
    }
  }

  #watch(socket: Socket): void {
    socket.on("error", (error) => (this.#error ??= error));
    socket.on("end", () => {
      this.onEnd();
    });
    socket.on("drain", () => {
      this.congested = false;
      if (this.#partner) this.#partner.#throttle();
      this.#peer.onDrain?.();
    });
    socket.on("close", () => {
      if (this.#closed) return;
      this.#closed = true;
      this.destroy();
      this.#peer.onClose(this.#error);
    });
  }

  #readAlone(bytes: Buffer, length: number): true {
    outbox.reading = true;
    this.onRead(bytes, 0, length);
    outbox.flush();
    outbox.reading = false;
    return true;
  }

  #fault(error: unknown): void {
    this.#dropInput();
    this.#peer.onFault(error);
  }

  #dropInput(): void {
    this.onBytes = drop;
    this.#throttle();
  }

  #throttle(): void {
    const { framer } = this;
    const full =
      this.#partner?.congested === true ||
      (framer.stalled && framer.heldBytes - framer.refusedBytes >= maxBacklogBytes);
    const pause = full && this.onBytes !== drop;
    if (pause === this.#paused) return;
    this.#paused = pause;
    if (!pause) this.#startReading();
    else if (this.#batches) this.#batches.pause(this.#descriptor);
    else this.#socket.pause();
  }
}

function drop(): void {
  // The input of a link that is closing.
}
