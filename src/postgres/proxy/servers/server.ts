/**
 * One host and port, and whether it can be reached. All the pools that list it share this.
 *
 * A probe asks for TLS and goes no further, so it needs no password and takes none of the server's connections.
 *
 * Invariants:
 *  M1. A server that is in a list, or that anybody or /ready waits for, is probed whenever it has been quiet for a while.
 *  M2. It is dead when no probe and no backend has had a byte for `server_dead_timeout`. Every connection to it is then
 *      cut, and none is tried until a probe is answered.
 *  M3. A backend at an address that the host's name no longer has serves no new client.
 */
import dns from "node:dns";
import { isIP } from "node:net";
import { now } from "../../../core/alarm.js";
import { codeOf, messageOf } from "../../../core/errors.js";
import { duration } from "../../../core/text.js";
import type { Log } from "../../../daemon/log.js";
import { type Host, hostLabel } from "../../hosts.js";
import { defaultDeadPeerTimeoutMs } from "../../liveness.js";
import { type Address, isSocketFolder, probe } from "../../wire/dial.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import type { Settings } from "../config/settings.js";

/** No server could be reached, or none suits. This may pass. */
export class Unavailable extends ProtocolError {
  /** When the trouble began. */
  readonly since: number;

  constructor(message: string, since = now()) {
    super(message, "08006");
    this.since = since;
  }
}

/** A backend, as its server sees it. */
interface Member {
  readonly address: Address;
  readonly state: string;
  readonly owed: boolean;
  readonly heardAt: number;
  readonly silentMs: number;
  closeNeeded: string | undefined;
  cut(reason: string): void;
}

/** A longer step of the clock means that this process was not listening, and is not held against the server. */
export const maxStepMs = 500;
/** With `server_dead_timeout = 0`, probes keep the pace of the default. */
export const timeoutOf = (settings: Settings): number =>
  settings.server_dead_timeout * 1000 || defaultDeadPeerTimeoutMs;

/** One address of each family is most likely one machine. */
function hasChoice(addresses: readonly string[]): boolean {
  return new Set(addresses).size > new Set(addresses.map(isIP)).size;
}

export class Server implements Host {
  readonly host: string;
  readonly port: number;
  readonly label: string;
  readonly backends = new Set<Member>();
  /** The logins under way. */
  readonly dials = new Set<AbortController>();
  /** Why the last attempt to reach it failed, unless one has succeeded since. */
  outage: Unavailable | undefined;
  isDead = false;
  /** Some line of the config names it. */
  isListed = false;
  /** Some line names it among other hosts. */
  hasAlternative = false;
  /** An idle backend that was last heard before this is pinged before it serves again. */
  suspectSince = 0;
  heardAt = 0;
  /** What its name stood for when it was last looked up. */
  lookup: { readonly at: number; readonly addresses: readonly string[] } | undefined;
  readonly #log: Log;
  #probedAt = 0;
  /** For how long probes have gone unanswered, or undefined if none is waiting. */
  #unansweredMs: number | undefined;
  #sweptAt = now();
  #resolvedAt = -Infinity;

  constructor({ host, port }: Host, log: Log) {
    this.host = host;
    this.port = port;
    this.label = hostLabel(this);
    this.#log = log;
  }

  /** It has answered, and nothing has failed since. */
  get isUp(): boolean {
    return this.heardAt > 0 && !this.outage;
  }

