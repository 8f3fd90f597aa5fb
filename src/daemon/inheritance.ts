/** A background process serves every client, so it should take nothing from the one that happened to start it. */
import { readdirSync, readFileSync } from "node:fs";
import { getPriority, setPriority } from "node:os";

/** Linux's O_CLOEXEC, which Node does not name. */
const closeOnExec = 0o2000000;
const unlimited = 2 ** 53;
/** No broker needs more descriptors than this, so a higher limit is no better. */
const ampleDescriptors = 65_536;

/** The app's Node settings are for the app: a preload would run again, and extra CA certificates triple start-up. */
export function neutralEnvironment(): NodeJS.ProcessEnv {
  const kept = Object.entries(process.env).filter(
    ([name]) => !/^(NODE_|FAIRGATE(_RUN|_SUMMARY)?$)/.test(name),
  );
  return { ...Object.fromEntries(kept), ELECTRON_RUN_AS_NODE: "1" };
}

/**
 * Only what is needed to run at all. Anything else could change a write's result, as a preloaded library that skips
 * fsync does. And the owner of a process can read its environment, where root's may hold secrets.
 */
export function bareEnvironment(sameUser: boolean): NodeJS.ProcessEnv {
  const needed = /^(PATH|LANG|LC_\w+|LD_LIBRARY_PATH|ELECTRON_RUN_AS_NODE|FAIRGATE_EXTENSION)$/;
  return Object.fromEntries(
    Object.entries(neutralEnvironment()).filter(
      ([name]) => needed.test(name) || (sameUser && /^(SQLITE_)?TMPDIR$/.test(name)),
    ),
  );
}

function readOwn(path: string): string {
  try {
    return readFileSync(`/proc/self/${path}`, "latin1");
  } catch {
    return "";
  }
}

function listOwn(folder: string): number[] {
  try {
    return readdirSync(`/proc/self/${folder}`).map(Number);
  } catch {
    return [];
  }
}

/** The descriptors that a child would get unasked, such as the one on which a shell's `flock` holds its lock. */
export function inheritableDescriptors(): number[] {
  return listOwn("fdinfo").filter((descriptor) => {
    const flags = /^flags:\s*(\d+)/m.exec(readOwn(`fdinfo/${String(descriptor)}`))?.[1];
    return descriptor > 2 && flags !== undefined && !(parseInt(flags, 8) & closeOnExec);
  });
}

/** On Linux each thread has a niceness of its own. */
export function resetNiceness(): void {
  for (const thread of [0, ...listOwn("task")]) {
    try {
      setPriority(thread, 0);
    } catch {
      // Only a privileged process may lower it.
    }
  }
}

/** What this process cannot shed, the most harmful first: its hard limits, and then its niceness. More is freer. */
export function ownLimits(): number[] {
  const table = readOwn("limits");
  const hard = (name: string): number =>
    Number(new RegExp(`^Max ${name} +\\w+ +(\\d+)`, "m").exec(table)?.[1] ?? unlimited);
  return [
    ...["file size", "cpu time", "address space", "data size"].map((name) => Math.min(hard(name), unlimited)),
    Math.min(hard("open files"), ampleDescriptors),
    -Math.max(getPriority(), 0),
  ];
}

export function isFreer(others: readonly unknown[]): boolean {
  const own = ownLimits();
  const at = own.findIndex((limit, index) => limit !== others[index]);
  return Number(others[at]) > (own[at] ?? Infinity);
}

export function isRestricted(): boolean {
  return isFreer([unlimited, unlimited, unlimited, unlimited, ampleDescriptors, 0]);
}
