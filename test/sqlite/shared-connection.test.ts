/** Callers share one connection, and each must see it as if it were new and their own. */
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { brokerPid, gated } from "../support/brokers.js";
import { failureOf, opened, openedDirect } from "../support/databases.js";
import { groups } from "../support/groups.js";
import { scratchFile } from "../support/scratch.js";

const tables = `
  CREATE TABLE a (id INTEGER PRIMARY KEY, k UNIQUE, n DEFAULT 0);
  CREATE TABLE b (id INTEGER PRIMARY KEY, k UNIQUE, n DEFAULT 0);
  CREATE TABLE bare (k PRIMARY KEY) WITHOUT ROWID;
  CREATE VIEW v AS SELECT k FROM b;
  CREATE TRIGGER through INSTEAD OF INSERT ON v BEGIN INSERT INTO b (k) VALUES (new.k); END;`;
const upsert = (table: string, k: string) =>
  `INSERT INTO ${table} (k) VALUES (${k}) ON CONFLICT (k) DO UPDATE SET n = n + 1`;
const unsupported = { code: "FAIRGATE_UNSUPPORTED", outcome: "not-started" };

test("no member gets a neighbour's id, and none misses its own for being equal to a neighbour's", () => {
  const cases = [
    ["INSERT INTO a (k) VALUES (1)", 1],
    [upsert("b", "1"), 1],
    [upsert("b", "1"), undefined],
    [`${upsert("b", "1")} RETURNING id`, undefined],
    [upsert("b", "2"), 2],
    ["INSERT INTO a (k) VALUES (2) RETURNING k", 2],
    ["INSERT OR IGNORE INTO a (k) VALUES (2)", undefined],
    ["INSERT INTO bare VALUES (1)", undefined],
    ["INSERT INTO v VALUES (3)", undefined],
    ["UPDATE a SET n = 1", undefined],
    ["WITH x AS (SELECT 0) REPLACE INTO a (id) SELECT * FROM x", 0],
    ["INSERT INTO a (id) VALUES (9007199254740993)", 9007199254740993n],
  ] as const;
  const { answers, commits } = groups(scratchFile(), tables).run(cases.map(([sql]) => sql));
  expect(answers.map(([result]) => result.lastInsertRowid)).toEqual(cases.map(([, id]) => id));
  expect(commits).toEqual([cases.length]);
});

test("last_insert_rowid() and changes() describe the caller's own batch, past an upsert too", () => {
  const recall = "SELECT last_insert_rowid() AS id, changes() AS changes";
  const { answers } = groups(scratchFile(), tables).run([
    "INSERT INTO a (k) VALUES (1), (2), (3)",
    upsert("a", "1"),
    [recall, "INSERT INTO b (id) VALUES (7)", recall, upsert("a", "1), (2"), recall],
  ]);
  expect(answers[2].flatMap(({ rows }) => rows)).toEqual([
    { id: 0, changes: 0 },
    { id: 7, changes: 1 },
    { id: 7, changes: 2 },
  ]);
});

test("changes() counts an insert whose id equals the one before it", () => {
  const batch = ["INSERT INTO a (id) VALUES (1)", "INSERT INTO b (id) VALUES (1)", "SELECT changes() AS n"];
  expect(groups(scratchFile(), tables).run([batch]).answers[0][2].rows).toEqual([{ n: 1 }]);
});

test("a trigger does not see a neighbour's last_insert_rowid()", () => {
  const trigger =
    "CREATE TRIGGER tell AFTER UPDATE ON a BEGIN INSERT INTO b (n) VALUES (last_insert_rowid()); END";
  const { run, column } = groups(scratchFile(), tables + trigger);
  run(["INSERT INTO a (id, k) VALUES (42, 1)", "UPDATE a SET n = 1", upsert("a", "1")]);
  expect(column("SELECT n FROM b")).toEqual([0, 0]);
});

test.each(["fts4", "fts5"])(
  "%s, which writes at every savepoint, disturbs no id and no count",
  async (module) => {
    const schema = `${tables} CREATE VIRTUAL TABLE f USING ${module}(body)`;
    const index = "INSERT INTO f (rowid, body) VALUES (5, 'a'), (6, 'b'), (7, 'c')";
    const { answers } = groups(scratchFile(), schema).run([index, "INSERT INTO bare VALUES (1)"]);
    expect(answers.map(([result]) => result.lastInsertRowid)).toEqual([7, undefined]);
    const db = await opened(":memory:");
    await db.exec(schema);
    await db.transaction(async (tx) => {
      await tx.run(index);
      expect(await tx.get("SELECT last_insert_rowid() AS id, changes() AS n")).toEqual({ id: 7, n: 3 });
    });
  },
);

