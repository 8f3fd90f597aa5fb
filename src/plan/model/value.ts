/**
 * What a project's files say, whatever their language. Every value remembers the lines that it came from, and
 * what cannot be read is a value too, so that it reaches the totals as "unknown" with its reason.
 */
export type Value = Scalar | Nothing | Unknown | Table | List | Routine;

/** `file:line`. */
export type Place = string;

interface Traced {
  readonly from: readonly Place[];
}

export interface Scalar extends Traced {
  readonly kind: "scalar";
  readonly value: string | number | boolean;
  /** Why the text has a `hole`. A URL whose password is a secret still tells its host. */
  readonly gap?: string;
}

export interface Nothing extends Traced {
  readonly kind: "nothing";
  /** The environment variable that no file sets. Production may set it, so this is not a plain null. */
  readonly unset?: string;
}

export interface Unknown extends Traced {
  readonly kind: "unknown";
  readonly why: string;
  /** Known to be text, such as a URL, and so not a table of options. */
  readonly isText?: boolean;
  /** Its dotted path, if it belongs to a library: `pg.Pool`, `sql.Open().Ping`. */
  readonly name?: string;
  /** The call that gave it, and the fields that were set on it since. */
  readonly call?: Call;
  readonly entries?: Map<string, Lazy>;
}

export interface Table extends Traced {
  readonly kind: "table";
  readonly entries: Map<string, Lazy>;
  /** Answers for the keys that are not listed. */
  rest?: (key: string) => Value;
}

export interface List extends Traced {
  readonly kind: "list";
  readonly items: readonly Lazy[];
}

export interface Routine extends Traced {
  readonly kind: "routine";
  readonly invoke: (args: readonly Lazy[], named?: Table, self?: Value) => Value;
  readonly getter?: boolean;
  /** It gives the same result each time. */
  readonly cached?: boolean;
  /** A class's members. */
  readonly entries?: Map<string, Lazy>;
}

/** A value from another file, which is read only if a figure depends on it. */
export type Lazy = Value | (() => Value);

/** A call into a library. */
export interface Call {
  readonly name: string;
  readonly args: readonly Lazy[];
  readonly named: Table;
  readonly receiver: Value | undefined;
  readonly place: Place;
  /** Set under a condition that could not be decided. Calls in different arms of one fork exclude each other. */
  readonly branch: Branch | undefined;
  /** Where a factory was asked for another of what this call makes. */
  copy?: Place;
  /** How often it may run: once, at a file's top level; in a function; or for each item or request. */
  readonly runs: "once" | "called" | "often";
}

export interface Branch {
  readonly fork: Place;
  readonly arm: number;
}

/** Stands in a text for a part that is unknown. */
export const hole = "\uE000";

export const nothing: Nothing = { kind: "nothing", from: [] };

export function scalar(value: Scalar["value"], from: readonly Place[] = []): Scalar {
  return { kind: "scalar", value, from };
}

export function unknown(why: string, from: readonly Place[] = []): Unknown {
  return { kind: "unknown", why, from };
}

/** What a call sets under a condition that could not be decided. */
export function doubted({ branch, place }: Call): Unknown {
  return unknown(`it depends on the condition at ${branch?.fork ?? place}`, [place]);
}

export function table(entries: Iterable<readonly [string, Lazy]> = [], from: readonly Place[] = []): Table {
  return { kind: "table", entries: new Map(entries), from };
}

export function list(items: readonly Lazy[], from: readonly Place[] = []): List {
  return { kind: "list", items, from };
}

export function settle(value: Lazy | undefined): Value {
  return typeof value === "function" ? value() : (value ?? nothing);
}

export function fileOf(place: Place): string {
  return place.replace(/:\d+$/, "");
}

/** The places behind several values, each once. A handful is all that a reader can use. */
export function placesOf(...values: readonly Traced[]): Place[] {
  return [...new Set(values.flatMap((value) => value.from))].slice(0, 6);
}

