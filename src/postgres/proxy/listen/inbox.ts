/** The notifications that a client has not been sent yet. Clients share the bytes of each. */
import { now } from "../../../core/alarm.js";
import type { Link } from "../../wire/link.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import type { Notification } from "./connection.js";

interface Recipient {
  readonly link: Link;
  readonly canBeNotified: boolean;
  refuse(error: ProtocolError): void;
}

/** To make the hub wait for one client would stall all the others, so a client this far behind is ended. */
const maxBytes = 64 * 2 ** 20;
const bytesPerEntry = 200;

/**
 * Clients are written to in rounds. A round to a thousand takes milliseconds, and is followed by a pause in step with
 * that, so that each write carries more, and statements get their share of the thread. A quiet hub has no pause.
 */
const due = new Set<Inbox>();
const pausePerWork = 2;
const maxPauseMs = 20;
let nextRoundAt = 0;

function scheduleRound(): void {
  const waitMs = nextRoundAt - now();
  if (waitMs < 1) setImmediate(deliverRound);
  else setTimeout(deliverRound, waitMs);
}

function deliverRound(): void {
  const start = now();
  for (const inbox of due) inbox.deliverIfPossible();
  due.clear();
  nextRoundAt = now() + Math.min(pausePerWork * (now() - start), maxPauseMs);
}

export class Inbox {
  readonly #client: Recipient;
  #waiting: Notification[] = [];
  #bytes = 0;
  /** How many of those had come when the client heard that a transaction was open, and at the marker. */
  #beforeTransaction = Infinity;
  #beforeMarker = Infinity;
  /**
   * What the client's own backend has reported on new channels. It also reports the old ones, whose duplicates come from
   * the hub, and the count of those tells where each of these belongs.
   */
  #early: { notification: Notification; duplicatesBefore: number }[] = [];
  #duplicates = 0;

  constructor(client: Recipient) {
    this.#client = client;
  }

  add(notification: Notification): void {
    this.#waiting.push(notification);
    if (due.size === 0) scheduleRound();
    due.add(this);
    this.#count(notification);
  }

  addEarly(notification: Notification): void {
    this.#early.push({ notification, duplicatesBefore: this.#duplicates });
    this.#count(notification);
  }

  countDuplicate(): void {
    this.#duplicates++;
  }

  markTransaction(): void {
    this.#beforeTransaction = Math.min(this.#beforeTransaction, this.#waiting.length);
  }

  markMarker(): void {
    this.#beforeMarker = this.#waiting.length;
  }

  /**
   * Call this when the client's channels have changed. As on the server, an UNLISTEN drops what came during its
   * transaction. `pid` is that of the backend that ran it.
   */
  merge(channels: ReadonlySet<string>, pid: number): void {
    const counts = ({ channel, pid: sender }: Notification, index: number): boolean =>
      channels.has(channel) || (index < this.#beforeTransaction && sender !== pid);
    const later = this.#waiting.splice(this.#beforeMarker);
    const earlier = this.#waiting.filter(counts);
    // Both lists end at the marker, so they are matched from the end.
    const reversed: Notification[] = [];
    let duplicates = this.#duplicates;
    for (const { notification, duplicatesBefore } of this.#early.reverse()) {
      for (let next; duplicates > duplicatesBefore && (next = earlier.pop());) {
        reversed.push(next);
        if (channels.has(next.channel)) duplicates--;
      }
      reversed.push(notification);
    }
    this.#waiting = [...earlier, ...reversed.reverse(), ...later];
    this.#early = [];
    this.#beforeMarker = Infinity;
  }

  deliverIfPossible(): void {
    if (this.#client.canBeNotified && !this.#client.link.congested) this.deliver();
  }

  deliver(): void {
    const { link } = this.#client;
    for (const { bytes } of this.#waiting) link.send(bytes);
    for (const { notification } of this.#early) link.send(notification.bytes);
    this.close();
  }

  close(): void {
    this.#waiting.length = this.#early.length = this.#bytes = 0;
    this.#beforeTransaction = Infinity;
  }

  #count({ bytes }: Notification): void {
    this.#bytes += bytes.length + bytesPerEntry;
    if (this.#bytes <= maxBytes) return;
    const text = `over ${maxBytes / 2 ** 20} MiB of notifications wait for this client, which is not reading or is in a transaction`;
    this.#client.refuse(new ProtocolError(text, "54000"));
  }
}
