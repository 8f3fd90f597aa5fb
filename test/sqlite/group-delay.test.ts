/** When the real scheduler starts a group, on a clock that the test moves. */
import { expect, test } from "vitest";
import { encodeFrame, frameAt, plainFrame, Type } from "../../src/sqlite/transport/frames.js";
import { maxGatherMs } from "../../src/sqlite/scheduler/group-delay.js";
import { Scheduler } from "../../src/sqlite/scheduler/scheduler.js";

/** A scheduler whose last group began at 1,000 ms, and took no time. */
function busyFile() {
  let time = 1000;
  let lastId = 0;
  const groups: { at: number; size: number }[] = [];
  const run = (requests) => void groups.push({ at: time, size: requests.length });
  const scheduler = new Scheduler("test.db", { run, pollProgress() {}, stop() {} }, () => time);

  /** A client that had its last answer at `answeredAt`. */
  function client(answeredAt?: number) {
    const answers: number[] = [];
    const send = (frame: Buffer) => void answers.push(frameAt(frame, 0).type);
    const self = { pid: 1, command: "", maxWaiting: 100, entries: new Map(), answeredAt, send };
    const ask = (at: number, { type = Type.write as number, wait = 0 } = {}) => {
      time = at;
      scheduler.receive(self, frameAt(encodeFrame({ type, flags: 0, id: ++lastId, wait, run: 0 }), 0));
      scheduler.advance();
    };
    return { ask, answers };
  }
  function finish(answered: number) {
    const answers = Array.from({ length: answered }, () => frameAt(plainFrame(Type.done), 0));
    scheduler.finished({ inTransaction: false, fileId: null }, answers);
  }
  function wake() {
    time = scheduler.wakeAt;
    scheduler.advance();
  }

  client().ask(time);
  finish(1);
  groups.length = 0;
  return { client, finish, wake, groups };
}

test("writes of clients that pause share a commit, which begins 3 ms after the last one did", () => {
  const { client, wake, groups } = busyFile();
  for (const at of [1000.5, 1001, 1002]) client(900).ask(at);
  expect(groups).toEqual([]);
  wake();
  expect(groups).toEqual([{ at: 1000 + maxGatherMs, size: 3 }]);
});

test("a write waits for at most a fifth of its client's pause", () => {
  const { client, wake, groups } = busyFile();
  client(990).ask(1000);
  wake();
  expect(groups).toEqual([{ at: 1002, size: 1 }]);
});

test.each([
  ["on a quiet file", 900, 1000 + maxGatherMs, {}],
  ["that is its client's first", undefined, 1000, {}],
  ["that follows its client's last answer closely", 996, 1000, {}],
  ["whose timeout would run out while the lock is free", 900, 1000, { wait: 2 }],
  ["in a transaction", 900, 1000, { type: Type.begin }],
])("a write %s starts at once", (_, answeredAt, at, request) => {
  const { client, groups } = busyFile();
  client(answeredAt).ask(at, request);
  expect(groups).toEqual([{ at, size: 1 }]);
});

test("a turn is granted at once", () => {
  const { ask, answers } = busyFile().client(900);
  ask(1000, { type: Type.turn });
  expect(answers).toEqual([Type.done]);
});

test("a client's second write in flight ends the wait for everybody", () => {
  const { client, groups } = busyFile();
  client(900).ask(1000);
  const hurried = client(900);
  hurried.ask(1000.5);
  hurried.ask(1001);
  expect(groups).toEqual([{ at: 1001, size: 3 }]);
});

test("a write that its group gave back does not wait again", () => {
  const { client, finish, wake, groups } = busyFile();
  client(900).ask(1000);
  client(900).ask(1001);
  wake();
  finish(1);
  expect(groups).toEqual([
    { at: 1003, size: 2 },
    { at: 1003, size: 1 },
  ]);
});

test("a write that a group left behind does not wait again", () => {
  const { client, finish, groups } = busyFile();
  client(900).ask(1000);
  client(900).ask(1001, { type: Type.exec });
  finish(1);
  expect(groups).toEqual([
    { at: 1001, size: 1 },
    { at: 1001, size: 1 },
  ]);
});
