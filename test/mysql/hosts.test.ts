/** Hosts that are slow, silent, full or new. The pool treats the whole family alike here, so one member will do. */
import diagnostics from "node:diagnostics_channel";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { traffic } from "../doctor/visit.js";
import { failureOf, hold, opened } from "../support/databases.js";
import { mariadbd, type MysqlServer, startMariadb } from "../support/mysql.js";
import { until } from "../support/processes.js";
import { freePort } from "../support/servers.js";
import { lacks } from "../support/tools.js";
import { startRelay } from "./relay.js";

describe.skipIf(lacks("MariaDB", mariadbd))("open() on MariaDB", () => {
  let server: MysqlServer;
  beforeAll(async () => void (server = await startMariadb()));
  afterAll(() => server.remove());

  test("a slow statement is no dead server, even to a process that was blocked", async () => {
    const db = await opened(server.url.replace("127.0.0.1", "localhost"), { deadPeerTimeoutMs: 1000 });
    // The check begins at 500 ms.
    const slow = db.get("SELECT SLEEP(1.5) AS cut");
    await new Promise((resolve) => diagnostics.subscribe("net.client.socket", resolve));
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 600);
    expect(await slow).toEqual({ cut: 0 });
  });

  test("a host that takes no new connections is alive while it answers on the others", async () => {
    const relay = await startRelay(server);
    const db = await opened(relay.url, { deadPeerTimeoutMs: 800 });
    await Promise.all((await Promise.all([hold(db), hold(db)])).map((release) => release()));
    relay.silence();
    const stop = traffic(1, () => db.get("SELECT SLEEP(0.01)"));
    expect(await db.get("SELECT SLEEP(1) AS cut").finally(stop)).toEqual({ cut: 0 });
  });

  test("of several hosts, those that are down or silent are passed over", async () => {
    const relay = await startRelay(server);
    relay.silence();
    const db = await opened(
      server.url.replace("@", `@127.0.0.1:${await freePort()},127.0.0.1:${relay.port},`),
    );
    expect(await db.get("SELECT 1 AS a")).toEqual({ a: 1 });
  });

  test("of several hosts, a replica is no stand-in for a primary that is full or away", async () => {
    const replica = await startMariadb({ "read-only": "ON" });
    onTestFinished(() => replica.remove());
    await server.admin("ALTER USER app WITH MAX_USER_CONNECTIONS 1");
    onTestFinished(async () => void (await server.admin("ALTER USER app WITH MAX_USER_CONNECTIONS 0")));
    const relay = await startRelay(server);
    const db = await opened(relay.url.replace("@", `@127.0.0.1:${replica.port},`));
    const write = (id: number, options = {}) => db.run("INSERT INTO t VALUES (?, 0)", [id], options);
    const waited = async (why: string) => {
      const error = await until(async () => {
        const late = await failureOf(write(1, { acquireTimeoutMs: 100 }));
        expect(late.code).toBe("FAIRGATE_ACQUIRE_TIMEOUT");
        return late.message.includes(why) && late;
      });
      expect(error.outcome).toBe("not-started");
    };
    await hold(db);
    await waited("The server is full");
    relay.pointAt(replica);
    await waited("read-only");
    await replica.admin("CREATE TABLE appdb.t (id INT, n INT); SET GLOBAL read_only = 0");
    await write(1, { acquireTimeoutMs: 30_000 });
  });

  test("after a restart, no KILL reaches the stranger who has a lost connection's id (MY1)", async () => {
    const first = await startMariadb();
    onTestFinished(() => first.remove());
    const relay = await startRelay(first);
    const db = await opened(relay.url, { deadPeerTimeoutMs: 0, statementTimeoutMs: 0 });
    const { id } = await db.get<any>("SELECT CONNECTION_ID() AS id");
    const stop = new AbortController();
    relay.after("DO 1", "the answer");
    const lost = failureOf(db.run("DO 1", [], { signal: stop.signal }));
    // The server counts its age in whole seconds.
    await sleep(2000);
    await first.remove();
    const second = await startMariadb({ port: first.port });
    onTestFinished(() => second.remove());
    const stranger = await opened(second.url, { max: 1 });
    expect(await stranger.get("SELECT CONNECTION_ID() AS id")).toEqual({ id });
    const slow = stranger.get("SELECT SLEEP(0.5) AS cut");
    stop.abort();
    expect(await slow).toEqual({ cut: 0 });
    expect(await lost).toMatchObject({ code: "FAIRGATE_ABORTED", outcome: "unknown" });
  });
});
