import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import Sqlite from "better-sqlite3";
import { describe, expect, onTestFinished, test } from "vitest";
import { scratchFile } from "../support/scratch.js";
import { fairgate, main, printed, run } from "./fairgate.js";

/** A database with one empty table, a stock connection to check it by, and the command. */
function jobs() {
  const file = scratchFile();
  const stock = new Sqlite(file);
  onTestFinished(() => void stock.close());
  stock.exec("PRAGMA journal_mode = WAL; CREATE TABLE jobs (id INTEGER PRIMARY KEY, name TEXT UNIQUE)");
  return {
    file,
    stock,
    names: () => stock.prepare("SELECT name FROM jobs ORDER BY id").pluck().all(),
    sql: (...args: string[]) => fairgate("sql", file, ...args),
    stdin: (input: string | Buffer, ...args: string[]) =>
      run(process.execPath, [main, "sql", file, "-", ...args], input),
  };
}

const insert = "INSERT INTO jobs (name) VALUES (?)";

function failed(status: number, cause: string) {
  return { status, stdout: "", stderr: expect.stringContaining(cause) };
}

describe("statements", () => {
  test("a write prints nothing but its RETURNING rows, so $(…) is empty when no row matched", async () => {
    const { sql, names } = jobs();
    const rename = "UPDATE jobs SET name = 'b' WHERE name = 'a' RETURNING id";
    expect(await sql(insert, "a")).toEqual(printed(""));
    expect(await sql(rename)).toEqual(printed("1\n"));
    expect(await sql(rename)).toEqual(printed(""));
    expect(names()).toEqual(["b"]);
  });

  test("scripts that race on a new file all get their write through the gate", async () => {
    const file = scratchFile();
    const script = "CREATE TABLE IF NOT EXISTS t (a); INSERT INTO t VALUES (1)";
    const results = await Promise.all(
      Array.from({ length: 8 }, () => fairgate("sql", file, script, "--no-fallback")),
    );
    expect(results).toEqual(Array(8).fill(printed("")));
    expect(await fairgate("sql", file, "VACUUM")).toEqual(printed(""));
    expect(await fairgate("sql", pathToFileURL(file).href, "SELECT count(*) FROM t")).toEqual(printed("8\n"));
  });

  test("a failed statement is status 1, with SQLite's message and code", async () => {
    const { sql } = jobs();
    await sql(insert, "a");
    expect(await sql(insert, "a")).toEqual(
      failed(1, "UNIQUE constraint failed: jobs.name (SQLITE_CONSTRAINT_UNIQUE)"),
    );
  });

  test("a script that fails halfway says that some of it may be stored", async () => {
    const { sql, names } = jobs();
    expect(await sql("INSERT INTO jobs (name) VALUES ('a'); DELETE FROM nothing")).toEqual(
      failed(1, "may be stored"),
    );
    expect(names()).toEqual(["a"]);
  });

  test("a transaction is one script, and a SELECT in it warns that its rows are not shown", async () => {
    const { sql, names } = jobs();
    expect(await sql("BEGIN")).toEqual(failed(2, "as one script"));
    expect(
      await sql("BEGIN; INSERT INTO jobs (name) VALUES ('a'); SELECT last_insert_rowid(); COMMIT"),
    ).toEqual({
      ...printed(""),
      stderr: expect.stringContaining("prints no rows"),
    });
    expect(names()).toEqual(["a"]);
  });

  test("--expect-changes undoes a write that changed another number of rows", async () => {
    const { sql, names } = jobs();
    expect(await sql(insert, "a", "--expect-changes", "1")).toEqual(printed(""));
    expect(await sql(insert, "b", "--expect-changes", "0")).toEqual(failed(1, "FAIRGATE_UNEXPECTED_CHANGES"));
    expect(await sql("SELECT 1", "--expect-changes", "1")).toEqual(failed(2, "single write"));
    expect(names()).toEqual(["a"]);
  });

  test("behind a held lock, a write times out and a read does not wait", async () => {
    const { sql, stock, names } = jobs();
    stock.exec("BEGIN IMMEDIATE");
    expect(await sql(insert, "a", "--acquire-timeout-ms", "100")).toEqual(
      failed(1, "FAIRGATE_ACQUIRE_TIMEOUT"),
    );
    expect(await sql("SELECT count(*) FROM jobs")).toEqual(printed("0\n"));
    stock.exec("ROLLBACK");
    await sql(insert, "b");
    expect(names()).toEqual(["b"]);
  });

  test("--statement-timeout-ms ends a runaway write", async () => {
    const endless =
      "WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) INSERT INTO jobs SELECT count(*), 1 FROM n";
    expect(await jobs().sql(endless, "--statement-timeout-ms", "100")).toEqual(
      failed(1, "FAIRGATE_STATEMENT_TIMEOUT"),
    );
  });
});

