// `fairgate move` beside pgloader, on a table of ten columns: node benchmarks/move.js [ROWS] [ROUNDS] [CONTENDER…]
// It needs Debian's pgloader and GNU time.
import { execFile } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import Database from "better-sqlite3";
import { importSupport, withPostgres } from "./test-servers.js";

const [rows = 1_000_000, rounds = 3] = process.argv.slice(2, 4).map(Number);
const contenders = process.argv.length > 4 ? process.argv.slice(4) : ["fairgate", "pgloader"];
const main = join(import.meta.dirname, "../dist/cli/main.js");
const folder = mkdtempSync(join(tmpdir(), "fairgate-move-"));
const file = join(folder, "source.db");

function makeFile() {
  const sql = `PRAGMA journal_mode = OFF;
    CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER NOT NULL, quantity INTEGER, cents INTEGER,
      weight DOUBLE, paid BOOLEAN, state TEXT, email TEXT, note TEXT, created_at DATETIME);
    WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < ${rows})
    INSERT INTO orders SELECT n, n * 7919 % 100003, n % 9, n * 104729 % 1000003, n / 7.0, n % 2,
      iif(n % 3, 'shipped', 'open'), 'user' || n || '@example.com', iif(n % 5, 'Leave it at door ' || n, NULL),
      datetime(1600000000 + n * 7, 'unixepoch') FROM series`;
  new Database(file).exec(sql).close();
}

async function measure(label, command, count) {
  const { stderr } = await promisify(execFile)("/usr/bin/time", ["-f", "%e %M", ...command]);
  const [seconds, kilobytes] = stderr.trim().split("\n").at(-1).split(" ").map(Number);
  const [{ n }] = await count("SELECT count(*) AS n FROM orders");
  if (Number(n) !== rows) throw new Error(`${label} moved ${n} of ${rows} rows.`);
  console.log(`${label}: ${rows} rows in ${seconds} s, at most ${Math.round((kilobytes * 1024) / 1e6)} MB`);
}

async function toPostgres(server) {
  const commands = {
    fairgate: [process.execPath, main, "move", file, server.url],
    pgloader: ["pgloader", "--quiet", "--root-dir", folder, file, server.url],
  };
  for (let round = 0; round < rounds; round++) {
    for (const name of contenders.filter((contender) => contender in commands)) {
      await measure(`${name} to PostgreSQL`, commands[name], server.admin);
      await server.admin("DROP TABLE orders");
      await server.admin("CHECKPOINT");
    }
  }
}

async function toMysql(name, start) {
  const server = await start({ "innodb-buffer-pool-size": "256M" });
  try {
    for (let round = 0; round < rounds; round++) {
      await server.admin("USE appdb; DROP TABLE IF EXISTS orders");
      await measure(`fairgate to ${name}`, [process.execPath, main, "move", file, server.url], server.admin);
    }
  } finally {
    await server.remove();
  }
}

try {
  makeFile();
  await withPostgres(toPostgres, { settings: { shared_buffers: "128MB" } });
  if (contenders.includes("mysql")) {
    for (const { name, start } of (await importSupport("mysql")).mysqlFamily()) await toMysql(name, start);
  }
} finally {
  rmSync(folder, { recursive: true, force: true });
}
