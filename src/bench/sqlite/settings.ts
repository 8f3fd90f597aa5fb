import { totalmem } from "node:os";
import { FairgateError } from "../../core/errors.js";
import { contendersOf, defaultContenders, type Client, type ContenderName } from "./contenders.js";
import type { DropInMode } from "./setup/drop-in-mode.js";
import { writesPerJob } from "./setup/jobs.js";

/** What the user asks for. */
export interface Request {
  client: Client;
  workload: "statement" | "jobs";
  /** Every contender runs with each of these numbers of processes. They rise. */
  processCounts: number[];
  /** The longest pause between two writes. */
  pauseMs: number;
  synchronous: "full" | "normal";
  /** Connect for each write, and close after it. */
  reconnect: boolean;
  /** Writes under way at once in each fairgate process. The others are synchronous, and have one. */
  inFlight: number;
  /** By each process. */
  writes?: number | undefined;
  contenders?: ContenderName[] | "all" | undefined;
  /** For each contender, at each number of processes. */
  timeLimitSeconds?: number | undefined;
  file?: string | undefined;
  sql?: string | undefined;
  dir?: string | undefined;
}

/** A request with its defaults filled in. */
export interface Load extends Omit<Request, "file" | "sql" | "dir"> {
  /** The largest of `processCounts`. */
  processes: number;
  writes: number;
  contenders: ContenderName[];
  timeLimitSeconds: number;
}

/** What was run, and where. This is `settings` in `--json`. */
export interface Settings extends Load {
  file: string | null;
  /** Null for the jobs, which have several statements. */
  sql: string | null;
  dir: string;
  inMemory: boolean;
  fsyncMs: number;
  cores: number;
  node: string;
  sqlite: string;
  python: string | null;
  pythonSqlite: string | null;
  /** Whether the drop-in had the native library. Null if it did not run. */
  dropInMode: DropInMode | null;
}

/** Each latency is kept, in 8 bytes. */
const maxTotalWrites = 10_000_000;
/** The least memory that a process keeps to itself. */
const bytesPerProcess = { node: 12e6, python: 4e6 };

const refuse = (why: string) => new FairgateError("FAIRGATE_CONFIG", why);

export function loadOf(request: Request): Load {
  const { client, workload, processCounts, pauseMs, synchronous, reconnect, inFlight, file, sql } = request;
  if (sql !== undefined && workload === "jobs") throw refuse("Give --sql or --workload jobs, not both.");
  if (sql !== undefined && file === undefined) {
    throw refuse("--sql needs a FILE: the database whose copy it runs on.");
  }
  const processes = Math.max(...processCounts);
  const writes = request.writes ?? (workload === "jobs" ? writesPerJob : 100);
  const contenders =
    request.contenders === "all" ? contendersOf(client) : (request.contenders ?? defaultContenders);
  // The default run must end in a minute, and on two slow cores half of that goes to starting Node's processes.
  // A larger load gets more, in proportion.
  const shareSeconds = contenders.length > 4 || (client === "node" && !request.contenders) ? 6 : 10;
  const scale = Math.max(1, (processes * writes) / 20_000, (writes * pauseMs) / 10_000);
  const load = {
    client,
    workload,
    processes,
    processCounts,
    writes,
    pauseMs,
    synchronous,
    reconnect,
    inFlight,
    contenders,
    timeLimitSeconds: request.timeLimitSeconds ?? Math.ceil(shareSeconds * scale),
  };
  checkShape(load);
  checkSize(load);
  return load;
}

function checkShape({ client, workload, writes, reconnect, inFlight, contenders }: Load): void {
  const known = contendersOf(client);
  const stranger = contenders.find((name) => !known.includes(name));
  if (stranger) throw refuse(`--client ${client} has no ${stranger}. Choose from ${known.join(", ")}.`);
  if (workload === "jobs" && writes % writesPerJob !== 0) {
    throw refuse(`A job is ${writesPerJob} writes, so --writes must be a multiple of that.`);
  }
  if (inFlight > 1 && (client === "python" || workload === "jobs" || reconnect)) {
    throw refuse(
      "--in-flight cannot go with --client python, --workload jobs or --reconnect: they write in turn.",
    );
  }
}

function checkSize({ client, processes, processCounts, writes }: Load): void {
  const total = writes * processCounts.reduce((a, b) => a + b);
  if (total > maxTotalWrites) {
    throw refuse(`--processes times --writes is ${total}; the limit is ${maxTotalWrites}.`);
  }
  const memoryBytes = Math.min(totalmem(), process.constrainedMemory() || Infinity);
  const neededBytes = processes * bytesPerProcess[client];
  if (neededBytes > memoryBytes) {
    const gigabytes = (bytes: number) => `${(bytes / 1e9).toFixed(1)} GB`;
    throw refuse(
      `--processes ${processes} needs about ${gigabytes(neededBytes)} of memory, and there is ${gigabytes(memoryBytes)}.`,
    );
  }
}
