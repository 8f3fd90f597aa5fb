import { copyFileSync, writeFileSync } from "node:fs";
import { constants } from "node:os";
import { join } from "node:path";
import { expect } from "vitest";
import { extensionPath } from "../../dist/extension.js";
import { start, until } from "../support/processes.js";
import { scratchFolder } from "../support/scratch.js";
import { type Bug, libraryWithBugs, preload, programs, worker } from "./build.js";
import { createRecord, type Event, isAnswer, nowUs } from "./record.js";
import { audit, createDatabase, everyone, type Role, setup } from "./workload.js";

export const drivers = ["the system's SQLite", "better-sqlite3"] as const;

/** In the order of `enum point`. A leader runs a shared fsync, and a follower waits for it. */
const points = [
  "holder",
  "waiter",
  "leader",
  "follower",
  "database write",
  "own fsync",
  "checkpoint's fsync",
] as const;
export type Point = (typeof points)[number];

type Trap = { signal?: "SIGKILL" | "SIGSTOP"; passes?: number; delayUs?: number; lasting?: boolean };
type Member = ReturnType<typeof start> & { role: Role };

/** Processes that load the extension by hand, and work on one new file until they are stopped. */
export async function startCrowd({
  driver = drivers[0] as (typeof drivers)[number],
  roles = everyone,
  journal = "wal",
  bug = undefined as Bug | undefined,
  recordsDisk = true,
  fsyncUs = 1000,
} = {}) {
  const folder = scratchFolder();
  const file = join(folder, "test.db");
  const control = join(folder, "control");
  const record = createRecord(join(folder, "record"));
  createDatabase(file, journal);
  copyFileSync(file, join(folder, "first.db"));
  writeFileSync(join(folder, "bytes"), "");
  writeFileSync(control, new Int32Array(6));
  const env = {
    // A sanitizer's runtime has to come first.
    LD_PRELOAD: `${process.env.LD_PRELOAD ?? ""} ${preload()}`.trim(),
    CROWD_FOLDER: folder,
    RECORD_DISK: recordsDisk ? "1" : undefined,
    FSYNC_US: String(fsyncUs),
    ...(bug && { [bug]: "1" }),
  };
  const extension = bug ? libraryWithBugs() : extensionPath;
  const [command, ...first] =
    driver === "better-sqlite3" ? [process.execPath, join(programs, "worker.js")] : [worker()];
  const members = new Map<number, Member>();
  let started = 0;

  function add(role: Role) {
    const { sql, answer, pauseUs = 0, habit = "" } = role;
    const args = [extension, setup(journal), sql, answer, `${++started * 1e7}`, `${pauseUs}`, habit];
    const member = start(command, [...first, ...args], { cwd: folder, env });
    members.set(member.pid, { ...member, role });
  }

  /** Gives each new event to `isLast`, until it says that it has seen enough. */
  function watch(isLast: (event: Event) => boolean, from = record.events().length) {
    return until(async () => {
      for (const events = record.events(); from < events.length;) {
        if (isLast(events[from++])) return events[from - 1];
      }
      for (const { child, output } of members.values()) {
        if (child.exitCode || (child.signalCode && child.signalCode !== "SIGKILL")) await output();
      }
      return undefined;
    }) as Promise<Event>;
  }

  /** Waits until each member has had a good answer to something that it asked for from now on. */
  function progress(except?: number) {
    const since = nowUs();
    const awaited = new Set([...members.keys()].filter((pid) => pid !== except));
    return watch((event) => {
      if (isAnswer(event) && event.kind !== "error" && Number(event.words[1]) > since)
        awaited.delete(event.pid);
      return awaited.size === 0;
    });
  }

  roles.forEach(add);
  await progress();
  return {
    ...record,
    folder,
    file,
    members,
    add,
    watch,
    progress,
    commits: (count: number) => watch(({ kind }) => kind === "committed" && --count === 0),
    errors: () =>
      record.events().flatMap(({ kind, words }) => (kind === "error" ? words.slice(2).join(" ") : [])),
    /** Signals the next process that comes to the point, or with no signal fails its fsync. */
    trap(point: Point, { signal, passes = 0, delayUs = 0, lasting = false }: Trap = {}) {
      const from = record.events().length;
      const trap = Int32Array.of(0, signal ? constants.signals[signal] : 0, passes, delayUs, Number(lasting));
      writeFileSync(control, trap, { flag: "r+" });
      writeFileSync(control, Uint8Array.of(points.indexOf(point) + 1), { flag: "r+" });
      return watch(({ kind }) => kind === "trapped", from);
    },
    /** Ends a lasting failure. */
    mendDisk: () => writeFileSync(control, new Int32Array(5), { flag: "r+" }),
    /** Ends them all, and checks the file against their answers. */
    async stop() {
      writeFileSync(join(folder, "stop"), "");
      await Promise.all([...members.values()].map((member) => member.output()));
      // The audit may checkpoint it.
      copyFileSync(file, join(folder, "last.db"));
      expect(audit(file, record.events().filter(isAnswer))).toEqual([]);
    },
  };
}

export type Crowd = Awaited<ReturnType<typeof startCrowd>>;