describe("files", () => {
  test.each(["SELECT 1", "DELETE FROM jobs", "VACUUM", "PRAGMA user_version"])(
    "%s on a mistyped name leaves no file",
    async (statement) => {
      const file = scratchFile();
      expect(await fairgate("sql", file, statement)).toEqual(failed(2, file));
      expect(readdirSync(dirname(file))).toEqual([]);
    },
  );

  test.each(["SELECT * FROM sqlite_schema", "CREATE TABLE t (a)"])(
    "%s on what is no database is status 2, and names the path",
    async (statement) => {
      const file = scratchFile();
      const letter = "Dear reader,\n".repeat(100);
      const folder = join(dirname(file), "folder");
      writeFileSync(file, letter);
      mkdirSync(folder);
      for (const path of [file, folder, join(folder, "missing/jobs.db")]) {
        expect(await fairgate("sql", path, statement)).toEqual(failed(2, path));
      }
      expect(readFileSync(file, "utf8")).toBe(letter);
    },
  );
});

describe("parameters", () => {
  test("numbers bind as numbers, negative ones too, and all else as text", async () => {
    const { sql } = jobs();
    const query = "SELECT quote(?), quote(?), quote(?), quote(?)";
    expect(await sql(query, "-5", "2.5", "007", "NULL")).toEqual(printed("-5\t2.5\t'007'\t'NULL'\n"));
    expect(await sql(query, "-5", "2.5", "", "x", "--text", "--null", "")).toEqual(
      printed("'-5'\t'2.5'\tNULL\t'x'\n"),
    );
  });

  test("a parameter that looks like an option fails the command, unless it follows --", async () => {
    const { sql, names } = jobs();
    expect(await sql(insert, "-rf")).toEqual(failed(2, "Put -- before"));
    expect((await sql(insert, "-h")).status).toBe(2);
    expect(await sql("--", insert, "--json")).toEqual(printed(""));
    expect(names()).toEqual(["--json"]);
  });

  test("parameters that do not fit the SQL are wrong use, and store nothing", async () => {
    const { sql, names } = jobs();
    expect(await sql(insert)).toEqual(failed(2, "parameter"));
    expect(await sql("INSERT INTO jobs (name) VALUES (:name)", "a")).toEqual(failed(2, "by position"));
    expect(await sql(insert, "two", "words")).toEqual(failed(2, "parameter"));
    expect(await sql(`${insert}; ${insert}`, "a", "b")).toEqual(failed(2, "single statement"));
    expect(names()).toEqual([]);
  });
});

describe("standard input", () => {
  test("- reads the SQL, as Windows saves it too", async () => {
    const { stdin, names } = jobs();
    expect(await stdin(`\uFEFF-- a job\r\n${insert};\r\n`, "café")).toEqual(printed(""));
    expect(names()).toEqual(["café"]);
  });

  test("another encoding, no SQL and too much SQL are refused", async () => {
    const { stdin, names } = jobs();
    const statement = "INSERT INTO jobs (name) VALUES ('café')";
    expect(await stdin(Buffer.from(statement, "latin1"))).toEqual(failed(2, "not UTF-8"));
    expect(await stdin("\n")).toEqual(failed(2, "no statement"));
    expect(await stdin(statement.padEnd(2 ** 27 + 1))).toEqual(failed(1, "FAIRGATE_TOO_LARGE"));
    expect(names()).toEqual([]);
  });
});

