// Stock better-sqlite3, used as well as each strategy allows, with statements prepared once for a connection.
// The drop-in is the code of `stock`, in the environment of `fairgate run`.
import { createRequire } from "node:module";
import type Stock from "better-sqlite3";
import { codeOf, invariant } from "../../../core/errors.js";
import type { Write } from "./protocol.js";
import { claimed, type Connect, type Done, type Perform } from "./connection.js";

const Driver = createRequire(import.meta.url)("better-sqlite3") as typeof Stock;
const neverSignalled = new Int32Array(new SharedArrayBuffer(4));

export const connect: Connect = ({ contender, file, synchronous }) => {
  const busyTimeout = contender === "stock-immediate" ? { timeout: 60_000 } : {};
  const db = new Driver(file, { fileMustExist: true, ...busyTimeout });
  // Unless it is told, better-sqlite3 drops to NORMAL in WAL mode. On macOS only `fullfsync` reaches the disk.
  db.exec(`PRAGMA synchronous = ${synchronous}; PRAGMA fullfsync = ${String(synchronous === "full")}`);
  if (contender === "stock-retry") db.pragma("busy_timeout = 0");
  return {
    prepare(write) {
      const work = workOf(db, write);
      if (contender === "stock-immediate") {
        const transaction = db.transaction(work);
        return (job) => transaction.immediate(job);
      }
      const attempt = write.kind === "batch" ? db.transaction(work) : work;
      return contender === "stock-retry" ? retrying(attempt) : (job) => attempt(job);
    },
    verify() {
      const setting = (name: string) => db.pragma(name, { simple: true });
      invariant(setting("journal_mode") === "wal", "stock runs in WAL mode");
      invariant(setting("synchronous") === (synchronous === "full" ? 2 : 1), `stock runs at ${synchronous}`);
      invariant(
        "exclusive" in db === (contender === "drop-in"),
        "the drop-in takes turns, and stock does not",
      );
    },
    close: () => db.close(),
  };
};

function workOf(db: Stock.Database, write: Write): (job: number) => Done {
  if (write.kind === "batch") {
    const statements = write.statements.map((sql) => db.prepare(sql));
    return (job) => {
      for (const statement of statements) {
        if (statement.run(job).changes !== 1) throw new Error(`Job ${job} was not in the state expected.`);
      }
      return { changes: 1 };
    };
  }
  const statement = db.prepare(write.sql);
  const { kind, params } = write;
  // Unlike `get`, `all` runs the statement to its end, and so reports a commit that fails.
  return kind === "claim" ? () => claimed(statement.all(params)[0]) : () => statement.run(params);
}

function retrying(attempt: (job: number) => Done): Perform {
  // A stack for each busy error would cost more than the attempt does.
  Error.stackTraceLimit = 0;
  return (job, stopAt) => {
    do {
      try {
        return attempt(job);
      } catch (error) {
        if (!codeOf(error).startsWith("SQLITE_BUSY")) throw error;
      }
      Atomics.wait(neverSignalled, 0, 0, 1);
    } while (Date.now() < stopAt);
    return undefined;
  };
}
