import { once } from "node:events";
import { inspect } from "node:util";
import { describe, expect, test } from "vitest";
import { isOverload, Pool } from "../../../dist/pg.js";
import { failureOf } from "../../support/databases.js";
import { postgresBin } from "../../support/postgres.js";
import { until } from "../../support/processes.js";
import { lacks } from "../../support/tools.js";
import { pidOf, sharedServer, warnings } from "./fixture.js";

describe.skipIf(lacks("PostgreSQL", postgresBin))("the pool", () => {
  const { pool: newPool, server, ids, backends, untilRunning } = sharedServer();

  test("waiters are served in the order of their arrival (L2)", async () => {
    const pool = newPool({ max: 1 });
    const order: number[] = [];
    await Promise.all(
      Array.from({ length: 30 }, async (_, index) => {
        if (index % 2) await pool.query("SELECT 1");
        else await pool.transaction((client) => client.query("SELECT 1"));
        order.push(index);
      }),
    );
    expect(order).toEqual([...order.keys()]);
    expect(pool.stats()).toMatchObject({
      limit: 1,
      inUse: 0,
      idle: 1,
      waiting: 0,
      acquired: 30,
      timeouts: 0,
    });
  });

  test("a wait times out, and says who holds each connection, with no secret", async () => {
    const pool = newPool({ max: 2, acquireTimeoutMs: "300" });
    await until(() => Promise.all([pidOf(pool), pidOf(pool)]).catch(() => false));
    await using reports = await (async function monthlyReport() {
      return pool.connect();
    })();
    await using orders = await pool.connect();
    await reports.query("SELECT $1::text, 'literal-secret'", ["bound-secret"]);
    await orders.query("BEGIN");
    const error = await failureOf(pool.query("SELECT 1"));
    await orders.query("COMMIT");
    expect(error).toMatchObject({ code: "FAIRGATE_ACQUIRE_TIMEOUT", outcome: "not-started" });
    expect(isOverload(error)).toBe(true);
    const [first, ...holders] = error.message.split("\n");
    expect(first).toMatch(/^Waited .* 2 of 2 in use in pid \d+, 1 waiting\. No holder .* missing release/);
    expect(first).toContain("timeout exceeded when trying to connect");
    expect(holders).toEqual([
      expect.stringMatching(/held for \d.*monthlyReport .*borrowing.test.ts:\d+.*SELECT \$1::text, '…'$/),
      expect.stringMatching(/held for \d.*idle in a transaction, last ran: BEGIN$/),
    ]);
    expect(inspect(error, { depth: null })).not.toContain("secret");
    expect(pool.stats().waitMs.max).toBeGreaterThanOrEqual(299);
  });

  test("when every holder asks for a second connection, the error says nested acquire", async () => {
    const pool = newPool({ max: 2, connectionTimeoutMillis: 500 });
    const held = await Promise.all([pool.connect(), pool.connect()]);
    await Promise.all(held.map(pidOf));
    const errors = await Promise.all(held.map(() => failureOf(pool.query("SELECT 1"))));
    for (const client of held) client.release();
    expect(errors[0].message).toContain("nested acquire");
  });

  test("past maxWaiting a caller is refused at once, but not while there is room for it", async () => {
    const pool = newPool({ max: 3, maxWaiting: 2 });
    const results = await Promise.allSettled(Array.from({ length: 7 }, () => pool.query("SELECT 1")));
    expect(results.map((result: any) => result.reason?.code)).toEqual([
      ...new Array(5).fill(undefined),
      ...new Array(2).fill("FAIRGATE_QUEUE_FULL"),
    ]);
  });

  test("a client released inside a transaction is rolled back first, with one warning that names the place", async () => {
    const seen = warnings();
    const pool = newPool({ max: 1 });
    const pid = await pidOf(pool);
    async function forgetsToCommit(sql: string) {
      await using client = await pool.connect();
      await client.query("BEGIN");
      await client.query(sql).catch(() => undefined);
    }
    for (const sql of ["INSERT INTO items VALUES (1)", "SELECT 1/0"]) {
      await forgetsToCommit(sql);
      expect((await pool.query("SELECT * FROM items")).rows).toEqual([]);
    }
    expect(await pidOf(pool)).toBe(pid);
    expect(seen).toEqual([
      { code: "FAIRGATE_LEFT_OPEN", message: expect.stringContaining("forgetsToCommit") },
    ]);
  });

  test("a client released with a statement running is lent only when that has finished (N1)", async () => {
    warnings();
    const pool = newPool({ max: 1 });
    const client = await pool.connect();
    const running = client.query("INSERT INTO items VALUES (1); COMMIT; BEGIN; INSERT INTO items VALUES (2)");
    client.release();
    expect((await pool.query("SELECT id FROM items")).rows).toEqual([{ id: 1 }]);
    await running;
  });

  test("an SQL error, or a value that cannot be bound, costs no reconnect", async () => {
    const pool = newPool();
    const pid = await pidOf(pool);
    await pool.query("INSERT INTO items VALUES (1)");
    async function insertAgain() {
      await pool.query("INSERT INTO items VALUES ($1)", [1]);
    }
    for (let round = 0; round < 20; round++) {
      expect(await failureOf(insertAgain())).toMatchObject({
        code: "23505",
        stack: expect.stringContaining("insertAgain"),
      });
    }
    expect(await failureOf(pool.query("SELECT $1", [{ big: 1n }]))).toBeInstanceOf(TypeError);
    expect(await failureOf(pool.query(null as any))).toBeInstanceOf(TypeError);
    expect((await failureOf(pool.query("SELECT $1", "x" as any))).message).toContain("array");
    expect(await pidOf(pool)).toBe(pid);
    expect(pool.totalCount).toBe(1);
  });

  test.each([
    ["a new column", "ALTER TABLE shapes ADD COLUMN b integer", "0A000", 1],
    ["a wider column", "ALTER TABLE shapes ALTER id TYPE bigint", "22003", 2 ** 40],
    ["a column of another type", "ALTER TABLE shapes ALTER id TYPE text", "42883", 1],
    ["DEALLOCATE", "DEALLOCATE ALL", "26000", 1],
  ])("after %s, a named statement fails once, as with pg.Pool", async (_, change, code, id) => {
    const pool = newPool();
    await pool.query("DROP TABLE IF EXISTS shapes; CREATE TABLE shapes (id integer)");
    const named = (value: number) =>
      pool.query({ name: "shape", text: "SELECT * FROM shapes WHERE id = $1", values: [value] });
    await named(1);
    await pool.query(change);
    expect((await failureOf(named(id))).code).toBe(code);
    await named(id);
  });

  test("a borrowed client whose named statement has gone stale is not lent again", async () => {
    const pool = newPool();
    const named = { name: "all", text: "SELECT * FROM widened" };
    {
      await using client = await pool.connect();
      await client.query("CREATE TABLE widened (a integer)");
      await client.query(named);
      await client.query("ALTER TABLE widened ADD COLUMN b integer");
      expect((await failureOf(client.query(named))).code).toBe("0A000");
      await client.query("SELECT 1");
    }
    expect((await pool.query(named)).fields).toHaveLength(2);
  });

  test("a named statement works after a value that could not be bound, and a duplicate key costs it nothing", async () => {
    const pool = newPool();
    const named = (value: unknown) =>
      pool.query({ name: "add", text: "INSERT INTO items VALUES ($1)", values: [value] });
    await named(1);
    expect(await failureOf(named({ big: 1n }))).toBeInstanceOf(TypeError);
    await named(2);
    const pid = await pidOf(pool);
    expect((await failureOf(named(2))).code).toBe("23505");
    expect(await pidOf(pool)).toBe(pid);
  });

  test("a second release frees no lease that it can tell from its own (N2)", async () => {
    const pool = newPool({ max: 1 });
    const first = await pool.connect();
    const { release, [Symbol.asyncDispose]: dispose } = first;
    const next = pool.connect();
    first.release();
    expect(() => first.release()).toThrow("already been released");
    const second = await next;
    expect(second).toBe(first);
    expect(() => release()).toThrow("already been released");
    await dispose();
    expect(pool.stats().inUse).toBe(1);
    second.release();

    const acquired = once(pool, "acquire");
    const query = pool.query("SELECT 1");
    await acquired;
    expect(() => second.release()).toThrow("already been released");
    await query;
  });

  test("a client held too long is reported once, with its stack and last query, and stays its borrower's", async () => {
    const pool = newPool({ leakAfterMs: 200 });
    const leaks: any[] = [];
    pool.on("leak", (leak) => leaks.push(leak));
    await using listener = await pool.connect({ leakAfterMs: 0 });
    await listener.query("LISTEN jobs");
    async function exportOrders() {
      const client = await pool.connect();
      await client.query("SELECT $1::text, $$dollar-secret$$", ["bound-secret"]);
      return client;
    }
    await using leaked = await exportOrders();
    await until(() => leaks.length);
    await leaked.query("SELECT pg_sleep(0.25)");
    expect(leaks).toEqual([
      {
        heldMs: expect.toSatisfy((ms) => ms >= 200),
        stack: expect.stringMatching(/^ +at .*exportOrders/),
        lastQuery: "SELECT $1::text, '…'",
      },
    ]);
  });

  test("a leak that nobody listens for is a warning", async () => {
    const seen = warnings();
    await using client = await newPool({ leakAfterMs: 10 }).connect();
    await until(() => seen.length);
    expect(seen[0]).toMatchObject({
      code: "FAIRGATE_LEAK",
      message: expect.stringContaining("borrowing.test"),
    });
    expect(await pidOf(client)).toBeTypeOf("number");
  });

  test("an idle transaction is rolled back, its connection is taken back, and the borrower learns why", async () => {
    const pool = newPool({ max: 1, idleInTransactionTimeoutMs: 100 });
    const client = await pool.connect();
    await client.query("BEGIN; INSERT INTO items VALUES (1); SELECT pg_sleep(0.2)");
    await pool.query("INSERT INTO items VALUES (1)");
    expect(await failureOf(client.query("COMMIT"))).toMatchObject({
      code: "FAIRGATE_IDLE_IN_TRANSACTION",
      outcome: "rolled-back",
    });
    client.release();
    expect(pool.stats()).toMatchObject({ inUse: 0, idle: 1 });
  });

  test.each<[string, object, object]>([
    ["statementTimeoutMs", { statementTimeoutMs: 200 }, {}],
    ["the pool's query_timeout", { query_timeout: 200 }, {}],
    ["a query's own query_timeout", {}, { query_timeout: 200 }],
  ])("%s cancels on the server, and the connection is used again", async (_, config, own) => {
    const pool = newPool({ max: 1, ...config });
    const pid = await pidOf(pool);
    const text = "INSERT INTO items SELECT 1 FROM pg_sleep(60)";
    expect(await failureOf(pool.query({ text, ...own }))).toMatchObject({
      code: "FAIRGATE_STATEMENT_TIMEOUT",
      outcome: "rolled-back",
      message: expect.stringContaining("Query read timeout"),
    });
    expect(await pidOf(pool)).toBe(pid);
    expect(await ids()).toEqual([]);
  });

  test("a cancel that comes too late never hits the next statement (K1)", async () => {
    await using client = await newPool().connect();
    for (let round = 0; round < 40; round++) {
      const racing = { text: `SELECT pg_sleep(${(round % 8) / 2000})`, query_timeout: 1 };
      await client.query(racing).catch((error) => expect(error.code).toBe("FAIRGATE_STATEMENT_TIMEOUT"));
      await client.query("SELECT pg_sleep(0.01)");
    }
  });

  test("transaction commits what returns, and rolls back what throws", async () => {
    const pool = newPool({ max: 1 });
    const thrown = new Error("mine");
    expect(
      await pool.transaction(async (client) => (await client.query("INSERT INTO items VALUES (1)")).rowCount),
    ).toBe(1);
    const failing = pool.transaction(async (client) => {
      await client.query("INSERT INTO items VALUES (2)");
      throw thrown;
    });
    expect(await failureOf(failing)).toBe(thrown);
    const releasing = pool.transaction((client: any) => client.release());
    expect((await failureOf(releasing)).message).toContain("releases its client itself");
    expect(await failureOf(pool.transaction("BEGIN" as any))).toBeInstanceOf(TypeError);
    expect(await ids()).toEqual([1]);
  });

  test.each(["awaited", "not awaited"])("transaction rejects after a swallowed failure, %s", async (how) => {
    const work = newPool().transaction(async (client) => {
      await client.query("INSERT INTO items VALUES (1)");
      const swallowed = client.query("INSERT INTO items VALUES (1)").catch(() => undefined);
      if (how === "awaited") await swallowed;
    });
    expect(await failureOf(work)).toMatchObject({
      code: "25P02",
      outcome: "rolled-back",
      cause: { code: "23505" },
    });
    expect(await ids()).toEqual([]);
  });

  test("the report of a swallowed failure quotes no bound value", async () => {
    const work = newPool().transaction((client) =>
      client.query("INSERT INTO items VALUES ($1)", ["bound-secret"]).catch(() => undefined),
    );
    const { message } = await failureOf(work);
    expect(message).toContain("22P02");
    expect(message).not.toContain("secret");
  });

  test("work that outlives its transaction is refused, and not stored outside it", async () => {
    let straggler;
    const work = newPool().transaction((client) => {
      straggler = (async () => {
        for (const id of [1, 2]) await client.query("INSERT INTO items VALUES ($1)", [id]);
      })().catch((error) => error);
      return Promise.all([straggler, Promise.reject(new Error("mine"))]);
    });
    expect(await failureOf(work)).toMatchObject({ message: "mine", outcome: "rolled-back" });
    expect(await straggler).toMatchObject({ code: "FAIRGATE_CLOSED" });
    expect(await ids()).toEqual([]);
  });

  test.each([
    ["ROLLBACK", "returns", []],
    ["COMMIT", "throws", [1]],
  ])("a transaction whose function runs %s and %s promises nothing", async (end, how, stored) => {
    const work = newPool().transaction(async (client) => {
      for (const sql of ["INSERT INTO items VALUES (1)", end, "BEGIN"]) await client.query(sql);
      if (how === "throws") throw new Error("mine");
    });
    expect(await failureOf(work)).toMatchObject({ code: "FAIRGATE_UNSUPPORTED", outcome: "unknown" });
    expect(await ids()).toEqual(stored);
  });

  test("a statement from a connect listener costs no second connection (L4)", async () => {
    const pool = newPool();
    pool.on("connect", (client) => void client.query("SELECT pg_sleep(0.05)"));
    await pool.query("SELECT 1");
    expect(pool.totalCount).toBe(1);
  });

  test("end refuses the waiters, lets work in flight finish, and leaves no backend", async () => {
    const pool = newPool({ max: 1 });
    const client = await pool.connect();
    const waiter = failureOf(pool.query("SELECT 1"));
    const ended = pool.end();
    expect((await waiter).code).toBe("FAIRGATE_CLOSED");
    expect((await failureOf(pool.connect())).code).toBe("FAIRGATE_CLOSED");
    await client.query("INSERT INTO items VALUES (1)");
    expect(pool).toMatchObject({ ending: true, ended: false });
    client.release();
    await ended;
    expect(pool).toMatchObject({ ended: true, totalCount: 0 });
    expect(await backends()).toEqual([]);
    expect((await failureOf(pool.end())).message).toContain("more than once");
  });

  test("a query whose connection is still opening outlives end, as with pg", async () => {
    const pool = newPool();
    await Promise.all([pool.query("INSERT INTO items VALUES (1)"), pool.end()]);
    expect(await ids()).toEqual([1]);
  });

  test("the server never sees more than max, however connections are replaced (L1)", async () => {
    await server().admin("CREATE ROLE three LOGIN CONNECTION LIMIT 3");
    const pool = newPool({
      connectionString: server().url.replace("app:", "three:"),
      max: 3,
      maxUses: 2,
      acquireTimeoutMs: 0,
    });
    await Promise.all(
      Array.from({ length: 60 }, async (_, index) => {
        const client = await pool.connect();
        // Dropping a temporary table makes a backend slow to exit.
        await client.query("CREATE TEMP TABLE IF NOT EXISTS scratch (a text)");
        if (index % 5 === 0) client.query("SELECT pg_sleep(60)").catch(() => undefined);
        client.release(index % 5 === 0);
      }),
    );
    expect(server().log()).not.toContain('too many connections for role "three"');
  });

  test("discarding a client stops its statement on the server", async () => {
    const pool = newPool();
    const client = await pool.connect();
    const running = failureOf(client.query("SELECT pg_sleep(60)"));
    await untilRunning("pg_sleep");
    client.release(true);
    await Promise.all([running, once(pool, "remove")]);
    expect(await backends()).toEqual([]);
  });

  test("an old connection is replaced when it is free, and never under its borrower", async () => {
    const pool = newPool({ max: 1, maxLifetimeMs: 50 });
    const client = await pool.connect();
    await client.query("SELECT pg_sleep(0.1)");
    const pid = await pidOf(client);
    expect(pool.expiredCount).toBe(1);
    client.release();
    expect(await pidOf(pool)).not.toBe(pid);
    await until(() => pool.totalCount === 0);
  });

  test("idle connections close, down to min", async () => {
    const pool = newPool({ min: 1, idleTimeoutMillis: 20 });
    const clients = await Promise.all([pool.connect(), pool.connect(), pool.connect()]);
    for (const client of clients) client.release();
    await until(async () => (await backends()).length === 1);
    expect(pool).toMatchObject({ totalCount: 1, idleCount: 1 });
  });
});

