// worker.c, on better-sqlite3's own SQLite.
import Database from "better-sqlite3";
import { existsSync, openSync, writeSync } from "node:fs";

const [extension, setup, sql, answer, firstTag, pauseUs, habit] = process.argv.slice(2);
const file = openSync("record", "a");
const now = () => process.hrtime.bigint() / 1000n;
const record = (words) => writeSync(file, `${process.pid} ${now()} ${words}`.padEnd(127) + "\n");

function run(db, tag) {
  let value = 0;
  for (const text of sql.split(";")) {
    const statement = db.prepare(text);
    if (statement.reader) value = statement.pluck().all({ tag }).at(-1);
    else statement.run({ tag });
  }
  return value;
}

let db;
for (let tag = BigInt(firstTag); !existsSync("stop"); tag++) {
  db ??= new Database("test.db", { timeout: 60_000 }).loadExtension(extension).exec(setup);
  const began = now();
  try {
    record(`${answer} ${tag} ${began} ${run(db, tag)}`);
  } catch (error) {
    record(`error ${tag} ${began} ${error.code ?? error.message.slice(0, 60)}`);
    if (habit === "quits-on-error") break;
    if (db.inTransaction) db.exec("ROLLBACK");
  }
  if (habit === "reconnects") db = void db.close();
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, pauseUs / 1000);
}
db?.close();
