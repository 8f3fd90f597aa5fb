import { FairQueue, Ticket } from "../../queue/fair-queue.js";
import { WaitStats } from "../../queue/wait-stats.js";
import type { Stats } from "../../core/database.js";
import {
  bodyOf,
  bytesOf,
  Flag,
  type Frame,
  frameAt,
  isUpkeep,
  maxQueuedBytes,
  plainFrame,
  receiptLifeMs,
  ReplyFlag,
  replyUnitsPerMs,
  Type,
  writeHeader,
} from "../transport/frames.js";
import { failure } from "../transport/failures.js";
import type { WireFailure } from "../transport/messages.js";
import { type Entry, type Client, type Request, shareLoop } from "./entry.js";
import { runnerLost } from "./job.js";
import { GroupDelay } from "./group-delay.js";
import type { Turns } from "./turns.js";

export const maxGroupRequests = 1024;
export const maxGroupBytes = 4 * 2 ** 20;

const maxReplyUnits = 2 ** 32 - 1;

export function failureFrame(id: number, why: WireFailure): Frame {
  return frameAt(plainFrame(Type.failed, id, why), 0);
}

export function isLoopBound({ type, flags }: Frame): boolean {
  return (type === Type.turn || type === Type.begin) && !(flags & Flag.blocking);
}

/** Keeps the books on every request, from its arrival to its one final answer. */
export class RequestQueue {
  readonly queue = new FairQueue<Request>();
  readonly delay = new GroupDelay();
  readonly #stats = new WaitStats();
  readonly #turns: Turns;
  /** By pid, the turns and transactions whose callers need their event loop to finish them. */
  readonly #loopBound = new Map<number, Set<Entry>>();
  #bytes = 0;

  constructor(turns: Turns) {
    this.#turns = turns;
  }

  /** The limit that `frame` would pass, if any. */
  limitReached(client: Client, frame: Frame): string | undefined {
    if (this.queue.length >= client.maxWaiting) return `maxWaiting is ${String(client.maxWaiting)}`;
    return this.#bytes + frame.end - frame.start > maxQueuedBytes
      ? `${String(maxQueuedBytes / 2 ** 20)} MiB of requests`
      : undefined;
  }

  admit(client: Client, frame: Frame, now: number): void {
    const overtaken = frame.flags & Flag.blocking ? this.#firstLoopBound(client) : undefined;
    const ticket = overtaken?.value.ticket ?? this.#turns.ticket();
    const entry = new Ticket(
      { client, frame, ticket, alone: frame.type !== Type.write, unwanted: false, inDoubt: false },
      now,
      frame.wait,
    );
    this.delay.arrived(entry.value, now);
    client.entries.set(frame.id, entry);
    this.#bytes += frame.end - frame.start;
    this.queue.insertBefore(entry, overtaken);
    if (isLoopBound(frame))
      this.#loopBound.set(client.pid, (this.#loopBound.get(client.pid) ?? new Set()).add(entry));
  }

