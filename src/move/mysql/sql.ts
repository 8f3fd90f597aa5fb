/** Names and values in MySQL's SQL. */
import type { Kind } from "../model.js";

export function backquoted(name: string): string {
  return `\`${name.replaceAll("`", "``")}\``;
}

export function nameList(names: readonly string[]): string {
  return names.map(backquoted).join(", ");
}

const special = /['\\\0]/;

/** Needs a sql_mode without NO_BACKSLASH_ESCAPES, and a connection in utf8mb4. */
export function stringLiteral(text: string): string {
  if (!special.test(text)) return `'${text}'`;
  return `'${text.replace(/['\\\0]/g, (found) => (found === "\0" ? "\\0" : found + found))}'`;
}

/** `text` is in the spelling of values.ts. */
export function literal(kind: Kind, text: string): string {
  if (kind === "integer" || kind === "boolean" || kind === "decimal") return text;
  // With no exponent it would be read as a decimal.
  if (kind === "float") return text.includes("e") ? text : `${text}e0`;
  return kind === "blob" ? `x'${text}'` : stringLiteral(text);
}
