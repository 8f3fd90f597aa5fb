import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { Pool } from "../../../dist/pg.js";
import { findConsole, stopProxy } from "../../../dist/postgres/proxy/control/control.js";
import { type Postgres, postgres13Bin, postgresBin, startPostgres } from "../../support/postgres.js";
import { start, until } from "../../support/processes.js";
import { startRelay } from "../../support/relay.js";
import { scratchFolder } from "../../support/scratch.js";
import { freePort } from "../../support/servers.js";
import {
  caughtUp,
  demote,
  type Pair,
  promote,
  setReadOnly,
  startPair,
  urlOf,
} from "../../support/standby.js";
import { lacks } from "../../support/tools.js";
import { connected, proxyForTest, replaceFile, runProxy, type TestProxy } from "./harness.js";

type Place = { port: number };

const hostsOf = (...places: Place[]) =>
  `dbname=appdb host=${places.map(() => "127.0.0.1").join()} port=${places.map(({ port }) => port).join()}`;
const portSql = "SELECT current_setting('port')::int";

async function pairForTest(bin?: string) {
  const pair = await startPair({ bin });
  onTestFinished(pair.remove);
  await pair.primary.admin("SET ROLE app; CREATE TABLE t (who text)");
  await caughtUp(pair.standby, pair.primary);
  return pair;
}

async function relayForTest(server: Place, address?: { host: string; port: number }) {
  const relay = await startRelay(server, address);
  onTestFinished(relay.remove);
  return relay;
}

/** The port of the server that libpq ends up on, or its error. */
async function psql(url: string) {
  const { stdout, stderr } = await start(join(postgresBin!, "psql"), [url, "-XAtc", portSql]).ended;
  return Number(stdout) || stderr;
}

/** The servers of `count` transactions that are open at once. */
async function portsOf(proxy: TestProxy, database: string, count: number) {
  const clients = await Promise.all(Array.from({ length: count }, () => proxy.connect(database)));
  const ports = await Promise.all(clients.map((client) => client.value(`BEGIN; ${portSql}`)));
  await Promise.all(clients.map((client) => client.query("END").then(() => client.end())));
  return ports as number[];
}

