import { once } from "node:events";
import { createServer, type ListenOptions, type Server } from "node:net";
import { codeOf, FairgateError, messageOf } from "../../../core/errors.js";
import type { Log } from "../../../daemon/log.js";
import { type Accepted, takeHandles } from "../../wire/handles.js";

export interface Listener {
  /** For the log. */
  readonly name: string;
  close(): void | Promise<void>;
}

export type Accept = (socket: Accepted) => void;

/** `where` is asked, and a Unix socket is bound, before this returns. */
export async function listen(
  name: string,
  where: () => ListenOptions | { fd: number },
  backlog: number,
  accept: Accept,
  log: Log,
): Promise<Server> {
  const server = createServer(accept);
  try {
    await once(server.listen(where(), backlog), "listening");
  } catch (cause) {
    if (cause instanceof FairgateError) throw cause;
    const why = codeOf(cause) === "EADDRINUSE" ? "another program is listening there" : messageOf(cause);
    throw new FairgateError("FAIRGATE_CONFIG", `Cannot listen on ${name}: ${why}.`, "not-started", { cause });
  }
  server.on("error", (error) => {
    log(`cannot accept a client on ${name}: ${error.message}`);
  });
  takeHandles(server, accept);
  return server;
}
