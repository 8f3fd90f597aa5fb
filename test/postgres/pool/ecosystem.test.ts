import { EventEmitter, once } from "node:events";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { drizzle } from "drizzle-orm/node-postgres";
import { integer, pgTable } from "drizzle-orm/pg-core";
import knex from "knex";
import { Kysely, PostgresDialect } from "kysely";
import pg from "pg";
import copy from "pg-copy-streams";
import Cursor from "pg-cursor";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { isOverload, open } from "../../../dist/index.js";
import { failureOf } from "../../support/databases.js";
import { pgbouncerProgram, startPgBouncer } from "../../support/pgbouncer.js";
import { postgresBin } from "../../support/postgres.js";
import { startNode } from "../../support/processes.js";
import { lacks } from "../../support/tools.js";
import { pidOf, relayTo, sharedServer, warnings } from "./fixture.js";

test("everything that pg exports is there, by import and by require, and only Pool differs", async () => {
  const program = startNode(
    `import * as stock from "pg";
     import * as ours from "fairgate/pg";
     import { createRequire } from "node:module";
     const required = createRequire(process.cwd() + "/")("fairgate/pg");
     const differing = (a, b, names) => names.filter((name) => name !== "default" && a[name] !== b[name]);
     console.log(JSON.stringify([
       differing(stock, ours, Object.keys(stock)),
       differing(stock, required, Object.keys(stock)),
       differing(stock.default, ours.default, Object.getOwnPropertyNames(stock.default)),
       new ours.default.Pool() instanceof stock.Pool,
     ]));`,
  );
  expect(JSON.parse(await program.output())).toEqual([["Pool"], ["Pool"], ["Pool"], true]);
});

