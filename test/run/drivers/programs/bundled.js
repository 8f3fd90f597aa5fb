import Database from "better-sqlite3";
import { answerWith } from "./answer.js";

const db = new Database(process.argv[2], { nativeBinding: process.env.ADDON });
if (process.env.EXTENSION) db.loadExtension(process.env.EXTENSION);
answerWith((sql) => db.exec(sql));
