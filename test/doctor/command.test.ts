import { cpSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { root, start } from "../support/processes.js";
import { scratchFolder } from "../support/scratch.js";
import { freePort } from "../support/servers.js";
import { expectRefusal } from "./visit.js";

test("wrong use is one line and status 2", async () => {
  const nowhere = `postgres://app:hunter2@127.0.0.1:${await freePort()}/shop`;
  await Promise.all([
    expectRefusal(["doctor", "redis://:hunter2@127.0.0.1"], /starts with postgres:\/\//),
    expectRefusal(["doctor", "host=127.0.0.1 password=hunter2"], /Give a URL/),
    expectRefusal(["doctor", nowhere, "--watch", "soon"], /such as 30s/),
    expectRefusal(["doctor", "--watch", nowhere], /such as 30s/),
    expectRefusal(["top", scratchFolder()], /it is not a file/),
    expectRefusal(["top", join(root, "package.json")], /not a SQLite database/),
    expectRefusal(["top", nowhere], /connection was refused/),
    expectRefusal(["bench", "postgres", nowhere, "--report", "/no/such/folder/a.html"], /cannot be written/),
  ]);
});

test("a driver that is not installed is named, with the command that installs it", async () => {
  const folder = scratchFolder();
  cpSync(join(root, "dist"), join(folder, "dist"), {
    recursive: true,
    filter: (path) => !path.endsWith(".ts"),
  });
  cpSync(join(root, "package.json"), join(folder, "package.json"));
  mkdirSync(join(folder, "node_modules"));
  symlinkSync(join(root, "node_modules/commander"), join(folder, "node_modules/commander"));
  const port = await freePort();
  for (const [scheme, driver] of Object.entries({ mysql: "mysql2", mongodb: "mongodb" })) {
    const args = ["dist/cli/main.js", "doctor", `${scheme}://127.0.0.1:${port}`];
    const { ended } = start(process.execPath, args, { cwd: folder, env: { NODE_PATH: "" } });
    expect(await ended).toMatchObject({
      status: 2,
      stderr: expect.stringMatching(new RegExp(`^fairgate: [^\\n]*Run: npm install ${driver}\\n$`)),
    });
  }
});
