// A process that uses one Node driver as it is told to. peer.py is its twin, and peers.ts gives the protocol.
// Its arguments are the driver (node:sqlite, or the path of a better-sqlite3) and how to get the gate.
import { spawn } from "node:child_process";
import { cpSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { setImmediate, setTimeout } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

const [driver, entry] = process.argv.slice(2);
const require = createRequire(import.meta.url);
const builtIn = driver === "node:sqlite";
const Stock = builtIn ? require(driver).DatabaseSync : require(driver);
const load = () =>
  builtIn ? require("fairgate/node-sqlite").DatabaseSync : require("fairgate/better-sqlite3");
const Database = entry === "loader" ? load() : Stock;

const connections = new Map();
const iterators = new Map();
const holds = new Map();
const changedVariables = new Set();

function sql(name, text) {
  const statement = connections.get(name).prepare(text);
  if (builtIn || statement.reader) return statement.all().map(Object.values);
  statement.run();
  return [];
}

const operations = {
  sql,
  pid: () => process.pid,
  script: (name, text) => void connections.get(name).exec(text),
  close: (name) => void connections.get(name).close(),
  copy: (from, to) => cpSync(from, to, { recursive: true }),
  child: () => spawn("sleep", ["600"], { stdio: "ignore" }).pid,

  variables(values) {
    for (const name of Object.keys(values)) changedVariables.add(name);
    Object.assign(process.env, values);
  },
  open(name, file, { readOnly, ...options }) {
    if (readOnly) options[builtIn ? "readOnly" : "readonly"] = true;
    if (builtIn && entry === "extension") options.allowExtension = true;
    const db = new Database(file, options);
    if (!(db instanceof Stock)) throw new Error(`This is not a connection of ${driver}.`);
    if (entry === "extension") db.loadExtension(require("fairgate/extension").extensionPath);
    connections.set(name, db);
  },
  async drop(name) {
    connections.delete(name);
    setFlagsFromString("--expose-gc");
    for (let round = 0; round < 3; round++) await setImmediate(runInNewContext("gc")());
  },

  iterate(name, text) {
    const statement = connections.get(name).prepare(text);
    const rows = statement.iterate();
    iterators.set(name, { statement, rows });
    return Object.values(rows.next().value);
  },
  drain: (name) => Array.from(iterators.get(name).rows, Object.values),
  abandon: (name) => void iterators.get(name).rows.return(),

  hold(name) {
    let release;
    const ended = connections.get(name).exclusive(() => new Promise((resolve) => (release = resolve)));
    holds.set(name, [...(holds.get(name) ?? []), () => (release(), ended)]);
  },
  release: (name) => holds.get(name).pop()(),

  /** Opens `copy` on what the connection serializes. */
  serialize(name, copy) {
    const image = connections.get(name).serialize();
    connections.set(copy, new Database(builtIn ? ":memory:" : image));
    if (builtIn) connections.get(copy).deserialize(image);
  },
  /** A number among the steps is a pause, in ms. `$last` stands for the last value that was read. */
  async repeat(name, rounds, steps) {
    let last;
    for (let round = 0; round < rounds; round++) {
      for (const step of steps) {
        if (typeof step === "number") await setTimeout(step);
        else last = sql(name, step.replace("$last", last))[0]?.[0] ?? last;
      }
    }
  },

  reset() {
    for (const { rows } of iterators.values()) rows.return();
    for (const db of connections.values()) if (builtIn ? db.isOpen : db.open) db.close();
    for (const name of changedVariables) delete process.env[name];
    for (const each of [connections, iterators, holds, changedVariables]) each.clear();
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [operation, ...args] = JSON.parse(line);
  let answer;
  try {
    answer = { value: await operations[operation](...args) };
  } catch (error) {
    answer = { error: { ...error, name: error.name, message: error.message, aside: error.cause } };
  }
  // A warning is written on the next tick, and has to come before the answer.
  await setImmediate();
  console.log(JSON.stringify(answer));
}
