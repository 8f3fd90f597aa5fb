import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { builtIn } from "../../../src/postgres/proxy/catalogue/queries.js";
import { type Postgres, postgres18Bin, postgresBin, startPostgres } from "../../support/postgres.js";
import { until } from "../../support/processes.js";
import { startRelay } from "../../support/relay.js";
import { lacks } from "../../support/tools.js";
import { proxyForTest, startProxy, type TestProxy } from "./harness.js";
import { functionCall, ints, Q, rawClient } from "./raw.js";

const plpgsql = (head: string, body: string) =>
  `CREATE OR REPLACE FUNCTION ${head} LANGUAGE plpgsql AS $body$ BEGIN ${body}; END $body$;`;
const setter = (name: string, setting: string) =>
  `CREATE OR REPLACE FUNCTION ${name}(text) RETURNS text LANGUAGE sql AS $$SELECT set_config('${setting}', $1, false)$$;`;

const schema = `
  CREATE ROLE reader; GRANT reader TO app;
  CREATE FUNCTION as_admin() RETURNS void SECURITY DEFINER LANGUAGE sql AS 'SET session_replication_role = replica';
  CREATE FUNCTION native(text, text, bool) RETURNS text LANGUAGE internal AS 'set_config_by_name';
  CREATE FUNCTION remarked(text, text, bool) RETURNS text LANGUAGE internal AS 'set_config_by_name';
  COMMENT ON FUNCTION remarked IS 'fairgate: app.x';
  CREATE FUNCTION unknowable(text, text, bool) RETURNS text LANGUAGE internal AS 'set_config_by_name';
  SET ROLE app;
  ${setter("mark", "app.x")} ${setter('"Größe"', "app.x")} ${setter("set_tenant", "app.tenant")}
  CREATE TABLE docs AS SELECT n::text AS tenant FROM generate_series(0, 9) n;
  ALTER TABLE docs ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
  CREATE POLICY own ON docs USING (tenant = current_setting('app.tenant', true));
  ${plpgsql("middle() RETURNS void", "PERFORM public.MARK('1')")}
  ${plpgsql("outermost(n int) RETURNS void", "IF n > 0 THEN PERFORM outermost(n - 1); ELSE PERFORM middle(); END IF")}
  CREATE PROCEDURE commits() LANGUAGE plpgsql AS $$BEGIN SET app.x = 1; COMMIT; END$$;
  CREATE FUNCTION atomic() RETURNS text BEGIN ATOMIC SELECT set_config('app.x', '1', false); END;
  CREATE FUNCTION returned() RETURNS text RETURN mark('1');
  ${plpgsql("formatted() RETURNS void", "EXECUTE format('SET app.x = %L', 1)")}
  ${plpgsql("run(statement text) RETURNS void", "EXECUTE statement")}
  ${plpgsql("set_any(value text, name text) RETURNS void", "PERFORM set_config(name, value, false)")}
  ${plpgsql("set_through(text) RETURNS void", "PERFORM set_any('1', $1)")}
  ${plpgsql("set_computed(name text) RETURNS void", "EXECUTE format('SET app.%I = 1', name)")}
  ${plpgsql("set_prefixed(name text) RETURNS void", "name := 'app.' || name; PERFORM set_config(name, '1', false)")}
  CREATE FUNCTION defaulted(text DEFAULT mark('1')) RETURNS text LANGUAGE sql AS 'SELECT $1';
  ${plpgsql("fire() RETURNS trigger", "SET app.x = 1; RETURN NULL")}
  CREATE TABLE fired (n int); CREATE TRIGGER t AFTER INSERT ON fired FOR EACH ROW EXECUTE FUNCTION fire();
  CREATE TABLE deferred (n int);
  CREATE CONSTRAINT TRIGGER t AFTER INSERT ON deferred INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fire();
  ${plpgsql("writer() RETURNS void", "INSERT INTO fired VALUES (1)")}
  CREATE VIEW writable AS SELECT * FROM fired; CREATE VIEW writable_too AS SELECT * FROM writable;
  CREATE VIEW marking AS SELECT mark('1'); CREATE VIEW above AS SELECT * FROM marking;
  CREATE VIEW configuring AS SELECT set_config('app.x', '1', false);
  CREATE TABLE with_default (a text DEFAULT mark('1')); CREATE TABLE checked (a text CHECK (mark(a) <> ''));
  CREATE TABLE ruled (n int); CREATE RULE r AS ON INSERT TO ruled DO ALSO INSERT INTO fired VALUES (1);
  CREATE TABLE guarded AS SELECT 1 AS n; ALTER TABLE guarded ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
  CREATE POLICY p ON guarded USING (mark('1') = '1');
  CREATE TABLE whole (n int) PARTITION BY LIST (n); CREATE TABLE part PARTITION OF whole DEFAULT;
  CREATE TRIGGER t AFTER INSERT ON part FOR EACH ROW EXECUTE FUNCTION fire();
  CREATE TABLE parent (n int PRIMARY KEY); CREATE TABLE child (n int REFERENCES parent ON DELETE CASCADE);
  INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1);
  CREATE TRIGGER t AFTER DELETE ON child FOR EACH ROW EXECUTE FUNCTION fire();
  CREATE DOMAIN marked AS text CHECK (mark(VALUE) <> ''); CREATE TABLE typed (a marked);
  CREATE OPERATOR @!@ (RIGHTARG = text, FUNCTION = mark);
  CREATE FUNCTION step(text, text) RETURNS text LANGUAGE sql AS 'SELECT mark($2)';
  CREATE AGGREGATE gather(text) (SFUNC = step, STYPE = text);
  CREATE TABLE plain (n int); INSERT INTO plain VALUES (1);
  CREATE FUNCTION extra(plain) RETURNS text LANGUAGE sql AS $$SELECT mark('1')$$;
  ${plpgsql("local_only() RETURNS void", "PERFORM set_config('app.x', '1', true); SET LOCAL work_mem = '5MB'; RAISE DEBUG 'set nothing'")}
  ${plpgsql("updater(name text) RETURNS void", "EXECUTE 'UPDATE plain ' || 'SET ' || name || ' = 1'")}
  ${plpgsql("hide() RETURNS void", "SET work_mem = '77MB'; SET ROLE reader")}
  ${plpgsql("take() RETURNS void", "PERFORM pg_advisory_lock(1); CREATE TEMP TABLE scratch ()")}
  ${plpgsql("give() RETURNS void", "PERFORM pg_advisory_unlock(1); DROP TABLE scratch")}
  CREATE FUNCTION nested() RETURNS void LANGUAGE sql AS 'DO $$BEGIN SET app.x = 1; END$$';
  ${plpgsql("nested_call() RETURNS void", "DO $$BEGIN PERFORM middle(); END$$")}
  ${plpgsql("nested_string() RETURNS void", "EXECUTE 'DO $$BEGIN SET app.x = 1; END$$'")}
  ${plpgsql("run_loudly(statement text) RETURNS void", "RAISE DEBUG 'Update begins'; EXECUTE statement")}
  ${plpgsql("run_formatted(text) RETURNS void", "EXECUTE format('%s', $1)")}
  ${plpgsql("escaped() RETURNS void", String.raw`EXECUTE E'SELECT\nmark(\'1\')'`)}
  ${plpgsql("appended(script text) RETURNS void", "UPDATE plain SET n = 1; EXECUTE 'SELECT 1;' || 'SET app.x = 1'")}
  ${plpgsql("opened(c refcursor) RETURNS void", "OPEN c FOR INSERT INTO fired VALUES (1) RETURNING n; MOVE c")}
  ${plpgsql("set_joined() RETURNS void", "EXECUTE 'SET' || ' app.x = 1'")}
  ${plpgsql("set_formatted(name text) RETURNS void", "EXECUTE format('SELECT set_config(''%s'', ''1'', false)', name)")}
  ${plpgsql("set_shifted(OUT text, text, text)", "PERFORM set_config($2, $3, false)")}
  ${plpgsql("set_selected(n int, name text) RETURNS void", "SELECT 1, 'app.x' INTO n, name; PERFORM set_config(name, '1', false)")}
  CREATE VIEW locking AS SELECT pg_try_advisory_lock(2)`;

