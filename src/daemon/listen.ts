/**
 * The server's side of a runtime folder: one process at a time listens there.
 *
 * Invariants:
 *  D1. Only the holder of the lock replaces or removes `socket`, so a live socket is never unlinked.
 *  D2. The lock is the kernel's. It ends with the process, and no pid is ever trusted.
 *  D3. A process whose socket is no longer the one in the folder has been orphaned, and is told so.
 */
import { once } from "node:events";
import { renameSync, rmSync, statSync } from "node:fs";
import { createServer, type Server, type Socket } from "node:net";
import { join } from "node:path";
import type { RuntimeDir } from "./runtime-dir.js";
import { withSocketPath } from "./socket-path.js";

const backlog = 4096;
const orphanCheckMs = 1000;

export interface Listening {
  /** Stops listening and gives up the folder. */
  close(): void;
}

export interface Listener {
  onConnection(socket: Socket): void;
  onOrphaned(): void;
}

export function inodeOf(path: string): bigint | undefined {
  try {
    return statSync(path, { bigint: true }).ino;
  } catch {
    return undefined;
  }
}

/** Listens in `runtimeDir`, whose lock the caller has taken. */
export async function listen(
  runtimeDir: RuntimeDir,
  unlock: () => void,
  listener: Listener,
): Promise<Listening> {
  const path = join(runtimeDir.folder, "socket");
  // Node unlinks the name that it bound when it closes, even if a successor has that name by then (D1).
  const bound = `s${Math.random().toString(36).slice(2, 8)}`;
  const server: Server = createServer((socket) => {
    listener.onConnection(socket);
  });
  withSocketPath(runtimeDir.folder, bound, (short) =>
    server.listen({ path: short, backlog, exclusive: true }),
  );
  await once(server, "listening");
  // A failed accept costs that client, which tries again.
  server.on("error", () => undefined);
  const inode = inodeOf(join(runtimeDir.folder, bound));
  renameSync(join(runtimeDir.folder, bound), path);

  const watch = setInterval(() => {
    if (inodeOf(path) !== inode) listener.onOrphaned();
  }, orphanCheckMs);
  return {
    close() {
      clearInterval(watch);
      if (inodeOf(path) === inode) rmSync(path, { force: true });
      server.close();
      unlock();
    },
  };
}
