import { timeoutNames } from "../../core/options.js";
import { printable } from "../../core/text.js";
import type { WireParams, WireValue } from "../transport/messages.js";
import { type SqliteValue, toBinding } from "../transport/values.js";

/** Arguments for better-sqlite3, which takes `?` from an array and all else, `?1` too, from an object. */
export type Binding = [SqliteValue[]] | [SqliteValue[], Record<string, SqliteValue>];
export type Binder = (params: WireParams) => Binding;

const numbered = /^[?$]\d+$/;

/**
 * Matches a caller's parameters to those of a statement that SQLite has accepted.
 * `$2` is the second value wherever it stands, as on PostgreSQL.
 */
export function binderFor(parameters: readonly string[]): Binder {
  const names = parameters.filter((name) => name !== "?" && !numbered.test(name));
  const dollars = parameters.filter((name) => name.startsWith("$") && numbered.test(name));
  if ([names, dollars].some((style) => style.length > 0 && style.length < parameters.length)) {
    throw new TypeError(
      "The statement mixes styles of parameter. Use only ? and ?1, only $1, or only names.",
    );
  }
  if (names.length > 0) return byName([...new Set(names)]);
  return byPosition(parameters);
}

function byPosition(parameters: readonly string[]): Binder {
  // SQLite gives `?` the slot after the highest so far, and `?N` names slot N unless it has a name.
  const slots: (string | undefined)[] = [];
  const dollars = new Set<string>();
  let count = 0;
  for (const parameter of parameters) {
    const position = parameter === "?" ? count + 1 : Number(parameter.slice(1));
    if (position === 0) throw new TypeError("Parameters are numbered from $1.");
    if (parameter.startsWith("$")) dollars.add(parameter.slice(1));
    else slots[position - 1] ??= parameter === "?" ? undefined : parameter.slice(1);
    count = Math.max(count, position);
  }
  const keys = [...dollars, ...slots.filter((key) => key !== undefined)];
  return (params) => {
    if (!Array.isArray(params) && timeoutNames.some((name) => Object.hasOwn(params, name))) {
      throw new TypeError("Options come after the parameters, as in run(sql, [], options).");
    }
    const given = Array.isArray(params) ? params : count === 0 ? [] : undefined;
    if (given?.length !== count) {
      const got = given ? String(given.length) : "an object";
      throw new TypeError(`The statement takes an array of ${String(count)} parameter(s), but got ${got}.`);
    }
    const values = given.map(toBinding);
    if (keys.length === 0) return [values];
    return [
      dollars.size > 0 ? [] : values.filter((_, index) => slots[index] === undefined),
      Object.fromEntries(keys.map((key) => [key, values[Number(key) - 1] ?? null])),
    ];
  };
}

function byName(names: readonly string[]): Binder {
  const valueOf = (params: WireParams, name: string): WireValue => {
    const key = [name.slice(1), name].find((spelling) => Object.hasOwn(params, spelling));
    if (key !== undefined && !Array.isArray(params)) return params[key] ?? null;
    throw new TypeError(`No value for ${printable(name, 40)}. Named parameters go in an object.`);
  };
  // better-sqlite3 knows `:a` and `@a` both as `a`, and would give them one value.
  const namesCollide = new Set(names.map((name) => name.slice(1))).size < names.length;
  return (params) => {
    if (namesCollide && names.some((name) => Object.hasOwn(params, name))) {
      throw new TypeError("Two parameters differ only in their prefix, as :a and @a do. Rename one.");
    }
    return [[], Object.fromEntries(names.map((name) => [name.slice(1), toBinding(valueOf(params, name))]))];
  };
}
