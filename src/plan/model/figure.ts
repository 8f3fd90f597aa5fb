import { gapIn, isStated, numberOf, type Place, placesOf, type Unknown, type Value } from "./value.js";

export type Amount = number | "unknown" | "unbounded";

/** A number in the report, with the lines behind it. */
export interface Figure {
  readonly value: Amount;
  readonly from: readonly Place[];
  /** How it came about, or why it is unknown or unbounded. */
  readonly note?: string;
  /** Set where `value` is only the most that it may be. */
  readonly least?: Amount;
}

export function figure(value: Amount, from: readonly Place[] = [], note?: string): Figure {
  return { value, from, note };
}

export function reasonOf({ from, why }: Unknown): Figure {
  return figure("unknown", from, why);
}

/** A setting as a count. One that is there but cannot be read is unknown; only an absent one takes `fallback`. */
export function count(setting: Value, name: string, fallback?: Figure): Figure {
  if (fallback && !isStated(setting)) return fallback;
  const value = numberOf(setting);
  if (value !== undefined && value >= 0 && value < 2 ** 32) return figure(Math.floor(value), setting.from);
  const from = setting.from.length > 0 ? setting.from : fallback?.from;
  return figure("unknown", from, `${name}: ${gapIn(setting) ?? "it is not a count"}`);
}

/** As `count`, for a setting where 0 or less lifts the limit. */
export function ceiling(setting: Value, name: string, fallback?: Figure): Figure {
  const lifted = (numberOf(setting) ?? 1) <= 0;
  return lifted ? figure("unbounded", setting.from, `${name} sets no limit`) : count(setting, name, fallback);
}

export function times(a: Amount, b: Amount): Amount {
  if (a === 0 || b === 0) return 0;
  if (a === "unbounded" || b === "unbounded") return "unbounded";
  return a === "unknown" || b === "unknown" ? "unknown" : a * b;
}

export function plus(a: Amount, b: Amount): Amount {
  if (a === "unbounded" || b === "unbounded") return "unbounded";
  return a === "unknown" || b === "unknown" ? "unknown" : a + b;
}

/** `amount` under a cap. A cap that is known holds whatever the amount is. */
export function capped(amount: Amount, cap: Amount): Amount {
  if (typeof cap === "number") return typeof amount === "number" ? Math.min(amount, cap) : cap;
  return cap === "unbounded" ? amount : "unknown";
}

/** Orders amounts by how bad they may be. */
export function weight(amount: Amount): number {
  return amount === "unbounded" ? Number.MAX_VALUE : amount === "unknown" ? Number.MAX_SAFE_INTEGER : amount;
}

export function combine(operation: (a: Amount, b: Amount) => Amount, a: Figure, b: Figure): Figure {
  const value = operation(a.value, b.value);
  const causes = typeof value === "number" ? [a, b] : [a, b].filter((part) => part.value === value);
  const note = [...new Set(causes.flatMap((part) => part.note ?? []))].join("; ");
  return figure(value, placesOf(a, b), note || undefined);
}

/** Applies a formula to a figure that is a number. */
export function derive(base: Figure, formula: (value: number) => number, note = base.note): Figure {
  return typeof base.value === "number" ? figure(formula(base.value), base.from, note) : base;
}
