/**
 * The peer processes. A request is one line, `["operation", ...arguments]`, and so is its answer: `{ value }` or
 * `{ error }`. A process takes far longer to start than a case to run, so one that ends a case well is used again.
 */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, mkdtempSync, openSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { root } from "../support/processes.js";
import { type Driver, type Way, ways } from "./drivers.js";

export type Peer = Awaited<ReturnType<typeof startPeer>>;

export async function startPeer(driver: Driver, way: Way, variables = {}) {
  const { entry, before = [], env: wayVariables }: any = ways[way];
  const [program, ...args] = [...before, driver.program, ...driver.args, entry];
  const path = entry === "stock" ? undefined : join(root, "python");
  const env = {
    ...process.env,
    NODE_EXTRA_CA_CERTS: undefined,
    PYTHONPATH: path,
    ...wayVariables,
    ...variables,
  };
  // In a file, whatever it wrote before an answer is there to be read once the answer has come.
  const folder = mkdtempSync(join(tmpdir(), "fairgate-peer-"));
  const log = openSync(join(folder, "stderr"), "a+");
  const reader = openSync(join(folder, "stderr"), "r");
  rmSync(folder, { recursive: true });
  // It has a process group of its own, so that `end` reaches its children too.
  const child = spawn(program, args, { env, stdio: ["pipe", "pipe", log], detached: true });
  closeSync(log);
  const exited = once(child, "exit");
  child.stdin!.on("error", () => undefined);
  const lines = createInterface({ input: child.stdout! })[Symbol.asyncIterator]();

  const peer = {
    pid: 0,
    unanswered: 0,
    /** It was signalled, or has state that `reset` does not clear. */
    spent: false,
    exited,
    async ask(...request: unknown[]) {
      peer.unanswered++;
      child.stdin!.write(`${JSON.stringify(request)}\n`);
      const line = await lines.next();
      if (line.done) throw new Error(`The peer has ended. ${peer.spent ? "" : peer.stderr()}`);
      peer.unanswered--;
      const { value, error } = JSON.parse(line.value);
      if (error) throw Object.assign(new Error(error.message), error, { request });
      return value;
    },
    /** What it has written since the last call. */
    stderr: () => readFileSync(reader, "utf8"),
    async end() {
      peer.spent = true;
      try {
        process.kill(-child.pid!, "SIGKILL");
      } catch {
        // They have all ended.
      }
      await exited;
      closeSync(reader);
    },
  };
  peer.pid = await peer.ask("pid");
  return peer;
}

/** The peers of one driver that no case is using. */
export class Pool {
  readonly #idle = new Map<Way, Peer[]>();
  constructor(readonly driver: Driver) {}

  async take(way: Way) {
    return this.#idle.get(way)?.pop() ?? (await startPeer(this.driver, way));
  }

  async give(way: Way, peer: Peer) {
    if (peer.spent || peer.unanswered > 0) return peer.end();
    await peer.ask("reset");
    this.#idle.set(way, [...(this.#idle.get(way) ?? []), peer]);
  }

  async end() {
    await Promise.all([...this.#idle.values()].flat().map((peer) => peer.end()));
    this.#idle.clear();
  }
}
