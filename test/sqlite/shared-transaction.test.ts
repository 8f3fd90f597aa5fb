/** Writes that share a commit. G1 to G5 are the invariants of src/sqlite/engine/group-commit.ts. */
import Sqlite from "better-sqlite3";
import { expect, onTestFinished, test } from "vitest";
import { unwatched } from "../../dist/sqlite/engine/report.js";
import { Flag } from "../../dist/sqlite/transport/frames.js";
import { groups } from "../support/groups.js";
import { start } from "../support/processes.js";
import { scratchFile } from "../support/scratch.js";

const plain = "CREATE TABLE t (a UNIQUE);";
const put = (a: number | string) => `INSERT INTO t VALUES (${a})`;
const stored = "SELECT a FROM t ORDER BY a";
const unique = "SQLITE_CONSTRAINT_UNIQUE";
const foreignKey = "SQLITE_CONSTRAINT_FOREIGNKEY";
const family = (deferral: string) =>
  `${plain} CREATE TABLE parent (id INTEGER PRIMARY KEY); CREATE TABLE child (parent REFERENCES parent ${deferral});`;
const deferred = family("DEFERRABLE INITIALLY DEFERRED");

test("writes share one commit, and one that fails does not split it (G2, G3)", () => {
  const file = scratchFile();
  const seenOutside: unknown[] = [];
  const { run, column } = groups(file, plain, {
    ...unwatched,
    watch(statement) {
      const outside = new Sqlite(file);
      seenOutside.push(outside.prepare("SELECT 1 FROM sqlite_schema").get() && outside.prepare(stored).get());
      outside.close();
      return statement();
    },
  });
  expect(run([put(1), put(1), "nonsense", "COMMIT", put(2)])).toMatchObject({
    codes: ["ok", unique, "SQLITE_ERROR", "FAIRGATE_UNSUPPORTED", "ok"],
    commits: [5],
  });
  expect(seenOutside).toEqual(Array(5).fill(undefined));
  expect(column(stored)).toEqual([1, 2]);
});

test.each([
  ["INSERT OR ROLLBACK", "", "INSERT OR ROLLBACK INTO t VALUES (9), (1)", unique],
  [
    "ON CONFLICT ROLLBACK",
    "CREATE TABLE u (a UNIQUE ON CONFLICT ROLLBACK)",
    "INSERT INTO u VALUES (1), (1)",
    unique,
  ],
  [
    "RAISE(ROLLBACK)",
    "CREATE TRIGGER no AFTER INSERT ON t WHEN new.a = 9 BEGIN SELECT RAISE(ROLLBACK, 'no'); END",
    put(9),
    "SQLITE_CONSTRAINT_TRIGGER",
  ],
])("after %s the innocent members run again, once (G4)", (_, schema, culprit, code) => {
  const { run, column } = groups(scratchFile(), `${plain} CREATE TABLE n AS SELECT 0 AS n; ${schema}`);
  const { codes, answers } = run([put(1), "UPDATE n SET n = n + 1", culprit, put(2)]);
  expect(codes).toEqual(["ok", "ok", code, "ok"]);
  expect(answers[2].outcome).toBe("rolled-back");
  expect([column(stored), column("SELECT n FROM n")]).toEqual([[1, 2], [1]]);
});

// A database in memory keeps a script's settings, so a page limit can stand in for a full disk.
const small = "PRAGMA max_page_count = 40;";
const fts = "CREATE VIRTUAL TABLE f USING fts5(body, content='');";
const manyWords =
  "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 9000) " +
  "INSERT INTO f (rowid, body) SELECT 1, group_concat(hex(randomblob(16)), ' ') FROM n";

test("SQLITE_FULL fails only the member that does not fit (G4)", () => {
  const { run, column } = groups(":memory:", plain + small);
  expect(run([put(1), put("zeroblob(1000000)"), put(2)]).codes).toEqual(["ok", "SQLITE_FULL", "ok"]);
  expect(column(stored)).toEqual([1, 2]);
});

test("SQLITE_IOERR, at COMMIT or in a statement, fails only the member that caused it (G4)", async () => {
  // Past the limit on a file's size, a write fails. 40 MB overflow the page cache before the commit.
  const source = `
    import { open } from "fairgate";
    const db = await open(process.argv[1]);
    await db.exec("${plain}");
    const writes = [1, "zeroblob(4e6)", 2, "zeroblob(4e7)", 3].map((a) => db.run("INSERT INTO t VALUES (" + a + ")"));
    const fates = writes.map((write) => write.then(() => "ok", (error) => error.code + " " + error.outcome));
    console.log(JSON.stringify([await Promise.all(fates), await db.all("${stored}")]));`;
  const node = [process.execPath, "--input-type=module", "--eval", source, scratchFile()];
  const limited = start("sh", ["-c", 'ulimit -f 2000 && exec "$@"', "sh", ...node], {
    env: { FAIRGATE: "off" },
  });
  const failed = "SQLITE_IOERR_WRITE rolled-back";
  expect(JSON.parse(await limited.output())).toEqual([
    ["ok", failed, "ok", failed, "ok"],
    [{ a: 1 }, { a: 2 }, { a: 3 }],
  ]);
});

test.each([
  ["the next member's savepoint", [put(2)]],
  ["COMMIT", []],
])("an FTS5 error that lands on %s is blamed on its own member (G4)", (_, after) => {
  const { run, column } = groups(":memory:", `${plain} ${fts} ${small}`);
  expect(run([put(1), manyWords, ...after]).codes).toEqual(["ok", "SQLITE_FULL", ...after.map(() => "ok")]);
  expect(column(stored)).toHaveLength(1 + after.length);
});

