// Each released format, as the last release wrote it. ../drivers/earlier-release.test.ts has a crowd of both.
import Stock from "better-sqlite3";
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Pool } from "../../dist/pg.js";
import { findConsole, stopProxy } from "../../dist/postgres/proxy/control/control.js";
import { brokerStatus, stopBroker } from "../../dist/sqlite/control/broker-control.js";
import { cases } from "../plan/project.js";
import { brokerPid, killNow, served, valuesIn } from "../support/brokers.js";
import { opened } from "../support/databases.js";
import { type Postgres, postgresBin, startPostgres } from "../support/postgres.js";
import { start, startNode, until } from "../support/processes.js";
import { builtRelease, lacksHistory, release } from "../support/release.js";
import { scratchFile, scratchFolder } from "../support/scratch.js";
import { lacks } from "../support/tools.js";

const migrations = [
  { name: "table", sql: "CREATE TABLE t (v TEXT)" },
  { name: "row", sql: "INSERT INTO t VALUES ('new')" },
];

describe.skipIf(lacksHistory())(`what release ${release} wrote`, () => {
  const folders = builtRelease();
  type Age = keyof typeof folders;

  const fairgate = (age: Age, ...args: string[]) =>
    start(process.execPath, [join(folders[age], "dist/cli/main.js"), ...args]);

  const oldHandle = (target: string, script: string, options = {}) =>
    startNode(
      `import { open } from "fairgate";
      const db = await open(process.argv[1], ${JSON.stringify(options)});
      ${script};
      await db.close();`,
      [target],
      { cwd: folders.old },
    );

  async function checkMigrations(target: string, between = async (): Promise<unknown> => undefined) {
    await oldHandle(target, `await db.migrate(${JSON.stringify(migrations.slice(0, 1))})`).output();
    await between();
    const db = await opened(target);
    expect(await db.migrate(migrations)).toEqual(["row"]);
    await db.close();
    await between();
    const again = oldHandle(target, `console.log(await db.migrate(${JSON.stringify(migrations)}))`);
    expect(await again.output()).toBe("[]");
  }

  test("a migration that it recorded in SQLite is not applied again, nor by it one of ours", () => {
    const file = scratchFile();
    // Otherwise the first broker would run them all.
    return checkMigrations(file, () => stopBroker(file));
  });

  test("its broker answers status and stop, and the folder that it leaves when killed serves ours", async () => {
    const file = scratchFile();
    const stopped = await served(file, fairgate("old", "serve", file));
    const [theirs, ours] = await Promise.all(
      (["old", "new"] as const).map(async (age) =>
        JSON.parse(await fairgate(age, "status", file, "--json").output()),
      ),
    );
    expect(ours).toMatchObject({ running: true, pid: stopped.pid, stats: theirs.stats });
    expect(Object.keys(ours)).toEqual(expect.arrayContaining(Object.keys(theirs)));
    await fairgate("new", "stop", file).output();
    await stopped.output();

    killNow((await served(file, fairgate("old", "serve", file))).pid);
    expect(readdirSync(`${file}-gate`)).toEqual(expect.arrayContaining(["lock", "socket"]));
    const db = await opened(file, { fallback: false });
    await db.migrate(migrations);
    expect(await valuesIn(db)).toEqual(["new"]);
  });

  test("a write whose answer died with its broker is answered by ours, from its receipt", async () => {
    const file = scratchFile();
    const outside = new Stock(file);
    onTestFinished(() => void outside.close());
    outside.pragma("journal_mode = WAL");
    const broker = await served(file, fairgate("old", "serve", file));
    const slow = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000000)";
    const write = `await db.run("CREATE TABLE t (v)");
      console.log((await db.get("INSERT INTO t ${slow} SELECT max(i) + random() % 1000 FROM n RETURNING v")).v)`;
    const client = oldHandle(file, write, { exactlyOnce: true, fallback: false, statementTimeoutMs: 0 });
    await until(async () => (await brokerStatus(file)).holder?.sql.startsWith("INSERT"));
    // The SQL process commits meanwhile. The client would start a broker of its own release.
    for (const { child } of [broker, client]) child.kill("SIGSTOP");
    const stored = await until(() => outside.prepare("SELECT v FROM t").pluck().get());
    killNow(broker.pid);
    const db = await opened(file, { fallback: false });
    await db.run("CREATE TABLE other (v)");
    const ours = await brokerPid(file);
    client.child.kill("SIGCONT");
    expect(Number(await client.output())).toBe(stored);
    expect([await valuesIn(db), await brokerPid(file)]).toEqual([[stored], ours]);
  });

  test("its fairgate.plan.yaml, once filled in, gives the same plan", async () => {
    const folder = scratchFolder();
    cpSync(join(cases, "compose-node-pg"), folder, { recursive: true });
    await fairgate("old", "plan", folder, "--init").output();
    const path = join(folder, "fairgate.plan.yaml");
    const filledIn = readFileSync(path, "utf8")
      .replace(/# (appCores|cores|reports):/g, "$1:")
      .replace(/# {3}(instances|pool):/g, "  $1:")
      .replace(/# instances: .*/g, "instances: 7")
      .replace(/# maxConnections: .*/g, "maxConnections: 777");
    writeFileSync(path, filledIn);
    const [theirs, ours] = await Promise.all(
      (["old", "new"] as const).map(async (age) =>
        JSON.parse((await fairgate(age, "plan", folder, "--json").ended).stdout),
      ),
    );
    const figures = ({ budget, steady, clients }) => [budget, steady, clients.map((each) => each.instances)];
    expect(ours.databases.map(figures)).toEqual(theirs.databases.map(figures));
    expect(ours.databases[0].clients.map((each) => each.instances.value)).toEqual(
      expect.arrayContaining([7, 2]),
    );
  });

  describe.skipIf(lacks("PostgreSQL", postgresBin))("with PostgreSQL", () => {
    let server: Postgres;
    beforeAll(async () => void (server = await startPostgres()));
    afterAll(() => server?.remove());

    test("a migration that it recorded is not applied again, nor by it one of ours", () =>
      checkMigrations(server.url));

    test("our shared pool joins the proxy that its pool started, and uses the same backend", async () => {
      const options = { connectionString: server.url, shared: true, max: 1 };
      const backend = "SELECT pg_backend_pid() AS pid";
      onTestFinished(async () => {
        const found = await findConsole(server.url);
        await stopProxy(server.url);
        if (found) rmSync(found.host, { recursive: true, force: true });
      });
      const theirs = startNode(
        `import { Pool } from "fairgate/pg";
        console.log((await new Pool(${JSON.stringify(options)}).query("${backend}")).rows[0].pid);
        process.stdin.resume();`,
        [],
        { cwd: folders.old },
      );
      const pid = Number(await theirs.line());
      const pool = new Pool(options);
      onTestFinished(() => pool.end());
      expect((await pool.query(backend)).rows).toEqual([{ pid }]);
    });
  });
});
