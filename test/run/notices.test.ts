import { spawnSync } from "node:child_process";
import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { queueStatus } from "../../dist/sqlite/control/queue-status.js";
import { start, until } from "../support/processes.js";
import { lacks } from "../support/tools.js";
import { driver, folderWith, isInWal, launchers, node, python, rowsOf, writer } from "./launchers.js";

const inWal = "PRAGMA journal_mode = WAL; CREATE TABLE t (v)";
const hasDjango = spawnSync(python, ["-c", "import django"]).status === 0;

describe.each(launchers)("$name's launcher", ({ run }) => {
  test("names a static command that has SQLite, however short its life, unless it is told to be quiet", async () => {
    const command = [writer("none"), ":memory:", "SELECT 1"];
    expect(await run(command).ended).toMatchObject({
      stdout: "1\n",
      stderr: "fairgate: none-writer is statically linked, so its SQLite takes no turns (level none).\n",
    });
    expect(await run(["--quiet", ...command]).ended).toMatchObject({ stdout: "1\n", stderr: "" });
  });

  test("names a static child, and one with a cleared environment, and lists them in the summary", async () => {
    // The folder's name is like that of the library.
    const cwd = folderWith();
    copyFileSync(writer("none"), join(cwd, "fairgate-app"));
    const script = `./fairgate-app a.db "${inWal}" wait; env -i ${writer("full")} b.db "${inWal}" wait`;
    const program = run(["--summary", "sh", "-c", script], { cwd });
    let notices = "";
    program.child.stderr.on("data", (text) => (notices += text));
    for (const name of ["fairgate-app", "full-writer"]) {
      await until(() => notices.includes(`fairgate: ${name} takes no turns (level none).`), 15_000);
      program.tell();
    }
    expect(rowsOf((await program.ended).stderr)).toEqual(["fairgate-app none", "full-writer none"]);
  });

  test("says once that a file was switched to WAL, however many race to do it, unless it is quiet", async () => {
    const cwd = folderWith({
      "race.py": `
import os, sqlite3, sys
gate, opener = os.pipe()
for _ in range(3): os.fork()
conn = sqlite3.connect(sys.argv[1])
os.close(opener)
os.read(gate, 1)
conn.executescript("CREATE TABLE IF NOT EXISTS t (v); INSERT INTO t VALUES (1)")`,
    });
    const [loud, quiet] = await Promise.all([
      run([python, "race.py", "a.db"], { cwd }).ended,
      run(["--quiet", python, "race.py", "b.db"], { cwd }).ended,
    ]);
    expect(loud.stderr).toMatch(
      /^fairgate: switched \S+\/a.db to WAL mode, .* --no-wal keeps a file's mode.\n$/,
    );
    expect([quiet.stderr, isInWal(join(cwd, "a.db")), isInWal(join(cwd, "b.db"))]).toEqual(["", true, true]);
  });

  test("says nothing of a switch that the program asked for", async () => {
    const script = `
      ${python} -c 'import sqlite3; sqlite3.connect("a.db").executescript("${inWal}")'
      ${node} -e '${driver}("b.db").exec("${inWal}")'`;
    expect(await run(["sh", "-ec", script], { cwd: folderWith() }).ended).toMatchObject({
      status: 0,
      stderr: "",
    });
  });
});

const [{ run }] = launchers as [(typeof launchers)[number]];

test("Node's loader tells of its switch to WAL too", async () => {
  const program = run([node, "-e", `${driver}("a.db").exec("CREATE TABLE t (v)")`], { cwd: folderWith() });
  expect((await program.ended).stderr).toMatch(/^fairgate: switched \S+\/a.db to WAL mode, .*\n$/);
});

test("a program that makes many files is told of the first three switches only", async () => {
  const script = `import sqlite3\nfor name in "abcdef": sqlite3.connect(name).execute("CREATE TABLE t (v)")`;
  const { stderr } = await run([python, "-c", script], { cwd: folderWith() }).ended;
  expect(stderr).toMatch(/^(fairgate: switched .*\n){2}.*\/c to WAL mode too. Further files .*\n$/);
});

test.skipIf(lacks("Django", hasDjango))(
  "Django's ATOMIC_REQUESTS is told of --begin deferred, once requests that only read have waited",
  async () => {
    const cwd = folderWith({
      "app.py": `
import django
from django.conf import settings
database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "a.db", "ATOMIC_REQUESTS": True}
settings.configure(DATABASES={"default": database}, ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="k")
django.setup()
from django import db, http, test, urls
def count(request):
    return http.HttpResponse(db.connection.cursor().execute("SELECT count(*) FROM t").fetchone())
urlpatterns = [urls.path("", count)]
print(*(test.Client().get("/").content.decode() for _ in range(2)))`,
    });
    const holder = start(writer("full"), ["a.db", inWal, "BEGIN IMMEDIATE", "wait", "COMMIT"], { cwd });
    while ((await holder.line()) !== "waiting");
    const program = run([python, "app.py"], { cwd });
    await until(() => queueStatus(join(cwd, "a.db")).stats?.waiting);
    // The hint is for a wait of a second, so here time itself is the event.
    await new Promise((resolve) => setTimeout(resolve, 1100));
    holder.tell();
    const stderr = expect.stringMatching(/^fairgate: transactions that only read .* --begin deferred .*\n$/);
    expect(await program.ended).toMatchObject({ stdout: "0 0\n", stderr });
  },
);
