import type { StdioOptions } from "node:child_process";
import { constants, lstatSync, readdirSync, readlinkSync } from "node:fs";

interface Descriptor {
  readonly number: number;
  readonly target: string;
  /** Of its link in /proc, which tells whether it reads and whether it writes. */
  readonly mode: number;
}

function descriptorsOf(pid: number | "self"): Descriptor[] {
  try {
    return readdirSync(`/proc/${pid}/fd`).flatMap((name) => {
      const link = `/proc/${pid}/fd/${name}`;
      const found = lstatSync(link, { throwIfNoEntry: false });
      if (!found) return [];
      return {
        number: Number(name),
        target: readlinkSync(link),
        mode: found.mode,
      };
    });
  } catch {
    // It is another user's, or this is not Linux.
    return [];
  }
}

/**
 * What this process was given, such as make's job server or a shell's `3<file`. Node marks those to be closed in
 * its children, just like its own. Its own are kernel objects with no name, pipes to itself, and a spare
 * /dev/null that it opens to read after all those.
 */
export function inheritedDescriptors(): StdioOptions {
  const own = descriptorsOf("self").filter(({ number }) => number > 2);
  const parents = new Set(descriptorsOf(process.ppid).map(({ target }) => target));
  const nameless = own.filter(({ target }) => target.startsWith("anon_inode:")).map(({ number }) => number);
  const isNodes = ({ number, target, mode }: Descriptor): boolean =>
    nameless.includes(number) ||
    (target === "/dev/null" && !(mode & constants.S_IWUSR) && number > Math.max(...nameless)) ||
    (target.startsWith("pipe:") &&
      own.some((other) => other.target === target && other.mode !== mode) &&
      !parents.has(target));
  const given = own.filter((each) => !isNodes(each)).map(({ number }) => number);
  const length = Math.max(2, ...given) + 1;
  return Array.from({ length }, (_, number) =>
    number <= 2 ? "inherit" : given.includes(number) ? number : "ignore",
  );
}

/**
 * Node forgets at its start which signals were ignored. But nohup, at a terminal, leaves another mark: a stdin that
 * cannot be read.
 */
export function isUnderNohup(): boolean {
  return descriptorsOf("self").some(
    ({ number, target, mode }) => number === 0 && target === "/dev/null" && !(mode & constants.S_IRUSR),
  );
}
