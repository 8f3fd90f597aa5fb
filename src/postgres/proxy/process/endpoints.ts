/**
 * All by which a proxy is found: its ports, its Unix socket, its private socket and its pidfile.
 *
 * From the start of a shutdown it takes no clients by TCP. It keeps its metrics and its Unix socket, for the console,
 * until a successor asks for them with HANDOVER. With `so_reuseport` the successor may come first: it shares the
 * ports, and takes the two files' names. The private socket is a proxy's own to the end, so cancels still reach it.
 */
import { existsSync, rmSync, writeFileSync } from "node:fs";
import { codeOf, FairgateError, messageOf } from "../../../core/errors.js";
import type { Log } from "../../../daemon/log.js";
import type { Config } from "../config/config.js";
import type { Settings } from "../config/settings.js";
import { readText } from "../config/source.js";
import { command } from "../control/console-client.js";
import { dirPort, dirsOnPort, newPortDirName, proxyDir } from "./runtime-dirs.js";
import { metricsPages } from "../metrics.js";
import { listenPrivately } from "./private-socket.js";
import type { Proxy } from "../proxy.js";
import type { Accept, Listener } from "./listener.js";
import { clientAddresses, listenForMetrics, listenOnTcp } from "./tcp.js";
import { listenOnUnix, type UnixListener } from "./unix-socket.js";

const handoverWaitMs = 2000;
const filesCheckMs = 1000;

export class Endpoints {
  readonly #config: Config;
  readonly #settings: Settings;
  readonly #log: Log;
  readonly #dirName: string;
  #tcp: Listener[] = [];
  #unix: UnixListener | undefined;
  #metrics: Listener[] = [];
  #closePrivateSocket: (() => void) | undefined;
  #filesCheck: NodeJS.Timeout | undefined;

  constructor(config: Config, log: Log) {
    this.#config = config;
    this.#settings = config.settings;
    this.#log = log;
    this.#dirName = newPortDirName(config.settings);
  }

  /** Gives the names of the places where clients are taken. */
  async open(proxy: Proxy): Promise<string[]> {
    const settings = this.#settings;
    const hosts = await clientAddresses(this.#config);
    if (hosts.length === 0 && settings.unix_socket_dir === "") {
      const advice = "set listen_addr or unix_socket_dir";
      throw new FairgateError("FAIRGATE_CONFIG", `There is nowhere to listen: ${advice}.`);
    }
    await this.#askForHandover();
    await this.#openPrivateSocket(proxy);
    if (settings.metrics_port !== 0) this.#metrics = await listenForMetrics(settings, metricsPages(proxy));
    this.#tcp = await listenOnTcp(hosts, settings, acceptBy(proxy, "tcp"), this.#log);
    if (settings.unix_socket_dir !== "") await this.#openUnix(proxy);
    if (settings.pidfile !== "") writePidFile(settings.pidfile);
    const names = [...this.#tcp, ...(this.#unix ? [this.#unix] : [])].map(({ name }) => name);
    // A signal may have come meanwhile.
    if (proxy.shutdown) await this.stopListening();
    else if (settings.so_reuseport) this.#keepFiles(proxy);
    return names;
  }

  /** The private sockets of this user's other proxies on the same port. */
  siblings(): { host: string; port: number }[] {
    const own = `/${this.#dirName}`;
    try {
      return dirsOnPort(this.#settings.listen_port)
        .filter(({ folder }) => !folder.endsWith(own))
        .map(({ folder }) => ({ host: folder, port: dirPort }));
    } catch {
      // The log has said at the start why there are no private sockets.
      return [];
    }
  }

  async stopListening(): Promise<void> {
    clearTimeout(this.#filesCheck);
    this.#filesCheck = undefined;
    const closing = this.#tcp.splice(0).map(async (listener) => listener.close());
    // On a port that others share, a 503 from here would speak for them all.
    if (this.#settings.so_reuseport) closing.push(this.#closeMetrics());
    await Promise.all(closing);
  }

  handOver(): void {
    this.#unix?.close();
    this.#unix = undefined;
    void this.#closeMetrics();
  }

  /** The process ends next, which closes the ports. */
  close(): void {
    const { pidfile } = this.#settings;
    this.#unix?.close();
    this.#closePrivateSocket?.();
    if (pidfile !== "") removePidFile(pidfile);
  }

  async #closeMetrics(): Promise<void> {
    await Promise.all(this.#metrics.splice(0).map(async (listener) => listener.close()));
  }

  /** One that is not shutting down refuses. The public socket is asked too, since services may each have their own /tmp. */
  async #askForHandover(): Promise<void> {
    const { unix_socket_dir: host, listen_port: port } = this.#settings;
    const asks = this.siblings().map((address) =>
      command(address, "HANDOVER", handoverWaitMs).catch((error: unknown) => {
        if (codeOf(error) === "ECONNREFUSED") rmSync(address.host, { recursive: true, force: true });
      }),
    );
    await Promise.allSettled(asks);
    if (host !== "") await command({ host, port }, "HANDOVER", handoverWaitMs).catch(ignore);
  }

  async #openPrivateSocket(proxy: Proxy): Promise<void> {
    try {
      const runtimeDir = proxyDir(this.#dirName);
      const listening = await listenPrivately(proxy, runtimeDir, ignore, ignore);
      this.#closePrivateSocket = () => {
        listening.close();
        rmSync(runtimeDir.folder, { recursive: true, force: true });
      };
    } catch (error) {
      this.#log(`warning: fairgate status and stop will not find this proxy: ${messageOf(error)}`);
    }
  }

  async #openUnix(proxy: Proxy): Promise<void> {
    this.#unix?.close();
    this.#unix = await listenOnUnix(this.#settings, acceptBy(proxy, "unix"), this.#log);
  }

  /** Whoever shares the two files' names removes them when it ends, as does a successor that is called off. */
  #keepFiles(proxy: Proxy): void {
    const { pidfile } = this.#settings;
    const restore = async (): Promise<void> => {
      if (pidfile !== "" && !existsSync(pidfile)) writePidFile(pidfile);
      if (this.#unix?.isGone()) await this.#openUnix(proxy);
    };
    this.#filesCheck = setTimeout(() => {
      void restore()
        .catch(ignore)
        .then(() => this.#filesCheck?.refresh());
    }, filesCheckMs);
  }
}

function acceptBy({ loginHandler }: Proxy, by: "tcp" | "unix"): Accept {
  return (socket) => {
    loginHandler.accept(socket, by);
  };
}

function ignore(): void {
  // Nothing to do.
}

function writePidFile(path: string): void {
  try {
    writeFileSync(path, `${process.pid}\n`);
  } catch (error) {
    throw new FairgateError("FAIRGATE_CONFIG", `Cannot write ${path}: ${messageOf(error)}.`);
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
