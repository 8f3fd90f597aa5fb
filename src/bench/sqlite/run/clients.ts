// The programs that write: one worker for Node and one for Python, which speak the same protocol.
import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { FairgateError } from "../../../core/errors.js";
import { leanEnvironment, type Program } from "./child.js";
import type { Client, ContenderName } from "../contenders.js";

export interface Workers {
  /** The version of Python, and of the SQLite that stock uses there. */
  versions?: { python: string; sqlite: string };
  programOf(contender: ContenderName): Program;
}

/** Gives the environment that `fairgate run` would make of another. */
export type Gating = (environment: NodeJS.ProcessEnv) => NodeJS.ProcessEnv;

const beside = (path: string) => fileURLToPath(new URL(path, import.meta.url));

export function workersOf(client: Client, gated: Gating): Workers {
  // Nothing of the user's may give stock a drop-in, or give the drop-in other settings than stock's.
  const plain = {
    ...leanEnvironment(),
    PYTHONPATH: undefined,
    FAIRGATE_TIMEOUT_MS: undefined,
    FAIRGATE_WAL: undefined,
    FAIRGATE_BEGIN: undefined,
    FAIRGATE_SYNC: undefined,
    FAIRGATE_RUN: undefined,
    FAIRGATE_ONLY: undefined,
    FAIRGATE_EXCEPT: undefined,
  };
  const environmentOf = (contender: ContenderName) =>
    contender === "drop-in" ? { ...gated(plain), FAIRGATE_QUIET: "1" } : plain;

  if (client === "node") {
    // Eight seconds after it starts, V8 compacts what loading the modules left behind. That is a cost of
    // starting, and workers that are held back would all pay it at the instant of their release.
    const args = ["--no-memory-reducer", beside("../worker/main.js")];
    return { programOf: (contender) => ({ command: process.execPath, args, env: environmentOf(contender) }) };
  }

  const [command, python, sqlite] = findPython(plain);
  const folder = beside("../../../../python");
  return {
    versions: { python, sqlite },
    programOf: (contender) => ({
      command,
      args: [`${folder}/bench/worker.py`],
      env: ["fairgate", "local"].includes(contender)
        ? { ...plain, PYTHONPATH: folder }
        : environmentOf(contender),
    }),
  };
}

const probe = `import json, sqlite3, sys
assert sys.version_info >= (3, 9)
print(json.dumps([sys.executable, sys.version.split()[0], sqlite3.sqlite_version]))`;

/** Gives the interpreter's own path: a version manager's shim can take longer to start than Python does. */
function findPython(env: NodeJS.ProcessEnv): [path: string, version: string, sqlite: string] {
  const name = env.PYTHON ?? "python3";
  try {
    const answer = execFileSync(name, ["-c", probe], { env, encoding: "utf8", stdio: "pipe" });
    return JSON.parse(answer) as [string, string, string];
  } catch {
    throw new FairgateError(
      "FAIRGATE_CONFIG",
      `--client python needs Python 3.9 or later, with sqlite3, and "${name}" is not that. Name one in PYTHON.`,
    );
  }
}
