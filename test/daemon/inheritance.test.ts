/** The broker serves everybody alike, whoever started it. */
import { chownSync, readFileSync, statSync } from "node:fs";
import { getPriority, setPriority } from "node:os";
import { dirname } from "node:path";
import { describe, expect, test } from "vitest";
import { stopBroker } from "../../dist/sqlite/control/broker-control.js";
import { brokerPid, gated, insert, isGone, valuesIn } from "../support/brokers.js";
import { opened } from "../support/databases.js";
import { isRoot, publicCopy, sharedFolder, skipLoudly } from "../support/privileges.js";
import { start, startNode, until } from "../support/processes.js";
import { scratchFile } from "../support/scratch.js";

const alice = { uid: 61001, gid: 61001 };

/** Runs each line of its input as a write, and prints the first value that it gives. */
const client = `
  import { createInterface } from "node:readline";
  import { open } from "fairgate";
  const db = await open(process.argv[1], { fallback: false });
  await db.run("CREATE TABLE IF NOT EXISTS t (v)");
  console.log("ready");
  for await (const sql of createInterface({ input: process.stdin }))
    console.log(await db.get(sql).then((row) => row?.v ?? "done", (error) => error.message));`;

async function started(file: string, shell = 'exec "$@"', options = {}) {
  const node = [process.execPath, "--input-type=module", "--eval", client, "--", file];
  const script = start("bash", ["-c", shell, "bash", ...node], options);
  await script.line();
  return { ...script, run: (sql: string) => (script.tell(sql), script.line()) };
}

describe.runIf(process.platform === "linux")("the broker takes from its first client", () => {
  test("no descriptor", async () => {
    const file = scratchFile();
    const first = await started(file, `exec 200>${file}.lock; flock 200; exec "$@"`);
    first.child.stdin.end();
    await first.ended;
    await brokerPid(file);
    expect((await start("flock", ["--nonblock", `${file}.lock`, "true"]).ended).status).toBe(0);
  });

  test("no soft limit, and no variable that could change a write", async () => {
    const file = scratchFile();
    await started(file, 'ulimit -S -f 2000; exec "$@"', { env: { LD_PRELOAD: "libm.so.6" } });
    const pid = await brokerPid(file);
    await (await opened(file)).run("INSERT INTO t VALUES (zeroblob(3000000))");
    expect(await brokerPid(file)).toBe(pid);
    expect(readFileSync(`/proc/${pid}/environ`, "utf8")).not.toContain("LD_PRELOAD");
  });

  test.for(['ulimit -f 2000; exec "$@"', 'exec nice -n 10 "$@"'])(
    "nothing that it cannot shed, since it steps down for a freer client: %s",
    async (shell) => {
      const file = `${sharedFolder()}/test.db`;
      const user = isRoot ? { ...alice, cwd: publicCopy() } : {};
      const first = await started(file, shell, user);
      const second = await started(file, undefined, user);
      expect(await second.run("INSERT INTO t VALUES (zeroblob(3000000))")).toBe("done");
      const pid = await brokerPid(file);
      expect(getPriority(pid)).toBeLessThanOrEqual(getPriority());
      expect(await first.run("INSERT INTO t VALUES (1)")).toBe("done");
      expect(await brokerPid(file)).toBe(pid);
    },
  );
});

test("a client that has been reniced can still start a broker", async (context) => {
  if (!isRoot) skipLoudly(context, "it needs root, to act as a user who may not lower a niceness");
  const file = `${sharedFolder()}/test.db`;
  const client = await started(file, undefined, { ...alice, cwd: publicCopy() });
  setPriority(client.pid, 10);
  await stopBroker(file);
  expect(await client.run("INSERT INTO t VALUES (1)")).toBe("done");
  expect(readFileSync(`${file}-gate/log`, "utf8")).not.toContain("fewer limits");
});

test("each client's writes have its own time zone", async () => {
  const file = scratchFile();
  const store = "INSERT INTO t VALUES (time(0, 'unixepoch', 'localtime')) RETURNING v";
  const tokyo = await started(file, undefined, { env: { TZ: "JST-9" } });
  const utc = await started(file, undefined, { env: { TZ: "UTC0" } });
  for (let round = 0; round < 20; round++)
    expect(await Promise.all([tokyo.run(store), utc.run(store)])).toEqual(["09:00:00", "00:00:00"]);
});

test("a copy that the broker makes is as private as the database, whatever the first client's umask", async () => {
  const { file, db } = await gated();
  await db.close();
  await start("chmod", ["600", file]).output();
  await (await opened(file)).exec(`VACUUM INTO '${file}.copy'`);
  expect(statSync(`${file}.copy`).mode & 0o777).toBe(0o600);
});

test.for(["everything", "the file alone"])(
  "root's broker steps down when %s is given to another user",
  async (what, context) => {
    if (!isRoot) skipLoudly(context, "it needs root, to act as other users");
    const { file, db } = await gated(`${sharedFolder()}/test.db`);
    await db.run(insert, [1]);
    await db.close();
    const [roots, cwd] = [await brokerPid(file), publicCopy()];
    if (what === "everything")
      await start("chown", ["-R", `${alice.uid}:${alice.gid}`, dirname(file)]).output();
    else {
      chownSync(file, alice.uid, alice.gid);
      await until(() => isGone(roots));
    }
    await startNode(
      `import { open } from "fairgate";
       await (await open(process.argv[1], { fallback: false })).exec("VACUUM INTO '${file}.copy'");`,
      [file],
      { ...alice, cwd },
    ).output();
    expect(statSync(`${file}.copy`).uid).toBe(alice.uid);
    expect(await valuesIn(await opened(`${file}.copy`, { readonly: true }))).toEqual([1]);
  },
);
