import { getEventListeners } from "node:events";
import { expect, test } from "vitest";
import { isOverload } from "../../dist/index.js";
import { failureOf, hold } from "../support/databases.js";
import { insert, onEveryBackend } from "./backends.js";

onEveryBackend(({ handle, names }) => {
  test("every kind of call gives up at its acquire timeout, names the holder, and never runs", async () => {
    const db = await handle();
    const release = await hold(db);
    const options = { acquireTimeoutMs: 30 };
    const sql = "INSERT INTO jobs VALUES (1, 'late')";
    const calls = [
      db.run(sql, [], options),
      db.batch([{ sql }], options),
      db.exec(sql, options),
      db.migrate([{ name: "m", sql }], options),
      db.transaction((tx) => tx.run(sql), options),
    ];
    const patient = db.run(insert, [2, "patient"], { acquireTimeoutMs: 0 });
    for (const error of await Promise.all(calls.map(failureOf))) {
      expect(error).toMatchObject({ code: "FAIRGATE_ACQUIRE_TIMEOUT", outcome: "not-started" });
      expect(error.message).toMatch(/^Waited .* waiting.*acquireTimeoutMs/);
      expect(error.message).toContain(String(process.pid));
      expect(isOverload(new Error("wrapped", { cause: error }))).toBe(true);
    }
    await release();
    await patient;
    expect(await names()).toEqual(["patient"]);
    expect(db.stats()).toMatchObject({ timeouts: 5, acquired: 2 });
    expect(db.stats().waitMs.max).toBeGreaterThanOrEqual(29);
  });

  test("an idle transaction is rolled back, others go on, and it cannot commit", async () => {
    const db = await handle();
    const other = await handle();
    let wake;
    const woken = new Promise((resolve) => (wake = resolve));
    let begun;
    const next = new Promise((resolve) => (begun = resolve)).then(() => other.run(insert, [1, "next"]));
    const idler = db.transaction(
      async (tx) => {
        // On a loaded machine even this may come too late, which changes nothing.
        await tx.run(insert, [1, "idle"]).catch(() => undefined);
        begun();
        await woken;
        await tx.run(insert, [2, "late"]).catch(() => undefined);
      },
      { idleInTransactionTimeoutMs: 100 },
    );
    const failure = failureOf(idler);
    await next.then(wake);
    expect(await failure).toMatchObject({
      code: "FAIRGATE_IDLE_IN_TRANSACTION",
      outcome: "rolled-back",
    });
    expect(await names()).toEqual(["next"]);
  });

  test("past maxWaiting a call is refused at once, and those that wait still run", async () => {
    const db = await handle({ maxWaiting: 2 });
    const release = await hold(db);
    const waiting = [db.run(insert, [1, "a"]), db.run(insert, [2, "b"])];
    for (const error of await Promise.all(
      [db.run(insert, [3, "c"]), db.transaction(() => 1)].map(failureOf),
    )) {
      expect(error).toMatchObject({ code: "FAIRGATE_QUEUE_FULL", outcome: "not-started" });
      expect(isOverload(error)).toBe(true);
    }
    await release();
    await Promise.all(waiting);
    await db.run(insert, [4, "d"]);
    expect(await names()).toEqual(["a", "b", "d"]);
  });

  test.each(["before the call", "while it waits"])(
    "a signal that fires %s stops it, with the reason as cause",
    async (when) => {
      const db = await handle();
      const release = await hold(db);
      const controller = new AbortController();
      const { signal } = controller;
      const reason = new Error("hung up");
      if (when === "before the call") controller.abort(reason);
      const sql = "INSERT INTO jobs VALUES (1, 'a')";
      const calls = [
        db.run(sql, [], { signal }),
        db.exec(sql, { signal }),
        db.transaction((tx) => tx.run(sql), { signal }),
      ].map(failureOf);
      await new Promise(setImmediate);
      controller.abort(reason);
      for (const error of await Promise.all(calls)) {
        expect(error).toMatchObject({ code: "FAIRGATE_ABORTED", outcome: "not-started", cause: reason });
      }
      expect((await failureOf(db.get("SELECT 1", [], { signal }))).code).toBe("FAIRGATE_ABORTED");
      await release();
      expect(await names()).toEqual([]);
    },
  );

  test("a signal rolls an open transaction back without waiting for its function", async () => {
    const db = await handle();
    const controller = new AbortController();
    let kept;
    const work = db.transaction(
      async (tx) => {
        kept = tx;
        await tx.run(insert, [1, "a"]);
        controller.abort();
        await new Promise(() => undefined);
      },
      { signal: controller.signal },
    );
    expect(await failureOf(work)).toMatchObject({ code: "FAIRGATE_ABORTED", outcome: "rolled-back" });
    expect((await failureOf(kept.run(insert, [2, "late"]))).code).toBe("FAIRGATE_ABORTED");
    await db.run(insert, [3, "c"]);
    expect(await names()).toEqual(["c"]);
  });

  test("whenever a signal fires, the answer says truly whether the write is stored", async () => {
    const db = await handle();
    const stored: string[] = [];
    for (let id = 0; id < 120; id++) {
      const controller = new AbortController();
      const options = { signal: controller.signal };
      const write = (on, callOptions?) => on.run(insert, [id, `n${id}`], callOptions);
      const call = [
        () => write(db, options),
        () => db.transaction((tx) => write(tx), options),
        () => db.transaction((tx) => write(tx, options)),
      ][id % 3]!().then(
        () => stored.push(`n${id}`),
        (error) => expect([error.code, error.outcome === "unknown"]).toEqual(["FAIRGATE_ABORTED", false]),
      );
      for (let turn = 0; turn < (id / 12) ** 3; turn++) await new Promise(setImmediate);
      controller.abort();
      await call;
    }
    expect(await names()).toEqual(stored);
  });

  test("calls that share a signal do not pile listeners on it", async () => {
    const db = await handle();
    const { signal } = new AbortController();
    await Promise.all(Array.from({ length: 50 }, (_, id) => db.run(insert, [id, `n${id}`], { signal })));
    expect(getEventListeners(signal, "abort").length).toBeLessThanOrEqual(1);
  });

  test("stats is synchronous, has one shape, and follows this handle's calls", async () => {
    const db = await handle();
    const times = { waitMs: { p50: 0, p99: 0, max: 0 }, holdMs: { mean: 0, p99: 0 } };
    expect(db.stats()).toEqual({
      limit: 1,
      inUse: 0,
      idle: 1,
      waiting: 0,
      ...times,
      acquired: 0,
      timeouts: 0,
    });
    const release = await hold(db);
    const write = db.run(insert, [1, "a"]);
    expect(db.stats()).toMatchObject({ inUse: 1, idle: 0, waiting: 1 });
    await release();
    await write;
    expect(db.stats()).toMatchObject({ inUse: 0, idle: 1, waiting: 0, acquired: 2 });
    expect(db.stats().holdMs.mean).toBeGreaterThan(0);
  });

  test("close lets the calls already made finish, refuses new ones, and may be repeated", async () => {
    const db = await handle();
    const release = await hold(db);
    const made = [db.run(insert, [1, "a"]), db.transaction((tx) => tx.run(insert, [2, "b"]))];
    const closed = db.close();
    const late = [
      db.run(insert, [3, "c"]),
      db.get("SELECT 1"),
      db.exec(""),
      db.migrate([]),
      db.transaction(() => 1),
    ];
    for (const error of await Promise.all(late.map(failureOf))) {
      expect(error).toMatchObject({ code: "FAIRGATE_CLOSED", outcome: "not-started" });
    }
    await release();
    await Promise.all([closed, db.close()]);
    expect(await names()).toEqual(["a", "b"]);
    await Promise.all(made);
  });

  test("await using closes the handle", async () => {
    const outlives = await handle();
    {
      await using db = outlives;
      void db.run(insert, [1, "a"]);
    }
    expect(await names()).toEqual(["a"]);
    expect((await failureOf(outlives.get("SELECT 1"))).code).toBe("FAIRGATE_CLOSED");
  });

  test.each<[string, any]>([
    ["acquireTimeoutMs", -1],
    ["idleInTransactionTimeoutMs", 2 ** 31],
    ["maxWaiting", 0],
    ["signal", {}],
    ["acquireTimeout", 5],
  ])("the option %s: %s is refused by name, in open and in a call", async (name, value) => {
    const db = await handle();
    const options = { [name]: value };
    const calls = [
      handle(options),
      db.run(insert, [1, "a"], options),
      db.get("SELECT 1", [], options),
      db.transaction(() => 1, options),
    ];
    for (const error of await Promise.all(calls.map(failureOf))) {
      expect(error).toMatchObject({
        code: "FAIRGATE_CONFIG",
        outcome: "not-started",
        message: expect.stringContaining(name),
      });
    }
  });
});
