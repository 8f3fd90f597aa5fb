/** What goes wrong on a real MySQL or MariaDB. The contract itself is in test/conformance/open and test/contract. */
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { isOverload } from "../../dist/index.js";
import { prometheus } from "../../dist/metrics/index.js";
import { failureOf, hold, opened } from "../support/databases.js";
import { describeMysqlFamily, type MysqlServer } from "../support/mysql.js";
import { startNode, until } from "../support/processes.js";
import { startRelay } from "./relay.js";

describeMysqlFamily("open() on", ({ name, start }) => {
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
    expect((await failureOf(opened(`${server.url}?ssl-mode=VERIFY_CA`))).message).toMatch(/ssl-ca=|no TLS/);
    const jdbc = await failureOf(opened("jdbc:mysql://127.0.0.1/appdb?password=hunter2"));
    expect(jdbc.message).toMatch(/^Cannot open a jdbc:mysql: URL[^?]*$/);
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

  test("a write that cannot be stopped, for want of a second login, is unknown, and is ended once there is room", async () => {
    await server.admin("ALTER USER app WITH MAX_USER_CONNECTIONS 1");
    const db = await opened(server.url, { max: 1, statementTimeoutMs: 20 });
    await server.admin("BEGIN; INSERT INTO appdb.t VALUES (9, 0)");
    onTestFinished(async () => void (await server.admin("ROLLBACK AND NO CHAIN")));
    const error = await failureOf(
      db.run("INSERT INTO t SELECT 1, (SELECT n FROM t WHERE id = 9 FOR UPDATE)"),
    );
    expect(error).toMatchObject({ code: "FAIRGATE_STATEMENT_TIMEOUT", outcome: "unknown" });
    await server.admin("ALTER USER app WITH MAX_USER_CONNECTIONS 0");
    await until(async () => (await server.admin("SHOW PROCESSLIST")).every(({ User }) => User !== "app"));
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

  test.each(["", "SIGNAL SQLSTATE '45000';"])(
    "a procedure that begins a transaction of its own is never taken at its word %s",
    async (ending) => {
      const db = await opened(server.url, { max: 1 });
      await db.exec(
        `CREATE PROCEDURE p() BEGIN START TRANSACTION; INSERT INTO t VALUES (2, 0); ${ending} END`,
      );
      expect(await failureOf(db.run("CALL p()"))).toMatchObject({ outcome: "unknown" });
      const work = db.transaction(async (tx) => {
        await tx.run("INSERT INTO t VALUES (1, 0)");
        await tx.run("CALL p()");
      });
      expect(await failureOf(work)).toMatchObject({ code: "FAIRGATE_UNSUPPORTED", outcome: "unknown" });
      expect(await db.all("SELECT id FROM t")).toEqual([{ id: 1 }]);
    },
  );

  test("a procedure that fails in a transaction leaves it open, and a harmless one keeps its connection", async () => {
    const db = await opened(server.url, { max: 1 });
    await db.exec("CREATE PROCEDURE p(a INT) INSERT INTO t VALUES (a, 0)");
    const before = await db.get("SELECT CONNECTION_ID()");
    await db.run("CALL p(?)", [1]);
    expect(await db.get("SELECT CONNECTION_ID()")).toEqual(before);
    await db.transaction(async (tx) => {
      expect(await failureOf(tx.run("CALL p(1)"))).toMatchObject({ code: "ER_DUP_ENTRY" });
      await tx.run("CALL p(2)");
    });
    expect(await ids()).toEqual([1, 2]);
  });

  test.each(["SET autocommit = 0", "CREATE TEMPORARY TABLE t (id INT, n INT)", "SET @a = 1; CALL missing()"])(
    "what a procedure leaves behind reaches no other call: %s",
    async (body) => {
      const db = await opened(server.url, { max: 1 });
      await db.exec(`CREATE PROCEDURE p() BEGIN ${body}; END`);
      await db.run("CALL p()").catch(() => undefined);
      await db.run("INSERT INTO t VALUES (1, 0)");
      expect(await ids()).toEqual([1]);
      expect(await db.transaction((tx) => tx.get("SELECT @a IS NULL AS unset"))).toEqual({ unset: 1 });
    },
  );

  test.runIf(name === "MariaDB")("a block that fails part way is unknown", async () => {
    const db = await opened(server.url);
    const block = "BEGIN NOT ATOMIC INSERT INTO t VALUES (1, 0); INSERT INTO t VALUES (1, 0); END";
    expect([(await failureOf(db.run(block))).outcome, await ids()]).toEqual(["unknown", [1]]);
  });

  test("a statement near max_allowed_packet runs, or is refused unsent", async () => {
    const db = await opened(server.url);
    const send = (bytes: number) => db.get("SELECT LENGTH(?) AS n", ["é".repeat(bytes / 2)]);
    expect(await send(2 ** 20 - 100)).toEqual({ n: 2 ** 20 - 100 });
    expect(await failureOf(send(2 ** 20 - 2))).toMatchObject({
      code: "FAIRGATE_TOO_LARGE",
      outcome: "not-started",
    });
  });

  test("of writes that race their signals, each is stored exactly if it says so", async () => {
    const db = await opened(server.url, { max: 4 });
    const stored: number[] = [];
    const write = async (id: number) => {
      const options = id % 3 ? { signal: AbortSignal.timeout(id % 20) } : {};
      const [sql, params] = [`INSERT INTO t SELECT ?, ${id % 2 ? "SLEEP(0.01)" : 0}`, [id]];
      await (id % 4 < 2 ? db.run(sql, params, options) : db.batch([{ sql, params }], options)).then(
        () => stored.push(id),
        async (error) => {
          expect([id % 3 > 0, error.code]).toEqual([true, "FAIRGATE_ABORTED"]);
          if (error.outcome === "unknown") await db.run("DELETE FROM t WHERE id = ?", [id]);
        },
      );
    };
    for (let id = 0; id < 80; id += 4) await Promise.all([id, id + 1, id + 2, id + 3].map(write));
    expect(await ids()).toEqual(stored.sort((a, b) => a - b));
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

  test("a transaction that was lost in silence gives up its locks once the network is back", async () => {
    const relay = await startRelay(server);
    const db = await opened(relay.url, { deadPeerTimeoutMs: 400 });
    const write = (id: number) => db.batch([{ sql: `INSERT INTO t VALUES (1, ${id})` }]);
    relay.after("INSERT", "everything");
    expect(await failureOf(write(1))).toMatchObject({ outcome: "rolled-back" });
    relay.silence(false);
    await write(2);
    expect(await server.admin("SELECT n FROM appdb.t")).toEqual([{ n: 2 }]);
  });

  test("a migration that is stopped, or whose process freezes, lets the next one in", async () => {
    const [db, other] = [await opened(server.url), await opened(server.url)];
    const slow = [{ name: "m", sql: "DO SLEEP(60)" }];
    const stopped = await failureOf(db.migrate(slow, { statementTimeoutMs: 300 }));
    expect(stopped.code).toBe("FAIRGATE_STATEMENT_TIMEOUT");
    expect(await other.migrate([], { statementTimeoutMs: 8000 })).toEqual([]);

    const { child } = migrator("INSERT INTO t SELECT 1, SLEEP(0.5)", { idleInTransactionTimeoutMs: 1000 });
    await running("INSERT INTO t");
    child.kill("SIGSTOP");
    onTestFinished(() => void child.kill("SIGKILL"));
    await other.migrate([{ name: "m", sql: "INSERT INTO t VALUES (2, 0)" }]);
    expect(await ids()).toHaveLength(1);
  });

  test("a migration does not run a procedure again that may have committed", async () => {
    const db = await opened(server.url);
    await db.exec("CREATE PROCEDURE p() BEGIN COMMIT; CALL missing(); END");
    const migrate = () =>
      failureOf(db.migrate([{ name: "m", sql: "INSERT INTO t VALUES (1, 0); CALL p()" }]));
    expect((await migrate()).outcome).toBe("unknown");
    expect((await migrate()).message).toContain("statement 2 may or may not");
  });

  const migrator = (sql: string, options = {}) =>
    startNode(
      `import { open } from "fairgate";
      const db = await open(process.argv[1], ${JSON.stringify(options)});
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
