// An ordinary program that knows nothing of fairgate. Its second worker starts inside the first one's transaction.
import { fork } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { setTimeout } from "node:timers/promises";

const first = fork("worker.js");
await once(first, "message");
const second = fork("worker.js");
second.on("message", () => second.send("write"));
// The first goes on once the second has written, or waits in a queue.
const ends = [first, second].map((worker) => once(worker, "exit"));
while (second.exitCode === null && !existsSync("jobs.db-queue")) await setTimeout(5);
first.send("write");
process.exitCode = Math.max(...(await Promise.all(ends)).map(([status]) => status));
