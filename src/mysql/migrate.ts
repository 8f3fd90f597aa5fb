/**
 * `migrate` where a change of schema commits by itself.
 *
 * A named lock keeps other processes out. It ends with the connection, which is closed however the call ends.
 * Migrations that only change rows share a transaction with their records. Any other runs a statement at a time, with
 * its progress stored, so that no statement that succeeded is run again.
 */
import { createHash } from "node:crypto";
import type { Migration, Row } from "../core/database.js";
import { FairgateError } from "../core/errors.js";
import type { CallSettings } from "../core/options.js";
import { printable } from "../core/text.js";
import { type Runner, transactionSteps } from "../pool/database/dialect.js";
import { command, type Step, type Steps } from "./steps.js";

const longestName = 255;
const nameColumn = `name VARCHAR(${longestName}) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL PRIMARY KEY`;
const createRecords = `CREATE TABLE IF NOT EXISTS fairgate_migrations (${nameColumn}, applied_at TEXT NOT NULL)`;
const yearSeconds = 31_536_000;
const progress = "fairgate_migration_progress";
const createProgress = `CREATE TABLE IF NOT EXISTS ${progress} (${nameColumn}, done INT NOT NULL, running INT NOT NULL, digest TEXT NOT NULL)`;
/** A lock's name is for the whole server, and has at most 64 characters. */
const lockName = "LEFT(CONCAT('fairgate:', COALESCE(DATABASE(), '')), 64)";

interface Pending {
  readonly name: string;
  readonly steps: readonly Step[];
}

export async function migrate(
  session: Runner,
  call: CallSettings,
  migrations: readonly Migration[],
  reader: Steps,
): Promise<string[]> {
  for (const { name } of migrations) {
    if (name.length <= longestName && !name.endsWith(" ")) continue;
    throw new FairgateError(
      "FAIRGATE_CONFIG",
      `On MySQL, a migration's name has at most ${longestName} characters, and ends in no space: "${printable(name)}".`,
    );
  }
  const run = new Run(session, call);
  try {
    await run.lock();
    const recorded = new Set((await run.read("fairgate_migrations", createRecords)).map(({ name }) => name));
    const pending: Pending[] = [];
    for (const { name, sql } of migrations)
      if (!recorded.has(name))
        pending.push({ name, steps: await naming(name, () => reader.script(sql, true)) });
    await run.apply(pending);
    return pending.map(({ name }) => name);
  } catch (error) {
    throw run.stored ? Object.assign(error as Error, { outcome: "unknown" }) : error;
  }
}

async function naming<T>(name: string, work: () => T | Promise<T>, where = ""): Promise<T> {
  try {
    return await work();
  } catch (error) {
    (error as Error).message += ` (in migration "${printable(name)}"${where})`;
    throw error;
  }
}

function mayCommit(step: Step): boolean {
  return step.mayCommit === true || step.commitsMidway === true;
}

function digestOf(steps: readonly Step[]): string {
  return steps.reduce(chain, "");
}

function chain(digest: string, { sql }: Step): string {
  return createHash("sha256").update(digest).update(sql.trim()).digest("hex");
}

function record(name: string): Step {
  return command("INSERT INTO fairgate_migrations (name, applied_at) VALUES (?, ?)", [
    name,
    new Date().toISOString(),
  ]);
}

class Run {
  /** Something of this call's has been committed. */
  stored = false;
  readonly #session: Runner;
  readonly #call: CallSettings;

  constructor(session: Runner, call: CallSettings) {
    this.#session = session;
    this.#call = call;
  }

