/** The pool tells slow work from a dropped connection (H3 and H4 in liveness.ts). These tests mostly wait, so they run together. */
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { chmodSync } from "node:fs";
import { Socket } from "node:net";
import { join } from "node:path";
import { Writable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import copy from "pg-copy-streams";
import Cursor from "pg-cursor";
import { assert, beforeAll, describe, expect, test, type TestContext } from "vitest";
import { Pool } from "../../../dist/pg.js";
import { failureOf } from "../../support/databases.js";
import { pgbouncerProgram, startPgBouncer } from "../../support/pgbouncer.js";
import { postgresBin, startPostgres } from "../../support/postgres.js";
import { until } from "../../support/processes.js";
import { type Relay, startRelay } from "../../support/relay.js";
import { giveToServer } from "../../support/servers.js";
import { lacks } from "../../support/tools.js";
import { pidOf, sharedServer } from "./fixture.js";

/** A check then has over a second for its login. */
const fair = { deadPeerTimeoutMs: 2000, acquireTimeoutMs: 0 };
const pauseMs = fair.deadPeerTimeoutMs * 1.5;
const long = `SELECT pg_sleep(${pauseMs / 1000})`;

const logins = ({ steps }: Relay) => steps.filter(({ type }) => type === "startup").length;
const checks = ({ steps }: Relay) => steps.filter(({ text }) => text.includes("pg_stat_activity")).length;

describe.skipIf(lacks("PostgreSQL", postgresBin)).concurrent("the pool, when the work is slow", () => {
  const { server, ids, untilRunning } = sharedServer();

  beforeAll(async () => {
    const { folder, admin } = server();
    const [key, certificate] = [join(folder, "data/server.key"), join(folder, "data/server.crt")];
    const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost";
    execFileSync("openssl", [...request.split(" "), "-keyout", key, "-out", certificate], { stdio: "pipe" });
    chmodSync(giveToServer(key), 0o600);
    await admin("ALTER SYSTEM SET ssl = on");
    await admin("SELECT pg_reload_conf()");
    await until(async () => (await admin("SHOW ssl"))[0].ssl === "on");
  });

  function newPool({ onTestFinished }: TestContext, config = {}) {
    const pool = new Pool({ connectionString: server().url, ...fair, ...config });
    onTestFinished(() => pool.end());
    return pool;
  }

  async function relayed({ onTestFinished }: TestContext, to: { port: number } = server()) {
    const relay = await startRelay(to);
    onTestFinished(relay.remove);
    return relay;
  }

  test("with its defaults, it gets over a network that drops every busy connection", async (t) => {
    await server().admin("CREATE TABLE sent (id integer); ALTER TABLE sent OWNER TO app");
    const relay = await relayed(t);
    const defaults = { deadPeerTimeoutMs: undefined, acquireTimeoutMs: undefined };
    const pool = newPool(t, { connectionString: relay.url, max: 2, ...defaults });
    const insert = (id: number) => pool.query("INSERT INTO sent VALUES ($1)", [id]);
    for (const client of await Promise.all([pool.connect(), pool.connect()])) client.release();
    relay.silence({ all: false });
    const lost = { code: "FAIRGATE_CONNECTION_LOST", outcome: "unknown" };
    expect(await Promise.all([1, 2].map((id) => failureOf(insert(id))))).toMatchObject([lost, lost]);
    await insert(3);
    expect(await server().admin("SELECT id FROM sent")).toEqual([{ id: 3 }]);
  });

  test("a COMMIT that checks see at work once outlasts statementTimeoutMs", async (t) => {
    await server().admin(`
      CREATE TABLE late (id integer); ALTER TABLE late OWNER TO app;
      CREATE FUNCTION nap() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(3.5); RETURN NULL; END';
      CREATE CONSTRAINT TRIGGER nap AFTER INSERT ON late INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION nap()`);
    let sockets = 0;
    // The pool's own comes first. Only the second check gets through, as on a server that is nearly full.
    const stream = () => ([0, 2].includes(sockets++) ? new Socket() : assert.fail());
    const pool = newPool(t, { max: 1, stream, statementTimeoutMs: 1500 });
    await pool.transaction((client) => client.query("INSERT INTO late VALUES (1)"));
    expect(await server().admin("SELECT id FROM late")).toEqual([{ id: 1 }]);
  });

  test("a statement, a wait for a lock, a COPY and a cursor all finish", async (t) => {
    await server().admin("CREATE ROLE only_one LOGIN CONNECTION LIMIT 1");
    const pool = newPool(t, { max: 6 });
    const full = newPool(t, { connectionString: server().url.replace("app:", "only_one:") });
    const alone = newPool(t, { max: 1 });
    let first = true;
    const slowSink = new Writable({
      write: (_chunk, _encoding, done) => void (first ? setTimeout(done, pauseMs) : done(), (first = false)),
    });
    async function* slowSource() {
      yield "1\n";
      await sleep(pauseMs);
      yield "2\n";
    }
    const big = "COPY (SELECT repeat('x', 1000) FROM generate_series(1, 20000)) TO STDOUT";
    await Promise.all([
      ...[full, alone].map((each) => each.query(long)),
      ...[1, 2].map(() => pool.query(`SELECT pg_advisory_xact_lock(1), pg_sleep(${pauseMs / 2000})`)),
      pool.transaction((client) => pipeline(slowSource, client.query(copy.from("COPY items FROM STDIN")))),
      pool.transaction((client) => pipeline(client.query(copy.to(big)), slowSink)),
      pool.transaction(async (client) => {
        const cursor = client.query(new Cursor("SELECT generate_series(1, 2)"));
        await cursor.read(1);
        await sleep(pauseMs);
        await cursor.read(9);
      }),
    ]);
    expect(await ids()).toEqual([1, 2]);
  });

  test("a borrower may pause its socket to slow the rows down", async (t) => {
    await using client = await newPool(t).connect();
    const { stream } = (client as unknown as pg.Client).connection;
    const query = client.query(new pg.Query("SELECT repeat('x', 1000) FROM generate_series(1, 1000)"));
    query.once("row", () => setTimeout(() => stream.resume(), pauseMs, stream.pause()));
    expect((await once(query, "end"))[0].rowCount).toBe(1000);
  });

  test("a check leaves a tunnel alone that is the pool's only stream", async (t) => {
    const pools = [new Socket(), new Socket()].map((socket, index) =>
      newPool(t, { max: 1, stream: index === 0 ? socket : () => socket }),
    );
    expect(await Promise.all(pools.map((pool) => pool.query(long)))).toHaveLength(2);
  });

  test("a statement outlasts a balancer that has stopped listening", async (t) => {
    const relay = await relayed(t);
    const pool = newPool(t, { connectionString: relay.url });
    await pidOf(pool);
    relay.drain();
    expect((await pool.query(long)).rowCount).toBe(1);
  });

  test("a server whose pg_stat_activity is empty does not get the statement cut", async (t) => {
    await server().admin("CREATE DATABASE blind");
    const hide =
      "SET allow_system_table_mods = on; ALTER VIEW pg_stat_activity RENAME TO hidden; " +
      "CREATE VIEW pg_catalog.pg_stat_activity AS SELECT * FROM hidden WHERE false; " +
      "GRANT SELECT ON pg_stat_activity TO app";
    await server().admin(hide, undefined, "blind");
    const pool = newPool(t, { connectionString: server().url.replace("appdb", "blind") });
    expect((await pool.query(long)).rowCount).toBe(1);
  });

  test("a balancer that sends the check to another server does not get the statement cut", async (t) => {
    const other = await startPostgres();
    t.onTestFinished(other.remove);
    const relay = await relayed(t);
    const running = newPool(t, { connectionString: relay.url }).query("SELECT pg_sleep(2.5)");
    await untilRunning("pg_sleep(2.5)");
    relay.pointAt(other);
    await running;
    expect(checks(relay)).toBeGreaterThan(1);
  });

  test("a check uses a connection of the pool's where it can, so the server sees no more than max (L1)", async (t) => {
    const relay = await relayed(t);
    const pool = newPool(t, { connectionString: relay.url, max: 2 });
    await Promise.all([pool.query("SELECT pg_sleep(1.5)"), pidOf(pool)]);
    expect(checks(relay)).toBeGreaterThan(0);
    expect(logins(relay)).toBe(2);
  });

  test("checks log in ever more rarely, leave nothing in the log, and still find a dead server (H6)", async (t) => {
    const relay = await relayed(t);
    const failure = failureOf(
      newPool(t, { connectionString: relay.url, max: 1 }).query("SELECT pg_sleep(60)"),
    );
    // The pool's own login, and seven checks. The first, second and fourth log in.
    await until(() => relay.steps.filter(({ type }) => type === "connect").length >= 8);
    expect(logins(relay)).toBeLessThanOrEqual(5);
    relay.silence();
    expect((await failure).message).toContain("answered nothing");
    expect(server().log()).not.toMatch(/could not accept|startup packet/);
  });

  test("under TLS, a long statement finishes and a dropped connection is found", async (t) => {
    const relay = await relayed(t);
    const pool = newPool(t, { connectionString: relay.url, ssl: { rejectUnauthorized: false } });
    await pool.query(long);
    relay.silence({ all: false });
    expect((await failureOf(pool.query("SELECT 1"))).message).toContain("its backend was waiting");
  });

  test("a login may take as long as the caller waits", async (t) => {
    const password = () => sleep(pauseMs, "admin-secret");
    const login = { host: "127.0.0.1", port: server().port, user: "postgres", password };
    const pool = newPool(t, { connectionString: undefined, ...login, acquireTimeoutMs: 15_000 });
    expect((await pool.query("SELECT 1")).rowCount).toBe(1);
  });

  test("a first login may be slow to start, but a later one that is dropped is tried again", async (t) => {
    const [slow, quick] = [await relayed(t), await relayed(t)];
    const [first, later] = [slow, quick].map(({ url }) =>
      newPool(t, { connectionString: url, acquireTimeoutMs: 50_000, maxUses: 1 }),
    );
    await pidOf(later);
    void quick.silenceAt(({ type }) => type === "connect");
    slow.silence();
    await Promise.all([pidOf(first), pidOf(later), sleep(pauseMs).then(() => slow.speak({ open: true }))]);
    expect([logins(slow), logins(quick)]).toEqual([1, 3]);
  });

  test.skipIf(lacks("PgBouncer", pgbouncerProgram))(
    "a wait in PgBouncer's queue is not cut, and a PgBouncer that goes silent is found (H2)",
    async (t) => {
      const bouncer = await startPgBouncer(server(), { default_pool_size: 1 });
      t.onTestFinished(bouncer.remove);
      const relay = await relayed(t, { port: Number(new URL(bouncer.url).port) });
      const pool = newPool(t, { connectionString: relay.url, deadPeerTimeoutMs: 1000 });
      await Promise.all([1, 2].map(() => pool.query("SELECT pg_sleep(1.2)")));
      relay.silence();
      expect((await failureOf(pool.query("SELECT 1"))).message).toContain("answered nothing");
      expect(pool.idleCount).toBe(0);
    },
  );
});
