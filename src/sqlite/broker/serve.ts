import { rmSync } from "node:fs";
import { messageOf, FairgateError } from "../../core/errors.js";
import { becomeOwner, type RuntimeDir } from "../../daemon/runtime-dir.js";
import { prepareLock, takeLock } from "../../daemon/lock.js";
import { logToFile, logToStderr } from "../../daemon/log.js";
import { listen } from "../../daemon/listen.js";
import { canonicalFile, checkWritable, gateOf, inMemory, networkFileSystemOf } from "../file.js";
import { nativeOrNone } from "../native.js";
import { Broker } from "./broker.js";
import { ownerOf } from "./file-watch.js";

const idleExitMs = 10_000;
/** Long enough for a broker that is leaving to be gone. */
const lockWaitMs = 500;
const takeoverTries = 5;
const stopSignals = ["SIGTERM", "SIGINT", "SIGHUP"] as const;

export interface ServeOptions {
  /** It takes over from any other broker, and never idles out. Otherwise it gives way to one that is there. */
  readonly foreground: boolean;
  /** It listens only once it has shown that it can run SQL. Otherwise it may never need to. */
  readonly forSql?: boolean;
  /** Called once it listens. */
  readonly onServing?: (broker: Broker) => void;
}

/** Runs the broker of `target` in this process until it stops. */
export async function serve(target: string, options: ServeOptions): Promise<void> {
  const file = canonicalFile(target);
  try {
    if (file === inMemory) throw new Error("a database in memory has no broker");
    const network = networkFileSystemOf(file);
    if (network) throw new Error(`it is on ${network}, where WAL is not safe`);
    const runtimeDir = gateOf(file);
    const unlock = await lock(file, runtimeDir, options.foreground);
    if (unlock) await run(file, runtimeDir, unlock, options);
  } catch (error) {
    if (error instanceof FairgateError) throw error;
    throw new FairgateError("FAIRGATE_CONFIG", `Cannot serve ${file}: ${messageOf(error)}.`, "not-started", {
      cause: error,
    });
  }
}

async function lock(
  file: string,
  runtimeDir: RuntimeDir,
  foreground: boolean,
): Promise<(() => void) | undefined> {
  // The file's owner may not be able to read this code.
  const control = foreground ? await import("../control/broker-control.js") : undefined;
  prepareLock();
  nativeOrNone();
  becomeOwner(runtimeDir);
  checkWritable(file);
  if (!control) return takeLock(runtimeDir, lockWaitMs);
  for (let tries = 0; tries < takeoverTries; tries++) {
    const unlock = takeLock(runtimeDir, tries === 0 ? 0 : lockWaitMs);
    if (unlock) return unlock;
    await control.stopBroker(file, { unlessSupervised: true });
  }
  throw new Error("another broker keeps taking its lock");
}

async function run(
  file: string,
  runtimeDir: RuntimeDir,
  unlock: () => void,
  options: ServeOptions,
): Promise<void> {
  const log = options.foreground ? logToStderr : logToFile(runtimeDir);
  const broker = new Broker({ file, log, idleExitMs: options.foreground ? Infinity : idleExitMs });
  if (options.forSql) await broker.startSql();
  const onSignal = (signal: string): void => {
    broker.stop(signal);
  };
  for (const signal of stopSignals) process.on(signal, onSignal);
  try {
    const listening = await listen(runtimeDir, unlock, {
      onConnection: (socket) => {
        broker.accept(socket);
      },
      onOrphaned: () => {
        broker.stop(`${runtimeDir.folder} was removed`);
      },
    });
    log(`serving ${file}`);
    options.onServing?.(broker);
    const closed = await broker.run(() => {
      listening.close();
      // The new owner could neither use this folder nor remove it.
      const owner = ownerOf(file) ?? runtimeDir.owner.uid;
      if (owner !== runtimeDir.owner.uid && ownerOf(runtimeDir.folder) === runtimeDir.owner.uid)
        removeFolder(runtimeDir);
    });
    // `process.exit` would wait for the SQL thread.
    if (!closed) process.kill(process.pid, "SIGKILL");
  } finally {
    for (const signal of stopSignals) process.off(signal, onSignal);
  }
}

function removeFolder({ folder }: RuntimeDir): void {
  try {
    rmSync(folder, { recursive: true });
  } catch {
    // Its parent has changed hands too. Clients then say that the folder has to go.
  }
}
