import { readdirSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { fill, smallDisk } from "../support/privileges.js";
import { driver, folderWith, launchers, node, python, rowsOf, writer } from "./launchers.js";

const insert = "INSERT INTO t VALUES (1)";

describe.each(launchers)("$name's launcher", ({ run, name }) => {
  test("--summary counts each program's turns on each file, and leaves nothing behind", async () => {
    const cwd = folderWith({
      "job.py": `import sqlite3\nsqlite3.connect("a.db").executescript("${insert}; ${insert}; ${insert}")`,
      "job.cjs": `${driver}("a.db").exec("${insert}; ${insert}; ${insert}; ${insert}")`,
    });
    const script = `
      ${writer("full")} a.db "CREATE TABLE t (v)" "BEGIN; DELETE FROM t WHERE v; ROLLBACK"
      ${writer("order")} a.db "${insert}"; ${writer("order")} a.db "${insert}"
      ${python} job.py --password=secret; ${node} job.cjs
      ${writer("full")} b.db "CREATE TABLE t (v)"
      exit 3`;
    const TMPDIR = folderWith();
    const { status, stdout, stderr } = await run(["--summary", "--no-wal", "sh", "-c", script], {
      cwd,
      env: { TMPDIR },
    }).ended;
    expect([status, stdout, readdirSync(TMPDIR).filter((name) => name.includes("summary"))]).toEqual([
      3,
      "",
      [],
    ]);
    expect(stderr.match(/^fairgate: .*/gm)).toEqual([`fairgate: ${cwd}/a.db`, `fairgate: ${cwd}/b.db`]);
    expect(rowsOf(stderr)).toEqual([
      "full-writer full 2 0 50%",
      // Only Node's launcher has a loader for Node.
      name === "Node" ? "node job.cjs full 4 0 0%" : "node job.cjs order 4 0 ?",
      "order-writer order 2 0 ?",
      "python3 job.py full 3 0 0%",
      "full-writer full 1 0 0%",
    ]);
  });

  test("a program that is killed is counted, and no name can steer the terminal", async () => {
    const cwd = folderWith();
    const script = `echo $$; exec -a $'odd\\e[2J' ${writer("full")} $'a\\n\\e[0m.db' "CREATE TABLE t (v)" wait`;
    const program = run(["--summary", "bash", "-c", script], { cwd });
    const pid = Number(await program.line());
    await program.line();
    process.kill(pid, "SIGKILL");
    const { signal, stderr } = await program.ended;
    expect([signal, stderr.split("\n")[0], rowsOf(stderr)]).toEqual([
      "SIGKILL",
      `fairgate: ${cwd}/a??[0m.db`,
      ["odd?[2J full 1 0 0%"],
    ]);
  });

  test("with no room for the summary, one line says so and the program runs", async (context) => {
    const TMPDIR = smallDisk(context);
    const steps = [writer("full"), "a.db", "CREATE TABLE t (v)", "SELECT 1"];
    const program = run(["--summary", "sh", "-c", 'echo; read line; "$@"', "sh", ...steps], {
      cwd: folderWith(),
      env: { TMPDIR },
    });
    await program.line();
    fill(TMPDIR);
    program.tell();
    const stderr = expect.stringMatching(/^fairgate: There will be no summary: .*\n$/);
    expect(await program.ended).toMatchObject({ status: 0, stdout: "\n1\n", stderr });
  });
});
