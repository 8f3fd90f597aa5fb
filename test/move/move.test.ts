import { readFileSync } from "node:fs";
import Database from "better-sqlite3";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { designForMysql } from "../../dist/move/mysql/design.js";
import { readSchema } from "../../dist/move/source/schema.js";
import { Snapshot } from "../../dist/move/source/snapshot.js";
import { fairgate } from "../cli/fairgate.js";
import { startNode } from "../support/processes.js";
import { scratchFile } from "../support/scratch.js";
import { fileWith, move, noEpochs, relayed, series, type Server, servers } from "./support.js";

const moved = { outcome: "moved", problems: [] };
const placesOf = ({ problems }: { problems: any[] }) =>
  problems.map(({ table, column, row }) => `${table}.${column} ${row}`);

describe.each(servers())("to $name", ({ name, start }) => {
  const isPostgres = name === "PostgreSQL";
  let server: Server;
  beforeAll(async () => void (server = await start()), 120_000);
  afterAll(() => server.remove());

  test("keys, indexes, defaults and identities work afterwards, whatever the names", async () => {
    const { url, query } = await server.database();
    const file = fileWith(`
      CREATE TABLE "order" (id INTEGER PRIMARY KEY AUTOINCREMENT, "totalCents" INTEGER NOT NULL DEFAULT -5,
        "user" INTEGER REFERENCES USER ON DELETE CASCADE, note TEXT DEFAULT 'it''s \\ é?', paid BOOLEAN DEFAULT FALSE,
        made DATETIME DEFAULT CURRENT_TIMESTAMP, "a ""b"" \`c\`" TEXT DEFAULT (datetime('now')));
      CREATE TABLE User (id INTEGER PRIMARY KEY, email VARCHAR(3) UNIQUE COLLATE NOCASE, last REFERENCES "order" (id));
      CREATE TABLE pair (a TEXT, b INT, PRIMARY KEY (b, a)) WITHOUT ROWID;
      CREATE TABLE part (a TEXT, b INT, FOREIGN KEY (a, b) REFERENCES pair (a, b));
      CREATE UNIQUE INDEX "one each" ON part (a, b DESC);
      INSERT INTO User VALUES (0, 'ann@example.com', 1), (7, 'bob', NULL);
      INSERT INTO "order" (id, "totalCents", "user") VALUES (1, 250, 7), (40, 1, 0);
      DELETE FROM "order" WHERE id = 40;
      INSERT INTO pair VALUES ('x', 1), ('X', 1), ('x ', 1);
      INSERT INTO part VALUES ('x', 1)`);
    const before = readFileSync(file);
    const result = await fairgate("move", "--json", file, url);
    const rows = Object.entries({ order: 1, User: 2, pair: 3, part: 1 });
    expect(result.status, result.stderr).toBe(0);
    expect(JSON.parse(result.stdout)).toEqual({
      tables: rows.map(([name, rows]) => ({ name, rows, verified: true })),
      skipped: isPostgres ? [{ kind: "collation", name: "User.email", reason: expect.any(String) }] : [],
    });
    expect(result.stderr).toContain("Names keep their case");
    expect(readFileSync(file).equals(before)).toBe(true);

    await query(`INSERT INTO "order" ("user") VALUES (0); INSERT INTO "User" (email) VALUES ('cy')`);
    const [first, added] = await query(`SELECT * FROM "order" ORDER BY id`);
    expect(first).toMatchObject({ id: 1, totalCents: 250 });
    expect(added).toMatchObject({ id: 41, totalCents: -5, note: "it's \\ é?", paid: isPostgres ? false : 0 });
    for (const now of [added.made.getTime(), Date.parse(`${added['a "b" `c`']}Z`)])
      expect(Math.abs(now - Date.now())).toBeLessThan(600_000);
    expect(await query(`SELECT id FROM "User" ORDER BY id`)).toEqual([{ id: 0 }, { id: 7 }, { id: 8 }]);
    const refused = {
      [`INSERT INTO "order" ("user") VALUES (99)`]: /foreign key/,
      [`UPDATE "User" SET last = 99`]: /foreign key/,
      [`INSERT INTO part VALUES ('x', 2)`]: /foreign key/,
      [`INSERT INTO part VALUES ('x', 1)`]: /one each/,
      [`INSERT INTO pair VALUES ('X', 1)`]: /duplicate/i,
      [`INSERT INTO "User" (email) VALUES ('BOB')`]: /duplicate/i,
      [`UPDATE "order" SET "totalCents" = NULL`]: /null/,
    };
    for (const [sql, error] of Object.entries(refused)) await expect(query(sql), sql).rejects.toThrow(error);
    await query(`UPDATE "User" SET last = NULL; DELETE FROM "User" WHERE id = 7`);
    expect(await query(`SELECT id FROM "order"`)).toEqual([{ id: 41 }]);
  });

  test("untidy values arrive exactly", async () => {
    const { url, query } = await server.database();
    const text = "tab\t line\n\r \\N \\. ' \" ? \b\x1a \uFFFD \uFEFF 😀 ";
    const file = fileWith(`
      CREATE TABLE v (id INTEGER PRIMARY KEY, i INT, f REAL, d DECIMAL(12, 2), b BOOLEAN, t TEXT, x BLOB, at DATETIME,
        day DATE, clock TIME, j JSON, twice INT AS (id * 2), loose);
      INSERT INTO v VALUES
        (1, 9223372036854775807, 0.1 + 0.2, 10.5, 1, '${text.replace("'", "''")}', x'00ff5c', '2024-02-29T23:30:00.25-01:00',
          '1969-07-20', '23:59', '{"b": 12345678901234567890, "a": [1.50, "é"]}', 1),
        (2, -9223372036854775808, 5e-324, -3, 'f', '', CAST(x'c328' AS TEXT), 1700000000, '2024-01-01 00:00:00', NULL, '7', 2.5),
        (3, NULL, 1.7976931348623157e308, NULL, 0, NULL, x'', '0001-01-01', NULL, NULL, NULL, NULL)`);
    expect(await move(file, url)).toMatchObject(moved);
    const asText = (column: string) => `CAST(${column} AS ${isPostgres ? "text" : "CHAR"}) AS ${column}`;
    const rows = await query(
      `SELECT ${["i", "day", "j"].map(asText)}, f, d, b, t, x, at, clock, twice, loose FROM v ORDER BY id`,
    );
    const all = (column: string) => rows.map((row) => row[column]);
    expect(all("i")).toEqual(["9223372036854775807", "-9223372036854775808", null]);
    expect(all("f")[0]).toBe(0.1 + 0.2);
    expect(
      await query("SELECT id FROM v WHERE f > 1.797693134862315e308 OR f > 0 AND f < 1e-323"),
    ).toHaveLength(2);
    expect(all("d").map(Number)).toEqual([10.5, -3, 0]);
    expect(all("b").map(Number)).toEqual([1, 0, 0]);
    expect(all("t")).toEqual([text, "", null]);
    expect(all("x").map((bytes) => bytes.toString("hex"))).toEqual(["00ff5c", "c328", ""]);
    expect(all("at").slice(0, 2)).toEqual([new Date("2024-03-01T00:30:00.250Z"), new Date(1700000000_000)]);
    expect(all("day")).toEqual(["1969-07-20", "2024-01-01", null]);
    expect(all("clock")[0]).toMatch(/^23:59:00/);
    expect(all("j")[0]).toContain("12345678901234567890");
    expect(all("twice")).toEqual([2, 4, 6]);
    expect(all("loose")).toEqual([1, 2.5, null]);
  });

  test("a wide table keeps each value in its column", async () => {
    const { url, query } = await server.database();
    const numbers = Array.from({ length: 250 }, (_, at) => at);
    const file = fileWith(`CREATE TABLE t (${numbers.map((at) => `c${at} INT`)});
      INSERT INTO t ${series(100)} SELECT ${numbers.map((at) => `n * 1000 + ${at}`)} FROM series`);
    expect(await move(file, url)).toMatchObject(moved);
    const rows = await query("SELECT * FROM t ORDER BY c0");
    expect(rows.flatMap(Object.values)).toEqual(
      numbers.slice(1, 101).flatMap((n) => numbers.map((at) => n * 1000 + at)),
    );
  });

  test("random doubles and text come back the same", async () => {
    const { url } = await server.database();
    const file = fileWith("CREATE TABLE r (f REAL, t TEXT)");
    const db = new Database(file);
    let seed = 1;
    const next = () => (seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0);
    const insert = db.prepare("INSERT INTO r VALUES (?, ?)");
    db.transaction(() => {
      for (let row = 0; row < 5000; row++) {
        const double = new Float64Array(Uint32Array.of(next(), next() & 0xffdfffff).buffer)[0];
        insert.run(
          double,
          String.fromCodePoint(1 + (next() % 127), 1 + (next() % 0xd000), 0x10000 + (next() % 0xfffff)),
        );
      }
    })();
    db.close();
    expect(await move(file, url)).toMatchObject({ ...moved, tables: [{ rows: 5000, verified: true }] });
  });

  test("a dry run names each value that cannot arrive, the move stops at one, and neither leaves anything", async () => {
    const { url, tables } = await server.database();
    const file = fileWith(`
      CREATE TABLE good (id INTEGER PRIMARY KEY); INSERT INTO good VALUES (1);
      CREATE TABLE bad (id INTEGER PRIMARY KEY, i INTEGER, b BOOLEAN, t TEXT, at DATETIME, f REAL, loose);
      INSERT INTO bad (id, i) VALUES (1, 'n/a'), (2, 1.5);
      INSERT INTO bad (id, b) VALUES (3, 2);
      INSERT INTO bad (id, t) VALUES (4, CAST(x'61ff' AS TEXT)), (5, x'61'), (6, 'a' || char(0));
      INSERT INTO bad (id, at) VALUES (7, '2023-02-29'), (8, 2460000.5), (9, '2024-01-01 00:00:00.1234567');
      INSERT INTO bad (id, f) VALUES (10, 9e999);
      INSERT INTO bad (id, loose) VALUES (11, 'a'), (12, '1'), (13, 1);
      CREATE TABLE keyed (k TEXT PRIMARY KEY); INSERT INTO keyed VALUES (NULL)`);
    const dry = await move(file, url, { dryRun: true });
    const expected = [
      "i 1",
      "i 2",
      "b 3",
      "t 4",
      "t 5",
      ...(isPostgres ? ["t 6"] : []),
      "at 7",
      "at 8",
      "at 9",
    ];
    expect(placesOf(dry)).toEqual([
      ...[...expected, ...(isPostgres ? [] : ["f 10"]), "loose 13"].map(
        (place) => `bad.${place.replace(" ", " id = ")}`,
      ),
      "keyed.k rowid = 1",
    ]);
    expect(dry).toMatchObject({
      outcome: "checked",
      ddl: expect.arrayContaining([expect.stringMatching(/^CREATE TABLE.*good/)]),
    });
    expect(await fairgate("move", file, url)).toMatchObject({
      status: 1,
      stderr: expect.stringContaining(
        "fairgate: table bad, column i, row id = 1: 'n/a' is not an integer.\n",
      ),
    });
    expect(await tables()).toEqual([]);
  });

  test("orphans stop the move, each with its row", async () => {
    const { url, tables } = await server.database();
    const file = fileWith(`CREATE TABLE p (id INTEGER PRIMARY KEY); INSERT INTO p VALUES (1);
      CREATE TABLE c (k TEXT PRIMARY KEY, p INT REFERENCES p) WITHOUT ROWID;
      INSERT INTO c VALUES ('a', 1), ('b', 2), ('c', NULL)`);
    expect(await move(file, url)).toMatchObject({
      outcome: "stopped",
      problems: [{ table: "c", column: "p", row: "k = 'b'", reason: "2 refers to no row of p" }],
    });
    expect(await tables()).toEqual([]);
  });

  test("keys that differ in SQLite and not on the server stop the move, with both rows", async () => {
    const { url, tables } = await server.database();
    const times = fileWith(`CREATE TABLE t (id INTEGER PRIMARY KEY, n INT, at DATETIME, UNIQUE (n, at));
      INSERT INTO t VALUES (1, 1, '2024-01-01 01:00'), (2, 1, NULL), (3, 1, NULL), (4, 2, '2024-01-01 01:00'),
        (5, 1, '2024-01-01T02:00+01:00')`);
    const letters = fileWith(
      `CREATE TABLE t (k TEXT PRIMARY KEY COLLATE NOCASE); INSERT INTO t VALUES ('É'), ('e'), ('é')`,
    );
    for (const dryRun of [true, false]) {
      expect((await move(times, url, { dryRun })).problems).toEqual([
        { table: "t", column: "n, at", row: "id = 5", reason: expect.stringContaining("row id = 1") },
      ]);
      expect(await tables()).toEqual([]);
      expect(placesOf(await move(letters, url, { dryRun }))).toEqual(isPostgres ? [] : ["t.k k = 'é'"]);
    }
  });

  test("a child that only its parent's collation matches is an orphan", async () => {
    const { url } = await server.database();
    const file = fileWith(`CREATE TABLE p (k TEXT PRIMARY KEY COLLATE RTRIM); INSERT INTO p VALUES ('a');
      CREATE TABLE c (k TEXT REFERENCES p); INSERT INTO c VALUES ('a'), ('a ')`);
    expect(placesOf(await move(file, url))).toEqual(["c.k rowid = 2"]);
  });

  test("a child is an orphan where its parent's NOCASE could not be carried", async () => {
    const { url, tables } = await server.database();
    const file = fileWith(`CREATE TABLE root (k TEXT PRIMARY KEY); INSERT INTO root VALUES ('a');
      CREATE TABLE p (k TEXT PRIMARY KEY COLLATE NOCASE REFERENCES root); INSERT INTO p VALUES ('a');
      CREATE TABLE c (k TEXT REFERENCES p); INSERT INTO c VALUES ('A')`);
    expect((await move(file, url)).problems).toMatchObject([{ table: "c", column: "k" }]);
    expect(await tables()).toEqual([]);
  });

  test("a file with a collation of its program's own moves, and bad UTF-16 does not", async () => {
    const { url } = await server.database();
    const file =
      fileWith(`CREATE TABLE p (k TEXT COLLATE RTRIM UNIQUE); CREATE TABLE c (k TEXT REFERENCES p (k));
      INSERT INTO p VALUES ('a'); INSERT INTO c VALUES ('a')`);
    const rename =
      "PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = replace(sql, 'RTRIM', 'unicase')";
    new Database(file).unsafeMode().exec(rename).close();
    expect(await move(file, url)).toMatchObject(moved);
    const wide = fileWith(`PRAGMA encoding = 'UTF-16le'; CREATE TABLE t (v TEXT);
      INSERT INTO t VALUES ('😀'), (CAST(x'00d84100' AS TEXT))`);
    expect(placesOf(await move(wide, url))).toEqual(["t.v rowid = 2"]);
  });

  test("tables that another tool filled are compared, and the keys that it dropped are listed", async () => {
    const { url, query } = await server.database();
    const schema = (key: string) =>
      `CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE c (p INT${key}); INSERT INTO p VALUES (1)`;
    await query(schema(""));
    const file = fileWith(schema(" REFERENCES p"));
    const skipped = [{ kind: "foreign key", name: "c (p) → p" }];
    expect(await move(file, url)).toMatchObject({ outcome: "found", skipped });
    expect(await move(file, url, { dataOnly: true })).toMatchObject({ ...moved, skipped });
  });

  test("what is not translated is listed by name, and a dry run's script runs as it is", async () => {
    const { url, query, tables } = await server.database();
    const file = fileWith(`
      CREATE TABLE t (a INT CONSTRAINT "Is Positive" CHECK (a > 0), "check" TEXT DEFAULT (hex(randomblob(2))) COLLATE RTRIM,
        u INT UNIQUE ON CONFLICT REPLACE, g AS (a + 1), lost REFERENCES gone, CHECK (a <> 5));
      CREATE INDEX some ON t (a) WHERE a > 1; CREATE UNIQUE INDEX lowered ON t (lower("check"));
      CREATE VIEW seen AS SELECT * FROM t; CREATE TRIGGER fired AFTER INSERT ON t BEGIN SELECT 1; END;
      CREATE VIRTUAL TABLE search USING fts5(body); PRAGMA user_version = 3`);
    const script = await fairgate("move", "--dry-run", file, url);
    expect([script.status, await tables()]).toEqual([0, []]);
    await query(script.stdout.replace(/\n\n--.*/s, ""));
    await query("DROP TABLE t");

    const { outcome, skipped } = await move(file, url);
    expect([outcome, await tables()]).toEqual(["moved", ["t"]]);
    const listed = skipped
      .filter(({ kind }: any) => kind !== "shadow table")
      .map(({ kind, name }: any) => `${kind} ${name}`);
    expect(listed.sort()).toEqual([
      "check t.Is Positive",
      "check t: CHECK (a <> 5)",
      "collation t.check",
      "conflict clause t.u: ON CONFLICT REPLACE",
      "default t.check",
      "foreign key t (lost) → gone",
      "generated column t.g",
      "index lowered",
      "index some",
      "pragma user_version",
      "trigger fired",
      "view seen",
      "virtual table search",
    ]);
    for (const { name } of skipped) expect(script.stdout).toContain(name);
  });

  test("a table with rows is never overwritten, and a finished move is only compared", async () => {
    const { url, query } = await server.database();
    const file = fileWith(
      "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'file')",
    );
    expect(await move(file, url)).toMatchObject(moved);
    expect(await fairgate("move", file, url)).toMatchObject({
      status: 0,
      stdout: expect.stringContaining("none was written"),
    });
    await query("UPDATE t SET v = 'server'");
    for (const dataOnly of [false, true]) {
      expect(await move(file, url, { dataOnly })).toMatchObject({
        outcome: "stopped",
        tables: [{ verified: false }],
        problems: [{ table: "t", reason: expect.stringContaining("never overwrites") }],
      });
    }
    expect(await query("SELECT v FROM t")).toEqual([{ v: "server" }]);
    await query("DELETE FROM t");
    expect((await move(file, url)).problems).toEqual([
      { table: "t", reason: expect.stringContaining("--data-only") },
    ]);
  });

  const serial = isPostgres ? "INT GENERATED ALWAYS AS IDENTITY" : "INT AUTO_INCREMENT";

  test("--data-only fills the user's schema, through a cycle of keys, and carries the migrations", async () => {
    const { url, query } = await server.database();
    await query(`CREATE TABLE team (id ${serial} PRIMARY KEY, captain INT NOT NULL, extra INT NOT NULL DEFAULT 3);
      CREATE TABLE player (id ${serial} PRIMARY KEY, team INT NOT NULL, fit BOOLEAN, born DATE, facts ${isPostgres ? "jsonb" : "json"},
        twice INT GENERATED ALWAYS AS (team * 2) STORED, FOREIGN KEY (team) REFERENCES team (id));
      ALTER TABLE team ADD FOREIGN KEY (captain) REFERENCES player (id);
      CREATE TABLE schema_migrations (version INT); INSERT INTO schema_migrations VALUES (2)`);
    const file = fileWith(`CREATE TABLE Team (id INTEGER PRIMARY KEY AUTOINCREMENT, Captain INT);
      CREATE TABLE player (id INTEGER PRIMARY KEY, team INT, fit INT, born INT, facts TEXT, twice AS (team * 2));
      INSERT INTO Team VALUES (4, 9), (20, 9); DELETE FROM Team WHERE id = 20;
      INSERT INTO player VALUES (9, 4, 1, -86400000, '{"z":1.0,"a":2}');
      CREATE TABLE schema_migrations (version INT); INSERT INTO schema_migrations VALUES (1);
      CREATE TABLE fairgate_migrations (name TEXT PRIMARY KEY NOT NULL, applied_at TEXT NOT NULL);
      INSERT INTO fairgate_migrations VALUES ('001', 'then')`);
    expect(placesOf(await move(file, url, { dataOnly: true }))).toEqual(["player.born id = 9"]);
    expect(
      await move(file, url, { dataOnly: true, epochs: { ...noEpochs, others: "milliseconds" } }),
    ).toMatchObject({
      ...moved,
      skipped: [{ name: "schema_migrations" }],
    });
    await query("INSERT INTO team (captain) VALUES (9)");
    expect(await query("SELECT id, extra FROM team ORDER BY id")).toEqual(
      [4, 21].map((id) => ({ id, extra: 3 })),
    );
    expect(await query("SELECT twice FROM player WHERE born = '1969-12-31' AND fit")).toEqual([{ twice: 8 }]);
    expect(await query("SELECT name, version FROM fairgate_migrations, schema_migrations")).toEqual([
      { name: "001", version: 2 },
    ]);
    if (isPostgres) expect(await query("SELECT conname FROM pg_constraint WHERE condeferrable")).toEqual([]);
  });

  test("--data-only names the row that the server refuses or changes, and undoes the rest", async () => {
    const { url, query } = await server.database();
    const file = fileWith(`CREATE TABLE first (n INT); INSERT INTO first VALUES (1);
      CREATE TABLE t (id INTEGER PRIMARY KEY, n INT, f REAL);
      INSERT INTO t ${series(300)} SELECT n * 2, n, iif(n = 123, 0.1234567890123, 0.5) FROM series`);
    await query("CREATE TABLE first (n INT); CREATE TABLE parent (id INT PRIMARY KEY)");
    const schemas = {
      "n INT CHECK (n <> 250), f FLOAT8": { row: "id = 500" },
      "n INT, f FLOAT4": {
        column: "f",
        row: "id = 246",
        reason: expect.stringContaining("double precision"),
      },
      [`n ${isPostgres ? "CHAR(3)" : "BIT(24)"}, f FLOAT8`]: {
        column: "n",
        reason: expect.stringContaining("gave back"),
      },
      "n INT": { column: "f", reason: expect.stringContaining("no such column") },
      "n INT, f FLOAT8, more INT NOT NULL": { column: "more" },
      "n INT, f FLOAT8, FOREIGN KEY (n) REFERENCES parent (id)": {},
    };
    for (const [columns, problem] of Object.entries(schemas)) {
      await query(`DROP TABLE IF EXISTS t; CREATE TABLE t (id INT PRIMARY KEY, ${columns})`);
      expect(await move(file, url, { dataOnly: true }), columns).toMatchObject({
        outcome: "stopped",
        problems: [{ table: "t", ...problem }],
      });
      expect(await query("SELECT n FROM first UNION ALL SELECT id FROM t")).toEqual([]);
    }
  });

  test("a column of single precision takes only the numbers that it holds exactly", async () => {
    const { url, query } = await server.database();
    await query("CREATE TABLE t (f FLOAT4)");
    const fileOf = (values: string) => fileWith(`CREATE TABLE t (f REAL); INSERT INTO t VALUES ${values}`);
    // The server would print 0.1 for what it had rounded.
    expect(placesOf(await move(fileOf("(0.5), (0.1)"), url, { dataOnly: true }))).toEqual(["t.f rowid = 2"]);
    expect(await move(fileOf(`(${Math.fround(0.1)}), (16777215)`), url, { dataOnly: true })).toMatchObject(
      moved,
    );
  });

  test("JSON with one key twice arrives whole, or stops the move", async () => {
    const { url, query } = await server.database();
    const twice = '[{"a": 1, "b": 2, "\\u0061": 3}]';
    const file = fileWith(`CREATE TABLE t (j JSONB);
      INSERT INTO t VALUES ('{"a:": {"a:": [{"__proto__": ":\\":"}]}}'), ('${twice}')`);
    const result = await move(file, url);
    if (name === "MariaDB")
      expect(await query("SELECT concat(j, '') LIKE '%1%2%3%' AS whole FROM t")).toContainEqual({ whole: 1 });
    else expect(placesOf(result)).toEqual(["t.j rowid = 2"]);
  });

  test("the unit given for one column of dates does not put another's in 1970", async () => {
    const { url, query } = await server.database();
    const file = fileWith(`CREATE TABLE t (born DATETIME, seen DATETIME);
      INSERT INTO t VALUES (-86400000, 1700000000), (864000000, 1700000000)`);
    const epochs = { ...noEpochs, others: "milliseconds" } as const;
    expect(placesOf(await move(file, url, { epochs }))).toEqual(["t.seen rowid = 1"]);
    expect(await fairgate("move", "--epoch", "t.bron=milliseconds", file, url)).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("--epoch names t.bron"),
    });
    expect(
      await fairgate("move", "--epoch", "t.born=milliseconds", "--epoch", "seconds", file, url),
    ).toMatchObject({
      status: 0,
      stdout: expect.stringContaining("t.born: some numbers look like seconds"),
    });
    expect(await query("SELECT born, seen FROM t ORDER BY born")).toEqual(
      [-86400000, 864000000].map((born) => ({ born: new Date(born), seen: new Date(1700000000_000) })),
    );
  });

  test("--data-only says that times are taken for UTC, and writes a REAL as SQLite does", async () => {
    const { url, query } = await server.database();
    await query(`CREATE TABLE t (at ${isPostgres ? "timestamptz" : "TIMESTAMP NULL"}, v TEXT)`);
    const file = fileWith(
      "CREATE TABLE t (at DATETIME, v REAL); INSERT INTO t VALUES ('2024-01-01 12:00', 2)",
    );
    const notes = [...(await move(file, url, { dataOnly: true })).notes].join();
    expect(notes).toContain("local times");
    expect(notes).toContain("rowid is not moved");
    expect(await query("SELECT v FROM t")).toEqual([{ v: "2.0" }]);
  });

  test("a table that is only named like a full-text index's own is moved", async () => {
    const { url, tables } = await server.database();
    const file = fileWith(`CREATE TABLE page_content (id INTEGER PRIMARY KEY, body TEXT);
      INSERT INTO page_content VALUES (1, 'a');
      CREATE VIRTUAL TABLE page USING fts5(body, content = 'page_content', content_rowid = id);
      CREATE VIRTUAL TABLE other USING fts5(content)`);
    expect(await move(file, url)).toMatchObject({ ...moved, tables: [{ name: "page_content", rows: 1 }] });
    expect(await tables()).toEqual(["page_content"]);
  });

  test("rows still in the WAL are moved, and a write meanwhile undoes the move", async () => {
    const { url, query, tables } = await server.database();
    const file = scratchFile();
    const writer = new Database(file).exec(
      "PRAGMA journal_mode = WAL; CREATE TABLE t (n INT); INSERT INTO t VALUES (1)",
    );
    onTestFinished(() => void writer.close());
    const onProgress = ({ step }: { step: string }) =>
      step === "loading" && writer.exec("UPDATE t SET n = 2");
    expect(await move(file, url, { onProgress })).toMatchObject({
      outcome: "stopped",
      problems: [{ reason: expect.stringContaining("was written to during the move") }],
    });
    expect(await tables()).toEqual([]);
    const contents = () => Buffer.concat([readFileSync(file), readFileSync(`${file}-wal`)]);
    const before = contents();
    expect(await move(file, url)).toMatchObject(moved);
    expect(await query("SELECT n FROM t")).toEqual([{ n: 2 }]);
    expect(contents().equals(before)).toBe(true);
  });

  test.each(["loading", "comparing"])(
    "the same command finishes a move that was killed while %s",
    async (step) => {
      const { url, query, tables } = await server.database();
      const file = fileWith(`CREATE TABLE p (id INTEGER PRIMARY KEY); CREATE TABLE c (p INT REFERENCES p);
      INSERT INTO p ${series(5000)} SELECT n FROM series; INSERT INTO c SELECT id FROM p`);
      const program = `import { move } from "./dist/move/move.js";
      const [file, url, step] = process.argv.slice(1);
      await move(file, url, { epochs: { columns: new Map() }, onProgress: (at) => at.step === step && at.table === "c" && at.done && process.kill(process.pid, 9) });`;
      expect(await startNode(program, [file, url, step]).ended).toMatchObject({ signal: "SIGKILL" });
      expect((await tables()).filter((table) => !table.startsWith("_fairgate_move_"))).toEqual([]);
      expect(await move(file, url)).toMatchObject(moved);
      expect(await tables()).toEqual(["c", "p"]);
      expect(await query("SELECT count(*) AS n FROM c")).toEqual([{ n: 5000 }]);
    },
  );

  test("a write to the file during the commit is reported", async () => {
    const { url } = await server.database();
    const file = fileWith("CREATE TABLE t (n INT)");
    const write = () => void new Database(file).exec("INSERT INTO t VALUES (1)").close();
    const relay = await relayed(url, isPostgres ? "COMMIT\0" : "RENAME", write);
    expect(await move(file, relay.url)).toMatchObject({
      outcome: "stale",
      tables: [{ verified: false }],
      problems: [{ reason: expect.stringContaining("was written to") }],
    });
  });

  const sent = {
    loading: "marker",
    comparing: isPostgres ? "TO STDOUT" : "SELECT `v` FROM",
    committing: isPostgres ? "COMMIT\0" : "RENAME",
  };
  test.each([
    ["cut", "loading"],
    ["cut", "comparing"],
    ["silent", "comparing"],
    ["silent", "committing"],
    ["host silent", "loading"],
  ] as const)("the same command finishes a move that was stopped by: %s while %s", async (fault, step) => {
    const { url, query, tables } = await server.database();
    const file = fileWith(
      `CREATE TABLE t (v TEXT); INSERT INTO t ${series(3000)} SELECT 'marker' FROM series`,
    );
    const relay = await relayed(url, sent[step], () => fault);
    const silence = { quietMs: 20, answerMs: fault === "host silent" ? 1000 : 10_000 };
    expect(await move(file, relay.url, { silence })).toMatchObject({
      outcome: step === "committing" ? "unknown" : "stopped",
      problems: [{ reason: expect.stringContaining(fault === "cut" ? "" : "nothing came for") }],
    });
    // Otherwise the move has ended its own session, which held the lock.
    if (fault === "host silent") relay.remove();
    expect(await move(file, url)).toMatchObject({ problems: [], tables: [{ verified: true }] });
    expect([await tables(), await query("SELECT count(*) AS n FROM t")]).toEqual([["t"], [{ n: 3000 }]]);
  });

  test("a server that is at work is waited for", async () => {
    const { url, query } = await server.database();
    await query("CREATE TABLE t (n INT)");
    await query(isPostgres ? "BEGIN; LOCK t" : "LOCK TABLES t WRITE");
    let questions = 0;
    const relay = await relayed(url, isPostgres ? "AS working" : "processlist", () => {
      if (++questions === 4) void query(isPostgres ? "COMMIT" : "UNLOCK TABLES");
      return undefined;
    });
    const file = fileWith("CREATE TABLE t (n INT); INSERT INTO t VALUES (1)");
    const silence = { quietMs: 50, answerMs: 10_000 };
    expect(await move(file, relay.url, { dataOnly: true, silence })).toMatchObject(moved);
  });

  test("of two moves at once, one loads and the other compares", async () => {
    const { url } = await server.database();
    const file = fileWith(`CREATE TABLE t (n INT); INSERT INTO t ${series(5000)} SELECT n FROM series`);
    const both = await Promise.all([move(file, url), move(file, url)]);
    expect(both.map(({ outcome }) => outcome).sort()).toEqual(["found", "moved"]);
  });

  test("Django's UUIDs and JSON get the types that its SQL needs, and Drizzle's record is left behind", async () => {
    const { url, query } = await server.database();
    const hex = "6ba7b8109dad11d180b400c04fd430c8";
    const file = fileWith(`CREATE TABLE django_migrations (id integer NOT NULL PRIMARY KEY AUTOINCREMENT);
      CREATE TABLE t ("ref" char(32) NOT NULL UNIQUE, "facts" text NOT NULL CHECK ((JSON_VALID("facts") OR "facts" IS NULL)),
        "took" bigint, "made" datetime DEFAULT (STRFTIME('%Y-%m-%d %H:%M:%f', 'NOW')) NOT NULL);
      INSERT INTO t (ref, facts) VALUES ('${hex}', '{"a": 1}');
      CREATE TABLE __drizzle_migrations (id SERIAL PRIMARY KEY, hash text); INSERT INTO __drizzle_migrations (hash) VALUES ('x')`);
    const result = await move(file, url);
    expect(result).toMatchObject({ ...moved, skipped: [{ name: "__drizzle_migrations" }] });
    expect([...result.notes].join()).toContain(isPostgres ? "t.took arrives as a number" : "icontains");
    expect([...result.notes].join()).toContain("t.ref is taken for a UUIDField");
    await query("UPDATE t SET made = DEFAULT");
    expect(Math.abs((await query("SELECT made FROM t"))[0].made - Date.now())).toBeLessThan(600_000);
    expect(await query("SELECT ref, facts FROM t")).toEqual([
      { ref: name === "MySQL" ? hex : "6ba7b810-9dad-11d1-80b4-00c04fd430c8", facts: { a: 1 } },
    ]);
  });

  test.runIf(isPostgres)(
    "a file of Alembic's keeps its times without a zone, and Django's addresses are inet",
    async () => {
      const { url, query } = await server.database();
      const alembic = fileWith(`CREATE TABLE alembic_version (v TEXT);
      CREATE TABLE t (at DATETIME DEFAULT CURRENT_TIMESTAMP); INSERT INTO t VALUES ('2024-01-01 12:00:00.500000')`);
      const django = fileWith(
        `CREATE TABLE django_migrations (id INT); CREATE TABLE u (ip char(39)); INSERT INTO u VALUES ('::1')`,
      );
      for (const file of [alembic, django]) expect(await move(file, url)).toMatchObject(moved);
      expect(await query("SELECT at::text FROM t, u WHERE ip = '::1'::inet")).toEqual([
        { at: "2024-01-01 12:00:00.5" },
      ]);
      const isUtc = "at = now() AT TIME ZONE 'UTC' AS utc";
      expect(await query(`INSERT INTO t DEFAULT VALUES RETURNING ${isUtc}`)).toEqual([{ utc: true }]);
    },
  );

  test.runIf(isPostgres)("a value too long for an index is named", async () => {
    const file = fileWith(`CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); CREATE INDEX i ON t (v);
      INSERT INTO t VALUES (1, 'a'), (2, hex(randomblob(5000))), (3, NULL)`);
    expect(placesOf(await move(file, (await server.database()).url))).toEqual(["t.v id = 2"]);
  });

  test.runIf(name === "MySQL")("TiDB's foreign keys have equal lengths, and need no renaming", async () => {
    const { query } = await server.database();
    const snapshot = new Snapshot(
      fileWith("CREATE TABLE p (k VARCHAR(9) PRIMARY KEY); CREATE TABLE c (k VARCHAR(20) REFERENCES p)"),
    );
    onTestFinished(() => snapshot.close());
    const tidb = {
      flavor: "tidb",
      binary: "utf8mb4_0900_bin",
      caseless: "utf8mb4_general_ci",
      hasUuid: false,
    } as const;
    const findings = { skipped: [], problems: [], notes: new Set<string>() };
    const rules = { dialect: "mysql", epochs: noEpochs, notes: findings.notes } as const;
    const { beforeRows, afterRows } = designForMysql(readSchema(snapshot).tables, tidb, {
      snapshot,
      rules,
      findings,
    });
    const script = [...beforeRows, ...afterRows].map(({ sql }) => sql).join(";");
    expect(script.match(/VARCHAR\(\d+\)|REFERENCES \S+/g)).toEqual([
      "VARCHAR(20)",
      "VARCHAR(20)",
      "REFERENCES `p`",
    ]);
    await query(
      `SET foreign_key_checks = 0; ${script}; RENAME TABLE _fairgate_move_1 TO p, _fairgate_move_2 TO c`,
    );
    await query("SET foreign_key_checks = 1; INSERT INTO p VALUES ('a'); INSERT INTO c VALUES ('a')");
    await expect(query("INSERT INTO c VALUES ('b')")).rejects.toThrow("foreign key");
  });

  test.runIf(!isPostgres)("NUL arrives, and a row or a key too long for the server is named", async () => {
    const { url, query } = await server.database();
    const large = fileWith(
      "CREATE TABLE t (id INTEGER PRIMARY KEY, x BLOB); INSERT INTO t VALUES (1, x''), (2, zeroblob(3e6))",
    );
    expect(placesOf(await move(large, url))).toEqual(["t.x id = 2"]);
    const long = fileWith("CREATE TABLE t (k TEXT UNIQUE); INSERT INTO t VALUES (hex(zeroblob(400)))");
    expect(placesOf(await move(long, url))).toEqual(["t.k rowid = 1"]);
    const file = fileWith(
      "CREATE TABLE t (v TEXT); CREATE INDEX i ON t (v); INSERT INTO t VALUES (char(0) || hex(zeroblob(500)))",
    );
    expect(await move(file, url)).toMatchObject(moved);
    expect(await query("SELECT v FROM t")).toEqual([{ v: `\0${"0".repeat(1000)}` }]);
  });
});

test("a file that a dead writer left half written is refused, and stays as it is", async () => {
  const file = fileWith("CREATE TABLE t (x)");
  const program = `import Database from "better-sqlite3";
    new Database(process.argv[1]).exec("PRAGMA cache_size = 1; BEGIN; INSERT INTO t VALUES (zeroblob(1e5))");
    process.kill(process.pid, 9);`;
  await startNode(program, [file]).ended;
  const before = readFileSync(file);
  expect(() => new Snapshot(file)).toThrow("A writer died");
  expect(readFileSync(file).equals(before)).toBe(true);
});

test("wrong use ends with 2, and shows no password", async () => {
  const url = "postgres://app:hunter2@db.invalid/db";
  const file = fileWith("CREATE TABLE t (n)");
  const cases = [
    [url, file, "file comes first"],
    [`${file}.missing`, url, "no such file"],
    ["package.json", url, "not a database"],
    [file, "mongodb://app:hunter2@db.invalid/db", "postgres:// or mysql://"],
  ];
  for (const [first, second, message] of cases) {
    const { status, stderr } = await fairgate("move", first!, second!);
    expect([status, stderr]).toEqual([2, expect.stringContaining(message!)]);
    expect(stderr).not.toContain("hunter2");
  }
});
