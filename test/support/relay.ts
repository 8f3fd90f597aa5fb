import { EventEmitter, once } from "node:events";
import { type AddressInfo, createServer, Socket } from "node:net";

/** One event on its way through a relay. */
export interface Step {
  /** The connection's number, from 0. */
  connection: number;
  from: "client" | "server";
  /**
   * A message's letter, or "connect", "ssl" (the request and its answer), "startup", "cancel" or "close". Under TLS
   * each chunk is "bytes".
   */
  type: string;
  /** The message, a character to a byte. */
  text: string;
}

export type Relay = Awaited<ReturnType<typeof startRelay>>;

const openings = new Map([
  [80877102, "cancel"],
  [80877103, "ssl"],
  [80877104, "ssl"],
]);

/**
 * A TCP relay in front of a PostgreSQL server on loopback. A silent connection forwards nothing and closes nothing:
 * it holds all that it is sent, a close too, until `speak`. The caller removes the relay.
 */
export async function startRelay(server: { port: number }, { host = "127.0.0.1", port = 0 } = {}) {
  const events = new EventEmitter();
  const connections: { sockets: Socket[]; silent: boolean; held: (() => void)[] }[] = [];
  const steps: Step[] = [];
  let target = server.port;
  let silencesNew = false;
  let trap: { matches: (step: Step) => boolean; all: boolean } | undefined;

  function silence({ all = true } = {}) {
    for (const connection of connections) connection.silent = true;
    silencesNew ||= all;
  }

  function accept(near: Socket) {
    const far = new Socket({ allowHalfOpen: true }).setNoDelay();
    const connection = { sockets: [near, far], silent: silencesNew, held: [] as (() => void)[] };
    const number = connections.push(connection) - 1;
    let phase: "opening" | "ssl" | "typed" | "bytes" = "opening";

    function pass(from: Step["from"], type: string, bytes: Buffer, deliver: () => void) {
      const step = { connection: number, from, type, text: bytes.toString("latin1", 0, 1000) };
      if (!connection.silent && trap?.matches(step)) {
        if (trap.all) silence();
        connection.silent = true;
        trap = undefined;
        events.emit("trapped", step);
      }
      if (steps.length < 100_000) steps.push(step);
      if (connection.silent) connection.held.push(deliver);
      else deliver();
    }

    /** The type and size of the message at the start of `bytes`, if all of it is here. */
    function cut(from: Step["from"], bytes: Buffer): [string, number] | undefined {
      if (phase === "bytes") return ["bytes", bytes.length];
      if (phase === "ssl") {
        phase = bytes[0] === "S".charCodeAt(0) ? "bytes" : "opening";
        return ["ssl", 1];
      }
      const isOpening = phase === "opening" && from === "client";
      if (bytes.length < (isOpening ? 8 : 5)) return undefined;
      const size = isOpening ? bytes.readInt32BE(0) : 1 + bytes.readInt32BE(1);
      if (size > bytes.length) return undefined;
      if (!isOpening) return [String.fromCharCode(bytes[0]), size];
      const type = openings.get(bytes.readInt32BE(4)) ?? "startup";
      phase = type === "ssl" ? "ssl" : "typed";
      return [type, size];
    }

    for (const [from, source, sink] of [["client", near, far] as const, ["server", far, near] as const]) {
      let waiting = Buffer.alloc(0);
      source.on("data", (chunk: Buffer) => {
        waiting = Buffer.concat([waiting, chunk]);
        sink.cork();
        for (let next; waiting.length > 0 && (next = cut(from, waiting));) {
          const message = waiting.subarray(0, next[1]);
          waiting = waiting.subarray(next[1]);
          pass(from, next[0], message, () => sink.write(message));
        }
        sink.uncork();
      });
      source.on("end", () => pass(from, "close", Buffer.alloc(0), () => sink.end()));
      source.on("error", () => pass(from, "close", Buffer.alloc(0), () => sink.destroySoon()));
    }
    pass("client", "connect", Buffer.alloc(0), () => far.connect(target, "127.0.0.1"));
  }

  const listener = createServer({ allowHalfOpen: true, noDelay: true }, accept).listen(port, host);
  await once(listener, "listening");
  const address = listener.address() as AddressInfo;

  function cutAll() {
    for (const socket of connections.flatMap(({ sockets }) => sockets)) socket.destroy();
  }

  return {
    port: address.port,
    url: `postgres://app:app-secret@${host}:${address.port}/appdb`,
    /** All that has come to the relay so far, held or not. */
    steps,
    /** The whole host goes silent. With `all: false`, only the connections that are open now do. */
    silence,
    /**
     * Holds the next step that matches, and resolves with it. From there its connection is silent, or with `all` the
     * whole host. A text matches a message that contains it, and a number counts steps from now, from 0.
     */
    async silenceAt(which: string | number | ((step: Step) => boolean), { all = false } = {}) {
      let count = 0;
      const matches = (step: Step) =>
        typeof which === "function"
          ? which(step)
          : typeof which === "number"
            ? count++ === which
            : step.text.includes(which);
      trap = { matches, all };
      return (await once(events, "trapped"))[0] as Step;
    },
    /** New connections work again. With `open`, the silent ones do too, and deliver what they held. */
    speak({ open = false } = {}) {
      silencesNew = false;
      trap = undefined;
      for (const connection of open ? connections : []) {
        connection.silent = false;
        for (const deliver of connection.held.splice(0)) deliver();
      }
    },
    /** New connections go to another server, as when a virtual address moves. */
    pointAt: (other: { port: number }) => void (target = other.port),
    /** New connections are refused, and the open ones go on. */
    drain: () => void listener.close(),
    /** New connections get no answer, and the open ones go on, as at a balancer that is full. */
    holdNew: () => void (silencesNew = true),
    /** Closes every open connection, at both ends. */
    cutAll,
    remove() {
      cutAll();
      listener.close();
    },
  };
}
