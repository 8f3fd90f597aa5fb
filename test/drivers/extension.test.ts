import { describe, expect, test } from "vitest";
import { brokerStatus } from "../../dist/sqlite/control/broker-control.js";
import { untilWaiting } from "../support/databases.js";
import { start, startNode } from "../support/processes.js";
import { scratchFile } from "../support/scratch.js";
import { findProgram, lacks } from "../support/tools.js";
import { betterSqlite3, connected, insert } from "./peers.js";

const sqlite3 = findProgram("sqlite3");
const command = (env = {}) => start(process.execPath, ["dist/cli/main.js", "extension"], { env });

test("import, require and `fairgate extension` give one path, which the stock driver loads", async () => {
  const script = `
    import { createRequire } from "node:module";
    import Database from "better-sqlite3";
    import { extensionPath } from "fairgate/extension";
    console.log(extensionPath);
    console.log(createRequire(process.cwd() + "/")("fairgate/extension").extensionPath);
    const db = new Database(process.argv[1]).loadExtension(extensionPath);
    db.exec("PRAGMA fairgate_hold");`;
  const file = scratchFile();
  const [path, printed] = await Promise.all([command().output(), startNode(script, [file]).output()]);
  expect(printed.split("\n")).toEqual([path, path]);
  expect((await brokerStatus(file)).stats?.acquired).toBe(1);
});

test("with no library, the import and the command fail, and name the file", async () => {
  const env = { FAIRGATE_EXTENSION: scratchFile("missing.so") };
  for (const program of [command(env), startNode(`import "fairgate/extension";`, [], { env })]) {
    const { status, stdout, stderr } = await program.ended;
    expect([status === 0, stdout]).toEqual([false, ""]);
    expect(stderr).toContain(env.FAIRGATE_EXTENSION);
  }
});

describe.skipIf(lacks("The sqlite3 shell", sqlite3))("the sqlite3 shell", () => {
  test.each([
    ["before", (load: string) => [".timeout 600000", load]],
    ["after", (load: string) => [load, ".timeout 600000"]],
  ])("takes its turn among drop-ins once it has run .load, with .timeout %s it", async (_, setUp) => {
    const file = scratchFile();
    const [a, b] = [await connected(betterSqlite3, file), await connected(betterSqlite3, file)];
    const shell = start(sqlite3!, ["-bail", file]);
    for (const line of setUp(`.load "${await command().output()}"`)) shell.tell(line);

    await a.run(`db.exec("BEGIN"); ${insert("a")}`);
    shell.tell("INSERT INTO t VALUES ('shell');");
    await untilWaiting(file, 1);
    const waiting = b.run(insert("b"));
    await untilWaiting(file, 2);
    await Promise.all([a.run(`db.exec("COMMIT")`), waiting]);
    shell.tell("BEGIN; SELECT group_concat(v) FROM t;");
    expect(await shell.line()).toBe("a,shell,b");
    expect((await brokerStatus(file)).holder).toMatchObject({ pid: shell.pid, command: "sqlite3" });
    shell.child.stdin.end("COMMIT;\n");
    expect(await shell.ended).toMatchObject({ status: 0, stderr: "" });
  });
});
