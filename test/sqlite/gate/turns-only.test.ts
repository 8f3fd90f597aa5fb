import { existsSync, readdirSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { brokerStatus } from "../../../dist/sqlite/control/broker-control.js";
import { ensureBroker } from "../../../dist/sqlite/control/ensure-broker.js";
import { Type } from "../../../dist/sqlite/transport/frames.js";
import { brokerPid, gated } from "../../support/brokers.js";
import { publicCopy } from "../../support/privileges.js";
import { root, start, until } from "../../support/processes.js";
import { scratchFile } from "../../support/scratch.js";
import { condaProgram, lacks } from "../../support/tools.js";
import { frame, hello, rawClient, statement } from "./raw-client.js";

const node24 = condaProgram("node24", "node");

async function takeTurn(file: string) {
  const client = await rawClient(file);
  client.send(hello, frame(Type.turn, 1, '"BEGIN"'));
  expect((await client.answerTo(1)).type).toBe(Type.done);
  client.send(frame(Type.release, 1));
  return client;
}

test("a broker that only gives out turns never opens the database", async () => {
  const file = scratchFile();
  await ensureBroker(file);
  await takeTurn(file);
  expect(readdirSync(dirname(file))).toEqual(["test.db-gate", "test.db-queue"]);
});

test("clients that are not attached do not keep the database open, even after a write", async () => {
  const { file, db } = await gated();
  const client = await takeTurn(file);
  await db.close();
  expect(existsSync(`${file}-wal`)).toBe(false);
  client.send(frame(Type.write, 2, statement("INSERT INTO t VALUES (1)")));
  expect((await client.answerTo(2)).type).toBe(Type.done);
  await until(() => !existsSync(`${file}-wal`));
});

test.skipIf(lacks("Node 24", node24))(
  "without better-sqlite3, a broker holds its lock with node:sqlite",
  async () => {
    const [file, copy] = [scratchFile(), publicCopy()];
    rmSync(join(copy, "node_modules/better-sqlite3"), { recursive: true });
    const builtIn = () => start(node24!, [join(copy, "dist/sqlite/broker/broker-main.js"), file]);
    const broker = builtIn();
    await until(async () => (await brokerStatus(file)).pid === broker.pid);
    await takeTurn(file);
    // Rivals with either driver see the lock, and give way.
    const native = start(process.execPath, [join(root, "dist/sqlite/broker/broker-main.js"), file]);
    await Promise.all([builtIn().output(), native.output()]);
    expect(await brokerPid(file)).toBe(broker.pid);
  },
);
