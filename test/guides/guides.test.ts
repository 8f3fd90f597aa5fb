/** Each test follows one guide from top to bottom, with the commands that the guide itself gives. */
import { cpSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import Database from "better-sqlite3";
import pg from "pg";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { type Postgres, postgresBin, startPostgres } from "../support/postgres.js";
import { root, startNode, until } from "../support/processes.js";
import { freePort } from "../support/servers.js";
import { findProgram, lacks } from "../support/tools.js";
import { follow } from "./guide.js";

function withFile<T>(folder: string, use: (db: Database.Database) => T) {
  const db = new Database(join(folder, "jobs.db"));
  try {
    return use(db);
  } finally {
    db.close();
  }
}

/** A client that stays connected until the test ends. */
async function connect(url: string) {
  const client = new pg.Client(url).on("error", () => undefined);
  await client.connect();
  onTestFinished(() => client.end());
  return client;
}

const connectMany = (url: string, count: number) =>
  Promise.all(Array.from({ length: count }, () => connect(url)));

test("the README gives the first command of each error's guide", () => {
  const read = (path: string) => readFileSync(join(root, path), "utf8");
  for (const name of ["database-is-locked", "too-many-clients"])
    expect(read("README.md")).toContain(/```sh\n.*?```/s.exec(read(`docs/guides/${name}.md`))![0]);
});

test.skipIf(lacks("The sqlite3 shell", findProgram("sqlite3")))("End `database is locked`", async () => {
  const guide = follow("database-is-locked", { npm_config_update_notifier: "false" });
  cpSync(join(import.meta.dirname, "app"), guide.folder, { recursive: true });
  const names = () => withFile(guide.folder, (db) => db.prepare("SELECT name FROM jobs").pluck().all());
  withFile(guide.folder, (db) => db.exec("PRAGMA journal_mode = WAL; CREATE TABLE jobs (name)"));
  expect(await guide.shell("npm start").ended).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("database is locked"),
  });
  expect(names()).toEqual(["job 1"]);

  await guide.run("fairgate run");
  expect(names()).toEqual(["job 1", "job 2", "job 3"]);

  withFile(guide.folder, (db) => db.pragma("journal_mode = DELETE"));
  expect(await guide.run("journal_mode")).toBe("wal\n");

  // The program looks for this file, to know that its workers have collided.
  rmSync(join(guide.folder, "jobs.db-queue"));
  expect(await guide.run("--summary")).toMatch(/worker.js +full .* 0 +\d+%/);

  await guide.run("fairgate sql");
  expect(names()).toEqual(["job 1", "job 2", "job 3", "job 4", "job 5", "resize"]);
});

describe.skipIf(lacks("PostgreSQL", postgresBin))("with a server", () => {
  const budget = 20;
  let server: Postgres;
  beforeAll(async () => void (server = await startPostgres({ settings: { max_connections: budget + 3 } })));
  afterAll(() => server?.remove());

  async function backends() {
    const [{ count }] = await server.admin(
      "SELECT count(*)::int FROM pg_stat_activity WHERE usename = 'app'",
    );
    return count;
  }
  const untilUnused = () => until(async () => (await backends()) === 0);

  test.skipIf(lacks("psql", findProgram("psql")))("End `too many clients already`", async () => {
    const port = await freePort();
    const env = { DATABASE_URL: server.url, PGPASSWORD: "app-secret" };
    const guide = follow("too-many-clients", env, (text) => text.replaceAll("6432", String(port)));
    const throughProxy = server.url.replace(`:${server.port}/`, `:${port}/`);

    const proxy = guide.start("fairgate proxy");
    await until(() =>
      connect(throughProxy).then(
        (client) => client.end().then(() => true),
        () => false,
      ),
    );
    expect(await guide.run("psql")).toMatch(/^ +1\n\(1 row\)/m);

    const clients = await connectMany(throughProxy, 150);
    await Promise.all(clients.map((client, n) => client.query(`SET application_name = 'client ${n}'`)));
    const answers = await Promise.all(clients.map((client) => client.query("SHOW application_name")));
    expect(answers.map(({ rows }) => rows[0].application_name)).toEqual(clients.map((_, n) => `client ${n}`));
    expect(await backends()).toBeLessThanOrEqual(10);
    expect(await guide.run("fairgate status")).toMatch(
      new RegExp(`pid ${proxy.pid}\nclients +150\n.* 0 timed out`, "s"),
    );

    expect(await guide.run("fairgate plan", 1)).toMatch(/exceeds.* 120 .* 97/);
    await guide.shell(`fairgate stop postgres://127.0.0.1:${port}/appdb`).output();
    await proxy.output();
  });

  test("Find out what is wrong", async () => {
    const guide = follow("find-out-what-is-wrong", { DATABASE_URL: server.url });
    withFile(guide.folder, (db) => db.exec("PRAGMA journal_mode = WAL; CREATE TABLE jobs (name)"));
    const holder = startNode(
      `import Database from "better-sqlite3";
       globalThis.db = new Database(process.argv[1]).exec("BEGIN; INSERT INTO jobs VALUES ('stuck')");
       console.log("holding");
       process.stdin.resume();`,
      [join(guide.folder, "jobs.db")],
    );
    await holder.line();
    const fix = /^ +(kill \d+)$/m.exec(await guide.run("doctor jobs.db", 1))![1];
    expect(fix).toBe(`kill ${holder.pid}`);
    await guide.shell(fix).output();
    await holder.ended;
    await guide.shell("fairgate doctor jobs.db").output();
    expect(withFile(guide.folder, (db) => db.prepare("SELECT * FROM jobs").all())).toEqual([]);

    await untilUnused();
    await connectMany(`${server.url}?application_name=checkout`, budget * 0.8);
    expect(await guide.run("doctor", 1)).toMatch(/connection-budget: .*\n.*checkout/);

    // A pipe gets a line for each reading.
    const top = guide.start("fairgate top");
    expect(await top.line()).toContain("\t");
  });

  test("Move from SQLite to a server", async () => {
    await untilUnused();
    const guide = follow("move-to-a-server", { DATABASE_URL: server.url });
    withFile(guide.folder, (db) =>
      db.exec(`
        CREATE TABLE jobs (id INTEGER PRIMARY KEY, name TEXT, tries INTEGER);
        CREATE VIEW new_jobs AS SELECT * FROM jobs WHERE tries = 0;
        INSERT INTO jobs VALUES (1, 'a', 0), (2, 'b', 'n/a'), (7, 'c', 3)`),
    );
    expect(await guide.run("--dry-run", 1)).toContain("CREATE TABLE");
    expect(await server.admin("SELECT to_regclass('jobs') AS jobs")).toEqual([{ jobs: null }]);

    await guide.run("fairgate sql");
    const before = readFileSync(join(guide.folder, "jobs.db"));
    await guide.run("fairgate move");
    expect(readFileSync(join(guide.folder, "jobs.db")).equals(before)).toBe(true);

    expect(await guide.run("open(")).toMatch(/id: \D*8/);
    expect(await server.admin("SELECT id::int, name, tries::int FROM jobs ORDER BY id")).toEqual([
      { id: 1, name: "a", tries: 0 },
      { id: 2, name: "b", tries: null },
      { id: 7, name: "c", tries: 3 },
      { id: 8, name: "resize", tries: null },
    ]);
  });
});