describe.each([
  ["gate", opened],
  ["direct", openedDirect],
])("%s", (_, open) => {
  test("what would outlive a call is refused, and leaves no trace", async () => {
    const db = await open(scratchFile());
    await db.exec(`${tables} CREATE TABLE child (a REFERENCES a CHECK (a > 0))`);
    for (const sql of [
      "CREATE TEMP TABLE a (x)",
      'create table if not exists "TEMP" . a (x)',
      "CREATE VIRTUAL TABLE temp.f USING fts5(x)",
      "ATTACH ':memory:' AS other",
      "/* ; */ -- x\n ; PrAgMa main.ignore_check_constraints(1)",
      "EXPLAIN PRAGMA ignore_check_constraints = 1",
      "PRAGMA 'query_only' = 1",
      "PRAGMA temp.user_version = 1",
      "PRAGMA journal_mode = DELETE",
    ]) {
      const calls = [db.run(sql), db.get(sql), db.batch([{ sql }, { sql: "SELECT 1" }]), db.exec(sql)];
      for (const error of await Promise.all(calls.map(failureOf))) {
        expect(error, sql).toMatchObject({ ...unsupported, message: expect.stringContaining("drop-in") });
      }
    }
    for (const sql of [
      "BEGIN",
      "COMMIT",
      "END",
      "ROLLBACK",
      "SAVEPOINT s",
      "RELEASE member",
      "PRAGMA foreign_keys = OFF",
    ]) {
      expect(await failureOf(db.batch([{ sql }])), sql).toMatchObject(unsupported);
      expect(await db.transaction((tx) => failureOf(tx.run(sql))), sql).toMatchObject(unsupported);
    }
    for (const sql of [
      "SELECT last_insert_rowid()",
      "INSERT INTO a (k) VALUES (changes())",
      "SELECT total_changes()",
    ]) {
      expect(await failureOf(db.get(sql)), sql).toMatchObject(unsupported);
    }
    await db.exec("PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL");
    expect((await failureOf(db.run("INSERT INTO child VALUES (0)"))).code).toBe("SQLITE_CONSTRAINT_CHECK");
    expect((await failureOf(db.run("INSERT INTO child VALUES (1)"))).code).toBe(
      "SQLITE_CONSTRAINT_FOREIGNKEY",
    );
  });

  test("what a script or a transaction sets up ends with it, even if it fails", async () => {
    const db = await open(scratchFile());
    await db.exec(`${tables} CREATE TABLE child (a REFERENCES a)`);
    await failureOf(
      db.exec(
        "PRAGMA foreign_keys = OFF; CREATE TEMP TABLE a (k); ATTACH '' AS other; INSERT INTO child VALUES (9); oops",
      ),
    );
    await db.transaction(async (tx) => {
      expect(await tx.get("SELECT last_insert_rowid() AS id")).toEqual({ id: 0 });
      await tx.run("CREATE TEMP TABLE b (k)");
      await tx.run("INSERT INTO b (k) VALUES ('temporary')");
    });
    await db.batch([{ sql: "INSERT INTO a (k) VALUES (1)" }, { sql: "INSERT INTO b (k) VALUES (2)" }]);
    expect(await db.all("SELECT k FROM a UNION ALL SELECT k FROM b UNION ALL SELECT a FROM child")).toEqual([
      { k: 1 },
      { k: 2 },
      { k: 9 },
    ]);
    expect((await failureOf(db.run("INSERT INTO child VALUES (8)"))).code).toBe(
      "SQLITE_CONSTRAINT_FOREIGNKEY",
    );
    expect((await failureOf(db.run("CREATE TABLE other.t (x)"))).message).toContain("unknown database");
  });

  test("migrate rebuilds a table without deleting its children, and refuses to leave orphans", async () => {
    const db = await open(scratchFile());
    await db.exec(`
      CREATE TABLE parent (id INTEGER PRIMARY KEY); CREATE TABLE child (parent REFERENCES parent ON DELETE CASCADE);
      INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1)`);
    const rebuild = `
      PRAGMA foreign_keys = OFF; CREATE TABLE next (id INTEGER PRIMARY KEY, name); INSERT INTO next (id) SELECT id FROM parent;
      DROP TABLE parent; ALTER TABLE next RENAME TO parent; PRAGMA foreign_keys = ON`;
    await db.migrate([{ name: "rebuild", sql: rebuild }]);
    expect(await failureOf(db.migrate([{ name: "orphan", sql: "DELETE FROM parent" }]))).toMatchObject({
      code: "SQLITE_CONSTRAINT_FOREIGNKEY",
      outcome: "rolled-back",
    });
    expect(await db.all("SELECT * FROM child")).toEqual([{ parent: 1 }]);
    await db.run("DELETE FROM parent");
    expect(await db.all("SELECT * FROM child")).toEqual([]);
  });

  test("VACUUM INTO and ATTACH take only absolute paths, since the broker has another working directory", async () => {
    const file = scratchFile();
    const db = await open(file);
    const relative = "no-such-folder/copy.db";
    for (const call of [
      () => db.exec(`VACUUM main INTO '${relative}'`),
      () => db.run("VACUUM INTO ?", [relative]),
      () => db.exec(`ATTACH DATABASE '${relative}' AS other; SELECT 1`),
    ]) {
      expect(await failureOf(call())).toMatchObject({
        ...unsupported,
        message: expect.stringContaining("absolute"),
      });
    }
    const copy = join(dirname(file), "copy.db");
    await db.run("VACUUM INTO ?", [copy]);
    await db.exec(`ATTACH '${copy}' AS other; CREATE TABLE other.t (x); VACUUM INTO '${copy}2'`);
    expect([existsSync(copy), existsSync(`${copy}2`)]).toEqual([true, true]);
  });

  test("a handle's foreignKeys holds for it alone, among the writes of others", async () => {
    const file = scratchFile();
    const [strict, lax] = [await open(file), await open(file, { foreignKeys: false })];
    await strict.exec(`${tables} CREATE TABLE child (a REFERENCES a)`);
    const writes = [lax, strict, lax, strict].map((db) => db.run("INSERT INTO child VALUES (1)"));
    expect((await Promise.allSettled(writes)).map(({ status }) => status)).toEqual([
      "fulfilled",
      "rejected",
      "fulfilled",
      "rejected",
    ]);
  });
});

