import { describe, expect, test } from "vitest";
import { extensionPath } from "../../dist/extension.js";
import { brokerStatus } from "../../dist/sqlite/control/broker-control.js";
import { untilWaiting } from "../support/databases.js";
import { start } from "../support/processes.js";
import { scratchFile } from "../support/scratch.js";
import { lacks } from "../support/tools.js";
import { connected, insert, node24, nodeSqlite, peer, untilHolder, values } from "./peers.js";

describe.skipIf(lacks("Node 24", node24))("node:sqlite", () => {
  test("it exports all that the driver does, by import and require, and never loads better-sqlite3", async () => {
    const script = `
      const stock = require("node:sqlite");
      const ours = require("fairgate/node-sqlite");
      const db = new ours.DatabaseSync(process.argv[1]);
      db.exclusive(() => db.exec("CREATE TABLE t (v)"));
      console.log(JSON.stringify({
        differ: Object.keys(stock).filter((name) => ours[name] !== stock[name] || ours.default[name] !== stock[name]),
        kinds: [db instanceof stock.DatabaseSync, db.prepare("SELECT 1") instanceof stock.StatementSync],
        loaded: [...Object.keys(require.cache), ...process.report.getReport().sharedObjects].filter((file) => /better.sqlite3/.test(file)),
      }));`;
    const { stdout, stderr } = await start(node24!, ["--eval", script, scratchFile()]).ended;
    expect(stderr).toBe("");
    expect(JSON.parse(stdout)).toEqual({ differ: ["DatabaseSync"], kinds: [true, true], loaded: [] });
  });

  test("a connection takes turns after open(), and gives its turn up when it is disposed", async () => {
    const file = scratchFile();
    const a = peer(nodeSqlite, file);
    await a.run(`db = new Database(new URL("file://" + file), { open: false }); 0`);
    for (const end of ["close()", "[Symbol.dispose]()"]) {
      await a.run(`db.open(); db.exec("BEGIN; SELECT * FROM sqlite_schema")`);
      expect((await brokerStatus(file)).holder?.pid).toBe(a.pid);
      await a.run(end === "close()" ? "db.close()" : `db${end}`);
      await untilHolder(file, null);
    }
  });

  test("allowExtension, enableLoadExtension and open: false behave as in the stock driver", async () => {
    const file = scratchFile();
    const steps = [
      "db.isOpen",
      "db.exec('CREATE TABLE IF NOT EXISTS t (v)')",
      "db.loadExtension(extension)",
      "db.open()",
      "db.loadExtension(extension)",
      "db.loadExtension(file + '.missing')",
      "db.prepare('SELECT load_extension(?)').get(extension)",
      "db.enableLoadExtension(false)",
      "db.loadExtension(extension)",
      "db.enableLoadExtension(true)",
      "db.loadExtension(extension)",
      "db.enableLoadExtension('yes')",
      "db.close(), db.open(), db.loadExtension(extension)",
      "db.enableLoadExtension(false), db.close(), db.open(), db.loadExtension(extension)",
      "db.close()",
      "db.enableLoadExtension('yes')",
      "db.exec('INSERT INTO t VALUES (1)')",
    ];
    const options = [{}, { open: false }, { allowExtension: true }, { allowExtension: true, open: false }];
    const outcomes = async (stock: boolean) => {
      const a = peer(nodeSqlite, file, { stock });
      await a.run(`extension = ${JSON.stringify(extensionPath)}`);
      const found = [];
      for (const given of [
        ...options,
        { allowExtension: false },
        { allowExtension: 1 },
        { allowExtension: null },
        null,
      ]) {
        for (const step of [`void (db = new Database(file, ${JSON.stringify(given)}))`, ...steps])
          found.push([
            given,
            step,
            await a.run(`try { String((${step})) } catch (error) { error.code + error.message }`),
          ]);
      }
      return found;
    };
    expect(await outcomes(false)).toEqual(await outcomes(true));
  });

  test("tag stores and changesets take turns, and an authorizer never sees our statements", async () => {
    const file = scratchFile();
    const [a, b] = [await connected(nodeSqlite, file), await connected(nodeSqlite, file)];
    await b.run(`
      db.exec("CREATE TABLE k (id INTEGER PRIMARY KEY)");
      source = new Database(":memory:");
      source.exec("CREATE TABLE k (id INTEGER PRIMARY KEY)");
      session = source.createSession();
      source.exec("INSERT INTO k VALUES (5)");
      sql = db.createTagStore(); 0`);
    const writes = [
      "sql.run`INSERT INTO t VALUES (${1})`",
      "[...sql.iterate`INSERT INTO t VALUES (${2}) RETURNING v`]",
      "db.applyChangeset(session.changeset())",
    ];
    for (const write of writes) {
      await a.run(`db.exec("BEGIN IMMEDIATE")`);
      const waiting = b.run(write);
      await untilWaiting(file, 1);
      await Promise.all([a.run(`db.exec("COMMIT")`), waiting]);
    }
    expect(await b.run("sql.get`SELECT id FROM k`")).toEqual({ id: 5 });
    const pragma = 19;
    await b.run(
      `db.setAuthorizer((action) => (action === ${pragma} ? 1 : 0)); [...sql.iterate\`SELECT 1\`]; ${insert(3)}`,
    );
    expect((await b.failure(`db.exec("PRAGMA user_version")`)).message).toContain("not authorized");
    expect(await b.run(values)).toEqual([1, 2, 3]);
  });

  test("a writing iterator's turn ends when its statement runs again, or is collected", async () => {
    const file = scratchFile();
    const a = await connected(nodeSqlite, file);
    await a.run(`statement = db.prepare("INSERT INTO t VALUES (1), (2) RETURNING v"); 0`);
    for (const end of ["statement.run()", "statement = null; setInterval(gc, 20)"]) {
      await a.run("statement.iterate().next()");
      expect((await brokerStatus(file)).holder?.pid).toBe(a.pid);
      await a.run(`${end}; 0`);
      await untilHolder(file, null);
    }
  });
});
