import { expect, test } from "vitest";
import { FairgateError, isOverload } from "../../dist/index.js";
import { failureOf } from "../support/databases.js";
import { insert, onEveryBackend } from "./backends.js";

const nothingStored = expect.stringMatching(/^(not-started|rolled-back)$/);

onEveryBackend(({ codeFor, handle, names }) => {
  test("parameters are taken when the call is made", async () => {
    const db = await handle();
    const params = [1, "a"];
    const written = db.run(insert, params);
    params[1] = "changed";
    await written;
    expect(await names()).toEqual(["a"]);
  });

  test.each<[string, (db: any) => Promise<unknown>]>([
    ["undefined", (db) => db.run(insert, [1, undefined])],
    ["a hole in the array", (db) => db.run(insert, Object.assign(new Array(2), { 0: 1 }))],
    ["a function", (db) => db.run(insert, [1, () => "a"])],
    ["a symbol", (db) => db.run(insert, [1, Symbol("a")])],
    ["a transaction without a function", (db) => db.transaction()],
  ])("%s rejects with a TypeError, and never throws", async (_, call) => {
    const error = await failureOf(call(await handle()));
    expect(error).toBeInstanceOf(TypeError);
    expect(error.outcome).toBe("not-started");
    expect(await names()).toEqual([]);
  });

  test("a wrong statement fails its own caller, with the database's code, and nobody else", async () => {
    const db = await handle();
    const [, duplicate, syntax] = await Promise.all([
      db.run(insert, [1, "a"]),
      failureOf(db.run("INSERT INTO jobs VALUES (2, 'b'), (3, 'b')")),
      failureOf(db.run("INSERT INTO")),
      db.run(insert, [4, "d"]),
    ]);
    expect(duplicate).toMatchObject({ code: codeFor("SQLITE_CONSTRAINT_UNIQUE"), outcome: "rolled-back" });
    expect(duplicate).not.toBeInstanceOf(FairgateError);
    expect(isOverload(duplicate)).toBe(false);
    expect(syntax).toMatchObject({ code: codeFor("SQLITE_ERROR"), outcome: nothingStored });
    expect(await failureOf(db.all("SELECT FROM FROM"))).toMatchObject({
      code: codeFor("SQLITE_ERROR"),
      outcome: nothingStored,
    });
    expect(await names()).toEqual(["a", "d"]);
  });

  test("an error's stack shows the code that awaited the call", async () => {
    const db = await handle();
    async function saveNothing() {
      await db.run(insert, [1, null]);
    }
    expect((await failureOf(saveNothing())).stack).toContain("saveNothing");
  });
});
