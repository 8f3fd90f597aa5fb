// The timed loop. Every contender runs this same code; only `writer.write` differs.
import { codeOf, messageOf } from "../../../core/errors.js";
import type { Plan, Release, Tally } from "./protocol.js";
import type { Writer } from "./writer.js";

const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

/** Node loads its clock and its timers at first use, in about 3 ms. A crowd must not pay that at its release. */
export async function loadClock(): Promise<void> {
  performance.now();
  await sleep(1);
}

/** Makes the planned writes. Gives a function for the tally, so that encoding it can wait until nobody is timed. */
export async function runLoad(
  writer: Writer,
  plan: Plan,
  { startAt, stopAt }: Release,
): Promise<() => Tally> {
  const { writes, inFlight, pausesMs, longWaitMs } = plan;
  const latenciesMs = new Float64Array(writes);
  const errors: Tally["errors"] = {};
  const longWaits: Tally["longWaits"] = [];
  const origin = performance.timeOrigin;
  const stop = stopAt - origin;
  let acknowledged = 0;
  let late = 0;
  let changes = 0;
  let ended = startAt - origin;

  async function timeWrite(index: number, began: number): Promise<void> {
    let result;
    let busy = false;
    try {
      result = await writer.write(stopAt);
    } catch (error) {
      (errors[codeOf(error) || "ERROR"] ??= { count: 0, message: messageOf(error) }).count += 1;
      busy = codeOf(error).startsWith("SQLITE_BUSY");
    }
    ended = performance.now();
    latenciesMs[index] = ended - began;
    const watchedMs = Math.min(ended, stop) - began;
    if (watchedMs > longWaitMs) longWaits.push([watchedMs, !busy && ended <= stop]);
    if (!result) return;
    acknowledged += 1;
    changes += result.changes;
    if (ended > stop) late += 1;
  }

  // A timer can fire a millisecond early.
  while (performance.now() < ended) await sleep(ended - performance.now());

  const underWay: Promise<void>[] = [];
  let begun = 0;
  for (; begun < writes; begun++) {
    const slot = begun % inFlight;
    await underWay[slot];
    const pauseMs = pausesMs[begun];
    if (pauseMs) await sleep(pauseMs);
    const now = performance.now();
    if (now >= stop) break;
    underWay[slot] = timeWrite(begun, now);
  }
  await Promise.all(underWay);

  return () => ({
    acknowledged,
    late,
    changes,
    errors,
    longWaits,
    endedAt: origin + ended,
    latenciesMs: Buffer.from(latenciesMs.buffer, 0, begun * latenciesMs.BYTES_PER_ELEMENT).toString("base64"),
  });
}
