/**
 * Decides who writes next. It does no I/O and sets no timer: requests and the runner's news come in
 * through methods, and its owner calls `advance` after them, and again by `wakeAt`.
 *
 * Invariants:
 *  S1. Requests reach the runner in the order of their arrival. One that is given back keeps its place.
 *      Only a blocking turn goes ahead, and only to the place of its own process's turn or transaction.
 *  S2. There is one holder at a time: a job, a turn, or a transaction with at most one step running.
 *  S3. Each request gets exactly one final answer, and is then forgotten. A turn's is its grant, and one
 *      that is released while it waits gets none.
 *  S4. A request that the runner has is answered only from what the runner says, so no deadline or
 *      abort can race a commit. Every `outcome` is true.
 *  S5. The database's transaction is open only while the state is "transaction", or a job is running.
 *  S6. All but upkeep starts only with the file's turn, which is given up by the next `advance` after it ends.
 */
import type { Stats } from "../../core/database.js";
import { invariant } from "../../core/errors.js";
import type { JobResult } from "../engine/report.js";
import { ProtocolError } from "../transport/frame-reader.js";
import { failure } from "../transport/failures.js";
import { Flag, type Frame, frameAt, isUpkeep, plainFrame, ReplyFlag, Type } from "../transport/frames.js";
import type { Holder, WireFailure } from "../transport/messages.js";
import {
  idledTooLong,
  type Occupancy,
  queueFull,
  sqlOf,
  waitedTooLong,
  waitsForItself,
} from "./diagnosis.js";
import { type Entry, type Client, type Request, shareLoop } from "./entry.js";
import { Job, lookEveryMs, runnerLost } from "./job.js";
import type { Runner, RunnerEnd, RunnerListener, JobProgress } from "./runner.js";
import { noTurns, type Turns } from "./turns.js";
import { failureFrame, isLoopBound, RequestQueue } from "./request-queue.js";

interface Holding {
  readonly kind: "transaction";
  readonly owner: Entry;
  readonly since: number;
  /** The step that is running. */
  readonly job: Job | undefined;
  readonly lastStep: Frame;
  readonly idleDeadline: number;
}

/** A client is writing on its own connection, whose lock nobody can take back. */
interface Turn {
  readonly kind: "turn";
  readonly owner: Entry;
  readonly since: number;
  readonly job?: undefined;
  readonly lastStep: Frame;
}

type State =
  | { readonly kind: "free"; readonly job?: undefined }
  | { readonly kind: "job"; readonly job: Job }
  | Holding
  | Turn;

const free: State = { kind: "free" };
const queued = new Set<number>([
  Type.attach,
  Type.detach,
  Type.write,
  Type.exec,
  Type.migrate,
  Type.begin,
  Type.turn,
]);

export class Scheduler implements RunnerListener {
  readonly #file: string;
  readonly #runner: Runner;
  readonly #now: () => number;
  readonly #turns: Turns;
  readonly #requests: RequestQueue;
  #state = free;
  #awaitsTurn = false;
  #outsideSince: number | undefined;
  #closedAt = Infinity;

  constructor(file: string, runner: Runner, now: () => number, turns = noTurns) {
    this.#turns = turns;
    this.#requests = new RequestQueue(turns);
    this.#file = file;
    this.#runner = runner;
    this.#now = now;
  }

  /** Nothing is running, and nothing is going to. */
  get idle(): boolean {
    return this.#state.kind === "free" && !this.#nextMayStart();
  }

  get awaitsTurn(): boolean {
    return this.#awaitsTurn;
  }

