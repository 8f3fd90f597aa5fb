import { execFileSync } from "node:child_process";
import { chmodSync, cpSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { isRoot, sharedFolder, skipLoudly } from "../support/privileges.js";
import { root } from "../support/processes.js";
import { scratchFolder } from "../support/scratch.js";
import { condaProgram, lacks } from "../support/tools.js";
import { launchersIn, python, rowsOf, writer } from "./launchers.js";

// The Node that runs the tests may be in a private home.
const node24 = condaProgram("node24", "node");

function installedIn(name: string) {
  const folder = join(scratchFolder(), name);
  const filter = (path: string) => !/\.(map|ts)$|__pycache__/.test(path);
  for (const path of ["package.json", "dist", "native/build", "python/fairgate"])
    cpSync(join(root, path), join(folder, path), { recursive: true, filter });
  symlinkSync(join(root, "node_modules"), join(folder, "node_modules"));
  return folder;
}

describe.skipIf(lacks("Node 24", node24))("wherever the package is", () => {
  const script = () => `
    ${writer("full")} a.db "CREATE TABLE a (v)"
    ${python} -c 'import sqlite3; sqlite3.connect("a.db").execute("CREATE TABLE b (v)")'
    ${node24} -p '"hello"'`;

  async function expectGated(folder: string, before: string[]) {
    for (const { run } of launchersIn(folder)) {
      const options = { cwd: sharedFolder(), env: { TMPDIR: sharedFolder() } };
      const end = await run(["--summary", "--no-wal", ...before, "sh", "-c", script()], options).ended;
      expect(end).toMatchObject({ status: 0, stdout: "hello\n" });
      expect(rowsOf(end.stderr)).toEqual(["full-writer full 1 0 0%", "python3 full 1 0 0%"]);
      expect(end.stderr.trimEnd().split("\n")).toHaveLength(4);
    }
  }

  test("a path with spaces and a dollar sign gates every program", async () => {
    await expectGated(installedIn("my $5 folder"), []);
  });

  test("a child that drops to a user who cannot read the package runs in silence, and is gated", async (context) => {
    if (!isRoot) skipLoudly(context, "it needs root, to change user");
    const folder = installedIn("private");
    execFileSync("chmod", ["-R", "a+rX", folder]);
    chmodSync(folder, 0o700);
    await expectGated(folder, ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]);
  });
});
