/** Finding a proxy, looking at it and stopping it. All go by its console. */
import { userInfo } from "node:os";
import { codeOf, FairgateError, messageOf } from "../../../core/errors.js";
import { duration } from "../../../core/text.js";
import { checkRuntimeDir, type RuntimeDir, Unavailable } from "../../../daemon/runtime-dir.js";
import { securityOf } from "../../url/security.js";
import { isPostgresUrl, passwordOf, readUrl } from "../../url/url.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import { consoleName } from "../config/entries.js";
import { parseIni } from "../config/ini.js";
import { settingKeys } from "../config/settings.js";
import { readText } from "../config/source.js";
import { readValue } from "../config/values.js";
import { command, type ConsoleAddress } from "./console-client.js";
import { existingDirs, dirPort, dirsOnPort, sharedDirPrefix } from "../process/runtime-dirs.js";
import type { ProxyStatus } from "../view.js";

export type { ProxyStatus } from "../view.js";

const answerWaitMs = 5000;
const stopWaitMs = 30_000;

/**
 * Where the console of `target` may be, likeliest first. `target` is a config file, the URL of a shared pool's
 * database, the URL of a proxy that this user runs on this host, or the URL of any proxy's console.
 */
function candidates(target: string): ConsoleAddress[] {
  const inDirs = (runtimeDirs: RuntimeDir[]): ConsoleAddress[] =>
    runtimeDirs.filter(checkRuntimeDir).map(({ folder }) => ({ host: folder, port: dirPort }));
  if (!isPostgresUrl(target)) {
    const entries = parseIni(readText(target), target).filter(({ section }) => section === "pgbouncer");
    const setting = (name: "listen_port" | "peer_id"): number => {
      const [kind, fallback] = settingKeys[name];
      const entry = entries.findLast(({ key }) => key === name);
      return entry ? readValue(kind, name, entry.value, entry) : Number(fallback);
    };
    return inDirs(dirsOnPort(setting("listen_port"), setting("peer_id")));
  }
  const url = readUrl(target);
  const { user = userInfo().username, dbname: database = user } = url.parameters;
  const [{ host, port } = { host: "", port: 0 }] = url.hosts;
  const prefix = sharedDirPrefix({ hosts: url.hosts, target: url.target, user, database });
  const isLocal = /^(localhost$|127\.|::1$|\/)/.test(host);
  return [
    ...inDirs(existingDirs((name) => name.startsWith(prefix))),
    ...inDirs(isLocal ? dirsOnPort(port) : []),
    ...(database === consoleName
      ? [
          {
            host,
            port,
            user,
            password: passwordOf(url, { host, port }, database, user),
            security: securityOf(url),
          },
        ]
      : []),
  ];
}

async function* running(target: string): AsyncGenerator<[ConsoleAddress, ProxyStatus]> {
  try {
    for (const address of candidates(target)) {
      const answer = await command(address, "SHOW STATUS", answerWaitMs).catch((error: unknown) => {
        if (!/^(ENOENT|ECONNREFUSED)$/.test(codeOf(error))) throw error;
      });
      if (answer !== undefined) yield [address, JSON.parse(answer) as ProxyStatus];
    }
  } catch (error) {
    if (error instanceof FairgateError) throw error;
    const code =
      error instanceof Unavailable || error instanceof ProtocolError
        ? "FAIRGATE_CONFIG"
        : "FAIRGATE_CONNECTION_LOST";
    throw new FairgateError(code, `Cannot ask the proxy: ${messageOf(error)}.`);
  }
}

/** Options with which a PostgreSQL driver reaches the console of `target`, or undefined if no proxy is running. */
export async function findConsole(target: string) {
  for await (const [{ host, port, user = consoleName, password }] of running(target)) {
    return { host, port, user, password, database: consoleName };
  }
  return undefined;
}

export async function proxyStatus(target: string): Promise<ProxyStatus> {
  for await (const [, status] of running(target)) return status;
  return { running: false, pid: null, clients: 0, holder: null, stats: null, pools: [] };
}

/** Resolves when the open transactions have ended and the proxy has gone. False if there was none. */
export async function stopProxy(target: string): Promise<boolean> {
  let stopped = false;
  for await (const [address, { pid }] of running(target)) {
    await command(address, "SHUTDOWN WAIT_FOR_SERVERS", stopWaitMs, true).catch((error: unknown) => {
      const late = `The proxy (pid ${String(pid)}) is still waiting for a transaction or a session after ${duration(stopWaitMs)}`;
      const message = codeOf(error) === "ETIMEDOUT" ? `${late}. SIGQUIT ends it now` : messageOf(error);
      throw new FairgateError("FAIRGATE_CONNECTION_LOST", `${message}.`);
    });
    stopped = true;
  }
  return stopped;
}
