/** What people do to a database that is in use, one mistake at a time. J1 to J4 are in native/extension/displaced.c. */
import { existsSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import Sqlite from "better-sqlite3";
import { describe, expect, test } from "vitest";
import { open } from "../../dist/index.js";
import { brokerPid, gated, insert, killNow, valuesIn } from "../support/brokers.js";
import { failureOf, opened, openedDirect } from "../support/databases.js";
import { fill, smallDisk } from "../support/privileges.js";
import { until } from "../support/processes.js";
import { scratchFile } from "../support/scratch.js";
import { handles, keptBeside, makeDatabase, member, type Role, rowsAt } from "./members.js";

const deletions = ["-wal and -shm", "-wal", "-shm"];

/** Commits many pages outside the gate, and leaves the WAL empty. */
function fillUp(file: string) {
  const values = Array.from({ length: 100 }, (_, index) => `newer ${index}`);
  const db = new Sqlite(file).exec("PRAGMA synchronous = OFF");
  for (const value of values) db.prepare("INSERT INTO t VALUES (?, zeroblob(500))").run(value);
  db.exec("PRAGMA wal_checkpoint(TRUNCATE)").close();
  return values;
}

async function inUse(role: Role) {
  const file = scratchFile();
  makeDatabase(file);
  const user = member(role, file);
  expect(await user.ask("write before")).toEqual({});
  expect(await user.ask("read")).toEqual({ rows: ["before"] });
  const remove = (suffixes: string) => suffixes.split(" and ").forEach((suffix) => rmSync(file + suffix));
  return { file, user, remove };
}

describe.for(handles.flat())("with a %s handle", (role) => {
  test.for(deletions)("deleting %s loses nothing, and writes go on", async (suffixes) => {
    const { file, user, remove } = await inUse(role);
    remove(suffixes);
    expect(await user.ask("write after")).toEqual({});
    if (role.endsWith("broker")) killNow(await brokerPid(file));
    expect(rowsAt(file)).toEqual(["before", "after"]);
    expect(await user.ask("read")).toEqual({ rows: ["before", "after"] });
  });

  test("while a reader keeps a deleted WAL from being saved, writes are refused with the cause", async () => {
    const { file, user, remove } = await inUse(role);
    const reader = member("reader", file);
    await reader.ask("snapshot");
    await user.ask("write behind");
    remove("-wal and -shm");
    expect((await user.ask("write refused")).error).toMatchObject({
      outcome: "not-started",
      message: expect.stringMatching(/-wal or -shm file .* was deleted.*reader's transaction/),
    });
    await reader.ask("snapshot");
    expect(await user.ask("write after")).toEqual({});
    expect(rowsAt(file)).toEqual(["before", "behind", "after"]);
  });
});

test("the broker saves a deleted WAL at once, with no write to prompt it", async () => {
  const { file, remove } = await inUse("broker");
  remove("-wal and -shm");
  await until(() => rowsAt(file, [""]).length === 1);
});

test.for(handles.map(([, local]) => local))(
  "if others have committed without a deleted WAL, a %s handle keeps its commits in a copy, which an error names",
  async (role) => {
    const { file, user, remove } = await inUse(role);
    remove("-wal and -shm");
    expect(await member("drop-in", file).ask("write newcomer")).toEqual({});
    const { error } = await user.ask("write refused");
    expect(rowsAt(/\S+\.kept-\d+/.exec(error!.message)![0])).toEqual(["before"]);
    expect(await user.ask("write after")).toEqual({});
    expect(rowsAt(file)).toEqual(["newcomer", "after"]);
  },
);

test.for([
  ["the broker", opened, {}],
  ["broker: false", opened, { broker: false }],
  ["direct mode", openedDirect, {}],
] as const)("a transaction whose WAL is deleted is rolled back, in %s", async ([, openIn, options]) => {
  const file = scratchFile();
  const db = await openIn(file, options);
  await db.exec("CREATE TABLE t (v); INSERT INTO t VALUES (1)");
  const transaction = db.transaction(async (tx) => {
    await tx.run(insert, [2]);
    for (const suffix of ["-wal", "-shm"]) rmSync(file + suffix);
  });
  expect(await failureOf(transaction)).toMatchObject({
    code: "FAIRGATE_CONNECTION_LOST",
    outcome: "rolled-back",
  });
  await db.run(insert, [3]);
  expect(await valuesIn(db)).toEqual([1, 3]);
});

test.for(deletions)("a drop-in's commit is refused after deleting %s (J1)", async (suffixes) => {
  const { file, user, remove } = await inUse("drop-in");
  remove(suffixes);
  expect((await user.ask("write refused")).error?.code).toBe("SQLITE_READONLY_DBMOVED");
  await until(() => user.stderr().includes(`${file}${suffixes.slice(0, 4)} was moved, deleted or replaced`));
  await user.ask("close");
  expect(rowsAt(file)).toEqual(["before"]);
});

test("a drop-in reads nothing stale through a WAL that has a successor, and its close leaves that alone (J2, J4)", async () => {
  const { file, user, remove } = await inUse("drop-in");
  remove("-wal and -shm");
  const newcomer = member("drop-in", file);
  await newcomer.ask("write newcomer");
  await newcomer.ask("close");
  expect((await user.ask("read")).error?.code).toBe("SQLITE_IOERR_VNODE");
  await user.ask("close");
  expect(rowsAt(file)).toEqual(["newcomer"]);
  expect(keptBeside(file)).toContain("before");
});

test.for([...handles.flat(), "drop-in" as const])(
  "a backup that is moved in under a %s does not get the old WAL (J3)",
  async (role) => {
    const { file, user } = await inUse(role);
    const newcomer = member("drop-in", file);
    makeDatabase(`${file}.backup`, "backup");
    renameSync(`${file}.backup`, file);
    expect(await newcomer.ask("read")).toEqual({ rows: ["backup"] });
    expect(await newcomer.ask("write new")).toEqual({});
    expect((await user.ask("write lost")).error?.code).toMatch(/FAIRGATE_CLOSED|SQLITE_READONLY_DBMOVED/);
    await user.ask("close");
    await newcomer.ask("close");
    expect(rowsAt(file)).toEqual(["backup", "new"]);
  },
);

test("the broker takes the old WAL away from a backup by itself, for programs outside the gate", async () => {
  const { file } = await inUse("broker");
  makeDatabase(`${file}.backup`, "backup");
  renameSync(`${file}.backup`, file);
  await until(() => !existsSync(`${file}-wal`));
  expect(rowsAt(file)).toEqual(["backup"]);
});

test.for([
  ["the broker", true, false],
  ["broker: false", false, false],
  ["a broker that was killed", true, true],
] as const)("close() says that a full disk has left the file incomplete, with %s", async (mode, context) => {
  const [, broker, killed] = mode;
  const disk = smallDisk(context, 2);
  const file = join(disk, "test.db");
  const db = await open(file, { broker });
  await db.exec("CREATE TABLE t (v); INSERT INTO t VALUES (zeroblob(200000))");
  await valuesIn(db);
  const free = fill(disk);
  if (killed) killNow(await brokerPid(file));
  expect(await failureOf(db.close())).toMatchObject({
    code: "SQLITE_FULL",
    message: expect.stringContaining("not complete without its -wal file"),
  });
  free();
  await (await gated(file)).db.close();
  const alone = new Sqlite(file);
  expect(alone.prepare("SELECT length(v) FROM t").pluck().all()).toEqual([200_000]);
  alone.close();
});

test("a read-only handle, and a drop-in, go on reading a file that has been replaced, as on stock", async () => {
  const { file, user } = await inUse("drop-in");
  const db = await opened(file, { readonly: true });
  makeDatabase(`${file}.new`, "new");
  renameSync(`${file}.new`, file);
  expect(await member("local", file).ask("read")).toEqual({ rows: ["new"] });
  expect([await user.ask("read"), await valuesIn(db)]).toEqual([{ rows: ["before"] }, ["before"]]);
});

describe.for(handles.flat())("a %s handle leaves a database that has lost its name as stock does", (role) => {
  test("so it is whole when it comes back from another file system", async () => {
    const { file, user } = await inUse(role);
    const bytes = readFileSync(file);
    rmSync(file);
    expect((await user.ask("write refused")).error?.code).toBe("FAIRGATE_CLOSED");
    await user.ask("close");
    writeFileSync(file, bytes);
    expect(rowsAt(file)).toEqual(["before"]);
  });

  test("so it is not corrupted when it has been used under another", async () => {
    const { file, user } = await inUse(role);
    renameSync(file, `${file}.new`);
    const values = fillUp(`${file}.new`);
    await user.ask("close");
    expect(rowsAt(`${file}.new`)).toEqual(values);
  });
});

test.for([...handles.map(([, local]) => local), "drop-in" as const])(
  "a %s does not lay a deleted WAL over newer commits that have been checkpointed",
  async (role) => {
    const { file, user, remove } = await inUse(role);
    remove("-wal and -shm");
    const values = fillUp(file);
    await user.ask("close");
    expect(rowsAt(file)).toEqual(values);
    expect(keptBeside(file)).toContain("before");
  },
);

test.for([...handles.flat(), "drop-in" as const])(
  "a %s saves a deleted WAL though a reader has come since",
  async (role) => {
    const { file, user, remove } = await inUse(role);
    // File times are coarse.
    await until(() => Date.now() > statSync(file).mtimeMs + 20);
    remove("-wal and -shm");
    new Sqlite(file).exec("SELECT * FROM t").close();
    await user.ask("close");
    expect(rowsAt(file)).toEqual(["before"]);
  },
);

test("a backup that is put where the database was deleted does not get its WAL, nor does a new file lose it", async () => {
  const { file, user } = await inUse("broker");
  rmSync(file);
  expect((await user.ask("write refused")).error?.code).toBe("FAIRGATE_CLOSED");
  makeDatabase(`${file}.backup`, "backup");
  renameSync(`${file}.backup`, file);
  await until(() => !existsSync(`${file}-wal`));
  expect(rowsAt(file)).toEqual(["backup"]);

  const other = await inUse("local");
  rmSync(other.file);
  await other.user.ask("close");
  await opened(other.file, { broker: false });
  expect(keptBeside(other.file)).toContain("before");
});

test("a read-only drop-in opens a file that was published by renaming, while another has the old one open", async () => {
  const file = scratchFile();
  makeDatabase(file, "old");
  expect(await member("reader", file).ask("read")).toEqual({ rows: ["old"] });
  makeDatabase(`${file}.new`, "new");
  renameSync(`${file}.new`, file);
  expect(await member("reader", file).ask("read")).toEqual({ rows: ["new"] });
});
