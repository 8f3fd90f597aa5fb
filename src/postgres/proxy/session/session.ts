/**
 * One client's session state, apart from any backend.
 *
 * SQL only shows what may have changed. When the transaction is over, and before the client hears so, the server is asked what
 * is true. So SET LOCAL, rollbacks, savepoints and failed statements need no rules here.
 *
 * Invariants:
 *  U1. A client's message reaches a backend only when that backend has the client's settings.
 *  U2. A backend goes to another client only with no possible change unchecked and no pin held, or after it was wiped.
 *  U3. If the server cannot be asked, the client is pinned. It is never guessed to be clean.
 *  U4. What a client gave at login is what RESET goes back to, from the end of that transaction on.
 */
import { ServerError } from "../../wire/fields.js";
import { type Effects, lastingPins, Pin } from "../sql/effects.js";
import { identityNames, pinsSql, replaySql, type Row, visiblePins } from "./questions.js";
import { maxSettings, PossibleChanges } from "./possible-changes.js";
import { Values } from "./values.js";

/** A backend, as far as its settings go. */
export interface BackendSettings {
  /** Undefined where they are not known. */
  settings: Values | undefined;
  ask(sql: string): Promise<Row[]>;
}

export async function replay(backend: BackendSettings, settings: Values): Promise<void> {
  if (backend.settings?.key === settings.key) return;
  await backend.ask(replaySql(backend.settings, settings));
  backend.settings = settings;
}

export class Session {
  readonly initial: Values;
  settings: Values;
  pins = 0;
  possibleChanges: PossibleChanges | undefined;
  /** Why the last question to the server failed, while that pins the client (U3). */
  readFailure: string | undefined;
  /** What the statements of PREPARE may do. EXECUTE does not show that, so it is asked about before the pin goes. */
  #prepared: Effects | undefined;

  constructor(initial: Values) {
    this.initial = this.settings = initial;
  }

  /** Every reason to keep the backend. */
  get pinReasons(): number {
    return this.pins | (this.readFailure === undefined ? 0 : Pin.setting);
  }

  noteChanges(): PossibleChanges {
    return (this.possibleChanges ??= new PossibleChanges());
  }

  prepared(effects: Readonly<Effects>): void {
    this.#prepared = this.#prepared?.add(effects) ?? effects.copy();
    this.#prepared.deallocates.length = 0;
    const { sets, resets } = this.#prepared;
    if (effects.setsByParameter.size === 0 && sets.size + resets.size <= maxSettings) return;
    this.#prepared = undefined;
    this.noteChanges().pins |= Pin.setting;
  }

  /** DISCARD ALL has run. */
  discarded(): void {
    this.settings = this.initial;
    this.pins = (this.pins | (this.possibleChanges?.pins ?? 0)) & lastingPins;
    this.possibleChanges = this.readFailure = this.#prepared = undefined;
  }

  /** Asks the server which of the possible changes happened. With `tracksPins` off, as in session mode, only settings are read. */
  async settle(backend: BackendSettings, tracksPins: boolean): Promise<void> {
    const { possibleChanges } = this;
    try {
      if (possibleChanges?.unpins && this.#prepared) possibleChanges.add(this.#prepared);
      if (possibleChanges) await this.#probe(backend, possibleChanges, tracksPins);
      if (!(this.pins & Pin.prepare)) this.#prepared = undefined;
      this.possibleChanges = this.readFailure = undefined;
    } catch (error) {
      if (!(error instanceof ServerError) || error.isFatal) throw error;
      this.readFailure = error.message;
      return;
    }
    await replay(backend, this.settings);
  }

  async #probe(
    backend: BackendSettings,
    possibleChanges: PossibleChanges,
    tracksPins: boolean,
  ): Promise<void> {
    const before = backend.settings ?? this.settings;
    const nothingToLearn =
      possibleChanges.onlyResetsAll &&
      before.key === this.initial.key &&
      !identityNames.some((name) => before.map.has(name));
    const readsSettings = possibleChanges.concernsSettings && !nothingToLearn;
    // Before the last pin goes, all kinds are checked: a prepared statement may have taken a lock since.
    const mayUnpin = possibleChanges.unpins && (this.pins & visiblePins) !== 0;
    const checked = !tracksPins
      ? 0
      : mayUnpin
        ? visiblePins
        : possibleChanges.pins & visiblePins & ~this.pins;
    const questions = [...(readsSettings ? possibleChanges.questions(before) : []), ...pinsSql(checked)];
    const rows = questions.length > 0 ? await backend.ask(questions.join("; ")) : [];

    if (nothingToLearn) backend.settings = Values.none;
    else if (readsSettings) {
      backend.settings = possibleChanges.read(rows, before, this.initial);
      this.settings = new Values([...this.initial.map, ...backend.settings.map]);
    }
    this.pins = (this.pins & ~checked) | (possibleChanges.pins & ~visiblePins);
    for (const [kind, pin] of rows) if (kind === "pin") this.pins |= Number(pin);
  }
}
