// The SQLite benchmark: at each number of processes, each contender in turn writes to a copy of one database.
import { availableParallelism } from "node:os";
import { join } from "node:path";
import type { Database } from "better-sqlite3";
import { workersOf, type Gating } from "./run/clients.js";
import { chooseFolder, isInMemory, measureFsyncMs } from "./setup/disk.js";
import { findDropInMode } from "./setup/drop-in-mode.js";
import { jobsWorkload, writesPerJob } from "./setup/jobs.js";
import { measureAll, withDatabase, type Observer } from "./run/measure.js";
import type { Result } from "./results/result.js";
import { createScratch } from "./setup/scratch.js";
import { loadOf, type Load, type Request, type Settings } from "./settings.js";
import { locate, snapshot } from "./setup/snapshot.js";
import { insertWorkload, statementWorkload, type Workload } from "./setup/workload.js";

export async function benchSqlite(
  request: Request,
  gated: Gating,
  observer: Observer,
): Promise<{ settings: Settings; results: Result[] }> {
  const load = loadOf(request);
  const workers = workersOf(load.client, gated);
  const file = request.file === undefined ? undefined : locate(request.file);
  const dir = chooseFolder(request.dir, file);
  const scratch = await createScratch(dir);
  try {
    const template = join(scratch.folder, "pristine.db");
    if (file !== undefined) await snapshot(file, template, observer.signal);
    const { workload, sqlite } = withDatabase(template, (db) => {
      db.pragma("journal_mode = WAL");
      return {
        workload: workloadOf(db, load, request.sql),
        sqlite: db.prepare("SELECT sqlite_version()").pluck().get() as string,
      };
    });
    const settings: Settings = {
      ...load,
      file: file ?? null,
      sql: workload.sql,
      dir,
      inMemory: isInMemory(dir),
      fsyncMs: measureFsyncMs(scratch.folder),
      cores: availableParallelism(),
      node: process.versions.node,
      sqlite,
      python: workers.versions?.python ?? null,
      pythonSqlite: workers.versions?.sqlite ?? null,
      dropInMode: load.contenders.includes("drop-in") ? await findDropInMode(scratch, workers) : null,
    };

    const setup = { ...observer, settings, workload, workers, template };
    const results = [];
    for (const processes of settings.processCounts) results.push(...(await measureAll(processes, setup)));
    return { settings, results };
  } finally {
    await scratch.dispose();
  }
}

function workloadOf(db: Database, { workload, processes, writes }: Load, sql: string | undefined): Workload {
  if (workload === "jobs") return jobsWorkload(db, (processes * writes) / writesPerJob);
  return sql === undefined ? insertWorkload(db) : statementWorkload(db, sql);
}
