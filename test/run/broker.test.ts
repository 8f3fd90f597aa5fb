import { join } from "node:path";
import { expect, test } from "vitest";
import { fairgate, main } from "../cli/fairgate.js";
import { root, until } from "../support/processes.js";
import { brokerStatus } from "../../dist/sqlite/control/broker-control.js";
import { folderWith, launchers, node, python, writer } from "./launchers.js";

const insert = "INSERT INTO t VALUES (1)";

test.for(launchers)(
  "fairgate serve, open() and other writers share a file under $name's launcher",
  async ({ run }) => {
    const cwd = folderWith({
      "job.cjs": `
      require(${JSON.stringify(join(root, "dist/index.js"))}).open("a.db", { fallback: false }).then(async (db) => {
        for (let count = 0; count < 20; count++) await db.run("${insert}");
        await db.close();
      });`,
      "job.py": `import fairgate\nwith fairgate.open("a.db") as db:\n    for _ in range(20): db.run("${insert}")`,
    });
    const file = join(cwd, "a.db");
    const server = run([node, main, "serve", file]);
    try {
      await until(async () => (await brokerStatus(file)).running);
      await fairgate("sql", file, "CREATE TABLE t (v)");
      const steps = `a.db "PRAGMA busy_timeout = 60000" "${`${insert};`.repeat(20)}" >/dev/null`;
      const script = `${node} job.cjs & ${python} job.py & ${writer("order")} ${steps} & ${writer("full")} ${steps}; wait`;
      expect(await run(["sh", "-c", script], { cwd }).ended).toMatchObject({ stdout: "", stderr: "" });
      expect((await fairgate("sql", file, "SELECT count(*) FROM t")).stdout).toBe("80\n");
    } finally {
      server.child.kill("SIGTERM");
    }
    expect(await server.ended).toMatchObject({ status: 0 });
  },
);
