/** A server that says nothing, and closes nothing. The invariants H are in liveness.ts. */
import { once } from "node:events";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { drizzle } from "drizzle-orm/node-postgres";
import { Kysely, PostgresDialect } from "kysely";
import copy from "pg-copy-streams";
import Cursor from "pg-cursor";
import { describe, expect, onTestFinished, test } from "vitest";
import { open } from "../../../dist/index.js";
import { Pool } from "../../../dist/pg.js";
import { failureOf, opened } from "../../support/databases.js";
import { pgbouncerProgram, startPgBouncer } from "../../support/pgbouncer.js";
import { postgresBin } from "../../support/postgres.js";
import { until } from "../../support/processes.js";
import { type Relay, startRelay } from "../../support/relay.js";
import { urlOf } from "../../support/standby.js";
import { lacks } from "../../support/tools.js";
import { pidOf, sharedServer, skip, warnings } from "./fixture.js";

const insert = "INSERT INTO items VALUES ($1)";
/** Short, for a test that waits for a cut. */
const quick = { deadPeerTimeoutMs: 500, acquireTimeoutMs: 0 };
/** For a test in which nothing may be cut. A check then has over a second for its login. */
const fair = { deadPeerTimeoutMs: 2000, acquireTimeoutMs: 0 };

describe.skipIf(lacks("PostgreSQL", postgresBin))("the pool, when the server says nothing", () => {
  const shared = sharedServer({ settings: { max_connections: 300 } });
  const { pool: newPool, server, ids, backends, untilRunning } = shared;

  async function relayed(to: { port: number } = server()) {
    const relay = await startRelay(to);
    onTestFinished(relay.remove);
    return relay;
  }

  interface Face {
    /** Each stores the id that it is given. */
    calls: ((id: number) => Promise<unknown>)[];
    inUse(): number;
    end(): Promise<void>;
  }

  const faces: Record<string, (url: string) => Promise<Face>> = {
    async "fairgate/pg"(connectionString) {
      const pool = new Pool({ connectionString, max: 1, ...quick });
      const streams = (id: number) =>
        pool.transaction(async (client) => {
          await pipeline(Readable.from([`${id}\n`]), client.query(copy.from("COPY items FROM STDIN")));
          const cursor = client.query(new Cursor("SELECT generate_series(1, 2)"));
          try {
            while ((await cursor.read(2)).length > 0);
          } finally {
            await cursor.close();
          }
          await client.query(copy.to("COPY (SELECT 1) TO STDOUT")).toArray();
        });
      const calls = [(id: number) => pool.query(insert, [id]), streams];
      return { calls, inUse: () => pool.stats().inUse, end: () => pool.end() };
    },
    async "open(url)"(url) {
      const db = await open(url, { max: 1, ...quick });
      const calls = [
        (id: number) => db.run(insert, [id]),
        (id: number) => db.transaction((tx) => tx.run(insert, [id])),
      ];
      return { calls, inUse: () => db.stats().inUse, end: () => db.close() };
    },
  };

  let nextId = 1;
  /** Goes silent at one step of a whole life, from login to close. Gives what each call was told. */
  async function life(face: string, relay: Relay, step?: number, all?: boolean) {
    const told = new Map<number, string>();
    if (step !== undefined) {
      // A host that is silent for good would keep the next call in the queue.
      void relay.silenceAt(step, { all }).then(() => all && sleep(800).then(() => relay.speak()));
    }
    const { calls, inUse, end } = await faces[face]!(relay.url);
    for (const call of calls) {
      const id = nextId++;
      const outcome = await call(id).then(
        () => "stored",
        (error) => error.outcome,
      );
      told.set(id, outcome);
    }
    await until(() => inUse() === 0);
    await end();
    relay.speak({ open: true });
    return told;
  }

  test.each(Object.keys(faces).flatMap((face) => [false, true].map((all) => [face, all] as const)))(
    "%s, silent at each step in turn (the whole host: %s): each call is told the truth, and each slot comes back",
    async (face, all) => {
      warnings();
      const rehearsal = await relayed();
      expect([...(await life(face, rehearsal)).values()]).toEqual(["stored", "stored"]);
      const told = await Promise.all(
        rehearsal.steps.map(async (_, step) => life(face, await relayed(), step, all)),
      );
      await until(async () => (await backends()).length === 0);
      const stored = new Set(await ids());
      const seen = told.flatMap((calls) =>
        [...calls].map(([id, outcome]) => `${outcome}, ${stored.has(id)}`),
      );
      const truths = /^(stored, true|unknown, \w+|(rolled-back|not-started), false)$/;
      expect(seen.filter((each) => !truths.test(each))).toEqual([]);
      expect(seen).toEqual(expect.arrayContaining(["unknown, true", "rolled-back, false"]));
      await server().admin("DELETE FROM items");
    },
  );

  test("an unanswered COMMIT is unknown despite every timeout and a signal, its locks go, and close ends (H3)", async () => {
    const relay = await relayed();
    const db = await opened(relay.url, {
      ...fair,
      statementTimeoutMs: 1000,
      idleInTransactionTimeoutMs: 1000,
    });
    const controller = new AbortController();
    const held = relay.silenceAt("COMMIT");
    const work = failureOf(db.transaction((tx) => tx.run(insert, [1]), { signal: controller.signal }));
    await held;
    controller.abort();
    await db.close();
    expect(await work).toMatchObject({ code: "FAIRGATE_CONNECTION_LOST", outcome: "unknown" });
    await newPool().query(insert, [1]);
  });

  test.each<[string, (pool: Pool) => Promise<unknown>]>([
    [
      "Kysely",
      (pool) => new Kysely({ dialect: new PostgresDialect({ pool }) }).transaction().execute(async () => 1),
    ],
    ["Drizzle", (pool) => drizzle(pool).transaction(async () => 1)],
  ])("an unanswered COMMIT is still unknown after %s has tried to roll it back (K5)", async (_, transact) => {
    const relay = await relayed();
    void relay.silenceAt("commit");
    const error = await failureOf(transact(newPool({ connectionString: relay.url, ...quick })));
    expect(error.outcome ?? error.cause.outcome).toBe("unknown");
  });

  test("a process that was blocked does not take that for the server's silence", async () => {
    const running = newPool(quick).query("SELECT pg_sleep(0.3)");
    await untilRunning("pg_sleep");
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, quick.deadPeerTimeoutMs * 2);
    expect((await running).rowCount).toBe(1);
  });

  test.skipIf(lacks("PgBouncer", pgbouncerProgram))(
    "behind a pooler, where no backend can be found, statementTimeoutMs ends the wait for a COMMIT",
    async () => {
      const bouncer = await startPgBouncer(server(), {});
      onTestFinished(bouncer.remove);
      const relay = await relayed({ port: Number(new URL(bouncer.url).port) });
      const db = await opened(relay.url, { ...quick, statementTimeoutMs: 500 });
      void relay.silenceAt("COMMIT");
      expect(await failureOf(db.transaction((tx) => tx.get("SELECT 1")))).toMatchObject({
        code: "FAIRGATE_CONNECTION_LOST",
        outcome: "unknown",
        message: "The connection to PostgreSQL was lost: COMMIT had no answer in 500 ms",
      });
    },
  );

  test("a dropped connection is found though every session has run SET ROLE", async () => {
    await server().admin("CREATE ROLE tenant; GRANT tenant TO app");
    const relay = await relayed();
    const pool = newPool({ connectionString: relay.url, ...fair, options: "-c role=tenant" });
    await Promise.all([pidOf(pool), pidOf(pool)]);
    void relay.silenceAt("SELECT 7");
    expect((await failureOf(pool.query("SELECT 7"))).message).toContain("its backend was waiting");
    expect((await pool.query("SELECT current_user")).rows).toEqual([{ current_user: "tenant" }]);
  });

  test("close and end come to an end when every host is silent, though their callers have no deadline", async () => {
    const relays = [await relayed(), await relayed()];
    const connectionString = urlOf(relays, "read-write");
    const db = await open(connectionString, { ...quick, max: 1 });
    const pool = new Pool({ connectionString, ...quick });
    for (const relay of relays) relay.silence();
    const calls = [db.run(insert, [1]), db.run(insert, [2]), pool.query(insert, [3])].map(failureOf);
    await Promise.all([db.close(), pool.end()]);
    expect(await Promise.all(calls)).toMatchObject([
      { outcome: "unknown" },
      { code: "FAIRGATE_CLOSED", outcome: "not-started" },
      { message: expect.stringContaining("connecting took over") },
    ]);
  });

  test("a listener learns that its connection has gone silent", async () => {
    const relay = await relayed();
    await using client = await newPool({ connectionString: relay.url, ...quick }).connect({ leakAfterMs: 0 });
    await client.on("notification", () => undefined).query("LISTEN jobs");
    relay.silence();
    expect((await once(client, "error"))[0].code).toBe("FAIRGATE_CONNECTION_LOST");
    expect((await failureOf(client.query(insert, [1]))).outcome).toBe("not-started");
  });

  test("end waits for a borrower that runs nothing, whose session keeps its lock", async () => {
    // The leak's timer makes the pool look at its clock.
    const pool = newPool({ leakAfterMs: 200 });
    const client = await pool.connect();
    await client.query("SELECT pg_advisory_lock(5)");
    const ended = pool.end();
    skip(60_000);
    await once(pool, "leak");
    expect((await client.query("SELECT pg_advisory_unlock(5) AS held")).rows).toEqual([{ held: true }]);
    client.release();
    await ended;
  });
});
