import { messageOf } from "../../core/errors.js";
import { Silent } from "../../daemon/runtime-dir.js";
import { brokerStatus, type BrokerStatus } from "../../sqlite/control/broker-control.js";
import { networkFileSystemOf } from "../../sqlite/file.js";
import { queueStatus } from "../../sqlite/control/queue-status.js";
import { type Samples, takeSamples } from "../sampling.js";
import { type Header, readHeader, readWalIndex, walBytesOf, type WalIndex } from "./files.js";
import { type Locks, probeLocks, readLocks } from "./locks.js";
import { commandOf, isGated, parentOf } from "./processes.js";

export interface Moment {
  readonly locks: Locks;
  readonly index: WalIndex | undefined;
  /** Changes with each commit. */
  readonly commits: number;
  /** The status just before the rest was read, and just after. Undefined if there is no queue and no broker. */
  readonly gate: readonly [BrokerStatus, BrokerStatus] | undefined;
  /** The writer is the broker, or the child in which a broker of the first release runs SQL. */
  readonly brokerWrites: boolean;
  /** The writer has loaded the extension. It has no turn if it began before there was a queue. */
  readonly writerIsGated: boolean;
}

export interface Evidence {
  readonly file: string;
  readonly header: Header;
  readonly walBytes: number;
  readonly networkFileSystem: string | undefined;
  readonly samples: Samples<Moment>;
  /** Of every process that was seen with a lock, taken while it lived. */
  readonly commands: ReadonlyMap<number, string>;
  readonly systemTells: boolean;
  /** Why the broker could not be asked. */
  readonly gateProblem: { message: string; silent: boolean } | undefined;
}

export async function gather(file: string, watchMs: number): Promise<Evidence> {
  const header = readHeader(file);
  const systemTells = readLocks(file) !== undefined;
  const commands = new Map<number, string>();
  let gateProblem: Evidence["gateProblem"];
  const askGate = async () => {
    if (gateProblem !== undefined) return undefined;
    const status = await brokerStatus(file).catch((error: unknown) => {
      gateProblem = { message: messageOf(error), silent: (error as Error).cause instanceof Silent };
    });
    if (!status) return undefined;
    // The checks find a holder outside the gate for themselves.
    const holder = status.holder?.outside ? null : status.holder;
    return status.running || queueStatus(file).exists ? { ...status, holder } : undefined;
  };

  const samples = await takeSamples(watchMs, async (): Promise<Moment> => {
    const before = await askGate();
    const locks = readLocks(file) ?? probeLocks(file);
    const index = readWalIndex(file);
    const commits = index?.commits ?? readHeader(file).changeCounter;
    for (const pid of locks.users) if (!commands.has(pid)) commands.set(pid, commandOf(pid));
    const brokerWrites =
      locks.writer !== undefined && [locks.writer, parentOf(locks.writer)].includes(before?.pid ?? NaN);
    const writerIsGated = locks.writer !== undefined && isGated(locks.writer, file);
    const after = before && (await askGate());
    return { locks, index, commits, gate: after && [before, after], brokerWrites, writerIsGated };
  });
  const [walBytes, networkFileSystem] = [walBytesOf(file), networkFileSystemOf(file)];
  return { file, header, walBytes, networkFileSystem, samples, commands, systemTells, gateProblem };
}

/** A path as one word for a shell. Control characters take the `$'…'` form of bash and zsh. */
export function shellWord(path: string): string {
  if (/^[\w./-]+$/.test(path)) return path;
  const escape = (text: string) =>
    [...Buffer.from(text)].map((byte) => `\\x${byte.toString(16).padStart(2, "0")}`);
  return `'${path.replaceAll("'", "'\\''").replace(/\p{C}+/gu, (text) => `'$'${escape(text).join("")}''`)}'`;
}
