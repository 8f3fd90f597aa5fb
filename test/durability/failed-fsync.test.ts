import { expect, test } from "vitest";
import { drivers, startCrowd } from "./crowd.js";
import { cutPower } from "./power-cut.js";
import { checkpointer, looker, reader, type Role, writers } from "./workload.js";

const failure = "SQLITE_IOERR_FSYNC";

async function failFsyncs(options: Parameters<typeof startCrowd>[0]) {
  const crowd = await startCrowd(options);
  const from = crowd.events().length;
  for (const point of [
    "leader",
    "own fsync",
    "leader",
    "checkpoint's fsync",
    "leader",
    "leader",
    "leader",
  ] as const) {
    await crowd.trap(point);
    await crowd.progress();
    await crowd.commits(20);
  }
  await crowd.stop();
  expect(new Set(crowd.errors())).toEqual(new Set([failure]));
  return cutPower(crowd, { cuts: 150, from });
}

test.each(drivers)(
  "a failed fsync fails every commit that it covered, and no later one is lost, on %s",
  async (driver) => {
    const { problems, afterLoss } = await failFsyncs({ driver });
    expect(problems).toEqual([]);
    expect(Math.max(...afterLoss.map((answers) => answers.length))).toBeGreaterThan(1);
    for (const { kind, words } of afterLoss.flat()) expect([kind, words[2]]).toEqual(["error", failure]);
  },
);

test("the power cuts expose a library that does not write the WAL again after a failed fsync", async () => {
  expect((await failFsyncs({ bug: "NO_REWRITE" })).problems).toContain("an acknowledged commit is missing");
});

/** Every writer gives up at the failure. So its commits stay visible, and no later commit saves them. */
async function afterLastCommitFails(role: Role) {
  const quitters = [...writers, ...writers].map((writer) => ({
    ...writer,
    habit: "quits-on-error" as const,
  }));
  // With a process that stays, and never reads, no writer is the last to close.
  const idler = { answer: "read", sql: "SELECT 0", pauseUs: 5000 };
  const crowd = await startCrowd({ roles: [...quitters, idler], fsyncUs: 4000 });
  await crowd.trap("leader", { lasting: true });
  for (const [pid, member] of crowd.members) {
    if (member.role === idler) continue;
    await member.output();
    crowd.members.delete(pid);
  }
  crowd.mendDisk();
  const from = crowd.events().length;
  crowd.add(role);
  await crowd.progress();
  await crowd.progress();
  await crowd.stop();
  return cutPower(crowd, { from }).problems;
}

test("a reader does not see a commit whose fsync failed until it is on the disk", async () => {
  expect(await afterLastCommitFails(reader)).toEqual([]);
});

test("nor does a transaction that takes a turn and writes nothing", async () => {
  expect(await afterLastCommitFails(looker)).toEqual([]);
});

test("a power cut in a checkpoint that follows a failed fsync leaves a sound file", async () => {
  expect(await afterLastCommitFails(checkpointer)).toEqual([]);
});
