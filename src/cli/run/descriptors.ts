import type { StdioOptions } from "node:child_process";
import { existsSync, readdirSync, readlinkSync } from "node:fs";

function descriptorsOf(pid: number): Map<number, string> {
  const found = new Map<number, string>();
  try {
    for (const name of readdirSync(`/proc/${pid}/fd`)) {
      const link = `/proc/${pid}/fd/${name}`;
      if (existsSync(link)) found.set(Number(name), readlinkSync(link));
    }
  } catch {
    // It is another user's, or this is not Linux.
  }
  return found;
}

/**
 * What this process was given, such as make's job server or a shell's `3<file`. Node marks those to be closed in
 * its children, just like its own. Its own are kernel objects with no name, pipes to itself, and /dev/null.
 */
export function inheritedDescriptors(): StdioOptions {
  const [own, parents] = [descriptorsOf(process.pid), new Set(descriptorsOf(process.ppid).values())];
  const targets = [...own].filter(([number]) => number > 2).map(([, target]) => target);
  const isNodes = (target: string): boolean =>
    target.startsWith("anon_inode:") ||
    target === "/dev/null" ||
    (target.startsWith("pipe:") &&
      targets.indexOf(target) !== targets.lastIndexOf(target) &&
      !parents.has(target));
  const given = [...own]
    .filter(([number, target]) => number > 2 && !isNodes(target))
    .map(([number]) => number);
  const length = Math.max(2, ...given) + 1;
  return Array.from({ length }, (_, number) =>
    number <= 2 ? "inherit" : given.includes(number) ? number : "ignore",
  );
}
