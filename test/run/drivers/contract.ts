import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { extensionPath } from "../../../dist/extension.js";
import { root, start } from "../../support/processes.js";
import { lacks } from "../../support/tools.js";
import { append, appendNext, gated, journalModes, logOf, newLog, queueUp, startWriter, upTo } from "./writers.js";

export interface Driver {
  name: string;
  installed: unknown;
  level: "full" | "order";
  /** See writers.ts. A program that has `threads` runs each line on that many connections at once. */
  command: (file: string, threads: number) => string[];
  env?: NodeJS.ProcessEnv;
  threads?: number;
  /** Its own timeout is too short for a loaded machine, or it has none and its level gives it none. */
  setsTimeout?: boolean;
  loadsByHand?: boolean;
}

const [processes, writes] = [4, 30];
const setTimeout = "PRAGMA busy_timeout = 30000";

function startAll(driver: Driver, count: number, file: string, threads = 1, env = gated) {
  const setup = driver.setsTimeout || (env !== gated && driver.loadsByHand) ? setTimeout : undefined;
  const command = driver.command(file, threads);
  return Promise.all(upTo(count).map(() => startWriter(command, { ...env, ...driver.env }, setup)));
}

async function race(driver: Driver, file: string, threads = 1) {
  // A transaction that has read cannot wait for the write lock. Only the full level has it wait beforehand.
  const begin = driver.level === "full" ? "BEGIN" : "BEGIN IMMEDIATE";
  const lines = [`${begin};SELECT count(*) FROM log;${appendNext};COMMIT`, appendNext];
  const writers = await startAll(driver, processes, file, threads);
  for (const writer of writers) for (const index of upTo(writes)) writer.tell(lines[index % 2]);
  for (const writer of writers) for (let left = writes; left; left--) expect(await writer.line()).toBe("ok");
  expect(logOf(file)).toEqual(upTo(processes * writes * threads));
}

async function checkOrder(driver: Driver, file: string, env = gated) {
  const [holder, ...waiters] = await startAll(driver, 5, file, 1, env);
  await holder!.run("BEGIN IMMEDIATE");
  const answers = await queueUp(file, waiters);
  await holder!.run("COMMIT");
  expect(await Promise.all(answers)).toEqual(waiters.map(() => "ok"));
  expect(logOf(file)).toEqual(upTo(waiters.length));
}

export function describeDriver(driver: Driver) {
  describe.skipIf(lacks(driver.name, driver.installed))(driver.name, () => {
    test(`--summary gives its level as ${driver.level}, and counts one turn for each write`, async () => {
      const file = newLog("wal");
      const cli = [join(root, "dist/cli/main.js"), "run", "--summary", "--", ...driver.command(file, 1)];
      const run = start(process.execPath, cli, { env: driver.env });
      run.child.stdin.end(upTo(3).map((index) => `${append(index)}\n`).join(""));
      expect(await run.output()).toBe("ok\nok\nok");
      const rows = [...(await run.ended).stderr.matchAll(/ (full|order|none)\b(?: +(\d+))?/g)];
      expect(rows.map(([, level, turns]) => `${level} ${turns}`)).toEqual([`${driver.level} 3`]);
    });

    describe.each(journalModes)("in journal mode %s", (mode) => {
      test("racing processes all write, each exactly once", () => race(driver, newLog(mode)));
      test("waiters are served in the order in which they came", () => checkOrder(driver, newLog(mode)));
      if (driver.threads) test("so do racing threads", () => race(driver, newLog(mode), driver.threads));
    });

    if (driver.loadsByHand) {
      test("with the extension loaded by hand, waiters are served in order", () =>
        checkOrder(driver, newLog("wal"), { EXTENSION: extensionPath }));
    }
  });
}
