import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { sources } from "../../scripts/build-native.js";
import { isRoot, skipLoudly } from "../support/privileges.js";
import { scratchFolder } from "../support/scratch.js";
import { condaProgram, lacks } from "../support/tools.js";
import { buildFolder, gcc, run, sourcesIn } from "./compile.js";

const sanitizers = `-fsanitize=${process.env.SANITIZE ?? "address,undefined"}`;
const python = condaProgram("python314", "python");
const hasNamespaces = spawnSync("unshare", ["--pid", "--fork", "true"]).status === 0;
const missing =
  lacks("libsqlite3-dev", existsSync("/usr/include/sqlite3.h")) || lacks("Python 3.14's SQLite", python);

describe.skipIf(missing)("the library in a C program, with sanitizers", async () => {
  if (missing) return void test.skip("every case");
  const folder = buildFolder();
  const [program, library, noFutex] = ["cases", "fairgate.so", "fairgate.no-futex.so"].map((name) =>
    join(folder, name),
  );
  const shared = [sanitizers, "-shared", "-fPIC", "-fvisibility=hidden", ...sources];
  await Promise.all([
    gcc(sanitizers, ...sourcesIn("test/native/cases"), "-lsqlite3", "-o", program),
    gcc(...shared, "-o", library),
    gcc(...shared, "-DFAIRGATE_NO_FUTEX", "-o", noFutex),
  ]);
  const cases = (await run(program)).stdout.trimEnd().split("\n");

  function define(extension: string, env: NodeJS.ProcessEnv, only = /./) {
    for (const [needs, name] of cases.filter((line) => only.test(line)).map((line) => line.split("\t"))) {
      for (const mode of needs === "both" ? ["wal", "delete"] : ["wal"]) {
        test(mode === "wal" ? name : `${name}, with a rollback journal`, async (context) => {
          if (needs === "root" && !isRoot) skipLoudly(context, "it needs root");
          if (name.includes("namespace") && !hasNamespaces) skipLoudly(context, "it needs pid namespaces");
          const { stdout } = await run(program, [extension, name, mode], { cwd: scratchFolder(), env });
          expect(stdout).toMatch(/^passed/);
        });
      }
    }
  }

  describe("on the system's SQLite", () => define(library, {}));
  describe("on conda-forge's SQLite", () =>
    define(library, { LD_LIBRARY_PATH: join(dirname(python!), "../lib") }));
  describe("with no futex", () => define(noFutex, {}, /in the order|lose no update|death/));
});