export function traced<T extends Traced>(value: T, from: readonly Place[]): T {
  return { ...value, from: placesOf(value, { from }) };
}

/** The value at a path of keys. Anything inside an unknown is unknown. */
export function get(start: Lazy | undefined, ...keys: string[]): Value {
  let value = settle(start);
  for (const key of keys) {
    const own = "entries" in value ? value.entries?.get(key) : undefined;
    if (own) value = settle(own);
    else if (value.kind === "table") value = value.rest?.(key) ?? nothing;
    else if (value.kind === "list") value = settle(value.items[Number(key)]);
    else if (value.kind !== "unknown") value = nothing;
  }
  return value;
}

/** True for a setting that is there, whether or not it can be read. */
export function isStated(value: Value): boolean {
  return value.kind !== "nothing" || value.unset !== undefined;
}

export function firstStated(...values: Value[]): Value {
  return values.find(isStated) ?? nothing;
}

/** The first of these dotted paths that is stated. */
export function option(start: Lazy | undefined, ...paths: string[]): Value {
  return firstStated(...paths.map((path) => get(start, ...path.split("."))));
}

export function textOf(value: Lazy | undefined): string | undefined {
  const settled = settle(value);
  return settled.kind === "scalar" ? String(settled.value) : undefined;
}

export function textAt(value: Lazy | undefined, ...keys: string[]): string | undefined {
  return textOf(get(value, ...keys));
}

export function numberOf(value: Value): number | undefined {
  const text = textOf(value)?.trim() ?? "";
  return /^[-+]?\d+(\.\d+)?$/.test(text) ? Number(text) : undefined;
}

/** A list's items. A lone value is a list of one, as many formats allow. */
export function itemsOf(value: Value): Value[] {
  return value.kind === "list" ? value.items.map(settle) : value.kind === "nothing" ? [] : [value];
}

export function entriesOf(value: Value): [string, Value][] {
  return value.kind === "table" ? [...value.entries].map(([key, entry]) => [key, settle(entry)]) : [];
}

/** A list or a table with each of its members changed. */
export function mapMembers(value: Value, change: (member: Value) => Value): Value {
  if (value.kind === "list") return list(itemsOf(value).map(change), value.from);
  const entries = entriesOf(value).map(([key, entry]) => [key, change(entry)] as const);
  return value.kind === "table" ? table(entries, value.from) : value;
}

/** Why a value, or a part of its text, is not known. */
export function gapIn(value: Value): string | undefined {
  if (value.kind === "unknown") return value.why;
  if (value.kind === "nothing") return value.unset && `${value.unset} is set in no file`;
  return value.kind === "scalar" && String(value.value).includes(hole) ? value.gap : undefined;
}

/** Text that doubles itself line after line must not fill the memory. */
const maxTextLength = 1 << 20;

/** The parts as one text, with a hole for each that is unknown. */
export function concatenate(parts: readonly Value[], from: readonly Place[] = []): Value {
  const places = placesOf(...parts, { from });
  const value = parts.map((part) => textOf(part) ?? hole).join("");
  if (value.length > maxTextLength) return unknown("the text is too long", places);
  if (!value.includes(hole)) return scalar(value, places);
  const gap = parts.map(gapIn).find(Boolean) ?? "it is not text";
  return value === hole
    ? { ...unknown(gap, places), isText: true }
    : { kind: "scalar", value, gap, from: places };
}

/** `over` laid on `base`: tables merge key by key, and anything else is replaced. */
export function overlay(base: Value, over: Value): Value {
  if (over.kind === "nothing" && !isStated(over)) return base;
  if (base.kind !== "table" || over.kind !== "table") return over;
  const merged = { ...table(base.entries, base.from), rest: over.rest ?? base.rest };
  for (const [key, value] of entriesOf(over))
    merged.entries.set(key, overlay(settle(base.entries.get(key)), value));
  return merged;
}
