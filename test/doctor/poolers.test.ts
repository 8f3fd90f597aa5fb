import pg from "pg";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Pool } from "../../dist/pg.js";
import { fairgate } from "../cli/fairgate.js";
import { proxyForTest } from "../postgres/proxy/harness.js";
import { pgbouncerProgram, startPgBouncer } from "../support/pgbouncer.js";
import { type Postgres, postgresBin, startPostgres } from "../support/postgres.js";
import { until } from "../support/processes.js";
import { lacks } from "../support/tools.js";
import {
  connections,
  doctor,
  expectRefusal,
  hostile,
  finding,
  findings,
  leaveRunning,
  pasteIntoPsql,
  traffic,
  untilFound,
} from "./visit.js";

describe.skipIf(lacks("PgBouncer", pgbouncerProgram) || lacks("PostgreSQL", postgresBin))("poolers", () => {
  let postgres: Postgres;
  beforeAll(async () => {
    // md5 makes a login cheap.
    const settings = {
      max_connections: 33,
      password_encryption: "md5",
      client_connection_check_interval: 20,
    };
    postgres = await startPostgres({ settings, hba: "host all all 127.0.0.1/32 md5" });
  });
  afterAll(() => postgres.remove());

  async function pooler(settings: Record<string, string | number>) {
    const bouncer = await startPgBouncer(postgres, { auth_type: "md5", default_pool_size: 6, ...settings });
    onTestFinished(bouncer.remove);
    const untilWaiting = (count: number) =>
      until(async () => (await bouncer.admin("SHOW POOLS")).some((pool) => pool.cl_waiting === count));
    return { ...bouncer, untilWaiting, paste: (fix: string) => pasteIntoPsql(bouncer.adminUrl, fix) };
  }

  /** Two clients hold the whole pool in transactions, and two more wait. */
  async function jammed(settings = {}) {
    const bouncer = await pooler({ default_pool_size: 2, ...settings });
    const clients = await connections(bouncer.url, 4);
    for (const client of clients.slice(0, 2)) await client.query("BEGIN");
    const served = Promise.all(clients.slice(2).map((client) => client.query("BEGIN")));
    served.catch(() => undefined);
    await bouncer.untilWaiting(2);
    return { ...bouncer, served };
  }

  async function lastLine(...args: string[]) {
    const { status, stdout, stderr } = await fairgate("top", ...args, "--count", "3", "--interval", "200ms");
    expect({ status, stderr }).toEqual({ status: 0, stderr: "" });
    expect(stdout).toMatch(/^(\d{4}-[^\n]+\n){3}$/);
    return stdout.trim().split("\n").at(-1)!.split("\t").slice(1);
  }

  describe("doctor on PgBouncer", () => {
    test("a pooler with idle clients is healthy", async () => {
      const { url, adminUrl } = await pooler({});
      await connections(url, 12);
      expect(await doctor(adminUrl)).toMatchObject({ status: 0, engine: "pgbouncer", findings: [] });
    });

    test.each([
      ["default_pool_size", {}],
      ["max_db_connections", { default_pool_size: 6, max_db_connections: 2 }],
    ])("clients that wait get a larger %s", async (setting, settings) => {
      const { adminUrl, paste, served } = await jammed(settings);
      const { summary, evidence, fix } = await finding(adminUrl, "pool-waiting");
      expect(summary).toContain("2 clients wait in the pool app@appdb");
      expect(evidence.filter((line) => line.startsWith("Held by"))).toHaveLength(2);
      expect(fix).toContain(`SET ${setting} = 4;`);
      await paste(fix);
      await served;
      expect(await findings(adminUrl, "pool-waiting")).toEqual([]);
    });

    test("clients that wait for a paused database get RESUME", async () => {
      const { url, adminUrl, admin, paste, untilWaiting } = await pooler({});
      const [client] = await connections(url, 1);
      await admin("PAUSE appdb");
      const served = client!.query("SELECT 1");
      await untilWaiting(1);
      await paste((await finding(adminUrl, "pool-waiting")).fix);
      await served;
      expect(await findings(adminUrl, "pool-waiting")).toEqual([]);
    });

    test("session mode saves nothing for clients that stay", async () => {
      const { url, adminUrl, paste } = await pooler({ pool_mode: "session" });
      for (const client of await connections(url, 5)) await client.query("SELECT 1");
      expect(await findings(adminUrl, "session-mode", { stuckMs: 600_000 })).toEqual([]);
      await paste((await finding(adminUrl, "session-mode")).fix);
      expect(await findings(adminUrl, "session-mode")).toEqual([]);
    });

    test("two users' pools that together pass the server's budget get a cap", async () => {
      const { url, adminUrl, paste } = await pooler({ default_pool_size: 20 });
      await connections(url, 1);
      // Asking the server twice must not count our own pool.
      await findings(adminUrl, "pool-budget");
      expect(await findings(adminUrl, "pool-budget")).toEqual([]);
      await finding(adminUrl, "pool-budget", { budget: 19 });
      await connections(url.replace("app:app", "postgres:admin"), 1);
      const { summary, fix } = await finding(adminUrl, "pool-budget");
      expect(summary).toContain("can open 40 connections, and it allows 30");
      await paste(fix);
      expect(await findings(adminUrl, "pool-budget")).toEqual([]);
    });

    test("a pooler at max_client_conn says so from both sides", async () => {
      const { url, adminUrl, paste } = await pooler({ max_client_conn: 5 });
      await connections(url, 5);
      expect((await finding(url, "connection-budget")).fix).toContain("its console still lets you in");
      await paste((await finding(adminUrl, "connection-budget")).fix);
      expect(await findings(adminUrl, "connection-budget")).toEqual([]);
    });
  });

  describe("top", () => {
    test("a full pool with nobody waiting is sized right", async () => {
      const { url, adminUrl } = await pooler({ default_pool_size: 2 });
      for (const client of await connections(url, 2)) await client.query("BEGIN");
      expect((await lastLine(adminUrl)).slice(0, 4)).toEqual([
        "in use 2/2",
        "waiting 0",
        "p99 wait 0 ms",
        "Full, with nobody waiting: sized right.",
      ]);
    });

    test("a queue before an idle database calls for a larger pool", async () => {
      const { adminUrl } = await jammed();
      expect((await lastLine(adminUrl))[3]).toContain("no query finishes");
      const direct = await lastLine(adminUrl, "--server", postgres.adminUrl);
      expect(direct[3]).toBe("Waiting, with the database idle: grow the pool.");
      expect(direct[4]).toMatch(/^pid \d+ \(shop, app.* idle in transaction: BEGIN$/);
    });

    test("a queue before a saturated database calls for better queries", async () => {
      const { url, adminUrl, untilWaiting } = await pooler({ default_pool_size: 4 });
      for (const client of await connections(url, 8)) traffic(1, () => client.query("SELECT pg_sleep(0.02)"));
      await untilWaiting(4);
      const saturated = "Waiting, with the database saturated: fix the queries.";
      expect((await lastLine(adminUrl, "--cores", "1"))[3]).toContain(saturated);
      expect((await lastLine(adminUrl, "--cores", "16"))[3]).toContain("grow the pool");
      await postgres.admin("CREATE ROLE outsider LOGIN PASSWORD 'app-secret'");
      const blind = postgres.url.replace("app:", "outsider:");
      expect((await lastLine(adminUrl, "--cores", "1", "--server", blind))[3]).toContain(saturated);
    });

    test("on the server itself, it counts waits for locks and for cores", async () => {
      const clients = await connections(postgres.url, 6, "direct");
      const untilActive = (count: number) =>
        until(async () => {
          const waiting = "application_name = 'direct' AND wait_event_type IN ('Lock', 'Timeout')";
          return (await postgres.admin(`SELECT 1 FROM pg_stat_activity WHERE ${waiting}`)).length === count;
        });
      await clients[0]!.query("BEGIN; SELECT pg_advisory_xact_lock(1)");
      const blocked = clients[1]!.query("SELECT pg_advisory_xact_lock(1)");
      await untilActive(1);
      const locked = await lastLine(postgres.adminUrl);
      expect(locked.slice(1, 4)).toEqual([
        "waiting 1",
        expect.not.stringMatching(/ 0 ms$/),
        expect.stringContaining("Waiting for locks"),
      ]);
      await clients[0]!.query("COMMIT");
      await blocked;
      for (const client of clients) leaveRunning(client, "SELECT pg_sleep(60)");
      await untilActive(6);
      const crowded = await lastLine(postgres.adminUrl, "--cores", "1");
      expect([crowded[1], crowded[3]]).toEqual(["waiting 3", expect.stringContaining("saturated")]);
    });
  });

  describe("our proxy", () => {
    const consoleOf = (proxy: { url(database: string, login: string): string }) =>
      proxy.url("pgbouncer", "postgres:admin-secret");
    /** The settings that a fix says to write. */
    const settingsIn = (fix: string) => Object.fromEntries([/write: (\w+) = (\w+)/.exec(fix)!.slice(1)]);

    test("pinned clients are named with their reasons, and the fix frees their connections", async () => {
      const proxy = await proxyForTest(postgres, { settings: { default_pool_size: 4 } });
      const [preparer, locker] = await connections(proxy.url(), 2);
      await preparer!.query("PREPARE p AS SELECT 1");
      expect((await finding(proxy.ini, "pinned-clients")).severity).toBe("info");
      await locker!.query("SELECT pg_advisory_lock(1); CREATE TEMP TABLE t ()");
      const report = await doctor(consoleOf(proxy));
      expect(report).toMatchObject({ status: 1, engine: "proxy", findings: [{ id: "pinned-clients" }] });
      const { evidence, fix } = report.findings[0]!;
      expect(evidence.map((line) => line.split("): ")[1])).toEqual([
        "PREPARE",
        "advisory lock, temporary object",
      ]);
      for (const client of [preparer!, locker!]) await client.query(fix);
      await until(async () => (await findings(proxy.ini, "pinned-clients")).length === 0);
    });

    test("functions that leave state are listed, by the server and by the proxy, with what the operator declares", async () => {
      await postgres.admin("CREATE DATABASE coded OWNER app");
      const schema = `CREATE EXTENSION pgcrypto;
        CREATE FUNCTION ${pg.escapeIdentifier(hostile)}() RETURNS text LANGUAGE sql AS $$SELECT set_config('app.x', '1', false)$$;
        CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN PERFORM pg_advisory_lock(1); END$$;
        CREATE TABLE t (); CREATE TRIGGER t AFTER INSERT ON t EXECUTE FUNCTION fire();
        CREATE FUNCTION safe() RETURNS text LANGUAGE sql AS $$SELECT set_config('app.x', '1', true)$$;
        CREATE FUNCTION native(text, text, bool) RETURNS text LANGUAGE internal AS 'set_config_by_name'`;
      await postgres.admin(schema, undefined, "coded");
      const direct = postgres.url.replace("appdb", "coded");
      expect((await finding(direct, "session-functions")).evidence).toEqual([
        "function fire: leaves: advisory lock",
        expect.stringMatching(/^function x.*: sets app\.x$/),
        "trigger of t: leaves: advisory lock",
      ]);
      expect((await finding(direct, "unread-functions")).evidence).toEqual([
        "function native: it is in the language internal",
      ]);
      const proxy = await proxyForTest(postgres, {
        databases: { coded: "" },
        settings: { stateful_functions: "native:app.y" },
      });
      await proxy.connect("coded");
      for (const target of [proxy.url("coded"), proxy.ini]) {
        expect((await finding(target, "session-functions")).evidence).toContain(
          "function native in coded: sets app.y",
        );
        expect(await findings(target, "unread-functions")).toEqual([]);
      }
    });

    test("its queue shows in doctor and top, even by a URL that leads through that queue", async () => {
      const proxy = await proxyForTest(postgres, { settings: { default_pool_size: 1 } });
      const [holder, waiter] = await connections(proxy.url(), 2);
      await holder!.query("BEGIN");
      const served = waiter!.query("SELECT 1");
      await proxy.untilWaiting(1);
      const { fix } = await untilFound(proxy.url(), "pool-waiting", { timeoutMs: 700 });
      proxy.configure({ settings: settingsIn(fix) });
      await pasteIntoPsql(consoleOf(proxy), fix);
      await served;
      expect(await findings(proxy.ini, "pool-waiting")).toEqual([]);
      // The wait has ended, and still counts.
      expect((await lastLine(proxy.ini)).slice(1, 3)).toEqual([
        "waiting 0",
        expect.stringMatching(/ (\d{3} ms|[\d.]+ s)$/),
      ]);
    });

    test("pools past the server's budget get a cap for the server", async () => {
      const settings = { default_pool_size: 20 };
      const databases = { appdb: "", postgres: "" };
      const proxy = await proxyForTest(postgres, { settings, databases });
      const { fix } = await finding(consoleOf(proxy), "pool-budget");
      proxy.configure({ settings: { ...settings, ...settingsIn(fix) }, databases });
      await pasteIntoPsql(consoleOf(proxy), fix);
      expect(await findings(consoleOf(proxy), "pool-budget")).toEqual([]);
      await proxy.stop();
      await expectRefusal(["doctor", proxy.ini], /runs no fairgate proxy/);
    });

    test("a shared pool is found by its database's URL", async () => {
      const pools = [1, 2].map(
        () => new Pool({ connectionString: postgres.url, shared: true, max: 1, acquireTimeoutMs: 60_000 }),
      );
      onTestFinished(async () => {
        await Promise.all(pools.map((pool) => pool.end()));
        await fairgate("stop", postgres.url);
      });
      await pools[1].query("SELECT 1");
      const holder = await pools[0].connect();
      onTestFinished(() => holder.release());
      await holder.query("BEGIN");
      const served = pools[1].query("SELECT 1");
      await untilFound(postgres.url, "pool-waiting");
      expect((await lastLine(postgres.url))[3]).toBe("Waiting, with the database idle: grow the pool.");
      await holder.query("COMMIT");
      await served;
    });
  });
});
