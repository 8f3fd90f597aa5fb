import mysql from "mysql2/promise";
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { readActivity, readTokenLimits, readTransactions } from "../../src/doctor/mysql/activity.js";
import { describeMysqlFamily, type MysqlServer } from "../support/mysql.js";
import { until } from "../support/processes.js";
import { doctor, expectRefusal, finding, findings, hostile, traffic, untilFound } from "./visit.js";

describeMysqlFamily("doctor on", ({ name, start }) => {
  let server: MysqlServer;
  const url = () => `${server.url}?allowPublicKeyRetrieval=true`;
  const untilThereAre = (count: number) =>
    until(
      async () => (await server.admin("SHOW STATUS LIKE 'Threads_connected'"))[0].Value === String(count + 1),
    );
  async function connections(count: number) {
    const all = await Promise.all(Array.from({ length: count }, () => mysql.createConnection(url())));
    onTestFinished(() => all.forEach((connection) => connection.destroy()));
    return all.map((connection) => connection.on("error", () => undefined));
  }

  beforeAll(async () => {
    server = await start({
      max_connections: 20,
      "event-scheduler": "OFF",
      performance_schema: "ON",
      "performance-schema-consumer-events-statements-current": "ON",
    });
    await server.admin(`CREATE TABLE appdb.accounts (id int); INSERT INTO appdb.accounts VALUES (1);
      GRANT SELECT ON performance_schema.* TO watcher`);
  });
  afterAll(() => server.remove());
  beforeEach(async () => {
    await server.admin("SET GLOBAL max_connections = 20; ALTER USER app WITH MAX_USER_CONNECTIONS 0");
    await untilThereAre(0);
  });

  test("an idle pool is healthy, and a login without PROCESS says what it cannot see", async () => {
    await connections(10);
    expect(await doctor(server.watcherUrl)).toMatchObject({
      status: 0,
      engine: name.toLowerCase(),
      findings: [],
    });
    expect((await finding(server.url, "limited-view")).fix).toContain("PROCESS");
  });

  test("a crowded server gets room, and a full one gives the way in", async () => {
    await connections(16);
    const { severity, evidence, fix } = await finding(server.watcherUrl, "connection-budget");
    expect([severity, evidence[0]]).toEqual(["warning", "By user: app 16, root 1"]);
    await untilThereAre(16);
    const more = await connections(3);
    expect(await finding(server.url, "connection-budget")).toMatchObject({
      severity: "error",
      evidence: ["It said: Too many connections"],
    });
    for (const connection of more) await connection.end();
    await untilThereAre(16);
    await server.admin(fix);
    expect(await findings(server.watcherUrl, "connection-budget")).toEqual([]);
  });

  test("an account near its own limit gets its idle connections ended, and keeps its uncommitted work", async () => {
    await server.admin("ALTER USER app WITH MAX_USER_CONNECTIONS 10");
    const [writer] = await connections(1);
    await writer!.query("BEGIN");
    await writer!.query("INSERT INTO accounts VALUES (9)");
    await connections(7);
    const blind = await finding(server.url, "connection-budget");
    expect(blind.summary).toContain("The user app has 8 of its 10");
    expect(blind.evidence).toContain("By state: sleeping 8");
    expect(blind.fix).not.toContain("KILL");

    await server.admin("GRANT PROCESS ON *.* TO app");
    onTestFinished(async () => void (await server.admin("REVOKE PROCESS ON *.* FROM app")));
    await untilThereAre(8);
    // InnoDB lists its transactions afresh only when nobody has asked for 100 ms.
    const { evidence, fix } = await finding(server.url, "connection-budget", { watchMs: 150 });
    expect(evidence).toContain("By state: idle 7, idle in transaction 1");
    await server.admin(fix);
    await untilThereAre(7);
    expect(await findings(server.url, "connection-budget")).toEqual([]);
    expect((await writer!.query("DELETE FROM accounts WHERE id = 9"))[0]).toMatchObject({ affectedRows: 1 });
  });

  test("an idle transaction is shown with its last query, and the fix ends it alone", async () => {
    const [stuck, idle] = await connections(2);
    await stuck!.query("BEGIN");
    await stuck!.query(`UPDATE accounts SET id = 2 /* ${hostile} */ WHERE "hunter2" <> ''`);
    expect(await findings(server.watcherUrl, "idle-in-transaction", { stuckMs: 600_000 })).toEqual([]);
    const { evidence, fix } = await untilFound(server.watcherUrl, "idle-in-transaction", { watchMs: 150 });
    expect(evidence).toEqual([
      expect.stringMatching(/app from 127.0.0.1.*after: UPDATE accounts SET id = 2.* WHERE '…' <> '…'$/),
    ]);
    await server.admin(fix);
    await untilThereAre(1);
    expect(await findings(server.watcherUrl, "idle-in-transaction")).toEqual([]);
    expect((await idle!.query("SELECT id FROM accounts"))[0]).toEqual([{ id: 1 }]);
  });

  test("a connection for each request is churn, and the advised pool is not", async () => {
    const stop = traffic(2, async () => (await mysql.createConnection(url())).end());
    const { fix } = await untilFound(server.watcherUrl, "connection-churn", { watchMs: 300 });
    await stop();
    const environment = { env: { DATABASE_URL: url() } };
    const pool = new Function("mysql", "process", `${fix}\nreturn pool;`)(mysql, environment);
    onTestFinished(() => pool.end());
    traffic(2, () => pool.query("SELECT SLEEP(0.002)"));
    expect(await findings(server.watcherUrl, "connection-churn", { watchMs: 300 })).toEqual([]);
  });

  test("TiDB's queries fit its documented tables, and a leftover TxnStart is no transaction", async () => {
    await server.admin(`CREATE DATABASE tidb; USE tidb;
      CREATE TABLE CLUSTER_PROCESSLIST (INSTANCE text, ID bigint unsigned, USER text, HOST text, COMMAND text,
        TIME int, STATE text, TxnStart text);
      INSERT INTO CLUSTER_PROCESSLIST VALUES
        ('a:10080', 8306449708033769879, 'app', 'web:1', 'Sleep', 11, 'in transaction', '04-19 04:06:20.235(1)'),
        ('a:10080', 1888875, 'app', 'web:2', 'Sleep', 11, 'autocommit', '04-19 04:06:20.235(2)');
      CREATE TABLE CLUSTER_TIDB_TRX AS SELECT 1 AS ID, 8306449708033769879 AS SESSION_ID;
      CREATE TABLE CLUSTER_INFO AS SELECT 'tidb' AS TYPE, 'a:4000' AS INSTANCE, 'a:10080' AS STATUS_ADDRESS;
      CREATE TABLE CLUSTER_CONFIG AS
        SELECT 'tidb' AS TYPE, 'a:4000' AS INSTANCE, 'token-limit' AS \`KEY\`, '1000' AS VALUE`);
    const query = (sql: string) => server.admin(sql.replaceAll("information_schema.", "tidb."));
    const session = { flavor: "tidb", query } as any;
    expect((await readActivity(session)).threads).toMatchObject([
      { id: "8306449708033769879", instance: "a:10080", host: "web", sleeping: true, stateMs: 11_000 },
      { id: "1888875" },
    ]);
    expect(await readTransactions(session)).toEqual(new Map([["8306449708033769879", ""]]));
    expect(await readTokenLimits(session)).toEqual(new Map([["a:10080", 1000]]));
  });

  test("a wrong password or TLS setting is one line and status 2", async () => {
    await expectRefusal(["doctor", server.url.replace("app-secret", "hunter2")], /Access denied/);
    await expectRefusal(["doctor", `${server.url}?ssl-mode=VERIFY_CA`], /does not support secure|TLS failed/);
  });
});
