// One user of a database, which does as each line of its input says: `node member.js ROLE FILE`.
import { createInterface } from "node:readline";
import { open } from "fairgate";
import DropIn from "fairgate/better-sqlite3";

const [role, file] = process.argv.slice(2);
const isHandle = role === "broker" || role === "local";
let db;

async function connect() {
  db ??= isHandle
    ? await open(file, { broker: role === "broker", acquireTimeoutMs: 5000 })
    : new DropIn(file, { readonly: role === "reader", timeout: 5000 });
  return db;
}

const commands = {
  async write(value) {
    await connect();
    const sql = "INSERT INTO t VALUES (?, zeroblob(500))";
    await (isHandle ? db.run(sql, [value]) : db.prepare(sql).run(value));
  },
  async read() {
    await connect();
    const sql = "SELECT v FROM t ORDER BY rowid";
    return (await (isHandle ? db.all(sql) : db.prepare(sql).all())).map((row) => row.v);
  },
  async snapshot() {
    await connect();
    db.exec(db.inTransaction ? "COMMIT" : "BEGIN; SELECT count(*) FROM t");
  },
  async close() {
    const closing = db;
    db = undefined;
    await closing?.close();
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [command, value] = line.split(" ");
  const answer = await commands[command](value).then(
    (rows) => ({ rows }),
    ({ code, message, outcome }) => ({ error: { code, message, outcome } }),
  );
  console.log(JSON.stringify(answer));
}