  /** A caller that blocks its event loop could never get past this entry of its own process. */
  #firstLoopBound(client: Client): Entry | undefined {
    for (const entry of this.#loopBound.get(client.pid) ?? []) {
      if (entry.waiting && shareLoop(entry.value.client, client)) return entry;
    }
    return undefined;
  }

  /** A request in doubt may run again only while its receipt is sure to be there. Such requests are at the front. */
  dropExpiredInDoubt(now: number): void {
    for (
      let entry = this.queue.first;
      entry?.value.inDoubt && now - entry.arrivedAt > receiptLifeMs / 2;
      entry = this.queue.first
    ) {
      this.queue.remove(entry);
      this.reject(entry, runnerLost("over 30 minutes ago", "unknown"), 0, now);
    }
  }

  /** Takes the first request and, if it may share a commit, those behind it that may too, up to a drop-in's place. */
  takeGroup(now: number): Entry[] {
    const group: Entry[] = [];
    const leader = this.queue.first?.value;
    const comesFirst = this.#turns.comesFirst();
    let bytes = 0;
    for (let entry = this.queue.first; leader && entry; entry = this.queue.first) {
      const { frame, alone, ticket, client } = entry.value;
      bytes += frame.end - frame.start;
      const fits =
        !leader.alone &&
        !alone &&
        client.timeZone === leader.client.timeZone &&
        bytes <= maxGroupBytes &&
        group.length < maxGroupRequests &&
        comesFirst(ticket);
      if (group.length > 0 && !(fits && ((frame.flags ^ leader.frame.flags) & Flag.foreignKeys) === 0)) break;
      this.queue.remove(entry);
      group.push(entry);
    }
    if (this.queue.length > 0) this.delay.skip();
    else this.delay.started(now);
    return group;
  }

  /** Returns requests that left no trace to their places. */
  putBack(entries: readonly Entry[], now: number): void {
    if (entries.length === 0) return;
    this.delay.skip();
    for (const entry of entries) if (entry.value.unwanted) this.abort(entry, now);
    this.queue.putBack(entries.filter((entry) => !entry.value.unwanted));
  }

  abort(entry: Entry, now: number): void {
    this.reject(entry, failure("FAIRGATE_ABORTED", "The call was aborted by its signal."), 0, now);
  }

  /** The final answer to a request that never had its turn. */
  reject(entry: Entry, why: WireFailure, flags: number, now: number): void {
    if (flags & ReplyFlag.timedOut) {
      this.#stats.timedOut(now - entry.arrivedAt, now);
      this.#turns.count(now - entry.arrivedAt, undefined);
    }
    this.reply(entry, failureFrame(entry.value.frame.id, why), flags, now, now);
    this.forget(entry);
  }

  /** The final answer to a request that had its turn from `since`. */
  finish(entry: Entry, answer: Frame, since: number, now: number): void {
    const counts = !isUpkeep(entry.value.frame);
    this.reply(entry, answer, counts ? ReplyFlag.acquired : 0, since, now);
    if (counts) this.release(entry, since, now);
    else this.forget(entry);
  }

  /** Counts and forgets a request that had its turn from `since`. */
  release(entry: Entry, since: number, now: number): void {
    this.#stats.acquired(since - entry.arrivedAt, now);
    this.#stats.released(now - since, now);
    this.#turns.count(since - entry.arrivedAt, now - since);
    this.forget(entry);
  }

  reply(entry: Entry, given: Frame, flags: number, since: number, now: number): void {
    const unchecked = entry.value.inDoubt && given.type === Type.failed && !(given.flags & ReplyFlag.receipt);
    const answer = unchecked
      ? failureFrame(given.id, { ...(bodyOf(given) as WireFailure), outcome: "unknown" })
      : given;
    answer.flags |= flags;
    answer.wait = Math.min((since - entry.arrivedAt) * replyUnitsPerMs, maxReplyUnits);
    answer.run = Math.min((now - since) * replyUnitsPerMs, maxReplyUnits);
    writeHeader(answer.source, answer.start, answer.end - answer.start, answer);
    entry.value.client.answeredAt = now;
    entry.value.client.send(bytesOf(answer));
  }

  /** Forgets a request that is out of the queue. */
  forget(entry: Entry): void {
    const { client, frame } = entry.value;
    if (isLoopBound(frame)) {
      const own = this.#loopBound.get(client.pid);
      if (own?.delete(entry) && own.size === 0) this.#loopBound.delete(client.pid);
    }
    client.entries.delete(frame.id);
    this.#bytes -= frame.end - frame.start;
  }

  stats(inUse: boolean, now: number): Stats {
    return this.#stats.read(
      { limit: 1, inUse: Number(inUse), idle: Number(!inUse), waiting: this.queue.length },
      now,
    );
  }
}
