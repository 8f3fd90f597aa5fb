/** Why callers wait, when they do. */
export type Backlog = keyof typeof backlogs;

export interface Holder {
  readonly who: string;
  readonly heldMs: number;
  readonly what: string;
}

/** A queue at one moment. Its text may be the server's, as it came. */
export interface Reading {
  readonly title: string;
  readonly limit: number;
  readonly inUse: number;
  /** It has nothing to spare, or one of its pools has not. */
  readonly full: boolean;
  readonly waiting: number;
  readonly p99WaitMs: number;
  readonly backlog: Backlog;
  readonly holders: readonly Holder[];
  /** What cannot be seen. */
  readonly note?: string | undefined;
}

export interface Source {
  read(): Promise<Reading>;
  close(): Promise<void>;
}

export interface Verdict {
  readonly text: string;
  readonly troubled: boolean;
}

const backlogs = {
  flowing: "Full, and waits are short: sized right.",
  idle: "Waiting, with the database idle: grow the pool.",
  saturated: "Waiting, with the database saturated: fix the queries. More connections would slow it.",
  locks: "Waiting for locks: fix the queries or transactions that hold them.",
  "one-writer": "Waiting, with the one writer saturated: fix the queries, and shorten the transactions.",
  outsider: "Waiting for a program outside the gate: end its transaction, and start it with fairgate run.",
  stalled: "Waiting, and no query finishes: look at the holders. --server URL tells what they do.",
  paused: "Waiting, because the pooler is paused: RESUME it.",
  unknown: "Waiting. To learn whether the database is saturated, give --cores N.",
  measuring: "Waiting. The next reading tells why.",
};

/** Goes by most of the last three readings, so that one burst does not change the advice. */
export function verdictOf(history: readonly Reading[]): Verdict {
  const recent = history.slice(-3);
  const queued = recent.filter((reading) => reading.waiting > 0);
  const backlog = queued.length > recent.length / 2 ? queued.at(-1)?.backlog : undefined;
  if (backlog) return { text: backlogs[backlog], troubled: backlog !== "flowing" };
  const last = recent.at(-1);
  if (last && last.waiting > 0) return { text: "A queue has just formed.", troubled: false };
  const text = last?.full ? "Full, with nobody waiting: sized right." : "Room to spare, and nobody waiting.";
  return { text, troubled: false };
}
