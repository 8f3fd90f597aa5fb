import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import Stock from "better-sqlite3";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import Database, { SqliteError } from "../../dist/better-sqlite3.js";
import { hold, opened, untilWaiting } from "../support/databases.js";
import { root, start, startNode } from "../support/processes.js";
import { scratchFile, scratchFolder } from "../support/scratch.js";
import { betterSqlite3, connected, insert, untilHolder, values } from "./peers.js";

function database(file = scratchFile(), options = {}, Driver: any = Database) {
  const db = new Driver(file, options);
  onTestFinished(() => void db.close());
  return db;
}

test("import and require give one class, which is the driver's in all but turns", async () => {
  const script = `
    import imported, { SqliteError } from "fairgate/better-sqlite3";
    import { createRequire } from "node:module";
    const required = createRequire(process.cwd() + "/")("fairgate/better-sqlite3");
    console.log(imported === required, SqliteError === required.SqliteError);`;
  expect(await startNode(script).ended).toMatchObject({ stdout: "true true\n", stderr: "" });

  class Mine extends Database {}
  expect(SqliteError).toBe(Stock.SqliteError);
  expect(database(undefined, {}, Mine)).toBeInstanceOf(Mine);
  const db = Database(scratchFile());
  expect(db).toBeInstanceOf(Stock);
  expect(db).toBeInstanceOf(Database);
  expect(Object.keys(db)).toEqual(Object.keys(database(undefined, {}, Stock)));
  expect(Reflect.ownKeys(db.prepare("SELECT 1"))).toEqual(
    Reflect.ownKeys(new Stock(":memory:").prepare("SELECT 1")),
  );
  expect(db.prepare("begin").source).toBe("begin");
  expect(new Proxy(db, {}).exec("CREATE TABLE t (v)").close().open).toBe(false);
  expect(() => db.exec("INSERT INTO t VALUES (1)")).toThrow("not open");
  expect(() => new Database(":memory:", 5 as never)).toThrow("options object");
});

test("functions, virtual tables, iterators, backups and buffers work on a connection that takes turns", async () => {
  const db = database(scratchFile());
  db.function("twice", (n) => n * 2).table("three", {
    columns: ["n"],
    *rows() {
      yield* [[1], [2], [3]];
    },
  });
  db.exec("CREATE TABLE t (v); INSERT INTO t SELECT twice(n) FROM three");
  const returning = db.prepare("UPDATE t SET v = v + ? RETURNING v").pluck().safeIntegers().bind(1);
  expect(returning.all()).toEqual([3, 5, 7]);
  const rows = db.prepare("SELECT v FROM t").pluck().iterate();
  expect(rows.next().value).toBe(3);
  expect(() => db.exec("DELETE FROM t")).toThrow("busy executing a query");
  rows.return();
  const copy = scratchFile();
  await db.backup(copy);
  expect(database(copy).prepare("SELECT sum(v) FROM t").pluck().get()).toBe(15);
  const image = new Database(":memory:").exec("CREATE TABLE m (v)").serialize();
  expect(new Database(image).exclusive(() => 1)).toBe(1);
});

test("a backup may be started inside a user function, as in the stock driver", async () => {
  for (const Driver of [Stock, Database]) {
    const [db, copy] = [database(undefined, {}, Driver), scratchFile()];
    let backup;
    db.exec("CREATE TABLE t (v)").function("back_up", () => ((backup = db.backup(copy)), 7));
    db.exec("INSERT INTO t VALUES (back_up())");
    await backup;
    expect(database(copy).prepare("SELECT v FROM t").pluck().all()).toEqual([7]);
  }
});

test("verbose sees the program's statements and none of ours", () => {
  const log: unknown[] = [];
  const db = database(undefined, { verbose: (sql) => log.push(sql) });
  db.exec("CREATE TABLE t (v)").prepare("INSERT INTO t VALUES (?)").run(1);
  expect(log).toEqual(["CREATE TABLE t (v)", "INSERT INTO t VALUES (1.0)"]);
});

test("transaction() holds the turn in each variant, nests, and never runs its function twice", async () => {
  const file = scratchFile();
  const db = database(file).exec("CREATE TABLE t (v)");
  const outsider = database(file, { timeout: 0 }, Stock);
  let runs = 0;
  const meddle = db.transaction(
    () => (runs++, db.prepare("SELECT * FROM t").all(), outsider.exec("DELETE FROM t")),
  );
  for (const variant of ["default", "deferred", "immediate", "exclusive"])
    expect(meddle[variant]).toThrow(expect.objectContaining({ code: "SQLITE_BUSY" }));
  expect(runs).toBe(4);
  expect(meddle.immediate.deferred.database).toBe(db);

  const add = db.transaction(function (this: any, v) {
    db.prepare("INSERT INTO t VALUES (?)").run(v);
    if (v === "undone") throw new Error("no");
    return this;
  });
  db.transaction(() => {
    expect(add.call("self", "kept")).toBe("self");
    expect(() => add("undone")).toThrow("no");
  })();
  expect(db.transaction(async () => 1)).toThrow("cannot return a promise");
  expect(db.prepare("SELECT v FROM t").pluck().all()).toEqual(["kept"]);
  await untilHolder(file, null);
});

