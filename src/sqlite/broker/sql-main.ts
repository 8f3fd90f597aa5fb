/** The broker's SQL thread. While it is in a statement or an fsync, the main thread keeps the queue's deadlines. */
import { type MessagePort, parentPort, workerData } from "node:worker_threads";
import { loadDriver } from "../driver.js";
import { Engine } from "../engine/engine.js";
import { framesIn, Mailbox } from "./mailbox.js";
import { SharedProgress } from "./shared-progress.js";
import type { SqlReport, SqlSetup } from "./sql-thread.js";

/** How long an outside writer's lock is waited for at a stretch, before the queue's deadlines get a look. */
const busyMs = 20;

const setup = workerData as SqlSetup;
const port = parentPort as MessagePort;
const mailbox = new Mailbox(setup.mailbox);
const progress = new SharedProgress(setup.progress);
const engine = new Engine({ file: setup.file, fileId: setup.fileId, busyMs, progress });
loadDriver();
port.postMessage(null);

for (let job = mailbox.receive(port); job; job = mailbox.receive(port)) {
  const { answers, ...jobResult } = engine.run(framesIn(job));
  const payload = mailbox.pack(answers);
  const report: SqlReport = [jobResult, payload];
  port.postMessage(report, typeof payload === "number" ? [] : [payload.buffer]);
  engine.tidy();
}
