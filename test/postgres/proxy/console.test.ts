import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type pg from "pg";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { pgbouncerProgram, startPgBouncer } from "../../support/pgbouncer.js";
import { type Postgres, postgresBin, startPostgres } from "../../support/postgres.js";
import { start, until } from "../../support/processes.js";
import { freePort } from "../../support/servers.js";
import { findProgram, lacks } from "../../support/tools.js";
import { connected, proxyForTest, startProxy, type TestProxy } from "./harness.js";
import { Q, rawClient } from "./raw.js";

const exporter = findProgram("prometheus-pgbouncer-exporter");

describe.skipIf(lacks("PostgreSQL", postgresBin))("running a proxy", () => {
  let server: Postgres;
  let proxy: TestProxy;
  let settings: Record<string, string | number>;
  const page = (path: string) => fetch(`http://127.0.0.1:${settings.metrics_port}${path}`);

  beforeAll(async () => {
    server = await startPostgres();
    settings = {
      stats_users: "app",
      default_pool_size: 1,
      metrics_port: await freePort(),
      logfile: "log",
      pidfile: "pid",
    };
    proxy = await startProxy(server, { settings });
  });
  afterAll(async () => {
    await proxy?.remove();
    await server?.remove();
  });

  test.skipIf(lacks("PgBouncer", pgbouncerProgram))(
    "SHOW has PgBouncer's columns, in its order and of its types",
    async () => {
      const peer = await startPgBouncer(server);
      const [ours, theirs] = [await connected(proxy.url("pgbouncer")), await connected(peer.adminUrl)];
      onTestFinished(() => peer.remove());
      const words = (text: string, type = "") => text.split(" ").map((name) => `${name} ${type}`.trim());
      const connection = ["replication 25", ...words("prepared_statements id", "23")];
      const counts = words("server_assignment client_parse server_parse bind client_login");
      const counters = (prefix: string) => counts.map((name) => `${prefix}${name}_count 1700`);
      const added: Record<string, string[]> = {
        CLIENTS: ["pinned 25", ...connection],
        SERVERS: connection,
        POOLS: ["load_balance_hosts 25"],
        DATABASES: [
          ...words("reserve_pool_size server_lifetime", "23"),
          "load_balance_hosts 25",
          ...words("max_client_connections current_client_connections", "23"),
        ],
        USERS: [
          ...words("pool_size reserve_pool_size", "25"),
          ...words("max_user_connections current_connections", "23"),
          ...words("max_user_client_connections current_client_connections", "23"),
        ],
        STATS: ["total_requests 1700", ...counters("total_"), ...counters("avg_")],
        STATS_TOTALS: counters(""),
        STATS_AVERAGES: [counters("")[0], ...counters("avg_").slice(1)],
      };
      const columns = ({ fields }: pg.QueryResult) => fields.map((it) => `${it.name} ${it.dataTypeID}`);
      const labels = ({ rows }: pg.QueryResult) => rows.map((row) => Object.values(row)[0]);
      const both = (name: string) =>
        Promise.all([ours, theirs].map((client) => client.query(`SHOW ${name}`)));
      for (const name of [
        ...words("VERSION LISTS CONFIG TOTALS MEM DNS_HOSTS DNS_ZONES"),
        ...Object.keys(added),
      ]) {
        const [mine, peers] = await both(name);
        expect(columns(mine), name).toEqual([...columns(peers), ...(added[name] ?? [])]);
        if (name !== "LISTS" && name !== "TOTALS") continue;
        expect(labels(mine).slice(0, peers.rows.length)).toEqual(labels(peers));
      }
      for (const name of words("SOCKETS ACTIVE_SOCKETS timezone")) {
        const [mine, peers] = await both(name);
        expect(columns(mine), name).toEqual(expect.arrayContaining(columns(peers)));
      }
    },
  );

  test("the console and /metrics count clients, waits and traffic", async () => {
    const [holder, waiter] = [await proxy.connect(), await proxy.connect()];
    await holder.query("BEGIN");
    const answer = waiter.query("SELECT 1");
    await proxy.untilWaiting(1);
    expect(await proxy.admin("show pools;")).toMatchObject([
      {
        database: "appdb",
        user: "app",
        cl_active: 1,
        cl_waiting: 1,
        sv_active: 1,
        sv_idle: 0,
        pool_mode: "transaction",
      },
    ]);
    expect(await (await page("/metrics")).text()).toContain(
      'fairgate_proxy_waiting{database="appdb",user="app"} 1\n',
    );
    await Promise.all([holder.query("END"), answer]);
    expect(await proxy.admin("SHOW STATS_TOTALS")).toMatchObject([
      {
        xact_count: "2",
        query_count: "3",
        bytes_received: "34",
        server_assignment_count: "2",
        client_login_count: "2",
      },
      { database: "pgbouncer" },
    ]);
    expect(await (await page("/metrics")).text()).toContain(
      'fairgate_proxy_wait_seconds_bucket{database="appdb",user="app",le="+Inf"} 2\n',
    );
    expect(readFileSync(join(proxy.folder, "log"), "utf8")).toContain("client app@appdb from 127.0.0.1");
    expect(Number(readFileSync(join(proxy.folder, "pid"), "utf8"))).toBe(proxy.child.pid);
  });

  test.skipIf(lacks("prometheus-pgbouncer-exporter", exporter))("Debian's exporter reads it", async () => {
    const port = await freePort();
    const flags = `--host 127.0.0.1 --port ${port} --pgbouncer-host 127.0.0.1 --pgbouncer-port ${proxy.port} --pgbouncer-user app`;
    start(exporter!, flags.split(" "), { env: { PGPASSWORD: "app-secret" } });
    const text = await until(() =>
      fetch(`http://127.0.0.1:${port}/metrics`).then(
        (answer) => answer.text(),
        () => "",
      ),
    );
    expect(text).toContain('pgbouncer_pool_size{database="appdb"} 1.0');
    expect(text).toContain('pgbouncer_waiting_clients{database="appdb",user="app"} 0.0');
    expect(text).toMatch(/pgbouncer_requests_total\{database="appdb"\} \d/);
  });

  test("a stats user may only look, and a wrong command costs nothing", async () => {
    const viewer = await connected(proxy.url("pgbouncer"));
    await expect(viewer.query("PAUSE")).rejects.toThrow("admin access needed");
    await expect(viewer.query("SET max_client_conn = 1")).rejects.toThrow("admin access needed");
    await expect(viewer.query("SHOW FDS")).rejects.toThrow("SHOW FDS is not supported");
    await expect(proxy.admin("SUSPEND")).rejects.toThrow("SUSPEND is not supported");
    await expect(viewer.query("SHOW NOTHING")).rejects.toThrow("SHOW HELP");
    await expect(viewer.query("SHOW $1", ["POOLS"])).rejects.toThrow("simple queries only");
    expect(await viewer.value("SHOW VERSION")).toMatch(/^PgBouncer 1\.25\.2 \(fairgate /);
  });

  test("what JDBC sets as it connects is accepted, even from a stats user", async () => {
    const viewer = await connected(proxy.url("pgbouncer"));
    await viewer.query("SET extra_float_digits = 3");
    await viewer.query("SET application_name = 'PostgreSQL JDBC Driver'");
    expect((await viewer.query("SHOW CLIENTS")).rows).toContainEqual(
      expect.objectContaining({ user: "app", application_name: "PostgreSQL JDBC Driver" }),
    );
  });

  test("SET holds until the next reload, and one that fails leaves the old value", async () => {
    const setting = async (key: string) =>
      (await proxy.admin("SHOW CONFIG")).find((row) => row.key === key).value;
    await proxy.admin("set server_check_query to 'SELECT ''it'' AS a';");
    expect(await setting("server_check_query")).toBe("SELECT 'it' AS a");
    const faults = {
      "default_pool_size = many": "default_pool_size must be a whole number",
      "default_pool_size = 1; SET x = 2": "invalid command",
      "listen_port = 1": "a new listen_port takes a restart",
      "pool_size = 1": "there is no key pool_size",
      "auth_file = 'absent'": "cannot read absent",
      "auth_type = any": "appdb needs user=",
      "client_tls_sslmode = require": "client_tls_cert_file",
      "logfile = 'absent/log'": "Cannot open absent/log",
    };
    const before = await proxy.admin("SHOW CONFIG");
    for (const [rest, cause] of Object.entries(faults)) {
      await expect(proxy.admin(`SET ${rest}`)).rejects.toThrow(cause);
    }
    expect(await proxy.admin("SHOW CONFIG")).toEqual(before);
    const admin = await connected(proxy.url("pgbouncer", "postgres:admin-secret"));
    const notices: unknown[] = [];
    await admin.on("notice", ({ message }) => notices.push(message)).query("SET pkt_buf = 8192");
    expect(notices).toEqual(["pkt_buf is ignored: Node sizes the buffers"]);
    await admin.query("SET max_client_conn=0");
    await expect(proxy.connect()).rejects.toThrow("max_client_conn = 0");
    await admin.query("RELOAD");
    expect([await setting("max_client_conn"), await setting("server_check_query")]).toEqual([
      "100",
      "<empty>",
    ]);
  });

  test("KILL_CLIENT ends one client and its backend, and the next in the queue is served", async () => {
    const [victim, waiter] = [await proxy.connect(), await proxy.connect()];
    const pid = await victim.value("BEGIN; SELECT pg_backend_pid()");
    const answer = waiter.value("SELECT pg_backend_pid()");
    await proxy.untilWaiting(1);
    const [active, waiting] = (await proxy.admin("SHOW CLIENTS")).filter((row) => row.database === "appdb");
    expect([active.state, waiting.state]).toEqual(["active", "waiting"]);
    expect(await proxy.admin("SHOW SERVERS")).toMatchObject([
      { ptr: active.link, link: active.ptr, remote_pid: pid },
    ]);
    expect(await proxy.admin("SHOW ACTIVE_SOCKETS")).toMatchObject([{ id: waiting.id, state: "cl_waiting" }]);
    await proxy.admin(`KILL_CLIENT ${active.id}`);
    expect(await victim.lost).toMatchObject({ code: "57P01" });
    expect(await answer).not.toBe(pid);
    await expect(proxy.admin(`KILL_CLIENT ${active.id}`)).rejects.toThrow("client not found");
  });

  test("WAIT_CLOSE returns once the backends that RECONNECT retired have gone", async () => {
    const client = await proxy.connect();
    const pid = await client.value("BEGIN; SELECT pg_backend_pid()");
    await proxy.admin("RECONNECT appdb");
    const left = proxy
      .admin("WAIT_CLOSE appdb")
      .then(() => server.admin(`SELECT pid FROM pg_stat_activity WHERE pid = ${pid}`));
    await until(() => proxy.log().includes("runs WAIT_CLOSE"));
    await client.query("SELECT pg_sleep(0.3); END");
    expect(await left).toEqual([]);
  });

  test("PAUSE waits for transactions and closes every backend, and RESUME serves those who queued", async () => {
    const client = await proxy.connect();
    await client.query("BEGIN");
    const paused = proxy.admin("PAUSE");
    await until(async () => (await page("/ready")).status === 503);
    await client.query("END");
    await paused;
    expect(await proxy.admin("SHOW STATE")).toEqual([
      { key: "active", value: "no" },
      { key: "paused", value: "yes" },
      { key: "suspended", value: "no" },
    ]);
    expect(await server.admin("SELECT pid FROM pg_stat_activity WHERE usename = 'app'")).toEqual([]);
    const answer = client.value("SELECT 1");
    await proxy.untilWaiting(1);
    await proxy.admin("RESUME");
    expect([await answer, (await page("/ready")).status]).toEqual([1, 200]);
  });

  test("a cancel ends a PAUSE or a WAIT_CLOSE that waits, and lifts only the pause that it made", async () => {
    const holder = await proxy.connect();
    await proxy.admin("SET admin_users = postgres,app");
    const admin = await rawClient(proxy.port, { database: "pgbouncer" });
    async function interrupt(command: string) {
      const logged = proxy.log().length;
      const answer = admin.run(Q(command));
      await until(() => proxy.log().includes(`runs ${command}`, logged));
      await admin.cancel();
      expect(await answer).toEqual(["error 57014", "ready I"]);
      return (await proxy.admin("SHOW DATABASES"))[0].paused;
    }
    await holder.query("BEGIN");
    await proxy.admin("RECONNECT");
    expect([await interrupt("WAIT_CLOSE"), await interrupt("PAUSE"), await interrupt("PAUSE appdb")]).toEqual(
      [0, 0, 0],
    );
    proxy.child.kill("SIGUSR1");
    await until(async () => (await page("/ready")).status === 503);
    expect(await interrupt("PAUSE")).toBe(1);
    await proxy.admin("RESUME");
    await proxy.admin("RELOAD");
  });

  test("a database that was killed by name stays paused when a pause of the whole proxy ends", async () => {
    for (const command of ["KILL appdb", "PAUSE", "RESUME"]) await proxy.admin(command);
    expect((await proxy.admin("SHOW DATABASES"))[0]).toMatchObject({ name: "appdb", paused: 1 });
    await proxy.admin("RESUME");
    expect((await proxy.admin("SHOW DATABASES"))[0]).toMatchObject({ name: "appdb", paused: 0 });
  });

  test("SIGUSR1 pauses, opens no debugger, and SIGUSR2 resumes", async () => {
    proxy.child.kill("SIGUSR1");
    await until(async () => (await page("/ready")).status === 503);
    proxy.child.kill("SIGUSR2");
    await until(async () => (await page("/ready")).status === 200);
    expect(proxy.log()).not.toContain("Debugger");
  });

  test("KILL ends a database's clients and leaves it paused, and DISABLE refuses new ones", async () => {
    const client = await proxy.connect();
    await client.query("BEGIN");
    await proxy.admin("KILL appdb");
    expect(await client.lost).toMatchObject({ code: "57P01" });
    await proxy.admin('DISABLE "appdb"');
    expect(await proxy.admin("SHOW DATABASES")).toMatchObject([
      { paused: 1, disabled: 1 },
      { name: "pgbouncer" },
    ]);
    await expect(proxy.connect()).rejects.toThrow("is disabled");
    await proxy.admin("ENABLE appdb");
    await proxy.admin("RESUME appdb");
  });

  test("RELOAD moves clients to a changed database, and keeps the old config if the new has a fault", async () => {
    const client = await proxy.connect();
    writeFileSync(proxy.ini, "[pgbouncer]\n\npool_mode = sometimes\n");
    await expect(proxy.admin("RELOAD")).rejects.toThrow(
      `the old config stays: ${proxy.ini}:3: pool_mode must be one of`,
    );
    for (const cutShort of ["", "[databases]\n"]) {
      writeFileSync(proxy.ini, cutShort);
      await expect(proxy.admin("RELOAD")).rejects.toThrow("empty or half written");
    }
    expect(await client.value("SELECT current_database()")).toBe("appdb");
    proxy.configure({ settings, databases: { appdb: "dbname=postgres", "*": "" } });
    await proxy.admin("RELOAD");
    expect(await client.value("SELECT current_database()")).toBe("postgres");
    expect(await (await proxy.connect("template1")).value("SELECT current_database()")).toBe("template1");
    await expect(proxy.connect("absent")).rejects.toMatchObject({ code: "3D000" });
    proxy.configure({ settings, databases: { other: "" } });
    await proxy.admin("RELOAD");
    expect((await client.lost).message).toContain("has left the config");
  });

  test("SIGTERM takes no new clients, and waits for those that it has", async () => {
    const own = await proxyForTest(server);
    const client = await own.connect();
    own.child.kill("SIGTERM");
    await until(() => own.log().includes("shutting down"));
    await expect(own.connect()).rejects.toMatchObject({ code: "ECONNREFUSED" });
    expect(await client.value("SELECT 1")).toBe(1);
    await client.end();
    expect(await own.exited).toBe(0);
  });

  test("SIGINT lets open and queued transactions finish, and ends idle clients", async () => {
    const own = await proxyForTest(server, { settings: { default_pool_size: 1 } });
    const [idle, holder, waiter] = [await own.connect(), await own.connect(), await own.connect()];
    await holder.query("BEGIN");
    const answer = waiter.value("SELECT 1");
    await own.untilWaiting(1);
    own.child.kill("SIGINT");
    expect(await idle.lost).toMatchObject({ code: "57P01" });
    expect((await holder.query("COMMIT")).command).toBe("COMMIT");
    expect([await answer, await own.exited]).toEqual([1, 0]);
  });

  test("SIGINT waits for a session that has a backend, and for the holder of an advisory lock", async () => {
    const own = await proxyForTest(server, {
      databases: { appdb: "", long: "dbname=appdb pool_mode=session" },
    });
    const [session, locker, unused] = [
      await own.connect("long"),
      await own.connect(),
      await own.connect("long"),
    ];
    await session.query("SELECT 1");
    await locker.query("SELECT pg_advisory_lock(1)");
    own.child.kill("SIGINT");
    expect(await unused.lost).toMatchObject({ code: "57P01" });
    expect(await locker.value("SELECT pg_advisory_unlock(1)")).toBe(true);
    expect(await locker.lost).toMatchObject({ code: "57P01" });
    expect(await session.value("SELECT 1")).toBe(1);
    await session.end();
    expect(await own.exited).toBe(0);
  });

  test.each(["SIGQUIT", "SHUTDOWN"])("%s waits for nobody", async (how) => {
    const own = await proxyForTest(server);
    const holder = await own.connect();
    await holder.query("BEGIN");
    if (how === "SIGQUIT") own.child.kill(how);
    else await own.admin(how);
    expect([(await holder.lost).code, await own.exited]).toEqual(["57P01", 0]);
  });
});
