import {
  closeSync,
  constants,
  ftruncateSync,
  openSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
  writeSync,
} from "node:fs";
import { expect, test } from "vitest";
import { type Crowd, drivers, startCrowd } from "./crowd.js";
import { cutPower } from "./power-cut.js";
import { type Random, seeded } from "./random.js";
import { type Event, isAnswer } from "./record.js";

/** The turn and the fsync's numbers are in the first bytes, and the tickets and slots follow. */
const headerBytes = 160;

const noise = (random: Random, length: number) => Uint8Array.from({ length }, () => random.below(256));

function inPlace(queue: string, change: (file: number) => void) {
  const file = openSync(queue, constants.O_WRONLY | constants.O_CREAT);
  change(file);
  closeSync(file);
}

const overwrite = (queue: string, bytes: Uint8Array, at = 0) =>
  inPlace(queue, (file) => writeSync(file, bytes, 0, bytes.length, at));

function replace(queue: string, bytes: Uint8Array) {
  writeFileSync(`${queue}.new`, bytes);
  renameSync(`${queue}.new`, queue);
}

const harms: Record<string, (queue: string, old: Buffer, random: Random) => void> = {
  "random bytes": (queue, old, random) => overwrite(queue, noise(random, old.length)),
  "a few random bytes": (queue, _, random) =>
    overwrite(queue, noise(random, 1 + random.below(16)), random.below(headerBytes)),
  zeros: (queue, old) => overwrite(queue, new Uint8Array(old.length)),
  "truncation to nothing": (queue) => inPlace(queue, (file) => ftruncateSync(file, 0)),
  truncation: (queue, old, random) => inPlace(queue, (file) => ftruncateSync(file, random.below(old.length))),
  "an old copy": (queue, old) => overwrite(queue, old),
  deletion: (queue) => rmSync(queue, { force: true }),
  "replacement by an old copy": (queue, old) => replace(queue, old),
  "replacement by random bytes": (queue, old, random) => replace(queue, noise(random, old.length)),
};

/**
 * Only the queue tells a reader that a commit is still waiting for its fsync. So just after harm to it, a
 * reader may see one early, as a program outside the gate can. Acknowledged commits have no such excuse.
 */
function exceptReadsDuringHarm(crowd: Crowd) {
  const excused = new Set<Event>();
  let harmed = false;
  for (const event of crowd.events()) {
    if (event.kind === "harmed" || event.kind === "recovered") harmed = event.kind === "harmed";
    if (harmed && event.kind !== "committed") excused.add(event);
  }
  return (event: Event) => isAnswer(event) && !excused.has(event);
}

test.each(drivers)("harm to the queue's file costs no process, answer or commit, on %s", async (driver) => {
  const random = seeded();
  const crowd = await startCrowd({ driver });
  const queue = `${crowd.file}-queue`;
  const old = readFileSync(queue);
  for (const harm of Object.values(harms)) {
    crowd.mark("harmed");
    for (let round = 0; round < 3; round++) {
      harm(queue, old, random);
      await crowd.progress();
    }
    await crowd.progress();
    crowd.mark("recovered");
    await crowd.progress();
  }
  await crowd.stop();
  expect(crowd.errors()).toEqual([]);
  const { problems, sharedFsyncs } = cutPower(crowd, { counts: exceptReadsDuringHarm(crowd) });
  expect(problems).toEqual([]);
  expect(sharedFsyncs).toBeGreaterThan(20);
});

test("copies that take the queue back and forth in time vouch for no commit", async () => {
  const random = seeded();
  const crowd = await startCrowd({ fsyncUs: 4000 });
  const queue = `${crowd.file}-queue`;
  crowd.mark("harmed");
  for (let round = 0; round < 30; round++) {
    const older = readFileSync(queue).subarray(0, headerBytes);
    await crowd.commits(1 + random.below(10));
    const newer = readFileSync(queue).subarray(0, headerBytes);
    overwrite(queue, older);
    await crowd.watch(({ kind }) => kind === "write");
    overwrite(queue, newer);
  }
  await crowd.stop();
  expect(crowd.errors()).toEqual([]);
  expect(cutPower(crowd, { cuts: 30, counts: exceptReadsDuringHarm(crowd) }).problems).toEqual([]);
});
