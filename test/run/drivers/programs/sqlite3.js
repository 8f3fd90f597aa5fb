import { createRequire } from "node:module";
import { promisify } from "node:util";
import { answerWith } from "./answer.js";

const { Database } = createRequire(import.meta.url)("sqlite3");
const db = new Database(process.argv[2]);
if (process.env.EXTENSION) await promisify(db.loadExtension).call(db, process.env.EXTENSION);
await answerWith(promisify(db.all).bind(db));
