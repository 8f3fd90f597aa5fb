import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { chmodSync } from "node:fs";
import { Socket } from "node:net";
import { join } from "node:path";
import { inspect } from "node:util";
import pg from "pg";
import { describe, expect, onTestFinished, test } from "vitest";
import { isOverload } from "../../../dist/pg.js";
import { failureOf } from "../../support/databases.js";
import { postgresBin } from "../../support/postgres.js";
import { startNode, until } from "../../support/processes.js";
import { freePort, giveToServer } from "../../support/servers.js";
import { lacks } from "../../support/tools.js";
import { pidOf, relayTo, sharedServer, skip } from "./fixture.js";

describe.skipIf(lacks("PostgreSQL", postgresBin))("the pool, when the server or the network fails", () => {
  const { pool: newPool, server, ids, backends, untilRunning } = sharedServer();
  const terminate = (pid: number) => server().admin("SELECT pg_terminate_backend($1)", [pid]);

  /** A Client that counts the attempts to connect. */
  function counting() {
    return class Client extends pg.Client {
      static attempts = 0;
      override connect(): any {
        Client.attempts++;
        return super.connect();
      }
    };
  }

  test("with no listener, the death of an idle and of a borrowed client leaves the process alive (K4)", async () => {
    const program = startNode(
      `import { Pool } from "fairgate/pg";
       const pool = new Pool({ connectionString: process.argv[1], allowExitOnIdle: true, idleTimeoutMillis: 0 });
       const [borrowed, idle] = await Promise.all([pool.connect(), pool.connect()]);
       idle.release();
       const gone = new Promise((resolve) => pool.on("remove", () => pool.totalCount === 0 && resolve()));
       // If the borrowed one dies first, the idle one alone keeps nothing alive.
       const alive = setInterval(() => {}, 1000);
       console.log("ready");
       await gone;
       clearInterval(alive);
       console.log(await borrowed.query("SELECT 1").catch((error) => error.code + " " + error.cause.code));
       console.log((await pool.query("SELECT 7 AS n")).rows[0].n);`,
      [server().url],
    );
    await program.line();
    await Promise.all((await backends()).map(({ pid }) => terminate(pid)));
    expect(await program.output()).toBe("ready\nFAIRGATE_CONNECTION_LOST 57P01\n7");
  });

  test("an idle client's error goes to the pool's listener, as with pg", async () => {
    const pool = newPool();
    const heard = once(pool, "error");
    await terminate(await pidOf(pool));
    const [error, client] = await heard;
    expect(error.code).toBe("57P01");
    expect(error.client).toBe(client);
  });

  test("an idle client's error reaches the pool's listener at once, when the client is already gone", async () => {
    const pool = newPool();
    const client = await pool.connect();
    client.release();
    const heard: unknown[] = [];
    pool.on("error", (error) => heard.push(error.message, pool.totalCount));
    client.emit("error", new Error("mine"));
    expect(heard).toEqual(["mine", 0]);
  });

  test("a borrowed client that dies is taken back, and its late release harms nobody (N2)", async () => {
    const pool = newPool({ max: 1 });
    const dead = await pool.connect();
    const next = pool.connect();
    await terminate(await pidOf(dead));
    await using alive = await next;
    dead.release();
    expect(pool.stats().inUse).toBe(1);
    expect(await new Promise((resolve) => dead.query("SELECT 1", resolve))).toMatchObject({
      code: "FAIRGATE_CONNECTION_LOST",
    });
    expect(await pidOf(alive)).toBeTypeOf("number");
  });

  test("a statement whose connection dies is not run again (L2)", async () => {
    const pool = newPool();
    const running = failureOf(pool.query("SELECT pg_sleep(60)"));
    await terminate(await untilRunning("pg_sleep"));
    expect((await running).code).toBe("57P01");
    expect(pool.stats().acquired).toBe(1);
  });

  test("connections that a firewall dropped are found by a ping, and the caller gets a new one", async () => {
    const relay = await relayTo(server().port);
    const pool = newPool({ connectionString: relay.url, acquireTimeoutMs: 3000, idleTimeoutMillis: 0 });
    const clients = await Promise.all(Array.from({ length: 5 }, () => pool.connect()));
    for (const client of clients) client.release();
    relay.forget();
    skip(5000);
    await pool.query("INSERT INTO items VALUES (1)");
    expect(await ids()).toEqual([1]);
    expect(pool.totalCount).toBe(1);
  });

  test("a connection that passes its ping is kept", async () => {
    const pool = newPool({ idleTimeoutMillis: 0 });
    const pid = await pidOf(pool);
    skip(5000);
    expect(await pidOf(pool)).toBe(pid);
    expect(pool.totalCount).toBe(1);
  });

  test("a statement that no cancel can reach is cut off, and its outcome is unknown (K2)", async () => {
    const relay = await relayTo(server().port);
    const pool = newPool({ connectionString: relay.url, statementTimeoutMs: 200 });
    const pid = await pidOf(pool);
    onTestFinished(async () => void (await terminate(pid)));
    relay.swallowNew();
    expect(await failureOf(pool.query("SELECT pg_sleep(60)"))).toMatchObject({
      code: "FAIRGATE_STATEMENT_TIMEOUT",
      outcome: "unknown",
    });
    expect(pool.totalCount).toBe(0);
  });

  test.each(["its borrower", "the next borrower"])(
    "a cancel that is slower than its statement spares what %s runs next (K1)",
    async (who) => {
      const relay = await relayTo(server().port);
      const pool = newPool({ connectionString: relay.url, max: 1 });
      const pid = await pidOf(pool);
      relay.delayNew(250);
      await using client = who === "its borrower" ? await pool.connect() : undefined;
      const on: any = client ?? pool;
      await on
        .query({ text: "SELECT pg_sleep(0.1)", query_timeout: 10 })
        .catch((error) => expect(error.code).toBe("FAIRGATE_STATEMENT_TIMEOUT"));
      expect((await on.query("SELECT pg_backend_pid() AS pid, pg_sleep(0.4)")).rows[0].pid).toBe(pid);
    },
  );

  test("a stream option that throws when a cancel needs a socket is asked again", async () => {
    let calls = 0;
    const stream = () => {
      if (++calls === 2) throw new Error("The tunnel is down.");
      return new Socket();
    };
    const pool = newPool({ stream, statementTimeoutMs: 50 });
    expect(await failureOf(pool.query("SELECT pg_sleep(60)"))).toMatchObject({
      code: "FAIRGATE_STATEMENT_TIMEOUT",
      outcome: "rolled-back",
    });
  });

  test("a borrower that removes all the client's listeners does not blind the pool (K4)", async () => {
    const pool = newPool({ max: 1 });
    const client = await pool.connect();
    const pid = await pidOf(client);
    client.removeAllListeners();
    void client.query("SELECT 1");
    client.release();
    expect(await pidOf(pool)).toBe(pid);
    const heard = once(pool, "error");
    await terminate(pid);
    expect((await heard)[0].code).toBe("57P01");
  });

  test("a password whose slash was not encoded stays out of the pool's messages", async () => {
    const connectionString = `postgres://127.0.0.1:${await freePort()}/secret@host/appdb`;
    const error = await failureOf(newPool({ connectionString, acquireTimeoutMs: 20 }).connect());
    expect(error.code).toBe("FAIRGATE_ACQUIRE_TIMEOUT");
    expect(inspect(error)).not.toContain("secret");
  });

  test("a server that never answers a login holds up neither the caller nor end", async () => {
    const relay = await relayTo(server().port);
    relay.swallowNew();
    const pool = newPool({ connectionString: relay.url, acquireTimeoutMs: 50 });
    expect((await failureOf(pool.connect())).message).toContain("slow to accept");
    await pool.end();
  });

  test.each(["app", "pg_postmaster_start_time"])(
    "a server that hangs up during the login, at %s, keeps the caller queued",
    async (text) => {
      const relay = await relayTo(server().port);
      relay.cutAfter(text);
      expect(await pidOf(newPool({ connectionString: relay.url }))).toBeTypeOf("number");
      expect(relay.connections()).toBeGreaterThan(1);
    },
  );

  test("a COMMIT with no answer is unknown", async () => {
    const relay = await relayTo(server().port);
    relay.cutAfter("COMMIT");
    const work = newPool({ connectionString: relay.url }).transaction((client) =>
      client.query("INSERT INTO items VALUES (1)"),
    );
    expect(await failureOf(work)).toMatchObject({ code: "FAIRGATE_CONNECTION_LOST", outcome: "unknown" });
    expect(await ids()).toEqual([1]);
  });

  test("a write refused with 25006 retires every connection, borrowed ones when they come back", async () => {
    const pool = newPool();
    const [writer, borrowed, idle] = await Promise.all([pool.connect(), pool.connect(), pool.connect()]);
    for (const client of [writer, borrowed, idle])
      await client.query("SET default_transaction_read_only = on");
    idle.release();
    expect((await failureOf(writer.query("INSERT INTO items VALUES (1)"))).code).toBe("25006");
    await borrowed.query("SELECT 1");
    writer.release();
    borrowed.release();
    expect(pool.totalCount).toBe(0);
    await pool.query("INSERT INTO items VALUES (1)");
  });

  test("on 53300 callers stay queued while the pool backs off, and a wait that ends there does the sum", async () => {
    await server().admin("CREATE ROLE full_up LOGIN CONNECTION LIMIT 0");
    const connectionString = server().url.replace("app:", "full_up:");
    const Client = counting();
    const patient = newPool({ connectionString, max: 4, acquireTimeoutMs: 0, Client });
    const waiting = Promise.all(Array.from({ length: 50 }, () => patient.query("SELECT 1")));
    const error = await failureOf(newPool({ connectionString, max: 7, acquireTimeoutMs: 1000 }).connect());
    expect(error).toMatchObject({ code: "FAIRGATE_ACQUIRE_TIMEOUT", cause: { code: "53300" } });
    expect(error.message).toMatch(/too many connections.*Processes × 7.*fairgate plan/);
    expect(isOverload(error)).toBe(true);
    expect(Client.attempts).toBeLessThan(20);
    await server().admin("ALTER ROLE full_up CONNECTION LIMIT 1");
    await waiting;
  });

  test.each([
    ["password", (url: string) => url.replace("admin-secret", "wrong-secret"), "28P01"],
    ["database", (url: string) => url.replace("appdb", "nowhere"), "3D000"],
  ])("a wrong %s fails all the waiters at once, with the server's reason", async (_, spoil, code) => {
    const Client = counting();
    const pool = newPool({ connectionString: spoil(server().adminUrl), max: 2, acquireTimeoutMs: 0, Client });
    const errors = await Promise.all(Array.from({ length: 20 }, () => failureOf(pool.query("SELECT 1"))));
    expect(new Set(errors.map((error) => error.code))).toEqual(new Set([code]));
    expect(inspect(errors[0], { depth: null })).not.toContain("secret");
    expect(Client.attempts).toBe(2);
  });

  test("a password given apart from the URL, or by a function, logs in", async () => {
    const login = { connectionString: undefined, host: "127.0.0.1", port: server().port, user: "postgres" };
    for (const password of ["admin-secret", async () => "admin-secret"])
      expect(await pidOf(newPool({ ...login, password }))).toBeTypeOf("number");
  });

  test("with the server down, a process stays alive for its waiter, and is told why", async () => {
    const program = startNode(
      `import { Pool } from "fairgate/pg";
       const pool = new Pool({ host: "127.0.0.1", port: process.argv[1], user: "app", acquireTimeoutMs: 500 });
       console.log(await pool.query("SELECT 1").catch((error) => error.message));`,
      [String(await freePort())],
    );
    expect(await program.output()).toMatch(/^Waited .*ECONNREFUSED/);
  });

  test("a restart under load fails only statements that were running, and the pool refills", async () => {
    const Client = counting();
    const pool = newPool({ max: 5, acquireTimeoutMs: 0, Client });
    let [answers, failures, running] = [0, 0, true];
    const callers = Array.from({ length: 30 }, async () => {
      while (running)
        await pool.query("SELECT pg_sleep(0.005)").then(
          () => answers++,
          () => failures++,
        );
    });
    await until(() => pool.totalCount === 5 && answers > 20);
    await server().stop();
    await server().start();
    const before = answers;
    await until(async () => answers > before + 20 && (await backends()).length === 5);
    running = false;
    await Promise.all(callers);
    expect(failures).toBeLessThanOrEqual(10);
    expect(Client.attempts).toBeLessThan(50);
  });

  test("a cancel gets through over TLS and over a Unix socket", async () => {
    const { folder, port, admin } = server();
    const [key, certificate] = [join(folder, "data/server.key"), join(folder, "data/server.crt")];
    const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost";
    execFileSync("openssl", [...request.split(" "), "-keyout", key, "-out", certificate], { stdio: "pipe" });
    chmodSync(giveToServer(key), 0o600);
    await admin("ALTER SYSTEM SET ssl = on");
    await admin("SELECT pg_reload_conf()");
    await until(async () => (await admin("SHOW ssl"))[0].ssl === "on");
    const local = { connectionString: undefined, host: folder, port, user: "postgres" };
    for (const config of [{ ssl: { rejectUnauthorized: false } }, local]) {
      const pool = newPool({ ...config, max: 1 });
      const pid = await pidOf(pool);
      const error = await failureOf(pool.query({ text: "SELECT pg_sleep(60)", query_timeout: 50 } as any));
      expect(error).toMatchObject({ code: "FAIRGATE_STATEMENT_TIMEOUT", outcome: "rolled-back" });
      expect(await pidOf(pool)).toBe(pid);
    }
  });
});
