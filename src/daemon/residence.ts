/**
 * The server's side of a home: one process at a time lives there.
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
import type { Home } from "./home.js";
import { withSocketPath } from "./socket-path.js";

const backlog = 4096;
const orphanCheckMs = 1000;

export interface Residence {
  /** Stops listening and gives up the home. */
  leave(): void;
}

export interface Resident {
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

/** Listens in `home`, whose lock the caller has taken. */
export async function reside(home: Home, unlock: () => void, resident: Resident): Promise<Residence> {
  const path = join(home.folder, "socket");
  // Node unlinks the name that it bound when it closes, even if a successor has that name by then (D1).
  const bound = `s${Math.random().toString(36).slice(2, 8)}`;
  const server: Server = createServer((socket) => {
    resident.onConnection(socket);
  });
  withSocketPath(home.folder, bound, (short) => server.listen({ path: short, backlog, exclusive: true }));
  await once(server, "listening");
  // A failed accept costs that client, which tries again.
  server.on("error", () => undefined);
  const inode = inodeOf(join(home.folder, bound));
  renameSync(join(home.folder, bound), path);

  const watch = setInterval(() => {
    if (inodeOf(path) !== inode) resident.onOrphaned();
  }, orphanCheckMs);
  return {
    leave() {
      clearInterval(watch);
      if (inodeOf(path) === inode) rmSync(path, { force: true });
      server.close();
      unlock();
    },
  };
}
