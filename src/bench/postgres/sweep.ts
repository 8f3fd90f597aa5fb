/** Finds a PostgreSQL server's best pool size by trying each under the same crowd of callers. */
import { randomBytes } from "node:crypto";
import { availableParallelism } from "node:os";
import { untilAborted } from "../../core/deadline.js";
import { FairgateError, messageOf } from "../../core/errors.js";
import { parseAddress } from "../../servers/address.js";
import { cannotRead, ServerFull } from "../../servers/failure.js";
import { connectPostgres, type PostgresSession, readCatalog } from "../../servers/postgres.js";
import { Crowd } from "./crowd.js";
import { type Point, Tally } from "./point.js";
import { roomOn, sizesToTry } from "./sizes.js";
import { builtInWorkload, type Workload } from "./workload.js";

export interface Request {
  readonly sql?: string | undefined;
  readonly sizes?: readonly number[] | undefined;
  readonly callers: number;
  /** For each size. */
  readonly seconds: number;
  readonly cores?: number | undefined;
  readonly spindles: number;
  readonly timeoutMs: number;
}

export interface Sweep {
  readonly settings: {
    readonly server: string;
    readonly version: string;
    /** Null for the built-in workload. */
    readonly sql: string | null;
    readonly callers: number;
    readonly seconds: number;
    readonly cores: number | null;
    readonly spindles: number;
    /** The most connections that it would take. */
    readonly room: number;
    readonly sameMachine: boolean;
  };
  readonly results: readonly Point[];
  /** Cores × 2 + spindles. */
  readonly predicted: number | null;
  readonly firstError: string | undefined;
  /** Scratch schemas of other runs, which are still going or were killed. */
  readonly otherSchemas: readonly string[];
}

export interface Progress {
  readonly signal: AbortSignal;
  onRound(size: number, round: number, rounds: number): void;
}

const schemaPrefix = "fairgate_bench_";
const scriptLimitMs = 60_000;
const warmUpShare = 0.15;

export async function sweepPoolSizes(url: string, request: Request, progress: Progress): Promise<Sweep> {
  const address = parseAddress(url);
  if (address.protocol !== "postgres") throw new FairgateError("FAIRGATE_CONFIG", "Give a postgres:// URL.");
  const { sql, callers, seconds, spindles, timeoutMs } = request;
  const name = schemaPrefix + randomBytes(4).toString("hex");
  const connect = () => connectPostgres(address, timeoutMs, name);
  const workload = sql === undefined ? builtInWorkload(name) : { next: () => sql };

  const control = await connect();
  try {
    const { version, otherSchemas, room } = await survey(control);
    const cores = request.cores ?? (control.local ? availableParallelism() : null);
    const predicted = cores === null ? null : cores * 2 + spindles;
    const sizes = sizesToTry(request.sizes, { room, callers, predicted });
    const crowd = new Crowd(connect, workload, callers);
    const tallies = await inScratch({ control, connect }, crowd, workload, name, progress.signal, () =>
      measure(crowd, sizes, seconds, progress),
    );
    const { label: server } = address;
    return {
      settings: {
        server,
        version,
        sql: sql ?? null,
        callers,
        seconds,
        cores,
        spindles,
        room,
        sameMachine: control.local,
      },
      results: [...tallies].map(([size, tally]) => tally.point(size)),
      predicted,
      firstError: [...tallies.values()].find((tally) => tally.firstError !== undefined)?.firstError,
      otherSchemas,
    };
  } finally {
    await control.close();
  }
}

async function survey(control: PostgresSession) {
  try {
    const [row] = await readCatalog<{ version: string; schemas: string[] }>(
      control,
      `SELECT split_part(current_setting('server_version'), ' ', 1) AS version,
         array(SELECT nspname::text FROM pg_namespace WHERE nspname ~ '^${schemaPrefix}[0-9a-f]{8}$') AS schemas`,
    );
    return { version: row?.version ?? "", otherSchemas: row?.schemas ?? [], room: await roomOn(control) };
  } catch (error) {
    throw cannotRead(control.address, error);
  }
}

/** However `work` ends, no statement of ours is left running, and no schema of ours is left behind. */
async function inScratch<Result>(
  { control, connect }: { control: PostgresSession; connect: () => Promise<PostgresSession> },
  crowd: Crowd,
  { setUp, cleanUp }: Workload,
  name: string,
  signal: AbortSignal,
  work: () => Promise<Result>,
): Promise<Result> {
  // By name, not by pid: through a pooler, a client does not keep one backend.
  const cancel = `SELECT pg_cancel_backend(pid) FROM pg_stat_activity
    WHERE application_name = '${name}' AND pid <> pg_backend_pid()`;
  const clear = async (session: PostgresSession) => {
    const cancelling = session.query(cancel);
    if (cleanUp === undefined) return cancelling;
    await cancelling.catch(() => undefined);
    return session.query(cleanUp, scriptLimitMs);
  };
  if (setUp !== undefined) {
    await control.query(setUp, scriptLimitMs).catch((error: unknown) => {
      const message = `Cannot make the scratch schema: ${messageOf(error)}. Use a role with CREATE on the database, or --sql.`;
      throw new FairgateError("FAIRGATE_CONFIG", message);
    });
  }
  try {
    signal.throwIfAborted();
    return await untilAborted(work(), signal, () => signal.reason as Error);
  } finally {
    await crowd.close();
    // The first connection has been idle all along, so a timeout or a firewall may have ended it.
    await clear(control)
      .catch(async () => {
        const fresh = await connect();
        await clear(fresh).finally(() => fresh.close());
      })
      .catch((error: unknown) => {
        if (cleanUp === undefined) return;
        throw new Error(`The scratch schema is still there (${messageOf(error)}). Run: ${cleanUp};`);
      });
  }
}

/** Goes up through the sizes and down again, so that a drift, such as tables that bloat, favours none of them. */
async function measure(
  crowd: Crowd,
  sizes: readonly number[],
  seconds: number,
  progress: Progress,
): Promise<Map<number, Tally>> {
  const roundMs = seconds * 500;
  const tallies = new Map<number, Tally>();
  let rounds = 0;
  const round = async (size: number) => {
    progress.onRound(size, ++rounds, sizes.length * 2);
    await crowd.resize(size);
    await new Tally().measure(crowd, roundMs * warmUpShare);
    const tally = tallies.get(size) ?? new Tally();
    await tally.measure(crowd, roundMs);
    tallies.set(size, tally);
  };

  await crowd.resize(1);
  await crowd.rehearse();
  try {
    for (const size of sizes) await round(size);
  } catch (error) {
    // Others have taken the room meanwhile. The curve ends here.
    if (!(error instanceof ServerFull) || tallies.size === 0) throw error;
  }
  for (const size of [...tallies.keys()].reverse()) await round(size);
  return tallies;
}