test("VACUUM and checkpoints run alone, in their place in the queue, and never in a batch", () => {
  const { run } = groups(scratchFile(), tables);
  const put = "INSERT INTO a DEFAULT VALUES";
  expect(run([put, put, "VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)", put, [put, "VACUUM"]])).toMatchObject({
    codes: ["ok", "ok", "ok", "ok", "ok", "FAIRGATE_UNSUPPORTED"],
    commits: [2, 1, 1, 2],
  });
});

test("PRAGMAs that change the file do all of their work", () => {
  const { run, column } = groups(scratchFile(), `PRAGMA auto_vacuum = INCREMENTAL; VACUUM; ${tables}`);
  run(["INSERT INTO a (n) VALUES (zeroblob(100000))", "DELETE FROM a"]);
  expect(column("PRAGMA freelist_count")[0]).toBeGreaterThan(20);
  expect(run(["PRAGMA incremental_vacuum", "PRAGMA user_version = 7", "PRAGMA optimize"]).codes).toEqual([
    "ok",
    "ok",
    "ok",
  ]);
  expect([column("PRAGMA freelist_count"), column("PRAGMA user_version")]).toEqual([[0], [7]]);
});

test.runIf(process.platform === "linux")(
  "long lists of many lengths do not pile up in the broker",
  async () => {
    const { file, db } = await gated();
    const status = `/proc/${await brokerPid(file)}/status`;
    const peakMegabytes = () => Number(/VmHWM:\s*(\d+)/.exec(readFileSync(status, "utf8"))![1]) / 1024;
    const before = peakMegabytes();
    for (let length = 1000; length < 2000; length++) {
      const ids = Array.from({ length }, (_, id) => id);
      await db.run(`DELETE FROM t WHERE v IN (${ids.map(() => "?").join(", ")})`, ids);
    }
    expect(peakMegabytes() - before).toBeLessThan(120);
  },
);
