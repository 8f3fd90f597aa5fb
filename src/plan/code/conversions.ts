import {
  gapIn,
  isStated,
  mapMembers,
  numberOf,
  placesOf,
  scalar,
  settle,
  type Table,
  textOf,
  unknown,
  type Value,
} from "../model/value.js";

export function orElse(value: Value, fallback: Value): Value {
  return value.kind === "nothing" && isStated(fallback) ? fallback : value;
}

export function toNumber(value: Value): Value {
  const number = numberOf(value);
  if (number !== undefined) return scalar(number, value.from);
  if (textOf(value) === "") return { kind: "nothing", unset: "a number", from: value.from };
  return value.kind === "nothing" ? value : unknown(gapIn(value) ?? "it is not a number", value.from);
}

export function numeric(values: readonly Value[], formula: (...numbers: number[]) => number): Value {
  const numbers = values.flatMap((value) => numberOf(value) ?? []);
  if (numbers.length === values.length) return scalar(formula(...numbers), placesOf(...values));
  return unknown(values.map(gapIn).find(Boolean) ?? "it is computed", placesOf(...values));
}

/** Copies entries as `Object.assign` and `**` do. A source that is unknown may hold any key, and replace any count. */
export function spread(into: Table, source: Value): Table {
  if (source.kind === "unknown") {
    into.rest = () => source;
    for (const [key, held] of into.entries)
      into.entries.set(key, () => (numberOf(settle(held)) ? source : settle(held)));
  }
  if (source.kind !== "table") return into;
  for (const [key, value] of source.entries) into.entries.set(key, value);
  into.rest = source.rest ?? into.rest;
  return into;
}

export function copy(source: Value): Value {
  return source.kind === "table" ? { ...source, ...mapMembers(source, copy) } : source;
}

export function toBoolean(value: Value): Value {
  return value.kind === "scalar" ? scalar(/^(true|1|yes|on)$/i.test(String(value.value)), value.from) : value;
}
