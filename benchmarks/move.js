// `fairgate move` beside pgloader, on a table of ten columns. It needs Debian's pgloader and GNU time.
import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import Database from "better-sqlite3";
import { median } from "./figures.js";
import { inScratch } from "./in-scratch.js";
import { importSupport, withPostgres } from "./test-servers.js";

const main = join(import.meta.dirname, "../dist/cli/main.js");
const postgresOptions = { settings: { shared_buffers: "128MB", fsync: "on" } };
const million = 1_000_000;

function withFile(rows, work) {
  const sql = `PRAGMA journal_mode = OFF;
    CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER NOT NULL, quantity INTEGER, cents INTEGER,
      weight DOUBLE, paid BOOLEAN, state TEXT, email TEXT, note TEXT, created_at DATETIME);
    WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < ${rows})
    INSERT INTO orders SELECT n, n * 7919 % 100003, n % 9, n * 104729 % 1000003, n / 7.0, n % 2,
      iif(n % 3, 'shipped', 'open'), 'user' || n || '@example.com', iif(n % 5, 'Leave it at door ' || n, NULL),
      datetime(1600000000 + n * 7, 'unixepoch') FROM series`;
  return inScratch(({ folder }) => {
    const file = join(folder, "source.db");
    new Database(file).exec(sql).close();
    return work({ file, folder, rows });
  });
}

/** Times the whole command, checks that the rows arrived, and drops them. */
async function run(tool, { file, folder, rows }, server, table = "orders") {
  const command =
    tool === "pgloader" ? [tool, "--quiet", "--root-dir", folder] : [process.execPath, main, "move"];
  const { stderr } = await promisify(execFile)("/usr/bin/time", [
    "-f",
    "%e %M",
    ...command,
    file,
    server.url,
  ]);
  const [seconds, kilobytes] = stderr.trim().split("\n").at(-1).split(" ").map(Number);
  const [{ n }] = await server.admin(`SELECT count(*) AS n FROM ${table}`);
  if (Number(n) !== rows) throw new Error(`${tool} moved ${n} of ${rows} rows.`);
  await server.admin(`DROP TABLE ${table}`);
  return { seconds, megabytes: Math.round((kilobytes * 1024) / 1e6) };
}

async function race(source, server) {
  const runs = { fairgate: [], pgloader: [] };
  for (let round = 0; round < 3; round++) {
    for (const [tool, results] of Object.entries(runs)) {
      results.push(await run(tool, source, server));
      await server.admin("CHECKPOINT");
    }
  }
  const [ours, theirs] = Object.values(runs).map((results) => ({
    seconds: median(results.map(({ seconds }) => seconds)),
    megabytes: Math.max(...results.map(({ megabytes }) => megabytes)),
  }));
  const checks = [
    {
      target: "no slower than pgloader",
      measured: `${ours.seconds} s against ${theirs.seconds} s`,
      met: ours.seconds <= theirs.seconds,
    },
    {
      target: "under 300 MB",
      measured: `${ours.megabytes} MB against ${theirs.megabytes} MB`,
      met: ours.megabytes < 300,
    },
  ];
  const lines = Object.entries(runs).map(
    ([tool, results]) => `- ${tool}: ${results.map(({ seconds }) => `${seconds} s`).join(", ")}`,
  );
  return { checks, details: lines.join("\n") };
}

async function toMysql(source) {
  const checks = [];
  for (const { name, start } of (await importSupport("mysql")).mysqlFamily()) {
    const server = await start({ "innodb-buffer-pool-size": "256M" });
    const { seconds, megabytes } = await run("fairgate", source, server, "appdb.orders").finally(
      server.remove,
    );
    checks.push({
      target: `${name}: under 300 MB`,
      measured: `${megabytes} MB, in ${seconds} s`,
      met: megabytes < 300,
    });
  }
  return { checks, details: "One run on each server." };
}

async function growth(server) {
  const move = (rows) => withFile(rows, (source) => run("fairgate", source, server));
  const [small, large] = [await move(million), await move(10 * million)];
  const measured = `${large.megabytes} MB in ${large.seconds} s, and ${small.megabytes} MB for a million`;
  return {
    checks: [{ target: "flat memory", measured, met: large.megabytes < 1.25 * small.megabytes }],
    details: "Peak resident memory.",
  };
}

export const moveRows = {
  "move-postgres": {
    load: "`move`, a million rows to PostgreSQL",
    measure: () =>
      withFile(million, (source) => withPostgres((server) => race(source, server), postgresOptions)),
  },
  "move-mysql": {
    load: "`move`, a million rows to MySQL and MariaDB",
    measure: () => withFile(million, toMysql),
  },
  "move-memory": {
    load: "`move`, ten million rows to PostgreSQL",
    measure: () => withPostgres(growth, postgresOptions),
  },
};
