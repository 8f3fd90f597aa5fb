/** Statements that would never end by themselves. G3: nothing of their group is committed when one is stopped. */
import { expect, test } from "vitest";
import { brokerStatus } from "../../dist/sqlite/control/broker-control.js";
import { brokerPid } from "../support/brokers.js";
import { failureOf, hold, opened, untilWaiting } from "../support/databases.js";
import { publicCopy } from "../support/privileges.js";
import { startNode, until } from "../support/processes.js";
import { scratchFile } from "../support/scratch.js";

const runaway = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) INSERT INTO t SELECT max(i) FROM n";
const put = "INSERT INTO t VALUES (?)";

async function gate() {
  const file = scratchFile();
  const db = await opened(file, { fallback: false });
  await db.exec("CREATE TABLE t (a)");
  return {
    file,
    db,
    stored: async () => (await db.all("SELECT a FROM t")).map((row) => row.a),
    untilRunaway: () => until(async () => (await brokerStatus(file)).holder?.sql.startsWith("WITH n")),
  };
}

test.each(["FAIRGATE_STATEMENT_TIMEOUT", "FAIRGATE_ABORTED"])(
  "a runaway in a group ends with %s, and its neighbours are stored once, in order (G3)",
  async (code) => {
    const { file, db, stored, untilRunaway } = await gate();
    const controller = new AbortController();
    const options = { signal: controller.signal, statementTimeoutMs: code === "FAIRGATE_ABORTED" ? 0 : 100 };
    const release = await hold(db);
    const calls = [db.run(put, [1]), failureOf(db.batch([{ sql: runaway }], options)), db.run(put, [2])];
    await untilWaiting(file, 3);
    await release();
    if (code === "FAIRGATE_ABORTED") await untilRunaway().then(() => controller.abort());
    expect(await Promise.all(calls)).toMatchObject([
      { lastInsertRowid: 1 },
      { code, outcome: "rolled-back" },
      { lastInsertRowid: 2 },
    ]);
    expect(await stored()).toEqual([1, 2]);
  },
);

test.each(["its timeout", "its own signal", "the transaction's signal"])(
  "a runaway that is stopped by %s ends its transaction, even if the error is caught",
  async (how) => {
    const { db, stored, untilRunaway } = await gate();
    const controller = new AbortController();
    const { signal } = controller;
    const stepOptions = { "its timeout": { statementTimeoutMs: 100 }, "its own signal": { signal } }[how];
    const work = db.transaction(
      async (tx) => {
        await tx.run(put, [1]);
        await tx.transaction((inner) => inner.run(runaway, [], stepOptions)).catch(() => undefined);
        await tx.run(put, [2]).catch(() => undefined);
      },
      stepOptions ? {} : { signal },
    );
    const [failure, next] = [failureOf(work), db.run(put, [3])];
    if (how !== "its timeout") await untilRunaway().then(() => controller.abort());
    const code = how === "its timeout" ? "FAIRGATE_STATEMENT_TIMEOUT" : "FAIRGATE_ABORTED";
    expect(await failure).toMatchObject({ code, outcome: "rolled-back" });
    await next;
    expect(await stored()).toEqual([3]);
  },
);

test("writes behind a slow statement keep their deadlines and signals, even those in its group", async () => {
  const { file, db, stored, untilRunaway } = await gate();
  const [slow, impatient] = [new AbortController(), new AbortController()];
  const release = await hold(db);
  const stuck = failureOf(db.run(runaway, [], { signal: slow.signal, statementTimeoutMs: 0 }));
  const aborted = failureOf(db.run(put, [1], { signal: impatient.signal }));
  const patient = db.run(put, [2]);
  await untilWaiting(file, 3);
  const sameGroup = failureOf(db.run(put, [3], { acquireTimeoutMs: 300 }));
  await release();
  await untilRunaway();
  const later = await failureOf(db.run(put, [4], { acquireTimeoutMs: 50 }));
  expect(later.message).toContain("WITH n(i)");
  for (const error of [later, await sameGroup]) {
    expect(error).toMatchObject({ code: "FAIRGATE_ACQUIRE_TIMEOUT", outcome: "not-started" });
  }
  impatient.abort();
  expect(await aborted).toMatchObject({ code: "FAIRGATE_ABORTED", outcome: "not-started" });
  slow.abort();
  await Promise.all([stuck, patient]);
  expect(await stored()).toEqual([2]);
});

test("exec and migrate ignore the handle's statement timeout, and say truly what a stop left behind", async () => {
  const { file, stored } = await gate();
  const db = await opened(file, { statementTimeoutMs: 1 });
  const slow = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1000000) SELECT max(i) FROM n";
  await db.exec(slow);
  await db.migrate([{ name: "slow", sql: slow }]);
  const options = { statementTimeoutMs: 500 };
  const sql = `INSERT INTO t VALUES (1); ${runaway}`;
  const code = "FAIRGATE_STATEMENT_TIMEOUT";
  expect(await failureOf(db.migrate([{ name: "endless", sql }], options))).toMatchObject({
    code,
    outcome: "rolled-back",
  });
  expect(await stored()).toEqual([]);
  expect(await failureOf(db.exec(sql, options))).toMatchObject({ code, outcome: "unknown" });
});

test.for(["one instruction that takes minutes", "no native library"])(
  "with %s the broker gives way to another, and the runaway's neighbours are still stored once",
  async (obstacle) => {
    const file = scratchFile();
    const cwd = obstacle === "no native library" ? publicCopy() : undefined;
    await startNode(
      `import { open } from "fairgate"; await open(process.argv[1]);`,
      [file],
      cwd && { cwd },
    ).output();
    const db = await opened(file, { fallback: false });
    await db.exec("CREATE TABLE t (a)");
    const first = await brokerPid(file);
    const search = "INSERT INTO t SELECT instr(hex(zeroblob(8000000)), hex(zeroblob(4000000)) || 'x')";
    const stuck = () => failureOf(db.run(cwd ? runaway : search, [], { statementTimeoutMs: 200 }));
    expect(await Promise.all([db.run(put, [1]), stuck(), db.run(put, [2])])).toMatchObject([
      { lastInsertRowid: 1 },
      { code: "FAIRGATE_STATEMENT_TIMEOUT", outcome: "rolled-back" },
      { lastInsertRowid: 2 },
    ]);
    expect(await brokerPid(file)).not.toBe(first);
  },
);

test("a statement that is stopped costs the broker nothing else", async () => {
  const { file, db } = await gate();
  const pid = await brokerPid(file);
  await failureOf(db.run(runaway, [], { statementTimeoutMs: 50 }));
  await failureOf(db.run(runaway, [], { signal: AbortSignal.timeout(100) }));
  await db.run(put, [1]);
  expect(await brokerPid(file)).toBe(pid);
});
