import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { type Postgres, postgresBin, startPostgres } from "../../support/postgres.js";
import { until } from "../../support/processes.js";
import { type Relay, startRelay, type Step } from "../../support/relay.js";
import { lacks } from "../../support/tools.js";
import { type ProxyOptions, proxyForTest, type TestProxy } from "./harness.js";
import { B, copyData, copyDone, E, H, P, Q, rawClient, S } from "./raw.js";

const quick = {
  default_pool_size: 1,
  server_dead_timeout: 1,
  server_connect_timeout: 1,
  cancel_wait_timeout: 1,
};

/** Whether a step is of the first connection that logged in, rather than of a probe or a later one. */
function isFirstBackend({ steps }: Relay, step: Step) {
  const login = steps.find(({ type }) => type === "startup");
  return login ? step.connection === login.connection : step.type === "startup";
}

describe.skipIf(lacks("PostgreSQL", postgresBin))("a server that says nothing (B3)", () => {
  let server: Postgres;

  beforeAll(async () => {
    server = await startPostgres({
      settings: { max_connections: 300 },
      hba: "host all all 127.0.0.1/32 trust",
    });
    await server.admin("SET ROLE app; CREATE TABLE t (who text)");
  });
  afterAll(() => server?.remove());

  async function relayForTest() {
    const relay = await startRelay(server);
    onTestFinished(relay.remove);
    return relay;
  }
  async function behindRelay(settings: ProxyOptions["settings"]) {
    const relay = await relayForTest();
    return { relay, proxy: await proxyForTest(relay, { settings }) };
  }
  const untilNoBackend = (proxy: TestProxy) =>
    until(async () => (await proxy.admin("SHOW SERVERS")).length === 0);

  /** Takes one backend through its whole life. Gives the writes that were acknowledged. */
  async function lifetime(proxy: TestProxy, database: string) {
    const login = (name: string) =>
      rawClient(proxy.port, { database, application_name: name, work_mem: "5MB" });
    const insert = (what: string) => `INSERT INTO t VALUES ('${database} ${what}')`;
    const acknowledged: string[] = [];
    const first = await login("first");
    const write = async (what: string, ...messages: Buffer[]) => {
      if ((await first.run(...messages)).at(-1) === "ready I") acknowledged.push(what);
    };
    await first.run(Q("SET app.tenant = 'a'"));
    await write("extended", P("named", insert("extended")), B("named"), E(), S);
    await first.run(Q(`BEGIN; ${insert("block")}`));
    await write("block", Q("COMMIT"));
    await write("copy", Q("COPY t FROM STDIN"), copyData(`${database} copy\n`), copyDone());
    const second = await login("second");
    second.send(P("", "SELECT 1"), B(""), E(), H);
    await second.read("SELECT");
    await second.run(S, Q(`BEGIN; ${insert("abandoned")}`));
    second.socket.destroy();
    await (await login("third")).run(Q("SELECT 1"));
    await proxy.admin(`RECONNECT ${database}`);
    return acknowledged;
  }

  test("whether a connection or its whole host goes silent at a step, the slot comes back and no write runs twice", async () => {
    const { relay: recorder, proxy } = await behindRelay({ default_pool_size: 1 });
    expect(await lifetime(proxy, "appdb")).toEqual(["extended", "block", "copy"]);
    await untilNoBackend(proxy);
    const steps = recorder.steps.filter((step) => isFirstBackend(recorder, step));
    // The last message of each turn, so that the other side has all but that one.
    const chosen = [...steps.keys()].filter((at) => steps[at + 1]?.from !== steps[at].from);
    expect(chosen.length).toBeGreaterThan(30);

    const relays = new Map<number, Relay>();
    for (const at of chosen) relays.set(at, await relayForTest());
    const databases = Object.fromEntries(
      [...relays].map(([at, { port }]) => [`step${at}`, `port=${port} dbname=appdb`]),
    );
    proxy.configure({ settings: { ...quick, max_client_conn: 1000, login_wait_timeout: 60 }, databases });
    await proxy.admin("RELOAD");

    const acknowledged: string[] = [];
    let silenced = 0;
    async function tryStep([at, relay]: [number, Relay]) {
      const [database, all] = [`step${at}`, chosen.indexOf(at) % 3 === 0];
      // A login may ping, so a step is counted among those of its own kind.
      const isAlike = ({ type, from }: Step) => type === steps[at].type && from === steps[at].from;
      let ahead = steps.slice(0, at).filter(isAlike).length;
      const isChosen = (step: Step) => isFirstBackend(relay, step) && isAlike(step) && ahead-- === 0;
      void relay.silenceAt(isChosen, { all }).then(() => {
        silenced++;
        setTimeout(relay.speak, all ? 1300 : 0);
      });
      for (const write of await lifetime(proxy, database)) acknowledged.push(`${database} ${write}`);
      await until(async () =>
        (await (await rawClient(proxy.port, { database })).run(Q("SELECT 42"))).includes("row 42"),
      );
    }
    const waiting = [...relays];
    const worker = async () => {
      for (let next; (next = waiting.shift());) await tryStep(next);
    };
    await Promise.all(Array.from({ length: 12 }, worker));
    expect(silenced).toBeGreaterThan(chosen.length / 2);
    const rows = (await server.admin("DELETE FROM t RETURNING who")).map(({ who }) => who);
    expect(rows).toEqual(expect.arrayContaining(acknowledged));
    expect(rows.filter((who, at) => who.includes("abandoned") || rows.indexOf(who) < at)).toEqual([]);
    await proxy.admin("PAUSE");
    expect((await proxy.admin("SHOW DATABASES")).filter((row) => row.current_connections > 0)).toEqual([]);
  });

  test("a long statement, a wait for a lock, a slow reader and a slow writer are all left alone", async () => {
    const proxy = await proxyForTest(server, { settings: { server_dead_timeout: 0.5 } });
    const clients = await Promise.all(Array.from({ length: 6 }, () => rawClient(proxy.port)));
    const [holder, waiter, sleeper, reader, copier, batcher] = clients;
    await holder.run(Q("BEGIN; SELECT pg_advisory_xact_lock(1)"));
    const waited = waiter.run(Q("SELECT pg_advisory_xact_lock(1)"));
    reader.socket.pause();
    const read = reader.run(Q("SELECT repeat('x', 100000) FROM generate_series(1, 200)"));
    copier.send(Q("COPY t FROM STDIN"));
    batcher.send(P("", "SELECT 1"), B(""), E());
    expect(await sleeper.run(Q("SELECT pg_sleep(1.5)"))).toContain("SELECT 1");
    reader.socket.resume();
    copier.send(copyDone());
    const ends = [holder.run(Q("END")), waited, read, copier.read(), batcher.run(S)];
    expect((await Promise.all(ends)).map((replies) => replies.at(-1))).toEqual(Array(5).fill("ready I"));
  });

  test("a long statement is left alone when a tunnel refuses new connections, or keeps them waiting", async () => {
    async function sleepThrough(how: "drain" | "holdNew") {
      const { relay, proxy } = await behindRelay({ server_dead_timeout: 2.5 });
      const clients = [await proxy.connect(), await proxy.connect()];
      for (const sql of ["BEGIN", "END"]) await Promise.all(clients.map((client) => client.query(sql)));
      relay[how]();
      return clients[0].value("SELECT 1 FROM pg_sleep(3.5)");
    }
    expect(await Promise.all([sleepThrough("drain"), sleepThrough("holdNew")])).toEqual([1, 1]);
  });

  test("the checks on a long statement log in ever less often (H6)", async () => {
    const { relay, proxy } = await behindRelay({ server_dead_timeout: 0.5 });
    await (await proxy.connect()).query("SELECT pg_sleep(2)");
    const logins = relay.steps.filter(({ text }) => text.includes("fairgate check\0\0"));
    expect(logins.length).toBeGreaterThan(0);
    expect(logins.length).toBeLessThan(7);
  });

  test("query_timeout does not limit the opening of a backend", async () => {
    const proxy = await proxyForTest(server, {
      databases: { appdb: "connect_query='SELECT pg_sleep(1.4)'" },
      settings: { query_timeout: 1, login_wait_timeout: 0 },
    });
    expect(await (await proxy.connect()).value("SELECT 1")).toBe(1);
  });

  test("a dead host that has left the config is probed no more", async () => {
    const { relay, proxy } = await behindRelay({ server_dead_timeout: 1 });
    const client = await proxy.connect();
    await client.query("BEGIN");
    relay.silence();
    proxy.configure({ databases: { appdb: `port=${server.port}` }, settings: { server_dead_timeout: 1 } });
    await proxy.admin("RELOAD");
    await client.lost;
    await untilNoBackend(proxy);
    const attempts = () => relay.steps.filter(({ type }) => type === "connect").length;
    await sleep(300);
    const before = attempts();
    // A dead host that is listed is probed each second.
    await sleep(1200);
    expect(attempts()).toBe(before);
  });

  test("a proxy that was frozen does not take its own silence for the server's", async () => {
    const proxy = await proxyForTest(server, { settings: quick });
    const client = await proxy.connect();
    await client.query("BEGIN");
    proxy.child.kill("SIGSTOP");
    await sleep(1200);
    proxy.child.kill("SIGCONT");
    expect(await client.value("SELECT pg_sleep(0.3), 1")).toBe("");
  });

  test("a lost connection's client is told that the outcome is unknown, and its locks are freed", async () => {
    const { relay, proxy } = await behindRelay(quick);
    const client = await proxy.connect();
    await client.query("BEGIN; SELECT pg_advisory_xact_lock(2)");
    void relay.silenceAt("COMMIT");
    await expect(client.query("COMMIT")).rejects.toMatchObject({
      code: "08006",
      message: expect.stringContaining("Whether the statement took effect is unknown"),
    });
    await server.admin("SELECT pg_advisory_xact_lock(2)");
  });

  test("once one connection is lost, no client's statement is risked on the idle ones", async () => {
    const { relay, proxy } = await behindRelay({ ...quick, default_pool_size: 4 });
    const clients = await Promise.all([1, 2, 3, 4].map(() => proxy.connect()));
    for (const sql of ["BEGIN", "END"]) await Promise.all(clients.map((client) => client.query(sql)));
    relay.silence({ all: false });
    await expect(clients.pop()!.query("SELECT 1")).rejects.toMatchObject({ code: "08006" });
    expect(await Promise.all(clients.map((client) => client.value("SELECT 1")))).toEqual([1, 1, 1]);
  });

  test("a client that is idle in a transaction finds out that its host is dead (M2)", async () => {
    const { relay, proxy } = await behindRelay(quick);
    const client = await proxy.connect();
    await client.query("BEGIN");
    relay.silence();
    expect(await client.lost).toMatchObject({ code: "08006" });
  });

  test("query_timeout frees the slot of a silent backend, also in a replay", async () => {
    const { relay, proxy } = await behindRelay({
      default_pool_size: 1,
      query_timeout: 0.2,
      server_dead_timeout: 3,
    });
    const [first, second] = [
      await proxy.connect(),
      await proxy.connect("appdb", { application_name: "other" }),
    ];
    void relay.silenceAt("SELECT 1");
    await expect(first.query("SELECT 1")).rejects.toThrow("query_timeout");
    expect(await (await proxy.connect()).value("SELECT 2")).toBe(2);
    void relay.silenceAt("'other'");
    expect(await second.value("SHOW application_name")).toBe("other");
  });

  test("KILL ends a silent backend and a silent login, with every time limit off", async () => {
    const { relay, proxy } = await behindRelay({
      server_dead_timeout: 0,
      server_connect_timeout: 0,
      cancel_wait_timeout: 0,
    });
    const clients = [await proxy.connect(), await proxy.connect()];
    relay.silence();
    const failed = clients.map((client) =>
      expect(client.query("SELECT 1")).rejects.toMatchObject({ code: "57P01" }),
    );
    await until(async () => (await proxy.admin("SHOW POOLS"))[0].sv_login === 1);
    await proxy.admin("KILL appdb");
    await Promise.all([...failed, proxy.admin("PAUSE appdb")]);
    relay.speak();
    await proxy.admin("RESUME appdb");
    expect(await (await proxy.connect()).value("SELECT 1")).toBe(1);
  });

  test.each([
    ["resets", 1_000_000],
    ["closes", 100_000],
    ["closes", 1_000_000],
  ])("a queued client that %s its socket behind %i bytes has nothing run", async (how, size) => {
    const proxy = await proxyForTest(server, { settings: { default_pool_size: 1 } });
    const [holder, ...leavers] = await Promise.all([1, 2, 3].map(() => rawClient(proxy.port)));
    const [sql, padding] = ["INSERT INTO t SELECT 'left' WHERE length($1) > 0", "x".repeat(size)];
    await holder.run(Q("BEGIN"));
    leavers[0].send(Q(sql.replace("$1", `'${padding}'`)));
    leavers[1].send(P("", sql), B("", [padding]), E(), S);
    await proxy.untilWaiting(2);
    for (const { socket } of leavers) {
      if (how === "resets") socket.resetAndDestroy();
      else socket.destroy();
    }
    await Promise.all(leavers.map(({ closed }) => closed));
    // A close that lies behind unread bytes shows at the proxy's next sweep.
    await (how === "closes" && size > 2 ** 18 ? sleep(500) : proxy.admin("SHOW POOLS"));
    await holder.run(Q("END"));
    expect(await (await proxy.connect()).value("SELECT count(*)::int FROM t WHERE who = 'left'")).toBe(0);
  });
});
