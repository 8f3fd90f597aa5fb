/** What a piece of SQL may do to its session. These are only possibilities: the server is asked what came of them. */

/** Reasons for which a client keeps its backend, as bits. */
export const Pin = {
  advisoryLock: 1,
  listen: 2,
  temporary: 4,
  cursor: 8,
  prepare: 16,
  /** A setting whose name or value could not be read, or that the client has no right to set again. */
  setting: 32,
  load: 64,
  /** A call of a function that the operator has named. */
  function: 128,
} as const;

/** DISCARD ALL does not undo these, so the backend closes after its client. */
export const lastingPins = Pin.load | Pin.function;

const pinNames = [
  "advisory lock",
  "LISTEN",
  "temporary object",
  "held cursor",
  "PREPARE",
  "setting",
  "LOAD",
  "function",
];

export function describePins(pins: number): string {
  return pinNames.filter((_, bit) => pins & (1 << bit)).join(", ");
}

const flags = [
  "advances",
  "begins",
  "readsSequence",
  "defines",
  "keepsBackend",
  "waitsForLock",
  "unpins",
  "listens",
  "isHidden",
  "runsAnySql",
  "isUnknown",
  "blocksPipeline",
] as const;

export class Effects {
  /** It may call nextval. */
  advances = false;
  /** It starts a transaction, in which anything may follow. */
  begins = false;
  /** It calls lastval or currval. */
  readsSequence = false;
  /** It may change the schema. */
  defines = false;
  /** It is meant to pin its client, or may wait for an advisory lock. A plain CREATE only might pin. */
  keepsBackend = false;
  waitsForLock = false;
  /** Some of these effects are those of a function, which may have rights that the client lacks. */
  isHidden = false;
  /** It is a function that runs the SQL that it is given. */
  runsAnySql = false;
  /** What it does is not known, so it suspects all that the server can be asked about. */
  isUnknown = false;

  /** Settings that it may change, by name in lower case. */
  readonly sets = new Set<string>();
  /** The numbers of the parameters that name more of them. In a function's effects, of its arguments. */
  readonly setsByParameter = new Set<number>();
  /** Those that it may reset. "all" stands for RESET ALL. */
  readonly resets = new Set<string>();
  pins = 0;
  unpins = false;
  /** It has a LISTEN or an UNLISTEN. */
  listens = false;
  /** The names after DEALLOCATE, in order. */
  readonly deallocates: string[] = [];
  /** Its answer decides what the next message means: COPY, DEALLOCATE and DISCARD. */
  blocksPipeline = false;

  get leavesState(): boolean {
    return this.sets.size + this.setsByParameter.size + this.resets.size + this.pins > 0;
  }

  get touchesSession(): boolean {
    return this.leavesState || this.unpins || this.listens || this.blocksPipeline;
  }

  /** Grows with each effect that is added. */
  get count(): number {
    const names = this.sets.size + this.setsByParameter.size + this.resets.size;
    return names + this.pins + flags.filter((flag) => this[flag]).length;
  }

  /** Parameters are those of one statement or function, so the caller deals with `setsByParameter`. */
  add(other: Readonly<Effects>): this {
    for (const flag of flags) this[flag] ||= other[flag];
    for (const name of other.sets) this.sets.add(name);
    for (const name of other.resets) this.resets.add(name);
    for (const name of other.deallocates) this.deallocates.push(name);
    this.pins |= other.pins;
    return this;
  }

  /** Adds a pin that the SQL is meant to take. */
  keep(pin: number): void {
    this.pins |= pin;
    this.keepsBackend = true;
  }

  copy(): Effects {
    const copy = new Effects().add(this);
    for (const number of this.setsByParameter) copy.setsByParameter.add(number);
    return copy;
  }
}
