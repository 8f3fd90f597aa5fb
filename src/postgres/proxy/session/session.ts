/**
 * One client's session state, apart from any backend.
 *
 * SQL only raises a suspicion. When the transaction is over, and before the client hears so, the server is asked what
 * is true. So SET LOCAL, rollbacks, savepoints and failed statements need no rules here.
 *
 * Invariants:
 *  U1. A client's message reaches a backend only when that backend has the client's settings.
 *  U2. A backend goes to another client only with no suspicion open and no pin held, or after it was wiped.
 *  U3. If the server cannot be asked, the client is pinned. It is never guessed to be clean.
 *  U4. What a client gave at login is what RESET goes back to, from the end of that transaction on.
 */
import { ServerError } from "../../wire/fields.js";
import { type Effects, lastingPins, Pin } from "../sql/effects.js";
import { identityNames, pinsSql, replaySql, type Row, visiblePins } from "./questions.js";
import { maxSettings, Suspicion } from "./suspicion.js";
import { Values } from "./values.js";

/** A backend, as far as its settings go. */
export interface Seat {
  /** Undefined where they are not known. */
  settings: Values | undefined;
  ask(sql: string): Promise<Row[]>;
}

export async function replay(seat: Seat, settings: Values): Promise<void> {
  if (seat.settings?.key === settings.key) return;
  await seat.ask(replaySql(seat.settings, settings));
  seat.settings = settings;
}

export class Session {
  readonly initial: Values;
  settings: Values;
  pins = 0;
  suspicion: Suspicion | undefined;
  /** Why the last question to the server failed, while that pins the client (U3). */
  doubt: string | undefined;
  /** What the statements of PREPARE may do. EXECUTE does not show that, so it is asked about before the pin goes. */
  #prepared: Effects | undefined;

  constructor(initial: Values) {
    this.initial = this.settings = initial;
  }

  /** Every reason to keep the backend. */
  get reasons(): number {
    return this.pins | (this.doubt === undefined ? 0 : Pin.setting);
  }

  suspect(): Suspicion {
    return (this.suspicion ??= new Suspicion());
  }

  prepared(effects: Readonly<Effects>): void {
    this.#prepared = this.#prepared?.add(effects) ?? effects.copy();
    this.#prepared.deallocates.length = 0;
    const { sets, resets } = this.#prepared;
    if (effects.setsByParameter.size === 0 && sets.size + resets.size <= maxSettings) return;
    this.#prepared = undefined;
    this.suspect().pins |= Pin.setting;
  }

  /** DISCARD ALL has run. */
  discarded(): void {
    this.settings = this.initial;
    this.pins = (this.pins | (this.suspicion?.pins ?? 0)) & lastingPins;
    this.suspicion = this.doubt = this.#prepared = undefined;
  }

  /** Turns the suspicion into knowledge. With `tracksPins` off, as in session mode, only settings are read. */
  async settle(seat: Seat, tracksPins: boolean): Promise<void> {
    const { suspicion } = this;
    try {
      if (suspicion?.unpins && this.#prepared) suspicion.add(this.#prepared);
      if (suspicion) await this.#probe(seat, suspicion, tracksPins);
      if (!(this.pins & Pin.prepare)) this.#prepared = undefined;
      this.suspicion = this.doubt = undefined;
    } catch (error) {
      if (!(error instanceof ServerError) || error.isFatal) throw error;
      this.doubt = error.message;
      return;
    }
    await replay(seat, this.settings);
  }

  async #probe(seat: Seat, suspicion: Suspicion, tracksPins: boolean): Promise<void> {
    const before = seat.settings ?? this.settings;
    const nothingToLearn =
      suspicion.onlyResetsAll &&
      before.key === this.initial.key &&
      !identityNames.some((name) => before.map.has(name));
    const readsSettings = suspicion.concernsSettings && !nothingToLearn;
    // Before the last pin goes, all kinds are checked: a prepared statement may have taken a lock since.
    const mayUnpin = suspicion.unpins && (this.pins & visiblePins) !== 0;
    const checked = !tracksPins ? 0 : mayUnpin ? visiblePins : suspicion.pins & visiblePins & ~this.pins;
    const questions = [...(readsSettings ? suspicion.questions(before) : []), ...pinsSql(checked)];
    const rows = questions.length > 0 ? await seat.ask(questions.join("; ")) : [];

    if (nothingToLearn) seat.settings = Values.none;
    else if (readsSettings) {
      seat.settings = suspicion.read(rows, before, this.initial);
      this.settings = new Values([...this.initial.map, ...seat.settings.map]);
    }
    this.pins = (this.pins & ~checked) | (suspicion.pins & ~visiblePins);
    for (const [kind, pin] of rows) if (kind === "pin") this.pins |= Number(pin);
  }
}
