import type { Environment } from "../model/environment.js";
import { concatenate, type Scalar, scalar, textOf, traced, type Value } from "../model/value.js";

/** The index of the brace that closes the `${` before `start`, or -1. */
function closingBrace(text: string, start: number): number {
  for (let index = start, depth = 1; index < text.length; index++) {
    if (text[index] === "{") depth++;
    else if (text[index] === "}" && --depth === 0) return index;
  }
  return -1;
}

const maxDepth = 20;

/** Gets what is between the braces, and a way to expand a part of that. */
type Resolve = (inside: string, expand: (text: string) => Value) => Value;

/** Replaces each `${…}`. */
export function expandBraces(source: Scalar, resolve: Resolve, depth = 0): Value {
  const text = String(source.value);
  if (!text.includes("${") || depth > maxDepth) return source;
  const expand = (inner: string) => expandBraces(scalar(inner, source.from), resolve, depth + 1);
  const parts: Value[] = [];
  let done = 0;
  for (let start = text.indexOf("${"); start >= 0; start = text.indexOf("${", done)) {
    const end = closingBrace(text, start + 2);
    if (end < 0) break;
    if (start > done) parts.push(scalar(text.slice(done, start)));
    parts.push(resolve(text.slice(start + 2, end), expand));
    done = end + 1;
  }
  if (done < text.length) parts.push(scalar(text.slice(done)));
  return parts.length === 1 && parts[0] ? traced(parts[0], source.from) : concatenate(parts, source.from);
}

/** What `${NAME:-word}` and its relatives give, in Compose as in a shell. */
export function substitute(value: Value, operator: string, word: () => Value): Value {
  if (value.kind === "unknown") return value;
  const isSet = value.kind !== "nothing" && !(operator.startsWith(":") && textOf(value) === "");
  if (operator.endsWith("+")) return isSet ? word() : scalar("");
  return !isSet && /[-=]$/.test(operator) ? word() : value;
}

/** Replaces each match of `reference`, whose one group is a variable's name. */
export function fillNames(value: Value, reference: RegExp, env: Environment): Value {
  const pieces = textOf(value)?.split(reference) ?? [];
  const parts = pieces.flatMap((piece, index) => (index % 2 ? env.read(piece) : piece ? scalar(piece) : []));
  return pieces.length < 2 ? value : concatenate(parts, value.from);
}

const dollar = "\uE001";

/** Compose's interpolation: `$NAME`, `${NAME:-default}` and `$$`. */
export function interpolate(source: Scalar, lookup: (name: string) => Value): Value {
  if (typeof source.value !== "string" || !source.value.includes("$")) return source;
  const braced = source.value.replace(/\$(\$|[A-Za-z_]\w*)/g, (_, name: string) =>
    name === "$" ? dollar : `\${${name}}`,
  );
  const expanded = expandBraces(scalar(braced, source.from), (inside, expand) => {
    const [, name = "", operator = "", word = ""] = /^(\w*)(:?[-+?])?(.*)$/s.exec(inside) ?? [];
    return substitute(lookup(name), operator, () => expand(word));
  });
  // The shell that runs Compose may set a variable that no file does.
  const text = concatenate([expanded]);
  return text.kind === "scalar" ? { ...text, value: String(text.value).replaceAll(dollar, "$") } : text;
}