describe.skipIf(lacks("PostgreSQL", postgresBin))("what is built on pg", () => {
  const { pool: newPool, server, ids } = sharedServer();
  const items = pgTable("items", { id: integer() });

  test("callbacks, events and hooks come as they do from pg.Pool", async () => {
    async function story(make: (config: object) => any) {
      const told: unknown[] = [];
      const pool = make({
        max: 1,
        onConnect: (client) => client.query("SET a.hook = 'on'"),
        verify: (_client, done) => done(),
      });
      for (const event of ["connect", "acquire", "release", "remove"]) pool.on(event, () => told.push(event));
      pool.on("connect", (client) => client.query("SET a.event = 'on'"));
      const sql =
        "SELECT current_setting('a.hook') AS hook, current_setting('a.event') AS event, $1::int AS n";
      await new Promise((resolve) =>
        pool.query(sql, [1], (error, { rows }) => resolve(told.push(error, rows))),
      );
      await new Promise((resolve) => {
        pool.connect((error, client, done) => {
          told.push(error, pool.totalCount, pool.idleCount, pool.waitingCount, done === client.release);
          client.query({ text: "SELECT 1", rowMode: "array" }, (_, { rows }) =>
            resolve(told.push(rows, done())),
          );
        });
        told.push("connect returned");
      });
      told.push((await pool.query({ name: "named", text: "SELECT $1::int AS n", values: [2] })).rows);
      const removed = once(pool, "remove");
      await Promise.all([removed, new Promise((resolve) => pool.end(resolve))]);
      return told;
    }
    expect(await story(newPool)).toEqual(
      await story((config) => new pg.Pool({ connectionString: server().url, ...config })),
    );
  });

  test("a Client that only wraps pg's, and shows no socket, is pooled like any other", async () => {
    class Client extends EventEmitter {
      readonly #inner: any;
      constructor(config) {
        super();
        this.#inner = new pg.Client(config).on("error", (error) => this.emit("error", error));
      }
      connect = (callback) => this.#inner.connect(callback);
      query = (...args) => this.#inner.query(...args);
      end = (callback) => this.#inner.end(callback);
    }
    warnings();
    const pool = newPool({ Client, max: 1 });
    const pid = await pidOf(pool);
    await pool.transaction((client) => client.query("INSERT INTO items VALUES ($1)", [1]));
    const swallowing = pool.transaction((client) => client.query("SELECT 1/0").catch(() => undefined));
    expect((await failureOf(swallowing)).code).toBe("25P02");
    await pool.query("BEGIN; INSERT INTO items VALUES (2)");
    const timed = { text: "SELECT id FROM items", query_timeout: 60_000 };
    expect((await pool.query(timed)).rows).toEqual([{ id: 1 }]);
    expect(await pidOf(pool)).toBe(pid);
    const heard = once(pool, "error");
    await server().admin("SELECT pg_terminate_backend($1)", [pid]);
    await heard;
    expect(await pidOf(pool)).not.toBe(pid);
  });

  test("a Client that fetches a token before it connects is watched like any other", async () => {
    class Client extends pg.Client {
      override async connect(callback?): Promise<any> {
        await new Promise(setImmediate);
        return super.connect(callback);
      }
    }
    const error = await failureOf(newPool({ Client, statementTimeoutMs: 50 }).query("SELECT pg_sleep(60)"));
    expect(error).toMatchObject({ code: "FAIRGATE_STATEMENT_TIMEOUT", outcome: "rolled-back" });
  });

  test("a hook that fails costs one caller its call, and the next gets a new connection", async () => {
    const onConnect = vi.fn().mockRejectedValueOnce(new Error("no schema"));
    const pool = newPool({ max: 1, onConnect });
    const [error] = await Promise.all([failureOf(pidOf(pool)), pidOf(pool)]);
    expect(error.message).toBe("no schema");
  });

  test("a tracer that patches pg.Pool's connect sees every borrow", async () => {
    const connect = vi.spyOn(Object.getPrototypeOf(pg.Pool.prototype), "connect");
    onTestFinished(() => connect.mockRestore());
    const pool = newPool();
    await pool.query("SELECT 1");
    await pool.transaction(() => undefined);
    (await pool.connect()).release();
    expect(connect).toHaveBeenCalledTimes(3);
  });

  test("a cursor and COPY streams work, at their reader's pace and past the statement timeout", async () => {
    const pool = newPool({ max: 1, statementTimeoutMs: 300 });
    const pid = await pidOf(pool);
    await pool.transaction((client) =>
      pipeline(Readable.from(["1\n2\n", "3\n"]), client.query(copy.from("COPY items FROM STDIN"))),
    );
    const copied = pool.transaction((client) => text(client.query(copy.to("COPY items TO STDOUT"))));
    expect(await copied).toBe("1\n2\n3\n");
    {
      await using client = await pool.connect();
      const cursor = client.query(new Cursor("SELECT id FROM items, pg_sleep(0.4) ORDER BY id"));
      expect([await cursor.read(2), await cursor.read(2)]).toEqual([[{ id: 1 }, { id: 2 }], [{ id: 3 }]]);
      await cursor.close();
      expect((await failureOf(client.query(new Cursor("SELECT 1/0")).read(1))).code).toBe("22012");
      const bad = pipeline(Readable.from(["x\n"]), client.query(copy.from("COPY items FROM STDIN")));
      expect((await failureOf(bad)).code).toBe("22P02");
    }
    expect(await pidOf(pool)).toBe(pid);
  });

  test("a client released with a cursor open is closed, and not lent to hang its next borrower", async () => {
    const seen = warnings();
    const pool = newPool({ max: 1, acquireTimeoutMs: 0 });
    const client = await pool.connect();
    const pid = await pidOf(client);
    await client.query(new Cursor("SELECT generate_series(1, 9)")).read(1);
    const stuckBehind = failureOf(client.query("ROLLBACK"));
    client.release();
    expect(await pidOf(pool)).not.toBe(pid);
    await stuckBehind;
    expect(seen).toEqual([{ code: "FAIRGATE_LEFT_OPEN", message: expect.stringContaining("cursor") }]);
  });

  test("Kysely runs transactions and streams, and sets each connection up once", async () => {
    const onCreateConnection = vi.fn();
    const pool = newPool({ max: 1 });
    const db = new Kysely<any>({
      dialect: new PostgresDialect({ pool, cursor: Cursor, onCreateConnection }),
    });
    const insert = (id: number) => (tx) => tx.insertInto("items").values({ id }).execute();
    await Promise.all([1, 2].map((id) => db.transaction().execute(insert(id))));
    expect((await failureOf(db.transaction().execute(insert(1)))).code).toBe("23505");
    const streamed = await Readable.from(db.selectFrom("items").selectAll().stream(1)).toArray();
    expect(streamed).toEqual([{ id: 1 }, { id: 2 }]);
    expect(onCreateConnection).toHaveBeenCalledOnce();
    await db.destroy();
  });

  test("Drizzle keeps a transaction on one client, and isOverload sees through its errors", async () => {
    const pool = newPool({ max: 1, acquireTimeoutMs: 500 });
    const db = drizzle(pool);
    await db.insert(items).values({ id: 1 });
    const nested = db.transaction(async (tx) => {
      await tx.insert(items).values({ id: 2 });
      await db.select().from(items);
    });
    const error = await failureOf(nested);
    expect(isOverload(error)).toBe(true);
    expect(error.cause.message).toMatch(/nested acquire.*\n.*ecosystem.test.ts/);
    expect(await ids()).toEqual([1]);
  });

  test("the client that Drizzle leaks when BEGIN fails is taken back", async () => {
    const relay = await relayTo(server().port);
    const db = drizzle(newPool({ connectionString: relay.url, max: 1 }));
    relay.cutAfter("begin");
    await failureOf(db.transaction(async () => undefined));
    await db.transaction((tx) => tx.insert(items).values({ id: 1 }));
    expect(await ids()).toEqual([1]);
  });

  test("Knex takes it as its connectionPool", async () => {
    const pool = newPool({ max: 2 });
    const db = knex({ client: "pg", connectionPool: pool });
    await Promise.all([1, 2, 3].map((id) => db.transaction((tx) => tx("items").insert({ id }))));
    expect((await failureOf(db("items").insert({ id: 1 }))).code).toBe("23505");
    expect(await db("items").orderBy("id").pluck("id")).toEqual([1, 2, 3]);
    expect(pool.stats()).toMatchObject({ acquired: 5, inUse: 0 });
    await db.destroy();
  });

  test.skipIf(lacks("PgBouncer", pgbouncerProgram))(
    "behind PgBouncer the timeouts hold, and no setting reaches another client",
    async () => {
      const bouncer = await startPgBouncer(server(), { default_pool_size: 1 });
      onTestFinished(bouncer.remove);
      const pool = newPool({ connectionString: bouncer.url, max: 3 });
      await Promise.all(
        [1, 2, 3].map((id) =>
          pool.transaction((client) => client.query("INSERT INTO items VALUES ($1)", [id])),
        ),
      );
      const timedOut = { code: "FAIRGATE_STATEMENT_TIMEOUT", outcome: "rolled-back" };
      const hasty = newPool({ connectionString: bouncer.url, statementTimeoutMs: 200 });
      expect(await failureOf(hasty.query("SELECT pg_sleep(60)"))).toMatchObject(timedOut);
      await using db = await open(bouncer.url);
      expect(await db.migrate([{ name: "m", sql: "INSERT INTO items VALUES (4)" }])).toEqual(["m"]);
      await db.batch([5, 6].map((id) => ({ sql: "INSERT INTO items VALUES ($1)", params: [id] })));
      expect(await failureOf(db.get("SELECT pg_sleep(60)", [], { statementTimeoutMs: 200 }))).toMatchObject(
        timedOut,
      );
      expect(
        (await pool.query("SELECT name FROM pg_settings WHERE source = 'session' AND name ~ 'timeout'")).rows,
      ).toEqual([]);
      expect(await ids()).toEqual([1, 2, 3, 4, 5, 6]);
    },
  );
});
