import { Composer, type CST, isAlias, isMap, isScalar, isSeq, Lexer, type Node, Parser } from "yaml";
import type { Notes } from "../model/notes.js";
import {
  entriesOf,
  get,
  itemsOf,
  list,
  overlay,
  scalar,
  table,
  type Unknown,
  type Value,
} from "../model/value.js";
import { Document } from "./document.js";

/** Aliases share their value here, but whoever walks the result pays for each. */
const maxExpandedNodes = 1_000_000;

/** The library composes by recursion, and Node can abort outright when that fills the stack. */
const maxDepth = 200;

const tags = new WeakMap<Value, string>();

/** A value's own tag, such as Compose's `!reset`. */
export function tagOf(value: Value): string | undefined {
  return tags.get(value);
}

class Refusal extends Error {
  constructor(
    readonly offset: number,
    message: string,
  ) {
    super(message);
  }
}

/** Each document in a YAML file, or the reason that it has none. With `merges`, a repeated key adds to the first. */
export function readYamlStream(source: Document | Unknown, notes: Notes, merges = false): Value[] {
  if (!(source instanceof Document)) return [source];
  const refuse = (offset: number, message: string) => notes.problem(source.placeAt(offset), message);
  const parser = new Parser();
  const tokens: CST.Token[] = [];
  for (const lexeme of new Lexer().lex(source.text)) {
    tokens.push(...parser.next(lexeme));
    if (parser.stack.length > maxDepth) return [refuse(parser.offset, "is nested too deeply")];
  }
  // The library's check for repeated keys takes quadratic time, and its messages quote the file.
  const composer = new Composer({ uniqueKeys: false, logLevel: "silent" });
  return [...composer.compose([...tokens, ...parser.end()])].map(({ errors: [error], contents }) => {
    if (error)
      return refuse(error.pos[0], `is not valid YAML (${error.code.toLowerCase().replaceAll("_", " ")})`);
    try {
      return convert(contents, source, merges);
    } catch (thrown) {
      if (thrown instanceof Refusal) return refuse(thrown.offset, thrown.message);
      throw thrown;
    }
  });
}

export function readYaml(source: Document | Unknown, notes: Notes, merges = false): Value {
  const documents = readYamlStream(source, notes, merges);
  return (
    documents.find(({ kind }) => kind === "unknown") ??
    documents.find(({ kind }) => kind !== "nothing") ??
    table()
  );
}

function convert(root: Node | null, source: Document, merges: boolean): Value {
  const anchors = new Map<string, { value: Value; size: number }>();
  let size = 0;

  function visit(node: unknown, keyOffset?: number): Value {
    const start = size++;
    if (isAlias(node)) {
      const anchor = anchors.get(node.source);
      const offset = node.range?.[0] ?? 0;
      if (!anchor) throw new Refusal(offset, "has an alias with no finished anchor before it");
      size += anchor.size;
      if (size > maxExpandedNodes) throw new Refusal(offset, "has aliases that expand without bound");
      return anchor.value;
    }
    if (!isScalar(node) && !isSeq(node) && !isMap(node)) return { kind: "nothing", from: [] };
    const offset = node.range?.[0] ?? 0;
    let value: Value;
    if (isScalar(node)) {
      // A block's text starts on the line after its `|`.
      const line = source.lineAt(offset) + (node.type?.startsWith("BLOCK") ? 1 : 0);
      const from = [source.place(line)];
      const plain = node.value;
      const isPlain = typeof plain === "string" || typeof plain === "number" || typeof plain === "boolean";
      value = isPlain ? scalar(plain, from) : { kind: "nothing", from };
    } else if (isSeq(node)) {
      const items = node.items.map((item) => visit(item));
      value = list(items, [source.placeAt(keyOffset ?? offset)]);
    } else {
      const map = (value = table([], [source.placeAt(keyOffset ?? offset)]));
      for (const pair of node.items) {
        const key = visit(pair.key);
        const at = isScalar(pair.key) ? pair.key.range?.[0] : undefined;
        const entry = visit(pair.value, at);
        const name = key.kind === "scalar" ? String(key.value) : "";
        if (name === "<<") {
          const inherited = itemsOf(entry).flatMap(entriesOf);
          for (const [other, held] of inherited) if (!map.entries.has(other)) map.entries.set(other, held);
        } else {
          map.entries.set(name, merges && map.entries.has(name) ? overlay(get(map, name), entry) : entry);
        }
      }
    }
    if (node.tag?.startsWith("!")) tags.set(value, node.tag);
    if (node.anchor) anchors.set(node.anchor, { value, size: size - start });
    return value;
  }
  return visit(root);
}
