import { type Node, type ParseError, parseTree } from "jsonc-parser";
import type { Notes } from "../model/notes.js";
import { list, nothing, scalar, table, type Unknown, type Value } from "../model/value.js";
import { Document } from "./document.js";

/** JSON, with the comments and trailing commas that .NET and many editors allow. */
export function readJson(source: Document | Unknown, notes: Notes): Value {
  if (!(source instanceof Document)) return source;
  const refuse = (offset: number, message: string) => notes.problem(source.placeAt(offset), message);
  try {
    const errors: ParseError[] = [];
    const root = parseTree(source.text, errors, { allowTrailingComma: true });
    return errors[0] ? refuse(errors[0].offset, "is not valid JSON") : convert(root, source);
  } catch (error) {
    if (error instanceof RangeError) return refuse(0, "is nested too deeply");
    throw error;
  }
}

function convert(node: Node | undefined, source: Document): Value {
  if (!node) return nothing;
  const from = [source.placeAt(node.offset)];
  const children = node.children ?? [];
  if (node.type === "null") return { kind: "nothing", from };
  const inner = (child?: Node) => convert(child, source);
  if (node.type === "array") return list(children.map(inner), from);
  if (node.type !== "object") return scalar(node.value as string | number | boolean, from);
  const entries = children.map(({ children: pair }) => [String(pair?.[0]?.value), inner(pair?.[1])] as const);
  return table(entries, from);
}
