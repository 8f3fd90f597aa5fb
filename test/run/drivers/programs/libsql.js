import { createRequire } from "node:module";
import { answerWith } from "./answer.js";

const Database = createRequire(import.meta.url)("libsql");
const db = new Database(process.argv[2]);
if (process.env.EXTENSION) db.loadExtension(process.env.EXTENSION);
await answerWith((sql) => db.exec(sql));
