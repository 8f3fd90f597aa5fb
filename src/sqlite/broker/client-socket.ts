import type { Socket } from "node:net";
import { numberOption } from "../../core/options.js";
import { printable } from "../../core/text.js";
import { FrameReader, ProtocolError } from "../transport/frame-reader.js";
import { bodyOf, type Frame, maxFrameBytes, maxWaitingLimit, plainFrame, Type } from "../transport/frames.js";
import type { Hello } from "../transport/messages.js";
import type { Entry, Client } from "../scheduler/entry.js";

const maxHelloBytes = 4096;
const helloTimeoutMs = 60_000;
/** With this much of its answers unread, a client's requests are left unread too. */
const pauseAtBytes = 2 ** 20;
/** With this much, it is cut off. */
const maxUnreadBytes = 2 * maxFrameBytes;
/** How long a client has to read its last answers. */
const lingerMs = 1000;

export interface ClientListener {
  /** Its hello asks for the database to be kept open. */
  onAttach(client: ClientSocket, limits: readonly unknown[]): void;
  /** May throw a `ProtocolError`, which costs the client its connection. */
  onFrame(client: ClientSocket, frame: Frame): void;
  /** The client has something to `flush`. */
  onOutput(client: ClientSocket): void;
  onClose(client: ClientSocket, fault: string | undefined): void;
}

/** One connection to the broker: its framing, its hello and its limits. */
export class ClientSocket implements Client {
  pid = 0;
  command = "";
  loop = "";
  timeZone: string | null | undefined;
  maxWaiting = 0;
  readonly entries = new Map<number, Entry>();
  readonly #socket: Socket;
  readonly #listener: ClientListener;
  readonly #reader: FrameReader;
  #helloTimer: NodeJS.Timeout | undefined;
  #output: Buffer[] = [];
  #closed = false;
  #inDoubt = false;

  constructor(socket: Socket, listener: ClientListener) {
    this.#socket = socket;
    this.#listener = listener;
    this.#helloTimer = setTimeout(() => {
      this.#close();
    }, helloTimeoutMs);
    this.#reader = new FrameReader((frame) => {
      if (this.#helloTimer) this.#hello(frame);
      else if (socket.writable) listener.onFrame(this, frame);
    }, maxHelloBytes);
    socket.on("data", (chunk: Buffer) => {
      try {
        this.#reader.push(chunk);
      } catch (error) {
        if (!(error instanceof ProtocolError)) throw error;
        this.#close(error.message);
      }
    });
    socket.on("drain", () => socket.resume());
    // "close" alone would come too late: a write that arrived with the hang-up would have begun by then.
    for (const event of ["end", "error", "close"]) {
      socket.on(event, () => {
        this.#close();
      });
    }
  }

  send(frame: Buffer): void {
    if (this.#output.push(frame) === 1) this.#listener.onOutput(this);
  }

  /** Sends all the answers that have gathered in one system call, which wakes the client once. */
  flush(): void {
    const output = this.#output;
    const socket = this.#socket;
    this.#output = [];
    if (!output[0] || !socket.writable) return;
    // A slice that had to wait in the stream would keep its whole group's answers in memory.
    socket.write(output.length === 1 && socket.writableLength === 0 ? output[0] : Buffer.concat(output));
    if (socket.writableLength > maxUnreadBytes) this.#close("it does not read its answers");
    else if (socket.writableLength > pauseAtBytes) socket.pause();
  }

  withholdGoodbye(): void {
    this.#inDoubt = true;
  }

  /** Promises that whatever is still unanswered never ran, if that is so, and hangs up. */
  sayGoodbye(): Promise<void> {
    if (!this.#inDoubt) this.send(plainFrame(Type.goodbye));
    this.flush();
    this.#socket.end().resume();
    const timer = setTimeout(() => this.#socket.destroy(), lingerMs);
    return new Promise((resolve) =>
      this.#socket.once("close", () => {
        clearTimeout(timer);
        resolve();
      }),
    );
  }

  #hello(frame: Frame): void {
    try {
      if (frame.type !== Type.hello) throw new Error("wrong type");
      const { pid, command, loop, attach, maxWaiting, timeZone, limits } = bodyOf(frame) as Partial<Hello>;
      this.pid = numberOption("pid", pid, 0);
      this.command = printable(command ?? "", 100);
      this.loop = printable(loop ?? "", 64);
      this.maxWaiting = numberOption("maxWaiting", maxWaiting, maxWaitingLimit, 1, maxWaitingLimit);
      this.timeZone = typeof timeZone === "string" || timeZone === null ? timeZone : undefined;
      if (attach === true) this.#listener.onAttach(this, Array.isArray(limits) ? limits : []);
    } catch {
      throw new ProtocolError("it did not begin with a hello");
    }
    clearTimeout(this.#helloTimer);
    this.#helloTimer = undefined;
    this.#reader.maxBytes = maxFrameBytes;
  }

  #close(fault?: string): void {
    if (this.#closed) return;
    this.#closed = true;
    clearTimeout(this.#helloTimer);
    this.#socket.destroy();
    this.#listener.onClose(this, fault);
  }
}
