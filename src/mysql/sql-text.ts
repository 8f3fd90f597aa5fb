/**
 * What `open()` must know about MySQL's text: where statements end, how they begin, and where the parameters are.
 * It accepts any text in linear time, and leaves syntax errors to the server.
 */
import { printable } from "../core/text.js";

export interface Outline {
  /** With `?` in place of each `$n`. */
  readonly sql: string;
  /** Its first few words and symbols, in lower case, with a space after each. Any other token is a `'`. */
  readonly head: string;
  /** For each parameter in turn, its `n`, or 0 for a `?`. */
  readonly marks: readonly number[];
  /** Every parameter is only compared or stored as it is, so that its type changes no result. */
  readonly isPlain: boolean;
  /** Its first word, or that of the statement which follows a WITH. */
  readonly verb: string;
  readonly uses: ReadonlySet<Use>;
}

/**
 * What ties a statement to its connection, or needs other care:
 * - `history`: a function that tells of an earlier statement, as LAST_INSERT_ID() does.
 * - `variable`: a user variable. `assignment`: it sets one.
 * - `wait`: a function that answers a KILL with a value.
 */
export type Use = "history" | "variable" | "assignment" | "lock" | "wait";

interface Token {
  /** A word in lower case, a symbol, `'` for a string, or a backtick for a quoted name. */
  readonly text: string;
  readonly start: number;
  readonly end: number;
}

const headLength = 6;
const verbs = /^(select|insert|replace|update|delete|table|values)$/;
const history = /^(last_insert_id|found_rows|row_count)\s*\(\s*\)/i;
const waits = /^(get_lock|sleep|benchmark|\w+_pos_wait|wait_for_executed_gtid_set)$/;
const hasBody =
  /^(create|alter) (or replace )?(definer|(aggregate )?function|procedure|trigger|event) |^begin not /;
