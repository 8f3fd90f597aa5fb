import { scalar, type Scalar } from "../model/value.js";
import type { Document } from "./document.js";

export interface Setting {
  /** In lower case. "" before the first `[section]`. */
  readonly section: string;
  /** In lower case, with `_` for `-`. */
  readonly name: string;
  readonly value: Scalar;
}

/**
 * The `name = value` lines of postgresql.conf, my.cnf, tidb.toml, PHP-FPM, uWSGI, supervisord or Apache. They agree on
 * all that a count needs, and none is quite INI: the `=` is optional, and a comment may follow a value.
 */
export function readSettings(source: Document): Setting[] {
  const settings: Setting[] = [];
  let section = "";
  for (const [index, raw] of source.text.split("\n").entries()) {
    const line = raw.trim();
    section = /^\[([^\]]*)\]/.exec(line)?.[1]?.trim().toLowerCase() ?? section;
    const [, name, rest] = /^(!?[A-Za-z][\w.[\]-]*)\s*=?\s*(.*)$/.exec(line) ?? [];
    if (name === undefined || rest === undefined) continue;
    const quoted = /^(["'])(.*?)\1\s*(?:[#;].*)?$/.exec(rest);
    const text = quoted?.[2] ?? rest.replace(/(^|\s|(?<=^\d+))[#;].*/, "").trim();
    const value = scalar(text, [source.place(index + 1)]);
    settings.push({ section, name: name.toLowerCase().replaceAll("-", "_"), value });
  }
  return settings;
}

/** What a script gives a setting with `echo` or `sed`, whose last mention is the new value. */
export function lastEdit(script: string, name: RegExp): { text: string; offset: number } | undefined {
  const edit = new RegExp(String.raw`^[ \t]*#.*|${name.source}\s*=\s*'?([^\s/'"|\\;]*)`, "gm");
  const last = [...script.matchAll(edit)].findLast((match) => match[1] !== undefined);
  return last && { text: last[1] ?? "", offset: last.index };
}
