import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chownSync, existsSync, mkdirSync, mkdtempSync, realpathSync, renameSync, statSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { promisify } from "node:util";

/** PostgreSQL and PgBouncer refuse to run as root, so root runs every server as nobody. */
const serverUser = process.getuid?.() === 0 ? { uid: 65534, gid: 65534 } : undefined;

/** Lets the servers' user read and write `path`. */
export function giveToServer(path: string) {
  if (serverUser) chownSync(path, serverUser.uid, serverUser.gid);
  return path;
}

/** A folder for one server. Whoever starts the server removes it. */
export function serverFolder() {
  return giveToServer(realpathSync(mkdtempSync(join(tmpdir(), "fairgate-server-"))));
}

/** Making a data folder takes seconds, so the first is kept, and later ones are copies. */
export async function fillData(folder: string, program: string, install: () => Promise<unknown>) {
  const cache = join(import.meta.dirname, "../../node_modules/.cache");
  const kept = join(
    cache,
    `fairgate-${basename(program)}-${process.getuid?.()}-${statSync(program).ctimeMs}.tar`,
  );
  if (existsSync(kept)) return void execFileSync("tar", ["-xf", kept, "-C", folder]);
  await install();
  mkdirSync(cache, { recursive: true });
  execFileSync("tar", ["-cSf", `${kept}.${process.pid}`, "-C", folder, "data"]);
  renameSync(`${kept}.${process.pid}`, kept);
}

/** A loopback port that was free a moment ago. */
export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await new Promise((resolve) => server.close(resolve));
  return port;
}

/** Runs a server's own tool, such as initdb, to its end. */
export function runAsServer(program: string, args: string[], cwd: string) {
  return promisify(execFile)(program, args, { cwd, ...serverUser });
}

/** Starts a server, and waits until its output matches `ready`. */
export async function startServer(program: string, args: string[], cwd: string, ready: RegExp) {
  const child = spawn(program, args, {
    cwd,
    ...serverUser,
    env: { PATH: process.env.PATH, LC_ALL: "C" },
    stdio: ["ignore", "pipe", "pipe"],
  });
  const exited = once(child, "exit");
  const onExit = () => child.kill("SIGQUIT");
  process.once("exit", onExit);
  child.once("exit", () => process.off("exit", onExit));
  let log = "";
  await new Promise<void>((resolve, reject) => {
    let started = false;
    for (const stream of [child.stdout, child.stderr]) {
      stream.setEncoding("utf8").on("data", (text) => {
        log += text;
        started ||= ready.test(log);
        if (started) resolve();
      });
    }
    exited.then(() => reject(new Error(`${program} did not start:\n${log}`)), reject);
  });
  return {
    pid: child.pid!,
    /** All that it has printed. */
    log: () => log,
    async stop(signal: NodeJS.Signals = "SIGTERM") {
      child.kill(signal);
      await exited;
    },
  };
}
