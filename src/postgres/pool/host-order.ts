/** What a pool remembers of its hosts, and so the order in which it tries them. It does no I/O. */
import { now } from "../../core/alarm.js";
import { type Host, mismatch, passesOf, type Role, type Target } from "../hosts.js";
import type { Destination } from "./destination.js";
import { type Candidate, labelOf, wantsWritable } from "./host-search.js";
import type { Settings } from "./settings.js";

/** A list that does not say what it wants is most likely a primary and its standbys, for a program that writes. */
function passesFor({ hosts, target }: Destination): readonly Target[] {
  if (hosts) return target ? passesOf(target) : ["read-write", "any"];
  return passesOf(target ?? "any").slice(-1);
}

/** How long a pool that was writing waits for a promotion, if it may also use a standby. */
const promotionMs = 10_000;

export class HostOrder {
  /** How long the last login took. Until one has succeeded, a slow server cannot be told from a silent one. */
  lastLoginMs = Infinity;
  readonly #loginMs: number;
  readonly #silentMs: number;
  /** Hosts that have stopped answering, and since when. They go last. */
  readonly #silent = new Map<string, number>();
  /** A search for a writable host starts at the one in use, so an old primary that comes back gets no writes. */
  #inUse = "";
  #passes: readonly Target[] = ["any"];
  /** Until when a pool that was writing waits for a promotion, and does not settle for a standby. */
  #holdsOutUntil: number | "when it is needed" = 0;

  constructor({ loginTimeoutMs, deadPeerTimeoutMs }: Settings) {
    this.#loginMs = loginTimeoutMs;
    this.#silentMs = Math.max(deadPeerTimeoutMs || Infinity, 2000);
  }

  candidates(destination: Destination): Candidate[] {
    const passes = (this.#passes = passesFor(destination));
    if (this.#holdsOutUntil === "when it is needed") this.#holdsOutUntil = now() + promotionMs;
    const all = passes
      .slice(0, now() < this.#holdsOutUntil ? 1 : undefined)
      .flatMap((target) => this.#pass(destination, target));
    const isSilent = ({ host }: Candidate): number => Number(this.#silent.has(labelOf(host)));
    return all.sort((a, b) => isSilent(a) - isSilent(b));
  }

  /** The hosts that would be used in place of those in use, if they were back. */
  missed(destination: Destination, inUse: readonly { host: Host | undefined; role: Role | undefined }[]) {
    const [target = "any"] = passesFor(destination);
    const secondBest = inUse.some(({ role }) => !this.isFirstChoice(role));
    return this.#pass(destination, target).filter(({ host }) => {
      if (inUse.some((each) => labelOf(each.host) === labelOf(host))) return false;
      return secondBest || (!wantsWritable(target) && this.#silent.has(labelOf(host)));
    });
  }

  isFirstChoice(role: Role | undefined): boolean {
    const [target = "any"] = this.#passes;
    return target === "any" || (role !== undefined && mismatch(target, role) === undefined);
  }

  chose(host: Host | undefined, role: Role | undefined): void {
    this.#inUse = labelOf(host);
    this.heardFrom(host, true);
    const [target = "any"] = this.#passes;
    this.#holdsOutUntil = wantsWritable(target) && this.isFirstChoice(role) ? "when it is needed" : 0;
  }

  heardFrom(host: Host | undefined, heard: boolean): void {
    const label = labelOf(host);
    if (heard) this.#silent.delete(label);
    else if (!this.#silent.has(label)) this.#silent.set(label, now());
  }

  #pass({ hosts }: Destination, target: Target): Candidate[] {
    const isInUse = (host: Host | undefined): number => Number(labelOf(host) === this.#inUse);
    const listed = hosts ?? [undefined];
    const ordered = wantsWritable(target) ? listed.toSorted((a, b) => isInUse(b) - isInUse(a)) : listed;
    return ordered.map((host) => ({
      host,
      target,
      loginMs: this.#loginMs,
      firstByteMs: this.#firstByteMs(host),
    }));
  }

  /** A silent address may move to another server at any moment, which a socket that already waits would not reach. */
  #firstByteMs(host: Host | undefined): number {
    const since = this.#silent.get(labelOf(host));
    const limitMs =
      since === undefined ? Math.max(this.#silentMs, this.lastLoginMs * 2) : 700 + (now() - since) / 10;
    return Math.min(limitMs, this.#loginMs);
  }
}