test("a duplicate key is not reported when the neighbour that had it fails to commit (G1)", () => {
  const { run, column } = groups(":memory:", `${plain} ${fts} ${small}`);
  // The batch's rows are written out, and found not to fit, only after the batch has run.
  expect(run([put(1), [put(2), manyWords], put(2)]).codes).toEqual(["ok", "SQLITE_FULL", "ok"]);
  expect(column(stored)).toEqual([1, 2]);
});

test("a deferred foreign key fails its violator alone, though a neighbour would mend it (G5)", () => {
  const { run, column } = groups(scratchFile(), deferred);
  const { codes } = run([
    put(1),
    "INSERT INTO child VALUES (1)",
    "INSERT INTO parent VALUES (1)",
    ["INSERT INTO child VALUES (2)", "INSERT INTO parent VALUES (2)"],
    "DELETE FROM parent WHERE id = 2",
    "DELETE FROM child",
  ]);
  expect(codes).toEqual(["ok", foreignKey, "ok", "ok", foreignKey, "ok"]);
  expect(column("SELECT id FROM parent")).toEqual([1, 2]);
});

test("a deferred foreign key is found behind a trigger, and other tables still share commits (G5)", () => {
  const { run } = groups(
    scratchFile(),
    `${deferred} CREATE TABLE u (a); CREATE TRIGGER adopt AFTER INSERT ON u BEGIN INSERT INTO child VALUES (new.a); END`,
  );
  expect(run(["INSERT INTO u VALUES (1)", "INSERT INTO parent VALUES (1)"]).codes).toEqual([
    foreignKey,
    "ok",
  ]);
  expect(run([put(1), put(2), put(3)]).commits).toEqual([3]);
});

test("a deferred foreign key is found when another program has just added it (G5)", () => {
  const file = scratchFile();
  const { run } = groups(file, family(""));
  run([put(1), "INSERT INTO parent VALUES (1)"]);
  const outside = new Sqlite(file);
  onTestFinished(() => void outside.close());
  outside.exec("ALTER TABLE t ADD COLUMN parent REFERENCES parent DEFERRABLE INITIALLY DEFERRED");
  expect(run(["INSERT INTO t VALUES (2, 2)", "INSERT INTO parent VALUES (2)"]).codes).toEqual([
    foreignKey,
    "ok",
  ]);
});

test("looking for deferred foreign keys does not change which of a batch's errors is reported (G5)", () => {
  const { run } = groups(scratchFile(), deferred);
  expect(run([put(1), [put(1), "INSERT INTO missing VALUES (1)"]]).codes).toEqual(["ok", unique]);
});

test("a schema change has no neighbours, and those behind it see it (G5)", () => {
  const { run } = groups(scratchFile(), plain);
  const { commits, answers } = run([
    put(1),
    put(2),
    "ALTER TABLE t ADD COLUMN b DEFAULT 7",
    "SELECT * FROM t",
    put("3, 3"),
  ]);
  expect(commits).toEqual([2, 1, 2]);
  expect(answers[3][0].rows[0]).toEqual({ a: 1, b: 7 });
});

test("PRAGMA defer_foreign_keys holds for its batch, and never reaches a neighbour (G5)", () => {
  const { run } = groups(scratchFile(), family(""));
  const outOfOrder = (id: number) => [
    `INSERT INTO child VALUES (${id})`,
    `INSERT INTO parent VALUES (${id})`,
  ];
  const defer = "PRAGMA defer_foreign_keys = ON";
  const { codes } = run([
    put(1),
    [defer, ...outOfOrder(1)],
    outOfOrder(2),
    [defer, put(1)],
    outOfOrder(3),
    [defer, "BEGIN"],
    outOfOrder(4),
  ]);
  expect(codes).toEqual(["ok", "ok", foreignKey, unique, foreignKey, "FAIRGATE_UNSUPPORTED", foreignKey]);
});

test("OR FAIL stores nothing, in a group or alone (G2)", () => {
  const { run, column } = groups(scratchFile(), plain);
  const failing = "INSERT OR FAIL INTO t VALUES (8), (9), (1)";
  expect(run([put(1), failing, put(2)])).toMatchObject({ codes: ["ok", unique, "ok"], commits: [3] });
  expect(run([failing]).codes).toEqual([unique]);
  expect(column(stored)).toEqual([1, 2]);
});

test("a group takes the durability of its strictest member", () => {
  const { run } = groups(scratchFile(), plain);
  const ask = ["PRAGMA synchronous", "PRAGMA fullfsync"];
  const level = (...others) => run([ask, ...others]).answers[0].map(({ rows }) => rows[0]);
  const strict = { flags: Flag.foreignKeys | Flag.fullSync, member: put(1) };
  expect(level(put(0))).toEqual([{ synchronous: 1 }, { fullfsync: 0 }]);
  expect(level(strict)).toEqual([{ synchronous: 2 }, { fullfsync: 1 }]);
  expect(level()).toEqual([{ synchronous: 1 }, { fullfsync: 0 }]);
  // Asking for the handle's own level is harmless, whatever the neighbours have.
  expect(run(["PRAGMA synchronous = NORMAL", "PRAGMA synchronous = FULL", strict]).codes.slice(0, 2)).toEqual(
    ["ok", "FAIRGATE_UNSUPPORTED"],
  );
});
