import {
  concatenate,
  gapIn,
  get,
  itemsOf,
  type Lazy,
  list,
  placesOf,
  scalar,
  settle,
  table,
  textOf,
  unknown,
  type Value,
} from "../model/value.js";
import type { Language } from "./syntax.js";

/** Undefined where the files cannot tell. */
export function truthOf(value: Value, language: Language): boolean | undefined {
  if (value.kind === "unknown") return undefined;
  if (value.kind === "table" && language === "python")
    return value.entries.size > 0 || value.rest !== undefined;
  if (value.kind !== "scalar") return value.kind !== "nothing";
  return language === "ruby" || language === "elixir" ? value.value !== false : Boolean(value.value);
}

const arithmetic: Record<string, (a: number, b: number) => number | boolean> = {
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "/": (a, b) => a / b,
  "//": (a, b) => Math.floor(a / b),
  "<<": (a, b) => a << b,
  "<": (a, b) => a < b,
  ">": (a, b) => a > b,
  "<=": (a, b) => a <= b,
  ">=": (a, b) => a >= b,
};

/** Any binary operator that needs both of its sides. */
export function operate(operator: string, left: Value, right: Value, language: Language): Value {
  const from = placesOf(left, right);
  const gap = gapIn(left) ?? gapIn(right);
  const undecided = unknown(gap ?? "it is computed", from);
  const answer = (truth: boolean | undefined) => (truth === undefined ? undecided : scalar(truth));
  const isText = (value: Value) => value.kind === "scalar" && typeof value.value === "string";

  if (/^[=!]==?$/.test(operator)) {
    const same = equals(left, right, language);
    return answer(same === undefined ? undefined : same === operator.startsWith("="));
  }
  if (operator === "in") return answer(contains(right, left, language));
  if (operator === "+" && (isText(left) || isText(right))) return concatenate([left, right]);
  if (operator === "%" && isText(left)) return format(left, /%[sd]/, itemsOf(right));
  if (operator === "+" && left.kind === "list" && right.kind === "list")
    return list([...left.items, ...right.items]);
  if (operator === "|" && left.kind === "table" && right.kind === "table")
    return { ...table([...left.entries, ...right.entries], from), rest: right.rest ?? left.rest };
  // A variable that Go failed to convert is 0.
  const operand = (value: Value) =>
    value.kind === "nothing" && language === "go" && /^[<>]=?$/.test(operator) ? 0 : Number(textOf(value));
  const [a, b] = [operand(left), operand(right)];
  const result = Number.isNaN(a + b) ? undefined : arithmetic[operator]?.(a, b);
  return result === undefined ? undecided : scalar(result, from);
}

function equals(a: Value, b: Value, language: Language): boolean | undefined {
  if (a.kind === "unknown" || b.kind === "unknown") return undefined;
  if (a.kind === "nothing" || b.kind === "nothing") {
    // In Go, a variable that is not set reads as its zero value.
    const isZero = (value: Value) =>
      value.kind === "nothing" || (language === "go" && value.kind === "scalar" && !value.value);
    return isZero(a) && isZero(b);
  }
  if (a.kind !== "scalar" || b.kind !== "scalar") return a === b;
  if (gapIn(a) ?? gapIn(b)) return a.value === "" || b.value === "" ? false : undefined;
  return a.value === b.value;
}

export function contains(whole: Value, part: Value, language: Language): boolean | undefined {
  const text = textOf(part);
  if (whole.kind === "list") {
    const matches = itemsOf(whole).map((item) => equals(item, part, language));
    return matches.includes(true) || (matches.includes(undefined) ? undefined : false);
  }
  if (text === undefined) return undefined;
  if (whole.kind === "scalar")
    return String(whole.value).includes(text) || (gapIn(whole) ? undefined : false);
  const found = get(whole, text);
  return found.kind === "unknown" ? undefined : found.kind !== "nothing";
}

/** Fills a template's slots in order. */
export function format(template: Value, slot: RegExp, values: readonly Value[]): Value {
  const pieces = textOf(template)?.split(slot);
  if (!pieces) return template;
  const missing = unknown("it is computed");
  const parts = pieces.flatMap((piece, index) => [values[index - 1] ?? missing, scalar(piece)]);
  return concatenate(parts.slice(1), template.from);
}

/** What is true of a value that is one of two: only what they agree on. */
export function either(first: Lazy | undefined, second: Lazy | undefined, why: string): Lazy {
  if (first && first === second) return first;
  return () => {
    const [a, b] = [settle(first), settle(second)];
    if (a.kind === "scalar" && b.kind === "scalar" && a.value === b.value) return a;
    if (a.kind === "nothing" && b.kind === "nothing") return a;
    if (a.kind === "list" && b.kind === "list" && a.items.length === b.items.length) {
      const items = a.items.map((item, index) => either(item, b.items[index], why));
      return list(items, a.from);
    }
    if (a.kind === "table" && b.kind === "table") {
      const merged = { ...table([], a.from), rest: a.rest ?? b.rest };
      for (const key of [...a.entries.keys(), ...b.entries.keys()])
        merged.entries.set(key, () => settle(either(get(a, key), get(b, key), why)));
      return merged;
    }
    // A library's handle, made on one path and missing on the other, is still that handle.
    const handle = [a, b].find((value) => value.kind === "unknown" && value.call);
    if (handle && (a.kind === "nothing" || b.kind === "nothing")) return handle;
    return unknown(gapIn(a) ?? gapIn(b) ?? why, placesOf(a, b));
  };
}
