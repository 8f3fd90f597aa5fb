import { join } from "node:path";
import pg from "pg";
import Cursor from "pg-cursor";
import postgres from "postgres";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { type Postgres, postgres18Bin, postgresBin, startPostgres } from "../../support/postgres.js";
import { start } from "../../support/processes.js";
import { canImport, findProgram, lacks } from "../../support/tools.js";
import { startProxy, type TestProxy } from "./harness.js";

const php = findProgram("php");
const python = findProgram("python3", ["/usr/bin"]);

for (const [version, bin] of [
  ["the system's PostgreSQL", postgresBin],
  ["PostgreSQL 18", postgres18Bin],
]) {
  describe.skipIf(lacks(version!, bin))(`drivers in transaction mode on two backends of ${version}`, () => {
    let server: Postgres;
    let proxy: TestProxy;

    beforeAll(async () => {
      server = await startPostgres({ bin });
      await server.admin("CREATE DATABASE restored OWNER app");
      // Backends take turns, so that nothing works by landing on the same one.
      const settings = {
        auth_type: "scram-sha-256",
        default_pool_size: 2,
        min_pool_size: 2,
        server_round_robin: 1,
      };
      proxy = await startProxy(server, { settings, databases: { "*": "" } });
    });
    afterAll(async () => {
      await proxy?.remove();
      await server?.remove();
    });

    const tool = (name: string, ...args: string[]) => start(join(bin!, name), args).output();

    test("psql", async () => {
      const commands = [
        "CREATE TABLE shown (n int)",
        "SET work_mem = '7MB'",
        "\\copy shown FROM PROGRAM 'seq 3'",
        "\\dt shown",
        "SHOW work_mem",
      ];
      const url = proxy.url() + (bin === postgres18Bin ? "?max_protocol_version=3.2" : "");
      const output = await tool(
        "psql",
        "-XAt",
        "-v",
        "ON_ERROR_STOP=1",
        url,
        ...commands.flatMap((sql) => ["-c", sql]),
      );
      expect(output.split("\n")).toEqual(["CREATE TABLE", "SET", "COPY 3", "public|shown|table|app", "7MB"]);
    });

    test("pgbench in each protocol, with more clients than backends, and then pg_dump and pg_restore", async () => {
      await tool("pgbench", "-iq", "-I", "dtGp", proxy.url());
      for (const protocol of ["simple", "extended", "prepared"]) {
        expect(await tool("pgbench", "-n", "-M", protocol, "-c", "6", "-t", "10", proxy.url())).toContain(
          "processed: 60/60",
        );
      }
      const dump = join(proxy.folder, "dump");
      await tool("pg_dump", "-Fc", "-Z0", "-f", dump, proxy.url());
      await tool("pg_restore", "--exit-on-error", "-d", proxy.url("restored"), dump);
      const totals = `SELECT count(*)::int AS history, sum(delta) = (SELECT sum(abalance) FROM pgbench_accounts) AS balanced
        FROM pgbench_history`;
      for (const database of ["appdb", "restored"]) {
        expect((await (await proxy.connect(database)).query(totals)).rows).toEqual([
          { history: 180, balanced: true },
        ]);
      }
    });

    test("node-postgres", async () => {
      const pool = new pg.Pool({ connectionString: proxy.url(), max: 8 });
      onTestFinished(() => pool.end());
      const numbers = Array.from({ length: 40 }, (_, n) => n);
      const answers = numbers.map((n) =>
        pool.query({ name: "same", text: "SELECT $1::int AS n", values: [n] }),
      );
      expect((await Promise.all(answers)).map(({ rows }) => rows[0].n)).toEqual(numbers);
      const cursor = (await proxy.connect()).query(new Cursor("SELECT generate_series(1, 3) AS n"));
      expect([await cursor.read(2), await cursor.read(2)]).toEqual([[{ n: 1 }, { n: 2 }], [{ n: 3 }]]);
    });

    test("postgres.js", async () => {
      const sql = postgres(proxy.url(), { max: 6 });
      onTestFinished(() => sql.end());
      await sql`CREATE TABLE js (n int)`;
      let heard: (payload: string) => void;
      const notified = new Promise((resolve) => (heard = resolve));
      await sql.listen("js", (payload) => heard(payload));
      await Promise.all(Array.from({ length: 40 }, (_, n) => sql`INSERT INTO js VALUES (${n})`));
      const last = () => sql`SELECT * FROM js ORDER BY n DESC LIMIT 1`;
      await Promise.all(Array.from({ length: 6 }, last));
      await sql.begin((tx) => [tx`ALTER TABLE js ADD m int DEFAULT 2`, tx`SELECT pg_notify('js', 'done')`]);
      expect([[...(await last())], await notified]).toEqual([[{ n: 39, m: 2 }], "done"]);
    });

    test.skipIf(lacks("psycopg or asyncpg", canImport(python, "psycopg", "asyncpg")))(
      "psycopg and asyncpg",
      async () => {
        const output = await start(python!, [
          join(import.meta.dirname, "drivers/python.py"),
          proxy.url(),
        ]).output();
        expect(JSON.parse(output)).toEqual({
          psycopg: { sums: [16, 16, 17, 17, 18, 18, 16, 16], held: 3, zones: [true, false] },
          asyncpg: { doubled: 380, moods: ["fine", "cancelled"], rows: [[1], [1, "new"]] },
        });
      },
    );

    test.skipIf(lacks("PHP", php))("PDO, with lastInsertId()", async () => {
      const output = await start(php!, [
        join(import.meta.dirname, "drivers/pdo.php"),
        String(proxy.port),
      ]).output();
      expect(JSON.parse(output)).toEqual({ ids: [1, 2, 3, 4], counts: [3, 0] });
    });
  });
}
