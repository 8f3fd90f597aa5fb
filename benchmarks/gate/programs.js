// Starts program.js and program.py, on the stock driver or under `fairgate run`, and checks what they stored.
import { join } from "node:path";
import { workersOf } from "../../dist/bench/sqlite/run/clients.js";
import { findDropInMode } from "../../dist/bench/sqlite/setup/drop-in-mode.js";
import { withDatabase } from "../../dist/bench/sqlite/run/measure.js";
import { gatedEnvironment } from "../../dist/cli/run/environment.js";

export const sides = ["drop-in", "stock"];
export const languages = { node: "Node", python: "Python" };

/** Gives a function that starts `count` programs of one side, each with a connection to `file`. */
export async function programsOf(scratch, client) {
  const workers = workersOf(client, gatedEnvironment);
  if ((await findDropInMode(scratch, workers)) !== "gate")
    throw new Error(`${languages[client]}'s drop-in runs direct, so the gate cannot be measured.`);
  const script = join(import.meta.dirname, client === "node" ? "program.js" : "program.py");
  let started = 0;

  return async (side, count, file, synchronous = "FULL") => {
    const { args, ...program } = workers.programOf(side);
    const programs = [];
    const lane = async () => {
      while (programs.length < count) {
        const child = scratch.startProgram({ ...program, args: args.with(-1, script) });
        programs.push(child);
        const { gated } = await child.ask({ step: "open", file, synchronous, writer: started++ });
        if (gated !== (side === "drop-in")) throw new Error(`${side} has the wrong driver.`);
      }
    };
    await Promise.all([lane(), lane(), lane()]);
    return programs;
  };
}

export const askAll = (programs, message) => Promise.all(programs.map((program) => program.ask(message)));

export async function endAll(programs) {
  for (const program of programs) program.kill();
  await Promise.all(programs.map((program) => program.ended));
}

/** A database in WAL mode, with 10,000 `jobs` to read and no `events` yet. */
export function seed(folder, name) {
  const file = join(folder, `${name}.db`);
  const script = `
    PRAGMA journal_mode = WAL;
    CREATE TABLE events (id INTEGER PRIMARY KEY, writer INTEGER, number INTEGER, note TEXT);
    CREATE TABLE jobs (id INTEGER PRIMARY KEY, name TEXT, state TEXT);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10000)
    INSERT INTO jobs SELECT i, 'job ' || i, 'new' FROM n`;
  withDatabase(file, (db) => db.exec(script));
  return file;
}

/** Throws unless the file has each write of these programs once, and no other. Gives their number. */
export async function checkRows(file, programs) {
  const answers = await askAll(programs, { step: "count" });
  const written = answers.reduce((sum, answer) => sum + answer.written, 0);
  const query = `SELECT count(*), total(copies) FROM (SELECT count(*) AS copies FROM events GROUP BY writer, number)`;
  const [distinct, rows] = withDatabase(file, (db) => db.prepare(query).raw().get());
  if (distinct !== written || rows !== written)
    throw new Error(`${written} writes left ${rows} rows, of which ${distinct} differ.`);
  return written;
}
