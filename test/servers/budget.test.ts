import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { describe, expect, onTestFinished, test } from "vitest";
import { diagnose } from "../../src/doctor/doctor.js";
import { readLive } from "../../src/servers/connections.js";
import { mariadbd, startMariadb } from "../support/mysql.js";
import { mongodProgram, startMongoDB } from "../support/mongodb.js";
import { postgres18Bin, startPostgres } from "../support/postgres.js";
import { freePort } from "../support/servers.js";
import { lacks } from "../support/tools.js";

const failureOf = (url: string, timeoutMs?: number) =>
  readLive(url, timeoutMs).then(
    () => "it connected",
    (error) => `${error.code}: ${error.message}`,
  );

test.skipIf(lacks("PostgreSQL 18", postgres18Bin))(
  "PostgreSQL's budget leaves out both reserves, and a login's may be lower",
  async () => {
    const settings = { max_connections: 40, reserved_connections: 2 };
    const postgres = await startPostgres({ bin: postgres18Bin, settings });
    onTestFinished(postgres.remove);
    await postgres.admin("ALTER ROLE app CONNECTION LIMIT 20; ALTER DATABASE appdb CONNECTION LIMIT 12");
    expect(await readLive(`${postgres.url}?sslmode=prefer`)).toEqual({
      label: `postgres://127.0.0.1:${postgres.port}/appdb`,
      kind: "postgres",
      engine: "postgres",
      groups: expect.any(Array),
      server: { connections: 35, basis: "max_connections 40 less 5 reserved" },
      login: { connections: 12, basis: "the database's CONNECTION LIMIT 12" },
    });
    // The doctor's own tests run on the system's older server.
    expect((await diagnose(postgres.url, { watchMs: 1, timeoutMs: 30_000 })).subject).toMatch(
      /^PostgreSQL 18.* of 35 /,
    );
    expect((await readLive(postgres.adminUrl)).login.connections).toBe(35);
    expect(await failureOf(postgres.url.replace(":app-secret", ""))).toMatch(/it asks for a password/);
    expect(await failureOf(`${postgres.url}?sslmode=requir`)).toMatch(/sslmode must be/);
  },
);

test.skipIf(lacks("MariaDB", mariadbd))("MariaDB's budget is all of max_connections", async () => {
  const mariadb = await startMariadb({ max_connections: 40 });
  onTestFinished(mariadb.remove);
  await mariadb.admin("ALTER USER app WITH MAX_USER_CONNECTIONS 7");
  expect(await readLive(`${mariadb.url}?connection_limit=5`)).toMatchObject({
    kind: "mariadb",
    server: { connections: 40 },
    login: { connections: 7, basis: "max_user_connections 7" },
  });
});

test.skipIf(lacks("MongoDB", mongodProgram))("MongoDB's budget is current + available", async () => {
  const mongo = await startMongoDB(["--maxConns", "40"]);
  onTestFinished(mongo.remove);
  expect(await readLive(mongo.url)).toMatchObject({ kind: "mongodb", server: { connections: 40 } });
});

describe.concurrent.each(["postgres", "mysql", "mongodb"])("a %s URL", (scheme) => {
  test("with nothing at its port says so", async ({ expect }) => {
    const host = `127.0.0.1:${await freePort()}`;
    const failure = await failureOf(
      `${scheme}://app:hunter2@${host}/shop`,
      scheme === "mongodb" ? 2000 : 30_000,
    );
    expect(failure).toContain(
      `FAIRGATE_CONFIG: Cannot connect to ${scheme}://${host}/shop: the connection was`,
    );
  });

  test("with a silent server gives up, and hangs up", async ({ expect }) => {
    const server = createServer((socket) => socket.resume()).listen(0, "127.0.0.1");
    await once(server, "listening");
    const { port } = server.address() as AddressInfo;
    const failure = await failureOf(`${scheme}://app:hunter2@127.0.0.1:${port}/shop`, 300);
    expect(failure).toMatch(/^FAIRGATE_CONFIG: .*(did not answer within 300 ms|timed out)/);
    await new Promise((resolve) => server.close(resolve));
  });
});
