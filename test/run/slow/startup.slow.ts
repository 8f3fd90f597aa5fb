import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { gatedEnvironment } from "../../../dist/cli/run/environment.js";
import { start } from "../../support/processes.js";
import { scratchFile } from "../../support/scratch.js";
import { condaProgram, lacks } from "../../support/tools.js";
import { upTo, withDatabase } from "../drivers/writers.js";

const python = condaProgram("optuna-mlflow", "python");
const gated = gatedEnvironment(process.env);
const offline = { MLFLOW_DISABLE_TELEMETRY: "true", DO_NOT_TRACK: "true" };

/** Lets the workers go at once, when all have done their imports. Gives the last words of those that died. */
async function deathsOf(script: string, count: number, file: string, env: NodeJS.ProcessEnv) {
  const args = [join(import.meta.dirname, "programs", script), file];
  const workers = upTo(count).map(() =>
    start(python!, args, { env: { ...env, ...offline }, cwd: dirname(file) }),
  );
  for (const worker of workers) await worker.line();
  for (const worker of workers) worker.tell();
  const endings = await Promise.all(workers.map((worker) => worker.ended));
  return endings.filter(({ status }) => status !== 0).map(({ stderr }) => stderr.slice(-600));
}

describe.skipIf(lacks("Optuna and MLflow (add the argument `slow`)", python)).each([
  { script: "optuna_worker.py", count: 32, done: "trials WHERE state = 'COMPLETE'", rows: 64 },
  { script: "mlflow_worker.py", count: 4, done: "runs WHERE status = 'FINISHED'", rows: 4 },
])("$count of $script on a new file", ({ script, count, done, rows }) => {
  test("all start under fairgate run", async () => {
    const file = scratchFile();
    expect(await deathsOf(script, count, file, gated)).toEqual([]);
    expect(withDatabase(file, (db) => db.prepare(`SELECT count(*) FROM ${done}`).pluck().get())).toBe(rows);
  });

  test.each([
    ["without fairgate", {}],
    ["with --no-startup-wait", { ...gated, FAIRGATE_STARTUP_WAIT: "0" }],
  ])("some die %s", async (how, env) => {
    const deaths = await deathsOf(script, count, scratchFile(), env);
    console.log(`${script} ${how}: ${deaths.length} of ${count} died`);
    expect(deaths.join()).toMatch(/sqlite3\.\w+Error|alembic/);
  });
});
