import { parseEnv } from "node:util";
import { scalar, type Value } from "../model/value.js";
import type { Document } from "./document.js";
import { interpolate } from "./interpolate.js";
import { unset } from "../model/environment.js";

/** The variables of an env file. One may refer to those above it, and to those that `outer` knows. */
export function readDotenv(source: Document, outer?: ReadonlyMap<string, Value>): Map<string, Value> {
  const variables = new Map<string, Value>();
  const lookup = (name: string) => variables.get(name) ?? outer?.get(name) ?? unset(name);
  // Node's parser gives neither lines nor order, so it gets one assignment at a time.
  const assignment = /^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*[=:][ \t]*("(?:[^"\\]|\\.)*"|'[^']*'|.*)/gm;
  for (const { 1: name = "", 2: raw = "", index } of source.text.matchAll(assignment)) {
    // For Compose, a `#` starts a comment only after a space.
    const text = /^["']/.test(raw)
      ? (parseEnv(`A=${raw}\n`) as { A?: string }).A
      : raw.replace(/(^|\s)#.*/, "").trim();
    const value = scalar(text ?? "", [source.placeAt(index)]);
    variables.set(name, raw.startsWith("'") ? value : interpolate(value, lookup));
  }
  return variables;
}
