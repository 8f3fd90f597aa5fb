import { readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { isOverload } from "../../../dist/index.js";
import { Pool } from "../../../dist/pg.js";
import { findConsole, proxyStatus, stopProxy } from "../../../dist/postgres/proxy/control/control.js";
import { fairgate } from "../../cli/fairgate.js";
import { type Postgres, postgresBin, startPostgres } from "../../support/postgres.js";
import { startNode, until } from "../../support/processes.js";
import { giveToServer, serverFolder } from "../../support/servers.js";
import { lacks } from "../../support/tools.js";
import { keyPair } from "../proxy/keys.js";

test.each([
  [{ password: () => "token" }, "a password callback"],
  [{ stream: () => undefined }, "the option stream"],
  [{ ssl: { checkServerIdentity: () => undefined } }, "ssl.checkServerIdentity"],
])("an option that another process could not use is refused at once: %#", (options, what) => {
  expect(() => new Pool({ shared: true, host: "127.0.0.1", port: 1, ...options } as any)).toThrow(what);
});

describe.skipIf(lacks("PostgreSQL", postgresBin))("a shared pool", () => {
  let server: Postgres;
  let folder: string;
  let keys: ReturnType<typeof keyPair>;

  beforeAll(async () => {
    folder = serverFolder();
    keys = keyPair(folder);
    server = await startPostgres({
      hba: "host postgres all 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256",
      settings: { ssl: "on", ssl_cert_file: keys.certFile, ssl_key_file: giveToServer(keys.keyFile) },
    });
  });
  afterEach(() => stop(server.url));
  afterAll(async () => {
    await server?.remove();
    rmSync(folder, { recursive: true, force: true });
  });

  async function stop(url: string) {
    const found = await findConsole(url);
    await stopProxy(url);
    if (found) rmSync(found.host, { recursive: true, force: true });
  }

  function shared(options: object = {}) {
    const pool = new Pool({ connectionString: server.url, shared: true, ...options }).on(
      "error",
      () => undefined,
    );
    onTestFinished(() => pool.end());
    return pool;
  }

  test("listeners share one backend, and what a function sets stays with its client", async () => {
    await server.admin(
      `CREATE FUNCTION enter(text) RETURNS text LANGUAGE sql AS $$SELECT set_config('app.tenant', $1, false)$$`,
    );
    const clients = await Promise.all([1, 2, 3, 4].map(() => shared({ max: 2 }).connect()));
    const heard = clients.map((client) => new Promise((resolve) => client.once("notification", resolve)));
    for (const [tenant, client] of clients.entries())
      await client.query(`LISTEN jobs; SELECT enter('${tenant}')`);
    await shared({ max: 2 }).query("NOTIFY jobs, 'one'");
    expect(await Promise.all(heard)).toMatchObject(Array(4).fill({ payload: "one" }));
    const seen = await Promise.all(clients.map((client) => client.query("SHOW app.tenant")));
    for (const client of clients) client.release();
    expect(seen.map(({ rows }) => rows[0]["app.tenant"]).join("")).toBe("0123");
  });

  test("workers that start together and overlap in a reload use max backends in all", async () => {
    const source = `
      import { Pool } from "fairgate/pg";
      const pool = new Pool({ shared: true, max: 3, acquireTimeoutMs: 0, connectionString: process.env.URL });
      const sql = "SELECT count(*)::int AS n, pg_sleep(0.005) FROM pg_stat_activity WHERE usename = 'app'";
      const burst = () => Promise.all(Array.from({ length: 12 }, () => pool.query(sql)));
      const counts = async () => JSON.stringify((await burst()).map(({ rows }) => rows[0].n));
      console.log(await counts());
      process.stdin.once("data", async () => { console.log(await counts()); await pool.end(); process.exit(); });`;
    const generation = () =>
      Array.from({ length: 4 }, () => startNode(source, [], { env: { URL: server.url } }));
    const lines = (workers: ReturnType<typeof generation>) =>
      Promise.all(workers.map((worker) => worker.line()));
    const old = generation();
    const seen = await lines(old);
    const fresh = generation();
    seen.push(...(await lines(fresh)));
    expect(JSON.parse((await fairgate("status", server.url, "--json")).stdout)).toMatchObject({
      running: true,
      stats: { limit: 3 },
    });
    for (const worker of [...old, ...fresh]) worker.tell();
    seen.push(...(await lines([...old, ...fresh])));
    expect(Math.max(...seen.flatMap((line) => JSON.parse(line)))).toBe(3);
  });

  test("its folder is private, and the password is in no name, file or command line", async () => {
    await shared().query("SELECT 1");
    const { host } = (await findConsole(server.url))!;
    const { pid } = await proxyStatus(server.url);
    const command = process.platform === "linux" ? readFileSync(`/proc/${pid}/cmdline`, "utf8") : "";
    expect(statSync(host).mode & 0o777).toBe(0o700);
    expect(
      [host, ...readdirSync(host), readFileSync(join(host, "log"), "utf8"), command].join(),
    ).not.toContain("secret");
    const wrong = shared({ connectionString: server.url.replace("app-secret", "wrong") });
    await expect(wrong.query("SELECT 1")).rejects.toMatchObject({ code: "28P01" });
  });

  test.skipIf(process.platform !== "linux")(
    "its proxy is no child of the worker, whose whole tree may be ended",
    async () => {
      await shared().query("SELECT 1");
      const { pid } = await proxyStatus(server.url);
      const parentOf = (id: unknown) =>
        Number(/^PPid:\s*(\d+)/m.exec(readFileSync(`/proc/${id}/status`, "utf8"))![1]);
      const descends = (id: number): boolean => id === process.pid || (id > 1 && descends(parentOf(id)));
      await until(() =>
        Promise.resolve(pid!)
          .then(descends)
          .then(
            (is) => !is,
            () => false,
          ),
      );
    },
  );

  test("the newest pool's max holds, with a warning", async () => {
    const [older, newer] = [shared({ max: 5 }), shared({ max: 2 })];
    await older.query("SELECT 1");
    const warned = new Promise((resolve) => process.once("warning", resolve));
    await newer.query("SELECT 1");
    expect(await warned).toMatchObject({
      code: "FAIRGATE_SHARED_MAX",
      message: expect.stringContaining("so it is 2"),
    });
    await Promise.all([older.query("SELECT 1"), older.query("SELECT 1")]);
    expect((await proxyStatus(server.url)).stats?.limit).toBe(2);
  });

  test("a wait for another process's backend ends at acquireTimeoutMs, as an overload", async () => {
    const holder = await shared({ max: 1 }).connect();
    await holder.query("BEGIN");
    const error = await shared({ max: 1, acquireTimeoutMs: 1000 })
      .query("SELECT 1")
      .catch((error) => error);
    await holder.query("END").finally(() => holder.release());
    expect([isOverload(error), error.message]).toEqual([true, expect.stringContaining("1 of 1 in use")]);
  });

  test("TLS, startup options and a statement timeout all reach the server", async () => {
    const ssl = { ca: Buffer.from(keys.cert), servername: "localhost" };
    const pool = shared({
      connectionString: `${server.url}?application_name=shop`,
      ssl,
      options: "-c work_mem=9MB",
      statementTimeoutMs: 500,
    });
    const sql =
      "SELECT ssl, current_setting('application_name') || current_setting('work_mem') AS set FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    expect((await pool.query(sql)).rows).toEqual([{ ssl: true, set: "shop9MB" }]);
    await expect(pool.query("SELECT pg_sleep(60)")).rejects.toMatchObject({
      code: "FAIRGATE_STATEMENT_TIMEOUT",
    });
  });

  test("it needs no password where the server asks for none", async () => {
    const connectionString = `postgres://app@127.0.0.1:${server.port}/postgres`;
    onTestFinished(() => stop(connectionString));
    expect((await shared({ connectionString }).query("SELECT current_user")).rows).toEqual([
      { current_user: "app" },
    ]);
  });

  test("after its proxy is stopped or killed, the next query starts another", async () => {
    const pool = shared({ acquireTimeoutMs: 30_000 });
    const pids = new Set();
    for (const end of [
      () => stopProxy(server.url),
      (pid: number) => process.kill(pid, "SIGKILL"),
      () => undefined,
    ]) {
      await pool.query("SELECT 1");
      const { pid } = await proxyStatus(server.url);
      if (pids.add(pid).size === 3) break;
      await end(pid!);
      await until(() => pool.totalCount === 0);
    }
    expect(pids.size).toBe(3);
  });
});