const space = /\s+|(?:#|--(?=\s|$))[^\n]*|\/\*[MT]?!\d*/y;
const word = /[\w$\u0080-\uFFFF]+/y;
const delimiterLine = /delimiter[ \t]+(\S+)/iy;

function matchAt(pattern: RegExp, sql: string, at: number): RegExpExecArray | null {
  pattern.lastIndex = at;
  return pattern.exec(sql);
}

/** `sqlMode` says in which quotes a backslash escapes. What stands in a comment that starts with `!` is SQL. */
function nextToken(sql: string, from: number, sqlMode: string): Token | undefined {
  let start = from;
  for (;;) {
    const blank = matchAt(space, sql, start);
    if (blank) start += blank[0].length;
    else if (!sql.startsWith("/*", start)) break;
    else if (sql.includes("*/", start + 2)) start = sql.indexOf("*/", start + 2) + 2;
    else return { text: "'", start, end: sql.length };
  }
  if (start >= sql.length) return undefined;
  const name = matchAt(word, sql, start)?.[0];
  if (name) return { text: name.toLowerCase(), start, end: start + name.length };
  const first = sql.charAt(start);
  if (!"'\"`".includes(first)) return { text: first, start, end: start + 1 };
  const isName = first === "`" || (first === '"' && sqlMode.includes("ANSI_QUOTES"));
  const escapes = !isName && !sqlMode.includes("NO_BACKSLASH_ESCAPES");
  let at = start + 1;
  while (at < sql.length && (sql[at] !== first || sql[++at] === first))
    at += escapes && sql[at] === "\\" ? 2 : 1;
  return { text: isName ? "`" : "'", start, end: Math.min(at, sql.length) };
}

/** SQL with its string literals left out, since they may be as secret as bound values. */
export function hideLiterals(sql: string): string {
  let shown = "";
  let at = 0;
  for (let token = nextToken(sql, 0, ""); token; token = nextToken(sql, token.end, "")) {
    if (token.text !== "'") continue;
    shown += `${sql.slice(at, token.start)}'…'`;
    at = token.end;
  }
  return shown + sql.slice(at);
}

export function withoutLiterals(sql: string): string {
  return printable(hideLiterals(sql.slice(0, 2000)));
}

/** The blocks that are open in the body of a routine, within which a semicolon ends nothing. */
class Blocks {
  readonly open: string[] = [];
  /** What the next THEN belongs to. An IF that no THEN follows is the function. */
  #asks = "";

  take(previous: string, text: string, next: string): void {
    const { open } = this;
    if (previous === "." || previous === "@" || previous === "end") return;
    if (text === "case" || (text === "begin" && !/^[,;=).]$/.test(next))) open.push(text);
    else if (text === "end") this.#end(previous, next);
    else if (text === "when" || text === "elseif" || (text === "if" && this.#asks === "")) this.#asks = text;
    else if (text === "then" && this.#asks === "if" && !open.includes("begin")) open.push("if");
    if (text === "then" || text === ";") this.#asks = "";
  }

  #end(previous: string, next: string): void {
    const top = this.open.at(-1);
    const named = previous === ";" && /^(if|loop|while|repeat|for)$/.test(next);
    if (named ? top === next : top === "case" || previous === ";" || previous === "begin") this.open.pop();
  }
}

/** The statements of `script`. A semicolon ends one, except in a routine's body. DELIMITER works as in the client. */
export function outline(script: string, sqlMode: string): Outline[] {
  const outlines: Outline[] = [];
  let delimiter = ";";
  for (let at = 0, token; (token = nextToken(script, at, sqlMode));) {
    const line = matchAt(delimiterLine, script, token.start);
    if (line) {
      delimiter = line[1] ?? ";";
      at = token.start + line[0].length;
      continue;
    }
    const { end, ...statement } = statementAt(script, at, delimiter, sqlMode);
    if (statement.head !== "") outlines.push(statement);
    at = end;
  }
  return outlines;
}

function standsAlone(previous: string, next: string, inRow: boolean): boolean {
  return (
    ("=<>".includes(previous) || (inRow && "(,".includes(previous))) &&
    /^([,;)]|and|or|where|order|limit|for)$/.test(next)
  );
}

function noteUse(
  uses: Set<Use>,
  previous: string,
  text: string,
  next: string,
  script: string,
  at: number,
): void {
  if (text === "@" && previous !== "@" && next !== "@") {
    uses.add("variable");
    if (previous === "into") uses.add("assignment");
  } else if (text === ":" && next === "=") uses.add("assignment");
  else if (next === "(") {
    if (waits.test(text)) uses.add("wait");
    if (text === "get_lock") uses.add("lock");
    if (history.test(script.slice(at, at + 40))) uses.add("history");
  }
}

function statementAt(
  script: string,
  from: number,
  delimiter: string,
  sqlMode: string,
): Outline & { end: number } {
  const marks: number[] = [];
  const uses = new Set<Use>();
  const blocks = new Blocks();
  let [isPlain, inRow, depth, verb] = [true, false, 0, ""];
  let [sql, head, previous, copied, last, count] = ["", "", "", from, from, 0];
  for (let token = nextToken(script, from, sqlMode), next; token; token = next) {
    const { text, start, end } = token;
    // A delimiter such as $$ can be the end of a word.
    const cut =
      text === "'" || text === "`" ? -1 : script.slice(start, end + delimiter.length - 1).indexOf(delimiter);
    if (cut >= 0 && (delimiter !== ";" || blocks.open.length === 0)) {
      sql += script.slice(copied, cut > 0 ? start + cut : last);
      return { sql, head, marks, isPlain, verb, uses, end: start + cut + delimiter.length };
    }
    next = nextToken(script, end, sqlMode);
    if (count++ < headLength) head += `${text} `;
    depth += text === "(" ? 1 : text === ")" ? -1 : 0;
    const before = marks.length;
    if (text === "?") marks.push(0);
    else if (/^\$[1-9]\d*$/.test(text) && previous !== "." && previous !== "@") {
      marks.push(Number(text.slice(1)));
      sql += `${script.slice(copied, start)}?`;
      copied = end;
    } else if (count === 2 && head === "begin not ") blocks.open.push("begin");
    else if (hasBody.test(head)) blocks.take(previous, text, next?.text ?? "");
    if (count === 1 || (verb === "with" && depth === 0 && verbs.test(text))) verb = text;
    noteUse(uses, previous, text, next?.text ?? "", script, start);
    if (marks.length > before) isPlain &&= standsAlone(previous, next?.text ?? ";", inRow && depth === 1);
    if (depth === 0 && /^\w/.test(text)) inRow = text === "values";
    [previous, last] = [text, end];
  }
  return { sql: sql + script.slice(copied, last), head, marks, isPlain, verb, uses, end: script.length };
}
