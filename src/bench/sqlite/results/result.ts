import { contenders, type ContenderName } from "../contenders.js";
import type { Release, Tally } from "../worker/protocol.js";
import { fitTail, type Tail } from "./tail.js";

/** What one contender did. This is an entry of `results` in `--json`. */
export interface Figures {
  contender: ContenderName;
  processes: number;
  /** Acknowledged writes, over the time from the release to the last write's end or the time limit. */
  writesPerSecond: number;
  /** Over every write begun: acknowledged, failed, or given up at the time limit. */
  latencyMs: { p50: number; p99: number; max: number };
  errors: number;
  acknowledged: number;
  /** Rows found afterwards to have been added (or deleted). Null where the statement leaves nothing to count. */
  rows: number | null;
  /** Rows that the acknowledged writes said they changed. */
  changes: number;
  /** Writes that the time limit left unmade. Above 0, the contender was cut off. */
  unfinished: number;
  seconds: number;
  errorsByCode: Tally["errors"];
  /** Null for a contender that does not wait in SQLite's busy handler. */
  tail: Tail | null;
}

export interface Result {
  figures: Figures;
  /** Every latency, in rising order. */
  latenciesMs: Float64Array;
}

export interface Observed extends Release {
  contender: ContenderName;
  planned: number;
  tallies: Tally[];
  rows: number | null;
}

export function mergeTallies({ contender, planned, startAt, stopAt, tallies, rows }: Observed): Result {
  // The copy gives the doubles a buffer of their own, aligned.
  const bytes = new Uint8Array(
    Buffer.concat(tallies.map((tally) => Buffer.from(tally.latenciesMs, "base64"))),
  );
  const latenciesMs = new Float64Array(bytes.buffer).sort();
  const percentile = (rank: number) => latenciesMs[Math.ceil((latenciesMs.length * rank) / 100) - 1] ?? 0;

  const errorsByCode: Tally["errors"] = {};
  let [acknowledged, late, changes, errors, endedAt] = [0, 0, 0, 0, startAt];
  for (const tally of tallies) {
    acknowledged += tally.acknowledged;
    late += tally.late;
    changes += tally.changes;
    endedAt = Math.max(endedAt, tally.endedAt);
    for (const [code, { count, message }] of Object.entries(tally.errors)) {
      (errorsByCode[code] ??= { count: 0, message }).count += count;
      errors += count;
    }
  }

  // Past the limit the load falls away, and the last waiters sleep beside a free lock. That is no measure of a rate.
  const seconds = (Math.min(endedAt, stopAt) - startAt) / 1000;
  const figures: Figures = {
    contender,
    processes: tallies.length,
    writesPerSecond: acknowledged === 0 ? 0 : (acknowledged - late) / seconds,
    latencyMs: { p50: percentile(50), p99: percentile(99), max: percentile(100) },
    errors,
    acknowledged,
    rows,
    changes,
    unfinished: planned - acknowledged - errors,
    seconds,
    errorsByCode,
    tail: contenders[contender].polls
      ? fitTail(
          tallies.flatMap((tally) => tally.longWaits),
          latenciesMs.length,
        )
      : null,
  };
  return { figures, latenciesMs };
}

/** Why these figures make the benchmark fail, if they do. */
export function faultOf({
  contender,
  acknowledged,
  changes,
  rows,
  errors,
  errorsByCode,
}: Figures): string | undefined {
  if (rows !== null && rows < changes) {
    return `${contender} lost data: its acknowledged writes changed ${changes} rows, and ${rows} were found.`;
  }
  // A write that failed may have been stored all the same, so only without errors is a surplus a fault.
  if (rows !== null && rows > changes && errors === 0) {
    return `${contender} stored too much: its writes changed ${changes} rows, and ${rows} were found.`;
  }
  const [error] = Object.values(errorsByCode);
  if (acknowledged === 0 && error) return `Every write by ${contender} failed: ${error.message}`;
  return undefined;
}
