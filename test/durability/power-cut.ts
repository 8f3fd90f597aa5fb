import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import type { Crowd } from "./crowd.js";
import { type Change, DiskFile } from "./disk.js";
import { seeded } from "./random.js";
import { type Event, isAnswer } from "./record.js";
import { audit } from "./workload.js";

const wal = "test.db-wal";
/** After a failed fsync, the library writes the WAL again in pieces of this size. */
const repairBytes = 8192;

/**
 * Replays a stopped crowd's record, and audits what a power cut would leave at `cuts` random points from the
 * event `from` on. It also cuts wherever a commit is acknowledged to a process that has unsynced writes.
 */
export function cutPower(
  crowd: Crowd,
  { cuts = 100, from = 0, counts = (answer: Event) => isAnswer(answer) } = {},
) {
  const random = seeded();
  const events = crowd.events();
  const written = readFileSync(join(crowd.folder, "bytes"));
  const files: Record<string, DiskFile> = {
    "test.db": new DiskFile(readFileSync(join(crowd.folder, "first.db"))),
    "test.db-journal": new DiskFile(),
    [wal]: new DiskFile(),
  };
  const points = new Set(Array.from({ length: cuts }, () => from + random.below(events.length - from)));
  const answers: Event[] = [];
  const syncBegan = new Map<number, number>();
  const answeredAt = new Map<number, number>();
  const problems = new Set<string>();
  const seen = { commits: 0, sharedFsyncs: 0, checkpoints: 0, restarts: 0 };
  /** For each failed fsync, the next answers of the processes whose commits it lost. */
  const afterLoss: Event[][] = [];
  let suspects = 0;

  function cut(percentKept: number) {
    const folder = join(crowd.folder, "after-cut");
    rmSync(folder, { recursive: true, force: true });
    mkdirSync(folder);
    for (const [name, file] of Object.entries(files)) {
      writeFileSync(
        join(folder, name),
        file.afterPowerCut(() => random.below(100) < percentKept),
      );
    }
    for (const problem of audit(join(folder, "test.db"), answers)) problems.add(problem);
  }

  const writersBefore = (at: number) =>
    new Set(files[wal].unsynced.filter((change) => change.at < at).map(({ pid }) => pid));

  // A repair, which a reader or a checkpoint may make, is no commit. Nor is what has been refused already.
  const isCommit = ({ at, pid, offset }: Change) =>
    offset % repairBytes !== 0 && at > (answeredAt.get(pid) ?? 0);
  const committers = () => new Set(files[wal].unsynced.filter(isCommit).map(({ pid }) => pid));

  events.forEach((event, at) => {
    const { pid, kind, words } = event;
    const name = words[0];
    const [offset, length, keptAt] = words.slice(1).map(Number);
    if (kind === "write") {
      files[name].change({ at, pid, offset, bytes: written.subarray(keptAt, keptAt + length) });
      if (name === wal && offset === 0 && length === 32) seen.restarts++;
    } else if (kind === "truncate") {
      files[name].change({ at, pid, offset });
    } else if (kind === "unlink") {
      files[name] = new DiskFile();
    } else if (kind === "fsync") {
      syncBegan.set(pid, at);
    } else if (kind === "fsync-done") {
      if (name === wal && writersBefore(syncBegan.get(pid)!).size > 1) seen.sharedFsyncs++;
      if (name === "test.db") seen.checkpoints++;
      files[name].sync(syncBegan.get(pid)!);
    } else if (kind === "fsync-failed") {
      const later = events.slice(at).filter(isAnswer);
      afterLoss.push([...committers()].map((writer) => later.find((answer) => answer.pid === writer)!));
      files[name].failSync();
    } else if (counts(event)) {
      answers.push(event);
    }
    if (isAnswer(event)) answeredAt.set(pid, at);
    if (kind === "committed") seen.commits++;
    if (kind === "committed" && writersBefore(at).has(pid) && suspects++ < cuts) cut(0);
    if (points.has(at)) cut(random.pick([0, 0, 50, 90, 99]));
  });

  // Otherwise the recorder has missed a way of writing, and the cuts mean nothing.
  expect(
    files["test.db"].cached.equals(readFileSync(join(crowd.folder, "last.db"))),
    "the record gives the real file",
  ).toBe(true);
  return { problems: [...problems].sort(), afterLoss, ...seen };
}
