import { mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { join, relative } from "node:path";
import { describe, expect, test } from "vitest";
import { condaProgram, lacks } from "../support/tools.js";
import { driver, folderWith, isInWal, type Launcher, launchers, node, python, writer } from "./launchers.js";

const node24 = condaProgram("node24", "node");
const create = "CREATE TABLE IF NOT EXISTS t (v); INSERT INTO t VALUES (1)";

/** Each way in writes to each name, from the folder `data`. Gives the files in the summary. */
async function gatedFiles(run: Launcher["run"], flags: string[], names: string[], env = {}) {
  const cwd = folderWith({
    "data/a.cjs": `for (const name of process.argv.slice(2)) ${driver}(name).exec("${create}").close();`,
    "data/b.cjs": `for (const name of process.argv.slice(2)) new (require("node:sqlite").DatabaseSync)(name).exec("${create}");`,
    "data/c.py": `import sqlite3, sys\nfor name in sys.argv[1:]: sqlite3.connect(name, uri=True).executescript("${create}").connection.close()`,
  });
  mkdirSync(join(cwd, "data/deep"));
  symlinkSync("data", join(cwd, "linked"));
  symlinkSync("deep/real.db", join(cwd, "data/link.db"));
  // better-sqlite3 takes no URIs.
  const script = `
    cd data
    ${node} a.cjs ${names.filter((name) => !name.startsWith("file:")).join(" ")}
    ${node24} --no-warnings b.cjs "$@"
    ${python} c.py "$@"
    for name; do ${writer("full")} "$name" "${create}"; ${writer("order")} "$name" "${create}"; done`;
  const program = run(["--summary", "--quiet", ...flags, "sh", "-ec", script, "sh", ...names], { cwd, env });
  const { status, stderr } = await program.ended;
  expect(status, stderr).toBe(0);
  const gated = [...stderr.matchAll(/^fairgate: (\/.*)$/gm)].map(([, file]) => relative(cwd, file!));
  // A file that is left out keeps its mode, and has no queue beside it.
  const all = readdirSync(join(cwd, "data"), { recursive: true, encoding: "utf8" }).map(
    (name) => `data/${name}`,
  );
  for (const name of all.filter((name) => !gated.some((file) => name.startsWith(file)))) {
    expect(name).not.toMatch(/-(queue|wal|shm)$/);
    if (name.endsWith(".db") && name !== "data/link.db") expect(isInWal(join(cwd, name)), name).toBe(false);
  }
  return gated;
}

describe.skipIf(lacks("Node 24", node24)).each(launchers)("$name's launcher", ({ run }) => {
  test("--only takes names, and paths from where the run began, through links and URIs", async () => {
    const flags = ["--only", "*.keep", "--only", "linked/**/in?.db", "--except", "in3.db"];
    const names = [
      "a.keep",
      "out.db",
      "../linked/in1.db",
      "file:deep/in%32.db?mode=rwc",
      "file:o%20t.db",
      "in3.db",
    ];
    expect(await gatedFiles(run, flags, names)).toEqual(["data/a.keep", "data/deep/in2.db", "data/in1.db"]);
  });

  test("FAIRGATE_EXCEPT does as the flag does, and may name a link to the file", async () => {
    const env = { FAIRGATE_EXCEPT: "data/link.db\n./data/out.db" };
    expect(await gatedFiles(run, [], ["link.db", "out.db", "in.db"], env)).toEqual(["data/in.db"]);
  });

  test.for(["--except=*.db", "--no-wal"])(
    "%s holds for a program that clears its environment",
    async (flag) => {
      const script = `
      ${python} -c 'import os; os.environ.clear(); import sqlite3; sqlite3.connect("a.db").execute("CREATE TABLE t (v)")'
      ${node} -e 'process.env = {}; ${driver}("b.db").exec("CREATE TABLE t (v)")'`;
      const cwd = folderWith();
      await run([flag, "sh", "-ec", script], { cwd }).output();
      expect([isInWal(join(cwd, "a.db")), isInWal(join(cwd, "b.db"))]).toEqual([false, false]);
    },
  );

  test("a file that is left out keeps the driver's own timeout, whatever the flags", async () => {
    const script = `
      ${writer("full")} a.db "PRAGMA busy_timeout" "SELECT fairgate_gated()"
      ${python} -c 'import sqlite3; c = sqlite3.connect("a.db"); print(type(c), *c.execute("PRAGMA busy_timeout"))'
      ${node} -p '${driver}("a.db").pragma("busy_timeout", { simple: true })'`;
    const program = run(["--except", "a.db", "--timeout-ms", "7", "sh", "-c", script], { cwd: folderWith() });
    expect(await program.output()).toBe(
      "0\nno such function: fairgate_gated\n<class 'sqlite3.Connection'> (5000,)\n5000",
    );
  });
});
