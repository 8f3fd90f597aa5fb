// Kills and freezes members of a crowd. The short test and the soak share it.
import { readFileSync } from "node:fs";
import { until } from "../support/processes.js";
import type { Crowd, Point } from "./crowd.js";
import type { Random } from "./random.js";
import { nowUs } from "./record.js";

export type Target = Point | "anyone";

/** A write to the database is a checkpoint's in WAL mode, and otherwise leaves a hot journal. */
export const targets: Record<string, Target[]> = {
  wal: ["holder", "waiter", "leader", "follower", "database write", "anyone"],
  delete: ["holder", "waiter", "database write", "anyone"],
};

async function strike(
  crowd: Crowd,
  target: Target,
  signal: "SIGKILL" | "SIGSTOP",
  delayUs: number,
  random: Random,
) {
  if (target !== "anyone") {
    const { pid, us } = await crowd.trap(target, { signal, delayUs, passes: random.below(10) });
    return { pid, us: us + delayUs };
  }
  const struck = { pid: random.pick([...crowd.members.keys()]), us: nowUs() };
  process.kill(struck.pid, signal);
  return struck;
}

/**
 * Gives the longest time with no commit, in ms, from the death until every survivor has been served again.
 * The first commit after it would prove nothing, since a dead waiter is in the way only when its turn comes.
 */
export async function kill(
  crowd: Crowd,
  target: Target,
  random: Random,
  delayUs = random.pick([0, 1 + random.below(300)]),
) {
  const from = crowd.events().length;
  const { pid, us } = await strike(crowd, target, "SIGKILL", delayUs, random);
  const { ended, role } = crowd.members.get(pid)!;
  await ended;
  crowd.members.delete(pid);
  const served = await crowd.progress();
  const commits = crowd
    .events()
    .slice(from)
    .filter((event) => event.kind === "committed" && event.us > us && event.us < served.us);
  const times = [us, ...commits.map((event) => event.us), served.us].sort((a, b) => a - b);
  crowd.add(role);
  await crowd.progress();
  return times.reduce((longest, time, at) => Math.max(longest, time - (times[at - 1] ?? time)), 0) / 1000;
}

/** The rest must go on past one who has no lock. A holder stops them, as in stock SQLite, until it thaws. */
export async function freeze(crowd: Crowd, target: Target, random: Random) {
  const hasNoLock = ["waiter", "leader", "follower"].includes(target);
  const { pid } = await strike(crowd, target, "SIGSTOP", hasNoLock ? 0 : random.below(300), random);
  await until(() => /\) T /.test(readFileSync(`/proc/${pid}/stat`, "utf8")));
  // The length of the freeze is part of the fault. Some outlast the time after which it is passed over.
  await (hasNoLock ? crowd.progress(pid) : new Promise((resolve) => setTimeout(resolve, random.below(120))));
  process.kill(pid, "SIGCONT");
  await crowd.progress();
}
