import { expect, test } from "vitest";
import { bodyOf, encodeFrame, Flag, frameAt, Type } from "../../src/sqlite/transport/frames.js";
import { Scheduler } from "../../src/sqlite/scheduler/scheduler.js";

test.each([
  [29, 2, []],
  [31, 1, [{ code: "FAIRGATE_CONNECTION_LOST", outcome: "unknown" }]],
])(
  "a write whose runner crashed after %i minutes runs %i time(s), since its receipt may be pruned",
  (minutes, times, failures) => {
    let time = 0;
    let runs = 0;
    const answers: unknown[] = [];
    const scheduler = new Scheduler(
      "test.db",
      { run: () => void runs++, pollProgress() {}, stop() {} },
      () => time,
    );
    const send = (frame: Buffer) => void answers.push(bodyOf(frameAt(frame, 0)));
    const peer = { pid: 1, command: "", maxWaiting: 100, entries: new Map(), send };
    scheduler.receive(
      peer,
      frameAt(encodeFrame({ type: Type.write, flags: Flag.receipt, id: 1, wait: 0, run: 0 }), 0),
    );
    scheduler.advance();
    time = minutes * 60_000;
    scheduler.ended({ how: "crashed", reason: "SIGKILL" });
    scheduler.advance();
    expect(runs).toBe(times);
    expect(answers).toMatchObject(failures);
  },
);
