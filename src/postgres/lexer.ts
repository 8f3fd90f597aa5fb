/**
 * PostgreSQL's lexical rules, as far as they decide what is code and what is text. It takes time in step with the SQL,
 * which may be text or bytes read as Latin-1.
 */

export type TokenKind = "word" | "quoted" | "string" | "parameter" | "symbol" | "end";

const blank = /[ \t\n\r\f\v]+|--[^\n\r]*/y;
const word = /[A-Za-z_\x80-\uffff][\w$\x80-\uffff]*/y;
const digits = /\d+/y;
const dollarTag = /\$(?:[A-Za-z_\x80-\uffff][\w\x80-\uffff]*)?\$/y;
const commentMark = /\/\*|\*\//g;
const quoteOrEscape = /['\\]/g;
const escape = /''|\\(?:([0-7]{1,3})|(?:x(?=[\da-fA-F])|u00|U000000)([\da-fA-F]{1,2})|([^]))/g;
const controls: Partial<Record<string, string>> = { b: "\b", f: "\f", n: "\n", r: "\r", t: "\t" };
/** Two strings with only space and a line break between them are one. */
const continuation = /[ \t\f]*(?:--[^\n\r]*)?[\n\r]\s*'/y;
/** To rebuild a text takes many times its size in heap, so one that is longer than this is given roughly. */
const maxExactLength = 2 ** 19;

export class Lexer {
  kind: TokenKind = "end";
  /** A word in lower case, or what stands between the quotes, with doubled quotes and escapes undone. */
  text = "";
  /** Where the token begins in the SQL. */
  start = 0;
  readonly #sql: string;
  readonly #backslashes: boolean;
  #at = 0;

  /** `backslashes` is true where standard_conforming_strings is off. Call `next` for the first token. */
  constructor(sql: string, backslashes: boolean) {
    this.#sql = sql;
    this.#backslashes = backslashes;
  }

  /** Where the token ends in the SQL. */
  get end(): number {
    return Math.min(this.#at, this.#sql.length);
  }

  /** A lexer at the same token, for looking ahead. */
  fork(): Lexer {
    const copy = new Lexer(this.#sql, this.#backslashes);
    copy.#at = this.#at;
    copy.kind = this.kind;
    copy.text = this.text;
    copy.start = this.start;
    return copy;
  }

  /** Whether this token is the given keyword or symbol. */
  is(text: string): boolean {
    return this.text === text && (this.kind === "word" || this.kind === "symbol");
  }

  next(): this {
    this.#skipBlanks();
    const sql = this.#sql;
    const start = (this.start = this.#at);
    const first = sql.charAt(start);
    if (first === "") return this.#token("end", "");
    if (first === "'") return this.#token("string", this.#string(this.#backslashes));
    if (first === '"') return this.#token("quoted", this.#quoted('"'));
    if ((first === "e" || first === "E") && sql[start + 1] === "'") {
      this.#at++;
      return this.#token("string", this.#string(true));
    }
    if (this.#match(word)) return this.#token("word", lowerAscii(sql.slice(start, this.#at)));
    if (first === "$" && this.#match(dollarTag)) {
      const tag = sql.slice(start, this.#at);
      const close = sql.indexOf(tag, this.#at);
      const body = sql.slice(this.#at, close < 0 ? undefined : close);
      this.#at += body.length + tag.length;
      return this.#token("string", body);
    }
    this.#at++;
    if (first === "$" && this.#match(digits)) return this.#token("parameter", sql.slice(start + 1, this.#at));
    return this.#token("symbol", first);
  }

  #token(kind: TokenKind, text: string): this {
    this.kind = kind;
    this.text = text;
    return this;
  }

  #match(pattern: RegExp): boolean {
    pattern.lastIndex = this.#at;
    if (!pattern.test(this.#sql)) return false;
    this.#at = pattern.lastIndex;
    return true;
  }

  #skipBlanks(): void {
    for (;;) {
      if (this.#match(blank)) continue;
      if (!this.#sql.startsWith("/*", this.#at)) return;
      let depth = 0;
      do {
        if (!this.#match(commentMark)) this.#at = this.#sql.length;
        else depth += this.#sql[this.#at - 1] === "*" ? 1 : -1;
      } while (depth > 0 && this.#at < this.#sql.length);
    }
  }

  #string(backslashes: boolean): string {
    let text = backslashes ? this.#escaped() : this.#quoted("'");
    while (this.#match(continuation)) {
      this.#at--;
      const more = backslashes ? this.#escaped() : this.#quoted("'");
      if (text.length < maxExactLength) text += more;
    }
    return text;
  }

  #quoted(quote: string): string {
    const sql = this.#sql;
    const start = this.#at + 1;
    let close = sql.indexOf(quote, start);
    while (close >= 0 && sql[close + 1] === quote) close = sql.indexOf(quote, close + 2);
    this.#at = close < 0 ? sql.length : close + 1;
    return undouble(sql.slice(start, close < 0 ? undefined : close), quote);
  }

  #escaped(): string {
    const sql = this.#sql;
    const start = ++this.#at;
    while (this.#match(quoteOrEscape)) {
      if (sql[this.#at - 1] === "'" && sql[this.#at] !== "'") {
        return unescape(sql.slice(start, this.#at - 1));
      }
      this.#at++;
    }
    this.#at = sql.length;
    return sql.slice(start);
  }
}

function undouble(text: string, quote: string): string {
  return text.length > maxExactLength ? text : text.replaceAll(quote + quote, quote);
}

/** Of the Unicode escapes, only those below 256 are exact. */
function unescape(text: string): string {
  if (text.length > maxExactLength) return text;
  return text.replace(escape, (_, octal?: string, hex?: string, other: string = "'") => {
    const digits = octal ?? hex;
    return digits ? String.fromCharCode(parseInt(digits, octal ? 8 : 16)) : (controls[other] ?? other);
  });
}

/** Bytes above ASCII are parts of characters, and keep their value. */
function lowerAscii(text: string): string {
  if (text.length > maxExactLength || !/[\x80-\uffff]/.test(text)) return text.toLowerCase();
  return text.replace(/[A-Z]+/g, (run) => run.toLowerCase());
}