describe("options", () => {
  test.each<[string, unknown]>([
    ["max", -1],
    ["max", 0],
    ["max", "ten"],
    ["min", -1],
    ["acquireTimeoutMs", NaN],
    ["connectionTimeoutMillis", NaN],
    ["statementTimeoutMs", ""],
    ["query_timeout", "soon"],
    ["idleInTransactionTimeoutMs", Infinity],
    ["idleTimeoutMillis", -5],
    ["maxLifetimeMs", {}],
    ["maxWaiting", 0],
    ["leakAfterMs", true],
    ["port", 70_000],
    ["connectionString", "postgres://app:secret@host:port/db"],
    ["connectionString", "host=db user=app password=secret"],
    ["connectionString", '"postgres://app:secret@host/db"'],
    ["connectionString", "app:secret@host/db"],
  ])("%s: %s throws at construction, by name", (name, value) => {
    const error = (() => {
      try {
        return new Pool({ [name]: value });
      } catch (thrown) {
        return thrown;
      }
    })();
    expect(error).toMatchObject({ code: "FAIRGATE_CONFIG", message: expect.stringContaining(name) });
    expect(inspect(error)).not.toContain("secret");
  });

  test("numbers may be strings, and a URL in place of the options is refused", async () => {
    await using pool = new Pool({ max: "4", maxWaiting: "9", leakAfterMs: "0", port: "5432" } as any);
    expect([pool.stats().limit, pool.options.max]).toEqual([4, 4]);
    expect(() => new Pool("postgres://app:secret@host/db" as any)).toThrow(/^Pool takes an object[^@]*$/);
  });

  test("many open pools for one database warn once, with the stack", async () => {
    const seen = warnings();
    const handleRequest = () => new Pool({ database: "per-request" });
    for (let count = 0; count < 30; count++) await handleRequest().end();
    expect(seen).toEqual([]);
    await Promise.all(Array.from({ length: 30 }, handleRequest).map((pool) => pool.end()));
    expect(seen).toEqual([
      { code: "FAIRGATE_MANY_POOLS", message: expect.stringContaining("handleRequest") },
    ]);
  });
});
