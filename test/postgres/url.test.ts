/** Each URL is given to psql, to the connection behind `doctor` and `top`, and to the proxy. */
import { execFile, execFileSync } from "node:child_process";
import { once } from "node:events";
import { chmodSync, copyFileSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { promisify } from "node:util";
import pg from "pg";
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { Pool } from "../../dist/pg.js";
import { withSetting } from "../../dist/postgres/proxy/config/config.js";
import { configFromUrl } from "../../dist/postgres/proxy/config/from-url.js";
import { findConsole, stopProxy } from "../../dist/postgres/proxy/control/control.js";
import { Proxy } from "../../dist/postgres/proxy/proxy.js";
import { readUrl } from "../../dist/postgres/url/url.js";
import { parseAddress } from "../../dist/servers/address.js";
import { connectPostgres } from "../../dist/servers/postgres.js";
import { type Postgres, postgres18Bin, startPostgres } from "../support/postgres.js";
import { freePort, giveToServer, serverFolder } from "../support/servers.js";
import { lacks } from "../support/tools.js";
import { keyPair } from "./proxy/keys.js";

afterEach(() => vi.unstubAllEnvs());

test.each([
  ["sslmod=require", "libpq does not know sslmod"],
  ["sslmode=", "sslmode is empty"],
  ["channel_binding=", "channel_binding is empty"],
  ["gssencmode=require", "gssencmode cannot be honoured"],
  ["sslcertmode=require", "sslcertmode cannot be honoured"],
  ["min_protocol_version=3.2", "min_protocol_version cannot be honoured"],
  ["oauth_issuer=x", "oauth_issuer cannot be honoured"],
  ["replication=database", "replication cannot be honoured"],
  ["hostaddr=localhost", "hostaddr takes only IP addresses"],
  ["connect_timeout=5s", "connect_timeout must be a whole number"],
  ["application_name=a%00b", "%00"],
])("%s is refused by name", (query, cause) => {
  expect(() => configFromUrl(`postgres://127.0.0.1/db?${query}`, 6432, 1)).toThrow(cause);
});

test("tuning that cannot be done, and another driver's own parameter, each get a warning", () => {
  const { warnings, settings } = configFromUrl(
    "postgres://127.0.0.1/db?keepalives_count=3&schema=public&connect_timeout=7&keepalives_idle=9",
    6432,
    1,
  );
  expect(warnings).toEqual([expect.stringContaining("keepalives_count"), expect.stringContaining("schema")]);
  expect(settings).toMatchObject({ server_connect_timeout: 7, tcp_keepidle: 9 });
});

test("a fault does not show what may be a part of the password", () => {
  for (const url of ["postgres://app:1/x?hunter2=x@db/d", "postgres://app:hunter2/x@db/d"])
    expect(() => readUrl(url, {})).toThrow(/^(?!.*hunter2)/);
});

test.each(["a/b", "a?b", "1?b=c"])("the password %s, not encoded, is named as the cause", (password) => {
  expect(() => readUrl(`postgres://app:${password}@db/d`, {})).toThrow("write / as %2F and ? as %3F");
});

const probe = `SELECT concat_ws(' ', coalesce(version, 'plain'), client_dn, nullif(current_setting('work_mem'), '4MB'),
  nullif(current_setting('transaction_read_only'), 'off'), nullif(current_setting('TimeZone'), 'UTC')) AS seen
  FROM pg_stat_ssl WHERE pid = pg_backend_pid()`;

describe.skipIf(lacks("PostgreSQL 18", postgres18Bin))("a URL", () => {
  let folder: string;
  let secure: Postgres;
  let plain: Postgres;
  let places: Record<string, string | number>;

  beforeAll(async () => {
    folder = serverFolder();
    const authority = keyPair(folder, "ca", { commonName: "authority" });
    // Channel binding takes its hash from the signature, so this one is not the usual.
    const own = keyPair(folder, "server", { issuer: authority, more: ["-sha384"] });
    const client = keyPair(folder, "client", { commonName: "app", issuer: authority });
    keyPair(folder, "foreign");
    const write = (name: string, text: string) => writeFileSync(join(folder, name), text, { mode: 0o600 });
    const openssl = (args: string) =>
      execFileSync("openssl", args.split(" "), { cwd: folder, stdio: "ignore" });
    write("index", "");
    write(
      "ca.cnf",
      "[ca]\ndefault_ca = own\n[own]\ndatabase = index\ndefault_md = sha256\ndefault_crl_days = 1\n",
    );
    const signing = "ca -config ca.cnf -cert ca.crt -keyfile ca.key";
    openssl(`${signing} -gencrl -out empty.crl`);
    openssl(`${signing} -revoke server.crt`);
    mkdirSync(join(folder, "lists"));
    openssl(`${signing} -gencrl -out lists/revoked.crl`);
    openssl("rehash lists");
    openssl("pkey -in client.key -aes128 -passout pass:sesame -out locked.key");
    chmodSync(client.keyFile, 0o600);
    mkdirSync(join(folder, "home/.postgresql"), { recursive: true });
    copyFileSync(join(folder, "foreign.crt"), join(folder, "home/.postgresql/root.crt"));
    const hba = [
      "hostssl clear all all reject",
      "hostnossl sealed all all reject",
      "host open all all trust",
      "host weak all all password",
      "host all all all scram-sha-256",
      "local all all scram-sha-256",
    ].join("\n");
    const tls = {
      ssl: "on",
      ssl_cert_file: own.certFile,
      ssl_key_file: giveToServer(own.keyFile),
      ssl_ca_file: authority.certFile,
    };
    [secure, plain] = await Promise.all([
      startPostgres({ bin: postgres18Bin, hba, settings: { ...tls, timezone: "UTC" } }),
      startPostgres({ bin: postgres18Bin, settings: { timezone: "UTC" } }),
    ]);
    for (const name of ["clear", "sealed", "weak"]) await secure.admin(`CREATE DATABASE ${name}`);
    await plain.admin("ALTER ROLE app SET default_transaction_read_only = on");
    places = { F: folder, S: secure.port, P: plain.port, DOWN: await freePort(), SOCKET: secure.folder };
    write(
      "services",
      `# ours\n[shop]\nhost=127.0.0.1\nport=${secure.port}\nsslmode=disable\noptions=-c work_mem=7MB\n[other]\nport=1\n[blank]\nsslmode=`,
    );
    write("passwords", `127.0.0.1:1:*:*:wrong\n# not this\n127.0.0.1:${secure.port}:*:app:app\\-secret\n`);
  });
  afterAll(async () => {
    await Promise.all([secure?.remove(), plain?.remove()]);
    rmSync(folder, { recursive: true, force: true });
  });

  const filled = (text: string) => text.replace(/\$([A-Z]+)/g, (_, name) => String(places[name]));

  function setUp(place: string, variables: Record<string, string> = {}, login = "app:app-secret@") {
    for (const [name, value] of Object.entries({ HOME: "$F", ...variables })) vi.stubEnv(name, filled(value));
    return `postgres://${login}${filled(place)}`;
  }

  async function byPsql(url: string) {
    return (
      await promisify(execFile)(join(postgres18Bin!, "psql"), ["-XAtw", "-c", probe, url])
    ).stdout.trim();
  }

  async function byDoctor(url: string) {
    const session = await connectPostgres(parseAddress(url), 30_000);
    return (await session.query<{ seen: string }>(probe).finally(() => session.close()))[0]!.seen;
  }

  async function byProxy(url: string) {
    const read = configFromUrl(url, 6432, 1);
    const config = { ...read, settings: { ...read.settings, login_wait_timeout: 0 } };
    const proxy = new Proxy(config, {
      log: () => undefined,
      reload: () => config,
      stopListening: () => undefined,
    });
    const listener = createServer((socket) => proxy.loginHandler.accept(socket, "tcp")).listen(
      0,
      "127.0.0.1",
    );
    await once(listener, "listening");
    onTestFinished(() => {
      listener.close();
      proxy.shutDown("now");
    });
    vi.unstubAllEnvs();
    const { port } = listener.address() as AddressInfo;
    const [database] = config.databases.keys();
    const client = new pg.Client({ host: "127.0.0.1", port, database, user: "app", password: "app-secret" });
    await client.on("error", () => undefined).connect();
    return (await client.query(probe).finally(() => client.end())).rows[0].seen;
  }

  async function bySharedPool(url: string) {
    const pool = new Pool({ connectionString: url, shared: true, acquireTimeoutMs: 0 });
    try {
      return (await pool.query(probe)).rows[0].seen;
    } finally {
      await pool.end();
      const found = await findConsole(url);
      await stopProxy(url);
      if (found) rmSync(found.host, { recursive: true, force: true });
    }
  }

  /** A string is what the session shows. A pattern is the reason for a refusal. */
  async function expectOutcome(outcome: Promise<string>, expected: string | RegExp) {
    if (typeof expected === "string") expect(await outcome).toBe(expected);
    else await expect(outcome).rejects.toThrow(expected);
  }

  const ours = "localhost:$S/appdb?sslrootcert=$F/ca.crt";
  test.each<[string, string | RegExp, Record<string, string>?]>([
    ["127.0.0.1:$S/appdb", "TLSv1.3"],
    ["127.0.0.1:$P/appdb", "plain on"],
    ["127.0.0.1:$S/clear", "plain"],
    ["127.0.0.1:$S/clear?sslmode=require", /pg_hba/],
    ["127.0.0.1:$S/appdb?sslmode=allow", "plain"],
    ["127.0.0.1:$S/sealed?sslmode=allow", "TLSv1.3"],
    ["127.0.0.1:$S/sealed?sslmode=disable", /pg_hba/],
    ["127.0.0.1:$P/appdb?sslmode=require", /does not offer TLS/],
    ["127.0.0.1:$P/appdb?requiressl=1", /does not offer TLS/],
    ["127.0.0.1:$P/appdb?ssl=true", /does not offer TLS/],
    ["127.0.0.1:$P/appdb?sslmode=prefer&ssl=true", /does not offer TLS/],
    ["127.0.0.1:$P/appdb?channel_binding=", /channel_binding is empty/, { PGCHANNELBINDING: "require" }],
    [
      "127.0.0.1:$P/appdb?service=blank",
      /sslmode is empty/,
      { PGSERVICEFILE: "$F/services", PGSSLMODE: "require" },
    ],
    ["127.0.0.1:$P/appdb", /does not offer TLS/, { PGSSLMODE: "require" }],
    ["127.0.0.1:$P/appdb?sslmode=disable", "plain on", { PGSSLMODE: "require" }],
    ["127.0.0.1:$P/appdb?sslrootcert=system", /does not offer TLS/],
    ["localhost:$S/appdb?sslrootcert=system", /certificate/],
    ["localhost:$S/appdb?sslrootcert=system", "TLSv1.3", { SSL_CERT_FILE: "$F/ca.crt" }],
    ["localhost:$S/appdb?sslrootcert=system&sslmode=require", /must be verify-full/],
    [`${ours}&sslmode=verify-full`, "TLSv1.3"],
    [`${ours}&sslmode=verify-full&host=127.0.0.1`, /does not match/],
    [`${ours}&sslmode=verify-ca&host=127.0.0.1`, "TLSv1.3"],
    [`${ours}&sslmode=verify-full&hostaddr=127.0.0.1`, "TLSv1.3"],
    [`${ours}&sslmode=verify-full&hostaddr=127.0.0.1&host=other.invalid`, /does not match/],
    ["127.0.0.1:$S/appdb?sslmode=verify-ca", /needs sslrootcert/],
    ["127.0.0.1:$S/appdb?sslmode=require&sslrootcert=$F/foreign.crt", /certificate/],
    ["127.0.0.1:$S/appdb?sslmode=require", /certificate/, { HOME: "$F/home" }],
    ["127.0.0.1:$S/appdb?sslrootcert=$F/foreign.crt", "plain"],
    [`${ours}&sslmode=require&sslcrl=$F/empty.crl`, "TLSv1.3"],
    [`${ours}&sslmode=require&sslcrl=$F/lists/revoked.crl`, /revoked/],
    [`${ours}&sslmode=require&sslcrldir=$F/lists`, /revoked/],
    [`${ours}&sslcert=$F/client.crt&sslkey=$F/locked.key&sslpassword=sesame`, "TLSv1.3 /CN=app"],
    [`${ours}&sslcert=$F/client.crt&sslkey=$F/client.key&sslcertmode=disable`, "TLSv1.3"],
    ["127.0.0.1:$S/appdb?ssl_max_protocol_version=TLSv1.2", "TLSv1.2"],
    ["127.0.0.1:$S/appdb?ssl_max_protocol_version=TLSv1.1", /below ssl_min/],
    ["127.0.0.1:$S/appdb?sslmode=require&sslnegotiation=direct&channel_binding=require", "TLSv1.3"],
    ["127.0.0.1:$P/appdb?sslmode=require&sslnegotiation=direct", /direct TLS/],
    ["127.0.0.1:$S/appdb?sslnegotiation=direct", /sslmode must be require/],
    [
      "127.0.0.1:$P/appdb?channel_binding=require",
      /channel_binding is required, but the connection has no TLS/,
    ],
    ["127.0.0.1:$S/weak", /channel_binding is required.*by password/, { PGCHANNELBINDING: "require" }],
    ["127.0.0.1:$S/open?channel_binding=require", /channel_binding is required.*no password/],
    ["127.0.0.1:$S/weak?require_auth=password,md5", "TLSv1.3"],
    ["127.0.0.1:$S/weak?require_auth=!password", /require_auth does not allow/],
    ["127.0.0.1:$S/open?require_auth=scram-sha-256", /require_auth does not allow/],
    ["127.0.0.1:$S/appdb?require_auth=md5,md5", /require_auth must be/],
    ["/appdb?host=$SOCKET&port=$S&sslmode=require", "plain"],
    ["/appdb?host=$SOCKET&port=$S&requirepeer=somebody-else", /requirepeer/],
    ["127.0.0.1:$S/appdb?options=-c%20default_transaction_read_only%3Don", "TLSv1.3 on"],
    [
      "",
      "TLSv1.3 9MB Asia/Tokyo",
      {
        PGHOST: "127.0.0.1",
        PGPORT: "$S",
        PGDATABASE: "appdb",
        PGOPTIONS: "-c work_mem=9MB",
        PGTZ: "Asia/Tokyo",
      },
    ],
    ["/weak?dbname=appdb&service=shop", "plain 7MB", { PGSERVICEFILE: "$F/services", PGSSLMODE: "require" }],
    ["127.0.0.1:$S/appdb?service=none", /No service file has/, { PGSERVICEFILE: "$F/services" }],
    ["127.0.0.1:$DOWN,127.0.0.1:$P,127.0.0.1:$S/appdb?target_session_attrs=read-write", "TLSv1.3"],
  ])("%s gives %s, as in psql (%j)", async (place, expected, variables) => {
    const url = setUp(place, variables);
    await expectOutcome(byPsql(url), typeof expected === "string" ? expected : /psql: error/);
    await expectOutcome(byDoctor(url), expected);
    await expectOutcome(byProxy(url), expected);
  });

  test("the console cannot set a key that would undo what the URL asks of the server", () => {
    const config = configFromUrl(setUp(`${ours}&sslmode=verify-full`), 6432, 1);
    expect(() => withSetting(config, "server_tls_ciphers", "all")).toThrow("comes from the URL");
    expect(withSetting(config, "client_tls_ciphers", "all").serverSecurity).toBe(config.serverSecurity);
  });

  test("the password file is read, unless others can read it too", async () => {
    const url = setUp("127.0.0.1:$S/appdb?passfile=$F/passwords", {}, "app@");
    const outcomes = [await byPsql(url), await byDoctor(url), await bySharedPool(url)];
    expect(outcomes).toEqual(["TLSv1.3", "TLSv1.3", "TLSv1.3"]);
    chmodSync(join(folder, "passwords"), 0o644);
    await expect(byDoctor(url)).rejects.toThrow("it asks for a password");
  });

  test.each<[string, string | RegExp, Record<string, string>?]>([
    ["127.0.0.1:$P/appdb?channel_binding=require", /channel_binding is required/],
    ["127.0.0.1:$P/appdb?sslrootcert=system", /does not offer TLS/],
    ["127.0.0.1:$S/weak", /require_auth does not allow/, { PGREQUIREAUTH: "scram-sha-256" }],
    [
      `${ours}&sslmode=verify-full&sslnegotiation=direct&channel_binding=require&options=-c+work_mem%3D8MB`,
      "TLSv1.3 8MB",
    ],
    ["127.0.0.1:$S/appdb?sslmode=require", /certificate/],
    ["127.0.0.1:$S/appdb?sslmode=verify-ca&sslrootcert=$F/ca.crt&uselibpqcompat=true", "TLSv1.3"],
    ["/appdb?service=shop", "plain 7MB", { PGSERVICEFILE: "$F/services" }],
  ])("a shared pool on %s gives %s, and checks no less than pg (%j)", async (place, expected, variables) => {
    await expectOutcome(bySharedPool(setUp(place, variables)), expected);
  });
});
