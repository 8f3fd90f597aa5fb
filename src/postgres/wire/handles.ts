/** All that is used of the `_handle` of Node's sockets, which it does not document. Each use has a way without it. */
import type { Server, Socket } from "node:net";

interface Handle {
  fd?: number;
  writeQueueSize?: number;
  onconnection?: (status: number, handle: Handle) => void;
}

/** A connection that a server has accepted. A server gives its sockets no `onread`, so a link prefers the bare handle. */
export type Accepted = Socket | { readonly handle: Handle };

function inner(owner: Socket | Server): { _handle?: Handle | null } {
  return owner as object;
}

export function descriptorOf(socket: Socket | Server): number {
  return inner(socket)._handle?.fd ?? -1;
}

/** What the kernel has yet to take. Unlike `writableLength`, it falls during one large write. */
export function unsentBytes(socket: Socket): number {
  return inner(socket)._handle?.writeQueueSize ?? socket.writableLength;
}

/** Ends `socket`, but not its connection. */
export function detach(socket: Socket): Accepted {
  const handle = inner(socket)._handle;
  if (!handle) return socket;
  inner(socket)._handle = null;
  socket.destroy();
  return { handle };
}

/** Takes the connections of a listening server before it makes a socket for each, which would only be detached. */
export function takeHandles(server: Server, accept: (accepted: Accepted) => void): void {
  const listener = inner(server)._handle;
  const usual = listener?.onconnection?.bind(listener);
  if (!listener || !usual) return;
  listener.onconnection = (status, handle) => {
    if (status === 0) accept({ handle });
    else usual(status, handle);
  };
}

/** Shows `visit` the descriptor of each further connection of a listening server, before anything reads it. */
export function beforeAccept(server: Server, visit: (descriptor: number) => void): void {
  const listener = inner(server)._handle;
  const usual = listener?.onconnection?.bind(listener);
  if (!listener || !usual) return;
  listener.onconnection = (status, handle) => {
    if (status === 0) visit(handle.fd ?? -1);
    usual(status, handle);
  };
}
