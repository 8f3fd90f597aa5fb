/** Following the primary, with real servers and streaming replication. */
import dns from "node:dns";
import { rmSync } from "node:fs";
import { inspect } from "node:util";
import { drizzle } from "drizzle-orm/node-postgres";
import { integer, pgTable } from "drizzle-orm/pg-core";
import knex from "knex";
import { Kysely, PostgresDialect } from "kysely";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { Pool } from "../../../dist/pg.js";
import { findConsole, stopProxy } from "../../../dist/postgres/proxy/control/control.js";
import { failureOf, opened } from "../../support/databases.js";
import { postgresBin } from "../../support/postgres.js";
import { until } from "../../support/processes.js";
import { startRelay } from "../../support/relay.js";
import { freePort } from "../../support/servers.js";
import {
  caughtUp,
  demote,
  makeSynchronous,
  type Pair,
  promote,
  setReadOnly,
  startPair,
  urlOf,
} from "../../support/standby.js";
import { lacks } from "../../support/tools.js";

const insert = "INSERT INTO items VALUES ($1)";
const login = { user: "app", password: "app-secret", database: "appdb" };

async function pairWithItems() {
  const pair = await startPair({
    hba: "host all postgres 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust",
  });
  await pair.primary.admin("CREATE TABLE items (id integer); ALTER TABLE items OWNER TO app");
  await caughtUp(pair.standby, pair.primary);
  return pair;
}

async function ownPair() {
  const pair = await pairWithItems();
  onTestFinished(pair.remove);
  return pair;
}

function newPool(config: object) {
  const pool = new Pool(config);
  onTestFinished(() => pool[Symbol.asyncDispose]());
  return pool;
}

async function relayed(...args: Parameters<typeof startRelay>) {
  const relay = await startRelay(...args);
  onTestFinished(relay.remove);
  return relay;
}

/** The server's own port, whatever relay is in front of it. */
async function portOf(pool: Pick<Pool, "query">) {
  return (await pool.query("SELECT inet_server_port() AS port")).rows[0].port;
}

/** The pool's review of its hosts, which comes every 5 s, comes 100 times as often. */
function reviewOften() {
  const original = setInterval;
  const often = (run: () => void, ms: number) => original(run, ms === 5000 ? 50 : ms);
  const spy = vi.spyOn(globalThis, "setInterval").mockImplementation(often as never);
  onTestFinished(() => spy.mockRestore());
}

