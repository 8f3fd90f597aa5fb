import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import type { Finding } from "../../src/doctor/finding.js";
import { fairgate } from "../cli/fairgate.js";
import { type Postgres, postgresBin, startPostgres } from "../support/postgres.js";
import { until } from "../support/processes.js";
import { lacks } from "../support/tools.js";
import * as visit from "./visit.js";

const { connections, doctor, finding, findings, hostile, leaveRunning, traffic } = visit;

describe.skipIf(lacks("PostgreSQL", postgresBin))("doctor on PostgreSQL", () => {
  let postgres: Postgres;
  let url: string;
  let adminUrl: string;
  const paste = (fix: string) => visit.pasteIntoPsql(adminUrl, fix);
  const others = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
  const untilThereAre = (count: number, where = "true") =>
    until(async () => (await postgres.admin(`SELECT 1 ${others} AND ${where}`)).length === count);
  const urlOf = (role: string) => url.replace("app:app-secret", encodeURIComponent(role));
  async function newRole(name: string, attributes = "") {
    const role = pg.escapeIdentifier(name);
    await postgres.admin(`CREATE ROLE ${role} LOGIN ${attributes}`);
    onTestFinished(async () => void (await postgres.admin(`DROP OWNED BY ${role}; DROP ROLE ${role}`)));
    return urlOf(name);
  }

  beforeAll(async () => {
    const hba = "host postgres all 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust";
    postgres = await startPostgres({ settings: { max_connections: 23, max_prepared_transactions: 1 }, hba });
    ({ url, adminUrl } = postgres);
    await postgres.admin("CREATE TABLE accounts AS SELECT 1 AS id; GRANT ALL ON accounts TO PUBLIC");
  });
  afterAll(() => postgres.remove());
  beforeEach(async () => {
    await postgres.admin(`SELECT pg_terminate_backend(pid) ${others}; ALTER ROLE app RESET ALL`);
    await untilThereAre(0);
  });

  test("a role with no timeouts gets them, and then a full idle pool and an unused superuser are no finding", async () => {
    await connections(url, 10);
    const before = await doctor(url);
    expect(before).toMatchObject({ status: 1, engine: "postgres" });
    expect(before.findings).toEqual([
      {
        id: "missing-timeouts",
        severity: "warning",
        summary: expect.stringContaining("1 role"),
        evidence: ["app has no statement_timeout, idle_in_transaction_session_timeout, lock_timeout"],
        fix: expect.stringMatching(/ALTER ROLE "app" SET statement_timeout = '15s';\n.*'30s';\n.*'3s';$/),
      },
    ]);
    await paste(before.findings[0]!.fix);
    expect(await fairgate("doctor", adminUrl)).toMatchObject({
      status: 0,
      stdout: expect.stringMatching(
        /^PostgreSQL .*: 10 of 20 connections open\n\nNo errors or warnings\.\n$/,
      ),
    });
  });

  test("timeouts count from the database too, and a role's own 0 is taken as meant", async () => {
    await connections(url, 1);
    await postgres.admin(`ALTER DATABASE appdb SET lock_timeout = '1s'; ALTER ROLE app SET statement_timeout = '1min';
      ALTER ROLE app IN DATABASE appdb SET idle_in_transaction_session_timeout = 0`);
    onTestFinished(
      async () =>
        void (await postgres.admin(
          "ALTER DATABASE appdb RESET ALL; ALTER ROLE app IN DATABASE appdb RESET ALL",
        )),
    );
    const { severity, evidence, fix } = await finding(adminUrl, "missing-timeouts");
    expect([severity, evidence[0]]).toEqual(["info", "app has no idle_in_transaction_session_timeout"]);
    await paste(fix);
    expect(await findings(adminUrl, "missing-timeouts")).toEqual([]);
  });

  test("a transaction idle or blocked for 10 s is a warning, and no sooner", async () => {
    const [holder, waiter] = await connections(url, 2);
    let started, early;
    // A look that ends after 9 s shows nothing, so a slow machine begins again.
    do {
      if (early) await holder!.query("ROLLBACK").then(() => waiter!.query("SELECT"));
      started = Date.now();
      await holder!.query("BEGIN");
      await holder!.query(`UPDATE accounts SET id = 1 /* <b>${hostile} */`);
      leaveRunning(waiter!, "UPDATE accounts SET id = 1 WHERE id = 1");
      await untilThereAre(1, "wait_event_type = 'Lock'");
      early = await doctor(adminUrl);
    } while (Date.now() - started >= 9000);
    expect([early.find("idle-in-transaction"), early.find("blocked")]).toEqual([undefined, undefined]);
    await sleep(started + 10_000 - Date.now());
    await untilThereAre(1, "pid IN (SELECT pid FROM pg_locks WHERE waitstart < now() - interval '10 s')");

    const { status, stdout } = await fairgate("doctor", adminUrl);
    expect(status).toBe(1);
    expect(stdout).toMatch(
      /warning idle-in-transaction: 1 open.*\n.*shop, app from 127.0.0.1.*after: UPDATE accounts/,
    );
    expect(stdout).toMatch(/warning blocked: 1 session/);
    expect(stdout).not.toMatch(visit.controls);
  });

  test("the fix for an idle transaction ends it, and spares one that has moved on", async () => {
    const [stuck, slow] = await connections(url, 2);
    await stuck!.query("BEGIN; ALTER ROLE app PASSWORD 'hunter2'");
    await slow!.query("BEGIN");
    const { evidence, fix } = await finding(url, "idle-in-transaction");
    expect(evidence[0]).toMatch(/after: BEGIN; ALTER ROLE app PASSWORD …$/);
    await slow!.query("COMMIT");
    await paste(fix);
    await untilThereAre(1);
    expect(await findings(url, "idle-in-transaction")).toEqual([]);
    expect((await slow!.query("SELECT 1")).rowCount).toBe(1);
  });

  test("the fix for a chain of locks ends only its head, and an ordinary role sees the chain", async () => {
    const [head, middle, tail] = await connections(url, 3);
    const pid = (await head!.query("SELECT pg_backend_pid() AS pid")).rows[0].pid;
    await head!.query("BEGIN; SELECT * FROM accounts");
    const migration = middle!.query("BEGIN; LOCK accounts; COMMIT");
    await untilThereAre(1, "wait_event_type = 'Lock'");
    const read = tail!.query("SELECT * FROM accounts");
    await untilThereAre(2, "wait_event_type = 'Lock'");

    const { summary, evidence, fix } = await finding(await newRole("outsider"), "blocked");
    expect(summary).toContain("2 sessions");
    expect(evidence[0]).toBe(`In the way: pid ${pid} (shop, app), hidden from this login`);
    await paste(fix);
    await Promise.all([migration, read]);
    expect(await findings(adminUrl, "blocked")).toEqual([]);
  });

  test("a prepared transaction in the way is named as one", async () => {
    const [client] = await connections(url, 1);
    await client!.query("BEGIN; LOCK accounts; PREPARE TRANSACTION 'lost'");
    const read = client!.query("SELECT * FROM accounts");
    await untilThereAre(1, "wait_event_type = 'Lock'");
    const { evidence, fix } = await finding(adminUrl, "blocked");
    await paste(`${fix}\nROLLBACK PREPARED 'lost';`);
    await read;
    expect(evidence[0]).toBe("In the way: a prepared transaction");
  });

  test("a server near its budget is a warning, and one too full to enter is an error with the way in", async () => {
    await connections(url, 12, "web");
    await connections(url, 4, "jobs");
    expect(await finding(url, "connection-budget")).toMatchObject({
      severity: "warning",
      summary: "The server has 16 of its 20 connections open (max_connections 23 less 3 reserved).",
      evidence: expect.arrayContaining([
        "By application: web 12, jobs 4",
        "By user: app 16",
        "By host: 127.0.0.1 16",
      ]),
    });
    await untilThereAre(16);
    await connections(url, 4, "jobs");
    const refused = await doctor(url);
    expect(refused).toMatchObject({
      status: 1,
      findings: [
        { id: "connection-budget", severity: "error", fix: expect.stringContaining("superuser can still") },
      ],
    });
    const wayIn = /'(postgres:.*)'/.exec(refused.findings[0]!.fix)![1]!;
    const { severity, fix } = await finding(
      wayIn.replace("/var/run/postgresql", postgres.folder),
      "connection-budget",
    );
    expect(severity).toBe("error");
    await paste(fix);
    await untilThereAre(14);
    expect(await findings(url, "connection-budget")).toEqual([]);
  });

  test("a role's own limit counts, and its name, however hostile, is safe to paste", async () => {
    await connections(url, 2);
    await connections(await newRole(hostile, "CONNECTION LIMIT 5"), 5);
    const budget = await finding(adminUrl, "connection-budget");
    expect(budget.summary).toMatch(/^The role x.* 5 of its 5/);
    await paste(budget.fix + (await finding(adminUrl, "missing-timeouts")).fix);
    await untilThereAre(3, "usename <> 'app'");
    await untilThereAre(2, "usename = 'app'");
    expect(await findings(adminUrl, "connection-budget")).toEqual([]);
    expect(await findings(adminUrl, "missing-timeouts")).toEqual([]);
  });

  test("far more statements than cores are a warning, until they go through a pool of the advised size", async () => {
    const load = async (max: number) => {
      const pool = new pg.Pool({ connectionString: url, max }).on("error", () => undefined);
      const calls = Array.from({ length: 12 }, () =>
        pool.query("SELECT pg_sleep(60)").catch(() => undefined),
      );
      await untilThereAre(max, "wait_event = 'PgSleep'");
      const found = await findings(adminUrl, "oversubscribed", { cores: 1 });
      await until(async () => {
        await postgres.admin(`SELECT pg_cancel_backend(pid) ${others}`);
        return pool.idleCount === pool.totalCount && pool.waitingCount === 0;
      });
      await Promise.all(calls).then(() => pool.end());
      return found;
    };
    const [{ summary, fix }] = (await load(12)) as [any];
    expect(summary).toContain("12 statements run at once on 1 core");
    expect(await load(Number(/--pool-size (\d+)/.exec(fix)![1]))).toEqual([]);
  });

  test("a count that climbs while traffic is flat is a leak, and one that climbs with it is not", async () => {
    const watchBothGrow = async () => {
      await postgres.admin(`SELECT pg_terminate_backend(pid) ${others}`);
      await untilThereAre(0);
      const watching = findings(adminUrl, "connection-leak", { watchMs: 1900 });
      for (let step = 0; step < 9; step++) {
        await connections(url, 1, "leaky");
        leaveRunning((await connections(url, 1, "growing"))[0]!, "SELECT pg_sleep(60)");
        await sleep(200);
      }
      return watching;
    };
    // A loaded machine may stall for a whole part of the watch, and then the count has not climbed in it.
    let found: Finding[] = [];
    await until(async () => (found = await watchBothGrow()).length > 0);
    expect(found).toMatchObject([{ summary: expect.stringMatching(/^leaky, as app, went from \d to \d/) }]);
    await paste(found[0]!.fix);
    await untilThereAre(0, "application_name = 'leaky'");
    expect(await findings(adminUrl, "connection-leak", { watchMs: 1500 })).toEqual([]);
  });

  test("a connection for each request is churn, and a pool is not", async () => {
    const stop = traffic(3, async () => {
      const client = new pg.Client(url);
      await client.connect();
      await client.query("SELECT 1").finally(() => client.end());
    });
    const found = await visit.untilFound(adminUrl, "connection-churn", { watchMs: 500 });
    expect(found.evidence[0]).toMatch(/^\d+ were to the database appdb/);
    await stop();
    await untilThereAre(0);
    const pool = new pg.Pool({ connectionString: url, max: 3 });
    onTestFinished(() => pool.end());
    traffic(3, () => pool.query("SELECT pg_sleep(0.002)"));
    expect(await findings(adminUrl, "connection-churn", { watchMs: 500 })).toEqual([]);
  });

  test("to an ordinary role, parallel workers are no churn", async () => {
    const clients = await connections(url, 4);
    for (const client of clients) {
      await client.query(`SELECT set_config(name, 'on', false) FROM pg_settings
        WHERE name IN ('force_parallel_mode', 'debug_parallel_query')`);
    }
    const outsider = await newRole("outsider");
    for (const client of clients) traffic(1, () => client.query("SELECT pg_sleep(0.04)"));
    await until(
      async () =>
        (await postgres.admin("SELECT 1 FROM pg_stat_activity WHERE backend_type = 'parallel worker'"))
          .length,
    );
    expect(await findings(outsider, "connection-churn", { watchMs: 800 })).toEqual([]);
  });

  test("to an ordinary role, logical replication is no application", async () => {
    await connections(`${adminUrl}?replication=database`, 1, "subscriber");
    expect(await postgres.admin("SELECT 1 FROM pg_stat_replication")).toHaveLength(1);
    await untilThereAre(0);
    expect(await findings(url, "superuser")).toEqual([]);
  });

  test("an application that runs as a superuser gets an ordinary role, and psql is no application", async () => {
    await connections(adminUrl, 1, "psql");
    expect(await findings(url, "superuser")).toEqual([]);
    const [first] = await connections(adminUrl, 1);
    await connections(await newRole("Boss", "SUPERUSER"), 1);
    const found = await findings(url, "superuser");
    expect(found.map(({ summary }) => /superuser (\w+)/.exec(summary)![1])).toEqual(["Boss", "postgres"]);
    await paste(found.map(({ fix }) => fix).join("\n"));
    onTestFinished(async () => void (await postgres.admin("DROP OWNED BY app2; DROP ROLE app2")));
    await first!.end();
    const [moved] = await connections(urlOf("app2"), 1);
    await moved!.query("UPDATE accounts SET id = 1");
    await untilThereAre(1, "usename = 'postgres'");
    expect(await findings(url, "superuser")).toEqual([]);
  });

  test("backends that can pass the memory get a work_mem that fits", async () => {
    const setWorkMem = (value: string) =>
      paste(`ALTER SYSTEM SET work_mem = ${value}; SELECT pg_reload_conf();`);
    await setWorkMem("'256MB'");
    onTestFinished(() => setWorkMem("DEFAULT"));
    await connections(url, 4);
    const { fix, ...memory } = (await doctor(url, "--memory", "1GB")).find("memory")!;
    expect(memory).toMatchObject({
      severity: "warning",
      summary: expect.stringContaining("4 connections that are open"),
    });
    await paste(fix);
    await until(async () => (await postgres.admin("SHOW work_mem"))[0].work_mem !== "256MB");
    expect(await findings(url, "memory", { memoryBytes: 2 ** 30 })).toEqual([]);
  });

  test("an ordinary role says what it cannot see, and how to see it", async () => {
    const [client] = await connections(url, 1);
    await client!.query("BEGIN");
    const outsider = await newRole("outsider");
    const { evidence, fix } = await finding(outsider, "limited-view");
    expect(evidence).toEqual([expect.stringContaining("1 session of other roles")]);
    await paste(fix);
    expect(await findings(outsider, "limited-view")).toEqual([]);
    await finding(outsider, "idle-in-transaction");
  });

  test("it holds one connection, writes nothing and calls no function that a user planted", async () => {
    const watcher = await newRole("watcher", "CONNECTION LIMIT 1");
    await postgres.admin(`ALTER ROLE watcher SET search_path = public, pg_catalog;
      ALTER ROLE watcher SET default_transaction_read_only = on;
      CREATE FUNCTION public.current_database() RETURNS name LANGUAGE sql AS 'SELECT (1 / 0)::text::name'`);
    onTestFinished(async () => void (await postgres.admin("DROP FUNCTION public.current_database()")));
    expect(await findings(watcher, "connection-budget", { watchMs: 200 })).toEqual([]);
  });

  test("a wrong password or TLS setting is one line and status 2", async () => {
    const wrong = url.replace("app-secret", "hunter2").replace("appdb", "postgres");
    await visit.expectRefusal(["doctor", wrong], /password authentication failed for user "app"/);
    await visit.expectRefusal(["doctor", `${url}?sslmode=require`], /does not offer TLS/);
  });
});
