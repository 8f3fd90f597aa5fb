import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { root, start } from "../support/processes.js";
import { driver, folderWith, isInWal, launchers, node, python, rowsOf, writer } from "./launchers.js";

const inPython = (sql: string) =>
  `${python} -c 'import sqlite3; sqlite3.connect("a.db", 600).executescript("${sql}")'`;
const inNode = (sql: string) => `${node} -e '${driver}("a.db", { timeout: 600000 }).exec("${sql}")'`;

describe.each(launchers)("$name's launcher", ({ run }) => {
  test("--help lists each flag with its variable", async () => {
    const help = (await run(["--help"]).output()).replace(/\s+/g, " ");
    const flags = [...help.matchAll(/ (--[a-z-]+)(?:(?! --).)*?(?:\((FAIRGATE\w+)|(?= --|$))/g)];
    expect(Object.fromEntries(flags.map(([, flag, variable]) => [flag, variable]))).toStrictEqual({
      "--only": "FAIRGATE_ONLY",
      "--except": "FAIRGATE_EXCEPT",
      "--no-wal": "FAIRGATE_WAL",
      "--begin": "FAIRGATE_BEGIN",
      "--timeout-ms": "FAIRGATE_TIMEOUT_MS",
      "--no-startup-wait": "FAIRGATE_STARTUP_WAIT",
      "--quiet": "FAIRGATE_QUIET",
      "--summary": undefined,
      "--help": undefined,
    });
  });

  test("--no-wal keeps the file's mode, and so has nothing to say", async () => {
    const cwd = folderWith();
    const script = `${inPython("CREATE TABLE a (v)")} && ${inNode("CREATE TABLE b (v)")}`;
    expect(await run(["--no-wal", "sh", "-c", script], { cwd }).ended).toMatchObject({
      status: 0,
      stderr: "",
    });
    expect(isInWal(join(cwd, "a.db"))).toBe(false);
  });

  test("--begin deferred takes no turn for a transaction that only reads", async () => {
    const read = "BEGIN; SELECT * FROM t; COMMIT";
    const turns = async (...flags: string[]) => {
      const cwd = folderWith();
      await start(writer("full"), ["a.db", "PRAGMA journal_mode = WAL; CREATE TABLE t (v)"], {
        cwd,
      }).output();
      const script = `${writer("full")} a.db "${read}" && ${inPython(read)}`;
      return (await run(["--summary", ...flags, "sh", "-c", script], { cwd }).ended).stderr;
    };
    const [immediate, deferred] = await Promise.all([turns(), turns("--begin", "deferred")]);
    expect(rowsOf(immediate)).toEqual(["full-writer full 1 0 100%", "python3 full 1 0 100%"]);
    expect(immediate).toContain("With --begin deferred they would not.");
    expect(deferred).toBe("fairgate: no program took a turn on a SQLite file.\n");
  });

  test("--timeout-ms overrules the program's own timeout, and each timeout is counted once", async () => {
    const cwd = folderWith();
    const steps = ["PRAGMA journal_mode = WAL; CREATE TABLE t (v); BEGIN IMMEDIATE", "wait"];
    const holder = start(writer("full"), ["a.db", ...steps], { cwd });
    while ((await holder.line()) !== "waiting");
    const insert = "INSERT INTO t VALUES (1)";
    const script = `
      ${writer("full")} a.db "PRAGMA busy_timeout = 600000" "${insert}" | tail -1
      ${inPython(insert)} 2>&1 | grep -o 'as with FAIRGATE_TIMEOUT_MS\\|^sqlite3.*locked'`;
    const { stdout, stderr } = await run(["--summary", "--timeout-ms=30", "sh", "-c", script], { cwd }).ended;
    expect(stdout).toBe(
      "database is locked\nsqlite3.OperationalError: database is locked\nas with FAIRGATE_TIMEOUT_MS\n",
    );
    expect(rowsOf(stderr)).toEqual(["full-writer full 0 1 0%", "python3 full 0 1 0%"]);
    expect(stderr).toContain("--timeout-ms N lets them wait longer.");
  });

  test("FAIRGATE=off leaves every program stock", async () => {
    const cwd = folderWith();
    const script = `${inPython("CREATE TABLE a (v)")}; ${writer("full")} a.db "SELECT fairgate_gated()"`;
    expect(await run(["sh", "-c", script], { cwd, env: { FAIRGATE: "off" } }).ended).toMatchObject({
      stdout: "no such function: fairgate_gated\n",
      stderr: "",
    });
  });

  test("a wrong flag, glob or variable, or no command, gives one line that names it, and runs nothing", async () => {
    const echo = ["echo", "ran"];
    const cases: [named: string, args: string[], status?: number, env?: NodeJS.ProcessEnv][] = [
      ["--nonsense", ["--nonsense", ...echo]],
      ["later", ["--begin", "later", ...echo]],
      ["1.5", ["--timeout-ms", "1.5", ...echo]],
      ["[a.db", ["--only", "[a.db", ...echo]],
      ["{a,b}.db", ["--except", "{a,b}.db", ...echo]],
      ["FAIRGATE_WAL", echo, 2, { FAIRGATE_WAL: "maybe" }],
      ["FAIRGATE_ONLY", echo, 2, { FAIRGATE_ONLY: "a.db\n[b.db" }],
      ["command", ["--"]],
      ["no-such-program", ["no-such-program"], 127],
      ["LICENSE", [join(root, "LICENSE")], 126],
    ];
    const check = async ([named, args, status = 2, env = {}]: (typeof cases)[number]) => {
      const end = await run(args, { env }).ended;
      expect(end, named).toMatchObject({
        status,
        stdout: "",
        stderr: expect.stringMatching(/^fairgate: .*\n$/),
      });
      expect(end.stderr).toContain(named);
    };
    await Promise.all(cases.map(check));
  });
});