describe.skipIf(lacks("PostgreSQL", postgresBin))("a list of hosts", () => {
  let pair: Pair;
  beforeAll(async () => void (pair = await pairWithItems()));
  afterAll(() => pair.remove());

  test.each<[string, "primary" | "standby", "primary" | "standby"]>([
    ["", "primary", "primary"],
    ["any", "primary", "standby"],
    ["read-write", "primary", "primary"],
    ["primary", "primary", "primary"],
    ["read-only", "standby", "standby"],
    ["standby", "standby", "standby"],
    ["prefer-standby", "standby", "standby"],
  ])(
    "target_session_attrs=%s gives the %s, and with the list reversed the %s",
    async (target, one, other) => {
      const hosts = [{ port: await freePort() }, pair.primary, pair.standby];
      expect(await portOf(newPool({ connectionString: urlOf(hosts, target) }))).toBe(pair[one].port);
      const db = await opened(urlOf(hosts.toReversed(), target));
      expect(await db.get("SELECT inet_server_port() AS port")).toEqual({ port: pair[other].port });
    },
  );

  test("the list may be in the options, the query string or the environment", async () => {
    const [a, b] = [pair.primary.port, pair.standby.port];
    const wish = { target_session_attrs: "standby" };
    const sockets = `${pair.primary.folder},${pair.standby.folder}`;
    for (const config of [
      { ...login, host: `127.0.0.1:${a}, localhost:${b}`, ...wish },
      { ...login, host: "127.0.0.1,127.0.0.1", port: `${a},${b}`, ...wish },
      { ...login, host: ["127.0.0.1", "127.0.0.1"], port: [a, b], ...wish },
      { connectionString: `postgres://app:a,b@/appdb?host=127.0.0.1,127.0.0.1&port=${a},${b}`, ...wish },
      {
        connectionString: `postgres://postgres@/appdb?host=${sockets}&port=${a},${b}&application_name=a b`,
        ...wish,
      },
    ]) {
      expect((await newPool(config).query("SHOW port")).rows).toEqual([{ port: String(b) }]);
    }
    onTestFinished(() => void vi.unstubAllEnvs());
    vi.stubEnv("PGHOST", "127.0.0.1,127.0.0.1").stubEnv("PGPORT", `${a},${b}`);
    vi.stubEnv("PGTARGETSESSIONATTRS", "standby");
    expect(await portOf(newPool(login))).toBe(b);
  });

  test.each([
    [{ connectionString: "postgres://app:secret@a,b/db?target_session_attrs=master" }, "must be one of"],
    [{ host: "a,b", target_session_attrs: "rw" }, "must be one of"],
    [{ host: "a,b,c", port: "1,2" }, "2 port numbers to 3 hosts"],
    [{ connectionString: "postgres://app:secret@a:1,b:x/db" }, "a port must be"],
    [{ connectionString: "postgres://app:1,secret/x@a/db" }, "%2F"],
    [{ deadPeerTimeoutMs: 10 }, "deadPeerTimeoutMs"],
  ])("%j throws at construction", async (config, words) => {
    const error = await failureOf((async () => newPool(config))());
    expect(error).toMatchObject({ code: "FAIRGATE_CONFIG", message: expect.stringContaining(words) });
    expect(inspect(error)).not.toContain("secret");
  });

  test("when no host suits, the wait ends with each one's reason", async () => {
    const closed = { port: await freePort() };
    const pool = newPool({
      connectionString: urlOf([closed, pair.standby], "read-write"),
      acquireTimeoutMs: 1000,
    });
    expect((await failureOf(pool.connect())).message).toMatch(
      new RegExp(`:${closed.port}: connect ECONNREFUSED.*:${pair.standby.port}: session is read-only`),
    );
  });

  test("a wrong password fails at once, though another host is down", async () => {
    const url = urlOf([{ port: await freePort() }, pair.primary], "primary").replace("app:", "postgres:");
    expect((await failureOf(newPool({ connectionString: url, acquireTimeoutMs: 0 }).connect())).code).toBe(
      "28P01",
    );
  });

  test("a primary that is full keeps its callers, who do not spill to the standby", async () => {
    await pair.primary.admin("CREATE ROLE one LOGIN CONNECTION LIMIT 1");
    await caughtUp(pair.standby, pair.primary);
    const connectionString = urlOf([pair.standby, pair.primary], "").replace("app:", "one:");
    const pool = newPool({ connectionString, acquireTimeoutMs: 1000 });
    await using held = await pool.connect();
    expect(await portOf(held)).toBe(pair.primary.port);
    expect((await failureOf(portOf(pool))).cause.code).toBe("53300");
  });

  test.each(["read-write", "any"])(
    "with %s, a silent first host does not use up the caller's wait",
    async (target) => {
      const silent = await relayed(pair.standby);
      silent.silence();
      const pool = newPool({ connectionString: urlOf([silent, pair.primary], target) });
      await using first = await pool.connect();
      expect(await portOf(first)).toBe(pair.primary.port);
      expect(await portOf(pool)).toBe(pair.primary.port);
      expect(silent.steps.filter(({ type }) => type === "connect")).toHaveLength(1);
    },
  );

  test("prefer-standby makes do with the primary, and returns to the standby", async () => {
    reviewOften();
    const standby = await relayed({ port: await freePort() });
    const pool = newPool({ connectionString: urlOf([pair.primary, standby], "prefer-standby") });
    expect(await portOf(pool)).toBe(pair.primary.port);
    standby.pointAt(pair.standby);
    await until(async () => (await portOf(pool)) === pair.standby.port);
  });

  test("when a name moves, its connections follow, a borrowed one when it comes back", async () => {
    reviewOften();
    const { port } = await relayed(pair.primary);
    await relayed(pair.standby, { host: "127.0.0.2", port });
    let address = "127.0.0.1";
    const { lookup } = dns;
    const moving = (name: string, ...rest: [never]) => lookup(name === "db.test" ? address : name, ...rest);
    const spy = vi.spyOn(dns, "lookup").mockImplementation(moving as never);
    onTestFinished(() => spy.mockRestore());
    const pool = newPool({ ...login, host: "db.test", port });
    const [borrowed] = await Promise.all([pool.connect(), portOf(pool)]);
    address = "127.0.0.2";
    await until(async () => (await portOf(pool)) === pair.standby.port);
    expect(await portOf(borrowed)).toBe(pair.primary.port);
    borrowed.release();
    expect(await portOf(pool)).toBe(pair.standby.port);
  });
});

