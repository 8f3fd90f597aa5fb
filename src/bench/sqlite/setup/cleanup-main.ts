// Clears up after a benchmark that died. It reads "+PID" as each worker starts and "-PID" as each ends.
import { createInterface } from "node:readline";
import { invariant } from "../../../core/errors.js";
import { sweep } from "./clear-folder.js";

const folder = process.argv[2];
invariant(folder, "the cleanup process is given a folder");

const workers = new Set<number>();
for await (const line of createInterface({ input: process.stdin })) {
  const pid = Number(line.slice(1));
  if (line.startsWith("+")) workers.add(pid);
  else workers.delete(pid);
}

for (const pid of workers) {
  try {
    process.kill(pid, "SIGKILL");
  } catch {
    // An idle worker exits by itself when the runner dies.
  }
}
await sweep(folder);
