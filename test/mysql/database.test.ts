/** What goes wrong on a real MySQL or MariaDB. The contract itself is in test/conformance/open and test/contract. */
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { isOverload } from "../../dist/index.js";
import { prometheus } from "../../dist/metrics/index.js";
import { failureOf, hold, opened } from "../support/databases.js";
import { mysqlFamily, type MysqlServer } from "../support/mysql.js";
import { startNode, until } from "../support/processes.js";
import { freePort } from "../support/servers.js";
import { startRelay } from "./relay.js";

describe.each(mysqlFamily())("open() on $name", ({ start }) => {
  let server: MysqlServer;
  const ids = async () => (await server.admin("SELECT id FROM appdb.t ORDER BY id")).map(({ id }) => id);
  const running = (sql: string) =>
    until(async () => (await server.admin("SHOW FULL PROCESSLIST")).find(({ Info }) => Info?.includes(sql)));

  beforeAll(async () => {
    server = await start({ "max-allowed-packet": "1M" });
    // Defaults under which a stock pool's writes would never commit.
    await server.admin("SET GLOBAL autocommit = 0, GLOBAL completion_type = 1, GLOBAL time_zone = '+05:00'");
  });
  afterAll(() => server.remove());
  beforeEach(async () => {
    await server.admin(`DROP DATABASE appdb; CREATE DATABASE appdb; CREATE TABLE appdb.t (id INT PRIMARY KEY, n INT);
      ALTER USER app WITH MAX_USER_CONNECTIONS 0`);
  });

  test("a write commits, time is UTC at both ends, and the metrics count the calls", async () => {
    const db = await opened(server.url);
    await db.run("INSERT INTO t VALUES (?, 0)", [1]);
    expect([db.mode, await ids()]).toEqual(["mysql", [1]]);
    expect(await db.get("SELECT UNIX_TIMESTAMP(?) = 86400 AS same", [new Date(86_400_000)])).toEqual({
      same: 1,
    });
    expect(prometheus({ main: db })).toMatch(/wait_seconds_count\{[^}]*main[^}]*\} 2/);
  });

  test("a wrong URL fails in open, and shows no password", async () => {
    const wrong = await failureOf(opened(server.url.replace("app-secret", "hunter2")));
    expect(wrong).toMatchObject({ code: "ER_ACCESS_DENIED_ERROR", outcome: "not-started" });
    expect(wrong.stack).not.toContain("hunter2");
    expect((await failureOf(opened(`${server.url}?ssl-mod=VERIFY_CA`))).message).toContain(
      "ssl-mod means nothing",
    );
  });

  test("callers wait for room on a full server, and are told of it at their deadline", async () => {
    await server.admin("ALTER USER app WITH MAX_USER_CONNECTIONS 2");
    const db = await opened(server.url);
    await Promise.all(Array.from({ length: 40 }, (_, id) => db.run("INSERT INTO t VALUES (?, 0)", [id])));
    expect(await ids()).toHaveLength(40);
    await Promise.all([hold(db), hold(db)]);
    const error = await until(async () => {
      const late = await failureOf(db.get("SELECT 1", [], { acquireTimeoutMs: 100 }));
      return late.message.includes("The server is full") && late;
    });
    expect(isOverload(error)).toBe(true);
  });

  test("a deadlock's victim stores nothing, even if it catches the error and goes on", async () => {
    const db = await opened(server.url);
    await db.run("INSERT INTO t VALUES (1, 0), (2, 0)");
    let locked = 0;
    const rival = (first: number) =>
      db.transaction(async (tx) => {
        await tx.run("UPDATE t SET n = 1 WHERE id = ?", [first]);
        locked++;
        await until(() => locked === 2);
        await tx
          .transaction((inner) => inner.run("UPDATE t SET n = 1 WHERE id = ?", [3 - first]))
          .catch(() => undefined);
        await tx.run("INSERT INTO t VALUES (?, 0)", [first + 10]).catch(() => undefined);
        return first + 10;
      });
    const results: any[] = await Promise.allSettled([rival(1), rival(2)]);
    expect(results.find(({ reason }) => reason).reason).toMatchObject({
      code: "ER_LOCK_DEADLOCK",
      outcome: "rolled-back",
    });
    expect(await ids()).toEqual([1, 2, results.find(({ value }) => value).value]);
    expect(await db.get("SELECT count(*) AS n FROM t")).toEqual({ n: 3 });
  });

  test("concurrent allows no write skew", async () => {
    const db = await opened(server.url);
    const claim = (id: number) =>
      db.concurrent(async (tx) => {
        if ((await tx.all("SELECT id FROM t")).length === 0) tx.defer("INSERT INTO t VALUES (?, 0)", [id]);
      });
    await Promise.all([1, 2, 3, 4, 5].map(claim));
    expect(await ids()).toHaveLength(1);
  });

  test("a statement that waits for a lock is stopped on the server, and its connection serves on", async () => {
    const db = await opened(server.url, { max: 1 });
    const other = await opened(server.url);
    const before = await db.get("SELECT CONNECTION_ID()");
    await other.transaction(async (tx) => {
      await tx.run("INSERT INTO t VALUES (1, 0)");
      const error = await failureOf(
        db.run("REPLACE INTO t VALUES (?, '5')", [1], { statementTimeoutMs: 50 }),
      );
      expect(error).toMatchObject({ code: "FAIRGATE_STATEMENT_TIMEOUT", outcome: "rolled-back" });
      expect(error.message).toContain("VALUES (?, '…')");
    });
    expect(await db.get("SELECT CONNECTION_ID()")).toEqual(before);
    expect(await db.all("SELECT n FROM t")).toEqual([{ n: 0 }]);
  });

  test("a write that cannot be stopped, for want of a second login, is unknown", async () => {
    await server.admin("ALTER USER app WITH MAX_USER_CONNECTIONS 1");
    const db = await opened(server.url, { max: 1, statementTimeoutMs: 20 });
    const error = await failureOf(db.run("INSERT INTO t SELECT 1, SLEEP(30)"));
    expect(error).toMatchObject({ code: "FAIRGATE_STATEMENT_TIMEOUT", outcome: "unknown" });
    const left = (await server.admin("SHOW PROCESSLIST")).filter(({ User }) => User === "app");
    for (const { Id } of left) await server.admin(`KILL ${Id}`).catch(() => undefined);
  });

  test("a procedure gives its first result, and one that commits fails its transaction as unknown", async () => {
    const db = await opened(server.url);
    await db.exec("CREATE PROCEDURE p(a INT) BEGIN SELECT a, count(*) AS n FROM t; SELECT 2; COMMIT; END;");
    expect(await db.all("CALL p(?)", [7])).toEqual([{ a: 7, n: 0 }]);
    const work = db.transaction(async (tx) => {
      await tx.run("INSERT INTO t VALUES (1, 0)");
      await tx.run("CALL p(1)");
    });
    expect(await failureOf(work)).toMatchObject({ code: "FAIRGATE_UNSUPPORTED", outcome: "unknown" });
  });

  test("a statement past max_allowed_packet is refused unsent", async () => {
    const db = await opened(server.url);
    const error = await failureOf(db.get("SELECT ?", ["é".repeat(600_000)]));
    expect(error).toMatchObject({ code: "FAIRGATE_TOO_LARGE", outcome: "not-started" });
  });

  test("a connection that the server ends takes its transaction with it, and is replaced", async () => {
    const db = await opened(server.url, { max: 1 });
    const work = db.transaction(async (tx) => {
      await tx.run("INSERT INTO t VALUES (1, 0)");
      await server.admin(`KILL ${(await tx.get<any>("SELECT CONNECTION_ID() AS id")).id}`);
      await new Promise(() => undefined);
    });
    expect(await failureOf(work)).toMatchObject({ code: "FAIRGATE_CONNECTION_LOST", outcome: "rolled-back" });
    await db.run("INSERT INTO t VALUES (2, 0)");
    expect(await ids()).toEqual([2]);
  });

  test.each([
    ["the connection", "INSERT", "rolled-back", []],
    ["the connection", "COMMIT", "unknown", [1]],
    ["the answer", "COMMIT", "unknown", [1]],
    ["everything", "COMMIT", "unknown", [1]],
  ] as const)("losing %s after %s is %s", async (loses, sql, outcome, stored) => {
    const relay = await startRelay(server);
    const db = await opened(relay.url, { deadPeerTimeoutMs: 400 });
    relay.after(sql, loses);
    const error = await failureOf(db.batch([{ sql: "INSERT INTO t VALUES (1, 0)" }]));
    expect(error).toMatchObject({
      code: "FAIRGATE_CONNECTION_LOST",
      outcome,
      message: expect.stringContaining("MySQL"),
    });
    await until(async () => String(await ids()) === String(stored));
  });

  test("a slow statement is no dead server", async () => {
    const db = await opened(server.url, { deadPeerTimeoutMs: 600 });
    expect(await db.get("SELECT SLEEP(1.3) AS cut")).toEqual({ cut: 0 });
  });

  test("of several hosts, those that are down or silent are passed over", async () => {
    const relay = await startRelay(server);
    relay.silence();
    const db = await opened(
      server.url.replace("@", `@127.0.0.1:${await freePort()},127.0.0.1:${relay.port},`),
    );
    expect(await db.get("SELECT 1 AS a")).toEqual({ a: 1 });
  });

  const migrator = (sql: string) =>
    startNode(
      `import { open } from "fairgate";
      const db = await open(process.argv[1]);
      console.log((await db.migrate([{ name: "m", sql: process.argv[2] }])).length);`,
      [server.url, sql],
    );

  test("of processes that race to migrate, one does, and each exits with its handle open", async () => {
    const sql = "INSERT INTO t SELECT 1, SLEEP(0.3); CREATE TABLE u (a INT); ALTER TABLE u ADD b INT";
    const counts = await Promise.all([1, 2, 3].map(() => migrator(sql).output()));
    expect(counts.sort()).toEqual(["0", "0", "1"]);
  });

  test("a migration whose process dies in a change of schema is not guessed at", async () => {
    const db = await opened(server.url);
    const sql = "INSERT INTO t VALUES (1, 0); ALTER TABLE u ADD b INT; INSERT INTO t VALUES (2, 0)";
    await server.admin("CREATE TABLE appdb.u (a INT); BEGIN; SELECT * FROM appdb.u");
    onTestFinished(async () => void (await server.admin("COMMIT")));
    const { child, ended } = migrator(sql);
    const { Id } = await running("ALTER TABLE u");
    child.kill("SIGKILL");
    await ended;
    await server.admin(`KILL ${Id}`).catch(() => undefined);
    expect((await failureOf(db.migrate([{ name: "m", sql }]))).message).toContain(
      "statement 2 may or may not",
    );
    await server.admin("COMMIT; UPDATE appdb.fairgate_migration_progress SET running = 0");
    expect(await db.migrate([{ name: "m", sql }])).toEqual(["m"]);
    expect(await ids()).toEqual([1, 2]);
  });
});
