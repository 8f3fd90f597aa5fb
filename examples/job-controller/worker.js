// One process runs one job, in eleven writes: a claim, a start, eight steps and an end.
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { open } from "fairgate";
import { stepsPerJob } from "./schema.js";

process.send("started");
const [{ target, stepMs }] = await once(process, "message");
process.disconnect();

const db = await open(target);
try {
  const job = await claim();
  if (job) await run(job.id);
} finally {
  await db.close();
}

/** Takes the most urgent job. On a server two workers can pick the same one, and the loser picks again. */
async function claim() {
  const mostUrgent = "SELECT id FROM jobs WHERE state = 'queued' ORDER BY priority DESC, id LIMIT 1";
  const take = "UPDATE jobs SET state = 'claimed', worker = $1, claims = claims + 1 WHERE state = 'queued'";
  for (let next; (next = await db.get(mostUrgent));) {
    if (db.mode === "mysql") {
      // MySQL has no RETURNING.
      const { changes } = await db.run(`${take} AND id = $2`, [process.pid, next.id]);
      if (changes === 1) return next;
    } else {
      const job = await db.get(`${take} AND id = (${mostUrgent}) RETURNING id`, [process.pid]);
      if (job) return job;
    }
  }
}

async function run(id) {
  await move(id, "claimed", "running");
  try {
    for (let step = 0; step < stepsPerJob; step++) {
      await sleep(stepMs); // The job's real work goes here.
      await db.batch([
        {
          sql: "UPDATE jobs SET steps = steps + 1 WHERE id = $1 AND state = 'running' AND cancelled = 0",
          params: [id],
          expectChanges: 1,
        },
        event(id, "step"),
      ]);
    }
  } catch (error) {
    if (error.code !== "FAIRGATE_UNEXPECTED_CHANGES") throw error;
    return move(id, "running", "cancelled");
  }
  return move(id, "running", "done");
}

/** The state, its counter and its event change together, and only if the job is in the state expected. */
function move(id, from, to) {
  return db.batch([
    {
      sql: "UPDATE jobs SET state = $1 WHERE id = $2 AND state = $3",
      params: [to, id, from],
      expectChanges: 1,
    },
    { sql: "UPDATE counters SET value = value + 1 WHERE name = $1", params: [to] },
    event(id, to),
  ]);
}

function event(id, kind) {
  return { sql: "INSERT INTO events (job, kind) VALUES ($1, $2)", params: [id, kind] };
}
