import assert from "node:assert/strict";
import { Flag, type Frame, ReplyFlag, Type } from "../../dist/sqlite/transport/frames.js";
import type { Peer } from "../../dist/sqlite/scheduler/entry.js";
import { maxGatherMs } from "../../dist/sqlite/scheduler/group-delay.js";
import type { Sent } from "./calls.js";
import type { World } from "./world.js";

interface Request {
  readonly client: Peer;
  readonly frame: Sent;
  readonly arrival: number;
  /** The earliest arrival that it may go ahead of. */
  readonly place: number;
  readonly deadline: number;
  state: "waiting" | "tried" | "served";
  cancelled: boolean;
}

const needsItsLoop = ({ type, flags }: Frame) =>
  (type === Type.turn || type === Type.begin) && !(flags & Flag.blocking);

/** Watches all that goes into one scheduler and comes out, and checks S1, S2, S3 and S5 from outside. */
export class Referee {
  /** From now on the scheduler may drop requests unanswered. */
  stopping = false;
  readonly #world: World;
  readonly #inTransaction: () => boolean;
  /** Those without a final answer, in the order of their arrival. */
  #open: Request[] = [];
  #arrivals = 0;
  #startedAt = 0;
  #job: readonly Sent[] | undefined;
  #turn: Request | undefined;

  constructor(world: World, inTransaction: () => boolean) {
    this.#world = world;
    this.#inTransaction = inTransaction;
  }

  received(client: Peer, frame: Sent) {
    const { type, flags, id, wait } = frame;
    if (type === Type.cancel || type === Type.release) this.#cancel(this.#find(client, id));
    if (type !== Type.write && type !== Type.begin && type !== Type.turn) return;
    const arrival = ++this.#arrivals;
    const own =
      flags & Flag.blocking && this.#open.find((it) => it.client === client && needsItsLoop(it.frame));
    const deadline = this.#world.now + (wait || Infinity);
    const place = own ? own.arrival : arrival;
    this.#open.push({ client, frame, arrival, place, deadline, state: "waiting", cancelled: false });
  }

  left(client: Peer) {
    for (const request of this.#open) if (request.client === client) this.#cancel(request);
  }

  started(job: readonly Sent[]) {
    this.#forgetAbandoned();
    assert(!this.#job && !this.#turn, "a job began while another had the lock (S2)");
    this.#job = job;
    if (job[0].type === Type.step || job[0].type === Type.control) return;
    if (job.length > 1) this.#world.note("a group", `of ${job.length}`);
    this.#serve(this.#open.filter((it) => job.includes(it.frame)));
    const arrivals = job.map((frame) => this.#open.find((it) => it.frame === frame)?.arrival ?? 0);
    assert.deepEqual(
      arrivals,
      arrivals.toSorted((a, b) => a - b),
      "a group is out of order (S1)",
    );
  }

  /** The runner has answered the first `count` requests of its job. */
  ended(count: number) {
    const served = this.#job?.slice(0, count);
    for (const request of this.#open) if (served?.includes(request.frame)) request.state = "served";
    this.#job = undefined;
  }

  answered(client: Peer, { id, flags }: Frame) {
    const request = this.#find(client, id);
    assert(request, `request ${id} of pid ${client.pid} got an answer after its last (S3)`);
    if (flags & ReplyFlag.timedOut) {
      const lateMs = this.#world.now - request.deadline;
      // One that the runner had at its deadline times out when it is given back.
      assert(lateMs === 0 || (lateMs > 0 && request.state === "tried"), `a timeout was ${lateMs} ms late`);
    }
    if (!(flags & ReplyFlag.holding)) this.#close(request);
    else if (request.frame.type === Type.turn) {
      this.#forgetAbandoned();
      assert(!this.#job && !this.#turn, "a turn was granted while another had the lock (S2)");
      this.#serve([request]);
      request.state = "served";
      this.#turn = request;
    }
  }

  /** The lock is free while somebody waits only for the moment in which a group gathers. */
  checkNobodyWaitsInVain(wakeAt: number) {
    if (!this.#job && this.#open.length > 0 && this.#open.every((it) => it.state !== "served"))
      assert(wakeAt <= this.#startedAt + maxGatherMs, "the lock is free, and somebody is waiting for it");
  }

  #serve(requests: Request[]) {
    assert(!this.#inTransaction(), "somebody was served inside another's transaction (S5)");
    for (const request of requests) {
      const name = `call ${request.frame.call?.name}`;
      assert(!request.cancelled, `${name} began after it was cancelled`);
      for (const other of this.#open) {
        if (other.state === "served" || requests.includes(other)) continue;
        assert(other.arrival >= request.place, `${name} overtook call ${other.frame.call?.name} (S1)`);
        if (other.arrival < request.arrival) this.#world.note("a blocking turn went ahead");
        const blocked = other.client === request.client && other.frame.flags & Flag.blocking;
        if (blocked && request.state === "waiting")
          assert(!needsItsLoop(request.frame), `${name} was served while its event loop was blocked`);
      }
    }
    this.#startedAt = this.#world.now;
    for (const request of requests) request.state = "tried";
  }

  #forgetAbandoned() {
    if (!this.stopping) return;
    for (const request of this.#open) if (!request.client.entries.has(request.frame.id)) this.#close(request);
  }

  #find(client: Peer, id: number) {
    return this.#open.find((request) => request.client === client && request.frame.id === id);
  }

  #cancel(request: Request | undefined) {
    if (!request) return;
    request.cancelled = true;
    if (request.frame.type === Type.turn) this.#close(request);
  }

  #close(request: Request) {
    this.#open = this.#open.filter((other) => other !== request);
    if (this.#turn === request) this.#turn = undefined;
  }
}
