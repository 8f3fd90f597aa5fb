/**
 * A connection to the broker. Each of hundreds of processes wakes for one write, with cold caches and
 * uncompiled code, so this path sets the rate: replies are read into one reused buffer, and a small
 * request goes straight to the descriptor, past Node's streams.
 */
import { writeSync } from "node:fs";
import { Socket } from "node:net";
import { basename } from "node:path";
import { codeOf, FairgateError } from "../../core/errors.js";
import { printable } from "../../core/text.js";
import type { RuntimeDir } from "../../daemon/runtime-dir.js";
import { ownLimits } from "../../daemon/inheritance.js";
import { withSocketPath } from "../../daemon/socket-path.js";
import { loopName } from "../event-loop.js";
import { FrameReader } from "./frame-reader.js";
import {
  bodyOf,
  encodeFrame,
  type Frame,
  type Header,
  headerBytes,
  protocolVersion,
  Type,
  writeHeader,
} from "./frames.js";
import type { Greeting, Hello } from "./messages.js";
import type { Link, LinkListener } from "./link.js";

const input = Buffer.allocUnsafeSlow(65_536);
const output = Buffer.allocUnsafeSlow(16_384);

/** The program's name and its script's. Its other arguments may hold secrets. */
export function helloFrom(attach: boolean, maxWaiting: number): Hello {
  const command = process.argv
    .slice(0, 2)
    .map((path) => basename(path))
    .join(" ");
  return {
    protocol: protocolVersion,
    pid: process.pid,
    command: command.slice(0, 100),
    loop: loopName(),
    attach,
    maxWaiting,
    timeZone: process.env.TZ?.slice(0, 500) ?? null,
    limits: ownLimits(),
  };
}

interface Handled {
  _handle?: { fd?: number } | null;
}

/** Node has no public way to a socket's descriptor. Without it, all goes through the stream. */
function descriptorOf(socket: Socket): number {
  return (socket as Handled)._handle?.fd ?? -1;
}

export class BrokerLink implements Link {
  delivered = 0;
  listener: LinkListener | undefined;
  readonly greeted: Promise<Greeting>;
  readonly #socket: Socket;
  #descriptor = -1;
  /** Writes that wait in the stream. None may overtake them. */
  #streaming = 0;
  #sent = 0;
  #gathered: Buffer[] = [];
  #broken = false;
  #goodbye = false;

  /** Connects. `greeted` rejects with the system's error if the broker is not there within `limitMs`. */
  constructor(runtimeDir: RuntimeDir, hello: Hello, limitMs: number) {
    let onFrame: (frame: Frame) => void;
    const reader = new FrameReader((frame) => {
      onFrame(frame);
    });
    const callback = (size: number): boolean => {
      try {
        reader.push(input, size);
      } catch (error) {
        socket.destroy(error as Error);
      }
      return true;
    };
    const socket = (this.#socket = new Socket({ onread: { buffer: input, callback } } as object));
    this.greeted = new Promise((resolve, reject) => {
      const fail = (code: string): Error => Object.assign(new Error(code), { code });
      const timer = setTimeout(() => socket.destroy(fail("ETIMEDOUT")), limitMs);
      onFrame = (first) => {
        const greeting = bodyOf(first) as Greeting;
        if (first.type !== Type.greeting) throw fail("EPROTO");
        if (greeting.refusal) {
          throw new FairgateError(
            "FAIRGATE_QUEUE_FULL",
            `The broker in ${runtimeDir.folder} refused: ${printable(greeting.refusal)}.`,
          );
        }
        clearTimeout(timer);
        this.#descriptor = descriptorOf(socket);
        onFrame = (frame) => {
          if (frame.type === Type.goodbye) this.#goodbye = true;
          else this.listener?.onFrame(frame);
        };
        this.send({ type: Type.hello, flags: 0, id: 0, wait: 0, run: 0 }, JSON.stringify(hello), true);
        resolve(greeting);
      };
      socket.on("error", reject).on("close", () => {
        clearTimeout(timer);
        reject(fail("ECONNRESET"));
        this.listener?.onEnd(this.#goodbye);
      });
      try {
        withSocketPath(runtimeDir.folder, "socket", (path) => socket.connect(path));
      } catch (error) {
        socket.destroy(error as Error);
      }
    });
  }

  send(header: Header, json: string, atOnce: boolean): number {
    this.#sent++;
    if (atOnce && this.#gathered.length === 0 && json.length * 3 <= output.length - headerBytes) {
      const length = headerBytes + output.write(json, headerBytes);
      writeHeader(output, 0, length, header);
      this.#write(output, length);
    } else if (this.#gathered.push(encodeFrame(header, json)) === 1) {
      process.nextTick(() => {
        const bytes = Buffer.concat(this.#gathered);
        this.#gathered = [];
        this.#write(bytes, bytes.length);
      });
    }
    return this.#sent;
  }

  keepAlive(on: boolean): void {
    if (on) this.#socket.ref();
    else this.#socket.unref();
  }

  close(): void {
    this.listener = undefined;
    this.#socket.destroy();
  }

  #write(bytes: Buffer, length: number): void {
    const socket = this.#socket;
    // A socket that has lost its handle is closed, and its descriptor may be another file's by now.
    if (this.#broken || this.#goodbye || (socket as Handled)._handle === null) return;
    let written = 0;
    try {
      if (this.#descriptor >= 0 && this.#streaming === 0)
        written = writeSync(this.#descriptor, bytes, 0, length);
    } catch (error) {
      // The broker is gone, and not a byte left. Its last answers may still be there to read.
      this.#broken = codeOf(error) === "EPIPE";
      if (this.#broken) return;
    }
    this.delivered = this.#sent;
    if (written === length) return;
    const rest = bytes.subarray(written, length);
    this.#streaming++;
    socket.write(bytes === output ? Buffer.from(rest) : rest, () => this.#streaming--);
  }
}
