/**
 * What the pool and `open()` must know about SQL text: where statements end, how they begin, and where the
 * literals are. It accepts any text in linear time, and leaves syntax errors to the server.
 */
import { printable } from "../../core/text.js";
import { Lexer } from "../lexer.js";

/** SQL for a message. Literals may be as secret as bound values, so they are left out. */
export function withoutLiterals(sql: string): string {
  const head = sql.slice(0, 2000);
  let shown = "";
  let at = 0;
  for (const token = new Lexer(head, false).next(); token.kind !== "end"; token.next()) {
    if (token.kind !== "string") continue;
    shown += `${head.slice(at, token.start)}'…'`;
    at = token.end;
  }
  return printable(shown + head.slice(at));
}

export interface Outline {
  readonly sql: string;
  /** Its first few words and symbols, in lower case, with a space after each. Any other token is a `?`. */
  readonly head: string;
  /** The highest `$n` in it. */
  readonly parameters: number;
  /** It is a COPY through the client. */
  readonly streams: boolean;
  /** Outside a transaction, it can fail with part of its work stored. */
  readonly commitsMidway: boolean;
}

const headLength = 5;
const hasBody = /^create (or replace )?(function|procedure) /;

/** The statements of `script`. A semicolon ends one, except in parentheses or a BEGIN ATOMIC body. */
export function outline(script: string): Outline[] {
  const outlines: Outline[] = [];
  const fresh = (start: number) => ({ start, head: "", words: 0, parameters: 0, client: false, blocks: 0 });
  let current = fresh(0);
  let parentheses = 0;
  let previous = "";
  const finish = (end: number): void => {
    const { start, head, parameters, client } = current;
    current = fresh(end + 1);
    if (head === "") return;
    const streams = client && head.startsWith("copy ");
    const commitsMidway = /^(call|do|commit|end|prepare transaction) | concurrently /.test(head);
    outlines.push({ sql: script.slice(start, end), head, parameters, streams, commitsMidway });
  };
  for (const token = new Lexer(script, false).next(); token.kind !== "end"; token.next()) {
    const { kind, start } = token;
    // What is quoted must not pass for a keyword.
    const text = kind === "word" || kind === "symbol" ? token.text : "?";
    if (text === ";" && parentheses === 0 && current.blocks === 0) {
      finish(start);
      continue;
    }
    if (current.words++ < headLength) current.head += `${text} `;
    if (text === "(") parentheses++;
    else if (text === ")" && parentheses > 0) parentheses--;
    else if (kind === "parameter") current.parameters = Math.max(current.parameters, Number(token.text));
    else if (text === "stdin" || text === "stdout") current.client = true;
    else if (text === "atomic" && previous === "begin" && hasBody.test(current.head)) current.blocks++;
    else if (current.blocks > 0 && previous !== "." && previous !== "as")
      current.blocks += text === "case" ? 1 : text === "end" ? -1 : 0;
    previous = text;
  }
  finish(script.length);
  return outlines;
}