test("any run of statements and scripts does what it does in the stock driver, and ends with no turn held", async () => {
  const pieces = [
    ...[
      "BEGIN",
      "begin deferred transaction x",
      "BEGIN IMMEDIATE",
      "BEGIN nonsense",
      "COMMIT",
      "END",
      "ROLLBACK",
    ],
    ...[
      "SAVEPOINT a",
      "RELEASE a",
      "ROLLBACK TO a",
      "",
      "-- ; '\n",
      "/* ; */ SELECT 1",
      "SELECT 1 -- ;\n, 2",
      "'",
    ],
    ...[
      "INSERT INTO t VALUES ('a;''b')",
      'INSERT INTO "t" ([v]) VALUES (1-1)',
      "INSERT OR ROLLBACK INTO t VALUES (1)",
    ],
    ...["DELETE FROM t WHERE v = 0 RETURNING v", "WITH x AS (SELECT 2) REPLACE INTO t SELECT * FROM x", "\0"],
    "CREATE TRIGGER IF NOT EXISTS g AFTER DELETE ON t BEGIN SELECT CASE 1 WHEN 1 THEN 2 END; SELECT ';'; END",
    ...[
      "PRAGMA user_version = 3",
      "PRAGMA query_only = 1",
      "PRAGMA query_only = 0",
      "VACUUM",
      "DROP TRIGGER g",
    ],
  ];
  const step = fc.tuple(
    fc.constantFrom("exec", "run", "iterate"),
    fc.array(fc.constantFrom(...pieces), { minLength: 1, maxLength: 3 }),
  );
  const file = scratchFile();
  const both = [database(file), database(undefined, {}, Stock)];
  // This makes the queue, so that there are turns to hold.
  both[0].exclusive(() => undefined);
  for (const db of both)
    db.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; CREATE TABLE t (v UNIQUE)");
  const outcome = (db, how: string, sql: string[]) => {
    let result;
    try {
      if (how === "exec") db.exec(sql.join(";"));
      else result = how === "run" ? db.prepare(sql[0]).run().changes : [...db.prepare(sql[0]).iterate()];
    } catch (error) {
      result = String(error);
    }
    return [result, db.inTransaction, db.prepare("SELECT * FROM t ORDER BY v").all()];
  };
  const property = fc.property(fc.array(step, { minLength: 1, maxLength: 12 }), (steps) => {
    for (const [how, sql] of steps) expect(outcome(both[0], how, sql)).toEqual(outcome(both[1], how, sql));
    for (const db of both)
      db.exec(`${db.inTransaction ? "ROLLBACK;" : ""} PRAGMA query_only = 0; DELETE FROM t`);
  });
  fc.assert(property, { seed: 3, numRuns: 400 });
  await untilHolder(file, null);
});

test("a synchronous write goes ahead of its own event loop's waiting transaction, and never waits for it", async () => {
  const file = scratchFile();
  const release = await hold(await opened(file));
  const a = (await Promise.all([connected(betterSqlite3, file), release()]))[0];
  await a.run(`load("fairgate").then(({ open }) => open(file)).then((handle) => void (gate = handle))`);
  const releaseAgain = await hold(await opened(file));
  await a.run(`later = gate.transaction((tx) => tx.run("INSERT INTO t VALUES ('async')")); 0`);
  await untilWaiting(file, 1);
  const blocking = a.run(insert("sync"));
  await untilWaiting(file, 2);
  await Promise.all([releaseAgain(), blocking]);
  expect(await a.run(`later.then(() => ${values})`)).toEqual(["sync", "async"]);

  expect(await a.failure(`gate.transaction(() => ${insert(1)})`)).toMatchObject({
    code: "SQLITE_BUSY",
    message: expect.stringContaining("This thread has a transaction"),
  });
});

test("the types serve import and require as the driver's do", async () => {
  const folder = scratchFolder();
  mkdirSync(join(folder, "node_modules"));
  symlinkSync(root, join(folder, "node_modules/fairgate"));
  const body = `
    const options: Database.Options = { wal: false, begin: "deferred", timeout: 1, readonly: false };
    const db: Database.Database = new Database("a.db", options).exec("");
    const statement: Database.Statement<[number], { v: string }> = db.prepare<[number], { v: string }>("");
    const add: Database.Transaction<(n: number) => Database.RunResult> = db.transaction((n: number) => statement.run(n));
    export const changes: number = db.exclusive(() => add.immediate(1)).changes;
    export const code: string = new Database.SqliteError("", "").code;
    // @ts-expect-error
    new Database("a.db", { begin: "later" });`;
  const named = `import type { Database as Db, Statement } from "fairgate/better-sqlite3"; export type Both = [Db, Statement];`;
  writeFileSync(join(folder, "a.mts"), `import Database from "fairgate/better-sqlite3"; ${named} ${body}`);
  writeFileSync(join(folder, "b.cts"), `import Database = require("fairgate/better-sqlite3"); ${body}`);
  const flags = "--noEmit --strict --skipLibCheck --module nodenext --lib es2022 a.mts b.cts".split(" ");
  const tsc = start(process.execPath, [join(root, "node_modules/typescript/bin/tsc"), ...flags], {
    cwd: folder,
  });
  expect(await tsc.ended).toMatchObject({ status: 0, stdout: "" });
});
