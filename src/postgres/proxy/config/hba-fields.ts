/** The words of a line in an HBA or ident file. */
import { ConfigError, type Place } from "./source.js";

/** Each field is a list of names, which keep their quotes: a quoted "all" is no keyword. */
export function fieldsOf(line: string, place: Place): string[][] {
  const fields: string[][] = [];
  let joined = false;
  for (const [token] of line.matchAll(/(?:"[^"]*"|[^\s",#])+|\S/g)) {
    if (token === "#") break;
    if (token === '"') throw new ConfigError(place, "a quote is not closed");
    if (token !== "," && joined) fields.at(-1)?.push(token);
    else if (token !== ",") fields.push([token]);
    joined = token === ",";
  }
  return fields;
}

/** Inside quotes, two stand for one. */
export function unquoted(word: string): string {
  return word.replace(/"((?:[^"]|"")*)"/g, (_, inside: string) => inside.replaceAll('""', '"'));
}
