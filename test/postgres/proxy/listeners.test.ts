import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { type Postgres, postgresBin, startPostgres } from "../../support/postgres.js";
import { until } from "../../support/processes.js";
import { startRelay } from "../../support/relay.js";
import { lacks } from "../../support/tools.js";
import { connected, proxyForTest, startProxy, type TestProxy } from "./harness.js";
import { Q, rawClient } from "./raw.js";

describe.skipIf(lacks("PostgreSQL", postgresBin))("listeners", () => {
  let server: Postgres;
  let proxy: TestProxy;
  const databases = { appdb: "pool_size=3", one: "dbname=appdb pool_size=1" };

  beforeAll(async () => {
    server = await startPostgres();
    await server.admin(`CREATE ROLE reader; GRANT reader TO app;
      CREATE FUNCTION subscribe(channel text) RETURNS void LANGUAGE plpgsql AS $$BEGIN EXECUTE format('LISTEN %I', channel); END$$`);
    proxy = await startProxy(server, { databases, settings: { max_client_conn: 500 } });
  });
  afterAll(async () => {
    await proxy?.remove();
    await server?.remove();
  });

  async function listener(sql = "LISTEN a", through = proxy, database?: string) {
    const client = await through.connect(database);
    const heard: string[] = [];
    client.on("notification", ({ payload }) => heard.push(payload!));
    await client.query(sql);
    return Object.assign(client, { heard, hears: (last: string) => until(() => heard.at(-1) === last) });
  }

  const hubPids = async () =>
    (
      await server.admin("SELECT pid FROM pg_stat_activity WHERE application_name = 'fairgate listeners'")
    ).map((row) => row.pid);
  const oneHub = () => until(async () => ((pids) => pids.length === 1 && pids[0])(await hubPids()));

  /** Notifies 0, 1, 2 … on the channels in turn, each in a transaction of its own, until it is stopped. */
  async function stream(...channels: string[]) {
    const sender = await connected(server.url);
    const state = { sent: 0, stops: false };
    const done = (async () => {
      for (; !state.stops; state.sent++)
        await sender.query(`NOTIFY ${channels[state.sent % channels.length]}, '${state.sent}'`);
    })();
    const stop = async () => ((state.stops = true), await done, String(state.sent - 1));
    return { state, stop };
  }

  test("many share one backend, leave the rest to queries, and give it back when they go", async () => {
    const all = await Promise.all(
      Array.from({ length: 40 }, (_, n) => listener(`LISTEN a; LISTEN "own ${n}"`)),
    );
    const [first, second] = [await proxy.connect(), await proxy.connect()];
    await Promise.all([first.query("BEGIN"), second.query("BEGIN")]);
    await first.query(`NOTIFY "own 7", 'only'; NOTIFY a, 'Ünï'; COMMIT`);
    await Promise.all(all.map((client) => client.hears("Ünï")));
    expect(all.map(({ heard }) => heard.join())).toEqual(all.map((_, n) => (n === 7 ? "only,Ünï" : "Ünï")));
    expect((await all[3].query("SELECT pg_listening_channels() AS name")).rows).toEqual([
      { name: "a" },
      { name: "own 3" },
    ]);
    expect((await first.query("SELECT pg_listening_channels()")).rows).toEqual([]);
    await oneHub();
    await Promise.all(all.map((client) => client.end()));
    await until(async () => (await hubPids()).length === 0);
  });

  test("whoever joins in a stream gets all from its commit on, once and in order (I1)", async () => {
    const { state, stop } = await stream("a", "b");
    const joined = await Promise.all(
      Array.from({ length: 25 }, async () => {
        const client = await listener("LISTEN a");
        const hasA = state.sent + 1;
        await client.query("BEGIN");
        await client.query("LISTEN b");
        await client.query("COMMIT");
        const hasB = state.sent + 1;
        await client.query("SELECT pg_sleep(0.002)");
        return { client, hasA, hasB };
      }),
    );
    await until(() => state.sent > Math.max(...joined.map(({ hasB }) => hasB)) + 2);
    const last = await stop();
    for (const { client, hasA, hasB } of joined) {
      await client.hears(last);
      const heard = client.heard.map(Number);
      const [firstA, firstB] = [0, 1].map((rest) => heard.find((n) => n % 2 === rest)!);
      expect([firstA <= hasA + 1, firstB <= hasB + 1]).toEqual([true, true]);
      const all = Array.from({ length: Number(last) + 1 }, (_, n) => n);
      expect(heard).toEqual(all.filter((n) => n >= (n % 2 ? firstB : firstA)));
    }
  });

  test("nothing is delivered inside a transaction, and LISTEN and UNLISTEN take effect at its commit (I3, I4)", async () => {
    const [witness, client] = [await listener("LISTEN a; LISTEN b"), await listener()];
    const send = async (channel: string, payload: string) => {
      await server.admin(`NOTIFY ${channel}, '${payload}'`);
      await witness.hears(payload);
    };
    await client.query("BEGIN; UNLISTEN a; LISTEN b");
    await send("a", "kept");
    await client.query("SELECT 1");
    expect(client.heard).toEqual([]);
    await client.query("ROLLBACK");
    expect(client.heard).toEqual(["kept"]);
    await send("b", "not yet");
    await client.query("BEGIN; UNLISTEN a");
    await send("a", "dropped");
    await client.query("SELECT subscribe('b'); NOTIFY b, 'own'; COMMIT");
    expect(client.heard).toEqual(["kept", "own"]);
    await client.query("NOTIFY b, 'own again'");
    expect(client.heard.at(-1)).toBe("own again");
    await client.query("DISCARD ALL");
    await send("b", "too late");
    await client.query("SELECT 1");
    expect(client.heard).toEqual(["kept", "own", "own again"]);
  });

  test("the first listener's role and time limits do not stay on the shared connection", async () => {
    const first = await listener(
      "SET ROLE reader; SET idle_session_timeout = '1h'; SET work_mem = '7MB'; LISTEN a",
    );
    await oneHub();
    expect(await first.value("SELECT current_user || current_setting('work_mem')")).toBe("reader7MB");
  });

  test("a listener that holds a lock listens on its own backend, and joins the others when it lets go", async () => {
    const [other, client] = [await listener(), await listener("SELECT pg_advisory_lock(1); LISTEN a")];
    const pins = async () => (await proxy.admin("SHOW CLIENTS")).flatMap((row) => row.pinned ?? []);
    const { stop } = await stream("a");
    expect(await pins()).toEqual(["advisory lock, LISTEN"]);
    await client.query("SELECT pg_advisory_unlock(1)");
    expect(await pins()).toEqual([]);
    await client.query("SELECT pg_advisory_lock(1)");
    expect(await pins()).toEqual(["advisory lock"]);
    const last = await stop();
    await Promise.all([client.hears(last), other.hears(last)]);
    expect(client.heard).toEqual(other.heard);
  });

  test("a pool of one, or another encoding, pins the listener", async () => {
    const alone = await listener("LISTEN a", proxy, "one");
    await listener();
    const latin = await rawClient(proxy.port, { client_encoding: "LATIN1" });
    await latin.run(Q("LISTEN a"));
    const bytes = new Promise<Buffer>((resolve) => latin.socket.once("data", resolve));
    await server.admin("NOTIFY a, 'é'");
    await alone.hears("é");
    expect((await bytes).toString("latin1")).toContain("a\0é\0");
    expect(await alone.value("SELECT 1")).toBe(1);
  });

  test("when the connection is lost they are told, and a statement under way still gets its answer (I1)", async () => {
    const [idle, busy, bystander] = [await listener(), await listener(), await proxy.connect()];
    await busy.query("BEGIN");
    await server.admin("SELECT pg_terminate_backend($1)", [await oneHub()]);
    expect(await idle.lost).toMatchObject({
      code: "57P01",
      message: expect.stringContaining("notifications may have been"),
    });
    expect((await busy.query("COMMIT")).command).toBe("COMMIT");
    expect(await busy.lost).toMatchObject({ code: "57P01" });
    const again = await listener();
    await bystander.query("NOTIFY a, 'back'");
    await again.hears("back");
  });

  test("they are told when it goes silent", async () => {
    const relay = await startRelay(server);
    const client = await listener(
      "LISTEN a",
      await proxyForTest(relay, { settings: { server_dead_timeout: 1 } }),
    );
    await oneHub();
    relay.silence({ all: false });
    expect(await client.lost).toMatchObject({ code: "08006" });
    relay.remove();
  });

  test("they do not hold up PAUSE, and lose nothing by that or by RECONNECT", async () => {
    const client = await listener();
    const before = await oneHub();
    const { stop } = await stream("a");
    await proxy.admin("PAUSE");
    await proxy.admin("RESUME");
    await proxy.admin("RECONNECT");
    await until(async () => (await oneHub()) !== before);
    const last = await stop();
    await client.hears(last);
    expect(client.heard).toEqual(Array.from({ length: Number(last) + 1 }, (_, n) => String(n)));
  });

  test("they are told when the config moves them to another database", async () => {
    const moving = await proxyForTest(server);
    const client = await listener("LISTEN a", moving);
    moving.configure({ databases: { appdb: "dbname=postgres" } });
    await moving.admin("RELOAD");
    expect(await client.lost).toMatchObject({ code: "57P01" });
  });

  test("one that takes none is ended at the limit, and holds nobody up", async () => {
    const [stuck, other] = [await listener(), await listener()];
    await stuck.query("BEGIN");
    await server.admin(
      "SELECT count(pg_notify('a', n || repeat('x', 7900))) FROM generate_series(1, 8500) n; NOTIFY a, 'end'",
    );
    await other.hears("end");
    expect([other.heard.length, await stuck.lost]).toMatchObject([8501, { code: "54000" }]);
  });
});
