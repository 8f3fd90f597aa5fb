import { expect, onTestFinished, test } from "vitest";
import Database from "../../dist/better-sqlite3.js";
import { brokerStatus } from "../../dist/sqlite/control/broker-control.js";
import { gated } from "../support/brokers.js";
import { failureOf, opened } from "../support/databases.js";

const cases = [
  ["-- the user's password\nINSERT INTO t VALUES ('hunter2')", "INSERT INTO t VALUES ('…')"],
  [
    "/* it's hunter2 */ INSERT INTO t /* hunter2 */ VALUES ('a''hunter2') -- hunter2",
    "INSERT INTO t VALUES ('…')",
  ],
  [
    `UPDATE "t" SET [v] = x'68756e' WHERE "t"."v" = "t"."v"`,
    `UPDATE "t" SET [v] = x'…' WHERE "t"."v" = "t"."v"`,
  ],
  [`UPDATE t AS "o'clock" SET v = 'hunter2'`, `UPDATE t AS "o'clock" SET v = '…'`],
  ["UPDATE t AS [o'clock] SET v = 'hunter2'", "UPDATE t AS [o'clock] SET v = '…'"],
  ["UPDATE t AS `o'clock` SET v = 'hunter2'", "UPDATE t AS `o'clock` SET v = '…'"],
  [
    `INSERT INTO "t" ("v") SELECT 1 AS "hunter" WHERE 2 = "hunter"`,
    `INSERT INTO "t" ("v") SELECT 1 AS "hunter" WHERE 2 = '…'`,
  ],
  ["UPDATE t\n\tSET v = 4111111111111111 WHERE v = 42", "UPDATE t SET v = … WHERE v = 42"],
];

test("a holder's SQL is shown with no comment or literal, the same from a drop-in and from open()", async () => {
  const { file, db } = await gated();
  const [dropIn, waiter] = [new Database(file), await opened(file)];
  onTestFinished(() => void dropIn.close());
  const seen = async () => {
    const { message } = await failureOf(waiter.run("DELETE FROM t", [], { acquireTimeoutMs: 20 }));
    return [(await brokerStatus(file)).holder?.sql, /last running: (.*)\. Shorten/.exec(message)?.[1]];
  };
  for (const [sql, shown] of cases) {
    dropIn.exec("BEGIN").prepare(sql).run();
    expect(await seen()).toEqual([shown, shown]);
    dropIn.exec("ROLLBACK");
    let transaction: Promise<unknown> | undefined;
    const commit = await new Promise<(value?: unknown) => void>((ran) => {
      transaction = db.transaction((tx) => tx.run(sql).then(() => new Promise(ran)));
    });
    expect(await seen()).toEqual([shown, shown]);
    commit();
    await transaction;
  }
});
