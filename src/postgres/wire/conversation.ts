import { Link, type Peer, type Source } from "./link.js";
import { ProtocolError } from "./protocol-error.js";

/**
 * A link on which messages are awaited one by one, as in a login. A message that nobody has asked for stays
 * in the link, for the next question or the next peer.
 */
export class Conversation implements Peer {
  readonly link: Link;
  /** The longest message that may be awaited. */
  maxBytes: number;
  #ended: { reason: unknown } | undefined;
  #take: ((message: Buffer) => void) | undefined;
  #reject: ((reason: unknown) => void) | undefined;

  constructor(source: Source, maxMessageBytes: number) {
    this.link = new Link(source, this);
    this.maxBytes = maxMessageBytes;
  }

  /** Throws the reason, if the conversation can go no further. */
  checkOpen(): void {
    if (this.#ended) throw this.#ended.reason;
  }

  /** Waits for `start` to call back, unless the conversation ends first. One wait at a time. */
  until<T>(start: (resolve: (value: T) => void, reject: (reason: unknown) => void) => void): Promise<T> {
    return new Promise((resolve, reject) => {
      this.checkOpen();
      this.#reject = reject;
      start(resolve, reject);
    });
  }

  /** A copy of the next message, with its header. */
  next(): Promise<Buffer> {
    return this.until((resolve) => {
      this.#take = resolve;
      this.link.resume();
    });
  }

  /** Fails the wait that is under way, and all later ones. */
  abort(reason: unknown): void {
    this.#ended ??= { reason };
    this.#reject?.(this.#ended.reason);
  }

  headBytes(_type: number, size: number): number {
    // What nobody has asked for may have another framing, or another limit. `onMessage` leaves it for later.
    if (!this.#take) return 0;
    if (size > this.maxBytes) throw new ProtocolError(`a message of ${size} bytes is too long here`);
    return size;
  }

  onMessage(type: number, bytes: Buffer, start: number, end: number): boolean {
    const take = this.#take;
    if (!take) return false;
    this.headBytes(type, end - start);
    this.#take = undefined;
    take(Buffer.from(bytes.subarray(start, end)));
    return true;
  }

  onMoreBytes(): void {
    // `headBytes` asks for every message that is taken whole.
  }

  onClose(error: Error | undefined): void {
    this.abort(error ?? new Hangup());
  }

  onFault(error: unknown): void {
    this.abort(error);
  }
}

/** The other end closed the connection. */
export class Hangup extends Error {
  readonly code = "ECONNRESET";

  constructor(message = "the connection was closed") {
    super(message);
  }
}
