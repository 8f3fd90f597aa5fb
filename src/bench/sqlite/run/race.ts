// Runs one contender's processes.
//
// 1. Nobody is timed until every process has started and opened the database.
// 2. All begin at one instant, set far enough ahead for each to have heard of it.
// 3. Nobody reports or exits until all have finished.
import { availableParallelism } from "node:os";
import { duration } from "../../../core/text.js";
import type { Child } from "./child.js";
import type { Plan, Release, Tally } from "../worker/protocol.js";

/** Past the time limit, how long the run may go with no process finishing. Above the broker's statement timeout. */
const maxStallMs = 20_000;

export interface Race {
  /** Starts that process, if it is not there yet. */
  workerAt: (index: number) => Child;
  processes: number;
  planFor: (worker: number) => Plan;
  timeLimitMs: number;
  signal: AbortSignal;
  /** Hears how many processes have got through a phase. */
  onProgress: (phase: "starting" | "writing", done: number) => void;
}

/** Gives each process's tally, and when they were released. It is for the caller to end the processes. */
export async function race(entry: Race): Promise<Release & { tallies: Tally[] }> {
  const { timeLimitMs, signal, onProgress } = entry;
  signal.throwIfAborted();
  const over = new AbortController();
  const halt = new AbortController();
  const halted = new Promise<never>((_resolve, reject) => {
    const onAbort = (event: Event) => {
      reject((event.target as AbortSignal).reason as Error);
    };
    for (const source of [signal, halt.signal])
      source.addEventListener("abort", onAbort, { signal: over.signal });
  });
  let watchdog: NodeJS.Timeout | undefined;

  try {
    const workers = await Promise.race([startWorkers(entry, over.signal), halted]);

    const startAt = Date.now() + 100 + workers.length;
    const release: Release = { startAt, stopAt: startAt + timeLimitMs };
    let finished = 0;
    let lastFinishAt = 0;
    watchdog = setInterval(() => {
      if (Date.now() < Math.max(release.stopAt, lastFinishAt) + maxStallMs) return;
      const stuck = `${workers.length - finished} of ${workers.length} processes are stuck in a write`;
      halt.abort(
        new Error(`${stuck}: none has ended for ${duration(maxStallMs)}, and the time limit is past.`),
      );
    }, 1000);
    onProgress("writing", 0);
    const running = workers.map(async (worker) => {
      await worker.ask(release);
      lastFinishAt = Date.now();
      if (!over.signal.aborted) onProgress("writing", ++finished);
    });
    await Promise.race([Promise.all(running), halted]);
    clearInterval(watchdog);

    const tallies = await Promise.race([Promise.all(workers.map((worker) => worker.ask({}))), halted]);
    return { ...release, tallies: tallies as Tally[] };
  } finally {
    clearInterval(watchdog);
    over.abort();
  }
}

/** Starts a few at a time: a thousand starts of Node at once would leave the machine unusable. */
async function startWorkers({ workerAt, processes, planFor, onProgress }: Race, over: AbortSignal) {
  const workers: Child[] = [];
  let ready = 0;
  onProgress("starting", 0);
  const starters = Array.from({ length: availableParallelism() + 1 }, async () => {
    while (workers.length < processes && !over.aborted) {
      const worker = workerAt(workers.length);
      const plan = planFor(workers.length);
      workers.push(worker);
      await worker.ask(plan);
      onProgress("starting", ++ready);
    }
  });
  await Promise.all(starters);
  return workers;
}
