import { Database } from "bun:sqlite";
import { answerWith } from "./answer.js";

const db = new Database(process.argv[2]);
if (process.env.EXTENSION) db.loadExtension(process.env.EXTENSION);
await answerWith((sql) => db.query(sql).all());
