/**
 * Every program here takes a file, runs each line of its input as statements that ";" separates, and answers
 * "ok" or the error. If EXTENSION is set, it loads that by hand.
 */
import Database from "better-sqlite3";
import { expect } from "vitest";
import { gatedEnvironment } from "../../../dist/cli/run/environment.js";
import { nativeOrNone } from "../../../dist/sqlite/native.js";
import { start, until } from "../../support/processes.js";
import { scratchFile } from "../../support/scratch.js";

export const journalModes = ["wal", "delete"];
export const gated = gatedEnvironment({ ...process.env, FAIRGATE_QUIET: "1", FAIRGATE_WAL: "0" });

export function withDatabase<T>(file: string, work: (db: Database.Database) => T) {
  const db = new Database(file);
  try {
    return work(db);
  } finally {
    db.close();
  }
}

export function newLog(journalMode: string) {
  const file = scratchFile();
  withDatabase(file, (db) => db.exec(`PRAGMA journal_mode = ${journalMode}; CREATE TABLE log (n INTEGER)`));
  return file;
}

export const append = (value: number | string) => `INSERT INTO log VALUES (${value})`;
export const appendNext = append("(SELECT count(*) FROM log)");
export const upTo = (count: number) => Array.from({ length: count }, (_, index) => index);

export function logOf(file: string) {
  return withDatabase(file, (db) => db.prepare("SELECT n FROM log ORDER BY rowid").pluck().all());
}

export function statusOf(file: string) {
  return JSON.parse(nativeOrNone()!.status(file).split("\n")[0] || "{}");
}

export const untilQueued = (file: string, count: number) => until(() => statusOf(file).waiting === count);

export type Writer = Awaited<ReturnType<typeof startWriter>>;

/** It has run `setup`, and read the schema, by the time this resolves. */
export async function startWriter([command, ...args]: string[], env: NodeJS.ProcessEnv, setup?: string) {
  const program = start(command!, args, { env });
  const ask = (line: string) => (program.tell(line), program.line());
  const run = async (line: string) => expect(await ask(line)).toBe("ok");
  if (setup) await run(setup);
  await run("SELECT count(*) FROM log");
  return { ...program, ask, run };
}

/** Has each writer append its own index, once those before it are in the queue. Gives their answers. */
export async function queueUp(file: string, writers: Writer[]) {
  const answers: Promise<string>[] = [];
  for (const [index, writer] of writers.entries()) {
    answers.push(writer.ask(append(index)));
    // A writer that a test kills never answers.
    answers[index]!.catch(() => undefined);
    await untilQueued(file, index + 1);
  }
  return answers;
}
