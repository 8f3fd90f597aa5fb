import { spawnSync } from "node:child_process";
import { mkdirSync, readdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import Sqlite from "better-sqlite3";
import { buildSync } from "esbuild";
import { expect, test } from "vitest";
import { open } from "../../../dist/index.js";
import { insert } from "../../support/brokers.js";
import { failureOf } from "../../support/databases.js";
import { publicCopy, skipLoudly } from "../../support/privileges.js";
import { root, start, startNode } from "../../support/processes.js";
import { scratchFile, scratchFolder } from "../../support/scratch.js";

/** Opens the file twice, writes through both handles, and prints their modes. */
const twoHandles = (from = "fairgate") => `
  import { open } from ${JSON.stringify(from)};
  Promise.all([open(process.argv.at(-1)), open(process.argv.at(-1))]).then(async (handles) => {
    for (const db of handles) await db.exec("CREATE TABLE IF NOT EXISTS t (v); INSERT INTO t VALUES (1)");
    console.log(...handles.map((db) => db.mode), (await handles[0].all("SELECT * FROM t")).length);
    for (const db of handles) await db.close();
  });`;

async function expectDirect(script: ReturnType<typeof start>, reason: string | RegExp) {
  expect(await script.output()).toBe("direct direct 2");
  const { stderr } = await script.ended;
  expect(stderr.match(/FairgateWarning/g)).toHaveLength(1);
  expect(stderr).toMatch(reason);
}

/** A database whose gate cannot be made, since a plain file has its name. */
function blockedFile() {
  const file = scratchFile();
  writeFileSync(`${file}-gate`, "");
  return file;
}

test("with no broker to be had, writes go direct, with one warning that says why", async () => {
  const file = blockedFile();
  await expectDirect(startNode(twoHandles(), [file]), `${file}-gate is not a folder`);
});

test("fallback: false makes that an error, and creates no database", async () => {
  const file = blockedFile();
  expect(await failureOf(open(file, { fallback: false }))).toMatchObject({
    code: "FAIRGATE_CONFIG",
    outcome: "not-started",
    message: expect.stringContaining(`${file}-gate is not a folder`),
  });
  expect(readdirSync(dirname(file))).toEqual(["test.db-gate"]);
});

test("FAIRGATE=off goes direct with no warning and no folder", async () => {
  const file = scratchFile();
  const { ended } = startNode(twoHandles(), [file], { env: { FAIRGATE: "off" } });
  expect(await ended).toMatchObject({ status: 0, stdout: "direct direct 2\n", stderr: "" });
  expect(readdirSync(dirname(file))).toEqual(["test.db"]);
});

test("direct mode returns to the gate once it can, with no write lost, repeated or out of order", async () => {
  const file = blockedFile();
  const script = startNode(
    `import { open } from "fairgate";
     const db = await open(process.argv[1]);
     await db.run("CREATE TABLE t (v)");
     console.log(db.mode);
     let count = 0;
     const write = (on, value) => on.run(${JSON.stringify(insert)}, [value]);
     const pending = [];
     while (db.mode === "direct") {
       const value = count++;
       pending.push(value % 3 ? write(db, value) : db.transaction((tx) => write(tx, value)));
       if (pending.length > 5) await pending.shift();
     }
     await Promise.all(pending);
     console.log(count);`,
    [file],
  );
  expect(await script.line()).toBe("direct");
  rmSync(`${file}-gate`);
  const count = Number(await script.line());
  await script.output();
  const check = new Sqlite(file);
  expect(check.prepare("SELECT v FROM t ORDER BY rowid").pluck().all()).toEqual([...Array(count).keys()]);
  check.close();
});

test("a broker that fails as it starts has its reason in the warning", async () => {
  const file = scratchFile();
  mkdirSync(`${file}-gate/lock`, { recursive: true, mode: 0o700 });
  await expectDirect(startNode(twoHandles(), [file]), /-gate\/lock cannot be locked \(EISDIR: .*\)\.$/m);
});

test("a broker that cannot start its SQL thread is no broker", async () => {
  const cwd = publicCopy();
  rmSync(join(cwd, "dist/sqlite/broker/sql-main.js"));
  await expectDirect(startNode(twoHandles(), [scratchFile()], { cwd }), "sql-main.js");
});

test.for(["esm", "cjs"] as const)(
  "a %s bundle, which leaves the broker behind, is named as the cause",
  async (format) => {
    const folder = scratchFolder();
    const outfile = join(folder, format === "esm" ? "app.mjs" : "app.cjs");
    symlinkSync(join(root, "node_modules"), join(folder, "node_modules"));
    const stdin = { contents: twoHandles("./dist/index.js"), resolveDir: root };
    buildSync({ stdin, outfile, format, bundle: true, platform: "node", logLevel: "silent" });
    try {
      await expectDirect(
        start(process.execPath, [outfile, join(folder, "test.db")]),
        /bundler.*serverExternalPackages/,
      );
    } finally {
      rmSync(join(folder, "node_modules"));
    }
  },
);

test.for([
  ["NFS", "0x6969"],
  ["GPFS", "0x47504653"],
  ["BeeGFS", "0x19830326"],
  ["a FUSE mount", "0x65735546"],
])("on %s the journal mode is kept, and writes go direct with a warning", async ([name, magic], context) => {
  const file = scratchFile();
  const shim = join(scratchFolder(), "nfs.so");
  const input = `
    #define _GNU_SOURCE
    #include <sys/vfs.h>
    int statfs64(const char *path, struct statfs64 *facts) { *facts = (struct statfs64){ .f_type = ${magic} }; return 0; }`;
  if (
    process.platform !== "linux" ||
    spawnSync("cc", ["-shared", "-fPIC", "-xc", "-o", shim, "-"], { input }).status !== 0
  )
    skipLoudly(context, "it needs Linux and a C compiler");
  await expectDirect(startNode(twoHandles(), [file], { env: { LD_PRELOAD: shim } }), `on ${name}`);
  expect(readdirSync(dirname(file))).toEqual(["test.db"]);
  const check = new Sqlite(file);
  expect(check.pragma("journal_mode", { simple: true })).toBe("delete");
  check.close();
});
