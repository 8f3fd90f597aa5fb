import { expect, test } from "vitest";
import { failureOf } from "../support/databases.js";
import { insert, onEveryBackend } from "./backends.js";

onEveryBackend(({ codeFor, handle, names }) => {
  test("a transaction gives its function's result", async () => {
    const db = await handle();
    expect(await db.transaction(async () => "mine")).toBe("mine");
  });

  test.each([new Error("mine"), Object.freeze(new Error("frozen")), "a string", undefined])(
    "a function that throws %s is rolled back, and its caller gets the same",
    async (thrown) => {
      const db = await handle();
      const work = db.transaction(async (tx) => {
        await tx.run(insert, [1, "a"]);
        throw thrown;
      });
      expect(await failureOf(work)).toBe(thrown);
      if (Object.isExtensible(thrown)) expect(thrown).toHaveProperty("outcome", "rolled-back");
      expect(await names()).toEqual([]);
    },
  );

  test("savepoints and calls made side by side do not undo each other", async () => {
    const db = await handle();
    await db.transaction((tx) =>
      Promise.allSettled([
        tx.transaction(async () => {
          // The outer tx, called from in here, is part of the savepoint.
          await tx.run(insert, [1, "undone"]);
          throw new Error("no");
        }),
        tx.run(insert, [2, "b"]),
        tx.transaction((inner) => inner.run(insert, [3, "c"])),
      ]),
    );
    expect(await names()).toEqual(["b", "c"]);
  });

  test("calls that the function did not await share its fate", async () => {
    const db = await handle();
    await db.transaction((tx) => void tx.run(insert, [1, "a"]));
    await failureOf(
      db.transaction((tx) => {
        void tx.run(insert, [2, "b"]);
        throw new Error("no");
      }),
    );
    expect(await names()).toEqual(["a"]);
  });

  test("a tx that is kept past its end is refused, even while another transaction is open", async () => {
    const db = await handle();
    const stale = await db.transaction((tx) => tx);
    await db.transaction(async (tx) => {
      const savepoint = await tx.transaction((inner) => inner);
      for (const call of [
        stale.run(insert, [1, "a"]),
        stale.transaction(() => 1),
        savepoint.get("SELECT 1"),
      ]) {
        expect(await failureOf(call)).toMatchObject({ code: "FAIRGATE_CLOSED", outcome: "not-started" });
      }
    });
    expect(await names()).toEqual([]);
  });

  test("whatever would wait for the caller's own transaction fails at once", async () => {
    const db = await handle();
    await db.transaction(async (tx) => {
      await tx.run(insert, [1, "a"]);
      await new Promise(setImmediate);
      const calls = [
        db.run(insert, [2, "b"]),
        db.batch([]),
        db.exec(""),
        db.migrate([]),
        db.transaction(() => 1),
        db.close(),
      ];
      for (const error of await Promise.all(calls.map(failureOf))) {
        expect(error).toMatchObject({ code: "FAIRGATE_SELF_DEADLOCK", outcome: "not-started" });
      }
    });
    expect(await names()).toEqual(["a"]);
  });

  test("work that a transaction leaves for later is no deadlock", async () => {
    const db = await handle();
    let later;
    const work = db.transaction(async () => {
      later = work.then(() => db.run(insert, [1, "a"]));
    });
    await Promise.all([work, db.transaction(() => undefined)]);
    await later;
    expect(await names()).toEqual(["a"]);
  });

  test("transactions that are begun together each commit or fail alone", async () => {
    const db = await handle();
    const ids = [1, 2, 3, 4, 5, 6];
    await Promise.allSettled(
      ids.map((id) =>
        db.transaction(async (tx) => {
          await tx.run(insert, [id, `n${id}`]);
          if (id % 2) throw new Error("odd");
        }),
      ),
    );
    expect(await names()).toEqual(["n2", "n4", "n6"]);
  });

  test("concurrent hides its deferred writes from its reads, and stores all of them or none", async () => {
    const db = await handle();
    const kept = await db.concurrent(async (tx) => {
      tx.defer(insert, [1, "a"]);
      expect(await tx.all("SELECT * FROM jobs")).toEqual([]);
      expect((await failureOf(tx.get("DELETE FROM jobs RETURNING id"))).code).toBe("FAIRGATE_UNSUPPORTED");
      return tx;
    });
    expect(() => kept.defer(insert, [9, "late"])).toThrow("has ended");
    const clashing = db.concurrent((tx) => {
      tx.defer(insert, [2, "b"]);
      tx.defer(insert, [3, "a"]);
    });
    expect(await failureOf(clashing)).toMatchObject({
      code: codeFor("SQLITE_CONSTRAINT_UNIQUE"),
      outcome: "rolled-back",
    });
    expect(await names()).toEqual(["a"]);
  });

  test("concurrent loses no update among rivals", async () => {
    const handles = await Promise.all([handle(), handle(), handle()]);
    await handles[0].run(insert, [1, ""]);
    const append = (db) =>
      db.concurrent(async (tx) => {
        const { name } = await tx.get("SELECT name FROM jobs");
        tx.defer("UPDATE jobs SET name = $1", [`${name}x`]);
      });
    await Promise.all([...handles, ...handles, ...handles].map(append));
    expect(await names()).toEqual(["x".repeat(9)]);
  });
});