describe("output", () => {
  const awkward = "SELECT 9007199254740993 big, x'00ff' data, NULL none, 9e999 huge, ? text";
  const text = "C:\\tmp\t\n\x1b[2J\x9b\u202e";
  const escaped = "\\t\\n\\u001b[2J\\u009b\\u202e";

  test("a pipe gets a line to a row, with control characters escaped unless --raw", async () => {
    const { sql } = jobs();
    expect(await sql(awkward, text, "--header")).toEqual(
      printed(`big\tdata\tnone\thuge\ttext\n9007199254740993\tx'00ff'\t\tInfinity\tC:\\tmp${escaped}\n`),
    );
    expect(await sql("SELECT ?, NULL", text, "--raw", "--null", "-")).toEqual(printed(`${text}\t-\n`));
  });

  test("columns keep their places, whatever their names", async () => {
    const { sql } = jobs();
    expect(await sql("SELECT 'a' id, 'b' id, 2, 1")).toEqual(printed("a\tb\t2\t1\n"));
    expect(await sql("SELECT 'a' id, 'b' id", "--json")).toEqual(failed(2, "Two columns are called id"));
  });

  test("--json loses nothing", async () => {
    const { sql } = jobs();
    const row = `{"big":9007199254740993,"data":{"hex":"00ff"},"none":null,"huge":9e999,"text":"C:\\\\tmp${escaped}"}`;
    expect(await sql(awkward, text, "--json")).toEqual(
      printed(`{"rows":[${row}],"changes":null,"lastInsertRowid":null}\n`),
    );
    const { stdout } = await sql(`${insert} RETURNING name`, text, "--json");
    expect(JSON.parse(stdout)).toEqual({ rows: [{ name: text }], changes: 1, lastInsertRowid: 1 });
  });

  test("a terminal gets a table or a count, and no control character even with --raw", async () => {
    const { file } = jobs();
    const pty = ["-c", "import pty, sys; pty.spawn(sys.argv[1:])", process.execPath, main, "sql", file];
    const { stdout } = await run("python3", [...pty, awkward, text, "--raw"]);
    expect(stdout).toMatch(/│ big +│ data +│.*│ 9007199254740993 │ x'00ff' │ NULL │/s);
    expect(stdout).toContain(escaped);
    expect((await run("python3", [...pty, insert, "a"])).stdout).toContain("1 row changed");
  });
});

describe.runIf(process.platform === "linux")("from a shell", () => {
  const shell = (script: string, file: string) =>
    run("bash", [
      "-c",
      `sql() { "$0" $NODE_FLAGS "${main}" sql "${file}" "$@"; }; ${script}`,
      process.execPath,
    ]);

  test("a word that is not UTF-8 is refused, and a real U+FFFD is stored", async () => {
    const { file, names } = jobs();
    expect(await shell(`sql '${insert}' $'caf\\xe9'`, file)).toEqual(failed(2, "Parameter 1 is not UTF-8"));
    expect(await shell(`sql $'SELECT \\'caf\\xe9\\''`, file)).toEqual(failed(2, "The SQL is not UTF-8"));
    expect(await shell(`sql '${insert}' '\ufffd'`, file)).toEqual(printed(""));
    expect(names()).toEqual(["\ufffd"]);
  });

  test.for(["", "--json"])(
    "rows are printed as they are read, and no further than they are wanted: %s",
    async (flag) => {
      const endless =
        "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT hex(zeroblob(500)) AS v FROM n";
      const script = `NODE_FLAGS=--max-old-space-size=32; sql ${flag} '${endless}' | head -c 100000000 | wc -c`;
      expect(await shell(script, jobs().file)).toEqual(printed("100000000\n"));
    },
  );
});
