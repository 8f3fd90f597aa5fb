// `status`, `top`, `doctor` and `serve` on a file that only drop-ins write.
import { existsSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { doctor } from "../doctor/visit.js";
import { opened, untilWaiting } from "../support/databases.js";
import { start, startNode, until } from "../support/processes.js";
import { scratchFile } from "../support/scratch.js";
import { fairgate, main } from "./fairgate.js";

/** Runs `source` with `db` open, prints a line, and commits when it is told to. */
function writer(file: string, source: string, driver = "fairgate/better-sqlite3") {
  return startNode(
    `import Database from "${driver}";
     const db = new Database(process.argv[1], { timeout: 60000 });
     db.exec("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS t (v)"); ${source}; console.log("ready");
     process.stdin.once("data", () => { if (db.inTransaction) db.exec("COMMIT"); process.exit(); });`,
    [file],
  );
}

const holds = `db.exec("BEGIN; INSERT INTO t VALUES ('secret')")`;
const writes = `db.exec("INSERT INTO t VALUES (1)")`;
const status = async (file: string) => JSON.parse((await fairgate("status", file, "--json")).stdout);
const top = async (file: string) =>
  (await fairgate("top", file, "--count", "3", "--interval", "100ms")).stdout;
const ids = async (file: string) => (await doctor(file)).findings.map(({ id }) => id);

async function jammed(source: string, driver?: string) {
  const file = scratchFile();
  const holder = writer(file, source, driver);
  await holder.line();
  const waiter = writer(file, writes);
  await untilWaiting(file, 1);
  return { file, holder, waiter };
}

test("with no broker, they name the holder and count the turns", async () => {
  const { file, holder, waiter } = await jammed(`db.exclusive(() => 0); ${holds}`);
  const sql = "INSERT INTO t VALUES ('…')";
  expect(await status(file)).toMatchObject({
    ...{ running: false, pid: null, clients: 0, holder: { pid: holder.pid, command: "node", sql } },
    stats: { limit: 1, inUse: 1, idle: 0, waiting: 1, acquired: 2, timeouts: 0 },
  });
  expect((await fairgate("status", file)).stdout).toMatch(
    new RegExp(
      `^broker +not running\nholder +pid ${holder.pid} \\(node\\), for .*: INSERT.*\nqueue +1 waiting`,
    ),
  );
  expect(await top(file)).toMatch(new RegExp(`waiting 1\t.*one writer saturated.*\tpid ${holder.pid} `));
  const { findings } = await doctor(file);
  expect(findings.find(({ id }) => id === "write-lock-held")?.evidence).toEqual(
    expect.arrayContaining([`It last ran: ${sql}`, "1 writer waits in the gate."]),
  );

  holder.tell();
  await waiter.line();
  const { holder: after, stats } = await status(file);
  expect([after, stats.waiting, stats.acquired]).toEqual([null, 0, 3]);
  expect(stats.waitMs.max).toBeGreaterThan(500);
  expect(stats.holdMs.p99).toBeGreaterThan(500);
  expect(existsSync(`${file}-gate`)).toBe(false);
});

describe.runIf(process.platform === "linux")("a holder with no turn", () => {
  test.each(["no broker", "a broker"])(
    "outside the gate is named, and not its waiter, with %s",
    async (setting) => {
      const { file, holder } = await jammed(holds, "better-sqlite3");
      if (setting === "a broker") {
        (await opened(file)).run("DELETE FROM t").catch(() => undefined);
        await untilWaiting(file, 2);
      }
      expect(await status(file)).toMatchObject({
        holder: { pid: holder.pid, outside: true, gated: false },
        stats: { inUse: 1 },
      });
      expect((await fairgate("status", file)).stdout).toContain(`pid ${holder.pid} (node), outside the gate`);
      expect(await top(file)).toMatch(
        new RegExp(`Waiting for a program outside the gate.*\tpid ${holder.pid} `),
      );
      expect(await ids(file)).toEqual(expect.arrayContaining(["write-lock-held", "outside-gate"]));
      holder.tell();
    },
  );

  test("that was alone when it began is not called an outsider", async () => {
    const { file, holder } = await jammed(holds);
    expect((await fairgate("status", file)).stdout).toContain(
      `pid ${holder.pid} (node), since before anyone queued`,
    );
    expect(await top(file)).toMatch(new RegExp(`one writer saturated.*\tpid ${holder.pid} `));
    expect(await ids(file)).not.toContain("outside-gate");
  });
});

test("serve's metrics count the turns of a drop-in that has no rival, beside open()'s", async () => {
  const file = scratchFile();
  const server = start(process.execPath, [main, "serve", file, "--metrics-port", "0"]);
  let log = "";
  server.child.stderr.on("data", (text) => (log += text));
  const url = (await until(() => /metrics at (\S+)\n/.exec(log)?.[1]))!;
  const db = await opened(file);
  await db.run("CREATE TABLE t (v)");
  await writer(file, `for (let i = 0; i < 10; i++) ${writes}`).line();
  const page = await (await fetch(url)).text();
  expect(page).toMatch(/^fairgate_acquired_total\{.*\} 11$/m);
  expect(page).toMatch(/^fairgate_wait_seconds_bucket\{.*le="60"\} 11$/m);
  await db.close();
});
