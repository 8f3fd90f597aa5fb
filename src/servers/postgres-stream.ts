import { Duplex } from "node:stream";
import type { Link } from "../postgres/wire/link.js";
import type { Greeting } from "../postgres/wire/log-in.js";
import { authentication, message, readyIdle } from "../postgres/wire/messages.js";
import { outbox } from "../postgres/wire/outbox.js";
import { Auth, Reply } from "../postgres/wire/types.js";

/**
 * A connection that has logged in, as a socket for pg, which cannot keep to all that a URL may ask of a login.
 * pg's own startup message goes no further, and is answered here.
 */
export class LoggedInStream extends Duplex {
  readonly #link: Link;
  #greeting: Greeting | undefined;
  #onDrain: (() => void) | undefined;

  constructor(link: Link, greeting: Greeting) {
    super({ allowHalfOpen: false });
    this.#link = link;
    this.#greeting = greeting;
  }

  connect(): void {
    process.nextTick(() => this.emit("connect"));
  }

  setNoDelay(): void {
    // A link has it already.
  }

  override _read(): void {
    // pg takes all that comes.
  }

  override _write(bytes: Buffer, _encoding: string, done: () => void): void {
    if (this.#greeting) this.#greet(this.#greeting);
    else this.#link.send(bytes);
    outbox.flush();
    if (this.#link.congested) this.#onDrain = done;
    else done();
  }

  override _final(done: () => void): void {
    this.#link.end();
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.#link.destroy();
    done(error);
  }

  #greet({ cancelKey }: Greeting): void {
    this.#greeting = undefined;
    this.push(
      Buffer.concat([
        authentication(Auth.ok),
        message(Reply.backendKey, cancelKey.padEnd(8, "\0")),
        readyIdle,
      ]),
    );
    const pass = (bytes: Buffer, start: number, end: number): true => {
      this.push(Buffer.from(bytes.subarray(start, end)));
      return true;
    };
    const drain = (): void => {
      const done = this.#onDrain;
      this.#onDrain = undefined;
      done?.();
    };
    this.#link.handTo({
      headBytes: () => 0,
      onMessage: (_type, bytes, start, end) => pass(bytes, start, end),
      onMoreBytes: pass,
      onDrain: drain,
      onClose: (error) => {
        if (error) this.destroy(error);
        else this.push(null);
        drain();
      },
      onFault: (error) => this.destroy(error as Error),
    });
    if (this.#link.closed) this.push(null);
    else this.#link.resume();
    // pg frames for itself, so once nothing is held back it can have whole reads.
    if (this.#link.framer.heldBytes === 0) this.#link.onBytes ??= (bytes, length) => pass(bytes, 0, length);
  }
}
