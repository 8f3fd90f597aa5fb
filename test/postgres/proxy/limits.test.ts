import pg from "pg";
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { type Postgres, postgresBin, startPostgres } from "../../support/postgres.js";
import { until } from "../../support/processes.js";
import { startRelay } from "../../support/relay.js";
import { freePort } from "../../support/servers.js";
import { lacks } from "../../support/tools.js";
import { connected, type ProxyOptions, startProxy, type TestProxy } from "./harness.js";
import { B, C, D, E, P, Q, rawClient, S } from "./raw.js";

describe.skipIf(lacks("PostgreSQL", postgresBin))("limits and timeouts", () => {
  let server: Postgres;
  let proxy: TestProxy;

  beforeAll(async () => {
    server = await startPostgres();
    await server.admin("SET ROLE app; CREATE TABLE t (n serial, who text)");
    proxy = await startProxy(server);
  });
  afterEach(async () => {
    await proxy.admin("KILL");
    await proxy.admin("PAUSE");
    // The first ends the pause of the whole proxy, and the second those of the databases.
    await proxy.admin("RESUME");
    await proxy.admin("RESUME");
  });
  afterAll(async () => {
    await proxy?.remove();
    await server?.remove();
  });

  async function reconfigure(settings: ProxyOptions["settings"], more: ProxyOptions = {}) {
    proxy.configure({ settings, ...more });
    await proxy.admin("RELOAD");
  }
  const backendsSql = "SELECT count(*)::int AS n FROM pg_stat_activity WHERE usename = 'app'";
  const backends = async () => (await server.admin(backendsSql))[0].n;
  async function holder(database?: string) {
    const client = await proxy.connect(database, { application_name: "holder" });
    await client.query("BEGIN");
    return client;
  }

  test("clients are served in the order of their arrival (O1)", async () => {
    await reconfigure({ default_pool_size: 1 });
    const first = await holder();
    const answers = [];
    for (let place = 1; place <= 6; place++) {
      answers.push((await proxy.connect()).value("SELECT nextval('t_n_seq')::int"));
      await proxy.untilWaiting(place);
    }
    await first.query("END");
    expect(await Promise.all(answers)).toEqual([1, 2, 3, 4, 5, 6]);
  });

  test("a wait that runs out says who is in the way", async () => {
    await reconfigure({ default_pool_size: 1 });
    await (await proxy.connect("appdb", { application_name: "worker" })).query("LISTEN jobs");
    await reconfigure({ default_pool_size: 1, query_wait_timeout: 0.1 });
    await expect((await proxy.connect()).query("SELECT 1")).rejects.toMatchObject({
      code: "53300",
      message: expect.stringMatching(
        /^query_wait_timeout: .* 1 of 1 in use \(1 pinned by LISTEN\).* Longest holder: .*worker at 127/,
      ),
    });
  });

  test("the reserve opens for a client that has waited, and closes again", async () => {
    await reconfigure({ default_pool_size: 1, reserve_pool_size: 1, reserve_pool_timeout: 0.2 });
    const [first, began] = [await holder(), Date.now()];
    const second = await holder();
    expect(Date.now() - began).toBeGreaterThanOrEqual(200);
    await until(() => proxy.log().includes("app@appdb takes a backend from its reserve"));
    const third = (await proxy.connect()).value(backendsSql);
    await proxy.untilWaiting(1);
    await second.query("END");
    expect(await third).toBe(2);
    await first.query("END");
    await until(async () => (await backends()) === 1);
  });

  test.each([
    ["max_server_connections", { max_server_connections: 3 }, {}],
    ["a user's max_user_connections", {}, { app: "max_user_connections=3" }],
  ])("%s holds across more pools than it has places, and none starves (O2)", async (_, settings, users) => {
    const names = ["a", "b", "c", "d"];
    await reconfigure(settings, {
      users,
      databases: Object.fromEntries(names.map((name) => [name, "dbname=appdb"])),
    });
    const served = new Map(names.map((name) => [name, 0]));
    let most = 0;
    const busy = [...names, ...names, ...names].map(async (name) => {
      const client = await proxy.connect(name);
      while (Math.min(...served.values()) < 10) {
        most = Math.max(most, await client.value(backendsSql));
        served.set(name, served.get(name)! + 1);
      }
    });
    await Promise.all(busy);
    expect(most).toBe(3);
  });

  test("max_db_connections moves an idle backend from one user to another", async () => {
    await reconfigure({}, { databases: { appdb: "max_db_connections=1" } });
    await (await proxy.connect()).query("SELECT 1");
    expect(await (await connected(proxy.url("appdb", "postgres:admin-secret"))).value(backendsSql)).toBe(0);
  });

  test("when the server itself has no room, clients wait in the queue (O3)", async () => {
    await reconfigure({ default_pool_size: 5 });
    await server.admin("ALTER ROLE app CONNECTION LIMIT 1");
    const first = await holder();
    const waiting = (await proxy.connect()).value("SELECT 1");
    await until(() => proxy.log().includes("too many connections for role"));
    await server.admin("ALTER ROLE app CONNECTION LIMIT -1");
    expect(await waiting).toBe(1);
    await first.query("END");
  });

  test.each(["max_client_conn", "max_db_client_connections", "max_user_client_connections"])(
    "past %s a client is refused before it is asked for a password, and the console and cancel still work",
    async (key) => {
      await reconfigure({ [key]: 1 });
      const client = await rawClient(proxy.port);
      await expect(connected(proxy.url("appdb", "app:wrong"))).rejects.toMatchObject({
        code: "53300",
        message: expect.stringContaining(key),
      });
      const stopped = client.run(Q("SELECT pg_sleep(60)"));
      await until(
        async () =>
          (await server.admin("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")).length,
      );
      await client.cancel();
      expect(await stopped).toContain("error 57014");
    },
  );

  test.each([
    ["query_timeout", "BEGIN; INSERT INTO t (who) VALUES ('late'); SELECT pg_sleep(60)"],
    ["idle_transaction_timeout", "BEGIN; INSERT INTO t (who) VALUES ('late')"],
    ["transaction_timeout", "BEGIN; INSERT INTO t (who) VALUES ('late'); SELECT pg_sleep(60)"],
    ["client_idle_timeout", "SELECT 1"],
  ])("%s ends the client, and frees its backend", async (key, sql) => {
    await reconfigure({ default_pool_size: 1, [key]: 0.2 });
    const client = await rawClient(proxy.port);
    client.send(Q(sql));
    let reply;
    while ((reply = await client.next()).name !== "error") expect(reply.name).not.toBe("closed");
    expect(reply.message).toMatch(new RegExp(`^${key}: `));
    await reconfigure({ default_pool_size: 1 });
    expect(await (await proxy.connect()).value("SELECT count(*)::int FROM t")).toBe(0);
  });

  test("min_pool_size opens backends ahead, and server_idle_timeout closes the rest", async () => {
    await reconfigure({ min_pool_size: 3 });
    await proxy.connect();
    await until(async () => (await backends()) === 3);
    await reconfigure({ min_pool_size: 1, server_idle_timeout: 0.05 });
    await until(async () => (await backends()) === 1);
  });

  test("past server_lifetime a backend is replaced between transactions, and settings survive", async () => {
    await reconfigure({ server_lifetime: 0 });
    const client = await holder();
    const pid = await client.value("SET work_mem = '5MB'; SELECT pg_backend_pid()");
    expect(await client.value("SELECT pg_backend_pid()")).toBe(pid);
    await client.query("COMMIT");
    expect(await client.value("SELECT pg_backend_pid()")).not.toBe(pid);
    expect(await client.value("SHOW work_mem")).toBe("5MB");
  });

  test("a backend that fails server_check_query is replaced before the client's statement is sent", async () => {
    await reconfigure({});
    const client = await proxy.connect();
    const pid = await client.value("SELECT pg_backend_pid()");
    await reconfigure({
      server_check_delay: 0,
      server_check_query: `SELECT 1 / (pg_backend_pid() - ${pid})`,
    });
    expect(await client.value("SELECT pg_backend_pid()")).not.toBe(pid);
  });

  test("at server_lifetime = 0 a backend serves one session", async () => {
    await reconfigure({ server_lifetime: 0, pool_mode: "session", default_pool_size: 1 });
    const first = await proxy.connect();
    const pid = await first.value("SELECT pg_backend_pid()");
    await first.end();
    expect(await (await proxy.connect()).value("SELECT pg_backend_pid()")).not.toBe(pid);
  });

  test("the default server_check_query is an empty one, which keeps the backend", async () => {
    await reconfigure({ server_check_delay: 0, server_check_query: "<empty>", default_pool_size: 1 });
    const client = await proxy.connect();
    expect(await client.value("SELECT pg_backend_pid()")).toBe(await client.value("SELECT pg_backend_pid()"));
  });

  test.each(["SELECT 1/0", "BEGIN; SELECT 1/0"])(
    "a connect_query of %s is logged and passed over",
    async (sql) => {
      await reconfigure({}, { databases: { appdb: `connect_query='${sql}'` } });
      const logged = proxy.log().length;
      expect(await (await proxy.connect()).value("SELECT 1")).toBe(1);
      await until(() => /connect_query failed.*division by zero/.test(proxy.log().slice(logged)));
    },
  );

  test("min_pool_size fills a pool with user= before any client comes, up to its size", async () => {
    const databases = {
      appdb: "user=app min_pool_size=5 pool_size=2",
      other: "dbname=appdb min_pool_size=5",
    };
    await reconfigure({}, { databases });
    await until(async () => (await proxy.admin("SHOW POOLS")).some((pool) => pool.sv_idle === 2));
    expect(await backends()).toBe(2);
    await reconfigure({});
  });

  test("pool_idle_timeout forgets a pool that is empty", async () => {
    await reconfigure({ pool_idle_timeout: 0.1, server_idle_timeout: 0.1 });
    const client = await proxy.connect();
    await client.query("SELECT 1");
    await until(async () => (await proxy.admin("SHOW SERVERS")).length === 0);
    expect(await proxy.admin("SHOW POOLS")).toHaveLength(1);
    await client.end();
    await until(async () => (await proxy.admin("SHOW POOLS")).length === 0);
  });

  test.each([
    ["a database's", { databases: { appdb: "query_wait_timeout=0.4" } }],
    [
      "the login's",
      {
        databases: { appdb: "query_wait_timeout=0 user=postgres" },
        users: { app: "query_wait_timeout=0.4" },
      },
    ],
  ])(
    "%s query_wait_timeout holds, with one notice, and reserve_pool_timeout = 0 opens no reserve",
    async (_, more) => {
      await reconfigure({ default_pool_size: 1 }, more);
      const client = await rawClient(proxy.port);
      await holder();
      await reconfigure(
        { default_pool_size: 1, reserve_pool_size: 1, reserve_pool_timeout: 0, query_wait_notify: 0.1 },
        more,
      );
      expect(await client.run(Q("SELECT 1"))).toEqual(["notice 00000", "error 53300", "closed"]);
    },
  );

  test("login_notify_message greets each client", async () => {
    await reconfigure({ login_notify_message: "By way of the pool" });
    const [client, notices] = [new pg.Client(proxy.url()), [] as unknown[]];
    await client.on("notice", ({ message }) => notices.push(message)).connect();
    await client.end();
    expect(notices).toEqual(["By way of the pool"]);
  });

  test("a stats user counts against its limit at the console, and an admin is never refused", async () => {
    await reconfigure({ stats_users: "app", max_user_client_connections: 1 });
    await Promise.all([
      connected(proxy.url("pgbouncer")),
      connected(proxy.url("pgbouncer", "postgres:admin-secret")),
    ]);
    await expect(connected(proxy.url("pgbouncer"))).rejects.toThrow("max_user_client_connections = 1");
    expect(await proxy.admin("SHOW USERS")).toContainEqual(
      expect.objectContaining({ name: "app", max_user_client_connections: 1, current_client_connections: 1 }),
    );
  });

  test("a new max_prepared_statements reaches clients that are connected", async () => {
    await reconfigure({ default_pool_size: 1, max_prepared_statements: 0 });
    const client = await proxy.connect();
    let made = 0;
    async function keptWith(limit: number) {
      await proxy.admin(`SET max_prepared_statements = ${limit}`);
      for (const end = made + 4; made < end; made++)
        await client.query({ name: `s${made}`, text: `SELECT ${made}` });
      return client.value(
        "SELECT count(*)::int FROM pg_prepared_statements WHERE statement ~ '^SELECT \\d+$'",
      );
    }
    expect([await keptWith(1), await keptWith(3), await keptWith(2), await keptWith(0)]).toEqual([
      1, 3, 2, 2,
    ]);
    expect((await client.query({ name: "s0", text: "SELECT 0" })).rowCount).toBe(1);
    expect(await proxy.admin("SHOW CLIENTS")).toContainEqual(
      expect.objectContaining({ state: "idle", prepared_statements: 16 }),
    );
  });

  test.each(["transaction", "session"])(
    "a statement may have a name of 16 KB in %s mode",
    async (pool_mode) => {
      await reconfigure({ pool_mode });
      const [client, name] = [await rawClient(proxy.port), "n".repeat(16_384)];
      // The codec warns of any name over 63 bytes.
      onTestFinished(vi.spyOn(console, "error").mockImplementation(() => undefined).mockRestore);
      const replies = await client.run(P(name, "SELECT 7"), D(name), B(name), E(), C(name), D(name), S);
      expect(replies.slice(-5)).toEqual(["row 7", "SELECT 1", "closeComplete", "error 26000", "ready I"]);
    },
  );

  test("load_balance_hosts=disable stays with a host until it fails", async () => {
    async function relayForTest(port = 0) {
      const relay = await startRelay(server, { host: "127.0.0.1", port });
      onTestFinished(relay.remove);
      return relay;
    }
    const [first, second] = [await freePort(), (await relayForTest()).port];
    const hosts = `host=127.0.0.1,127.0.0.1 port=${first},${second} load_balance_hosts=disable`;
    await reconfigure({}, { databases: { appdb: hosts } });
    await holder();
    await relayForTest(first);
    await until(() => proxy.log().includes(`${first} answers again`));
    await holder();
    expect(await proxy.admin("SHOW SERVERS")).toMatchObject([{ port: second }, { port: second }]);
  });

  test("when the server restarts, idle clients carry on with their state, and a pinned one is told", async () => {
    await reconfigure({});
    const [idle, listener] = [await proxy.connect(), await proxy.connect()];
    const statement = { name: "kept", text: "SELECT current_setting('work_mem') AS value" };
    await idle.query("SET work_mem = '5MB'");
    await idle.query(statement);
    await listener.query("LISTEN jobs");
    await server.stop();
    expect(await listener.lost).toMatchObject({ code: "57P01" });
    await until(async () => (await proxy.admin("SHOW SERVERS")).length === 0);
    const answer = idle.query(statement);
    await expect(proxy.connect("appdb", { options: "-c app.first=1" })).rejects.toThrow(
      "cannot connect to 127.0.0.1",
    );
    await server.start();
    expect((await answer).rows).toEqual([{ value: "5MB" }]);
  });
});
