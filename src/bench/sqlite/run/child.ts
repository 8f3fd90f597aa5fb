import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { messageOf } from "../../../core/errors.js";

const maxStderrLength = 2000;

/** The environment for the benchmark's processes, less what would slow or change every start of Node. */
export function leanEnvironment(): NodeJS.ProcessEnv {
  return { ...process.env, NODE_OPTIONS: undefined, NODE_EXTRA_CA_CERTS: undefined };
}

export interface Program {
  command: string;
  args: string[];
  env: NodeJS.ProcessEnv;
}

/** A process that answers each line of JSON with one of its own. */
export interface Child {
  readonly pid: number | undefined;
  /** Resolves, with the reason in words, once the process is gone. */
  readonly ended: Promise<string>;
  /** Rejects if the process ends before it answers. */
  ask(message: object): Promise<unknown>;
  kill(): void;
}

export function startChild({ command, args, env }: Program): Child {
  const child = spawn(command, args, { env });
  let stderr = "";
  const ended = new Promise<string>((resolve) => {
    child.on("error", (error) => {
      resolve(`it could not start (${messageOf(error)}). Check \`ulimit -n\` and \`ulimit -u\`.`);
    });
    child.on("close", (status, signal) => {
      resolve(stderr.trim() || `it ended with ${signal ?? `status ${String(status)}`}.`);
    });
  });
  const failure = async () => new Error(`A writing process failed: ${await ended}`);
  const kill = () => void child.kill("SIGKILL");

  // A process that did not start may have no streams at all.
  if (child.pid === undefined) {
    return { pid: undefined, ended, kill: () => undefined, ask: async () => Promise.reject(await failure()) };
  }

  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    stderr = (stderr + text).slice(-maxStderrLength);
  });
  // A write to a dead process fails, and `ask` reports the death itself.
  child.stdin.on("error", () => undefined);
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();

  return {
    pid: child.pid,
    ended,
    kill,
    async ask(message) {
      child.stdin.write(`${JSON.stringify(message)}\n`);
      const line = await lines.next();
      if (line.done) throw await failure();
      return JSON.parse(line.value) as unknown;
    },
  };
}
