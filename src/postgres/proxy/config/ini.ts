/**
 * The syntax of pgbouncer.ini, with no knowledge of its keys. It is not common INI: `#` and `;` start a
 * comment only at the start of a line, and a value runs to the end of its line, quotes and all.
 */
import { printable } from "../../../core/text.js";
import { ConfigError, linesOf, type Place, readText } from "./source.js";

export interface IniEntry extends Place {
  readonly section: string;
  /** Where the [section] line above it stands. A section may be opened more than once. */
  readonly header: Place;
  readonly key: string;
  readonly value: string;
}

/** Gives the file that an `%include` names, or undefined to pass over it. */
export type Include = (path: string, namedAt: Place) => { file: string; text: string } | undefined;

const maxIncludeDepth = 10;
const maxIncludes = 1000;

const includeFromDisk: Include = (path, namedAt) => ({ file: path, text: readText(path, namedAt) });

/** Every `key = value`, in order, with included files in their place. Of two with one key, the later wins. */
export function parseIni(text: string, file: string, include: Include = includeFromDisk): IniEntry[] {
  const entries: IniEntry[] = [];
  // A section runs on into an included file, and out of it again.
  let opened: { section: string; header: Place } | undefined;
  let includes = 0;

  function read(text: string, file: string, depth: number): void {
    for (const [whole, place] of linesOf(text, file)) {
      let line = whole;
      if (line.startsWith("[")) {
        const end = line.indexOf("]");
        if (end < 0) throw new ConfigError(place, "the section's name has no closing ]");
        opened = { section: line.slice(1, end).trim(), header: place };
        line = line.slice(end + 1).trim();
      }
      if (line === "" || line.startsWith("#") || line.startsWith(";")) continue;
      if (/^%include\b/.test(line)) {
        const path = line.slice("%include".length).trim();
        if (path === "") throw new ConfigError(place, "%include names no file");
        if (depth >= maxIncludeDepth || ++includes > maxIncludes) {
          throw new ConfigError(place, "%include goes too deep; does a file include itself?");
        }
        const included = include(path, place);
        if (included) read(included.text, included.file, depth + 1);
        continue;
      }
      const match = /^(?:"((?:[^"]|"")+)"|([\w.*-]+))\s*=/.exec(line);
      if (!match) throw new ConfigError(place, 'expected "key = value", a [section] or a comment');
      const key = match[2] ?? (match[1] ?? "").replaceAll('""', '"');
      if (!opened) {
        throw new ConfigError(place, `${printable(key, 60)} stands before any [section]`);
      }
      entries.push({ ...place, ...opened, key, value: line.slice(match[0].length).trim() });
    }
  }

  read(text, file, 0);
  return entries;
}

/** The `name=value name='it''s quoted'` pairs of a line in [databases] or [users]. */
export function parsePairs(entry: IniEntry): Map<string, string> {
  if (/^["']/.test(entry.value)) {
    throw new ConfigError(
      entry,
      `${printable(entry.key, 60)}: write name=value pairs with no quotes around them`,
    );
  }
  const pairs = new Map<string, string>();
  const pair = /([^\s=']+)\s*=\s*(?:'([^']*(?:''[^']*)*)'(?!')|([^\s']\S*))\s*/y;
  let last: string | undefined;
  while (pair.lastIndex < entry.value.length) {
    const rest = entry.value.slice(pair.lastIndex, pair.lastIndex + 200);
    const match = pair.exec(entry.value);
    if (!match) throw new ConfigError(entry, `${printable(entry.key, 60)}: ${faultIn(rest, last)}`);
    last = match[1] ?? "";
    pairs.set(last, match[3] ?? (match[2] ?? "").replaceAll("''", "'"));
  }
  return pairs;
}

function faultIn(rest: string, last: string | undefined): string {
  if (/^[#;]/.test(rest)) return "a comment must have a line of its own";
  if (/^postgres(ql)?:/.test(rest)) return "write host=… port=… dbname=…, not a URL";
  const where = last === undefined ? "at the start" : `after ${printable(last, 40)}=…`;
  if (/^[^\s=']+\s*=\s*'/.test(rest)) return `a quote is not closed ${where}`;
  return `expected name=value ${where}; put a value with spaces in single quotes`;
}
