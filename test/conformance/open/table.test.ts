/** Runs every case of `open` on every column that has what it needs. */
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { FairgateError, isOverload } from "../../../dist/index.js";
import { untilWaiting } from "../../support/databases.js";
import { driversOf } from "../drivers.js";
import { Pool } from "../peers.js";
import type { Case, Failure, Step } from "./case.js";
import { countersAndReceipts } from "./cases/counters.js";
import { errors } from "./cases/errors.js";
import { mysql } from "./cases/mysql.js";
import { scripts } from "./cases/scripts.js";
import { statements } from "./cases/statements.js";
import { timeouts } from "./cases/timeouts.js";
import { values } from "./cases/values.js";
import { type Column, javaScriptColumns, pythonColumns, type Store } from "./columns.js";

const cases = [statements, values, errors, countersAndReceipts, timeouts, scripts, mysql].flat();
const rivals = new Pool(driversOf("node")[0]!);
afterAll(() => rivals.end());

function runsOn({ needs = [], steps }: Case, { has }: Column) {
  const usesScripts = steps.some((step) => "exec" in step || "migrate" in step || "transaction" in step);
  return needs.every((need) => has.includes(need)) && (!usesScripts || has.includes("scripts"));
}

/** SQL, or a list of statements, in the column's own spelling. */
function spelt(sql, { spelling = [] }: Column) {
  const one = (text) =>
    typeof text === "string" ? spelling.reduce((now, [from, to]) => now.replace(from, to), text) : text;
  return Array.isArray(sql)
    ? sql.map((each) => (each.sql ? { ...each, sql: one(each.sql) } : each))
    : one(sql);
}

function expectFailure(error, { code, outcome, message = /./ }: Failure, column: Column, what: string) {
  const isForeign = "overload" in error;
  expect(
    {
      code: error instanceof TypeError ? "TypeError" : error.code,
      outcome: error.outcome,
      message: error.message,
      overload: isForeign ? error.overload : isOverload(error),
    },
    what,
  ).toEqual({
    code: column.codes[code] ?? code,
    outcome: typeof outcome === "string" ? outcome : expect.stringMatching(outcome),
    message: expect.stringMatching(message),
    overload: ["FAIRGATE_ACQUIRE_TIMEOUT", "FAIRGATE_QUEUE_FULL"].includes(code),
  });
  if (!isForeign) expect(error instanceof FairgateError, what).toBe(code.startsWith("FAIRGATE_"));
}

async function play({ options, steps }: Case, column: Column, store: Store) {
  const handles = new Map<string, any>();
  const waiting: Promise<void>[] = [];
  let commitRival: (() => Promise<void>) | undefined;
  onTestFinished(async () => {
    await commitRival?.();
    await Promise.all([...handles.values()].map((db) => db.close()));
  });

  async function startRival(way: "drop-in" | "stock") {
    const peer = await rivals.take(way);
    await peer.ask("open", "rival", store.file, { timeout: 60_000 });
    if (way === "drop-in") await peer.ask("hold", "rival");
    await peer.ask("sql", "rival", "BEGIN IMMEDIATE");
    commitRival = async () => {
      commitRival = undefined;
      await peer.ask("sql", "rival", "COMMIT");
      if (way === "drop-in") await peer.ask("release", "rival");
      await rivals.give(way, peer);
      await Promise.all(waiting);
    };
  }

  async function call(step, db) {
    if ("open" in step) return void handles.set(step.open, await store.open(step.options));
    if ("close" in step) return handles.get(step.close).close();
    if ("transaction" in step) {
      const thrown = new Error("the function's own");
      const work = db.transaction(async (tx) => {
        for (const inner of step.transaction) await take(inner, tx);
        if (step.throws) throw thrown;
      }, step.options);
      return step.throws ? expect(work).rejects.toBe(thrown) : work;
    }
    const method = ["run", "get", "all", "batch", "exec", "migrate"].find((name) => name in step)!;
    const params = ["run", "get", "all"].includes(method) ? [step.params] : [];
    return db[method](spelt(step[method], column), ...params, step.options);
  }

  async function check(step, db) {
    const what = JSON.stringify(step, (_, value) =>
      typeof value === "bigint" ? String(value) : value,
    ).slice(0, 200);
    const settled = await call(step, db).then(
      (value) => ({ value }),
      (error) => ({ error }),
    );
    if ("error" in settled) {
      if (!step.fails || settled.error.name === "AssertionError")
        throw Object.assign(settled.error, { step: what });
      expectFailure(settled.error, step.fails, column, what);
    } else if (step.fails) expect.fail(`It should have failed: ${what}`);
    else if (!("gives" in step)) return;
    else if ("run" in step || "batch" in step) expect(settled.value, what).toMatchObject(step.gives);
    else expect(settled.value, what).toEqual(step.gives);
  }

  async function take(step: Step, tx?: unknown) {
    if ("stored" in step) expect(await store.names()).toEqual(step.stored);
    else if ("rival" in step)
      await (step.rival === "commits"
        ? commitRival!()
        : startRival(step.rival === "gated" ? "drop-in" : "stock"));
    else {
      const checked = check(step, tx ?? handles.get(step.on ?? "db"));
      if (!step.waitsAs) return checked;
      waiting.push(checked);
      await Promise.race([checked, untilWaiting(store.file!, step.waitsAs)]);
    }
  }

  await store.reset();
  for (const step of [{ open: "db", options }, ...steps]) await take(step);
}

describe.each([...javaScriptColumns(), ...pythonColumns()])("$name", (column) => {
  let store: Store;
  beforeAll(async () => {
    store = await column.create();
    return () => store.destroy();
  });
  for (const each of cases.filter((one) => runsOn(one, column)))
    test(each.name, () => play(each, column, store));
});
