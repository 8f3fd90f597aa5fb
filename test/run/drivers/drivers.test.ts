import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buildSync } from "esbuild";
import { afterAll, describe, expect, test } from "vitest";
import { start } from "../../support/processes.js";
import { findProgram, succeeds } from "../../support/tools.js";
import { describeDriver, type Driver, immediately } from "./contract.js";
import { appendNext, gated, logOf, newLog } from "./writers.js";

const program = (name: string) => join(import.meta.dirname, "programs", name);
const nodeDrivers = join(process.env.FAIRGATE_TEST_TOOLS ?? "/opt/fairgate-tools", "node-drivers");
const fromNpm = {
  installed: existsSync(join(nodeDrivers, ".complete")),
  setsTimeout: true,
  loadsByHand: true,
};
const NODE_PATH = join(nodeDrivers, "node_modules");
const bun = join(NODE_PATH, `@oven/bun-linux-${process.arch.replace("arm64", "aarch64")}/bin/bun`);
const hasRuby = succeeds("ruby", "-rsqlite3", "-e", "");

const bundle = join(mkdtempSync(join(tmpdir(), "fairgate-bundle-")), "bundle.cjs");
afterAll(() => rmSync(join(bundle, ".."), { recursive: true }));

const drivers: Driver[] = [
  {
    name: "the sqlite3 shell",
    installed: findProgram("sqlite3"),
    level: "full",
    command: (file) => ["sh", program("shell.sh"), file],
    loadsByHand: true,
  },
  {
    name: "Ruby's sqlite3",
    installed: hasRuby,
    level: "full",
    command: (file, threads) => ["ruby", program("ruby.rb"), file, `${threads}`],
    // With no handler in Ruby, a thread that waited would keep the interpreter from the thread that it waits for.
    threadsRun: appendNext,
    loadsByHand: true,
  },
  {
    name: "Ruby's sqlite3 with a busy handler in Ruby",
    installed: hasRuby,
    level: "full",
    command: (file, threads) => ["ruby", program("ruby.rb"), file, `${threads}`, "handler"],
    threadsRun: immediately,
    unordered: true,
  },
  {
    name: "ActiveRecord",
    installed: succeeds("ruby", "-e", "gem 'activerecord'"),
    level: "full",
    command: (file) => ["ruby", program("active-record.rb"), file],
    loadsByHand: true,
  },
  {
    name: "PHP's PDO",
    installed: succeeds("php", "--ri", "pdo_sqlite"),
    level: "full",
    command: (file) => ["php", program("pdo.php"), file],
  },
  {
    name: "Perl's DBI",
    installed: succeeds("perl", "-MDBD::SQLite", "-e", ""),
    level: "full",
    command: (file) => ["perl", program("dbi.pl"), file],
    loadsByHand: true,
  },
  { ...fromNpm, name: "Bun", level: "order", command: (file) => [bun, program("bun.js"), file] },
  {
    ...fromNpm,
    name: "the libsql package",
    level: "full",
    command: (file) => [process.execPath, program("libsql.js"), file],
    env: { NODE_PATH },
  },
  {
    ...fromNpm,
    name: "the sqlite3 package",
    level: "full",
    command: (file) => [process.execPath, program("sqlite3.js"), file],
    env: { NODE_PATH },
  },
  {
    name: "better-sqlite3 in an esbuild bundle",
    installed: true,
    build: () =>
      void buildSync({
        entryPoints: [program("bundled.js")],
        bundle: true,
        platform: "node",
        outfile: bundle,
      }),
    level: "full",
    command: (file) => [process.execPath, bundle, file],
    env: {
      ADDON: createRequire(import.meta.url).resolve("better-sqlite3/build/Release/better_sqlite3.node"),
    },
    setsTimeout: true,
    loadsByHand: true,
  },
];

drivers.forEach(describeDriver);

describe.skipIf(!fromNpm.installed)("libsql", () => {
  test("a write beside its own thread's open transaction fails at once, as it would have", async () => {
    const script = `
      const [first, second] = [1, 2].map(() => new (require("libsql"))(process.argv[1]));
      first.exec("BEGIN IMMEDIATE");
      try { second.exec("${appendNext}") } catch (error) { console.log(error.code) }`;
    const run = start(process.execPath, ["-e", script, newLog("wal")], { env: { ...gated, NODE_PATH } });
    expect(await run.output()).toBe("SQLITE_BUSY");
  }, 30_000);

  test("libsql/promise waits for its other connection, and a file in memory is left alone", async () => {
    const script = `
      const Database = require("libsql/promise");
      const [first, second] = [1, 2].map(() => new Database(process.argv[1], { timeout: 30000 }));
      (async () => {
        await new Database(":memory:").exec("CREATE TABLE log (n)");
        await first.exec("BEGIN IMMEDIATE");
        await Promise.all([second.exec("${appendNext}"), first.exec("${appendNext};COMMIT")]);
      })();`;
    const file = newLog("wal");
    await start(process.execPath, ["-e", script, file], { env: { ...gated, NODE_PATH } }).output();
    expect(logOf(file)).toEqual([0, 1]);
  });
});

test.skipIf(!hasRuby)(
  "a commit that its own thread's reader keeps out fails at once, as it would have",
  async () => {
    const script = `
    writer, reader = 2.times.map { SQLite3::Database.new(ARGV[0]) }
    writer.execute("${appendNext}")
    (rows = reader.prepare("SELECT * FROM log")).step
    writer.execute("${appendNext}") rescue puts $!.message
    rows.close`;
    const run = start("ruby", ["-rsqlite3", "-e", script, newLog("delete")], { env: gated });
    expect(await run.output()).toBe("database is locked");
  },
  15_000,
);
