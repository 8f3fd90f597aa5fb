import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { type Postgres, postgres18Bin, startPostgres } from "../../support/postgres.js";
import { until } from "../../support/processes.js";
import { scratchFolder } from "../../support/scratch.js";
import { freePort } from "../../support/servers.js";
import { lacks } from "../../support/tools.js";
import { connected, proxyForTest, runProxy } from "./harness.js";
import { keyPair } from "./keys.js";

describe.skipIf(lacks("PostgreSQL 18", postgres18Bin))("replication", () => {
  let server: Postgres;

  beforeAll(async () => {
    server = await startPostgres({
      bin: postgres18Bin,
      settings: { wal_level: "logical" },
      hba: "host all copier all reject\nhost all,replication all all scram-sha-256",
    });
    await server.admin("ALTER ROLE app REPLICATION; CREATE ROLE copier LOGIN REPLICATION PASSWORD 'c'");
  });
  afterAll(() => server?.remove());

  function run(program: string, ...args: string[]) {
    const running = promisify(execFile)(join(postgres18Bin!, program), args);
    onTestFinished(() => void running.child.kill());
    return running;
  }

  const senders = async () =>
    (await server.admin("SELECT 1 FROM pg_stat_activity WHERE backend_type = 'walsender'")).length;

  test("pg_basebackup makes a whole backup through a proxy with a URL, as a role that may do nothing else", async () => {
    const port = await freePort();
    const proxy = await runProxy([
      `postgres://127.0.0.1:${server.port}/appdb`,
      "--port",
      String(port),
      "--pool-size",
      "1",
    ]);
    onTestFinished(proxy.stop);
    const copy = join(scratchFolder(), "copy");
    const backUp = (password: string) =>
      run(
        "pg_basebackup",
        "-d",
        `postgres://copier:${password}@127.0.0.1:${port}`,
        "-D",
        copy,
        "-N",
        "-c",
        "fast",
      );
    await expect(backUp("wrong")).rejects.toThrow("password authentication failed");
    await backUp("c");
    expect((await run("pg_verifybackup", copy)).stdout).toContain("successfully verified");
    await until(async () => (await senders()) === 0);
  });

  test("pg_recvlogical streams over direct TLS while the pool's one backend is held, until KILL", async () => {
    const { certFile, keyFile } = keyPair(scratchFolder());
    const tls = {
      client_tls_sslmode: "prefer",
      client_tls_cert_file: certFile,
      client_tls_key_file: keyFile,
    };
    const proxy = await proxyForTest(server, {
      settings: { ...tls, default_pool_size: 1, pool_mode: "session" },
    });
    const holder = await proxy.connect();
    await holder.query("CREATE TABLE orders (item text)");
    const slot = ["-d", `${proxy.url()}?sslmode=require&sslnegotiation=direct`, "-S", "feed"];
    await run("pg_recvlogical", ...slot, "--create-slot");
    const streaming = run("pg_recvlogical", ...slot, "--start", "--no-loop", "-f", "-");
    const ended = streaming.catch((error) => error.stderr);
    let heard = "";
    streaming.child.stdout!.on("data", (text) => (heard += text));
    await holder.query("INSERT INTO orders VALUES (repeat('tea', 100000))");
    await until(() => heard.includes(`item[text]:'${"tea".repeat(100_000)}'`));
    await proxy.admin("KILL appdb");
    expect(await ended).toContain("administrator command");
    await until(async () => (await senders()) === 0);
  });

  test.each([
    ["RECONNECT", { appdb: "" }],
    ["RELOAD", { appdb: "dbname=postgres" }],
    ["RELOAD", { other: "" }],
  ])("%s with %j ends it, though its pool has no other client", async (command, databases) => {
    const settings = { pool_idle_timeout: 0.1 };
    const proxy = await proxyForTest(server, { settings });
    const url = `${proxy.url()}?replication=database`;
    const ended = run("psql", "-XAt", "-c", "SELECT pg_sleep(60)", url).catch((error) => error.stderr);
    await until(async () => (await proxy.admin("SHOW CLIENTS")).some((row) => row.replication === "logical"));
    // Another pool that is forgotten shows that the time for that has passed.
    await (await connected(proxy.url("appdb", "postgres:admin-secret"))).end();
    await server.admin(
      "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'postgres' AND datname = 'appdb' AND pid <> pg_backend_pid()",
    );
    await until(async () => (await proxy.admin("SHOW POOLS")).every((row) => row.user !== "postgres"));
    proxy.configure({ settings, databases });
    await proxy.admin(command);
    expect(await ended).toMatch(/has retired its connection|has left the config/);
    await server.admin(
      "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type = 'walsender'",
    );
    await until(async () => (await senders()) === 0);
  });

  test("it gets its own settings and its cancel, counts as a client, and needs its own HBA rule if it is physical", async () => {
    const proxy = await proxyForTest(server, {
      settings: { auth_type: "hba", auth_hba_file: "hba.conf", max_client_conn: 1 },
      files: { "hba.conf": "host all all all scram-sha-256" },
    });
    await expect(run("psql", "-Xc", "IDENTIFY_SYSTEM", `${proxy.url()}?replication=on`)).rejects.toThrow(
      "no rule",
    );
    const url = `${proxy.url()}?replication=database&options=-c%20work_mem%3D9MB`;
    const sleeper = run("psql", "-XAt", "-c", "SHOW work_mem", "-c", "SELECT pg_sleep(60)", url);
    const ended = sleeper.catch((error) => error);
    await until(
      async () => (await server.admin("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")).length,
    );
    await expect(connected(proxy.url())).rejects.toThrow("max_client_conn");
    sleeper.child.kill("SIGINT");
    expect(await ended).toMatchObject({
      stdout: "9MB\n",
      stderr: expect.stringContaining("canceling statement"),
    });
  });
});
