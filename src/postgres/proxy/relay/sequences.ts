/**
 * lastval() and currval() read the backend's memory of its last nextval, which cannot be moved or set.
 *
 * Invariants:
 *  V1. They give this client's latest value or an error. Before a client may advance or read a sequence on a backend
 *      that remembers anything else, that memory is discarded. Where it cannot be, the read is refused.
 */
import { errorResponse, query } from "../../wire/messages.js";
import { Reply, Request } from "../../wire/types.js";
import type { Effects } from "../sql/effects.js";
import type { Backend } from "./backend.js";
import { expect } from "./replies.js";

/** What a pool has learnt of its clients' habits. */
export class SequenceUsage {
  /** To discard would skip the values that a sequence has cached, so where there is one it waits for this. */
  everRead = false;
  /** While this is above 0, a backend waits a moment for a read after a write. A read earns more than a wait costs. */
  credit = 0;
}

const creditPerRead = 20;
const maxCredit = 200;
const nobodyKnown = -1;
const discard = query("DISCARD SEQUENCES");
const gone = errorResponse(
  "ERROR",
  "55000",
  "lastval() or currval() cannot be answered: the INSERT ran on another backend",
  {
    H: "Use INSERT … RETURNING, or put both statements in one transaction.",
  },
);

export class Sequences {
  /** What has happened since the lease last asked. */
  advanced = false;
  read = false;
  readonly #client: number;
  readonly #sequenceUsage: SequenceUsage;
  /** The backend on which the client last may have advanced a sequence. */
  #advancedOn: Backend | undefined;

  constructor(client: number, sequenceUsage: SequenceUsage) {
    this.#client = client;
    this.#sequenceUsage = sequenceUsage;
  }

  /** Call this on a backend at rest, before a statement is parsed or run. The discard goes ahead of it, and costs no round trip. */
  clear(backend: Backend, { advances, begins, readsSequence }: Readonly<Effects>): void {
    if (!(advances || begins || readsSequence) || !this.#isForeign(backend)) return;
    if (backend.catalogue?.hasCachedSequences && !this.#sequenceUsage.everRead) return;
    const onReply = (type: number): void => {
      if (type === Reply.error) backend.sequenceOwner = nobodyKnown;
    };
    backend.request(expect(Request.query, "none", { onReply }), discard);
    backend.sequenceOwner = 0;
  }

  /** Call this as a statement is run. Gives the error, if it must not be. */
  admit(backend: Backend, { advances, readsSequence }: Readonly<Effects>): Buffer | undefined {
    if (readsSequence) {
      this.read = this.#sequenceUsage.everRead = true;
      this.#sequenceUsage.credit = Math.min(this.#sequenceUsage.credit + creditPerRead, maxCredit);
      const isLost = !advances && this.#advancedOn !== undefined && backend.sequenceOwner !== this.#client;
      if (isLost || this.#isForeign(backend)) return gone;
    }
    if (advances) {
      backend.sequenceOwner = this.#isForeign(backend) ? nobodyKnown : this.#client;
      this.#advancedOn = backend;
      this.advanced = true;
    }
    return undefined;
  }

  /** The client has discarded its own values. */
  discarded(): void {
    this.#advancedOn = undefined;
  }

  #isForeign(backend: Backend): boolean {
    return (
      backend.sequenceOwner !== 0 && (backend.sequenceOwner !== this.#client || this.#advancedOn !== backend)
    );
  }
}