  /** It may be dead, though that is not yet known. */
  get isLate(): boolean {
    return (this.#unansweredMs ?? 0) > maxStepMs;
  }

  /** A new connection has had an answer. */
  noteAnswer(): void {
    if (this.outage) this.#log(`the server ${this.label} answers again`);
    this.heardAt = now();
    this.outage = this.#unansweredMs = undefined;
    this.isDead = false;
  }

  /** A new connection has failed. The open ones may still work. */
  noteFailure(error: unknown): Unavailable {
    const text = `cannot connect to ${this.label}: ${messageOf(error) || codeOf(error)}`;
    // These say nothing of the server: this process has no descriptor left, or only the resolver fails.
    const unrelated = this.backends.size > 0 ? /^E([MN]FILE|NOTFOUND|AI_AGAIN)$/ : /^E[MN]FILE$/;
    if (unrelated.test(codeOf(error))) return new Unavailable(text);
    if (!this.outage) {
      this.#log(text);
      this.suspectSince = now();
    }
    return (this.outage = new Unavailable(text, this.outage?.since));
  }

  /** M2. A name may have moved, so with `ip` the connections to its other addresses stay. */
  declareDead(reason: string, ip?: string): void {
    const lost = [...this.backends].filter(({ address }) => ip === undefined || address.ip === ip);
    if (lost.length === this.backends.size) {
      this.#log(`the server ${this.label} is taken for dead: ${reason}`);
      this.outage = new Unavailable(
        `cannot connect to ${this.label}: ${reason}`,
        this.heardAt || this.#probedAt,
      );
      this.isDead = true;
      for (const dial of this.dials) dial.abort(this.outage);
    }
    for (const backend of lost) backend.cut(reason);
  }

  sweep(time: number, settings: Settings): void {
    const timeoutMs = timeoutOf(settings);
    const stepMs = Math.min(time - this.#sweptAt, maxStepMs);
    this.#sweptAt = time;
    // /ready must know before any client asks.
    let isAwaited = this.dials.size > 0 || this.hasAlternative || settings.metrics_port !== 0;
    let stalledMs = 0;
    for (const backend of this.backends) {
      isAwaited ||= backend.state !== "idle";
      if (backend.heardAt > this.heardAt) [this.heardAt, this.#unansweredMs] = [backend.heardAt, undefined];
      if (backend.owed) stalledMs = Math.max(stalledMs, backend.silentMs);
    }
    const isStalled = Math.min(stalledMs, time - this.heardAt) > timeoutMs / 10;
    // A balancer that is full leaves a probe waiting. The answer to a ping then shows that the server is there.
    if ((isStalled && this.suspectSince < time - stalledMs) || (this.isLate && !this.isDead))
      this.suspectSince = time;
    if (this.#unansweredMs !== undefined && !this.isDead && settings.server_dead_timeout > 0) {
      this.#unansweredMs += stepMs;
      if (this.#unansweredMs >= timeoutMs * 0.8) this.declareDead(`no answer in ${duration(timeoutMs)}`);
    }
    const isQuiet = this.heardAt === 0 || time - this.heardAt > timeoutMs / 5;
    const isSuspect = this.suspectSince > this.#probedAt;
    const isDue = this.outage !== undefined || isSuspect || (isQuiet && isAwaited);
    // A server that is only overloaded must not be kept so.
    const pauseMs = this.#unansweredMs === undefined ? Math.min(timeoutMs / 5, 500) : 1000;
    if (isDue && (this.#probedAt === 0 || time - this.#probedAt >= pauseMs))
      this.#probe(time, timeoutMs, settings.server_tls_negotiation === "direct");
    const ttlMs = settings.dns_max_ttl * 1000 || 1000;
    const isInTrouble = this.isLate || this.suspectSince > this.#resolvedAt;
    if (time - this.#resolvedAt > (isInTrouble ? Math.min(ttlMs, 1000) : ttlMs)) this.#resolve();
  }

  /** Probes overlap, since one that was lost on the way would hide a server that is back. */
  #probe(time: number, limitMs: number, direct: boolean): void {
    this.#probedAt = time;
    this.#unansweredMs ??= 0;
    const byName: Address = { host: this.host, port: this.port, security: { mode: "prefer", direct } };
    // Open connections must not pay for a resolver that hangs.
    probe([...this.backends].at(-1)?.address ?? byName, limitMs).then(
      () => {
        this.noteAnswer();
      },
      (error: unknown) => {
        if (codeOf(error) === "ETIMEDOUT" || this.heardAt > time) return;
        this.#unansweredMs = undefined;
        this.noteFailure(error);
      },
    );
  }

  /** M3. While a name cannot be looked up, its backends stay. */
  #resolve(): void {
    if (this.backends.size === 0 || isSocketFolder(this.host) || isIP(this.host)) return;
    const backends = [...this.backends];
    this.#resolvedAt = Infinity;
    dns.lookup(this.host, { all: true }, (error, found) => {
      this.#resolvedAt = now();
      if (error) return;
      const addresses = found.map(({ address }) => address);
      if (!hasChoice(this.lookup?.addresses ?? []) && hasChoice(addresses)) {
        this.#log(
          `warning: ${this.label} has several addresses, and backends go to the first that answers. ` +
            "To spread them, list the addresses in host=",
        );
      }
      this.lookup = { at: this.#resolvedAt, addresses };
      for (const backend of backends) {
        if (addresses.includes(backend.address.ip ?? "")) continue;
        backend.closeNeeded ??= `the address of ${this.label} has changed`;
      }
    });
  }
}
