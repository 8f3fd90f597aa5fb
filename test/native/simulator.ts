import { join } from "node:path";
import { buildFolder, gcc, run, sourcesIn } from "./compile.js";

/** For each scenario of simulator/main.c: what it shows, the seeds that take about a second, and what they reach. */
export const scenarios = [
  [
    "turns",
    "one member has the turn at a time, in order, and no wake-up is lost",
    400,
    ["barges", "timeouts"],
  ],
  ["turns-outsiders", "the order holds while an outsider takes the lock", 150, ["steps back"]],
  ["turns-deaths", "writes resume within 200 ms of a death", 200, ["deaths"]],
  ["turns-freezes", "only the frozen are passed over", 300, ["passes over the frozen"]],
  ["turns-crowd", "a crowd keeps its order through deaths", 15, ["deaths"]],
  ["turns-mass-deaths", "writes resume when half of a crowd dies at once", 15, ["deaths"]],
  ["turns-garbage", "garbage in the queue stops nobody for long", 200, ["scribbles"]],
  [
    "commits",
    "commits share fsyncs, and readers wait for them",
    400,
    ["deferred commits", "reads that wait"],
  ],
  ["commits-deaths", "a leader who dies or freezes is overtaken", 400, ["deaths", "freezes"]],
  ["commits-garbage", "garbage vouches for no commit", 1000, ["scribbles"]],
  ["commits-failures", "no commit that a failed fsync covered succeeds", 600, ["failed commits", "repairs"]],
  ["commits-two-logs", "the fsync of one log vouches for no other", 200, ["deferred commits"]],
] as const;

/** Gives a function that runs seeds, and counts what happened. It rejects with a seed that breaks an invariant. */
export async function buildSimulator() {
  const program = join(buildFolder(), "simulator");
  // AddressSanitizer does not follow coroutines. The linker drops the part of member.c that opens files.
  await gcc(
    ...["-O1", "-fsanitize=undefined,bounds-strict", "-ffunction-sections", "-Wl,--gc-sections"],
    ...["-include", "test/native/simulator/hooks.h", ...sourcesIn("test/native/simulator")],
    ...["native/queue/queue.c", "native/queue/member.c", "native/sync/sync.c", "-o", program],
  );
  return async (scenario: string, first: number, seeds: number): Promise<Record<string, number>> =>
    JSON.parse((await run(program, [scenario, String(first), String(seeds)])).stdout);
}
