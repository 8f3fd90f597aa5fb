import { chmodSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { isRoot, sharedFolder } from "../support/privileges.js";
import { start } from "../support/processes.js";
import { compiled, type Launcher, launchers, writer } from "./launchers.js";

/** A writer collides twice with a holder outside the gate, and must warn once and then write. */
async function expectOneWarning(command: Launcher["run"], cwd: string, spoil: () => void, why: string) {
  const hold = ["BEGIN IMMEDIATE", "wait", "COMMIT"];
  const holder = start(writer("full"), ["a.db", "PRAGMA journal_mode = WAL; CREATE TABLE t (v)", ...hold], {
    cwd,
  });
  while ((await holder.line()) !== "waiting");
  for (const end of ["", "-wal", "-shm"]) chmodSync(join(cwd, `a.db${end}`), 0o666);
  spoil();
  const insert = "INSERT INTO t VALUES (1)";
  const steps = ["PRAGMA busy_timeout = 20", insert, "PRAGMA busy_timeout = 60000", insert];
  const program = command(["a.db", ...steps, "SELECT count(*) FROM t"], { cwd });
  while ((await program.line()) !== "60000");
  holder.tell();
  expect(await program.ended).toMatchObject({
    stdout: "20\ndatabase is locked\n60000\n1\n",
    stderr: `fairgate: ${cwd}/a.db-queue cannot be used: ${why}. Writers wait as in stock SQLite, in no order.\n`,
  });
}

describe.each(launchers)("$name's launcher", ({ run }) => {
  describe.each(["full", "order"] as const)("at the %s level, gives one warning and goes on", (level) => {
    test("where the queue's file is somebody's data", async () => {
      const cwd = sharedFolder();
      const spoil = () => writeFileSync(join(cwd, "a.db-queue"), "my notes");
      await expectOneWarning(
        (args, options) => run([writer(level), ...args], options),
        cwd,
        spoil,
        "it is not a queue",
      );
      expect(readFileSync(join(cwd, "a.db-queue"), "utf8")).toBe("my notes");
    });

    test("in a read-only folder", async () => {
      const cwd = join(sharedFolder(), "closed");
      mkdirSync(cwd);
      const user = isRoot ? ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] : [];
      const command: Launcher["run"] = (args, options) => run([...user, writer(level), ...args], options);
      try {
        await expectOneWarning(command, cwd, () => chmodSync(cwd, 0o555), "Permission denied");
      } finally {
        chmodSync(cwd, 0o755);
      }
    });

    test("where the system says that the folder is on NFS", async () => {
      const env = { LD_PRELOAD: compiled("nfs.so", "nfs.c", ["-shared", "-fPIC"]) };
      const command: Launcher["run"] = (args, options) => run([writer(level), ...args], { ...options, env });
      await expectOneWarning(command, sharedFolder(), () => undefined, "it is on a network file system");
    });
  });
});
