// A program that knows only better-sqlite3. It answers each line of JSON with another. program.py is its twin.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const Database = createRequire(import.meta.url)("better-sqlite3");

const select = "SELECT id, name, state FROM jobs WHERE id = ?";
const insert = "INSERT INTO events (writer, number, note) VALUES (?, ?, ?)";
const note = "x".repeat(100);
const neverSignalled = new Int32Array(new SharedArrayBuffer(4));
const sleep = (ms) => Atomics.wait(neverSignalled, 0, 0, ms);

let settings, db, selecting, inserting, readThenWrite;
let [reads, written] = [0, 0];

const connect = () =>
  new Database(settings.file, { timeout: 60_000 }).exec(`PRAGMA synchronous = ${settings.synchronous}`);
const read = (statement = selecting) => statement.get(1 + ((++reads * 7919) % 10_000));

function write(statement = inserting) {
  statement.run(settings.writer, written, note);
  written++;
}

const reconnecting = (sql, work) => () => {
  const connection = connect();
  work(connection.prepare(sql));
  connection.close();
};

const operations = {
  read,
  prepare: () => read(db.prepare(select)),
  write,
  transaction: () => readThenWrite(),
  "connect-read": reconnecting(select, read),
  "connect-write": reconnecting(insert, write),
};

const steps = {
  open(message) {
    if (db?.open) db.close();
    [settings, written] = [{ ...settings, ...message }, 0];
    db = connect();
    [selecting, inserting] = [db.prepare(select), db.prepare(insert)];
    readThenWrite = db.transaction(() => read() && write());
    return { gated: "exclusive" in db };
  },
  close: () => void db.close(),
  count: () => ({ written }),
  /** The time of `count` operations together. */
  repeat({ operation, count }) {
    const work = operations[operation];
    const began = performance.now();
    for (let done = 0; done < count; done++) work();
    return { ms: performance.now() - began };
  },
  /** The time of each operation between two instants. */
  during({ operation, startAt, stopAt, pauseMs }) {
    const latenciesMs = [];
    sleep(startAt - Date.now());
    while (Date.now() < stopAt) {
      const began = performance.now();
      operations[operation]();
      latenciesMs.push(performance.now() - began);
      if (pauseMs) sleep(pauseMs);
    }
    return { latenciesMs };
  },
  hold: () => void (db.exec("BEGIN IMMEDIATE"), write()),
  commit: () => void db.exec("COMMIT"),
};

for await (const line of createInterface({ input: process.stdin })) {
  const message = JSON.parse(line);
  console.log(JSON.stringify(steps[message.step](message) ?? {}));
}
