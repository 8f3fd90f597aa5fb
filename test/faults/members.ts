import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import Sqlite from "better-sqlite3";
import { start } from "../support/processes.js";

export type Role = "broker" | "local" | "drop-in" | "reader";

export interface Answer {
  rows?: string[];
  error?: { code: string; message: string; outcome?: string };
}

/** A process with a connection, which it opens when it is first needed, and again after `close`. */
export function member(role: Role, file: string) {
  const child = start(process.execPath, [join(import.meta.dirname, "member.js"), role, file]);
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
