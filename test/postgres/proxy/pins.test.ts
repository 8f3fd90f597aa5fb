import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { type Postgres, postgresBin, startPostgres } from "../../support/postgres.js";
import { until } from "../../support/processes.js";
import { lacks } from "../../support/tools.js";
import { proxyForTest, startProxy, type TestProxy } from "./harness.js";
import { B, E, functionCall, P, Q, rawClient, S } from "./raw.js";

describe.skipIf(lacks("PostgreSQL", postgresBin))("pinned clients leave room", () => {
  let server: Postgres;
  let proxy: TestProxy;
  const databases = { appdb: "pool_size=4", two: "dbname=appdb pool_size=2" };

  beforeAll(async () => {
    server = await startPostgres();
    await server.admin(`SET ROLE app; CREATE TABLE log (n int);
      CREATE FUNCTION enter() RETURNS void LANGUAGE sql AS 'SELECT pg_advisory_lock(1)'`);
    proxy = await startProxy(server, { databases });
  });
  afterAll(async () => {
    await proxy?.remove();
    await server?.remove();
  });

  test.each([
    [["SELECT pg_advisory_lock(1)"], "SELECT pg_advisory_unlock(1)", "CREATE TEMP TABLE t (); DROP TABLE t"],
    [["SELECT enter()"], "SELECT pg_advisory_unlock_all()", "CREATE TABLE t (); DROP TABLE t"],
    [
      ["BEGIN", "SELECT pg_advisory_lock(1)", "COMMIT"],
      "SELECT pg_advisory_unlock(1)",
      "SELECT pg_advisory_xact_lock(2)",
    ],
    [
      ["BEGIN", "SET LOCAL lock_timeout = '1min'", "SELECT pg_advisory_xact_lock(1)"],
      "COMMIT",
      "CREATE TABLE t (); DROP TABLE t",
    ],
  ])(
    "pods that wait in %j, and migrate on a second connection, all finish (PN1, PN2)",
    async (take, release, migration) => {
      const pods = await Promise.all(
        Array.from({ length: 8 }, () => Promise.all([proxy.connect(), proxy.connect()])),
      );
      const events: string[] = [];
      await Promise.all(
        pods.map(async ([lock, work]) => {
          for (const sql of take) await lock.query(sql);
          if (events.push("in") === 1) await proxy.untilWaiting(release === "COMMIT" ? 5 : 6);
          await work.query(migration);
          events.push("out");
          await lock.query(release);
        }),
      );
      expect(events.join()).toBe(Array(8).fill("in,out").join());
    },
  );

  test.each([
    "SELECT pg_try_advisory_lock(pg_backend_pid())",
    "CREATE TEMP TABLE t ()",
    "DECLARE c CURSOR WITH HOLD FOR SELECT 1",
    "PREPARE p AS SELECT 1",
    "LISTEN a",
  ])("%s waits for a place, while ordinary statements run", async (sql) => {
    const [holder, waiter, other] = await Promise.all([1, 2, 3].map(() => proxy.connect("two")));
    await holder.query("SELECT pg_advisory_lock(0)");
    const waiting = waiter.query(sql);
    await proxy.untilWaiting(1);
    await other.query("CREATE TEMP TABLE brief () ON COMMIT DROP");
    await holder.end();
    await waiting;
    expect(await other.value("SELECT 1")).toBe(1);
  });

  test("a transaction that has only begun waits without its backend, and goes on as it began", async () => {
    const [holder, waiter] = [await proxy.connect("two"), await rawClient(proxy.port, { database: "two" })];
    await holder.query("SELECT pg_advisory_lock(0)");
    const sql = "SELECT current_setting('transaction_isolation'), pg_advisory_lock(1)";
    const answer = waiter.run(
      P("", "BEGIN ISOLATION LEVEL SERIALIZABLE"),
      B(""),
      E(),
      P("", sql),
      B(""),
      E(),
      S,
    );
    await proxy.untilWaiting(1);
    await (await proxy.connect("two")).query("SELECT 1");
    await holder.query("SELECT pg_advisory_unlock(0)");
    const sent = ["parseComplete", "bindComplete"];
    expect(await answer).toEqual([...sent, "BEGIN", ...sent, "row serializable|", "SELECT 1", "ready T"]);
  });

  test("a transaction that has done work keeps its backend (PN3)", async () => {
    const [holder, client] = [await proxy.connect("two"), await proxy.connect("two")];
    await holder.query("SELECT pg_advisory_lock(0)");
    for (const sql of ["BEGIN", "INSERT INTO log VALUES (1)", "SELECT pg_advisory_xact_lock(1)", "COMMIT"])
      await client.query(sql);
    expect(await client.value("SELECT count(*)::int FROM log")).toBe(1);
  });

  test("so does one that has only written a large object, by the fast path (PN3)", async () => {
    const [holder, client] = [await proxy.connect("two"), await rawClient(proxy.port, { database: "two" })];
    await holder.query("SELECT pg_advisory_lock(0)");
    await client.run(Q("BEGIN"));
    client.send(functionCall(await holder.value("SELECT 'lo_create'::regproc::oid"), "4242"));
    await client.read();
    const committed = client.run(Q("SELECT pg_advisory_xact_lock(0)"), Q("COMMIT"));
    const isWaiting = async () =>
      (await server.admin("SELECT FROM pg_locks WHERE NOT granted")).length > 0 ||
      (await proxy.admin("SHOW POOLS")).some((row) => row.cl_waiting > 0);
    await until(isWaiting);
    await holder.end();
    await committed;
    expect(await server.admin("SELECT oid FROM pg_largeobject_metadata")).toEqual([{ oid: 4242 }]);
  });

  test("a cancel and the client's own time limits end the wait, and fail its transaction", async () => {
    const [holder, waiter] = [await proxy.connect("two"), await rawClient(proxy.port, { database: "two" })];
    await holder.query("SELECT pg_advisory_lock(0)");
    const lock = Q("SELECT pg_advisory_lock(0)");
    await waiter.run(Q("BEGIN"));
    const cancelled = waiter.run(lock);
    await proxy.untilWaiting(1);
    await waiter.cancel();
    expect(await cancelled).toEqual(["error 57014", "ready E"]);
    await waiter.run(Q("ROLLBACK"), Q("SET lock_timeout = 20"));
    expect(await waiter.run(lock)).toEqual(["error 55P03", "ready I"]);
    await waiter.run(Q("RESET ALL"), Q("BEGIN"), Q("SET LOCAL statement_timeout = '0.1s'"));
    expect(await waiter.run(lock)).toEqual(["error 57014", "ready E"]);
  });

  test("room is left under a cap that pools share, a wait that runs out says why, and min_unpinned = 0 turns it off", async () => {
    const settings = { max_server_connections: 2, query_wait_timeout: 0.5 };
    const capped = await proxyForTest(server, { databases, settings });
    await (await capped.connect()).query("SELECT pg_advisory_lock(1)");
    await expect((await capped.connect("two")).query("SELECT pg_advisory_lock(2)")).rejects.toMatchObject({
      code: "53300",
      message: expect.stringContaining("min_unpinned = 1 keeps the rest"),
    });
    capped.configure({ databases, settings: { ...settings, min_unpinned: 0 } });
    await capped.admin("RELOAD");
    await (await capped.connect("two")).query("SELECT pg_advisory_lock(2)");
  });
});
