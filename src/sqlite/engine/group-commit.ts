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
import { isBusy } from "../transport/failures.js";
import { Flag, type Frame, ReplyFlag } from "../transport/frames.js";
import type { IdempotencyKey } from "../transport/messages.js";
import { contentsOf } from "./receipts.js";
import { done, failed, type Work } from "./report.js";
import { outcomeOfFailedCommit } from "./write-connection.js";
import type { Step, Writer } from "./writer.js";

/** A group ends once its answers are this large. */
const maxAnswerBytes = 4 * 2 ** 20;

/** Errors that come of the state of the disk or the process, which all members share. */
const sharedErrors = /^SQLITE_(FULL|IOERR|NOMEM|CORRUPT|BUSY)/;

export function commitGroup(writer: Writer, requests: readonly Frame[]): Work {
  // The scheduler groups only requests that agree on foreign keys. The strictest durability wins.
  writer.connection.configure(
    requests.reduce((flags, request) => flags | (request.flags & Flag.fullSync), requests[0]?.flags ?? 0),
  );
  const group = new Group(writer, requests);
  for (const request of requests) {
    const next = group.add(request);
    if (next === "commit") break;
    if (next !== "continue") return next;
  }
  return group.commit();
}

/** What follows a member: the next one, the commit, or the job's end with nothing stored by the group. */
type Next = "continue" | "commit" | Work;

class Group {
  readonly #writer: Writer;
  readonly #requests: readonly Frame[];
  /** One for each member so far, so its length is the index of the member in hand. */
  readonly #answers: Buffer[] = [];
  #answerBytes = 0;
  #lastRan: { request: Frame; key: IdempotencyKey } | undefined;

  constructor(writer: Writer, requests: readonly Frame[]) {
    this.#writer = writer;
    this.#requests = requests;
  }

  add(request: Frame): Next {
    const writer = this.#writer;
    const { connection } = writer;
    const index = this.#answers.length;
    if (this.#answerBytes > maxAnswerBytes || !writer.progress.admit()) return "commit";
    writer.request = request;
    let steps: Step[];
    let alone: boolean;
    let key: IdempotencyKey | undefined;
    // A refusal follows from the text, so it is true of every time that the request was sent.
    let checked = request.flags & Flag.receipt ? ReplyFlag.receipt : 0;
    try {
      const contents = contentsOf(request);
      steps = writer.read(contents.body, request.flags, false);
      key = contents.idempotencyKey;
      checked = 0;
      if (steps[0]?.statement.kind === "maintenance")
        return index > 0 ? "commit" : maintain(writer, request, steps);
      if (!connection.db.inTransaction) writer.begin();
      const earlier = key && writer.receipts.find(key, request);
      if (earlier) return this.#answer(earlier);
      if (key) checked = ReplyFlag.receipt;
      alone = this.#requests.length === 1 || writer.mustRunAlone(steps);
    } catch (error) {
      if (index > 0 && sharedErrors.test(codeOf(error))) return this.#startOver(index, index + 1);
      if (index === 0) connection.rollBack();
      if (isBusy(error)) return { answers: [], busy: true };
      return this.#answer(failed(request, error, "not-started", connection.file, checked));
    }
    return alone && index > 0 ? "commit" : this.#run(request, steps, key, alone);
  }

  commit(): Work {
    const { connection } = this.#writer;
    const answers = this.#answers;
    try {
      if (connection.db.inTransaction) connection.commit();
      return { answers };
    } catch (error) {
      // A file has lost its name, which the next job deals with first.
      if (error instanceof FairgateError) return this.#startOver(0, 0);
      const outcome = outcomeOfFailedCommit(error);
      if (answers.length > 1 && outcome === "rolled-back") return this.#startOver(0, answers.length);
      connection.rollBack();
      const { file } = connection;
      const last = this.#lastRan;
      // A deferred foreign key fails here, and only for a member that found no receipt and ran.
      if (last && codeOf(error).startsWith("SQLITE_CONSTRAINT"))
        return failAlone(
          this.#writer,
          failed(last.request, error, outcome, file, ReplyFlag.receipt),
          last.key,
        );
      const members = this.#requests.slice(0, answers.length);
      return { answers: members.map((request) => failed(request, error, outcome, file)) };
    }
  }

  #run(request: Frame, steps: Step[], key: IdempotencyKey | undefined, alone: boolean): Next {
    const writer = this.#writer;
    const { connection } = writer;
    const index = this.#answers.length;
    this.#lastRan = key && { request, key };
    try {
      // A virtual table writes out the last member's rows here.
      if (!alone) connection.command("SAVEPOINT member").run();
    } catch {
      return this.#startOver(0, index + 1);
    }
    let answer: Buffer;
    try {
      if (
        writer.plans.schemaReadsCounters ||
        steps.some(({ statement }) => statement.readsCounters !== undefined || statement.kind === "schema")
      )
        writer.forgetEarlierCalls();
      answer = done(request, writer.run(steps, request.flags));
      if (key) writer.receipts.keep(key, answer);
      if (!alone) connection.command("RELEASE member").run();
    } catch (error) {
      answer = failed(request, error, "rolled-back", connection.file, key ? ReplyFlag.receipt : 0);
      const undone = !alone && !sharedErrors.test(codeOf(error)) && undo(writer, "member");
      if (!undone || (key && !writer.receipts.tryToKeep(key, answer)))
        return index > 0 ? this.#startOver(index, index + 1) : failAlone(writer, answer, key);
    }
    this.#answer(answer);
    return alone ? "commit" : "continue";
  }

  #answer(answer: Buffer): "continue" {
    this.#answers.push(answer);
    this.#answerBytes += answer.length;
    return "continue";
  }

  /** Undoes the group, and marks these members to run alone (G4). */
  #startOver(from: number, to: number): Work {
    this.#writer.connection.rollBack();
    return { answers: [], alone: [from, to] };
  }
}

/** Undoes the transaction for its only member, whose failure then needs a commit of its own to be remembered. */
function failAlone(writer: Writer, answer: Buffer, idempotencyKey: IdempotencyKey | undefined): Work {
  const { connection } = writer;
  connection.rollBack();
  try {
    if (idempotencyKey) {
      writer.begin();
      writer.receipts.keep(idempotencyKey, answer);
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
