import { once } from "node:events";
import { chmodSync, readFileSync, rmSync, statSync } from "node:fs";
import { createServer } from "node:net";
import { userInfo } from "node:os";
import { join } from "node:path";
import { connect as connectTls } from "node:tls";
import fc from "fast-check";
import pg from "pg";
import { serialize } from "pg-protocol";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { type Postgres, postgresBin, startPostgres } from "../../support/postgres.js";
import { until } from "../../support/processes.js";
import { giveToServer, runAsServer, serverFolder } from "../../support/servers.js";
import { lacks } from "../../support/tools.js";
import {
  connected,
  type ProxyOptions,
  proxyForTest,
  replaceFile,
  startProxy,
  type TestProxy,
} from "./harness.js";
import { type KeyPair, keyPair } from "./keys.js";
import { ints, Q, rawClient, rawSocket, startup } from "./raw.js";

const userlist = readFileSync(new URL("configs/userlist.txt", import.meta.url), "utf8");
const sslRequest = ints(8, 80877103);

describe.skipIf(lacks("PostgreSQL", postgresBin))("logging in", () => {
  let server: Postgres;
  let proxy: TestProxy;
  let folder: string;
  let own: ReturnType<typeof keyPair>;
  let foreign: ReturnType<typeof keyPair>;

  beforeAll(async () => {
    folder = serverFolder();
    [own, foreign] = [keyPair(folder), keyPair(folder, "foreign")];
    const rules = [
      "all trusted 127.0.0.1/32 trust",
      "all plain 127.0.0.1/32 password",
      "all all 127.0.0.1/32 md5",
    ];
    server = await startPostgres({
      hba: rules.map((rule) => `host ${rule}`).join("\n"),
      settings: { ssl: "on", ssl_cert_file: own.certFile, ssl_key_file: giveToServer(own.keyFile) },
    });
    const verifier = /"exporter" "(.*)"/.exec(userlist)![1];
    await server.admin(`
      CREATE ROLE exporter LOGIN PASSWORD '${verifier}'; CREATE ROLE ops LOGIN PASSWORD 'md5abaf42951cc1c001aa11aca8d06d80f8';
      CREATE ROLE reporting LOGIN PASSWORD 'example-"quoted"-password'; CREATE ROLE trusted LOGIN;
      CREATE ROLE plain LOGIN PASSWORD 'p'; CREATE ROLE accented LOGIN PASSWORD 'ﬁancé';
      CREATE ROLE expired LOGIN PASSWORD 'old' VALID UNTIL '2001-01-01'`);
    proxy = await startProxy(server);
  });
  afterAll(async () => {
    await proxy?.remove();
    await server?.remove();
    rmSync(folder, { recursive: true, force: true });
  });

  async function reconfigure(options: ProxyOptions) {
    const reloads = () => proxy.log().split("reloaded the config").length;
    const before = reloads();
    proxy.configure(options);
    proxy.child.kill("SIGHUP");
    await until(() => reloads() > before);
  }

  /** The user that the server sees, or the code of the refusal. */
  async function tryLogin(user: string, password: string, more: pg.ClientConfig = {}, port = proxy.port) {
    const client = new pg.Client({ host: "127.0.0.1", port, database: "appdb", user, password, ...more });
    try {
      await client.on("error", () => undefined).connect();
      return (await client.query("SELECT current_user")).rows[0].current_user;
    } catch (error: any) {
      return error.code ?? error.message;
    } finally {
      await client.end();
    }
  }

  test.each([
    ["scram-sha-256", "28P01"],
    ["md5", "ops"],
    ["plain", "ops"],
  ])("auth_type %s takes plain, md5 and SCRAM entries", async (auth_type, md5Outcome) => {
    const more = '"plain" "p"\n"accented" "ﬁancé"\n"blank" ""\n';
    // A database of its own has no backend yet, so each login must reach the server too.
    await reconfigure({
      settings: { auth_type },
      databases: { [auth_type]: "dbname=appdb" },
      files: { "users.txt": userlist + more },
    });
    const attempt = (user: string, password: string) => tryLogin(user, password, { database: auth_type });
    expect(await attempt("reporting", 'example-"quoted"-password')).toBe("reporting");
    expect(await attempt("exporter", "example-password")).toBe("exporter");
    expect(await attempt("ops", "example-password")).toBe(md5Outcome);
    expect(await attempt("plain", "p")).toBe("plain");
    expect(await attempt("accented", "ﬁancé")).toBe("accented");
    for (const user of ["reporting", "exporter", "ops", "blank", "nobody"])
      expect(await attempt(user, "wrong")).toBe("28P01");
    expect(await attempt("ops", "md5abaf42951cc1c001aa11aca8d06d80f8")).toBe("28P01");
    expect(proxy.log()).not.toMatch(/example-|secret/);
  });

  test("an unknown user gets the same steady challenge and the same error as a wrong password", async () => {
    await reconfigure({ settings: { auth_type: "scram-sha-256" } });
    async function transcript(user: string, database = "appdb") {
      const client = new pg.Client({
        host: "127.0.0.1",
        port: proxy.port,
        database,
        user,
        password: "wrong",
      });
      let salt = "";
      (client as any).connection.on(
        "authenticationSASLContinue",
        ({ data }: any) => (salt = data.replace(/^r=[^,]+/, "")),
      );
      const error = await client.connect().catch((error) => error);
      return { salt, message: error.message.replace(user, "NAME") };
    }
    const [known, unknown] = [await transcript("app"), await transcript("nobody")];
    expect(unknown).toEqual({ salt: expect.stringMatching(/^,s=.{24},i=4096$/), message: known.message });
    expect(await transcript("nobody", "no_such_database")).toEqual(unknown);
  });

  test("trust needs a listed user, and any needs none but logs in as the database's own user", async () => {
    await reconfigure({ settings: { auth_type: "trust" } });
    expect([await tryLogin("app", ""), await tryLogin("nobody", "")]).toEqual(["app", "28P01"]);
    const databases = { appdb: `user=reporting password='example-"quoted"-password'` };
    await reconfigure({ settings: { auth_type: "any", auth_file: undefined }, databases });
    expect(await tryLogin("nobody", "")).toBe("reporting");
  });

  test("auth_query finds users, honours VALID UNTIL, and runs with no client's settings", async () => {
    const auth_query = "SELECT usename, passwd FROM pg_shadow WHERE usename = $1";
    await reconfigure({ settings: { auth_user: "postgres", auth_query, default_pool_size: 1 } });
    const meddler = await connected(proxy.url("appdb", "postgres:admin-secret"));
    await meddler.query("CREATE VIEW public.pg_shadow AS SELECT 'ops'::name AS usename, 'planted' AS passwd");
    await meddler.query(
      "CREATE FUNCTION hide() RETURNS void LANGUAGE plpgsql AS 'BEGIN SET search_path = public, pg_catalog; END'",
    );
    await meddler.query("SELECT hide()");
    expect(await tryLogin("ops", "planted")).toBe("28P01");
    await meddler.query("SET ROLE app");
    expect(await tryLogin("exporter", "example-password")).toBe("exporter");
    expect(await tryLogin("ops", "example-password")).toBe("ops");
    expect(await tryLogin("nobody'; --", "x")).toBe("28P01");
    // Its backend is still open, so only the proxy can refuse it.
    await server.admin("ALTER ROLE ops VALID UNTIL '2001-01-01'");
    expect(await tryLogin("ops", "example-password")).toBe("28P01");
    await server.admin("ALTER ROLE ops VALID UNTIL 'infinity'");
    await reconfigure({ settings: { auth_user: "postgres" } });
    expect([await tryLogin("expired", "old"), await tryLogin("accented", "ﬁancé")]).toEqual([
      "28P01",
      "accented",
    ]);
  });

  test("the first HBA rule that fits decides, on TCP and on the Unix socket", async () => {
    const hba =
      "local all app trust\nhost appdb postgres 127.0.0.0/8 reject # why\nhostssl all all all trust\nhost all app,postgres 127.0.0.1 255.255.255.255 scram-sha-256";
    await reconfigure({
      settings: { auth_type: "hba", auth_hba_file: "hba.conf" },
      files: { "hba.conf": hba },
    });
    expect(await tryLogin("app", "", { host: proxy.folder })).toBe("app");
    expect(await tryLogin("postgres", "admin-secret", { host: proxy.folder })).toBe("28000");
    expect(await tryLogin("postgres", "admin-secret")).toBe("28000");
    expect([await tryLogin("app", "wrong"), await tryLogin("app", "app-secret")]).toEqual(["28P01", "app"]);
  });

  test("trust with auth_user admits a role that has no password, while the auth database is enabled", async () => {
    const settings = { auth_type: "trust", auth_user: "postgres", auth_dbname: "lookup" };
    await reconfigure({ settings, databases: { appdb: "", lookup: "dbname=appdb" } });
    expect([await tryLogin("trusted", ""), await tryLogin("nobody", "")]).toEqual(["trusted", "28P01"]);
    await proxy.admin("DISABLE lookup");
    await expect(connected(proxy.url("appdb", "trusted"))).rejects.toThrow(
      'authentication database "lookup" is disabled',
    );
    expect(await tryLogin("app", "")).toBe("app");
    await proxy.admin("ENABLE lookup");
    expect(await tryLogin("trusted", "")).toBe("trusted");
  });

  test("the name that auth_query gives is the one that logs in, and the one that HBA rules judge", async () => {
    await reconfigure({
      settings: {
        auth_type: "hba",
        auth_hba_file: "hba.conf",
        auth_user: "postgres",
        auth_query: "SELECT usename, passwd FROM pg_shadow WHERE usename = lower($1)",
      },
      files: { "hba.conf": "host all plain all reject\nhost all all all md5" },
    });
    expect(await tryLogin("EXPORTER", "example-password")).toBe("exporter");
    expect([await tryLogin("PLAIN", "p"), await tryLogin("EXPIRED", "old")]).toEqual(["28000", "28P01"]);
  });

  test("peer admits the system user under its own name, or under one that the map gives", async () => {
    const { username } = userInfo();
    const files = {
      "hba.conf": "local own all peer\nlocal all all peer map=staff\nhost all all all peer",
      "ident.conf": `staff ${username} app\nstaff somebody-else postgres`,
      "users.txt": `"${username}" ""\n"app" "app-secret"\n"postgres" "admin-secret"`,
    };
    const settings = { auth_type: "hba", auth_hba_file: "hba.conf", auth_ident_file: "ident.conf" };
    await reconfigure({ settings, files, databases: { appdb: "", own: "dbname=appdb user=trusted" } });
    const local = (user: string, database = "appdb") => tryLogin(user, "", { host: proxy.folder, database });
    expect([await local("app"), await local("postgres")]).toEqual(["app", "28000"]);
    expect([await local(username, "own"), await local("app", "own")]).toEqual(["trusted", "28000"]);
    expect(await tryLogin(username, "", { database: "own" })).toBe("28000");
  });

  test("the proxy's own system user is an admin as pgbouncer, on the Unix socket only", async () => {
    await reconfigure({});
    const login = { port: proxy.port, database: "pgbouncer", user: "pgbouncer", password: "none" };
    const owner = await connected({ ...login, host: proxy.folder });
    expect((await owner.query("RECONNECT")).command).toBe("RECONNECT");
    expect(await tryLogin("pgbouncer", "none", login)).toBe("28P01");
    expect(await tryLogin("postgres", "none", { host: proxy.folder, database: "pgbouncer" })).toBe("28P01");
    expect(await tryLogin("pgbouncer", "none", { host: proxy.folder })).toBe("28P01");
  });

  test.runIf(process.getuid?.() === 0)("another system user is not", async () => {
    await reconfigure({});
    chmodSync(proxy.folder, 0o711);
    const args = ["-Xw", "-h", proxy.folder, "-p", String(proxy.port), "-U", "pgbouncer", "-c", "RECONNECT"];
    await expect(runAsServer(join(postgresBin!, "psql"), args, folder)).rejects.toThrow(
      /no password supplied/,
    );
  });

  test("a line of [databases] may lead to a pooler's console", async () => {
    await reconfigure({ databases: { other: `port=${proxy.port} dbname=pgbouncer` } });
    const client = await connected(`${proxy.url("other", "postgres:admin-secret")}?application_name=ops`);
    expect(await client.value("SHOW VERSION")).toContain("fairgate");
  });

  test("with options among the ignored parameters, those that PgBouncer tracks still apply", async () => {
    await reconfigure({ settings: { ignore_startup_parameters: "options" } });
    const client = await proxy.connect("appdb", { options: "-c timezone=Europe/Lisbon -d -c work_mem=9MB" });
    expect([await client.value("SHOW timezone"), await client.value("SHOW work_mem")]).toEqual([
      "Europe/Lisbon",
      "4MB",
    ]);
  });

  test("a tracked parameter applies though it is among the ignored, and track_extra_parameters adds to those", async () => {
    await reconfigure({
      settings: {
        ignore_startup_parameters: "options, application_name",
        track_extra_parameters: "Search_Path",
      },
    });
    const client = await proxy.connect("appdb", {
      options: "-c search_path=tenant",
      application_name: "mine",
    });
    expect([await client.value("SHOW search_path"), await client.value("SHOW application_name")]).toEqual([
      "tenant",
      "mine",
    ]);
  });

  test("a client that ends before it has connected gets no error, and is not logged as refused", async () => {
    await reconfigure({});
    const logged = proxy.log().length;
    const errors: unknown[] = [];
    const client = new pg.Client(proxy.url()).on("error", (error) => errors.push(error));
    client.connect().catch((error) => errors.push(error));
    await client.end();
    expect(await tryLogin("later", "")).toBe("28P01");
    await until(() => proxy.log().includes("later@appdb"));
    expect([
      errors,
      proxy
        .log()
        .slice(logged)
        .match(/was refused/g),
    ]).toEqual([[], ["was refused"]]);
  });

  test("a TCP client that is reset before it is accepted does not pass for one on the Unix socket (A3)", async () => {
    await reconfigure({
      settings: { auth_type: "hba", auth_hba_file: "hba.conf" },
      files: { "hba.conf": "local all app trust" },
    });
    const logged = proxy.log().length;
    // After this, a login like it needs no backend, and is over before the reset is noticed.
    expect(await tryLogin("app", "", { host: proxy.folder })).toBe("app");
    const hello = startup({ user: "app", database: "appdb", client_encoding: "UTF8" });
    proxy.child.kill("SIGSTOP");
    try {
      const { socket, closed } = await rawSocket(proxy.port);
      socket.write(hello, () => socket.resetAndDestroy());
      await closed;
    } finally {
      proxy.child.kill("SIGCONT");
    }
    expect(await tryLogin("later", "")).toBe("28000");
    await until(() => proxy.log().includes("later@appdb"));
    expect(
      proxy
        .log()
        .slice(logged)
        .match(/Unix socket has logged in/g),
    ).toHaveLength(1);
  });

  test("a client may send its password and its first query without waiting", async () => {
    await reconfigure({ settings: { auth_type: "plain" } });
    const { socket } = await rawSocket(proxy.port);
    const hello = startup({ user: "app", database: "appdb" });
    const query = Q(`SELECT 'ans' || 'wer' -- ${"x".repeat(20_000)}`);
    socket.write(Buffer.concat([hello, serialize.password("app-secret"), query]));
    let heard = "";
    for await (const chunk of socket) if ((heard += chunk).includes("answer")) break;
    expect(heard).toContain("answer");
  });

  test("a change to auth_file takes effect by itself", async () => {
    await reconfigure({});
    replaceFile(join(proxy.folder, "users.txt"), '"plain" "p"\n');
    await until(async () => (await tryLogin("plain", "p")) === "plain");
    expect(await tryLogin("app", "app-secret")).toBe("28P01");
  });

  const clientTls = (client_tls_sslmode: string) => ({
    client_tls_sslmode,
    client_tls_cert_file: own.certFile,
    client_tls_key_file: own.keyFile,
    client_tls_ca_file: own.certFile,
  });

  test("TLS works on both sides, for a large result and for a cancel", async () => {
    await reconfigure({
      settings: {
        ...clientTls("require"),
        server_tls_sslmode: "verify-ca",
        server_tls_ca_file: own.certFile,
      },
    });
    expect(await tryLogin("app", "app-secret")).toBe("28000");
    const client = await proxy.connect("appdb", { ssl: { ca: own.cert, servername: "localhost" } });
    expect(await client.value("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")).toBe(true);
    expect((await client.value("SELECT repeat($1, 2)", ["x".repeat(3e6)])).length).toBe(6e6);
    const stopped = client.query("SELECT pg_sleep(60)").catch((error) => error.code);
    await until(
      async () => (await server.admin("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")).length,
    );
    (await rawSocket(proxy.port)).socket.write(
      serialize.cancel((client as any).processID, (client as any).secretKey),
    );
    expect(await stopped).toBe("57014");
  });

  test("a certificate that does not check out is refused, on either side", async () => {
    await reconfigure({ settings: clientTls("verify-full") });
    const attempt = (keys = {}) =>
      tryLogin("app", "app-secret", { ssl: { rejectUnauthorized: false, ...keys } });
    expect(await attempt({ key: own.key, cert: own.cert })).toBe("app");
    expect(await attempt({ key: foreign.key, cert: foreign.cert })).toBe("28000");
    expect(await attempt()).toBe("28000");
    for (const [server_tls_sslmode, ca] of [
      ["verify-ca", foreign],
      ["verify-full", own],
    ] as const) {
      await reconfigure({ settings: { server_tls_sslmode, server_tls_ca_file: ca.certFile } });
      expect(await tryLogin("app", "app-secret")).toBe("08001");
    }
  });

  test("cert admits the name in a valid certificate, or one that the map gives", async () => {
    const authority = keyPair(folder, "authority", { commonName: "authority" });
    const holder = keyPair(folder, "holder", { commonName: "app", issuer: authority });
    const more = ["-addext", "subjectAltName=DNS:worker.example"];
    const worker = keyPair(folder, "worker", { commonName: "w", issuer: authority, more });
    const selfMade = keyPair(folder, "self-made", { commonName: "app" });
    const attempt = (user: string, { key, cert }: Partial<KeyPair> = {}) =>
      tryLogin(user, "", { ssl: { rejectUnauthorized: false, key, cert } });
    const tls = { ...clientTls("prefer"), client_tls_ca_file: authority.certFile };
    await reconfigure({ settings: { ...tls, auth_type: "cert" } });
    expect(await attempt("app", holder)).toBe("app");
    const others = [
      attempt("postgres", holder),
      attempt("app", selfMade),
      attempt("app"),
      tryLogin("app", "app-secret"),
    ];
    expect(await Promise.all(others)).toEqual(Array(4).fill("28000"));
    await reconfigure({
      settings: { ...tls, auth_type: "hba", auth_hba_file: "hba.conf", auth_ident_file: "ident.conf" },
      files: { "hba.conf": "hostssl all all all cert map=m", "ident.conf": "m worker.example all" },
    });
    expect([await attempt("postgres", worker), await attempt("app", holder)]).toEqual(["postgres", "28000"]);
  });

  test("SET replaces a certificate and its key one at a time, and the old pair serves meanwhile", async () => {
    await reconfigure({ settings: clientTls("prefer") });
    const trusting = ({ cert }: KeyPair) =>
      tryLogin("app", "app-secret", { ssl: { ca: cert, servername: "localhost" } });
    await proxy.admin(`SET client_tls_key_file = '${foreign.keyFile}'`);
    expect(await trusting(own)).toBe("app");
    await expect(proxy.admin("SET client_tls_cert_file = '/no/such/file'")).rejects.toThrow("cannot read");
    await proxy.admin(`SET client_tls_cert_file = '${foreign.certFile}'`);
    expect([await trusting(foreign), await trusting(own)]).toEqual(["app", "DEPTH_ZERO_SELF_SIGNED_CERT"]);
  });

  test("a password may be a token of 64 KiB, and no longer", async () => {
    const token = "t".repeat(65_535);
    await reconfigure({
      settings: { auth_type: "plain" },
      databases: { appdb: "user=trusted" },
      files: { "users.txt": `"bearer" "${token}"` },
    });
    expect([await tryLogin("bearer", token), await tryLogin("bearer", `${token}t`)]).toEqual([
      "trusted",
      "08P01",
    ]);
  });

  test("direct TLS is taken with ALPN, and under the protocols and ciphers of the config", async () => {
    async function handshake(options: object) {
      const secured = connectTls({
        host: "127.0.0.1",
        port: proxy.port,
        rejectUnauthorized: false,
        ...options,
      });
      secured.write(startup({ user: "app", database: "appdb" }));
      const answer = await new Promise((resolve) => {
        secured.once("data", () => resolve(secured.getCipher().standardName));
        secured.on("error", () => undefined).once("close", () => resolve("closed"));
      });
      secured.destroy();
      return answer;
    }
    const alpn = { ALPNProtocols: ["postgresql"] };
    await reconfigure({});
    expect(await handshake(alpn)).toBe("closed");
    const lax = { client_tls_ciphers: "all", client_tls_ecdhcurve: "none", client_tls_dheparams: "legacy" };
    const suite = "TLS_CHACHA20_POLY1305_SHA256";
    await reconfigure({ settings: { ...clientTls("require"), ...lax, client_tls13_ciphers: suite } });
    expect([await handshake(alpn), await handshake({})]).toEqual([suite, "closed"]);
    expect(await handshake({ ...alpn, maxVersion: "TLSv1.2" })).toMatch(/^TLS_ECDHE_ECDSA/);
    await reconfigure({ settings: { ...clientTls("require"), client_tls_protocols: "secure, !tlsv1.2" } });
    expect(await handshake({ ...alpn, maxVersion: "TLSv1.2" })).toBe("closed");
  });

  test("a client that offers an earlier TLS session has its certificate checked afresh", async () => {
    await reconfigure({ settings: { ...clientTls("verify-ca"), auth_type: "trust" } });
    async function twice(keys = {}) {
      let session: Buffer | undefined;
      const answers = [];
      while (answers.length < 2) {
        const { socket } = await rawSocket(proxy.port);
        socket.write(sslRequest);
        await once(socket, "data");
        const secured = connectTls({ socket, session, rejectUnauthorized: false, ...keys });
        secured.on("session", (ticket) => (session = ticket));
        secured.write(startup({ user: "app", database: "appdb" }));
        answers.push(await once(secured, "data").then(([bytes]) => String(bytes)[0], String));
        secured.on("error", () => undefined).destroy();
      }
      return answers;
    }
    expect([await twice({ key: own.key, cert: own.cert }), await twice()]).toEqual([
      ["R", "R"],
      ["E", "E"],
    ]);
  });

  test("plaintext behind an SSLRequest is refused", async () => {
    await reconfigure({ settings: { ...clientTls("prefer"), auth_type: "trust" } });
    const { socket } = await rawSocket(proxy.port);
    socket.write(Buffer.concat([sslRequest, startup({ user: "app", database: "appdb" })]));
    expect((await socket.toArray()).join("")).toMatch(/^E.*unencrypted data/s);
  });

  test("GSS encryption is declined, and protocol 3.2 is negotiated down", async () => {
    await reconfigure({ settings: { auth_type: "trust" } });
    const { socket } = await rawSocket(proxy.port);
    for (const request of [ints(8, 80877104), sslRequest]) {
      socket.write(request);
      expect(String((await once(socket, "data"))[0])).toBe("N");
    }
    socket.write(
      Buffer.concat([startup({ user: "app", database: "appdb", "_pq_.x": "1" }, 0x30002), serialize.end()]),
    );
    const answer = Buffer.concat(await socket.toArray());
    expect(answer.subarray(0, 20)).toEqual(
      Buffer.concat([Buffer.from("v"), ints(19, 0x30000, 1), Buffer.from("_pq_.x\0")]),
    );
  });

  test("a stalled login is ended, and holds no client's place meanwhile (A2)", async () => {
    await reconfigure({ settings: { max_client_conn: 1 } });
    const stalled = await Promise.all([rawSocket(proxy.port), rawSocket(proxy.port)]);
    stalled[0].socket.write(startup({ user: "app", database: "appdb" }));
    await once(stalled[0].socket, "readable");
    expect(await tryLogin("app", "app-secret")).toBe("app");
    await reconfigure({ settings: { client_login_timeout: 0.1 } });
    for (const { socket } of stalled)
      expect((await socket.toArray()).join("")).toContain("client_login_timeout");
  });

  test("random bytes at any step of a login let nobody in, and cost nobody else (A1)", async () => {
    await reconfigure({ settings: { ...clientTls("prefer"), auth_type: "scram-sha-256" } });
    const bystander = await proxy.connect();
    const hello = startup({ user: "app", database: "appdb" });
    const first = Buffer.from(serialize.sendSASLInitialResponseMessage("SCRAM-SHA-256", "n,,n=,r=abc"));
    const noise = fc.uint8Array({ maxLength: 60 }).map((bytes) => Buffer.from(bytes));
    const framed = (type: string) =>
      noise.map((body) => Buffer.concat([Buffer.from(type), ints(body.length + 4), body]));
    const damaged = fc.tuple(fc.nat(), fc.nat(255)).map(([at, byte]) => {
      const bytes = Buffer.concat([hello, first]);
      bytes[at % bytes.length] = byte;
      return bytes;
    });
    const steps = fc.constantFrom([], [sslRequest], [hello], [hello, first]);
    const property = fc.asyncProperty(
      steps,
      fc.oneof(noise, framed(""), framed("p"), framed("Q"), damaged),
      async (before, bytes) => {
        const { socket, closed } = await rawSocket(proxy.port);
        const answers: Buffer[] = [];
        socket.on("data", (chunk) => answers.push(chunk));
        for (const message of before) await Promise.all([socket.write(message), once(socket, "data")]);
        socket.end(bytes);
        await closed;
        expect(Buffer.concat(answers).includes(Buffer.concat([Buffer.from("R"), ints(8, 0)]))).toBe(false);
        expect(Buffer.concat(answers).includes("XX000")).toBe(false);
      },
    );
    await fc.assert(property, { seed: 6, numRuns: 300 });
    expect(await bystander.value("SELECT 1")).toBe(1);
  });

  test("random messages from a client that has logged in cost nobody else", async () => {
    await reconfigure({ settings: { default_pool_size: 1, log_connections: 0 } });
    const bystander = await rawClient(proxy.port);
    const body = fc.array(fc.constantFrom(0, 0, 0, 1, 0x53, 0x50, 0x61, 255), { maxLength: 10 });
    const message = fc
      .tuple(fc.constantFrom(..."QPBEDCSHFdcfp"), body)
      .map(([type, bytes]) => Buffer.concat([Buffer.from(type), ints(bytes.length + 4), Buffer.from(bytes)]));
    const property = fc.asyncProperty(fc.array(message, { maxLength: 6 }), async (messages) => {
      const { socket, closed } = await rawClient(proxy.port);
      socket.end(Buffer.concat(messages));
      await closed;
      expect(await bystander.run(Q("SELECT 7"))).toEqual([
        "columns ?column?",
        "row 7",
        "SELECT 1",
        "ready I",
      ]);
    });
    await fc.assert(property, { seed: 6, numRuns: 80 });
  });

  test("a server that asks for endless SCRAM iterations is refused", async () => {
    const ask = (kind: number, text: string) =>
      Buffer.concat([Buffer.from("R"), ints(8 + text.length, kind), Buffer.from(text)]);
    const mock = createServer((socket) =>
      socket
        .on("error", () => undefined)
        .on("data", (bytes) => {
          const nonce = /r=(.*)/.exec(String(bytes))?.[1];
          socket.write(nonce ? ask(11, `r=${nonce}x,s=c2FsdA==,i=2000000000`) : ask(10, "SCRAM-SHA-256\0\0"));
        }),
    ).listen(0, "127.0.0.1");
    onTestFinished(() => void mock.close());
    await once(mock, "listening");
    await reconfigure({
      settings: { server_tls_sslmode: "disable" },
      databases: { appdb: `port=${(mock.address() as any).port}` },
    });
    await expect(proxy.connect()).rejects.toThrow("over the limit of 100000");
  });

  test("with no list of users, the server checks each password, within the pool's size", async () => {
    const settings = {
      auth_file: undefined,
      listen_addr: "*",
      default_pool_size: 1,
      unix_socket_mode: "0750",
    };
    const asking = await proxyForTest(server, { settings });
    const attempt = (user: string, password: string) => tryLogin(user, password, {}, asking.port);
    expect(asking.log()).toMatch(/listening on 127\.0\.0\.1:\d+, (\[::1\]:\d+, )?\//);
    expect(statSync(join(asking.folder, `.s.PGSQL.${asking.port}`)).mode & 0o777).toBe(0o750);
    await server.admin("CREATE ROLE single LOGIN PASSWORD 'first' CONNECTION LIMIT 1");
    expect([await attempt("single", "first"), await attempt("single", "wrong")]).toEqual(["single", "28P01"]);
    await server.admin("ALTER ROLE single PASSWORD 'second'");
    expect(await attempt("single", "second")).toBe("single");
    expect(server.log()).not.toContain("too many connections");
    expect(await attempt("expired", "old")).toBe("28P01");
    await expect(connected(asking.url("appdb", "trusted:anything"))).rejects.toThrow("auth_type = trust");

    asking.configure({ settings: { ...settings, auth_type: "trust" } });
    await asking.admin("RELOAD");
    expect([
      await attempt("trusted", ""),
      await attempt("app", "wrong"),
      await attempt("app", "app-secret"),
    ]).toEqual(["trusted", "28P01", "app"]);
  });
});