describe.skipIf(lacks("PostgreSQL", postgresBin))("a failover", () => {
  const items = pgTable("items", { id: integer() });

  /** Each has a pool of 2 of its own. */
  async function writersFor(url: string) {
    const options = { max: 2, acquireTimeoutMs: 0, deadPeerTimeoutMs: 2000 };
    const pool = () => newPool({ connectionString: url, ...options });
    const [plain, db] = [pool(), await opened(url, options)];
    const kysely = new Kysely<any>({ dialect: new PostgresDialect({ pool: pool() }) });
    const viaKnex = knex({ client: "pg", connectionPool: pool(), log: { warn: () => undefined } });
    const viaDrizzle = drizzle(pool());
    return Object.entries<(id: number) => Promise<unknown>>({
      query: (id) => plain.query(insert, [id]),
      transaction: (id) => plain.transaction((client) => client.query(insert, [id])),
      run: (id) => db.run(insert, [id]),
      "db.transaction": (id) => db.transaction((tx) => tx.run(insert, [id])),
      Kysely: (id) => kysely.transaction().execute((tx) => tx.insertInto("items").values({ id }).execute()),
      Knex: (id) => viaKnex.transaction((tx) => tx("items").insert({ id })),
      Drizzle: (id) => viaDrizzle.transaction((tx) => tx.insert(items).values({ id })),
    });
  }

  test.each([
    ["killed", "read-write"],
    ["silent", ""],
  ])(
    "the primary is %s: writes go on, only those in flight fail, and each is told the truth",
    async (how, target) => {
      const { primary, standby } = await ownPair();
      await makeSynchronous(primary);
      const relay = await relayed(primary);
      const writers = await writersFor(urlOf([relay, standby], target));
      const calls: { name: string; id: number; outcome: string }[] = [];
      let [nextId, running] = [0, true];
      const callers = writers.flatMap(([name, write]) =>
        Array.from({ length: 4 }, async () => {
          while (running) {
            const id = nextId++;
            const outcome = await write(id).then(
              () => "stored",
              (error) => error.outcome ?? error.cause?.outcome ?? error.message,
            );
            calls.push({ name, id, outcome });
          }
        }),
      );
      const allWrite = (from: number) =>
        until(() =>
          writers.every(([name]) =>
            calls.some((c) => c.name === name && c.id >= from && c.outcome === "stored"),
          ),
        );
      await allWrite(100);
      if (how === "killed") await primary.kill();
      else relay.silence();
      await promote(standby);
      await allWrite(nextId);
      running = false;
      await Promise.all(callers);

      const rows = await standby.admin("SELECT id, count(*)::int FROM items GROUP BY id");
      const times = new Map(rows.map(({ id, count }) => [id, count]));
      const truths = /^(stored 1|unknown [01]|(rolled-back|not-started) 0)$/;
      expect(calls.filter(({ id, outcome }) => !truths.test(`${outcome} ${times.get(id) ?? 0}`))).toEqual([]);
      expect(calls.filter(({ outcome }) => outcome !== "stored").length).toBeLessThanOrEqual(5 * 2);
    },
  );

  test("a shared pool follows the primary too, and keeps its queued callers", async () => {
    const { primary, standby } = await ownPair();
    const connectionString = urlOf([standby, primary], "read-write");
    const pool = newPool({ connectionString, shared: true, acquireTimeoutMs: 0 });
    onTestFinished(async () => {
      await pool.end();
      const found = await findConsole(connectionString);
      await stopProxy(connectionString);
      rmSync(found!.host, { recursive: true, force: true });
    });
    expect(await portOf(pool)).toBe(primary.port);
    await primary.stop();
    const queued = pool.query(insert, [1]);
    await promote(standby);
    await queued;
    expect(await standby.admin("SELECT id FROM items")).toEqual([{ id: 1 }]);
  });

  test("a switchover: writers leave the demoted server and stay away, and readers leave the promoted one", async () => {
    const { primary, standby, url } = await ownPair();
    const writer = newPool({ connectionString: url("read-write"), acquireTimeoutMs: 0 });
    const reader = newPool({ connectionString: url("standby"), acquireTimeoutMs: 0 });
    expect([await portOf(writer), await portOf(reader)]).toEqual([primary.port, standby.port]);
    await setReadOnly(primary, true);
    // The server says so with its next answer, so no write has to fail.
    await until(async () => writer.totalCount === 0 || !(await portOf(writer)));
    const queued = writer.query(insert, [1]);
    await promote(standby);
    await queued;
    await setReadOnly(primary, false);
    expect(await Promise.all([1, 2, 3].map(() => portOf(writer)))).toEqual([1, 2, 3].map(() => standby.port));
    await demote(primary, standby);
    await until(async () => (await portOf(reader)) === primary.port);
  });

  test("one address that moves to the promoted standby frees the statements that were sent to the old primary", async () => {
    const { primary, standby } = await ownPair();
    const address = await relayed(primary);
    const pool = newPool({
      connectionString: address.url,
      max: 1,
      acquireTimeoutMs: 0,
      deadPeerTimeoutMs: 1000,
    });
    await portOf(pool);
    await promote(standby);
    address.silence({ all: false });
    address.pointAt(standby);
    const [error, port] = await Promise.all([failureOf(pool.query(insert, [1])), portOf(pool)]);
    expect([error.outcome, port]).toEqual(["unknown", standby.port]);
  });
});