  async lock(): Promise<void> {
    // The server would keep the lock of a frozen or vanished process for eight hours.
    const idleSeconds = Math.min(Math.ceil(this.#call.idleInTransactionTimeoutMs / 1000), yearSeconds);
    if (idleSeconds > 0)
      await this.#send({ ...command(`SET wait_timeout = ${idleSeconds}`), leavesState: true });
    // MariaDB has no endless wait, and TiDB gives up after an hour.
    const step = {
      ...command(`SELECT GET_LOCK(${lockName}, ${yearSeconds}) AS got`),
      hidesKill: true,
      leavesState: true,
    };
    for (let got: unknown = 0; got !== 1;) {
      got = (await this.#send(step))[0]?.got;
      if (got === null)
        throw new FairgateError("FAIRGATE_ABORTED", "The server ended the wait for the migrations' lock.");
    }
  }

  /** A login with nothing to apply needs no right to create. */
  async read(table: string, create?: string): Promise<Row[]> {
    const where = "WHERE table_schema = DATABASE() AND table_name = ?";
    const found = await this.#send(command(`SELECT 1 FROM information_schema.tables ${where}`, [table]));
    if (found.length > 0) return await this.#send(command(`SELECT * FROM ${table}`));
    if (create) await this.#send(command(create));
    return [];
  }

  async apply(pending: readonly Pending[]): Promise<void> {
    if (pending.length === 0) return;
    const commits = ({ steps }: Pending): boolean => steps.some(mayCommit);
    const begun = await this.read(progress, pending.some(commits) ? createProgress : undefined);
    const begunAs = ({ name }: Pending): Row | undefined => begun.find((row) => row.name === name);
    const isAtomic = (migration: Pending): boolean => !commits(migration) && !begunAs(migration);
    if (pending.every(isAtomic)) {
      await this.#together(pending);
      return;
    }
    for (const migration of pending) {
      if (isAtomic(migration)) await this.#together([migration]);
      else await this.#inParts(migration, resumeAt(migration, begunAs(migration)));
    }
  }

  #together(migrations: readonly Pending[]): Promise<void> {
    return this.#atomically(async () => {
      for (const { name, steps } of migrations) await naming(name, () => this.#send(...steps, record(name)));
    });
  }

  async #inParts({ name, steps }: Pending, from: number): Promise<void> {
    const forget = command(`DELETE FROM ${progress} WHERE name = ?`, [name]);
    const mark = (done: number, running: number, digest: string): Step =>
      done + running === 0
        ? forget
        : command(`REPLACE INTO ${progress} VALUES (?, ?, ?, ?)`, [name, done, running, digest]);
    let digest = digestOf(steps.slice(0, from));
    for (const [index, step] of steps.entries()) {
      if (index < from) continue;
      const next = chain(digest, step);
      const done = mark(index + 1, 0, next);
      const [running, notRun] = [mark(index, 1, digest), mark(index, 0, digest)];
      const work = (): Promise<void> =>
        mayCommit(step)
          ? this.#alone(step, running, notRun, done)
          : this.#atomically(() => this.#send(step, done));
      await naming(name, work, `, statement ${index + 1} of ${steps.length}; those before it stay applied`);
      digest = next;
    }
    await this.#atomically(() => this.#send(record(name), forget));
  }

  async #alone(step: Step, running: Step, notRun: Step, done: Step): Promise<void> {
    const session = this.#session;
    await session.send([running], session.settings);
    try {
      await session.send([step], this.#call);
    } catch (error) {
      if (Reflect.get(error as Error, "outcome") !== "unknown" || (session.holdsConnection && step.mayCommit))
        await session.send([notRun], session.settings).catch(() => undefined);
      throw error;
    }
    this.stored = true;
    await session.send([done], session.settings);
  }

  async #atomically(work: () => Promise<unknown>): Promise<void> {
    await this.#session.within(transactionSteps(command), this.#call, work);
    this.stored = true;
  }

  async #send(...steps: Step[]): Promise<Row[]> {
    return (await this.#session.send(steps, this.#call))[0]?.rows ?? [];
  }
}

/** How many of its statements an earlier call has applied. Throws unless it is certain that the rest can follow. */
function resumeAt({ name, steps }: Pending, row: Row | undefined): number {
  if (!row) return 0;
  const done = Number(row.done);
  const applied = steps.slice(0, done);
  const stuck = (why: string, cure: string): FairgateError =>
    new FairgateError(
      "FAIRGATE_CONFIG",
      `The migration "${printable(name)}" stopped after ${done} of its statements, and ${why}. ${cure}`,
    );
  const startOver = `undo them, and delete its row from ${progress}.`;
  if (row.digest !== "" && digestOf(applied) !== row.digest)
    throw stuck("those have been edited since", `Put them back, or ${startOver}`);
  const firstTied = steps.slice(done).find((step) => step.readsHistory === true || step.writes === "inserts");
  if (applied.some((step) => step.leavesState) || (done > 0 && firstTied?.readsHistory))
    throw stuck("the rest may need the session that those set up", `To start it again, ${startOver}`);
  if (row.running === 0) return done;
  throw stuck(
    `statement ${done + 1} may or may not have been applied`,
    `Look at the schema. Then, in its row of ${progress}, set running = 0, and if it was applied, also done = ${done + 1} and digest = ''.`,
  );
}
