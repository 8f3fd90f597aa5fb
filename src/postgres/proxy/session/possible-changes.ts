import { type Effects, Pin } from "../sql/effects.js";
import { fromHex, identityNames, type Row, sourcesSql, valuesSql } from "./questions.js";
import { Values } from "./values.js";

/** A client with more settings than this keeps its backend. */
export const maxSettings = 1000;
/** These end with the transaction, or cannot be read back. */
const unreplayable = new Set([
  "transaction_isolation",
  "transaction_read_only",
  "transaction_deferrable",
  "seed",
]);

/** What a transaction may have changed, and how to read the settings among that from the server. */
export class PossibleChanges {
  pins = 0;
  unpins = false;
  listens = false;
  /** A function may have set what the client has no right to set, or to reset. */
  isHidden = false;
  /** Names alone will not do: a statement failed, so a name may be one that the client has no right to set. */
  hasUnsafeNames = false;
  readonly #sets = new Set<string>();
  readonly #resets = new Set<string>();

  add(effects: Readonly<Effects>): void {
    this.pins |= effects.pins;
    this.unpins ||= effects.unpins;
    this.listens ||= effects.listens;
    this.isHidden ||= effects.isHidden;
    for (const name of effects.sets) this.addSetting(name);
    for (const name of effects.resets) this.addSetting(name, this.#resets);
  }

  /** `name` is undefined if it cannot be known. */
  addSetting(name: string | undefined, to = this.#sets): void {
    // A custom name that is escaped, or in the client's encoding, may not be the name that the server took.
    const unclear = name === undefined || (name.includes(".") && !/^[\w$.]{1,200}$/.test(name));
    if (unclear || to.size >= maxSettings) this.pins |= Pin.setting;
    else to.add(/^[\w$.]{1,200}$/.test(name) ? name : "?");
    if (name === "session_authorization") to.add("role");
  }

  get concernsSettings(): boolean {
    return this.#sets.size + this.#resets.size > 0;
  }

  get resetsAnything(): boolean {
    return this.#resets.size > 0;
  }

  /** As a driver's pool does each time that it takes a connection back. */
  get onlyResetsAll(): boolean {
    return this.#sets.size === 0 && this.#resets.size === 1 && this.#resets.has("all");
  }

  /** The statements that read the settings of a backend that had `before`. */
  questions(before: Values): string[] {
    const names = this.#names(before);
    return this.#needsSources ? [valuesSql(names), sourcesSql(names)] : [valuesSql(names)];
  }

  /** The backend's settings, from the answers. A setting that was reset is left out, even where `initial` has it. */
  read(rows: readonly Row[], before: Values, initial: Values): Values {
    const settings = new Map(before.map);
    for (const [source, name, hex, rights] of rows) {
      if (source === "pin" || typeof name !== "string") continue;
      const value = typeof hex === "string" ? fromHex(hex) : undefined;
      // The rows with a source come last, and overrule the others.
      const isSet = source === "value" ? this.#isSet(name, value, initial) : source === "session";
      const isBeyondRights = this.isHidden && rights && value !== before.map.get(name);
      if (isSet && isBeyondRights && rights === "changed") this.pins |= Pin.setting;
      if (isSet && !isBeyondRights && value !== undefined && !unreplayable.has(name))
        settings.set(name, value);
      else settings.delete(name);
    }
    if (settings.size > maxSettings) this.pins |= Pin.setting;
    return new Values(settings);
  }

  /** Only a value is known here, and a setting that was reset looks like one that was set to nothing. */
  #isSet(name: string, value: string | undefined, initial: Values): boolean {
    const isIdentity = identityNames.includes(name);
    const wasReset = this.#resets.has(name) || (!isIdentity && this.#resets.has("all"));
    if (name === "role") return !(wasReset && value === "none");
    // The default may not be empty, so an empty value must be undone for the next client like any other.
    return value !== "" || !wasReset || (this.#sets.has(name) && !initial.map.has(name));
  }

  get #needsSources(): boolean {
    const needsSource = (name: string): boolean => !name.includes(".") && !identityNames.includes(name);
    const resetsMore = [...this.#resets].some((name) => !identityNames.includes(name));
    return this.hasUnsafeNames || resetsMore || [...this.#sets].some(needsSource);
  }

  #names(before: Values): string[] {
    return [...new Set([...this.#sets, ...this.#resets, ...(this.#needsSources ? before.map.keys() : [])])];
  }
}
