import { runTable } from "./table.js";

runTable("python");
