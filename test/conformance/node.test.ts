import { runTable } from "./table.js";

runTable("node");
