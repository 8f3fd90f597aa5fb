/** The two settings that decide how the bytes of SQL are cut into tokens. */
import type { Values } from "../session/values.js";

export interface Dialect {
  /** standard_conforming_strings is off. */
  readonly backslashes: boolean;
  /** In an encoding where a character's second byte may look like ASCII, this matches the characters of two bytes. */
  readonly pairs: RegExp | undefined;
  /** The client's bytes for a name are the server's. */
  readonly sharesEncoding: boolean;
}

const shiftJis = /[\x80-\xa0\xe0-\xff][^]/g;
/** GB18030's characters of four bytes are two such pairs. */
const doubleByte = /[\x80-\xff][^]/g;
const pairsByEncoding = new Map([
  ["SJIS", shiftJis],
  ["SHIFT_JIS_2004", shiftJis],
  ...["BIG5", "GBK", "GB18030", "UHC", "JOHAB"].map((name) => [name, doubleByte] as const),
]);

export const allDialects: readonly Dialect[] = [undefined, shiftJis, doubleByte].flatMap((pairs) =>
  [false, true].map((backslashes) => ({ backslashes, pairs, sharesEncoding: false })),
);

/** `reported` is what a backend has announced by ParameterStatus. */
export function dialectOf(reported: Values): Dialect {
  return {
    backslashes: reported.map.get("standard_conforming_strings") === "off",
    pairs: pairsByEncoding.get(reported.map.get("client_encoding") ?? ""),
    sharesEncoding: encodingOf(reported) === reported.map.get("server_encoding"),
  };
}

/** The encoding of what the server sends. SQL_ASCII asks for no conversion. */
export function encodingOf({ map }: Values): string | undefined {
  const encoding = map.get("client_encoding");
  return encoding === "SQL_ASCII" ? map.get("server_encoding") : encoding;
}

/** Moves each second byte out of ASCII, so that none is taken for a backslash or a letter. */
export function mask(sql: string, { pairs }: Dialect): string {
  return pairs
    ? sql.replace(pairs, (pair) => pair.charAt(0) + String.fromCharCode(256 + pair.charCodeAt(1)))
    : sql;
}

export function unmask(text: string): string {
  return Buffer.from(text, "latin1").toString("latin1");
}
