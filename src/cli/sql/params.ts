import { isUtf8 } from "node:buffer";
import { existsSync, readFileSync } from "node:fs";
import type { Value } from "../../core/database.js";
import { loadDriver } from "../../sqlite/driver.js";
import { wrongUse } from "../failure.js";

export interface ParamFormat {
  text?: true;
  null?: string;
}

const commandLine = "/proc/self/cmdline";
const integer = /^(0|-?[1-9]\d{0,18})$/;
const decimal = /^-?\d+\.\d*[1-9]$/;

/**
 * The value that a word of the command line stands for. A shell has only text, yet `count(*) > ?` needs a number.
 * So a word is a number only if SQLite would print that number as the same word: 42 and -1.5 are, 007 and 1.10
 * are not. Either way, a TEXT column stores what was typed, and a numeric column converts it.
 */
export function toValue(word: string, options: ParamFormat): Value {
  if (word === options.null) return null;
  if (options.text) return word;
  if (integer.test(word) && BigInt.asIntN(64, BigInt(word)) === BigInt(word)) return BigInt(word);
  if (decimal.test(word) && printed(Number(word)) === word) return Number(word);
  return word;
}

/** Only SQLite can say: its digits differ from JavaScript's, and from one version to the next. */
function printed(real: number): unknown {
  const db = new (loadDriver())(":memory:");
  try {
    return db.prepare("SELECT CAST(? AS TEXT)").pluck().get(real);
  } finally {
    db.close();
  }
}

/** Node puts U+FFFD in place of bytes that are not UTF-8. Only Linux can show whether it was typed so. */
export function refuseDamaged(words: readonly string[]): void {
  const damaged = words.findIndex((word) => word.includes("\ufffd"));
  if (damaged < 0 || (existsSync(commandLine) && isUtf8(readFileSync(commandLine)))) return;
  const what = ["The file's name", "The SQL"][damaged] ?? `Parameter ${damaged - 1}`;
  throw wrongUse(`${what} is not UTF-8. Convert it first, with iconv for example.`);
}
