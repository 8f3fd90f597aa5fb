/** `fairgate proxy`: a proxy in the foreground, with its sockets, files and signals. */
import { execFileSync } from "node:child_process";
import { closeSync, openSync, unwatchFile, watchFile, writeSync } from "node:fs";
import { FairgateError, messageOf } from "../../../core/errors.js";
import { loadLibrary, systemCallsFor } from "../../../core/native-library.js";
import { printable } from "../../../core/text.js";
import { logToStderr } from "../../../daemon/log.js";
import { parseAuthFile } from "../config/auth-file.js";
import { type Config, isLoopback } from "../config/config.js";
import { isFixedAtStart, settingNames } from "../config/settings.js";
import { readText } from "../config/source.js";
import { Endpoints } from "./endpoints.js";
import { Proxy } from "../proxy.js";
import { obeySignals } from "./signals.js";

export interface ServeOptions {
  /** The log goes only to `logfile`. */
  readonly quiet?: boolean | undefined;
  /** In place of the key `user`. */
  readonly user?: string | undefined;
}

const authFileCheckMs = 1000;

/** Resolves when the proxy has stopped. The caller ends the process, which tells the console's clients so. */
export async function serve(read: () => Config, options: ServeOptions = {}): Promise<void> {
  const config = read();
  const { settings } = config;
  let logFile: number | undefined;
  let watched = "";

  function log(message: string): void {
    if (!options.quiet) logToStderr(message);
    try {
      if (logFile !== undefined)
        writeSync(logFile, `${new Date().toISOString()} ${printable(message, 2000)}\n`);
    } catch {
      // A full disk is no reason to stop serving.
    }
  }

  /** The log is opened again at each reload, which is how it is rotated. */
  function takeUp({ settings: { logfile, auth_file }, warnings, asksServer }: Config): void {
    if (asksServer && !config.asksServer && !settings.listen_addr.every(isLoopback)) {
      throw new Error("with no auth_file or auth_user, the proxy may listen on loopback only");
    }
    const opened =
      logfile === "" ? undefined : attempt(`open ${logfile}`, () => openSync(logfile, "a", 0o640));
    if (logFile !== undefined) closeSync(logFile);
    logFile = opened;
    for (const warning of warnings) log(`warning: ${warning}`);
    if (watched === auth_file) return;
    if (watched !== "") unwatchFile(watched);
    if ((watched = auth_file) !== "") watchFile(watched, { interval: authFileCheckMs }, rereadUsers);
  }

  function rereadUsers(): void {
    try {
      proxy.apply({ ...proxy.pools.config, secrets: parseAuthFile(readText(watched), watched) });
      log(`read ${watched} again`);
    } catch (error) {
      log(`the old users stay: ${messageOf(error)}`);
    }
  }

  function reload(): Config {
    try {
      const next = read();
      if (config.hasKeys && !next.hasKeys)
        throw new Error("the file now has no key of [pgbouncer]; is it empty or half written?");
      takeUp(next);
      const fixed = settingNames.filter(isFixedAtStart);
      for (const name of fixed.filter((name) => String(next.settings[name]) !== String(settings[name]))) {
        log(`warning: a new ${name} takes a restart`);
      }
      log("reloaded the config");
      const kept = Object.fromEntries(fixed.map((name) => [name, settings[name]]));
      return { ...next, settings: { ...next.settings, ...kept } };
    } catch (error) {
      throw new FairgateError("FAIRGATE_CONFIG", `the old config stays: ${messageOf(error)}`);
    }
  }

  // The user that it becomes may not be able to read the library.
  if (settings.so_reuseport) systemCallsFor("so_reuseport");
  else loadLibrary();
  const { user = settings.user } = options;
  if (user !== "") become(user);
  takeUp(config);
  const endpoints = new Endpoints(config, log);
  const proxy = new Proxy(config, {
    log,
    reload,
    takeUp,
    stopListening: endpoints.stopListening.bind(endpoints),
    handOver: endpoints.handOver.bind(endpoints),
    siblings: endpoints.siblings.bind(endpoints),
  });
  obeySignals(proxy);
  const { descriptors } = proxy.clients;
  if (!descriptors.hasRoomFor(settings.max_client_conn)) {
    log(
      `warning: ulimit -n is ${descriptors.limit}, so clients may be refused before max_client_conn (${settings.max_client_conn})`,
    );
  }
  try {
    log(`listening on ${(await endpoints.open(proxy)).join(", ")}`);
    await proxy.stopped;
  } finally {
    endpoints.close();
  }
}

function attempt<T>(what: string, action: () => T): T {
  try {
    return action();
  } catch (error) {
    throw new FairgateError("FAIRGATE_CONFIG", `Cannot ${what}: ${messageOf(error)}.`);
  }
}

function become(user: string): void {
  attempt(`run as the user ${user}`, () => {
    const id = (flag: string): number[] =>
      execFileSync("id", [flag, "--", user], { encoding: "utf8", stdio: "pipe" })
        .trim()
        .split(" ")
        .map(Number);
    const [[uid = NaN], [gid = NaN]] = [id("-u"), id("-g")];
    if (process.getuid?.() === uid) return;
    process.setgroups?.(id("-G"));
    process.setgid?.(gid);
    process.setuid?.(uid);
  });
}
