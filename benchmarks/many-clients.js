// Holds many handles, each with its own socket to the broker, and writes on all of them when told to.
import { createInterface } from "node:readline";
import { open } from "fairgate";

const note = "x".repeat(100);
const databases = [];

function writeWithList(db) {
  const ids = Array.from({ length: 500 + Math.floor(Math.random() * 1001) }, (_, id) => id);
  const sql = `INSERT INTO events (note) SELECT count(*) FROM events WHERE id IN (${ids.map(() => "?").join(", ")})`;
  return db.run(sql, ids);
}

for await (const line of createInterface({ input: process.stdin })) {
  const { file, handles = 0, writesEach = 0, lists } = JSON.parse(line);
  while (databases.length < handles) databases.push(await open(file, { fallback: false }));
  await Promise.all(
    databases.map(async (db) => {
      for (let write = 0; write < writesEach; write++)
        await (lists ? writeWithList(db) : db.run("INSERT INTO events (note) VALUES (?)", [note]));
    }),
  );
  console.log("{}");
}
