import { readFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { brokerStatus } from "../../../dist/sqlite/control/broker-control.js";
import { Flag, Type } from "../../../dist/sqlite/transport/frames.js";
import { brokerPid, gated, insert, valuesIn } from "../../support/brokers.js";
import { hold, untilWaiting } from "../../support/databases.js";
import { until } from "../../support/processes.js";
import { frame, hello, rawClient, statement } from "./raw-client.js";

/** Runs `abuse`, then checks that the same broker still serves a bystander. */
async function harmless(abuse: (file: string, db) => Promise<unknown>) {
  const { file, db } = await gated();
  const before = await brokerPid(file);
  await abuse(file, db);
  await db.run(insert, ["bystander"]);
  expect(await valuesIn(db)).toEqual(["bystander"]);
  expect(await brokerPid(file)).toEqual(before);
}

test("bytes that are not the protocol cost that connection, with a line in the log", () =>
  harmless(async (file) => {
    const openings = [
      [Buffer.from("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")],
      [Buffer.alloc(100)],
      [frame(Type.write, 1, statement("INSERT INTO t VALUES ('no hello')"))],
      ...["", "{", "null", '{"pid":"x"}', '{"command":{}}', '{"maxWaiting":-1}'].map((body) => [
        frame(Type.hello, 0, body),
      ]),
      [hello, Buffer.alloc(100, 0xff)],
      [hello, hello],
      [hello, frame(Type.goodbye, 1)],
      [hello, frame(129, 1)],
    ];
    for (const bytes of openings) {
      const client = await rawClient(file);
      client.send(...bytes);
      await client.closed;
    }
    await until(() => readFileSync(`${file}-gate/log`, "utf8").match(/cut off/g)?.length === openings.length);
  }));

test("a well-framed request with a nonsense body fails alone", () =>
  harmless(async (file) => {
    const client = await rawClient(file);
    client.send(hello);
    const bodies = [
      "",
      "{",
      "null",
      "7",
      "{}",
      "[7]",
      "[[]]",
      "[[7,[]]]",
      '[["SELECT ?",[["i","x"]]]]',
      '[["SELECT ?",[{}]]]',
    ];
    const requests = [Type.write, Type.exec, Type.migrate].flatMap((type) =>
      bodies.map((body) => ({ type, body })),
    );
    client.send(...requests.map(({ type, body }, index) => frame(type, index + 1, body)));
    for (const [index, request] of requests.entries())
      expect({ request, answer: (await client.answerTo(index + 1)).type }).toEqual({
        request,
        answer: Type.failed,
      });
  }));

test("a step out of turn, or an id used twice, costs that connection and what it had queued", () =>
  harmless(async (file, db) => {
    const release = await hold(db);
    const write = frame(Type.write, 1, statement("INSERT INTO t VALUES ('dropped')"));
    for (const bytes of [
      [write, write],
      [write, frame(Type.control, 1, '"commit"')],
      [frame(Type.begin, 1), frame(Type.step, 1, statement("INSERT INTO t VALUES ('early')"))],
    ]) {
      const client = await rawClient(file);
      client.send(hello, ...bytes);
      await client.closed;
    }
    await untilWaiting(file, 0);
    await release();
  }));

test("nobody can end another client's transaction by using its id", () =>
  harmless(async (file) => {
    const [owner, other] = [await rawClient(file), await rawClient(file)];
    owner.send(hello, frame(Type.begin, 1));
    await owner.answerTo(1);
    other.send(hello, frame(Type.control, 1, '"commit"'), frame(Type.cancel, 1), frame(Type.ping, 2));
    await other.answerTo(2);
    expect((await brokerStatus(file)).holder).toMatchObject({ command: "raw", sql: "BEGIN" });
    owner.socket.destroy();
  }));

test("no sequence of frames, inside a transaction or out, harms anybody else", () =>
  harmless(async (file, db) => {
    const types = Object.values(Type).filter(
      (type) => type > Type.hello && type < Type.greeting && type !== Type.stop,
    );
    const bodies = fc.oneof(
      fc.json({ maxDepth: 3 }),
      fc.constantFrom(
        "",
        "{",
        "[]",
        '"commit"',
        '"rollback"',
        '"savepoint"',
        '"release"',
        '"undo"',
        '"BEGIN"',
        '"constructor"',
      ),
      fc.constantFrom("SELECT 1", "BEGIN", "COMMIT", "SAVEPOINT a", "VACUUM", "").map(statement),
    );
    const frames = fc.tuple(
      fc.constantFrom(...types, Type.step, Type.control),
      fc.integer({ min: 1, max: 2 }),
      bodies,
      fc.nat(255),
    );
    for (const [index, sequence] of fc
      .sample(fc.array(frames, { minLength: 1, maxLength: 5 }), { seed: 1, numRuns: 120 })
      .entries()) {
      const client = await rawClient(file);
      client.send(hello);
      for (const bytes of [
        ...(index % 2 ? [frame(Type.begin, 1)] : []),
        ...sequence.map((parts) => frame(...parts)),
      ]) {
        client.send(bytes);
        await brokerStatus(file);
      }
      client.socket.destroy();
      await db.run("DELETE FROM t");
    }
  }));

test("a client that stops in the middle of a frame delays nobody", () =>
  harmless(async (file) => {
    (await rawClient(file)).send(
      hello,
      frame(Type.write, 1, statement("INSERT INTO t VALUES ('half')")).subarray(0, 30),
    );
  }));

test("a client that never reads is no longer read from, and gets every answer if it starts again", () =>
  harmless(async (file, db) => {
    const client = await rawClient(file);
    client.socket.pause();
    const large = frame(Type.write, 1, statement("SELECT zeroblob(4000000)"), Flag.allRows);
    const before = (await brokerStatus(file)).stats!.acquired;
    client.send(hello, large);
    await until(async () => (await brokerStatus(file)).stats!.acquired > before);
    client.send(frame(Type.write, 2, statement("CREATE TABLE late (v)")));
    await db.run("DELETE FROM t");
    await db.run("DELETE FROM t");
    expect(await db.all("SELECT name FROM sqlite_schema")).toEqual([{ name: "t" }]);
    client.socket.resume();
    expect((await client.answerTo(2)).type).toBe(Type.done);
  }));

test("a client that leaves hundreds of megabytes unread is cut off", async () => {
  const { file, db } = await gated();
  const client = await rawClient(file);
  client.socket.pause();
  const large = statement("SELECT hex(zeroblob(2000000))");
  client.send(hello, ...Array.from({ length: 80 }, (_, id) => frame(Type.write, id, large, Flag.allRows)));
  await until(() => readFileSync(`${file}-gate/log`, "utf8").includes("it does not read its answers"));
  await db.run(insert, [1]);
  expect((await brokerStatus(file)).clients).toBe(1);
});
