import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { open } from "../../dist/index.js";
import { audit } from "../../examples/job-controller/audit.js";
import { fairgate } from "../cli/fairgate.js";
import { type Server, servers } from "../move/support.js";
import { start } from "../support/processes.js";
import { scratchFile } from "../support/scratch.js";

const controller = (...args: string[]) =>
  start(process.execPath, ["examples/job-controller/controller.js", ...args]);

async function runThenCancel(target: string) {
  expect(await controller(target, "--jobs", "8", "--step-ms", "0").output()).toBe(
    "8 done\nEvery job ran exactly once.",
  );
  expect(
    await controller(target, "--jobs", "3", "--step-ms", "1000", "--cancel-after-ms", "0").output(),
  ).toBe("3 cancelled, 8 done\nEvery job ran exactly once.");
  const db = await open(target);
  onTestFinished(() => db.close());
  expect(await db.get("SELECT count(DISTINCT worker) AS workers FROM jobs WHERE claims = 1")).toEqual({
    workers: 11,
  });
}

test("on SQLite every job runs once, to its end or until it is cancelled", () =>
  runThenCancel(scratchFile()));

describe.each(servers())("on $name", ({ start }) => {
  let server: Server;
  beforeAll(async () => void (server = await start()), 120_000);
  afterAll(() => server.remove());

  test("the same program does the same, given a URL", async () =>
    runThenCancel((await server.database()).url));

  test("jobs that began on SQLite are moved, and finish there", async () => {
    const file = scratchFile();
    const { url } = await server.database();
    expect(await controller(file, "--jobs", "4", "--only", "2", "--step-ms", "0").output()).toMatch(
      /^2 done, 2 queued\n/,
    );
    expect(await fairgate("move", file, url)).toMatchObject({
      status: 0,
      stdout: expect.stringContaining("Moved 28 rows in 4 tables"),
    });
    expect(await controller(url, "--jobs", "1", "--step-ms", "0").output()).toBe(
      "5 done\nEvery job ran exactly once.",
    );
  });
});

test("the audit notices a write that was doubled or lost", async () => {
  const file = scratchFile();
  await controller(file, "--jobs", "2", "--step-ms", "0").output();
  const db = await open(file);
  onTestFinished(() => db.close());
  const damages = {
    "UPDATE jobs SET claims = 2 WHERE id = 1": "Job 1 was claimed 2 times.",
    "UPDATE jobs SET steps = 9 WHERE id = 2": "Job 2 is done after 9 steps.",
    "UPDATE jobs SET state = 'running' WHERE id = 2": "Job 2 is running after 8 steps.",
    "INSERT INTO events (job, kind) VALUES (1, 'step')": "but its events are",
    "UPDATE counters SET value = 3 WHERE name = 'done'": 'The counter "done" is 3, and should be 2.',
  };
  for (const [sql, problem] of Object.entries(damages)) {
    const undone = db.transaction(async (tx) => {
      await tx.run(sql);
      throw new Error((await audit(tx)).join("\n"));
    });
    await expect(undone).rejects.toThrow(problem);
  }

  await db.run("UPDATE jobs SET claims = 2 WHERE id = 1");
  expect(await controller(file, "--jobs", "0").ended).toMatchObject({
    status: 1,
    stdout: "2 done\nJob 1 was claimed 2 times.\n",
  });
});
