import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { proxyStatus } from "../../../dist/postgres/proxy/control/control.js";
import { type Postgres, postgresBin, startPostgres } from "../../support/postgres.js";
import { root, start, until } from "../../support/processes.js";
import { freePort } from "../../support/servers.js";
import { lacks } from "../../support/tools.js";
import { connected, proxyForTest, runProxy, type TestProxy } from "./harness.js";
import { cancel, Q, rawClient, rawSocket } from "./raw.js";

describe.skipIf(lacks("PostgreSQL", postgresBin))("several proxies", () => {
  let server: Postgres;
  beforeAll(async () => void (server = await startPostgres()));
  afterAll(() => server?.remove());

  async function successorOf({ ini, folder }: TestProxy) {
    const next = await runProxy([ini], folder);
    onTestFinished(() => next.stop());
    return next;
  }

  async function terminate({ child, log }: Pick<TestProxy, "child" | "log">) {
    child.kill("SIGTERM");
    await until(() => log().includes("shutting down"));
  }

  async function pidAtUnixSocket({ folder: host, port }: TestProxy) {
    const client = await connected({
      host,
      port,
      database: "pgbouncer",
      user: "postgres",
      password: "admin-secret",
    });
    return JSON.parse(await client.value("SHOW STATUS")).pid;
  }

  async function sleeper(port: number) {
    const client = await rawClient(port);
    const answer = client.run(Q("SELECT pg_sleep(60)"));
    const sql = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    await until(async () => (await server.admin(sql)).length === 1);
    return { ...client, answer };
  }

  async function cancelAt(port: number, { processID, secretKey }: { processID: number; secretKey: number }) {
    const { socket, closed } = await rawSocket(port);
    socket.resume().write(cancel(processID, secretKey));
    await closed;
  }

  const statusOf = async (port: number) =>
    (await fetch(`http://127.0.0.1:${port}/ready`, { headers: { connection: "close" } })).status;

  test("pgbench -C loses no connection while successors take over the port, the Unix socket and the pidfile", async () => {
    const settings = {
      so_reuseport: 1,
      pidfile: "pid",
      metrics_port: await freePort(),
      shutdown_timeout: 60,
    };
    const first = await proxyForTest(server, { settings });
    const script = join(first.folder, "one.sql");
    writeFileSync(script, "SELECT 1");
    const flags = ["-nC", "-c4", "-T600", "-f", script, "-Uapp", `-p${first.port}`, "appdb"];
    const loads = ["127.0.0.1", first.folder].map((host) =>
      start(join(postgresBin!, "pgbench"), [`-h${host}`, ...flags], { env: { PGPASSWORD: "app-secret" } }),
    );
    const isBusy = ({ log }: { log(): string }) =>
      until(() => /from 127.*logged in/.test(log()) && /Unix socket has logged in/.test(log()));
    let old: Awaited<ReturnType<typeof successorOf>> = first;
    await isBusy(old);
    for (let round = 0; round < 2; round++) {
      const next = await successorOf(first);
      await terminate(old);
      expect(await old.exited).toBe(0);
      expect(old.log()).not.toMatch(/app@appdb.* was refused/);
      expect(Number(readFileSync(join(first.folder, "pid"), "utf8"))).toBe(next.child.pid);
      expect(await statusOf(settings.metrics_port)).toBe(200);
      await isBusy((old = next));
    }
    for (const { child } of loads) child.kill();
    for (const { ended } of loads) expect(await ended).toMatchObject({ signal: "SIGTERM", stderr: "" });
  });

  test("connections that are queued at a listener when it leaves are served, and a cancel finds them later", async () => {
    const old = await proxyForTest(server, { settings: { so_reuseport: 1 } });
    const waiting = await sleeper(old.port);
    await successorOf(old);
    old.child.kill("SIGSTOP");
    old.child.kill("SIGTERM");
    const sockets = await Promise.all(Array.from({ length: 40 }, () => rawSocket(old.port)));
    old.child.kill("SIGCONT");
    await until(() => old.log().includes("shutting down"));
    const clients = await Promise.all(sockets.map((socket) => rawClient(old.port, {}, socket)));
    for (const client of clients) expect(await client.run(Q("SELECT 1"))).toContain("row 1");
    await waiting.cancel();
    expect(await waiting.answer).toContain("error 57014");
  });

  test("with no so_reuseport, a draining proxy keeps its metrics and console until a successor asks", async () => {
    const metrics_port = await freePort();
    const old = await proxyForTest(server, { settings: { metrics_port } });
    await expect(successorOf(old)).rejects.toThrow(/another program is listening there|EADDRINUSE/);
    const waiting = await sleeper(old.port);
    await terminate(old);
    expect([await statusOf(metrics_port), await pidAtUnixSocket(old)]).toEqual([503, old.child.pid]);
    const next = await successorOf(old);
    await waiting.cancel();
    expect(await waiting.answer).toContain("error 57014");
    waiting.socket.end();
    expect(await old.exited).toBe(0);
    expect([await statusOf(metrics_port), await pidAtUnixSocket(old)]).toEqual([200, next.child.pid]);
    expect((await proxyStatus(old.ini)).pid).toBe(next.child.pid);
  });

  test("a successor that cannot share the port says what that takes", async () => {
    const old = await proxyForTest(server);
    old.configure({ settings: { so_reuseport: 1 } });
    await expect(successorOf(old)).rejects.toThrow("both must set so_reuseport, and run as the same user");
  });

  test("when a successor is called off, the old proxy takes its files back", async () => {
    const old = await proxyForTest(server, { settings: { so_reuseport: 1, pidfile: "pid" } });
    await (await successorOf(old)).stop();
    const files = ["pid", `.s.PGSQL.${old.port}`].map((name) => join(old.folder, name));
    await until(() => files.every(existsSync));
    expect([Number(readFileSync(files[0]!, "utf8")), await pidAtUnixSocket(old)]).toEqual(
      Array(2).fill(old.child.pid),
    );
  });

  test("a cancel reaches its client through a peer, and a loop or a silent peer holds nobody for long", async () => {
    const held: Socket[] = [];
    const silent = createServer((socket) => held.push(socket.on("error", () => undefined)));
    const silentPort = await freePort();
    silent.listen(silentPort, "127.0.0.1");
    onTestFinished(() => void silent.close());
    const one = await proxyForTest(server, { settings: { peer_id: 258 } });
    const settings = { peer_id: 2, cancel_wait_timeout: 60 };
    const two = await proxyForTest(server, { settings });
    const peers = {
      2: "host=/nowhere",
      3: `host=127.0.0.1 port=${two.port}`,
      4: `host=127.0.0.1 port=${silentPort} pool_size=1`,
      258: `host=${one.folder} port=${one.port}`,
    };
    two.configure({ settings, peers });
    await two.admin("RELOAD");
    expect((await two.admin("SHOW PEERS")).at(-1)).toEqual({
      peer_id: 258,
      host: one.folder,
      port: one.port,
      pool_size: 20,
    });

    const waiting = await sleeper(one.port);
    // As PgBouncer lays a key out.
    expect([waiting.key.processID & 0xffff00, waiting.key.secretKey & 3]).toEqual([0x020100, 3]);
    await cancelAt(two.port, { ...waiting.key, secretKey: waiting.key.secretKey ^ 4 });
    expect(await server.admin("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'")).toHaveLength(1);
    await cancelAt(two.port, waiting.key);
    expect(await waiting.answer).toContain("error 57014");

    await cancelAt(two.port, { processID: 3 << 16, secretKey: 3 });
    await until(() => two.log().includes("did not reach peer 3: it has been forwarded three times"));

    const stuck = [1, 2, 3].map(() => cancelAt(two.port, { processID: 4 << 16, secretKey: 3 }));
    const pool = async () => (await two.admin("SHOW PEER_POOLS")).find((row) => row.peer_id === 4);
    await until(async () => (await pool()).cl_waiting_cancel_req === 2 && held.length > 0);
    expect([held.length, (await pool()).cl_active_cancel_req]).toEqual([1, 1]);
    silent.close();
    held[0]!.destroy();
    await Promise.all(stuck);
    await two.admin("SET cancel_wait_timeout = 0.1");
    silent.listen(silentPort, "127.0.0.1");
    await cancelAt(two.port, { processID: 4 << 16, secretKey: 3 });
    expect(await pool()).toMatchObject({ cl_active_cancel_req: 0, cl_waiting_cancel_req: 0 });
    for (const socket of held) socket.destroy();
  });

  test("with no native library, only so_reuseport is refused", async () => {
    const env = { FAIRGATE_EXTENSION: "/no/such/fairgate.so" };
    const args = [server.url, "--port", String(await freePort())];
    await expect(runProxy([...args, "--set", "so_reuseport=1"], root, { env })).rejects.toThrow(
      "so_reuseport cannot be used, since fairgate's native library did not load",
    );
    const plain = await runProxy(args, root, { env });
    onTestFinished(() => plain.stop());
    const client = await connected(`postgres://app:app-secret@127.0.0.1:${args[2]}/appdb`);
    expect(await client.value("SELECT 1")).toBe(1);
  });

  test("short of descriptors, it refuses clients, and still opens every backend and the console", async () => {
    const port = await freePort();
    const args = [server.url, "--port", String(port), "--pool-size", "10"];
    const proxy = await runProxy(args, root, { through: ["sh", "-c", 'ulimit -n 100 && exec "$@"', "sh"] });
    onTestFinished(() => proxy.stop());
    expect(proxy.log()).toContain("ulimit -n is 100");
    const url = `postgres://app:app-secret@127.0.0.1:${port}/appdb`;
    const clients = [];
    let refusal;
    while (!refusal)
      await connected(url).then(
        (client) => clients.push(client),
        (error) => (refusal = error),
      );
    expect(refusal).toMatchObject({ code: "53300", message: expect.stringContaining("ulimit -n = 100") });
    expect((await proxyStatus(url)).clients).toBe(clients.length);

    const silent = await Promise.all(Array.from({ length: 100 }, () => rawSocket(port)));
    for (const { socket } of silent) socket.resume();
    await silent.at(-1)!.closed;
    const pids = clients.slice(0, 10).map((client) => client.value("BEGIN; SELECT pg_backend_pid()"));
    expect(new Set(await Promise.all(pids)).size).toBe(10);
    // A login that says nothing gives way.
    await until(() => proxyStatus(url).catch(() => undefined));
    expect(proxy.log()).not.toContain("EMFILE");
  });
});
