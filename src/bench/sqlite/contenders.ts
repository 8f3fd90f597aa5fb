export type Client = "node" | "python";

export interface Contender {
  /** It does without fairgate. */
  stock: boolean;
  /** It waits in SQLite's own busy handler, so its longest waits have a geometric tail. */
  polls: boolean;
  /** What it is, for each client that has it. */
  node: string;
  python?: string;
}

const table = {
  "drop-in": {
    stock: false,
    polls: false,
    node: "the stock program, unedited, under fairgate run",
    python: "the stock script, unedited, under fairgate run",
  },
  fairgate: {
    stock: false,
    polls: false,
    node: "a program written for open(), through the broker",
    python: "a script written for fairgate.open(), through the broker",
  },
  local: {
    stock: false,
    polls: false,
    node: "the same with broker: false, in the native queue",
    python: "the same with broker=False, in the native queue",
  },
  stock: {
    stock: true,
    polls: true,
    node: "better-sqlite3 in WAL mode, with its own 5 s timeout",
    python: "sqlite3 in WAL mode, with a 60 s timeout",
  },
  "stock-immediate": {
    stock: true,
    polls: true,
    node: "better-sqlite3 with a 60 s timeout and BEGIN IMMEDIATE",
  },
  "stock-retry": { stock: true, polls: false, node: "better-sqlite3, retrying every millisecond" },
};

export type ContenderName = keyof typeof table;

/** Who can take part, in the order in which they run. */
export const contenders: Record<ContenderName, Contender> = table;

export const contenderNames = Object.keys(contenders) as ContenderName[];

/** The other stock contenders do no better at the default load, and would take the run past a minute. */
export const defaultContenders: ContenderName[] = ["drop-in", "fairgate", "stock"];

export function contendersOf(client: Client): ContenderName[] {
  return contenderNames.filter((name) => contenders[name][client] !== undefined);
}
