import { warn } from "./failures.js";
import { Origin } from "./origin.js";
import type { Settings } from "./settings.js";

/** A few pools on one database can be deliberate: one for requests, one for jobs, one inside a library. */
const tooMany = 10;
const maxTargets = 1000;
const pools = new Map<string, { open: number; warned: boolean }>();

/** Counts a new pool, and warns once if it looks like one for each request. Gives the function that uncounts it. */
export function countPool({ target, user, max }: Settings): () => void {
  const key = `${user}@${target}`;
  const count = pools.get(key) ?? { open: 0, warned: false };
  if (pools.size < maxTargets) pools.set(key, count);
  if (++count.open >= tooMany && !count.warned) {
    count.warned = true;
    warn(
      "FAIRGATE_MANY_POOLS",
      `This process has ${count.open} open pools for ${target}, and each may open ${max} connections. ` +
        `Make one pool at start, and share it. The latest was made\n${new Origin(countPool).frames}`,
    );
  }
  return () => {
    if (--count.open === 0 && !count.warned) pools.delete(key);
  };
}
