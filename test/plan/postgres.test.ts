import pg from "pg";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { plan } from "../../src/plan/plan.js";
import { type Postgres, postgresBin, startPostgres } from "../support/postgres.js";
import { until } from "../support/processes.js";
import { lacks } from "../support/tools.js";
import { project, runPlan, summary } from "./project.js";

describe.skipIf(lacks("PostgreSQL", postgresBin))("against a real server with max_connections 15", () => {
  let server: Postgres;
  beforeAll(async () => void (server = await startPostgres({ settings: { max_connections: 15 } })));
  afterAll(() => server?.remove());

  const deployment = (replicas: number, max: number) =>
    project({
      "compose.yml": `services:\n  app: { build: ., scale: ${replicas} }\n  db: { image: postgres, command: -c max_connections=15 }`,
      "db.js": `new (require("pg").Pool)({ host: "db", user: "app", max: ${max} });`,
    });

  /** Fills a pool for each replica, and gives the codes of the connections that were refused. */
  async function refusals(replicas: number, max: number) {
    await until(
      async () =>
        (await server.admin("SELECT FROM pg_stat_activity WHERE backend_type = 'client backend'")).length ===
        1,
    );
    const pools = Array.from({ length: replicas }, () => new pg.Pool({ connectionString: server.url, max }));
    const held = [];
    const codes = [];
    for (const pool of pools) {
      for (let n = 0; n < max; n++)
        await pool.connect().then(
          (client) => held.push(client),
          (error) => codes.push(error.code),
        );
    }
    for (const client of held) client.release();
    await Promise.all(pools.map((pool) => pool.end()));
    return codes;
  }

  test("a deployment that just fits connects", async () => {
    expect(summary(await plan({ folder: deployment(3, 4) }))).toEqual(["postgres 12 12 12 fits"]);
    expect(await refusals(3, 4)).toEqual([]);
  });

  test("one that exceeds by one gets one 53300", async () => {
    expect(summary(await plan({ folder: deployment(13, 1) }))).toEqual(["postgres 12 13 13 exceeds"]);
    expect(await refusals(13, 1)).toEqual(["53300"]);
  });

  test("--db sets what is connected beside the plan, as a lower bound that can contradict it", async () => {
    expect(await refusals(0, 0)).toEqual([]);
    const pool = new pg.Pool({ connectionString: server.url, application_name: "cron" });
    const held = await Promise.all([pool.connect(), pool.connect(), pool.connect()]);
    try {
      const live = async (replicas: number, max: number) =>
        (await plan({ folder: deployment(replicas, max), db: server.adminUrl })).databases[0];
      const { verdict, observed } = await live(1, 2);
      expect(verdict).toBe("unknown");
      expect(observed?.groups).toContainEqual({
        application: "cron",
        user: "app",
        address: "127.0.0.1",
        connections: 3,
      });
      expect(observed?.contradictions.join()).toMatch(/has 3 connections now, and the plan allows 2/);
      expect((await live(1, 6)).verdict).toBe("fits");

      const other = project({
        Procfile: "web: node db.js",
        "db.js": 'new (require("pg").Pool)({ user: "shop", max: 11 });',
      });
      const { status, stdout } = await runPlan([other, "--db", server.url]);
      expect(status).toBe(1);
      expect(stdout).toMatch(/exceeds\. 11 steady.* with what was observed[^]*cron +app +127\.0\.0\.1 +3\n/);
    } finally {
      for (const client of held) client.release();
      await pool.end();
    }
  });

  test("--db reads a role's limit that no file tells, and prints no password", async () => {
    await server.admin("ALTER ROLE app CONNECTION LIMIT 10");
    const { status, stdout } = await runPlan([deployment(3, 4), "--db", server.url, "--json"]);
    expect([status, summary(JSON.parse(stdout))]).toEqual([1, ["postgres 10 12 12 exceeds"]]);
    expect(stdout).not.toContain("app-secret");
    expect(await refusals(3, 4)).toEqual(["53300", "53300"]);
  });
});
