import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { parseAddress } from "../../src/servers/address.js";
import { mysqlLogin } from "../../src/servers/mysql-url.js";
import { connectMysql } from "../../src/servers/mysql.js";
import { keyPair } from "../postgres/proxy/keys.js";
import { mysqld, type MysqlServer, startMysql } from "../support/mysql.js";
import { scratchFolder } from "../support/scratch.js";
import { freePort } from "../support/servers.js";
import { lacks } from "../support/tools.js";

test("a URL gives its hosts, its login and what is left over", () => {
  const login = mysqlLogin(parseAddress("tidb://a%40b:p%3A:w@one,[::1]:5,[::2]/sh%20op?pool_timeout=3"));
  expect(login.hosts).toEqual([
    { host: "one", port: 4000 },
    { host: "::1", port: 5 },
    { host: "::2", port: 4000 },
  ]);
  expect(login.options).toMatchObject({ user: "a@b", password: "p::w", database: "sh op" });
  expect([...login.others]).toEqual([["pool_timeout", "3"]]);
});

describe.skipIf(lacks("MySQL", mysqld))("a first login to a new MySQL", () => {
  let server: MysqlServer;
  beforeAll(async () => void (server = await startMysql()));
  afterAll(() => server.remove());

  async function isEncrypted(query: string, url = server.url) {
    // The server forgets who has logged in, and so asks for the password itself.
    await server.admin("FLUSH PRIVILEGES");
    const given = query.replaceAll("DATA", server.data).replace("SOCKET", server.socketPath);
    const session = await connectMysql(parseAddress(`${url}?${given}`), 30_000);
    const [status] = await session.query<any>("SHOW STATUS LIKE 'Ssl_cipher'");
    await session.close();
    return status.Value !== "";
  }

  test.each([
    ["", true],
    ["ssl-mode=PREFERRED", true],
    ["sslMode=required&connection_limit=5", true],
    ["ssl-ca=DATA/ca.pem", true],
    ["ssl_ca=DATA/ca.pem&ssl_cert=DATA/client-cert.pem&ssl_key=DATA/client-key.pem", true],
    ['ssl={"rejectUnauthorized":false}', true],
    ["ssl-mode=DISABLED&allowPublicKeyRetrieval=true", false],
    ["ssl=false&server-public-key-path=DATA/public_key.pem", false],
    ["socketPath=SOCKET", false],
  ])("with ?%s gets in", async (query, encrypted) => {
    expect(await isEncrypted(query)).toBe(encrypted);
  });

  test.each([
    ["ssl-mode=DISABLED", /get-server-public-key/],
    ["ssl-mode=VERIFY_CA", /TLS failed/],
    ["ssl-mode=VERIFY_IDENTITY&ssl-ca=DATA/ca.pem", /TLS failed.*127\.0\.0\.1/],
    ["ssl-mode=maybe", /ssl-mode must be/],
    ["ssl-ca=DATA/missing.pem", /ssl-ca cannot be read.*ENOENT/],
  ])("with ?%s is refused, and says why", async (query, reason) => {
    await expect(isEncrypted(query)).rejects.toThrow(reason);
  });

  test("trusts no authority but that of ssl-ca", async () => {
    const { certFile } = keyPair(scratchFolder());
    await expect(isEncrypted(`ssl-ca=${certFile}`)).rejects.toThrow("TLS failed");
  });

  test("goes past a host that is down", async () => {
    expect(await isEncrypted("", server.url.replace("@", `@127.0.0.1:${await freePort()},`))).toBe(true);
  });
});
