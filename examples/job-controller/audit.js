import { stepsPerJob } from "./schema.js";

/**
 * Says, in a sentence each, where the database differs from one in which every job ran exactly once, but for `left`
 * that were not started.
 */
export async function audit(db, left = 0) {
  const problems = [];
  const jobs = await db.all("SELECT id, state, claims, steps FROM jobs ORDER BY id");
  const histories = new Map(jobs.map(({ id }) => [id, []]));
  for (const { job, kind } of await db.all("SELECT job, kind FROM events ORDER BY id")) {
    histories.get(job).push(kind);
  }

  for (const { id, state, claims, steps } of jobs) {
    const history = histories.get(id).join(" ");
    if (state === "queued" && claims === 0 && history === "" && left-- > 0) continue;
    const ended = state === "cancelled" || (state === "done" && steps === stepsPerJob);
    if (claims !== 1) problems.push(`Job ${id} was claimed ${claims} times.`);
    else if (!ended) problems.push(`Job ${id} is ${state} after ${steps} steps.`);
    else if (history !== `running ${"step ".repeat(steps)}${state}`) {
      problems.push(`Job ${id} is ${state} after ${steps} steps, but its events are: ${history}.`);
    }
  }

  for (const { name, value } of await db.all("SELECT name, value FROM counters")) {
    const expected = [...histories.values()].filter((history) => history.includes(name)).length;
    if (value !== expected) problems.push(`The counter "${name}" is ${value}, and should be ${expected}.`);
  }
  return problems;
}
