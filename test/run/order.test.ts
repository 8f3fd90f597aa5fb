// The invariants are those at the top of native/run/order.c.
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { extensionPath } from "../../dist/extension.js";
import { until } from "../support/processes.js";
import { describeDriver, immediately, summaryOf } from "./drivers/contract.js";
import {
  append,
  gated,
  journalModes,
  logOf,
  newLog,
  queueUp,
  startWriter,
  statusOf,
  upTo,
  type Writer,
} from "./drivers/writers.js";

const program = join(mkdtempSync(join(tmpdir(), "fairgate-order-")), "writer");
beforeAll(() => {
  const source = join(import.meta.dirname, "order-writer.c");
  execFileSync("cc", [source, "-o", program, "-l:libsqlite3.a", "-lm", "-ldl", "-pthread"]);
});
afterAll(() => rmSync(dirname(program), { recursive: true }));

const locked = "database is locked";
const byHand = { ...gated, EXTENSION: extensionPath };

function writer(file: string, timeoutMs = 30_000, env = gated) {
  return startWriter([program, file], env, `PRAGMA busy_timeout = ${timeoutMs}`);
}

async function timed(waiter: Writer, line: string) {
  const began = performance.now();
  return { answer: await waiter.ask(line), ms: performance.now() - began };
}

async function crowd(mode: string, count: number, holderEnv = gated) {
  const file = newLog(mode);
  const waiters = await Promise.all(upTo(count).map(() => writer(file)));
  const holder = await writer(file, 30_000, holderEnv);
  await holder.run("BEGIN IMMEDIATE");
  return { file, holder, waiters };
}

describeDriver({
  name: "a C program with SQLite built in",
  installed: true,
  level: "order",
  command: (file, threads) => [program, file, `${threads}`],
  threadsRun: immediately,
  setsTimeout: true,
});

test("a process that also loads the extension takes one turn for each write", async () => {
  expect(await summaryOf([program, newLog("delete")], { EXTENSION: extensionPath })).toEqual(["full 3"]);
});

test("building the WAL's index takes no turn", async () => {
  expect(await summaryOf([program, newLog("wal")])).toEqual(["order 3"]);
});

describe.each(journalModes)("in journal mode %s", (mode) => {
  test("a program with no busy handler is refused while the lock is held, and keeps no place", async () => {
    const { file, holder, waiters } = await crowd(mode, 1);
    const [answer] = await queueUp(file, waiters);
    expect(await (await writer(file, 0)).ask(append(9))).toBe(locked);
    await holder.run("COMMIT");
    expect(await answer).toBe("ok");
    expect(statusOf(file).waiting).toBe(0);
  });

  test("a program with no busy handler gets a free lock, though the dead and the frozen are ahead", async () => {
    const { file, holder, waiters } = await crowd(mode, 1);
    const hasty = await writer(file, 0);
    await queueUp(file, waiters);
    await freeze(file, waiters[0]!);
    holder.child.kill("SIGKILL");
    await holder.ended;
    await hasty.run(append(9));
  });

  test.each([
    ["in the gate", gated],
    ["outside the gate", {}],
  ])("a wait for a holder %s lasts the whole timeout", async (_, env) => {
    const { file } = await crowd(mode, 0, env);
    const { answer, ms } = await timed(await writer(file, 400), append(0));
    expect(answer).toBe(locked);
    expect(ms).toBeGreaterThanOrEqual(400);
  });

  test("a waiter that keeps losing the lock to an outsider does not give up early", async () => {
    const { file, holder } = await crowd(mode, 0, {});
    const waiter = await writer(file, 300);
    holder.tell(
      upTo(100_000)
        .map(() => "ROLLBACK;BEGIN IMMEDIATE")
        .join("\n"),
    );
    for (const index of upTo(20)) {
      const { answer, ms } = await timed(waiter, append(index));
      expect(answer === "ok" || ms >= 300, `${answer} after ${ms} ms`).toBe(true);
    }
  });

  test("--timeout-ms outlasts the program's own timeout", async () => {
    const { file, holder } = await crowd(mode, 0);
    const [answer] = await queueUp(file, [
      await writer(file, 20, { ...gated, FAIRGATE_TIMEOUT_MS: "30000" }),
    ]);
    expect(await (await writer(file, 400)).ask(append(9))).toBe(locked);
    await holder.run("COMMIT");
    expect(await answer).toBe("ok");
  });

  test("the rest keep their order when the holder and a waiter are killed", async () => {
    const { file, holder, waiters } = await crowd(mode, 3);
    const [, ...answers] = await queueUp(file, waiters);
    for (const victim of [waiters[0]!, holder]) {
      victim.child.kill("SIGKILL");
      await victim.ended;
    }
    await Promise.all(answers);
    expect(logOf(file)).toEqual([1, 2]);
  });

  test("a frozen waiter is passed over, and writes once it thaws", async () => {
    const { file, holder, waiters } = await crowd(mode, 2);
    const [frozen, next] = await queueUp(file, waiters);
    await freeze(file, waiters[0]!, 2);
    await holder.run("COMMIT");
    await next;
    waiters[0]!.child.kill("SIGCONT");
    await frozen;
    expect(logOf(file)).toEqual([1, 0]);
  });

  test("a child of a killed holder does not keep its turn", async () => {
    const { file, holder, waiters } = await crowd(mode, 1);
    const [answer] = await queueUp(file, waiters);
    await holder.run("COMMIT");
    await answer;
    await holder.run("BEGIN IMMEDIATE");
    const child = Number(await holder.ask("fork"));
    onTestFinished(() => void process.kill(child, "SIGKILL"));
    expect(statusOf(file).pid).toBe(holder.pid);
    holder.child.kill("SIGKILL");
    await waiters[0]!.run(append(1));
  });

  test("a forked child, and writers at the full level, wait in the same line", async () => {
    const { file, holder, waiters } = await crowd(mode, 2);
    await holder.run("COMMIT");
    await waiters[1]!.run("BEGIN IMMEDIATE;COMMIT");
    await waiters[1]!.run("reopen");
    await waiters[1]!.run("PRAGMA busy_timeout = 30000;SELECT count(*) FROM log");
    const full = await Promise.all(upTo(2).map(() => writer(file, 30_000, byHand)));
    await holder.run("BEGIN IMMEDIATE");
    const answers = await queueUp(file, [waiters[0]!, full[0]!, waiters[1]!, full[1]!]);
    await holder.run("COMMIT");
    await Promise.all(answers);
    expect(logOf(file)).toEqual(upTo(4));
  });
});

/** Stops it in a sleep. In a try it may have a lock, and would then stall stock SQLite too. */
function freeze(file: string, waiter: Writer, queued = 1) {
  return until(async () => {
    waiter.child.kill("SIGSTOP");
    await until(() => readFileSync(`/proc/${waiter.pid}/stat`, "utf8").includes(") T "));
    const sleeps = statusOf(file).waiting === queued && !hasLock(file, waiter);
    if (!sleeps) waiter.child.kill("SIGCONT");
    return sleeps;
  });
}

/** In WAL mode every connection has a shared lock on the file, which is in nobody's way. */
function hasLock(file: string, { pid }: Writer) {
  const locks = readFileSync("/proc/locks", "utf8");
  return locks.includes(`WRITE ${pid} `) || (!existsSync(`${file}-wal`) && locks.includes(`READ ${pid} `));
}