  get wakeAt(): number {
    const state = this.#state;
    const holderDue = state.job?.nextLookAt ?? (state.kind === "transaction" ? state.idleDeadline : Infinity);
    const groupDue =
      state.kind === "free" && !this.#awaitsTurn && this.#nextMayStart()
        ? this.#requests.delay.nextAt
        : Infinity;
    return Math.min(holderDue, groupDue, this.#requests.queue.nextDeadline);
  }

  /** Takes a client's frame. Throws a `ProtocolError` if it makes no sense. */
  receive(client: Client, frame: Frame): void {
    const entry = client.entries.get(frame.id);
    if (frame.type === Type.cancel) {
      if (entry) this.#cancel(entry);
    } else if (frame.type === Type.release) {
      if (entry?.value.frame.type === Type.turn) this.#cancel(entry);
    } else if (frame.type === Type.note) {
      const state = this.#state;
      if (state.kind === "turn" && state.owner === entry) this.#transition({ ...state, lastStep: frame });
    } else if (frame.type === Type.step || frame.type === Type.control) {
      // A step may cross the news that its transaction has ended, which then serves as its answer.
      if (entry) this.#step(entry, frame);
    } else if (entry || !queued.has(frame.type)) {
      throw new ProtocolError(`a frame of type ${String(frame.type)} is unknown, or reuses an id`);
    } else if (frame.flags & Flag.blocking && this.#holdsTransaction(client)) {
      client.send(plainFrame(Type.failed, frame.id, waitsForItself(this.#file)));
    } else {
      const limit = isUpkeep(frame) ? undefined : this.#requests.limitReached(client, frame);
      if (limit) client.send(plainFrame(Type.failed, frame.id, queueFull(limit, this.#occupancy())));
      else this.#requests.admit(client, frame, this.#now());
    }
  }

  /** The client has gone: what it has waiting is dropped, and what it holds is rolled back. */
  leave(client: Client): void {
    for (const entry of client.entries.values()) this.#cancel(entry);
  }

  /** What arrives from now on still times out and can be aborted, but is left for the next broker to run. */
  close(): void {
    this.#closedAt = Math.min(this.#closedAt, this.#now());
  }

  /** Forgets, unanswered, all that waits, and stops what can be stopped. The owner says goodbye once `idle`. */
  abandon(): void {
    const { queue } = this.#requests;
    for (let entry = queue.first; entry; entry = queue.first) {
      if (entry.value.inDoubt) entry.value.client.withholdGoodbye?.();
      queue.remove(entry);
      this.#requests.forget(entry);
    }
    const state = this.#state;
    if (state.kind === "turn") this.#cancel(state.owner);
    else if (state.kind === "transaction" && !state.job) {
      const why = "The broker was stopped during the transaction, which was rolled back. Run it again.";
      this.#evict(state, failure("FAIRGATE_CONNECTION_LOST", why, "rolled-back"));
    }
  }

  /** Starts the next job if it can, and acts on what is due. */
  advance(): void {
    const now = this.#now();
    const state = this.#state;
    if (state.kind === "transaction" && !state.job) {
      if (state.owner.value.unwanted)
        this.#evict(state, failure("FAIRGATE_ABORTED", "The transaction was aborted.", "rolled-back"));
      else if (now >= state.idleDeadline)
        this.#evict(state, idledTooLong(state.owner.value.frame.run, this.#requests.queue.length));
    } else if (state.job && now >= state.job.nextLookAt) {
      state.job.nextLookAt = now + lookEveryMs;
      this.#runner.pollProgress();
    }
    // A turn's timeout of 0 arrives as 1 ms, and must not run out just because the broker was slow to look.
    if (this.#state.kind === "free" && this.#requests.queue.first?.value.frame.type === Type.turn)
      this.#startNext(now);
    for (let entry = this.#requests.queue.expire(now); entry; entry = this.#requests.queue.expire(now)) {
      this.#requests.reject(
        entry,
        waitedTooLong(entry.value.frame, now - entry.arrivedAt, this.#occupancy()),
        ReplyFlag.timedOut,
        now,
      );
    }
    if (this.#state.kind === "free") this.#startNext(now);
  }

  finished(jobResult: JobResult, answers: readonly Frame[]): void {
    const now = this.#now();
    const state = this.#state;
    const { job } = state;
    invariant(job, "the runner finishes only a job that it was given");
    if (jobResult.stopped !== undefined) {
      job.running = jobResult.stopped;
      this.ended({ how: "stopped" });
      return;
    }
    this.#outsideSince = jobResult.busy ? (this.#outsideSince ?? job.startedAt) : undefined;
    const [first] = job.entries;
    if (jobResult.inTransaction) {
      invariant(first && answers[0], "a transaction is open only for a client that asked (S5)");
      const { since, lastStep } =
        state.kind === "transaction" ? state : { since: job.startedAt, lastStep: first.value.frame };
      const idleMs = first.value.frame.run || Infinity;
      this.#transition({
        kind: "transaction",
        owner: first,
        since,
        job: undefined,
        lastStep,
        idleDeadline: now + idleMs,
      });
      this.#requests.reply(first, answers[0], ReplyFlag.holding, since, now);
      return;
    }
    this.#transition(free);
    if (jobResult.alone) for (const entry of job.entries.slice(...jobResult.alone)) entry.value.alone = true;
    this.#requests.putBack(job.entries.slice(answers.length), now);
    // The runner starts on the next group while the answers to this one go out.
    if (!jobResult.moved && !jobResult.busy && this.#requests.queue.nextDeadline > now) this.#startNext(now);
    const since = state.kind === "transaction" ? state.since : job.startedAt;
    answers.forEach((answer, index) => {
      const entry = job.entries[index];
      if (entry) this.#requests.finish(entry, answer, since, now);
    });
  }

  progressed(seen: JobProgress): void {
    const { job } = this.#state;
    if (!job) return;
    const now = this.#now();
    // Behind a slow statement, the rest of its group must be free to time out or be aborted.
    this.#requests.putBack(job.entries.splice(seen.reached), now);
    if (job.mustStop(seen, now)) this.#runner.stop(seen.statement);
    this.#nameHolder();
  }

  ended(end: RunnerEnd): void {
    const now = this.#now();
    const state = this.#state;
    if (state.kind === "turn") return;
    this.#transition(free);
    if (state.kind === "transaction") {
      const why =
        state.job?.failureFor(0, end) ?? runnerLost("reason" in end ? end.reason : end.how, "rolled-back");
      this.#requests.finish(state.owner, failureFrame(state.owner.value.frame.id, why), state.since, now);
    } else if (state.job) {
      const { job } = state;
      const spared = job.entries.filter((entry, index) => {
        const why = job.failureFor(index, end);
        if (why) this.#requests.finish(entry, failureFrame(entry.value.frame.id, why), job.startedAt, now);
        return !why;
      });
      this.#requests.putBack(spared, now);
    }
  }

  holder(): Holder | null {
    const state = this.#state;
    const held = state.kind === "transaction" || state.kind === "turn";
    const entry = held ? state.owner : state.job?.entries[state.job.running];
    if (!entry || this.#outsideSince !== undefined) return null;
    const { client, frame } = entry.value;
    const since = held ? state.since : (state.job?.startedAt ?? 0);
    const sql = sqlOf(held ? state.lastStep : frame);
    return { pid: client.pid, command: client.command, heldMs: Math.round(this.#now() - since), sql };
  }

  stats(): Stats {
    return this.#requests.stats(this.#state.kind !== "free", this.#now());
  }

  #occupancy(): Occupancy {
    const outsideMs = this.#outsideSince === undefined ? undefined : this.#now() - this.#outsideSince;
    const others = this.#turns.others();
    const waiting = this.#requests.queue.length + others.waiting;
    return { file: this.#file, waiting, holder: this.holder() ?? others.holder, outsideMs };
  }

  /** Every change of holder goes through here, and a new job goes to the runner (S2). */
  #transition(next: State): void {
    invariant(!next.job || !this.#state.job, "the runner has one job at a time");
    this.#state = next;
    if (next.job) this.#runner.run(next.job.frames, next.job.entries[0]?.value.client);
    if (next.kind !== "free") this.#nameHolder();
  }

  #nameHolder(): void {
    if (this.#turns === noTurns) return;
    const state = this.#state;
    const request = (
      state.kind === "transaction" || state.kind === "turn" ? state.owner : state.job?.entries[0]
    )?.value;
    this.#turns.name(this.holder(), request && isLoopBound(request.frame) ? request.client.loop : undefined);
  }

  /** Whether that thread has an `open()` transaction, which needs its event loop to end. */
  #holdsTransaction(client: Client): boolean {
    const state = this.#state;
    const holder = state.kind === "transaction" ? state.owner : state.job?.entries[0];
    return holder?.value.frame.type === Type.begin && shareLoop(holder.value.client, client);
  }

  #nextMayStart(): boolean {
    const next = this.#requests.queue.first;
    return next !== undefined && (next.arrivedAt <= this.#closedAt || isUpkeep(next.value.frame));
  }

  #takeTurn(request: Request): boolean {
    if (!this.#turns.take(request.ticket)) return false;
    if (!isLoopBound(request.frame) || !this.#turns.blocks(request.client.loop)) return true;
    // Its caller could not finish it until a drop-in that waits behind it has had its turn.
    request.ticket = this.#turns.ticket();
    return this.#turns.take(request.ticket);
  }

  #startNext(now: number): void {
    this.#requests.dropExpiredInDoubt(now);
    const next =
      this.#nextMayStart() && now >= this.#requests.delay.nextAt
        ? this.#requests.queue.first?.value
        : undefined;
    if (!next || isUpkeep(next.frame)) this.#turns.release();
    this.#awaitsTurn = next !== undefined && !isUpkeep(next.frame) && !this.#takeTurn(next);
    if (this.#awaitsTurn) this.#outsideSince = undefined;
    if (!next || this.#awaitsTurn) return;
    const group = this.#requests.takeGroup(now);
    const owner = group[0];
    if (owner?.value.frame.type === Type.turn) {
      const { frame } = owner.value;
      this.#outsideSince = undefined;
      this.#transition({ kind: "turn", owner, since: now, lastStep: frame });
      this.#requests.reply(owner, frameAt(plainFrame(Type.done, frame.id), 0), ReplyFlag.holding, now, now);
      return;
    }
    this.#transition({
      kind: "job",
      job: new Job(
        group,
        group.map((entry) => entry.value.frame),
        now,
      ),
    });
  }

  #step(entry: Entry, frame: Frame): void {
    const state = this.#state;
    if (state.kind !== "transaction" || state.owner !== entry || state.job)
      throw new ProtocolError("a step came out of turn");
    if (entry.value.unwanted) return;
    const lastStep = frame.type === Type.step ? frame : state.lastStep;
    this.#transition({ ...state, lastStep, job: new Job([entry], [frame], this.#now()) });
  }

  #cancel(entry: Entry): void {
    entry.value.unwanted = true;
    const state = this.#state;
    if (entry.waiting) {
      this.#requests.queue.remove(entry);
      if (entry.value.frame.type === Type.turn) this.#requests.forget(entry);
      else this.#requests.abort(entry, this.#now());
    } else if (state.kind === "turn" && state.owner === entry) {
      this.#transition(free);
      this.#requests.release(entry, state.since, this.#now());
    }
  }

  /** Ends a transaction between its steps. No commit can follow, so its owner is told at once. */
  #evict({ owner, since }: Holding, why: WireFailure): void {
    const now = this.#now();
    this.#transition({
      kind: "job",
      job: new Job([], [frameAt(plainFrame(Type.control, 0, "rollback"), 0)], now),
    });
    this.#requests.finish(owner, failureFrame(owner.value.frame.id, why), since, now);
  }
}
