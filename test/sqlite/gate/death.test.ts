import { join } from "node:path";
import Sqlite from "better-sqlite3";
import { expect, onTestFinished, test } from "vitest";
import { open } from "../../../dist/index.js";
import { brokerStatus } from "../../../dist/sqlite/control/broker-control.js";
import { brokerPid, gated, insert, killNow, runaway, untilRunning, valuesIn } from "../../support/brokers.js";
import { failureOf, hold, opened, untilWaiting } from "../../support/databases.js";
import { root, start, startNode } from "../../support/processes.js";

const lost = (outcome: string) => ({ code: "FAIRGATE_CONNECTION_LOST", outcome });

test("a write made after an idle broker was killed goes to a new one, even before the client has noticed", async () => {
  const { file, db } = await gated();
  const first = await brokerPid(file);
  killNow(first);
  await Promise.all([db.run(insert, [1]), db.run(insert, [2]), db.run(insert, [3])]);
  expect(await valuesIn(db)).toEqual([1, 2, 3]);
  expect(db.mode).toBe("gate");
  expect(await brokerPid(file)).not.toBe(first);
});

test("a write that the dead broker had is not resent, but a transaction that had not begun is", async () => {
  const { file, db } = await gated();
  await hold(await opened(file));
  const write = failureOf(db.run(insert, ["write"]));
  const transaction = db.transaction((tx) => tx.run(insert, ["transaction"]));
  await untilWaiting(file, 2);
  killNow(await brokerPid(file));
  expect(await write).toMatchObject(lost("unknown"));
  await transaction;
  expect(await valuesIn(db)).toEqual(["transaction"]);
});

test("a transaction is not resent if that could put it behind a later write of its handle", async () => {
  const { file, db } = await gated();
  await hold(await opened(file));
  const transaction = failureOf(db.transaction((tx) => tx.run(insert, ["transaction"])));
  const write = failureOf(db.run(insert, ["write"]));
  await untilWaiting(file, 2);
  killNow(await brokerPid(file));
  expect(await Promise.all([transaction, write])).toMatchObject([lost("rolled-back"), lost("unknown")]);
});

test("a transaction is rolled back when the broker is killed, and the handle goes on", async () => {
  const { file, db } = await gated();
  const transaction = db.transaction(async (tx) => {
    await tx.run(insert, ["before"]);
    killNow(await brokerPid(file));
    await tx.run(insert, ["after"]);
  });
  expect(await failureOf(transaction)).toMatchObject(lost("rolled-back"));
  await db.run(insert, ["next"]);
  expect(await valuesIn(db)).toEqual(["next"]);
});

test("a broker killed during a runaway statement leaves no process holding the lock", async () => {
  const { file, db } = await gated();
  const running = failureOf(db.run(runaway, [], { statementTimeoutMs: 0 }));
  await untilRunning(file, runaway);
  killNow(await brokerPid(file));
  expect(await running).toMatchObject(lost("unknown"));
  new Sqlite(file, { timeout: 0 }).exec("BEGIN IMMEDIATE; COMMIT").close();
});

test("a client killed in a transaction, or in a runaway statement, frees the queue", async () => {
  const { file, db } = await gated();
  for (const sql of ["INSERT INTO t (v) VALUES ('lost')", runaway]) {
    const client = startNode(
      `import { open } from "fairgate";
       const db = await open(process.argv[1], { statementTimeoutMs: 0, idleInTransactionTimeoutMs: 0 });
       await db.transaction((tx) => tx.run(process.argv[2]).then(() => new Promise(() => {})));`,
      [file, sql],
    );
    await untilRunning(file, sql.split("'")[0] + "'…')");
    client.child.kill("SIGKILL");
    await db.run(insert, ["kept"]);
  }
  expect(await valuesIn(db)).toEqual(["kept", "kept"]);
});

test("a frozen broker hangs nobody: not a write, an abort, status, doctor or open", async () => {
  const { file, db } = await gated();
  const [pid, impatient] = [await brokerPid(file), await opened(file)];
  process.kill(pid, "SIGSTOP");
  onTestFinished(() => void process.kill(pid, "SIGCONT"));
  const [abort, doctor, write, status, strict] = await Promise.all([
    failureOf(impatient.run(insert, ["aborted"], { signal: AbortSignal.timeout(50), acquireTimeoutMs: 0 })),
    start(process.execPath, [join(root, "dist/cli/main.js"), "doctor", file]).ended,
    failureOf(db.run(insert, ["given up"], { acquireTimeoutMs: 100 })),
    failureOf(brokerStatus(file)),
    failureOf(open(file, { acquireTimeoutMs: 100, fallback: false })),
  ]);
  expect([write, abort]).toMatchObject([lost("unknown"), lost("unknown")]);
  expect(doctor).toMatchObject({ status: 1, stdout: expect.stringContaining(`kill -CONT ${pid}\n`) });
  expect(status.message).toContain(`nothing answered in ${file}-gate`);
  expect(strict.message).toContain(`nothing answered in ${file}-gate`);

  process.kill(pid, "SIGCONT");
  await db.run(insert, ["thawed"]);
  // Its caller may have looked for that write, and made it again, in the meantime.
  expect(await valuesIn(db)).toEqual(["thawed"]);
  expect(await brokerPid(file)).toBe(pid);
});
