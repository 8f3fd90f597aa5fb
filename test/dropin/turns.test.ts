import { chmodSync, existsSync, mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { brokerStatus, stopBroker } from "../../dist/sqlite/client/control.js";
import { summonBroker } from "../../dist/sqlite/client/summon.js";
import { brokerPid, killNow } from "../support/brokers.js";
import { untilWaiting } from "../support/databases.js";
import { until } from "../support/processes.js";
import { scratchFile } from "../support/scratch.js";
import { lacks } from "../support/tools.js";
import {
  betterSqlite3,
  connected,
  fileWithBroker,
  insert,
  node24,
  nodeSqlite,
  peer,
  untilHolder,
  values,
} from "./peers.js";

const drivers = lacks("Node 24", node24) ? [betterSqlite3] : [betterSqlite3, nodeSqlite];

describe.each(drivers)("$name", (driver) => {
  test("with no rival it leaves nothing, and it joins a broker that comes later", async () => {
    const file = scratchFile();
    const a = await connected(driver, file);
    await a.run(`${insert(1)}; db.exec("BEGIN; INSERT INTO t VALUES (2); COMMIT"); db.close()`);
    await a.run(
      `new Database(":memory:").exec("CREATE TABLE t (v)"); new Database("").exec("CREATE TABLE t (v)")`,
    );
    expect(readdirSync(dirname(file))).toEqual(["test.db"]);

    await a.run(`db = new Database(file); ${insert(3)}`);
    await summonBroker(file);
    await a.run(`db.exec("BEGIN")`);
    expect((await brokerStatus(file)).holder).toMatchObject({ pid: a.pid, sql: "BEGIN" });
  });

  test("the first to find the lock taken starts a broker, and waits", async () => {
    const file = scratchFile();
    const [a, b] = [await connected(driver, file), await connected(driver, file)];
    await a.run(`db.exec("BEGIN"); ${insert("a")}`);
    const waiting = b.run(insert("b"));
    await untilHolder(file, b.pid);
    await a.run(`db.exec("COMMIT")`);
    await waiting;
    expect(await a.run(values)).toEqual(["a", "b"]);
  });

  test("the turn follows the connection's real state, however a transaction ends (T3)", async () => {
    const file = await fileWithBroker();
    const a = await connected(driver, file);
    await a.run(`db.exec("CREATE TABLE u (v UNIQUE); INSERT INTO u VALUES (1)")`);
    const failing = (sql: string) => `try { db.prepare("${sql}").run() } catch {}`;
    const returning = `rows = db.prepare("INSERT INTO t VALUES (1), (2) RETURNING v").iterate(); rows.next()`;
    const cases = [
      [`db.exec("BEGIN")`, `db.exec("COMMIT")`],
      [`db.prepare("/* x */ begin deferred transaction").run()`, `db.prepare("END").run()`],
      [`db.exec("BEGIN EXCLUSIVE; SAVEPOINT a; ROLLBACK TO a; RELEASE a")`, `db.exec("ROLLBACK")`],
      [`db.exec("SAVEPOINT a; SAVEPOINT b; RELEASE b")`, `db.exec("RELEASE a")`],
      [
        `db.exec("BEGIN"); ${failing("INSERT INTO u VALUES (1)")}`,
        failing("INSERT OR ROLLBACK INTO u VALUES (1)"),
      ],
      [`try { db.exec("BEGIN; SELECT nonsense; COMMIT") } catch {}`, `db.exec("ROLLBACK")`],
      [returning, "[...rows]"],
      [returning, "rows.return()"],
      [`db.exec("BEGIN"); ${returning}; rows.return()`, `db.exec("COMMIT")`],
      [`other = new Database(file); other.exec("BEGIN")`, "other.close()"],
      [`other = new Database(file); other.exec("BEGIN")`, "other = null; collector = setInterval(gc, 20); 0"],
      [
        `clearInterval(collector); db.exec("BEGIN")`,
        `setImmediate(() => process.kill(process.pid, "SIGKILL")); 0`,
      ],
    ];
    for (const [begin, end] of cases) {
      await a.run(`${begin}; 0`);
      expect((await brokerStatus(file)).holder?.pid, begin).toBe(a.pid);
      await a.run(`${end}; 0`);
      await untilHolder(file, null);
    }
  });

  test("reads, query_only and read-only connections never queue", async () => {
    const file = await fileWithBroker();
    const [a, b] = [await connected(driver, file), await connected(driver, file)];
    await a.run(`${insert(1)}; db.exec("BEGIN"); ${insert(2)}`);
    expect(await b.run(values)).toEqual([1]);
    await b.run(
      `db.exec("WITH x AS (SELECT 1) SELECT * FROM x; PRAGMA user_version; EXPLAIN DELETE FROM t")`,
    );
    await b.run(
      `db.exec("PRAGMA journal_mode = WAL; PRAGMA query_only = ON; BEGIN; SELECT * FROM t; COMMIT")`,
    );
    expect((await b.failure(insert(3))).message).toContain("readonly");
    await b.run(
      `new Database(file, ${JSON.stringify(driver.readOnly)}).exec("BEGIN; SELECT * FROM t; COMMIT")`,
    );
    expect((await brokerStatus(file)).stats).toMatchObject({ waiting: 0, timeouts: 0 });
  });

  test("a timeout is the driver's busy error, and names a frozen holder's pid, command and SQL", async () => {
    const file = await fileWithBroker();
    const [a, b] = [await connected(driver, file), await connected(driver, file, { timeout: 50 })];
    await a.run(`db.exec("BEGIN; INSERT INTO t VALUES ('secret')")`);
    process.kill(a.pid, "SIGSTOP");
    const error = await b.failure(insert("b"));
    expect(error).toMatchObject(driver.busy);
    expect(error.message).toMatch(/^database is locked\. Waited/);
    expect(error.message).toContain(`pid ${a.pid} (node`);
    expect(error.message).toContain("INSERT INTO t VALUES ('…')");
    expect(await b.failure(`new Database(file, { timeout: 0 }).exec("BEGIN IMMEDIATE")`)).toMatchObject(
      driver.busy,
    );

    // As in stock SQLite, a plain BEGIN is never busy. Prisma's adapter would keep its mutex for ever.
    await b.run(`db.prepare("BEGIN").run(); ${values}`);
    expect((await b.failure(insert("b"))).message).toContain(`pid ${a.pid} (node`);
    await b.run(`db.exec("ROLLBACK")`);
    process.kill(a.pid, "SIGCONT");
    await a.run(`db.exec("COMMIT")`);
    await untilHolder(file, null);
    await b.run(`db.exec("PRAGMA busy_timeout = 0; BEGIN; INSERT INTO t VALUES ('b'); COMMIT")`);
    expect(await b.run(values)).toEqual(["secret", "b"]);
  });

  test("a holder that took no turn is waited for, and named", async () => {
    const file = scratchFile();
    const b = await connected(driver, file, { timeout: 50 });
    const outsider = peer(driver, file, { stock: true });
    await outsider.run(`db = new Database(file); db.exec("BEGIN IMMEDIATE")`);
    const holder = process.platform === "linux" ? `pid ${outsider.pid} (node)` : "another program";
    expect((await b.failure(insert(1))).message).toContain(`${holder} holds the lock`);
    await summonBroker(file);
    expect(await b.failure(insert(1))).toMatchObject({
      ...driver.busy,
      message: expect.stringContaining(holder),
    });
    await untilHolder(file, null);

    const waiting = b.run(`db.exec("PRAGMA busy_timeout = 30000"); ${insert(1)}`);
    await untilHolder(file, b.pid);
    await outsider.run(`db.exec("COMMIT")`);
    expect(await waiting).toMatchObject({ changes: 1 });
  });

  test("PRAGMA busy_timeout sets the wait, and FAIRGATE_TIMEOUT_MS outranks the program", async () => {
    const file = await fileWithBroker();
    const timeout = `db.prepare("PRAGMA busy_timeout").get().timeout`;
    const [a, b] = [await connected(driver, file), await connected(driver, file)];
    const c = await connected(driver, file, { timeout: 1 }, { FAIRGATE_TIMEOUT_MS: "45000" });
    expect(await a.run(`db.exec("BEGIN"); ${timeout}`)).toBe(60_000);
    expect(await b.failure(`db.prepare("PRAGMA busy_timeout = 20").get(); ${insert(1)}`)).toMatchObject(
      driver.busy,
    );
    expect(await b.run(timeout)).toBe(20);
    expect(await c.run(`db.exec("PRAGMA busy_timeout = 1"); ${timeout}`)).toBe(45_000);
  });

  test.each(["no broker", "a broker"])(
    "a thread that would wait for itself is told at once, with %s",
    async (setting) => {
      const file = setting === "a broker" ? await fileWithBroker() : scratchFile();
      const a = await connected(driver, file, { timeout: 600_000 });
      const alias = join(dirname(file), "alias.db");
      symlinkSync(file, alias);
      await a.run(`db.exec("BEGIN"); other = new Database(${JSON.stringify(alias)}, { timeout: 600000 }); 0`);
      const error = await a.failure(insert(1, "other"));
      expect(error).toMatchObject({
        ...driver.busy,
        message: expect.stringContaining("Another connection of this thread"),
      });
      // What works in stock SQLite still does.
      await a.run(
        `other.exec("BEGIN; SELECT * FROM t; COMMIT; CREATE TEMP TABLE x (v); INSERT INTO x VALUES (1)")`,
      );
      await a.run(`db.exec("COMMIT"); ${insert(1, "other")}`);
      expect(existsSync(`${file}-gate`)).toBe(setting === "a broker");
    },
  );

  test.each(["killed", "stopped"])("nobody sees an error when the broker is %s", async (how) => {
    const file = await fileWithBroker();
    const [a, b, c] = await Promise.all([1, 2, 3].map(() => connected(driver, file)));
    await a.run(`db.exec("BEGIN"); ${insert("a")}`);
    const waiting = Promise.all([b.run(insert("w")), c.run(insert("w"))]);
    await untilWaiting(file, 2);
    const first = await brokerPid(file);
    if (how === "killed") {
      killNow(first);
      await until(async () => (await brokerStatus(file)).stats?.waiting === 1);
    } else process.kill(first, "SIGTERM");
    await a.run(`db.exec("COMMIT")`);
    await waiting;
    await until(async () => (await brokerStatus(file)).pid !== first);
    expect(await a.run(`${insert("a")}; ${values}`)).toEqual(["a", "w", "w", "a"]);
    expect(await Promise.all([a, b, c].map((each) => each.finish()))).toEqual(["", "", ""]);
  });

  test("exclusive holds one turn across transactions and connections, until its promise settles", async () => {
    const file = scratchFile();
    const [a, b] = [await connected(driver, file), await connected(driver, file)];
    await a.run(`held = db.exclusive(() => new Promise((resolve) => (finish = resolve))); ${insert("a")}`);
    const waiting = b.run(insert("b"));
    await untilWaiting(file, 1);
    await a.run(`db.exec("BEGIN; INSERT INTO t VALUES ('a'); COMMIT"); ${insert("a", "new Database(file)")}`);
    expect(await a.run(`db.exclusive(() => 7)`)).toBe(7);
    expect(await a.run(`finish("done"); held`)).toBe("done");
    await waiting;
    expect(await a.run(values)).toEqual(["a", "a", "a", "b"]);

    expect((await a.failure(`db.exclusive(() => { throw new Error("mine") })`)).message).toBe("mine");
    expect((await a.failure(`db.exclusive(async () => { throw new Error("mine") })`)).message).toBe("mine");
    await untilHolder(file, null);
  });

  test('begin: "deferred" takes the turn at the first write, and keeps SQLite\'s stale snapshot error', async () => {
    const file = await fileWithBroker();
    const a = await connected(driver, file, { begin: "deferred" });
    const b = await connected(driver, file, {}, { FAIRGATE_BEGIN: "deferred" });
    for (const each of [a, b]) await each.run(`db.exec("BEGIN"); ${values}`);
    await b.run(insert("b"));
    expect((await brokerStatus(file)).holder?.pid).toBe(b.pid);
    await b.run(`db.exec("COMMIT")`);
    expect(await a.failure(insert("a"))).toMatchObject(driver.staleSnapshot);
    await untilHolder(file, null);
  });

  test("with no broker, a plain BEGIN and an outermost savepoint still take SQLite's lock", async () => {
    const file = scratchFile();
    const a = await connected(driver, file);
    const outsider = peer(driver, file, { stock: true });
    await outsider.run("db = new Database(file, { timeout: 0 }); 0");
    for (const begin of [`exec("BEGIN")`, `prepare("BEGIN DEFERRED").run()`, `exec("SAVEPOINT s")`]) {
      await a.run(`db.${begin}; 0`);
      expect(await outsider.failure(insert(1)), begin).toMatchObject(driver.busy);
      await a.run(`db.exec("COMMIT"); 0`);
    }
  });

  test("the switch to WAL keeps full durability, and leaves a program's own choices alone", async () => {
    const folder = dirname(scratchFile());
    const a = peer(driver, folder);
    const settings = (name: string, options: object, script: string) =>
      a.run(`
        db = new Database(file + "/${name}", ${JSON.stringify(options)});
        db.exec("${script}; CREATE TABLE IF NOT EXISTS t (v); INSERT INTO t VALUES (1)");
        found = ["journal_mode", "synchronous", "page_size"].map((name) => db.prepare("PRAGMA " + name).get()[name]);
        db.close();
        found`);
    const driversOwn = driver === betterSqlite3 ? 1 : 2;
    expect(await settings("a", {}, "")).toEqual(["wal", 2, 4096]);
    expect(await settings("a", {}, "SELECT * FROM t")).toEqual(["wal", 2, 4096]);
    expect(await settings("b", {}, "PRAGMA page_size = 8192; PRAGMA synchronous = OFF")).toEqual([
      "wal",
      0,
      8192,
    ]);
    expect(await settings("c", { wal: false }, "")).toEqual(["delete", 2, 4096]);
    expect(await settings("d", {}, "PRAGMA journal_mode = TRUNCATE")).toEqual(["truncate", 2, 4096]);
    expect(await settings("e", {}, "PRAGMA journal_mode = WAL")).toEqual(["wal", driversOwn, 4096]);
    expect(await settings("f", {}, "CREATE TABLE t (v); PRAGMA journal_mode = WAL")).toEqual([
      "wal",
      driversOwn,
      4096,
    ]);
    expect(await settings("g", {}, "PRAGMA temp.synchronous = OFF")).toEqual(["wal", 2, 4096]);
    await a.run(`process.env.FAIRGATE_WAL = "0"`);
    expect(await settings("h", {}, "")).toEqual(["delete", 2, 4096]);
  });

  test("a switch to WAL, ours or the program's, outlasts a writer that SQLite would not wait for", async () => {
    for (const script of ["INSERT INTO t VALUES (1)", "PRAGMA journal_mode = WAL"]) {
      const file = scratchFile();
      const [a, outsider] = [peer(driver, file), peer(driver, file, { stock: true })];
      await a.run("db = new Database(file); 0");
      await outsider.run(
        `db = new Database(file, { timeout: 30000 }); db.exec("CREATE TABLE t (v); BEGIN IMMEDIATE")`,
      );
      const switching = a.run(`db.exec("${script}"); 0`);
      await outsider.run(
        `new Promise((resolve) => setTimeout(resolve, 100)).then(() => void db.exec("COMMIT"))`,
      );
      await switching;
      expect(await outsider.run(`${values}; db.prepare("PRAGMA journal_mode").get()`)).toEqual({
        journal_mode: "wal",
      });
    }
  });

  test("without a WAL, a write waits for readers and a read for writers (T5)", async () => {
    const file = scratchFile();
    const a = await connected(driver, file, { wal: false });
    const outsider = peer(driver, file, { stock: true });
    const commitSoon = `new Promise((resolve) => setTimeout(resolve, 100)).then(() => void db.exec("COMMIT"))`;
    await outsider.run(`db = new Database(file); db.exec("BEGIN"); ${values}`);
    await Promise.all([
      a.run(`db.prepare("INSERT INTO t VALUES (1) RETURNING v").get()`),
      outsider.run(commitSoon),
    ]);
    await a.run("db.exclusive(() => 0)");
    await outsider.run(`db.exec("BEGIN EXCLUSIVE")`);
    expect((await Promise.all([a.run(values), outsider.run(commitSoon)]))[0]).toEqual([1]);
  });

  test("without a WAL, a write within an iteration does not queue behind a commit that waits for it", async () => {
    const file = await fileWithBroker();
    const a = await connected(driver, file, { wal: false, timeout: 5000 });
    const b = await connected(driver, file, { wal: false });
    await a.run(`${insert(1)}; ${insert(2)}; db.unsafeMode?.(true)`);
    await a.run(`select = db.prepare("SELECT v FROM t"); rows = select.iterate(); rows.next()`);
    const committing = b.run(insert(3));
    await until(() => existsSync(`${file}-journal`));
    expect(await a.failure(insert(4))).toMatchObject({ ...driver.busy, message: "database is locked" });
    expect(await a.run("[...rows]")).toEqual([{ v: 2 }]);
    await committing;
    expect(await a.run(values)).toEqual([1, 2, 3]);
  });

  test("where no broker can be had it warns once and still writes, and FAIRGATE=off does not warn", async () => {
    const file = scratchFile();
    mkdirSync(`${file}-gate`);
    chmodSync(`${file}-gate`, 0o777);
    const a = await connected(driver, file);
    const b = await connected(driver, file, {}, { FAIRGATE: "off" });
    for (const [holder, waiter] of [
      [a, b],
      [b, a],
    ]) {
      await holder.run(`db.exec("BEGIN")`);
      const commit = `new Promise((resolve) => setTimeout(resolve, 50)).then(() => void db.exec("COMMIT"))`;
      await Promise.all([waiter.run(`db.exclusive(() => ${insert(1)})`), holder.run(commit)]);
    }
    expect(await a.run(values)).toEqual([1, 1]);
    expect((await a.finish()).match(/FAIRGATE_DIRECT.*open to other users/g)).toHaveLength(1);
    expect(await b.finish()).toBe("");
    expect(readdirSync(`${file}-gate`)).toEqual([]);
  });

  test("connecting anew keeps one socket, which goes once the last connection has", async () => {
    const file = await fileWithBroker();
    const a = await connected(driver, file);
    const descriptors = `process.getBuiltinModule("fs").readdirSync("/dev/fd").length`;
    const before = await a.run(descriptors);
    await a.run(`for (let i = 0; i < 50; i++) { db.close(); db = new Database(file); ${insert(1)} }`);
    expect(await a.run(descriptors)).toBe(before);
    await a.run("db.close(); 0");
    await until(async () => (await brokerStatus(file)).clients === 0);
    expect(await stopBroker(file)).toBe(true);
  });

  test("a bad option or variable is refused by name", async () => {
    const a = peer(driver, scratchFile());
    const refusal = (name: string) => ({ code: "FAIRGATE_CONFIG", message: expect.stringContaining(name) });
    expect(await a.failure(`new Database(file, { wal: "no" })`)).toMatchObject(refusal("wal"));
    expect(await a.failure(`new Database(file, { begin: "later" })`)).toMatchObject(refusal("begin"));
    for (const name of ["FAIRGATE_WAL", "FAIRGATE_TIMEOUT_MS", "FAIRGATE_BEGIN"]) {
      const code = `process.env.${name} = "5s"; try { new Database(file) } finally { delete process.env.${name} }`;
      expect(await a.failure(code)).toMatchObject(refusal(name));
    }
    expect((await a.failure(`new Database(file, { timeout: "soon" })`)).message).toContain("timeout");
  });
});
