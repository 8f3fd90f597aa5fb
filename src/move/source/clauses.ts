/** The parts of a CREATE TABLE that no pragma reports. */
import { type Token, tokens } from "../../core/lexer.js";

export interface Clauses {
  /** By the column's position. */
  readonly collations: ReadonlyMap<number, string>;
  readonly checks: readonly { name: string | undefined; sql: string }[];
  /** Such as `ON CONFLICT REPLACE`. */
  readonly conflicts: readonly { position: number; sql: string }[];
  /** For each foreign key, in the order written. */
  readonly deferred: readonly boolean[];
}

export function clausesOf(sql: string): Clauses {
  const collations = new Map<number, string>();
  const checks: Clauses["checks"][number][] = [];
  const conflicts: Clauses["conflicts"][number][] = [];
  const deferred: boolean[] = [];
  definitionsOf(sql).forEach((definition, position) => {
    const word = (at: number) => (definition[at]?.kind === "word" ? definition[at].text : "");
    const text = (from: number, to: number) => sql.slice(definition[from]?.start, definition[to]?.end);
    for (let at = 0; at < definition.length; at++) {
      if (word(at) === "collate") {
        collations.set(position, definition[at + 1]?.text ?? "binary");
      } else if (word(at) === "check") {
        const name = word(at - 2) === "constraint" ? unquoted(text(at - 1, at - 1)) : undefined;
        checks.push({ name, sql: text(at, at + 2) });
      } else if (word(at) === "on" && word(at + 1) === "conflict" && word(at + 2) !== "abort") {
        conflicts.push({ position, sql: text(at, at + 2) });
      } else if (word(at) === "references") {
        deferred.push(false);
      } else if (word(at) === "deferrable" && deferred.length > 0) {
        deferred[deferred.length - 1] = word(at - 1) !== "not" && word(at + 2) === "deferred";
      }
    }
  });
  return { collations, checks, conflicts, deferred };
}

/** The tokens of each column and table constraint. Of a part in parentheses, only its two ends are kept. */
function definitionsOf(sql: string): Token[][] {
  const definitions: Token[][] = [[]];
  let depth = 0;
  for (const token of tokens(sql)) {
    const symbol = token.kind === "symbol" ? token.text : "";
    if (symbol === ")" && --depth === 0) break;
    if (depth === 1 && symbol === ",") definitions.push([]);
    else if (depth === 1) definitions.at(-1)?.push(token);
    if (symbol === "(") depth++;
  }
  return definitions;
}

export function unquoted(name: string): string {
  const quote = name.charAt(0);
  if (quote === "[") return name.slice(1, -1);
  return /["'`]/.test(quote) ? name.slice(1, -1).replaceAll(quote + quote, quote) : name;
}
