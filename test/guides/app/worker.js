// One transaction, which reads, and writes when it is told to.
import { once } from "node:events";
import Database from "better-sqlite3";

const db = new Database("jobs.db");
db.exec("BEGIN");
const count = db.prepare("SELECT count(*) FROM jobs").pluck().get();
process.send("has read");
await once(process, "message");
db.prepare("INSERT INTO jobs (name) VALUES (?)").run(`job ${count + 1}`);
db.exec("COMMIT");
db.close();
process.disconnect();
