import { lstatSync, symlinkSync } from "node:fs";
import { type RuntimeDir, makeRuntimeDir } from "../../../daemon/runtime-dir.js";
import { listen, type Listening } from "../../../daemon/listen.js";
import { socketPath } from "../../wire/dial.js";
import { dirPort } from "./runtime-dirs.js";
import type { Proxy } from "../proxy.js";

/** Listens in a folder that only this user can enter. Whoever comes that way is an admin of the console. */
export function listenPrivately(
  proxy: Proxy,
  runtimeDir: RuntimeDir,
  unlock: () => void,
  onOrphaned: () => void,
): Promise<Listening> {
  makeRuntimeDir(runtimeDir);
  const alias = socketPath(runtimeDir.folder, dirPort);
  if (!lstatSync(alias, { throwIfNoEntry: false })) symlinkSync("socket", alias);
  return listen(runtimeDir, unlock, {
    onConnection: (socket) => {
      proxy.loginHandler.accept(socket, "private");
    },
    onOrphaned,
  });
}