describe.skipIf(lacks("PostgreSQL", postgresBin))("following the primary", () => {
  test.each([
    ["killed", "target_session_attrs=read-write"],
    ["silenced", ""],
  ])(
    "when it is %s, idle and queued clients carry on at its successor, and nothing runs twice (Z1, Z2)",
    async (how, target) => {
      const { primary, standby } = await pairForTest();
      const relay = await relayForTest(primary);
      const proxy = await proxyForTest(primary, {
        databases: { appdb: `${hostsOf(standby, relay)} ${target}` },
        settings: { default_pool_size: 1, server_dead_timeout: 1 },
      });
      const [idle, queued, running] = [await proxy.connect(), await proxy.connect(), await proxy.connect()];
      const insert = { name: "kept", text: "INSERT INTO t VALUES (current_setting('app.who'))" };
      await idle.query("SET app.who = 'idle'");
      await queued.query("SET app.who = 'queued'");
      for (const client of [idle, queued]) await client.query(insert);
      await running.query("BEGIN; INSERT INTO t VALUES ('running')");
      const queuedInsert = queued.query(insert);
      await proxy.untilWaiting(1);
      // The commit arrives, and its answer does not.
      const held = relay.silenceAt(({ from, text }) => from === "server" && text.includes("COMMIT"), {
        all: true,
      });
      const lost = expect(running.query("COMMIT")).rejects.toMatchObject({ code: "08006" });
      await held;
      await caughtUp(standby, primary);
      if (how === "killed") {
        await primary.kill();
        relay.remove();
      }
      await lost;
      await until(() => proxy.log().includes("session is read-only"));
      await promote(standby);
      await Promise.all([queuedInsert, idle.query(insert)]);
      const rows = await standby.admin("SELECT who FROM t ORDER BY who");
      expect(rows.map(({ who }) => who)).toEqual(["idle", "idle", "queued", "queued", "running"]);
      if (how === "killed") return;

      // The old primary is back, and still takes writes.
      relay.speak();
      await until(() => proxy.log().includes("answers again"));
      proxy.configure({ databases: { appdb: hostsOf(standby, relay) }, settings: { default_pool_size: 4 } });
      await proxy.admin("RELOAD");
      await proxy.admin("RECONNECT");
      expect(await portsOf(proxy, "appdb", 4)).toEqual(Array(4).fill(standby.port));

      // Nor does it get them because it still takes an old password.
      await standby.admin("ALTER ROLE app PASSWORD 'another'");
      await proxy.admin("RECONNECT");
      await expect(proxy.connect()).rejects.toMatchObject({ code: "28P01" });
    },
  );

  test("in a switchover a read-only primary loses its backends, and a client's own read-only setting costs nothing", async () => {
    const { primary, standby } = await pairForTest();
    const port = await freePort();
    const running = await runProxy([
      urlOf([primary, standby], "read-write").replace(":app-secret", ""),
      "--port",
      String(port),
    ]);
    onTestFinished(running.stop);
    const connect = () => connected(`postgres://app:app-secret@127.0.0.1:${port}/appdb`);
    const [writer, reader, locker] = [await connect(), await connect(), await connect()];
    await locker.query("SELECT pg_advisory_lock(1)");
    const pid = await writer.value("SELECT pg_backend_pid()");
    await reader.query("SET default_transaction_read_only = on");
    expect(await writer.value("SELECT pg_backend_pid()")).toBe(pid);

    await setReadOnly(primary, true);
    expect(await locker.lost).toMatchObject({ code: "57P01", message: expect.stringContaining("read-only") });
    const written = writer.value(`INSERT INTO t VALUES ('a'); ${portSql}`);
    await promote(standby);
    expect(await written).toBe(standby.port);
    expect(await reader.value("SHOW default_transaction_read_only")).toBe("on");
  });

  test("a shared pool follows too, with its clients' settings", async () => {
    const { primary, standby } = await pairForTest();
    const relay = await relayForTest(primary);
    const connectionString = urlOf([relay, standby], "primary");
    const pool = new Pool({
      connectionString,
      shared: true,
      deadPeerTimeoutMs: 1000,
      acquireTimeoutMs: 30_000,
    });
    onTestFinished(async () => {
      await pool.end();
      const found = await findConsole(connectionString);
      await stopProxy(connectionString);
      rmSync(found!.host, { recursive: true });
    });
    const [client, unlucky] = [await pool.connect(), await pool.connect()];
    await client.query("SET app.who = 'kept'");
    await unlucky.query("BEGIN");
    relay.silence();
    await expect(unlucky.query("SELECT 1")).rejects.toMatchObject({ code: "08006" });
    unlucky.release();
    const written = client
      .query("INSERT INTO t VALUES (current_setting('app.who'))")
      .finally(() => client.release());
    await promote(standby);
    await written;
    expect(await standby.admin("SELECT who FROM t")).toEqual([{ who: "kept" }]);
  });

  test("reads spread over the standbys, fall back to the primary, and return (Z3)", async () => {
    const { primary, standby } = await pairForTest();
    const second = await startPostgres({ follows: primary });
    onTestFinished(second.remove);
    const hosts = hostsOf(primary, standby, second);
    const proxy = await proxyForTest(primary, {
      databases: {
        reads: `${hosts} target_session_attrs=prefer-standby`,
        first: `${hosts} target_session_attrs=standby load_balance_hosts=disable`,
        replicas: hostsOf(standby, second),
      },
      settings: { default_pool_size: 4, server_dead_timeout: 1 },
    });
    const shares = async (database: string) => {
      const ports = await portsOf(proxy, database, 4);
      return [primary, standby, second]
        .map((server) => ports.filter((port) => port === server.port).length)
        .join();
    };
    expect(await shares("reads")).toBe("0,2,2");
    expect(await shares("first")).toBe("0,4,0");
    expect(await shares("replicas")).toBe("0,2,2");
    await Promise.all([standby.stop(), second.stop()]);
    expect(await shares("reads")).toBe("4,0,0");
    await standby.start();
    await until(async () => (await shares("reads")) === "0,4,0");
    await second.start();
    await until(async () => (await shares("reads")) === "0,2,2");

    // The host of the newest backend is promoted, and the other standby's backends serve on.
    await promote(second);
    const isOnSecond = ({ database, port }: Place & { database: string }) =>
      database === "reads" && port === second.port;
    await until(async () => !(await proxy.admin("SHOW SERVERS")).some(isOnSecond));
    expect(await psql(`${proxy.url("reads")}?target_session_attrs=standby`)).toBe(standby.port);
  });

  async function findsHiddenRole(bin: string | undefined, options: string) {
    const { primary, standby } = await pairForTest(bin);
    const proxy = await proxyForTest(standby, {
      databases: { appdb: "", reads: `${hostsOf(standby, primary)} target_session_attrs=read-only` },
      settings: { default_pool_size: 1 },
    });
    const [single, ...readers] = await Promise.all(
      ["appdb", "reads", "reads", "reads"].map((database) => proxy.connect(database, { options })),
    );
    const writable = `${proxy.url()}?target_session_attrs=read-write`;
    expect(await psql(writable)).toContain("session is read-only");
    await single.query("SELECT 1");
    // The one backend of these is never idle.
    const moved = readers.map((reader) =>
      until(async () => (await reader.value(`SELECT pg_sleep(0.03); ${portSql}`)) === primary.port, 15_000),
    );
    await setReadOnly(primary, true);
    await promote(standby);
    expect(await psql(writable)).toBe(standby.port);
    await Promise.all(moved);
    await single.query("SELECT 1");
    await setReadOnly(standby, true);
    expect(await psql(writable)).toContain("session is read-only");
  }

  test("a client's own read-only setting hides no change of role", () =>
    findsHiddenRole(postgresBin, "-c default_transaction_read_only=on"));

  test.skipIf(lacks("PostgreSQL 13", postgres13Bin))("a server that reports no role is asked for it", () =>
    findsHiddenRole(postgres13Bin, ""),
  );

  test("a login is told what its server is now, so libpq chooses rightly", async () => {
    const { primary, standby } = await pairForTest();
    const proxy = await proxyForTest(standby);
    const writable = `${proxy.url()}?target_session_attrs=read-write`;
    expect(await psql(writable)).toContain("session is read-only");
    // In session mode no backend may be idle, so the proxy has none to ask.
    const inSessions = await proxyForTest(standby, { settings: { pool_mode: "session" } });
    await (await inSessions.connect()).query("SELECT 1");
    await promote(standby);
    expect(await psql(writable)).toBe(standby.port);
    expect(await psql(`${inSessions.url()}?target_session_attrs=read-write`)).toBe(standby.port);
    await setReadOnly(standby, true);
    expect(await psql(writable)).toContain("session is read-only");
    await demote(standby, primary);
    expect(await psql(`${proxy.url()}?target_session_attrs=standby`)).toBe(standby.port);
  });

  test("when its server is down for good, a proxy is not ready and sends libpq on to its next host", async () => {
    const { primary, standby } = await pairForTest();
    const settings = { login_wait_timeout: 0.2, metrics_port: await freePort() };
    const proxy = await proxyForTest(primary, { settings });
    const ready = async () => (await fetch(`http://127.0.0.1:${settings.metrics_port}/ready`)).status;
    const untilReady = (status: number) => until(async () => (await ready()) === status);
    const both = urlOf([proxy, standby], "any");
    await untilReady(200);
    expect(await psql(both)).toBe(primary.port);
    await primary.stop();
    await untilReady(503);
    expect(await psql(both)).toBe(standby.port);
    await primary.start();
    await untilReady(200);
    expect(await psql(both)).toBe(primary.port);

    // A standby that answers is no use to a line that wants writes.
    proxy.configure({
      settings,
      databases: { appdb: `${hostsOf(primary, standby)} target_session_attrs=primary` },
    });
    await proxy.admin("RELOAD");
    expect(await psql(both)).toBe(primary.port);
    await primary.kill();
    await untilReady(503);
    await promote(standby);
    await untilReady(200);
  });

  test("a login waits for a server that is down for a moment, however it is checked", async () => {
    const server = await startPostgres();
    onTestFinished(server.remove);
    const ways = [{}, { auth_user: "postgres" }, { auth_file: undefined }];
    const files = { "users.txt": '"postgres" "admin-secret"' };
    const proxies = await Promise.all(
      ways.map((way, at) =>
        proxyForTest(server, { settings: { ...way, login_wait_timeout: 30 }, ...(at === 1 && { files }) }),
      ),
    );
    await server.stop();
    const answers = proxies.map(async (proxy) => (await proxy.connect()).value("SELECT 1"));
    await until(() => proxies.every((proxy) => proxy.log().includes("cannot connect")));
    await server.start();
    expect(await Promise.all(answers)).toEqual([1, 1, 1]);

    const [proxy] = proxies;
    await (await proxy.connect()).query("BEGIN");
    await server.admin("ALTER ROLE app PASSWORD 'another'");
    await proxy.admin("RECONNECT");
    await expect(proxy.connect()).rejects.toMatchObject({ code: "28P01" });
  });

  describe("with no change of role", () => {
    let pair: Pair;

    beforeAll(async () => void (pair = await startPair()));
    afterAll(() => pair?.remove());

    test("a primary that is full is waited for, and not passed over for its standby", async () => {
      const { primary, standby } = pair;
      await primary.admin("ALTER ROLE app CONNECTION LIMIT 1");
      onTestFinished(async () => void (await primary.admin("ALTER ROLE app CONNECTION LIMIT -1")));
      const direct = await connected(primary.url);
      const proxy = await proxyForTest(primary, { databases: { appdb: hostsOf(primary, standby) } });
      const port = proxy.connect().then((client) => client.value(portSql));
      await Promise.race([port, until(() => proxy.log().includes("too many connections"))]);
      await direct.end();
      expect(await port).toBe(primary.port);
    });

    test("a pool that has no backend waits for a primary that restarts", async () => {
      const { primary, standby } = pair;
      const hosts = hostsOf(primary, standby);
      const proxy = await proxyForTest(primary, {
        databases: { warm: hosts, cold: hosts },
        settings: { login_wait_timeout: 30 },
      });
      await proxy.connect("warm");
      // In a smart shutdown it answers each login with 57P03, as it does in recovery.
      process.kill(parseInt(readFileSync(join(primary.folder, "data/postmaster.pid"), "utf8")), "SIGTERM");
      await until(() => primary.log().includes("smart shutdown"));
      const port = proxy.connect("cold").then((client) => client.value(portSql));
      await Promise.race([port, until(() => proxy.log().includes("shutting down"))]);
      await primary.stop();
      await primary.start();
      expect(await port).toBe(primary.port);
    });

    test("when a host's name moves, its backends follow between transactions (M3)", async () => {
      const { primary, standby } = pair;
      const port = await freePort();
      const servers: [Postgres, string][] = [
        [primary, "127.0.0.2"],
        [standby, "127.0.0.3"],
      ];
      for (const [server, host] of servers) await relayForTest(server, { host, port });
      const [record, resolver] = ["address", "resolver.mjs"].map((name) => join(scratchFolder(), name));
      replaceFile(record, "127.0.0.2");
      writeFileSync(
        resolver,
        `import dns from "node:dns";
       import { readFileSync } from "node:fs";
       const { lookup } = dns;
       dns.lookup = (name, ...rest) => lookup(name === "db.test" ? readFileSync(${JSON.stringify(record)}, "utf8") : name, ...rest);`,
      );
      vi.stubEnv("NODE_OPTIONS", `--import ${pathToFileURL(resolver).href}`);
      const options = { databases: { appdb: `host=db.test port=${port}` }, settings: { dns_max_ttl: 0.1 } };
      const proxy = await proxyForTest(primary, options).finally(() => vi.unstubAllEnvs());
      const client = await proxy.connect();
      await client.query("BEGIN");
      replaceFile(record, "127.0.0.3");
      await until(async () => (await proxy.admin("SHOW SERVERS"))[0].close_needed);
      expect(await proxy.admin("SHOW DNS_HOSTS")).toMatchObject([
        { hostname: "db.test", addrs: "127.0.0.3" },
      ]);
      expect(await client.value(portSql)).toBe(primary.port);
      await client.query("END");
      expect(await client.value(portSql)).toBe(standby.port);
    });
  });
});