const readX = "SELECT coalesce(current_setting('app.x', true), '')";

describe.each([
  ["PostgreSQL", postgresBin],
  ["PostgreSQL 18", postgres18Bin],
])("state that is set inside functions, on %s", (name, bin) => {
  describe.skipIf(lacks(name, bin))("through the proxy", () => {
    let server: Postgres;
    let proxy: TestProxy;
    const databases = { appdb: "pool_size=3", one: "dbname=appdb pool_size=1" };
    const settings = { stateful_functions: "public.native:app.x, unknowable" };

    beforeAll(async () => {
      server = await startPostgres({ bin });
      await server.admin(schema);
      proxy = await startProxy(server, { databases, settings });
    });
    afterAll(async () => {
      await proxy?.remove();
      await server?.remove();
    });

    const pins = async () => (await proxy.admin("SHOW CLIENTS")).flatMap((row) => row.pinned ?? []);

    /** On a pool of one, where whatever leaks must show. */
    async function expectToFollow(sql: string, values?: string[]) {
      const [mine, other] = [await proxy.connect("one"), await proxy.connect("one")];
      await mine.query(sql, values);
      expect(await pins()).toEqual([]);
      expect([await other.value(readX), await mine.value(readX), await other.value(readX)]).toEqual([
        "",
        "1",
        "",
      ]);
    }

    test("under row-level security, each tenant reads its own rows", async () => {
      const reads = Array.from({ length: 10 }, async (_, tenant) => {
        const client = await proxy.connect();
        await client.query({ name: "enter", text: "SELECT set_tenant($1)", values: [tenant] });
        const seen = new Set();
        for (let round = 0; round < 10; round++)
          seen.add(await client.value("SELECT string_agg(tenant, '') FROM docs"));
        return [...seen].join();
      });
      expect((await Promise.all(reads)).join("")).toBe("0123456789");
    });

    test.each<[string, string[]?]>([
      ["SELECT public.mark /* ( */ ('1')"],
      [`SELECT "Größe"('1')`],
      ["SELECT outermost(2)"],
      ["CALL commits()"],
      ["DO $$BEGIN PERFORM middle(); END$$"],
      ["SELECT atomic()"],
      ["SELECT returned()"],
      ["SELECT formatted()"],
      ["SELECT run('SET app.x = 1')"],
      ["SELECT run('SELECT middle()')"],
      ["SELECT set_any('1', 'app.x')"],
      ["SELECT set_any($1, $2)", ["1", "app.x"]],
      ["SELECT set_through('app.x')"],
      ["SELECT defaulted()"],
      ["INSERT INTO fired VALUES ($1)", ["1"]],
      ["WITH w AS (INSERT INTO fired VALUES (1)) SELECT 1"],
      ["BEGIN; INSERT INTO deferred VALUES (1); COMMIT"],
      ["SELECT writer()"],
      ["INSERT INTO writable_too VALUES (1)"],
      ["TABLE above"],
      ["SELECT * FROM configuring"],
      ["INSERT INTO with_default DEFAULT VALUES"],
      ["INSERT INTO checked VALUES ('1')"],
      ["INSERT INTO ruled VALUES (1)"],
      ["SELECT * FROM guarded"],
      ["INSERT INTO whole VALUES (1)"],
      ["DELETE FROM parent"],
      ["SELECT '1'::marked"],
      ["INSERT INTO typed VALUES ('1')"],
      ["SELECT @!@ '1'"],
      ["SELECT gather('1')"],
      ["SELECT p.extra FROM plain p"],
      ["PREPARE p AS SELECT mark('1'); EXECUTE p; DEALLOCATE p"],
      ["SELECT nested()"],
      ["SELECT nested_call()"],
      ["SELECT nested_string()"],
      ["SELECT run_loudly('SET app.x = 1')"],
      ["SELECT run_formatted('SET app.x = 1')"],
      ["SELECT escaped()"],
      [String.raw`DO E'BEGIN\nSET app.x = 1;\nEND'`],
      [String.raw`SELECT set_config(E'app\x2ex', '1', false)`],
      ["SELECT appended('')"],
      ["SELECT opened('c')"],
      ["SELECT native('app.x', '1', false)"],
      ["SELECT remarked('app.x', '1', false)"],
    ])("what %s sets follows its client, and reaches nobody else", (...[sql, values]) =>
      expectToFollow(sql, Array.isArray(values) ? values : undefined),
    );

    test("so does what a statement from PREPARE sets later, and a call by the function's id", async () => {
      const [mine, other] = [await rawClient(proxy.port, { database: "one" }), await proxy.connect("one")];
      for (const sql of ["PREPARE p AS SELECT mark($1)", "EXECUTE p('2')", "DEALLOCATE p"])
        await mine.run(Q(sql));
      expect([await other.value(readX), await mine.run(Q(readX))]).toEqual([
        "",
        expect.arrayContaining(["row 2"]),
      ]);
      const [{ oid }] = await server.admin("SELECT 'middle'::regproc::oid");
      mine.send(functionCall(oid));
      await mine.read();
      expect([await other.value(readX), await mine.run(Q(readX))]).toEqual([
        "",
        expect.arrayContaining(["row 1"]),
      ]);
    });

    test("a name is known in a client's own encoding", async () => {
      const [mine, other] = [
        await rawClient(proxy.port, { database: "one", client_encoding: "LATIN1" }),
        await proxy.connect("one"),
      ];
      const sql = Buffer.from(`SELECT "Größe"('1')\0`, "latin1");
      expect(await mine.run(Buffer.concat([Buffer.from("Q"), ints(sql.length + 4), sql]))).toContain("row 1");
      expect(await other.value(readX)).toBe("");
    });

    test("a role and a built-in setting follow too", async () => {
      const [mine, other] = [await proxy.connect("one"), await proxy.connect("one")];
      const read = "SELECT current_user || current_setting('work_mem')";
      await mine.query("SELECT hide()");
      expect([await other.value(read), await mine.value(read)]).toEqual(["app4MB", "reader77MB"]);
    });

    test.each([
      ["SELECT take()", "advisory lock, temporary object", "SELECT give()"],
      ["TABLE locking", "advisory lock", "SELECT pg_advisory_unlock(2)"],
      ["SELECT set_computed('x')", "setting", "DISCARD ALL"],
      ["SELECT set_any('1', 'app.' || 'x')", "setting", "DISCARD ALL"],
      ["SELECT set_prefixed('x')", "setting", "DISCARD ALL"],
      ["SELECT set_joined()", "setting", "DISCARD ALL"],
      ["SELECT set_formatted('app.x')", "setting", "DISCARD ALL"],
      ["SELECT set_shifted('app.x', '1')", "setting", "DISCARD ALL"],
      ["SELECT set_selected(0, 'app.y')", "setting", "DISCARD ALL"],
      ["SELECT as_admin()", "setting", "DISCARD ALL"],
    ])("%s pins its client", async (sql, reason, release) => {
      const client = await proxy.connect();
      await client.query(sql);
      expect(await pins()).toEqual([reason]);
      await client.query(release);
      expect(await pins()).toEqual([]);
    });

    test("set_config pins a client that calls it by its id", async () => {
      const client = await rawClient(proxy.port);
      client.send(functionCall(builtIn.setConfig, "app.x", "1", "false"));
      await client.read();
      expect(await pins()).toEqual(["setting"]);
    });

    test("a function that the operator names with no more keeps its backend, which closes after it", async () => {
      const mine = await proxy.connect("one");
      const pid = await mine.value("SELECT pg_backend_pid(), unknowable('app.x', '1', false)");
      expect(await pins()).toEqual(["function"]);
      await mine.end();
      expect(await (await proxy.connect("one")).value("SELECT pg_backend_pid()")).not.toBe(pid);
    });

    test("what a function in connect_query set outlives a wipe", async () => {
      const primed = await proxyForTest(server, { databases: { appdb: "connect_query='SELECT middle()'" } });
      const client = await primed.connect();
      await client.query("DISCARD ALL");
      expect(await client.value(readX)).toBe("1");
    });

    test("ordinary statements cost no extra round trip", async () => {
      const relay = await startRelay(server);
      const client = await (await proxyForTest(relay, { databases })).connect("one");
      const statements = [
        ...[
          "SELECT * FROM fired FOR UPDATE",
          "SELECT local_only()",
          "SELECT updater('n')",
          "SELECT 'mark(1)' AS mark",
        ],
        ...["BEGIN", "INSERT INTO plain (n) VALUES (abs(2))", "SELECT count(*) FROM docs", "COMMIT"],
      ];
      /** How often the proxy began to speak to the server while `sql` ran. */
      async function roundTrips(sql: string) {
        const from = relay.steps.length;
        await client.query(sql);
        const own = relay.steps.find((step, index) => index >= from && step.text.includes(sql))!.connection;
        const speakers = relay.steps
          .slice(from)
          .flatMap((step) => (step.connection === own ? step.from[0] : []));
        return speakers.join("").match(/c+/g)!.length;
      }
      for (const sql of statements) expect([sql, await roundTrips(sql)]).toEqual([sql, 1]);
      expect(await roundTrips("SELECT mark('1')")).toBe(2);
      relay.remove();
    });

    describe("as the schema changes", () => {
      test("a function that comes through the proxy is known at once, in every pool (CA1)", async () => {
        const migration = await proxy.connect();
        await migration.query(`CREATE FUNCTION changing(text) RETURNS text LANGUAGE sql AS 'SELECT $1'`);
        await (await proxy.connect("one")).query("SELECT changing('1')");
        await migration.query(setter("changing", "app.x"));
        await expectToFollow("SELECT changing('1')");
        await expectToFollow(
          `BEGIN; ${setter("pg_temp.brief", "app.y")} ${setter("fresh", "app.x")} SELECT fresh('1'); DROP FUNCTION pg_temp.brief; COMMIT`,
        );
      });

      test("a new function is known at its first call, wherever it was made", async () => {
        const [mine, other] = [await proxy.connect("one"), await proxy.connect("one")];
        await expect(mine.query("SELECT late('1')")).rejects.toMatchObject({ code: "42883" });
        await mine.query("BEGIN");
        await server.admin(setter("late", "app.x"));
        await mine.query("SELECT late('1') FROM plain");
        await mine.query("COMMIT");
        expect([await other.value(readX), await mine.value(readX)]).toEqual(["", "1"]);
      });

      test("a trigger that was added elsewhere is found, and what it left meanwhile is wiped (CA2)", async () => {
        await server.admin("CREATE TABLE quiet (n int); GRANT ALL ON quiet TO app");
        const [mine, other] = [await proxy.connect("one"), await proxy.connect("one")];
        await mine.query("INSERT INTO quiet VALUES (1)");
        await mine.query("BEGIN");
        await server.admin("CREATE TRIGGER t AFTER INSERT ON quiet FOR EACH ROW EXECUTE FUNCTION fire()");
        await mine.query("INSERT INTO quiet VALUES (1); COMMIT");
        await until(async () => (await mine.query("SELECT 1")) && (await other.value(readX)) === "");
        await expectToFollow("INSERT INTO quiet VALUES (1)");
      });

      test.each([
        `${setter("fleeting", "app.x")} SELECT fleeting('1'); DROP FUNCTION fleeting`,
        "CREATE TRIGGER t AFTER INSERT ON plain EXECUTE FUNCTION fire(); INSERT INTO plain VALUES (1); DROP TRIGGER t ON plain",
      ])("code that is made, run and dropped in one transaction leaves nothing: %s", async (sql) => {
        const [mine, other] = [await proxy.connect("one"), await proxy.connect("one")];
        await mine.query(sql);
        expect(await other.value(readX)).toBe("");
      });

      test("an event trigger is set off by DDL", async () => {
        await server.admin(`${plpgsql("on_ddl() RETURNS event_trigger", "SET app.x = 1")}
          CREATE EVENT TRIGGER e ON ddl_command_end WHEN TAG IN ('CREATE SCHEMA') EXECUTE FUNCTION on_ddl()`);
        await expectToFollow("CREATE SCHEMA made");
        await server.admin("DROP EVENT TRIGGER e");
      });

      test("a locked table does not hold up the reading", async () => {
        const [locker, client] = [await proxy.connect(), await proxy.connect()];
        await locker.query("BEGIN; LOCK fired, above, with_default, guarded");
        const fresh = await proxyForTest(server);
        expect(await (await fresh.connect()).value("SELECT mark('1')")).toBe("1");
        await client.query(setter("meanwhile", "app.x"));
      });

      test("a sequence with a cache loses no values, though it came after the proxy", async () => {
        const clients = await Promise.all([1, 2, 3, 4].map(() => proxy.connect("one")));
        await clients[0].query("INSERT INTO plain VALUES (1)");
        await server.admin(
          "CREATE TABLE counted (id int GENERATED ALWAYS AS IDENTITY (CACHE 1000)); GRANT ALL ON counted TO app",
        );
        const ids = [];
        for (const client of clients)
          ids.push(await client.value("INSERT INTO counted DEFAULT VALUES RETURNING id"));
        expect(ids).toEqual([1, 2, 3, 4]);
      });

      test("beside such a sequence, a function's lastval() is never another client's (V1)", async () => {
        await server.admin("CREATE DATABASE cached OWNER app");
        const cached = await proxyForTest(server, { databases: { cached: "pool_size=1" } });
        const [mine, other] = [await cached.connect("cached"), await cached.connect("cached")];
        await mine.query(`CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY (CACHE 1000));
          CREATE FUNCTION last_id() RETURNS bigint LANGUAGE sql AS 'SELECT lastval()';
          CREATE FUNCTION add() RETURNS bigint LANGUAGE sql AS 'INSERT INTO t DEFAULT VALUES; SELECT last_id()'`);
        await other.query("SELECT 1");
        expect([await mine.value("SELECT add()"), await other.value("SELECT add()")]).toEqual(["1", "2"]);
        await expect(mine.query("SELECT last_id()")).rejects.toMatchObject({ code: "55000" });
      });
    });

    test("where the catalogue cannot be read, that is said, and a backend is wiped between clients (CA2)", async () => {
      await server.admin("CREATE DATABASE closed OWNER app");
      await server.admin(
        `${setter("mark", "app.x")} REVOKE SELECT ON pg_proc FROM PUBLIC`,
        undefined,
        "closed",
      );
      const blind = await proxyForTest(server, { databases: { closed: "pool_size=1" } });
      const [mine, other] = [await blind.connect("closed"), await blind.connect("closed")];
      await mine.query("SELECT mark('1')");
      expect(await other.value(readX)).toBe("");
      expect(blind.log().match(/cannot read the functions of app@closed: permission denied/g)).toHaveLength(
        1,
      );
    });

    test("the ids of the built-in functions are the server's", async () => {
      const idsOf = async (pattern: string) =>
        (await server.admin("SELECT oid FROM pg_proc WHERE proname ~ $1 ORDER BY 1", [`^(${pattern})$`])).map(
          (row) => row.oid,
        );
      expect(builtIn).toEqual({
        setConfig: (await idsOf("set_config"))[0],
        nextval: (await idsOf("nextval"))[0],
        lock: await idsOf("pg_advisory_lock.*"),
        tryLock: await idsOf("pg_try_advisory_lock.*"),
        unlock: await idsOf("pg_advisory_unlock.*"),
        transactionLock: await idsOf("pg_advisory_xact_lock.*"),
      });
    });
  });
});
