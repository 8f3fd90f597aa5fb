// Each contender's run, on a fresh copy of the database, and the checks of what it left.
import { existsSync } from "node:fs";
import { copyFile, open as openFile } from "node:fs/promises";
import { join } from "node:path";
import type { Database } from "better-sqlite3";
import { loadDriver } from "../../../sqlite/driver.js";
import { holdBroker, type HeldBroker } from "./broker.js";
import type { Child } from "./child.js";
import type { Workers } from "./clients.js";
import { contenders, type ContenderName } from "../contenders.js";
import { race } from "./race.js";
import { mergeTallies, type Result } from "../results/result.js";
import { createScratch, type Scratch } from "../setup/scratch.js";
import type { Settings } from "../settings.js";
import { clearFolder } from "../setup/clear-folder.js";
import { tailStartMs } from "../results/tail.js";
import { pausesFor, type Workload } from "../setup/workload.js";

export interface Round {
  contender: ContenderName;
  processes: number;
}

export interface Observer {
  /** Ends the run, which clears up and then throws the signal's reason. */
  signal: AbortSignal;
  onProgress: (round: Round, phase: "starting" | "writing", done: number) => void;
}

export interface Setup extends Observer {
  settings: Settings;
  workload: Workload;
  workers: Workers;
  /** The database that every contender starts from. */
  template: string;
}

/**
 * Starting the processes takes longer than running them, so a stock contender takes over those of the one
 * before, unless their driver is gated. Warm code can then favour only stock: the others always begin cold.
 */
export async function measureAll(processes: number, setup: Setup): Promise<Result[]> {
  const teams: ContenderName[][] = [];
  for (const name of setup.settings.contenders) {
    const last = teams.at(-1);
    if (contenders[name].stock && last && !last.includes("drop-in")) last.push(name);
    else teams.push([name]);
  }

  const results = [];
  for (const team of teams) {
    const scratch = await createScratch(setup.settings.dir);
    const workersKept: Child[] = [];
    try {
      for (const contender of team) {
        // They close the last contender's database, and it goes, with its WAL, its queue and its broker.
        await Promise.all(workersKept.map((worker) => worker.ask({})));
        await clearFolder(scratch.folder);
        results.push(await measure({ contender, processes }, scratch, workersKept, setup));
      }
    } finally {
      await scratch.dispose();
    }
  }
  return results;
}

/** `workersKept` has the processes that are already there, and gains those that are started. */
async function measure(round: Round, scratch: Scratch, workersKept: Child[], setup: Setup): Promise<Result> {
  const { contender, processes } = round;
  const { settings, workload, signal } = setup;
  const { writes, synchronous, reconnect } = settings;
  let broker: HeldBroker | undefined;
  try {
    const file = join(scratch.folder, "bench.db");
    await copyToDisk(setup.template, file);
    const countRows = () => (workload.countRows ? withDatabase(file, workload.countRows) : null);
    const rowsBefore = countRows();
    if (contender === "fairgate") broker = await holdBroker(file);

    const program = setup.workers.programOf(contender);
    const observed = await race({
      workerAt: (index) => (workersKept[index] ??= scratch.startProgram(program)),
      processes,
      timeLimitMs: settings.timeLimitSeconds * 1000,
      signal,
      onProgress: (phase, done) => {
        setup.onProgress(round, phase, done);
      },
      planFor: (worker) => ({
        contender,
        file,
        synchronous,
        reconnect,
        cycle: workload.cycleFor(worker),
        writes,
        inFlight: ["fairgate", "local"].includes(contender) ? settings.inFlight : 1,
        pausesMs: pausesFor(worker, writes, settings.pauseMs),
        longWaitMs: tailStartMs,
      }),
    });

    // Counted before anybody closes, so a row that is stored only by closing counts as missing.
    const rows = rowsBefore === null ? null : (countRows() ?? 0) - rowsBefore;
    const broken = withDatabase(file, (db) => workload.brokenPromises?.(db, observed.tallies) ?? []);
    if (broken.length > 0)
      throw new Error(`After ${contender}, it is not true that ${broken.join(", or that ")}.`);

    if (contenders[contender].stock && existsSync(`${file}-queue`))
      throw new Error(`${contender} left a queue, so it did not run on the stock driver.`);

    const result = mergeTallies({ ...observed, contender, planned: processes * writes, rows });
    const { acknowledged } = result.figures;
    const served = (await broker?.served()) ?? acknowledged;
    if (served < acknowledged) {
      throw new Error(`${contender} ran direct: its broker served ${served} of ${acknowledged} writes.`);
    }
    return result;
  } finally {
    broker?.release();
  }
}

/** Flushes the copy, so that writing it back does not land in the timed part. */
async function copyToDisk(from: string, to: string): Promise<void> {
  await copyFile(from, to);
  const handle = await openFile(to, "r+");
  await handle.sync().finally(() => handle.close());
}

export function withDatabase<T>(file: string, work: (db: Database) => T): T {
  const Driver = loadDriver();
  const db = new Driver(file);
  try {
    return work(db);
  } finally {
    db.close();
  }
}
