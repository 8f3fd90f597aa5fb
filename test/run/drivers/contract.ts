import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { extensionPath } from "../../../dist/extension.js";
import { root, start } from "../../support/processes.js";
import { lacks } from "../../support/tools.js";
import { appendNext, gated, journalModes, logOf, newLog, queueUp, startWriter, upTo } from "./writers.js";

export interface Driver {
  name: string;
  installed: unknown;
  build?: () => void;
  level: "full" | "order";
  /** See writers.ts. With `threads`, the program runs each line on that many connections at once. */
  command: (file: string, threads: number) => string[];
  env?: NodeJS.ProcessEnv;
  /** What its threads can run at once, if it has any. */
  threadsRun?: string;
  /** It sleeps where fairgate cannot see, and has no place in the queue meanwhile. */
  unordered?: boolean;
  /** Its own timeout is too short for a loaded machine, or it has none and its level gives it none. */
  setsTimeout?: boolean;
  loadsByHand?: boolean;
}

export const readThenWrite = `BEGIN;SELECT count(*) FROM log;${appendNext};COMMIT`;
export const immediately = readThenWrite.replace("BEGIN", "BEGIN IMMEDIATE");

const [processes, threads, writes] = [3, 3, 20];
const setTimeout = "PRAGMA busy_timeout = 30000";

function startAll(driver: Driver, count: number, file: string, threads = 1, env = gated) {
  const setup = driver.setsTimeout || (env !== gated && driver.loadsByHand) ? setTimeout : undefined;
  const command = driver.command(file, threads);
  return Promise.all(upTo(count).map(() => startWriter(command, { ...env, ...driver.env }, setup)));
}

async function race(driver: Driver, file: string, transaction: string, threads = 1) {
  const lines = [transaction, appendNext];
  const writers = await startAll(driver, processes, file, threads);
  for (const writer of writers) for (const index of upTo(writes)) writer.tell(lines[index % 2]);
  for (const writer of writers) for (let left = writes; left; left--) expect(await writer.line()).toBe("ok");
  expect(logOf(file)).toEqual(upTo(processes * writes * threads));
}

async function checkOrder(driver: Driver, file: string, env = gated) {
  const [holder, ...waiters] = await startAll(driver, 4, file, 1, env);
  await holder!.run("BEGIN IMMEDIATE");
  const answers = await queueUp(file, waiters);
  await holder!.run("COMMIT");
  expect(await Promise.all(answers)).toEqual(waiters.map(() => "ok"));
  expect(logOf(file)).toEqual(upTo(waiters.length));
}

/** The level and the turns in each row of the summary, after three writes. */
export async function summaryOf(command: string[], env?: NodeJS.ProcessEnv) {
  const run = start(
    process.execPath,
    [join(root, "dist/cli/main.js"), "run", "--summary", "--", ...command],
    { env },
  );
  run.child.stdin.end(`${appendNext}\n`.repeat(3));
  expect(await run.output()).toBe("ok\nok\nok");
  const rows = (await run.ended).stderr.matchAll(/ {2}(full|order|none)\b(?: +(\d+))?/g);
  return [...rows].map(([, level, turns]) => `${level} ${turns}`);
}

export function describeDriver(driver: Driver) {
  describe.skipIf(lacks(driver.name, driver.installed))(driver.name, () => {
    if (driver.build) beforeAll(driver.build);
    // A transaction that has read cannot wait for the write lock. Only the full level has it wait beforehand.
    const transaction = driver.level === "full" ? readThenWrite : immediately;

    test(`--summary gives its level as ${driver.level}, and counts one turn for each write`, async () => {
      // In WAL mode Bun takes the write lock once more than it writes.
      const file = newLog("delete");
      expect(await summaryOf(driver.command(file, 1), driver.env)).toEqual([`${driver.level} 3`]);
    });

    describe.each(journalModes)("in journal mode %s", (mode) => {
      test("racing processes all write, each exactly once", () => race(driver, newLog(mode), transaction));
      if (driver.threadsRun) {
        test("so do their threads", () => race(driver, newLog(mode), driver.threadsRun!, threads));
      }
      if (!driver.unordered) {
        test("waiters are served in the order in which they came", () => checkOrder(driver, newLog(mode)));
      }
    });

    if (driver.loadsByHand) {
      test("with the extension loaded by hand, waiters are served in order", () =>
        checkOrder(driver, newLog("wal"), { EXTENSION: extensionPath }));
    }
  });
}
