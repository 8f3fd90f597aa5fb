import { describe, expect, test } from "vitest";
import { root, startNode } from "../support/processes.js";
import { builtRelease, lacksHistory } from "../support/release.js";
import { scratchFolder } from "../support/scratch.js";

const holder = `
  import { takeLock } from "./dist/daemon/lock.js";
  const held = takeLock({ folder: process.argv[1], owner: { uid: process.geteuid(), gid: process.getegid() } }, 20);
  const usesSqlite = process.report.getReport().sharedObjects.some((path) => path.includes("better_sqlite3"));
  console.log(held ? "held" : "busy", usesSqlite ? "by SQLite" : "by the library");
  if (held) setInterval(() => held, 1000);`;

describe.skipIf(lacksHistory())("the lock of a runtime folder", () => {
  const folders = builtRelease();
  const ways = {
    "this version": () => ({ cwd: root }),
    "this version with no library": () => ({ env: { ...process.env, FAIRGATE_EXTENSION: "/no/such.so" } }),
    "the release": () => ({ cwd: folders.old }),
  };

  test.for([
    ["this version", "this version"],
    ["this version", "the release"],
    ["the release", "this version"],
    ["this version with no library", "this version"],
  ] as const)("held by %s, keeps %s out until its holder dies", async ([first, second]) => {
    const folder = scratchFolder();
    const take = (way: keyof typeof ways) => startNode(holder, [folder], ways[way]());
    const by = (way: string) => (way === "this version" ? "by the library" : "by SQLite");
    const running = take(first);
    expect(await running.line()).toBe(`held ${by(first)}`);
    expect(await take(second).line()).toBe(`busy ${by(second)}`);
    running.child.kill("SIGKILL");
    await running.ended;
    expect(await take(second).line()).toBe(`held ${by(second)}`);
  });
});
