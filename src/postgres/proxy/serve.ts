/** `fairgate proxy`: a proxy in the foreground, with its sockets, files and signals. */
import { execFileSync } from "node:child_process";
import { closeSync, openSync, rmSync, unwatchFile, watchFile, writeFileSync, writeSync } from "node:fs";
import type { Server } from "node:net";
import { FairgateError, messageOf } from "../../core/errors.js";
import { printable } from "../../core/text.js";
import { servePages } from "../../daemon/http-pages.js";
import { logToStderr } from "../../daemon/log.js";
import type { Residence } from "../../daemon/residence.js";
import { parseAuthFile } from "./config/auth-file.js";
import type { Config } from "./config/config.js";
import { isFixedAtStart, settingNames } from "./config/settings.js";
import { readText } from "./config/source.js";
import { portHomeName, proxyHome } from "./homes.js";
import { listenForClients } from "./listeners.js";
import { metricsPages } from "./metrics.js";
import { listenInHome } from "./private-socket.js";
import { Proxy } from "./proxy.js";
import { obeySignals } from "./signals.js";

const authFileCheckMs = 1000;

/** Resolves when the proxy has stopped. The caller ends the process, which tells the console's clients so. */
export async function serve(read: () => Config): Promise<void> {
  const config = read();
  const { settings } = config;
  const servers: Server[] = [];
  let logFile: number | undefined;
  let watched = "";
  let residence: Residence | undefined;

  function log(message: string): void {
    logToStderr(message);
    try {
      if (logFile !== undefined)
        writeSync(logFile, `${new Date().toISOString()} ${printable(message, 2000)}\n`);
    } catch {
      // A full disk is no reason to stop serving.
    }
  }

  /** The log is opened again at each reload, which is how it is rotated. */
  function takeUp({ settings: { logfile, auth_file }, warnings }: Config): void {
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

  function stopListening(): void {
    for (const server of servers.splice(0)) server.close();
  }

  if (settings.user !== "") become(settings.user);
  takeUp(config);
  const proxy = new Proxy(config, { log, reload, takeUp, stopListening });
  obeySignals(proxy);
  try {
    const accept: Parameters<typeof listenForClients>[2] = (socket, by) => {
      proxy.door.accept(socket, by);
    };
    const names = await listenForClients(config, servers, accept, log);
    const { metrics_addr: host, metrics_port: port, pidfile } = settings;
    if (port !== 0) await servePages(host === "*" ? "0.0.0.0" : host, port, metricsPages(proxy));
    try {
      // The port is the lock: a successor takes the private socket over while this process drains.
      residence = await listenInHome(proxy, proxyHome(portHomeName(settings.listen_port)), ignore, ignore);
    } catch (error) {
      log(`warning: fairgate status and stop will not find this proxy: ${messageOf(error)}`);
    }
    if (pidfile !== "") {
      attempt(`write ${pidfile}`, () => {
        writeFileSync(pidfile, `${process.pid}\n`);
      });
    }
    log(`listening on ${names.join(", ")}`);
    await proxy.stopped;
    if (pidfile !== "") removePidFile(pidfile);
  } finally {
    stopListening();
    residence?.leave();
  }
}

function ignore(): void {
  // Nothing to do.
}

function attempt<T>(what: string, action: () => T): T {
  try {
    return action();
  } catch (error) {
    throw new FairgateError("FAIRGATE_CONFIG", `Cannot ${what}: ${messageOf(error)}.`);
  }
}

/** A successor may have written its own. */
function removePidFile(path: string): void {
  try {
    if (Number(readText(path)) === process.pid) rmSync(path);
  } catch {
    // It is gone already.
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
