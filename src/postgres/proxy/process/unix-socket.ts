/** The Unix socket in `unix_socket_dir`. Its name may pass to a successor, so a proxy removes only its own file. */
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, lstatSync, renameSync, rmSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { codeOf } from "../../../core/errors.js";
import type { Log } from "../../../daemon/log.js";
import { inodeOf } from "../../../daemon/listen.js";
import { socketPath } from "../../wire/dial.js";
import type { Settings } from "../config/settings.js";
import { type Accept, listen, type Listener } from "./listener.js";

export interface UnixListener extends Listener {
  /** Nobody's socket has the name. */
  isGone(): boolean;
  close(): void;
}

export async function listenOnUnix(settings: Settings, accept: Accept, log: Log): Promise<UnixListener> {
  const { unix_socket_dir: folder, unix_socket_group: group } = settings;
  const path = socketPath(folder, settings.listen_port);
  const name = path.replace("\0", "@");
  if (path.startsWith("\0")) {
    const server = await listen(name, () => ({ path }), settings.listen_backlog, accept, log);
    return { name, isGone: () => false, close: () => void server.close() };
  }

  const isSocket = lstatSync(path, { throwIfNoEntry: false })?.isSocket() === true;
  const isLive = isSocket && !(await isDead(path));
  // A lock file beside it shows that it is PostgreSQL's own.
  const replaces = isLive ? settings.so_reuseport && !existsSync(`${path}.lock`) : isSocket;
  // By a rename, so that no client finds the name missing.
  const bound = replaces ? join(folder, `.s.${randomBytes(3).toString("hex")}`) : path;
  // The socket's file has its mode from its first moment.
  const mask = process.umask(0o777 & ~settings.unix_socket_mode);
  const listening = listen(name, () => ({ path: bound }), settings.listen_backlog, accept, log);
  process.umask(mask);
  const server = await listening;
  const inode = inodeOf(bound);
  try {
    // Node can only change a file's group by number.
    if (group !== "") execFileSync("chgrp", ["--", group, bound], { stdio: "pipe" });
    renameSync(bound, path);
  } catch (error) {
    server.close();
    throw error;
  }
  if (isLive) log(`took ${name} over from the proxy that was listening there`);
  return {
    name,
    isGone: () => inodeOf(path) === undefined,
    close() {
      const present = inodeOf(path);
      if (present === inode) rmSync(path, { force: true });
      // Node unlinks the name that it bound when it closes, whoever has it by then.
      if (present === inode || present === undefined || replaces) server.close();
    },
  };
}

/** A socket's file outlives a process that was killed. */
async function isDead(path: string): Promise<boolean> {
  const socket = connect(path);
  try {
    await once(socket, "connect");
    return false;
  } catch (error) {
    return codeOf(error) === "ECONNREFUSED";
  } finally {
    socket.destroy();
  }
}
