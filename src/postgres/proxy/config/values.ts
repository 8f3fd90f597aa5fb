/** The kinds of value in pgbouncer.ini. Each gives undefined for text that it does not take. */
import { printable } from "../../../core/text.js";
import { ConfigError, type Place } from "./source.js";

export interface Kind<T> {
  readonly expected: string;
  read(text: string): T | undefined;
}

export const text: Kind<string> = { expected: "text", read: (value) => value };

export const list: Kind<readonly string[]> = {
  expected: "a list",
  read: (value) => value.split(/[\s,]+/).filter((item) => item !== ""),
};

/** As C reads it: a leading 0 means octal, which is how a socket's mode is written. */
export function integer(min = 0, max = 2 ** 31 - 1): Kind<number> {
  return {
    expected: `a whole number from ${min} to ${max}`,
    read(value) {
      let number = NaN;
      if (/^0[0-7]*$/.test(value)) number = parseInt(value, 8);
      else if (/^([+-]?[1-9]\d*|0x[\da-f]+)$/i.test(value)) number = Number(value);
      return number >= min && number <= max ? number : undefined;
    },
  };
}

export const count = integer();
export const port = integer(1, 65_535);

/** One for all of a line's hosts, or one for each. */
export const ports: Kind<number | readonly number[]> = {
  expected: `${port.expected}, or a list of them`,
  read(value) {
    const items = value.split(",").map((item) => port.read(item.trim()));
    if (!items.every((item) => item !== undefined)) return undefined;
    return items.length === 1 ? items[0] : items;
  },
};

export const fileMode: Kind<number> = {
  expected: "an octal mode with a leading 0, such as 0770",
  read: (value) => integer(0, 0o777).read(value),
};

export const flag: Kind<boolean> = {
  expected: "0 or 1",
  read: (value) => (/^\d+$/.test(value) ? Number(value) !== 0 : undefined),
};

export const seconds: Kind<number> = {
  expected: "a number of seconds, with no unit",
  read: (value) => (/^(\d+(\.\d*)?|\.\d+)$/.test(value) ? Number(value) : undefined),
};

export function oneOf<const T extends string>(...choices: T[]): Kind<T> {
  return {
    expected: `one of ${choices.join(", ")}`,
    read: (value) => choices.find((choice) => choice === value.toLowerCase()),
  };
}

export const poolMode = oneOf("session", "transaction", "statement");
export const sslMode = oneOf("disable", "allow", "prefer", "require", "verify-ca", "verify-full");

export function readValue<T>(kind: Kind<T>, key: string, value: string, place: Place): T {
  const result = kind.read(value);
  if (result !== undefined) return result;
  const hint = /[#;]/.test(value) ? "; a comment must have a line of its own" : "";
  throw new ConfigError(place, `${key} must be ${kind.expected}, but it is "${printable(value, 60)}"${hint}`);
}
