import { onTestFinished } from "vitest";
import { asBatch, encodeBatch } from "../../dist/sqlite/client/requests.js";
import { Engine } from "../../dist/sqlite/engine/engine.js";
import { unwatched } from "../../dist/sqlite/engine/report.js";
import { bodyOf, encodeFrame, Flag, frameAt, plainFrame, Type } from "../../dist/sqlite/transport/frames.js";

/** One caller's request: a statement, a batch, either with the flags of its handle, or a raw body. */
export type Member =
  | string
  | (string | { sql: string; params?: unknown; expectChanges?: number })[]
  | { flags: number; member: Member }
  | { json: string };

function frameOf(member: Member, flags = Flag.foreignKeys as number) {
  const frame = (json: string) =>
    frameAt(encodeFrame({ type: Type.write, flags: flags | Flag.allRows, id: 1, wait: 0, run: 0 }, json), 0);
  if (typeof member === "object" && "member" in member) return frameOf(member.member, member.flags);
  if (typeof member === "object" && "json" in member) return frame(member.json);
  const statements = [member].flat().map((each) => (typeof each === "string" ? { sql: each } : each));
  return frame(JSON.stringify(encodeBatch(statements)));
}

/** The engine with no broker and no clock in front of it, so that a test decides who shares a group. */
export function groupRunner(file: string, schema: string, progress = unwatched) {
  const engine = new Engine({ file, fileId: null, busyMs: 0, progress });
  const close = () => void engine.run([frameAt(plainFrame(Type.detach), 0)]);
  const [made] = engine.run([frameAt(plainFrame(Type.exec, 1, schema), 0)]).answers;
  if (frameAt(made!, 0).type !== Type.done) throw new Error(JSON.stringify(bodyOf(frameAt(made!, 0))));

  /** Offers all that wait as one group, again and again, as the scheduler does. `commits` has the size of each. */
  function run(members: Member[]) {
    const waiting = members.map((member) => ({ frame: frameOf(member), alone: false }));
    const answers: any[] = [];
    const commits: number[] = [];
    while (waiting.length > 0) {
      const firstAlone = waiting.findIndex((entry) => entry.alone);
      const group = waiting.slice(0, firstAlone < 0 ? undefined : Math.max(firstAlone, 1));
      const report = engine.run(group.map((entry) => entry.frame));
      if (report.inTransaction) throw new Error("A group left its transaction open.");
      if (report.answers.length === 0 && group.length === 1)
        throw new Error("A lone write got no answer (G4).");
      for (const entry of group.slice(...(report.alone ?? [0, 0]))) entry.alone = true;
      for (const answer of report.answers.map((bytes) => frameAt(bytes, 0))) {
        answers.push(answer.type === Type.done ? asBatch.decode(bodyOf(answer) as never) : bodyOf(answer));
      }
      if (report.answers.length > 0) commits.push(waiting.splice(0, report.answers.length).length);
    }
    return { answers, commits, codes: answers.map((answer) => answer.code ?? "ok") };
  }

  /** The first column of a query. */
  const column = (sql: string) => run([sql]).answers[0][0].rows.map((row) => Object.values(row)[0]);
  return { run, column, close };
}

/** The same, closed when the test ends. */
export function groups(...args: Parameters<typeof groupRunner>) {
  const runner = groupRunner(...args);
  onTestFinished(runner.close);
  return runner;
}
