import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import Sqlite from "better-sqlite3";
import { root, start } from "../support/processes.js";
import { findProgram, lacks } from "../support/tools.js";

export type Role = "broker" | "local" | "Python broker" | "Python local" | "drop-in" | "reader";

export interface Answer {
  rows?: string[];
  error?: { code: string; message: string; outcome?: string };
}

const python = findProgram("python3", ["/usr/bin"]) ?? findProgram("python3");
const pythonVariables = {
  PYTHONPATH: join(root, "python"),
  FAIRGATE_BIN: join(root, "dist/cli/main.js"),
  FAIRGATE_NODE: process.execPath,
};

/** The roles of the two kinds of handle, in each language. */
export const handles: [broker: Role, local: Role][] = [["broker", "local"]];
if (!lacks("Python", python)) handles.push(["Python broker", "Python local"]);

/** A process with a connection, which it opens when it is first needed, and again after `close`. */
export function member(role: Role, file: string) {
  const [program, script, env] = role.startsWith("Python")
    ? [python!, "member.py", pythonVariables]
    : [process.execPath, "member.js", {}];
  const child = start(program, [join(import.meta.dirname, script), role, file], { env });
  let stderr = "";
  child.child.stderr.on("data", (text) => (stderr += text));
  return {
    role,
    pid: child.pid,
    stderr: () => stderr,
    async ask(line: string): Promise<Answer> {
      child.tell(line);
      return JSON.parse(await child.line());
    },
  };
}

export function makeDatabase(file: string, ...values: string[]) {
  const db = new Sqlite(file).exec("PRAGMA journal_mode = WAL; CREATE TABLE t (v PRIMARY KEY, padding)");
  for (const value of values) db.prepare("INSERT INTO t VALUES (?, NULL)").run(value);
  db.close();
}

/** What the files at the path hold, read from a copy so that they are left as they are. */
export function rowsAt(file: string, suffixes = ["-wal", ""]) {
  const copy = join(dirname(file), "copy");
  try {
    // copyFileSync never returns if the file shrinks meanwhile.
    for (const suffix of suffixes)
      if (existsSync(file + suffix)) writeFileSync(copy + suffix, readFileSync(file + suffix));
    using db = Object.assign(new Sqlite(copy), { [Symbol.dispose]: () => void db.close() });
    const verdict = db.pragma("integrity_check", { simple: true });
    if (verdict !== "ok") throw new Error(`${file} is corrupt: ${verdict}`);
    return db.prepare("SELECT v FROM t ORDER BY rowid").pluck().all() as string[];
  } finally {
    for (const suffix of ["", "-wal", "-shm"]) rmSync(copy + suffix, { force: true });
  }
}

/** The files that were set aside beside `file`, as one text in which to look for a value. */
export function keptBeside(file: string) {
  const names = readdirSync(dirname(file)).filter((name) => name.includes(".kept-"));
  return names.map((name) => readFileSync(join(dirname(file), name), "latin1")).join();
}
