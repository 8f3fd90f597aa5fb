/**
 * Many callers' writes in one transaction, so that one fsync serves them all.
 *
 * The rule: a write in a group behaves exactly as it would have alone, in queue order.
 *
 * Invariants:
 *  G1. No answer leaves before COMMIT has returned. That holds for errors too, since a duplicate key
 *      may be due to a neighbour that is later undone.
 *  G2. Each member runs in a savepoint, so one that fails stores nothing, even under OR FAIL.
 *  G3. A job makes at most one commit. If a statement is stopped, nothing is stored.
 *  G4. A failure that cannot be pinned on one member is nobody's answer: the group is undone, and the
 *      suspects are marked to run alone. Alone, a member always gets an answer, so the queue advances.
 *  G5. A member that could reach its neighbours (a schema change, a deferred foreign key) has none.
 *  G6. A member's receipt is in the same commit as its rows, and a member that has one does not run again.
 */
import { codeOf, FairgateError } from "../../core/errors.js";
import { isBusy } from "../protocol/failures.js";
import { Flag, type Frame, ReplyFlag } from "../protocol/frames.js";
import type { Stamp } from "../protocol/messages.js";
import { contentsOf } from "./receipts.js";
import { done, failed, type Work } from "./report.js";
import { outcomeOfFailedCommit } from "./write-connection.js";
import type { Step, Writer } from "./writer.js";

/** A group ends once its answers are this large. */
const maxAnswerBytes = 4 * 2 ** 20;

/** Errors that come of the state of the disk or the process, which all members share. */
const sharedTrouble = /^SQLITE_(FULL|IOERR|NOMEM|CORRUPT|BUSY)/;

export function commitGroup(writer: Writer, requests: readonly Frame[]): Work {
  const { connection } = writer;
  const { db, file } = connection;
  const answers: Buffer[] = [];
  const startOver = (from: number, to: number): Work => {
    connection.rollBack();
    return { answers: [], alone: [from, to] };
  };
  // The scheduler groups only requests that agree on foreign keys. The strictest durability wins.
  connection.configure(
    requests.reduce((flags, request) => flags | (request.flags & Flag.fullSync), requests[0]?.flags ?? 0),
  );

  let answerBytes = 0;
  let lastRan: { request: Frame; stamp: Stamp } | undefined;
  for (const [index, request] of requests.entries()) {
    if (answerBytes > maxAnswerBytes || !writer.progress.admit()) break;
    writer.request = request;
    let steps: Step[];
    let alone: boolean;
    let stamp: Stamp | undefined;
    // A refusal follows from the text, so it is true of every time that the request was sent.
    let checked = request.flags & Flag.receipt ? ReplyFlag.receipt : 0;
    try {
      const contents = contentsOf(request);
      steps = writer.read(contents.body, request.flags, false);
      stamp = contents.stamp;
      checked = 0;
      if (steps[0]?.statement.kind === "maintenance") {
        if (index > 0) break;
        return maintain(writer, request, steps);
      }
      if (!db.inTransaction) writer.begin();
      const earlier = stamp && writer.receipts.find(stamp, request);
      if (earlier) {
        answers.push(earlier);
        answerBytes += earlier.length;
        continue;
      }
      if (stamp) checked = ReplyFlag.receipt;
      alone = requests.length === 1 || writer.mustRunAlone(steps);
    } catch (error) {
      if (index > 0 && sharedTrouble.test(codeOf(error))) return startOver(index, index + 1);
      if (index === 0) connection.rollBack();
      if (isBusy(error)) return { answers: [], busy: true };
      answers.push(failed(request, error, "not-started", file, checked));
      continue;
    }
    if (alone && index > 0) break;
    lastRan = stamp && { request, stamp };

    try {
      // A virtual table writes out the last member's rows here.
      if (!alone) connection.command("SAVEPOINT member").run();
    } catch {
      return startOver(0, index + 1);
    }
    try {
      if (
        writer.plans.schemaRecalls ||
        steps.some(({ statement }) => statement.recalls !== undefined || statement.kind === "schema")
      )
        writer.forgetEarlierCalls();
      const answer = done(request, writer.run(steps, request.flags));
      if (stamp) writer.receipts.keep(stamp, answer);
      if (!alone) connection.command("RELEASE member").run();
      answers.push(answer);
      answerBytes += answer.length;
    } catch (error) {
      const answer = failed(request, error, "rolled-back", file, checked);
      const undone = !alone && !sharedTrouble.test(codeOf(error)) && undo(writer, "member");
      if (!undone || (stamp && !writer.receipts.tryToKeep(stamp, answer))) {
        if (index > 0) return startOver(index, index + 1);
        return failAlone(writer, answer, stamp);
      }
      answers.push(answer);
      answerBytes += answer.length;
    }
    if (alone) break;
  }

  try {
    if (db.inTransaction) connection.commit();
    return { answers };
  } catch (error) {
    // A file has lost its name, which the next job deals with first.
    if (error instanceof FairgateError) return startOver(0, 0);
    const outcome = outcomeOfFailedCommit(error);
    if (answers.length > 1 && outcome === "rolled-back") return startOver(0, answers.length);
    connection.rollBack();
    // A deferred foreign key fails here, and only for a member that found no receipt and ran.
    if (lastRan && codeOf(error).startsWith("SQLITE_CONSTRAINT"))
      return failAlone(
        writer,
        failed(lastRan.request, error, outcome, file, ReplyFlag.receipt),
        lastRan.stamp,
      );
    return {
      answers: requests.slice(0, answers.length).map((request) => failed(request, error, outcome, file)),
    };
  }
}

/** Undoes the transaction for its only member, whose failure then needs a commit of its own to be remembered. */
function failAlone(writer: Writer, answer: Buffer, stamp: Stamp | undefined): Work {
  const { connection } = writer;
  connection.rollBack();
  try {
    if (stamp) {
      writer.begin();
      writer.receipts.keep(stamp, answer);
      connection.commit();
    }
  } catch {
    // Without its receipt it still cannot take effect out of order (R2).
    connection.rollBack();
  }
  return { answers: [answer] };
}

/** Undoes and ends a savepoint. False if the whole transaction has gone, as after OR ROLLBACK. */
export function undo({ connection }: Writer, savepoint: string): boolean {
  try {
    connection.command(`ROLLBACK TO ${savepoint}`).run();
    connection.command(`RELEASE ${savepoint}`).run();
    return true;
  } catch {
    connection.rollBack();
    return false;
  }
}

function maintain(writer: Writer, request: Frame, steps: Step[]): Work {
  try {
    return { answers: [done(request, writer.run(steps, request.flags))] };
  } catch (error) {
    if (isBusy(error)) return { answers: [], busy: true };
    return { answers: [failed(request, error, "rolled-back", writer.connection.file)] };
  }
}
