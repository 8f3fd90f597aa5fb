import { tokens } from "../../core/lexer.js";

/** A longer number may be a PIN, or an account's. */
const maxDigitsShown = 3;

/**
 * A statement as others may see it: with no comments, and no literals, which may be as secret as parameters.
 * native/extension/redact.c has the same rules, and test/sqlite/redact.test.ts holds both to them.
 */
export function redact(sql: string): string {
  let shown = "";
  let lastEnd = 0;
  // SQLite takes double quotes for a string wherever they name nothing. They are hidden where a value is usual.
  let inValues = false;
  let afterOperator = false;
  for (const { start, end } of tokens(sql)) {
    const text = sql.slice(start, end);
    const hidden =
      text.startsWith("'") || (text.startsWith('"') && (inValues || afterOperator) && sql[end] !== ".");
    inValues ||= /^(values|in)$/i.test(text);
    afterOperator = /^([=<>|]|like)$/i.test(text);
    if (start > lastEnd && shown) shown += " ";
    shown += hidden ? "'…'" : /^\d/.test(text) && text.length > maxDigitsShown ? "…" : text;
    lastEnd = end;
  }
  return shown;
}
