// The job controller's writes, as in examples/job-controller: a claim, a start, eight steps and an end.
import type { Database } from "better-sqlite3";
import type { Write } from "../worker/protocol.js";
import type { Workload } from "./workload.js";

const stepsPerJob = 8;
export const writesPerJob = stepsPerJob + 3;

const [jobs, events, counters] = ["fairgate_jobs", "fairgate_events", "fairgate_counters"] as const;

const claim = `UPDATE ${jobs} SET state = 'claimed', worker = ?, claims = claims + 1
  WHERE id = (SELECT id FROM ${jobs} WHERE state = 'queued' ORDER BY priority DESC, id LIMIT 1) RETURNING id`;

const record = (kind: string) => `INSERT INTO ${events} (job, kind) VALUES (?, '${kind}')`;

const move = (from: string, to: string): Write => ({
  kind: "batch",
  statements: [
    `UPDATE ${jobs} SET state = '${to}' WHERE id = ? AND state = '${from}'`,
    `UPDATE ${counters} SET value = value + 1 WHERE name = (SELECT state FROM ${jobs} WHERE id = ?)`,
    record(to),
  ],
});

const step: Write = {
  kind: "batch",
  statements: [`UPDATE ${jobs} SET steps = steps + 1 WHERE id = ? AND state = 'running'`, record("step")],
};

/** Each is true of a sound database, wherever the time limit stopped the jobs. */
const promises = {
  "no job was claimed twice": `SELECT max(claims) <= 1 FROM ${jobs}`,
  "jobs were claimed by priority": `SELECT coalesce(
    min(priority) FILTER (WHERE claims > 0) >= max(priority) FILTER (WHERE claims = 0), true) FROM ${jobs}`,
  "each step was counted once": `SELECT max(steps) <= ${stepsPerJob}
    AND sum(steps) = (SELECT count(*) FROM ${events} WHERE kind = 'step') FROM ${jobs}`,
  "the counters match the jobs": `SELECT min(value = (SELECT count(*) FROM ${jobs} WHERE state IN (name, 'done')))
    FROM ${counters}`,
};

/** Adds the controller's tables to the database, with `count` jobs queued. */
export function jobsWorkload(db: Database, count: number): Workload {
  db.exec(`
    CREATE TABLE ${jobs} (
      id INTEGER PRIMARY KEY, priority INTEGER NOT NULL, state TEXT NOT NULL DEFAULT 'queued', worker INTEGER,
      claims INTEGER NOT NULL DEFAULT 0, steps INTEGER NOT NULL DEFAULT 0);
    CREATE INDEX ${jobs}_next ON ${jobs} (state, priority DESC, id);
    CREATE TABLE ${events} (id INTEGER PRIMARY KEY, job INTEGER NOT NULL, kind TEXT NOT NULL);
    CREATE TABLE ${counters} (name TEXT PRIMARY KEY, value INTEGER NOT NULL DEFAULT 0);
    INSERT INTO ${counters} (name) VALUES ('running'), ('done');
    WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < ${count})
    INSERT INTO ${jobs} (id, priority) SELECT id, id % 5 FROM n`);
  const ask = (copy: Database, sql: string) => copy.prepare(sql).pluck().get() as number;
  return {
    sql: null,
    cycleFor: (worker) => [
      { kind: "claim", sql: claim, params: [worker] },
      move("claimed", "running"),
      ...Array<Write>(stepsPerJob).fill(step),
      move("running", "done"),
    ],
    // Every write leaves one mark: a claim, or an event.
    countRows: (copy) => ask(copy, `SELECT sum(claims) + (SELECT count(*) FROM ${events}) FROM ${jobs}`),
    brokenPromises: (copy) =>
      Object.entries(promises).flatMap(([words, sql]) => (ask(copy, sql) ? [] : words)),
  };
}
