// Opens a database for each of many tenants, writes to and reads from each, and prints its own memory.
import { join } from "node:path";

const [library, folder, files] = process.argv.slice(2);
const create = "CREATE TABLE events (id INTEGER PRIMARY KEY, note TEXT NOT NULL)";
const [insert, select] = ["INSERT INTO events (note) VALUES (?)", "SELECT * FROM events WHERE id = ?"];
const held = [];

for (let tenant = 0; tenant < Number(files); tenant++) {
  const file = join(folder, `${library}-${tenant}.db`);
  if (library === "fairgate") {
    const db = await (await import("fairgate")).open(file, { broker: false, fallback: false });
    await db.exec(create);
    await db.run(insert, ["x"]);
    await db.get(select, [1]);
    held.push(db);
  } else {
    const db = new (await import("better-sqlite3")).default(file);
    db.exec(`PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; ${create}`);
    db.prepare(insert).run("x");
    db.prepare(select).get(1);
    held.push(db);
  }
}
const { readdirSync, readFileSync } = await import("node:fs");
const others = readdirSync("/proc")
  .filter((pid) => Number(pid) && Number(pid) !== process.pid)
  .filter((pid) => {
    try {
      return readFileSync(`/proc/${pid}/cmdline`, "utf8").includes(`${folder}/${library}-`);
    } catch {
      return false;
    }
  });
const descriptors = readdirSync("/proc/self/fd").length;
console.log(
  JSON.stringify({ megabytes: process.memoryUsage.rss() / 1e6, descriptors, others: others.length }),
);
for (const db of held) await db.close();
