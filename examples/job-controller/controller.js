// Queues some jobs, starts a process for each, and checks that every job ran exactly once.
import { fork } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { open } from "fairgate";
import { audit } from "./audit.js";
import { migrations } from "./schema.js";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    jobs: { type: "string", default: "50" },
    only: { type: "string" },
    "step-ms": { type: "string", default: "50" },
    "cancel-after-ms": { type: "string" },
  },
});
if (positionals.length !== 1 || !Object.values(values).every((value) => /^\d+$/.test(value))) {
  console.error("Usage: controller.js FILE|URL [--jobs N] [--only N] [--step-ms N] [--cancel-after-ms N]");
  process.exit(2);
}
const [target] = positionals;
const count = Number(values.jobs);

const db = await open(target);
await db.migrate(migrations(db));
await db.transaction(async (tx) => {
  const { last } = await tx.get("SELECT coalesce(max(id), 0) AS last FROM jobs");
  for (let id = last + 1; id <= last + count; id++) {
    await tx.run("INSERT INTO jobs (id, priority) VALUES ($1, $2)", [id, id % 5]);
  }
});

const { queued } = await db.get("SELECT count(*) AS queued FROM jobs WHERE state = 'queued'");
const toRun = Math.min(queued, Number(values.only ?? queued));

// They start one by one and are then let go together, so that they claim, and finish, in a burst.
const workers = [];
const exits = [];
while (workers.length < toRun) {
  const worker = fork(new URL("worker.js", import.meta.url));
  workers.push(worker);
  exits.push(once(worker, "exit"));
  await once(worker, "message");
}
for (const worker of workers) worker.send({ target, stepMs: Number(values["step-ms"]) });
const finished = Promise.all(exits);

if (values["cancel-after-ms"] !== undefined) {
  await Promise.race([finished, sleep(Number(values["cancel-after-ms"]), undefined, { ref: false })]);
  await db.run("UPDATE jobs SET cancelled = 1 WHERE state NOT IN ('done', 'cancelled')");
}
await finished;

const problems = await audit(db, queued - toRun);
const states = await db.all("SELECT state, count(*) AS jobs FROM jobs GROUP BY state ORDER BY state");
await db.close();

console.log(states.map(({ state, jobs }) => `${jobs} ${state}`).join(", "));
const verdict = toRun < queued ? "Run it again with --jobs 0 to finish." : "Every job ran exactly once.";
console.log(problems.length > 0 ? problems.join("\n") : verdict);
process.exitCode = problems.length > 0 ? 1 : 0;
