import { copyFileSync, existsSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import Sqlite from "better-sqlite3";
import { expect, test } from "vitest";
import { brokerStatus, stopBroker } from "../../../dist/sqlite/control/broker-control.js";
import {
  brokerPid,
  gated,
  insert,
  isGone,
  runaway,
  served,
  serveScript,
  untilRunning,
  valuesIn,
} from "../../support/brokers.js";
import { failureOf, hold, opened, untilWaiting } from "../../support/databases.js";
import { publicCopy } from "../../support/privileges.js";
import { start, startNode, until } from "../../support/processes.js";
import { scratchFile } from "../../support/scratch.js";

const untilStopping = (file: string) =>
  until(() => readFileSync(`${file}-gate/log`, "utf8").includes("stopping"));

test("a broker with no client exits, and leaves a complete file and no socket", async () => {
  const { file, db } = await gated();
  const pid = await brokerPid(file);
  await db.close();
  await until(() => !existsSync(`${file}-gate/socket`));
  await until(() => isGone(pid));
  expect(readdirSync(dirname(file))).toEqual(["test.db", "test.db-gate"]);
  expect(readdirSync(`${file}-gate`)).toEqual([".gitignore", "lock", "log"]);
});

test("SIGTERM drains the queue, and what comes later goes to the next broker", async () => {
  const { file, db } = await gated();
  const pid = await brokerPid(file);
  const release = await hold(await opened(file));
  const queued = [1, 2, 3].map((value) => db.run(insert, [value]));
  await untilWaiting(file, 3);
  process.kill(pid, "SIGTERM");
  await untilStopping(file);
  await release();
  await Promise.all(queued);
  await until(() => isGone(pid));
  // Nobody had to start another for those.
  expect((await brokerStatus(file)).running).toBe(false);
  await db.run(insert, [4]);
  expect(await valuesIn(db)).toEqual([1, 2, 3, 4]);
});

test("a stop rolls back a transaction that outlasts the drain, and those behind it are resent in order", async () => {
  const { file, db } = await gated();
  const release = await hold(await opened(file));
  const early = db.run(insert, [1]);
  await untilWaiting(file, 1);
  const stopped = stopBroker(file);
  await untilStopping(file);
  await Promise.all([early, db.run(insert, [2]), stopped]);
  expect(await failureOf(release())).toMatchObject({
    code: "FAIRGATE_CONNECTION_LOST",
    outcome: "rolled-back",
  });
  expect(await valuesIn(db)).toEqual([1, 2]);
});

test("clients that connect just as the broker leaves see nothing of it", async () => {
  const { file, db } = await gated();
  const expected: number[] = [];
  for (let round = 0; round < 4; round++) {
    const stopped = stopBroker(file);
    const visits = [0, 1, 2, 4, 8, 16].map(async (delayMs) => {
      await new Promise((resolve) => setTimeout(resolve, delayMs));
      const visitor = await opened(file, { fallback: false });
      await visitor.run(insert, [round]);
      await visitor.close();
      expected.push(round);
    });
    await Promise.all([stopped, ...visits]);
  }
  expect(await valuesIn(db)).toEqual(expected);
});

test("a new broker waits out a holder that survived the old one", async () => {
  const { file, db } = await gated();
  await stopBroker(file);
  const survivor = new Sqlite(file).exec("BEGIN IMMEDIATE; INSERT INTO t (v) VALUES (1)");
  const write = db.run(insert, [2]);
  await until(async () => (await brokerStatus(file)).clients > 0);
  expect((await failureOf(db.run(insert, [0], { acquireTimeoutMs: 500 }))).outcome).toBe("not-started");
  survivor.exec("COMMIT").close();
  await write;
  expect(await valuesIn(db)).toEqual([1, 2]);
});

test("status answers during a slow statement, and names who runs it", async () => {
  const { file, db } = await gated();
  const abort = new AbortController();
  const slow = failureOf(db.run(runaway, [], { signal: abort.signal }));
  expect(await untilRunning(file, runaway)).toMatchObject({ pid: process.pid });
  expect(await brokerStatus(file)).toMatchObject({
    running: true,
    clients: 1,
    stats: { inUse: 1, waiting: 0 },
  });
  abort.abort();
  expect((await slow).code).toBe("FAIRGATE_ABORTED");
});

test("status and stop start nothing and make nothing", async () => {
  const file = scratchFile();
  expect(await brokerStatus(file)).toEqual({
    running: false,
    pid: null,
    clients: 0,
    holder: null,
    stats: null,
  });
  expect(await stopBroker(file)).toBe(false);
  expect(readdirSync(dirname(file))).toEqual([]);
});

test("serve takes over from a client's broker, but not from another serve", async () => {
  const { file, db } = await gated();
  const server = await served(file);
  await db.run(insert, [1]);
  expect(await brokerPid(file)).toBe(server.pid);
  expect((await startNode(serveScript, [file]).ended).stderr).toContain(
    `already served, by pid ${server.pid}`,
  );
  server.child.kill("SIGINT");
  expect((await server.ended).status).toBe(0);
});

test("serve drains even if nobody reads its log any more", async () => {
  const file = scratchFile();
  const server = await served(file);
  const { db } = await gated(file);
  const release = await hold(db);
  server.child.stderr.destroy();
  server.child.kill("SIGHUP");
  await brokerStatus(file);
  await release();
  expect((await server.ended).status).toBe(0);
});

test.for(["deleted", "replaced"])(
  "when the file is %s, new handles get the new one and old ones an error",
  async (how) => {
    const { file, db } = await gated();
    await db.run(insert, ["old"]);
    await valuesIn(db);
    if (how === "deleted") rmSync(file);
    else {
      new Sqlite(`${file}.new`).exec("CREATE TABLE t (v); INSERT INTO t VALUES ('restored')").close();
      renameSync(`${file}.new`, file);
    }
    const { db: fresh } = await gated(file);
    await fresh.run(insert, ["new"]);
    expect(await failureOf(db.run(insert, ["lost"]))).toMatchObject({
      code: "FAIRGATE_CLOSED",
      outcome: "not-started",
    });
    await db.close();
    expect(await valuesIn(fresh)).toEqual(how === "deleted" ? ["new"] : ["restored", "new"]);
  },
);

test.for(["nothing", "another file"])(
  "a file that is renamed under a reader keeps its WAL, when %s takes its name",
  async (successor) => {
    const { file, db } = await gated();
    await db.run(insert, [0]);
    const reader = new Sqlite(file, { readonly: true }).exec("BEGIN; SELECT * FROM t");
    for (let value = 1; value < 100; value++) await db.run(insert, [value]);
    const pid = await brokerPid(file);
    renameSync(file, `${file}.old`);
    if (successor !== "nothing") copyFileSync(`${file}.old`, file);
    expect(await failureOf(db.run(insert, ["late"]))).toMatchObject({ code: "FAIRGATE_CLOSED" });
    await db.close();
    await until(() => isGone(pid));
    reader.close();

    renameSync(`${file}.old`, file);
    const wals = readdirSync(dirname(file)).filter((name) => name.includes("-wal"));
    expect(wals).toEqual([expect.stringMatching(successor === "nothing" ? /-wal$/ : /-wal\.kept-\d+$/)]);
    renameSync(join(dirname(file), wals[0]), `${file}-wal`);
    expect(await valuesIn((await gated(file)).db)).toHaveLength(100);
  },
);

test("a broker that lingers with no client serves whichever file has the name next", async () => {
  const { file, db } = await gated();
  await db.run(insert, [1]);
  await db.close();
  const pid = await brokerPid(file);
  renameSync(file, `${file}.old`);
  const { db: second } = await gated(file);
  expect(await valuesIn(second)).toEqual([]);
  await second.close();
  copyFileSync(`${file}.old`, file);
  expect(await valuesIn((await gated(file)).db)).toEqual([1]);
  expect(await brokerPid(file)).toBe(pid);
});

test("a broker whose folder is deleted exits, and leaves its successor's socket alone", async () => {
  const { file, db } = await gated();
  const orphan = await brokerPid(file);
  rmSync(`${file}-gate`, { recursive: true });
  await gated(file);
  const successor = await brokerPid(file);
  await until(() => isGone(orphan));
  await db.run(insert, [1]);
  expect(await brokerStatus(file)).toMatchObject({ pid: successor, clients: 2 });
});

test("an idle handle lets a script exit, and the broker keeps none of its pipes", async () => {
  const file = scratchFile();
  const script = `require("fairgate").open(process.argv[1]).then(async (db) => {
    await db.run("CREATE TABLE t (v)");
    console.log(db.mode, await db.all("SELECT * FROM t"));
  })`;
  const shell = start("sh", ["-c", 'echo "$("$@" 2>&1 3>&1)"', "sh", process.execPath, "-e", script, file]);
  expect(await shell.output()).toBe("gate []");
  expect((await brokerStatus(file)).running).toBe(true);
});

test.for(["on", "off"])(
  "a write that nobody awaits keeps a script alive, with FAIRGATE=%s",
  async (FAIRGATE) => {
    const { file, db } = await gated();
    const release = await hold(db);
    const script = startNode(
      `import { open } from "fairgate";
     const db = await open(process.argv[1]);
     db.run("INSERT INTO t (v) VALUES (1)");
     setTimeout(() => console.log("still here"), 200).unref();`,
      [file],
      { env: { FAIRGATE } },
    );
    await script.line();
    await release();
    await script.output();
    expect(await valuesIn(db)).toEqual([1]);
  },
);

test("when a deploy has removed a broker's code, the writes that it cannot run go to a new broker", async () => {
  const file = scratchFile();
  const oldRelease = publicCopy();
  const server = await served(
    file,
    startNode(serveScript.replace(/"file:.*\/dist/, '"./dist'), [file], { cwd: oldRelease }),
  );
  rmSync(join(oldRelease, "dist"), { recursive: true });
  const { db } = await gated(file);
  await db.run(insert, [1]);
  expect((await server.ended).stderr).toContain("stopping: it cannot run SQL");
  expect(await valuesIn(db)).toEqual([1]);
});
