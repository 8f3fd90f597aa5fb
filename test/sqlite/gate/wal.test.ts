import { copyFileSync, existsSync, mkdirSync, rmSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import Sqlite from "better-sqlite3";
import { expect, onTestFinished, test } from "vitest";
import { maxWalBytes } from "../../../dist/sqlite/engine/wal.js";
import { WriteConnection } from "../../../dist/sqlite/engine/write-connection.js";
import { brokerPid, built, gated, insert, killNow, valuesIn } from "../../support/brokers.js";
import { failureOf, opened, openedDirect } from "../../support/databases.js";
import { publicCopy } from "../../support/privileges.js";
import { start, startNode, until } from "../../support/processes.js";
import { scratchFile, scratchFolder } from "../../support/scratch.js";

/** A stock connection, outside the gate. */
function outsider(file: string, options = {}) {
  const db = new Sqlite(file, options);
  onTestFinished(() => void db.close());
  return db;
}

test("using fairgate never drops the locks that the program's own connection holds", async () => {
  const { file } = await gated();
  outsider(file).exec("BEGIN IMMEDIATE");
  for (const db of [await opened(file), await openedDirect(file), await opened(file, { readonly: true })]) {
    await valuesIn(db);
    await db.close();
  }
  // The write lock lies on the -shm file, and leaving WAL mode needs the lock on the database itself.
  const rival = startNode(
    `import Sqlite from "better-sqlite3";
     for (const sql of ["BEGIN IMMEDIATE", "PRAGMA journal_mode = DELETE"]) {
       try { new Sqlite(process.argv[1], { timeout: 0 }).exec(sql); } catch (error) { console.log(error.code); }
     }`,
    [file],
  );
  expect(await rival.output()).toBe("SQLITE_BUSY\nSQLITE_BUSY");
});

test.for(["directly", "through a link"])(
  "a program run %s shares its own better-sqlite3 with fairgate",
  async (how) => {
    const app = publicCopy();
    writeFileSync(
      join(app, "app.js"),
      `import { createRequire } from "node:module";
     import { open } from ${built("index.js")};
     await (await open(":memory:")).get("SELECT 1");
     const require = createRequire(import.meta.url);
     new (require("better-sqlite3"))();
     console.log(Object.keys(require.cache).filter((file) => file.endsWith(".node")).join());`,
    );
    const link = join(scratchFolder(), "app");
    symlinkSync(join(app, "app.js"), link);
    expect(await start(process.execPath, [how === "directly" ? join(app, "app.js") : link]).output()).toBe(
      join(app, "node_modules/better-sqlite3/build/Release/better_sqlite3.node"),
    );
  },
);

test("a better-sqlite3 that was never compiled is an error that says what to do", async () => {
  const cwd = publicCopy();
  rmSync(join(cwd, "node_modules/better-sqlite3/build"), { recursive: true });
  mkdirSync(join(cwd, "data"));
  const script = startNode(
    `import { open } from "fairgate";
     await open("data/test.db").catch((error) => console.log(error.code, error.message));`,
    [],
    { cwd },
  );
  expect(await script.output()).toMatch(/^FAIRGATE_CONFIG .*npm install better-sqlite3/);
});

test("the SQLite that writes has the fix for the WAL-reset race", async () => {
  const { db } = await gated();
  const { v } = (await db.get("INSERT INTO t VALUES (sqlite_version()) RETURNING v"))!;
  expect(String(v).localeCompare("3.51.3", "en", { numeric: true })).toBeGreaterThanOrEqual(0);
});

test("the switch to WAL leaves synchronous at FULL, in the gate and direct", async () => {
  for (const db of [await opened(scratchFile()), await openedDirect(scratchFile())]) {
    await db.run("CREATE TABLE t (v)");
    expect(
      await db.transaction((tx) => tx.get("SELECT * FROM pragma_synchronous, pragma_journal_mode")),
    ).toEqual({
      synchronous: 2,
      journal_mode: "wal",
    });
  }
});

test("after the last close the one file has every row, though a read-only connection is still open", async () => {
  const { file, db } = await gated();
  await db.run(insert, [1]);
  await valuesIn(await opened(file, { readonly: true }));
  await db.close();
  // In another process, since closing a descriptor here would drop the reader's locks.
  await start("cp", [file, `${file}.copy`]).output();
  expect(outsider(`${file}.copy`).prepare("SELECT v FROM t").all()).toEqual([{ v: 1 }]);
});

test("the last close leaves no WAL, even if the broker was killed before it", async () => {
  const { file, db } = await gated();
  await db.run(insert, [1]);
  killNow(await brokerPid(file));
  await db.close();
  copyFileSync(file, `${file}.copy`);
  expect(outsider(`${file}.copy`).prepare("SELECT v FROM t").all()).toEqual([{ v: 1 }]);
});

test("the broker lets go of the file when its last client exits without closing", async () => {
  const file = scratchFile();
  await startNode(
    `import { open } from "fairgate"; await (await open(process.argv[1])).run("CREATE TABLE t (v)");`,
    [file],
  ).output();
  await until(() => !existsSync(`${file}-wal`));
  expect(await brokerPid(file)).toBeGreaterThan(0);
});

test("writers wait out a program outside the gate, past stock's five seconds, and a timeout blames it", async () => {
  const { file, db } = await gated();
  const direct = await openedDirect(file);
  const holder = outsider(file).exec("BEGIN IMMEDIATE");
  const patient = [db.run(insert, [1]), direct.run(insert, [1])];
  for (const error of await Promise.all(
    [db, direct].map((on) => failureOf(on.run(insert, [0], { acquireTimeoutMs: 5500 }))),
  )) {
    expect(error).toMatchObject({ code: "FAIRGATE_ACQUIRE_TIMEOUT", outcome: "not-started" });
    expect(error.message).toContain("a program outside the gate");
  }
  holder.exec("COMMIT");
  await Promise.all(patient);
  expect(await valuesIn(db)).toEqual([1, 1]);
});

test("the WAL stays bounded under readers that overlap, and shrinks after one that stayed", async () => {
  const { file, db } = await gated(undefined, { synchronous: "normal" });
  await db.run(insert, [0]);
  const walBytes = () => statSync(`${file}-wal`).size;
  const write = () => db.run("UPDATE t SET v = randomblob(500000)");
  const readers = startNode(
    `import Sqlite from "better-sqlite3";
     const pair = [new Sqlite(process.argv[1]), new Sqlite(process.argv[1])];
     let turn = 0;
     setInterval(() => {
       const reader = pair[turn++ % 2];
       reader.exec((reader.inTransaction ? "COMMIT;" : "") + "BEGIN; SELECT count(*) FROM t");
       if (turn === 2) console.log("reading");
     }, 10);`,
    [file],
  );
  await readers.line();
  let shrinks = 0;
  for (let writes = 0; shrinks < 2; writes++) {
    const before = walBytes();
    await write();
    if (walBytes() < before) shrinks++;
    expect(writes).toBeLessThan(2000);
  }
  readers.child.kill();
  await readers.ended;

  const stayer = outsider(file).exec("BEGIN; SELECT count(*) FROM t");
  while (walBytes() < 1.5 * maxWalBytes) await write();
  stayer.exec("COMMIT");
  await until(async () => (await write()) && walBytes() <= maxWalBytes);
});

test("short reads, one after another, do not outlast a trim of the WAL", async () => {
  const file = scratchFile();
  outsider(file).exec(
    "PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 0 AS v; CREATE TABLE later AS SELECT 0 AS v",
  );
  const reader = startNode(
    `import Sqlite from "better-sqlite3";
     const db = new Sqlite(process.argv[1]).exec("BEGIN");
     setInterval(() => db.exec("COMMIT; BEGIN; SELECT count(*) FROM t"), 10);
     console.log("reading");`,
    [file],
  );
  await reader.line();
  const walBytesLeft = Array.from({ length: 16 }, () => {
    const writer = new WriteConnection(file, { busyMs: 1000 });
    writer.db.exec("PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 0");
    writer.db.exec(`UPDATE t SET v = randomblob(${maxWalBytes})`);
    // The trim must begin while the reader is one commit behind.
    writer.db.exec("UPDATE later SET v = v + 1");
    expect(statSync(`${file}-wal`).size).toBeGreaterThan(maxWalBytes);
    writer.wal!.trim();
    writer.db.close();
    return statSync(`${file}-wal`).size;
  });
  // A reader that the system leaves unscheduled for the whole trim is a long one, and may win.
  expect(walBytesLeft.filter((bytes) => bytes > 0).length).toBeLessThanOrEqual(2);
});

test("a reader that is locked out waits, without blocking the event loop, and goes on", async () => {
  const { file, db } = await gated();
  await db.run(insert, [1]);
  await db.close();
  // This is the lock that recovery and a closing checkpoint take.
  const holder = outsider(file).exec("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE");
  const read = opened(file, { readonly: true }).then(valuesIn);
  const impatient = await failureOf(opened(file, { readonly: true, acquireTimeoutMs: 100 }));
  expect(impatient.code).toBe("FAIRGATE_ACQUIRE_TIMEOUT");
  holder.close();
  expect(await read).toEqual([1]);
});
