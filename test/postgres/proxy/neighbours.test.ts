import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { type Postgres, postgresBin, startPostgres } from "../../support/postgres.js";
import { start } from "../../support/processes.js";
import { scratchFolder } from "../../support/scratch.js";
import { canImport, findProgram, lacks } from "../../support/tools.js";
import { startProxy, type TestProxy } from "./harness.js";

const python = findProgram("python3", ["/usr/bin"]);

describe.skipIf(lacks("PostgreSQL", postgresBin))("what others have left in a pool", () => {
  let server: Postgres;
  let proxy: TestProxy;

  beforeAll(async () => {
    server = await startPostgres();
    await server.admin("ALTER ROLE app CREATEDB");
    proxy = await startProxy(server, { databases: { "*": "" }, settings: { default_pool_size: 1 } });
  });
  afterAll(async () => {
    await proxy?.remove();
    await server?.remove();
  });

  test("a DateStyle given at login builds on the server's default, not on the last client's", async () => {
    await (await proxy.connect()).query("SET DateStyle = 'SQL, DMY'");
    const client = await proxy.connect("appdb", { options: "-c DateStyle=ISO" });
    expect(await client.value("SELECT '01/02/2026'::date::text")).toBe("2026-01-02");
  });

  test("the pid given at login is no process's", async () => {
    const client = await proxy.connect();
    expect(Reflect.get(client, "processID")).toBeGreaterThan(2 ** 22);
  });

  test("idle backends do not stop a database from being copied, renamed or dropped", async () => {
    const admin = await proxy.connect();
    const visit = async (name: string) => (await proxy.connect(name)).end();
    await visit("template1");
    await admin.query('CREATE DATABASE "First"');
    await visit("First");
    await admin.query('/* a copy */ CREATE DATABASE second WITH TEMPLATE = "First"');
    await visit("second");
    await admin.query("ALTER DATABASE Second RENAME TO third");
    await visit("third");
    await admin.query("DROP DATABASE IF EXISTS third");
    await expect(visit("third")).rejects.toMatchObject({ code: "3D000" });
  });

  test.skipIf(lacks("Django or psycopg", canImport(python, "django", "psycopg")))(
    "Django's test runner drops its database",
    async () => {
      const cwd = scratchFolder();
      const database = {
        ENGINE: "django.db.backends.postgresql",
        NAME: "appdb",
        USER: "app",
        PASSWORD: "app-secret",
        HOST: "127.0.0.1",
        PORT: proxy.port,
      };
      writeFileSync(
        join(cwd, "conf.py"),
        `SECRET_KEY = "x"\nDATABASES = ${JSON.stringify({ default: database })}\n`,
      );
      writeFileSync(
        join(cwd, "tests.py"),
        "from django.db import connection\nfrom django.test import TestCase\n" +
          "class One(TestCase):\n  def test_one(self): connection.cursor().execute('SELECT 1')\n",
      );
      const { stderr, status } = await start(python!, ["-m", "django", "test", "--settings", "conf"], { cwd })
        .ended;
      expect(status, stderr).toBe(0);
      expect(stderr).toContain("Ran 1 test");
      expect(await server.admin("SELECT FROM pg_database WHERE datname = 'test_appdb'")).toEqual([]);
    },
  );
});
