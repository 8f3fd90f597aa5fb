import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { type Postgres, postgresBin, startPostgres } from "../../support/postgres.js";
import { lacks } from "../../support/tools.js";
import { startProxy, type TestProxy } from "./harness.js";
import { B, E, ints, P, Q, rawClient, S } from "./raw.js";

describe.skipIf(lacks("PostgreSQL", postgresBin))("session state in transaction mode", () => {
  let server: Postgres;
  let proxy: TestProxy;
  const databases = {
    appdb: "pool_size=2",
    // With one backend, whatever leaks must show.
    one: "dbname=appdb pool_size=1",
    ids: "dbname=appdb pool_size=1",
    busy: "dbname=appdb pool_size=3",
    primed: "dbname=appdb pool_size=1 connect_query='SET work_mem = ''48MB'''",
    session: "dbname=appdb pool_size=1 pool_mode=session",
    statement: "dbname=appdb pool_size=1 pool_mode=statement",
  };

  beforeAll(async () => {
    server = await startPostgres();
    await server.admin(`
      CREATE ROLE reader; GRANT reader TO app; ALTER ROLE app SET app.region = 'north';
      SET ROLE app; CREATE SCHEMA tenant;
      CREATE TABLE items (id serial, owner int); CREATE TABLE notes (body text);
      CREATE FUNCTION hide() RETURNS void LANGUAGE plpgsql AS $$BEGIN SET work_mem = '77MB'; SET ROLE reader; END$$;
      CREATE FUNCTION travel() RETURNS void LANGUAGE plpgsql AS $$BEGIN SET TIME ZONE 'Asia/Tokyo'; END$$`);
    proxy = await startProxy(server, { databases });
  });
  afterAll(async () => {
    await proxy?.remove();
    await server?.remove();
  });

  const pinOf = async (name: string) =>
    (await proxy.admin("SHOW CLIENTS")).find((row) => row.application_name === name).pinned;

  test.each([
    ["SET search_path = tenant, public", "search_path", "tenant, public"],
    ["SET ROLE reader", "role", "reader"],
    ["/* a /* nested */ comment */ set SESSION work_mem TO '9MB'", "work_mem", "9MB"],
    ["SET TIME ZONE 'Europe/Oslo'", "TimeZone", "Europe/Oslo"],
    ["SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY", "default_transaction_read_only", "on"],
    [String.raw`SET app.user_name = 'Åse ''the'' \ one'`, "app.user_name", String.raw`Åse 'the' \ one`],
    ["SET local.tenant = 4", "local.tenant", "4"],
    ["SELECT 1; SELECT pg_catalog.set_config('app.tenant', '7', false)", "app.tenant", "7"],
    ["BEGIN; SET lock_timeout = '3s'; SET LOCAL lock_timeout = '4s'; COMMIT", "lock_timeout", "3s"],
    ["DO $$BEGIN IF true THEN EXECUTE 'SET app.deep = 1'; END IF; END$$", "app.deep", "1"],
    [
      "DO $$BEGIN PERFORM CASE WHEN true THEN set_config('app.chosen', '1', false) END; END$$",
      "app.chosen",
      "1",
    ],
    ["SET app.region = ''", "app.region", ""],
    [`SET app.${"n".repeat(70)} = 1`, `app.${"n".repeat(63)}`, "1"],
    ["UPDATE pg_settings SET setting = 'off' WHERE name = 'enable_seqscan'", "enable_seqscan", "off"],
    ["SELECT travel()", "TimeZone", "Asia/Tokyo"],
  ])("%s follows its client and reaches nobody else (U1, U2)", async (sql, name, value) => {
    const [mine, other] = [await proxy.connect("one"), await proxy.connect("one")];
    const read = `SELECT coalesce(current_setting('${name}', true), '')`;
    const before = await other.value(read);
    await mine.query(sql);
    expect([await other.value(read), await mine.value(read), await other.value(read)]).toEqual([
      before,
      value,
      before,
    ]);
    expect(before).not.toBe(value);
  });

  /** A Query of these very bytes. */
  const bytesQ = (sql: string) =>
    Buffer.concat([Buffer.from("Q"), ints(sql.length + 5), Buffer.from(`${sql}\0`, "latin1")]);

  test.each([
    ["SJIS", "\x95\x5c"],
    ["SJIS", "\xb1\\\\"],
    ["BIG5", "\xb3\x5c"],
    ["GBK", "\x95\x5c"],
    ["GB18030", "\x81\x30\x81\x30\x95\x5c"],
  ])("in %s, the bytes %j hide no SET, even right behind the change of encoding", async (encoding, text) => {
    const other = await proxy.connect("one");
    const statement = bytesQ(`select E'${text}'; set app.tenant = 'first'`);
    for (const ahead of [[], [Q(`SET NAMES '${encoding}'`)]]) {
      const mine = await rawClient(proxy.port, {
        database: "one",
        client_encoding: ahead[0] ? "UTF8" : encoding,
      });
      expect((await mine.run(...ahead, statement)).slice(-2)).toEqual(["SET", "ready I"]);
      expect(await other.value("SHOW app.tenant")).toBe("");
      expect(await mine.run(Q("SHOW app.tenant"))).toContain("row first");
    }
  });

  test("nor does a backslash, right behind a change of standard_conforming_strings", async () => {
    const [mine, other] = [await rawClient(proxy.port, { database: "one" }), await proxy.connect("one")];
    await mine.run(
      Q("SET standard_conforming_strings = off"),
      Q(String.raw`SELECT '\''; SET app.tenant = 'first'`),
    );
    expect(await other.value("SHOW app.tenant")).toBe("");
  });

  test("portals that are bound and never run cannot pile up without limit", async () => {
    const client = await rawClient(proxy.port);
    await client.run(P("", "COPY notes TO STDOUT"), S);
    const portals = Array.from({ length: 1001 }, (_, index) => `p${index}`);
    const run = await client.run(...portals.flatMap((portal) => [B("", [], portal), E(portal)]), S);
    expect(run.filter((reply) => reply.startsWith("COPY"))).toHaveLength(1001);
    expect(await client.run(...portals.map((portal) => B("", [], portal)), S)).toContain("error 54000");
  });

  test("a setting that a parameter names follows its client, and does not pin it", async () => {
    const [mine, other] = [await proxy.connect("one"), await proxy.connect("one")];
    await mine.query("SELECT set_config($1, $2, $3)", ["app.Bound", "yes", false]);
    expect(await other.value("SHOW app.bound")).toBe("");
    expect(await mine.value("SHOW app.bound")).toBe("yes");
  });

  test("SET LOCAL, a SET that was rolled back and a SET that was refused do not last", async () => {
    const [mine, other] = [await proxy.connect("one"), await proxy.connect("one")];
    await mine.query("BEGIN; SET LOCAL work_mem = '5MB'; SELECT set_config('app.x', '1', true); COMMIT");
    await mine.query("BEGIN; SET work_mem = '6MB'; SET ROLE reader; ROLLBACK");
    await mine.query("BEGIN; SAVEPOINT s; SET work_mem = '7MB'; ROLLBACK TO s; COMMIT");
    await expect(mine.query("SET log_statement = 'all'")).rejects.toMatchObject({ code: "42501" });
    await other.query("SELECT 1");
    expect(
      await mine.value("SELECT current_user || current_setting('work_mem') || current_setting('app.x')"),
    ).toBe("app4MB");
  });

  test.each(["RESET ALL; RESET ROLE", "DISCARD ALL", "SET work_mem TO DEFAULT; RESET app.who; RESET ROLE"])(
    "startup options follow their client, and %s goes back to them (U4)",
    async (reset) => {
      const mine = await proxy.connect("one", {
        options: String.raw`-c work_mem=2MB --app.who=a\ b -crole=reader`,
      });
      const other = await proxy.connect("one");
      const read =
        "SELECT concat_ws('/', current_user, current_setting('work_mem'), current_setting('app.who', true))";
      expect([await mine.value(read), await other.value(read)]).toEqual(["reader/2MB/a b", "app/4MB/"]);
      await mine.query("SET work_mem = '3MB'; SET app.who = 'c'; SET ROLE app");
      await mine.query(reset);
      expect([await mine.value(read), await other.value(read)]).toEqual(["reader/2MB/a b", "app/4MB/"]);
    },
  );

  test("a startup option that the server refuses fails the login, in the server's words", async () => {
    await expect(proxy.connect("one", { options: "-c work_mem=lots" })).rejects.toMatchObject({
      code: "22023",
      severity: "FATAL",
    });
  });

  test("a client is told of its own reported settings, and never of another's (E3)", async () => {
    const mine = await rawClient(proxy.port, { database: "one", TimeZone: "Europe/Oslo" });
    const other = await rawClient(proxy.port, { database: "one" });
    expect(await other.run(Q("SET DateStyle = 'German'"))).toEqual([
      "SET",
      "status DateStyle=German, DMY",
      "ready I",
    ]);
    expect(await mine.run(Q("RESET ALL"), Q("SHOW TimeZone"))).toEqual([
      "RESET",
      "ready I",
      "columns TimeZone",
      "row Europe/Oslo",
      "SHOW",
      "ready I",
    ]);
  });

  test("what connect_query set outlives RESET ALL", async () => {
    const client = await proxy.connect("primed");
    await client.query("SET work_mem = '1MB'");
    await client.query("RESET ALL");
    expect(await client.value("SHOW work_mem")).toBe("48MB");
  });

  test.each([
    [
      "advisory lock",
      "SELECT pg_advisory_lock(1), pg_try_advisory_lock(1)",
      "SELECT pg_advisory_unlock(1)",
      "SELECT pg_advisory_unlock(1)",
    ],
    ["temporary object", "CREATE TEMP TABLE a (); SELECT 1 INTO TEMP b", "DROP TABLE a", "DISCARD TEMP"],
    [
      "held cursor",
      "DECLARE c CURSOR WITH HOLD FOR SELECT 1",
      "BEGIN; DECLARE d CURSOR FOR SELECT 1; CLOSE d; END",
      "CLOSE c",
    ],
    ["PREPARE", "PREPARE a AS SELECT 1; PREPARE b AS SELECT 2", "DEALLOCATE a", "DEALLOCATE PREPARE b"],
    ["setting", "SELECT set_config('app.' || 'made', '1', false)", "SELECT 1", "DISCARD ALL"],
  ])("%s pins its client until all of it is released", async (reason, take, releaseSome, releaseRest) => {
    const [mine, other] = [await proxy.connect("appdb", { application_name: reason }), await proxy.connect()];
    await mine.query(take);
    const pid = await mine.value("SELECT pg_backend_pid()");
    await mine.query(releaseSome);
    expect(await pinOf(reason)).toBe(reason);
    expect(await other.value("SELECT pg_backend_pid()")).not.toBe(pid);
    expect(await mine.value("SELECT pg_backend_pid()")).toBe(pid);
    await mine.query(releaseRest);
    expect(await pinOf(reason)).toBeNull();
  });

  test.each([
    "SELECT pg_advisory_unlock_all();\nCLOSE ALL;\nUNLISTEN *;\nRESET ALL;",
    "SELECT pg_advisory_xact_lock(1)",
    "BEGIN; LISTEN a; CREATE TEMP TABLE t (); ROLLBACK",
    "BEGIN; CREATE TEMP TABLE t () ON COMMIT DROP; COMMIT",
    "SELECT 'pg_advisory_lock(1); LISTEN a', $x$; PREPARE $x$ -- ; LISTEN b",
  ])("%j does not pin", async (sql) => {
    const client = await proxy.connect("one", { application_name: "free" });
    await client.query(sql);
    expect(await pinOf("free")).toBeNull();
  });

  test.each(["one", "session"])("all that a client leaves behind in %s is wiped (U2)", async (database) => {
    const leaver = await rawClient(proxy.port, { database });
    await leaver.run(Q("SELECT pg_advisory_lock(5); LISTEN a; CREATE TEMP TABLE t (); SET ROLE reader"));
    leaver.socket.destroy();
    const next = await proxy.connect(database);
    const left = `SELECT concat_ws('/', current_user, to_regclass('t'), (SELECT count(*) FROM pg_listening_channels()),
      (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'))`;
    expect(await next.value(left)).toBe("app/0/0");
  });

  test("in session mode a client keeps its backend, and its statements keep their names", async () => {
    const mine = await rawClient(proxy.port, { database: "session" });
    await mine.run(P("own", "SELECT 5"), S);
    const waiting = (await proxy.connect("session")).value(
      "SELECT count(*)::int FROM pg_prepared_statements",
    );
    await proxy.untilWaiting(1);
    expect(await mine.run(Q("EXECUTE own"))).toContain("row 5");
    mine.socket.destroy();
    expect(await waiting).toBe(0);
  });

  test("statement mode refuses a transaction block", async () => {
    const client = await rawClient(proxy.port, { database: "statement" });
    expect(await client.run(Q("SELECT 1"))).toContain("row 1");
    expect(await client.run(Q("BEGIN"))).toEqual(["BEGIN", "error 08P01", "closed"]);
    expect(await (await proxy.connect("statement")).value("SELECT now() = statement_timestamp()")).toBe(true);
  });

  test("lastval() and currval() never give another client's id (V1)", async () => {
    const [mine, other] = [await proxy.connect("ids"), await proxy.connect("ids")];
    await mine.query("INSERT INTO items DEFAULT VALUES");
    const id = await other.value("INSERT INTO items DEFAULT VALUES RETURNING id");
    expect(await other.value("SELECT lastval()::int")).toBe(id);
    await expect(mine.query("SELECT lastval()")).rejects.toMatchObject({
      code: "55000",
      hint: expect.stringContaining("RETURNING"),
    });
    await other.query("INSERT INTO items DEFAULT VALUES");
    await mine.query("INSERT INTO notes VALUES ('no sequence')");
    await expect(mine.query("SELECT currval($1)", ["items_id_seq"])).rejects.toMatchObject({ code: "55000" });
  });

  test("under load, lastval() gives the client's own id or an error, and the pool learns to wait for it", async () => {
    const outcomes = await Promise.all(
      Array.from({ length: 12 }, async (_, owner) => {
        const client = await rawClient(proxy.port, { database: "busy" });
        const seen = [];
        for (let round = 0; round < 15; round++) {
          const inserted = await client.run(
            P("", `INSERT INTO items (owner) VALUES (${owner}) RETURNING id`),
            B(""),
            E(),
            S,
          );
          const read = (await client.run(Q("SELECT lastval()"))).find((reply) => /^(row|error)/.test(reply));
          seen.push(read === inserted[2] ? "own" : read);
        }
        return seen;
      }),
    );
    expect(outcomes.flat().filter((outcome) => outcome !== "own" && outcome !== "error 55000")).toEqual([]);
    expect(outcomes.flat().filter((outcome) => outcome === "own").length).toBeGreaterThan(60);
  });

  test("server_reset_query_always wipes what a function set, and replays what is tracked", async () => {
    proxy.configure({ databases, settings: { server_reset_query_always: 1, inspect_functions: 0 } });
    await proxy.admin("RELOAD");
    const [mine, other] = [await proxy.connect("one"), await proxy.connect("one")];
    await mine.query("SET search_path = tenant, public");
    await mine.query("SELECT hide()");
    expect(await other.value("SELECT current_user || current_setting('work_mem')")).toBe("app4MB");
    expect(await mine.value("SHOW search_path")).toBe("tenant, public");
  });
});
