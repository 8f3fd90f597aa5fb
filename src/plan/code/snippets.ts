import type { Environment } from "../model/environment.js";
import { Document } from "../files/document.js";
import type { Context } from "../model/model.js";
import { Notes } from "../model/notes.js";
import { get, traced, unknown, type Value } from "../model/value.js";
import { Program } from "./program.js";

const strings = String.raw`"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'`;

/** Java, Kotlin, C# or PHP, with its comments blanked out. */
export function withoutComments(source: Document): Document {
  const pattern = new RegExp(String.raw`${strings}|(//.*|/\*[^]*?(?:\*/|$(?![^]))|^[ \t]*#.*)`, "gm");
  const text = source.text.replace(pattern, (match, comment?: string) =>
    comment ? match.replace(/[^\n]/g, " ") : match,
  );
  return new Document(source.path, text, source.firstLine);
}

function expressionAt(text: string, start: number): string {
  const token = new RegExp(`${strings}|[^]`, "y");
  let [end, depth] = [start, 0];
  for (token.lastIndex = start; end < start + 1000; end = token.lastIndex) {
    const next = token.exec(text)?.[0];
    if (next === "(" || next === "[") depth++;
    else if (next === undefined || (depth === 0 && /^[)\]},;\n]$/.test(next))) break;
    else if (next === ")" || next === "]") depth--;
  }
  return text.slice(start, end);
}

/**
 * The value of the expression that follows each match of `lead`. Java, Kotlin, C# and PHP keep their pools in
 * configuration, and where code sets one it does so with an expression that is also JavaScript, or nearly. One that
 * is not is unknown.
 */
export async function valuesAfter(lead: RegExp, file: Document, env: Environment, context: Context) {
  const source = withoutComments(file);
  const program = await Program.open("javascript", { ...context, notes: new Notes() }, { env });

  function valueAt(offset: number, depth: number): Value {
    const line = source.lineAt(offset);
    const code = expressionAt(source.text, offset)
      .replaceAll("?:", "??")
      .replace(/^\(int\)/, "");
    const value = get(program.evaluate(new Document(source.path, `exports.value = ${code}`, line)), "value");
    if (value.kind !== "unknown") return traced(value, [source.place(line)]);
    // A constant of the same file, if it is set just once.
    const name = /^\s*(?:this\.)?(\$?\w+)\s*$/.exec(code)?.[1]?.replace("$", "\\$");
    const assignment = RegExp(String.raw`(?<!\w)${name ?? ""}(?:\s*:\s*\w+)?\s*=(?!=)\s*`, "g");
    const definitions = name && depth < 3 ? [...source.text.matchAll(assignment)] : [];
    const [only] = definitions;
    if (only && definitions.length === 1) return valueAt(only.index + only[0].length, depth + 1);
    return unknown(value.why.endsWith("could not be parsed") ? "it is computed" : value.why, [
      source.place(line),
    ]);
  }
  return Array.from(source.text.matchAll(new RegExp(lead, `${lead.flags}g`)), (match) =>
    valueAt(match.index + match[0].length, 0),
  );
}
