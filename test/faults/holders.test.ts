import { expect, test } from "vitest";
import { brokerStatus } from "../../dist/sqlite/control/broker-control.js";
import { failureOf, opened } from "../support/databases.js";
import { startNode, until } from "../support/processes.js";
import { startLoad } from "./load.js";

/** Each writes a row, says so, and commits when its input ends. */
const holders = {
  transaction: `
    import { once } from "node:events";
    import { open } from "fairgate";
    const [file, insert, idleMs] = process.argv.slice(1);
    const db = await open(file, { idleInTransactionTimeoutMs: Number(idleMs) });
    const work = async (tx) => {
      await tx.run(insert);
      console.log("holding");
      await once(process.stdin.resume(), "end");
    };
    console.log(await db.transaction(work).then(() => "stored", (error) => error.code + " " + error.outcome));`,
  turn: `
    import { once } from "node:events";
    import Database from "fairgate/better-sqlite3";
    const [file, insert] = process.argv.slice(1);
    const db = new Database(file).exec("BEGIN").exec(insert);
    console.log("holding");
    await once(process.stdin.resume(), "end");
    db.exec("COMMIT");
    console.log("stored");`,
};

async function holding(file: string, what: keyof typeof holders, label: string, idleMs = 0) {
  const holder = startNode(holders[what], [
    file,
    `INSERT INTO log VALUES (-1, '${label}', 0, NULL)`,
    `${idleMs}`,
  ]);
  await holder.line();
  return holder;
}

async function labelsIn(file: string) {
  return (await (await opened(file)).all("SELECT n FROM log WHERE writer = -1")).map((row) => row.n);
}

test("a client that is killed with a transaction or a turn stores nothing, and costs nobody else an error", async () => {
  const load = await startLoad();
  for (const what of ["transaction", "turn"] as const) {
    const holder = await holding(load.file, what, what);
    await until(async () => {
      const status = await brokerStatus(load.file);
      return status.holder?.pid === holder.pid && status.stats!.waiting > 0;
    });
    holder.child.kill("SIGKILL");
    await load.untilEach("stored");
  }
  expect((await load.audit()).errors).toEqual({});
  expect(await labelsIn(load.file)).toEqual([]);
});

test("a frozen transaction is rolled back, and a frozen turn is waited for and named", async () => {
  const load = await startLoad();
  const db = await opened(load.file);
  const thaw = (holder: Awaited<ReturnType<typeof holding>>) => {
    holder.child.kill("SIGCONT");
    holder.child.stdin.end();
    return holder.line();
  };

  const transaction = await holding(load.file, "transaction", "transaction", 1000);
  transaction.child.kill("SIGSTOP");
  await load.untilEach("stored");
  expect(await thaw(transaction)).toBe("FAIRGATE_IDLE_IN_TRANSACTION rolled-back");

  const turn = await holding(load.file, "turn", "turn");
  turn.child.kill("SIGSTOP");
  const impatient = db.run("INSERT INTO log VALUES (-1, 'impatient', 0, NULL)", [], {
    acquireTimeoutMs: 200,
  });
  expect(await failureOf(impatient)).toMatchObject({
    outcome: "not-started",
    message: expect.stringContaining(`pid ${turn.pid}`),
  });
  expect(await thaw(turn)).toBe("stored");
  await load.untilEach("stored");

  expect((await load.audit()).errors).toEqual({});
  expect(await labelsIn(load.file)).toEqual(["turn"]);
});
