import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import * as R from "@ruby/prism/src/nodes.js";
import { parsePrism } from "@ruby/prism/src/parsePrism.js";
import { type Node, nodesAt, type Parser } from "./syntax.js";

declare const WebAssembly: {
  Module: new (bytes: Uint8Array) => object;
  Instance: new (module: object, imports: object) => { exports: object };
};

// The package's own loader uses node:wasi, which prints a warning. Parsing makes no system call.
// The build copies the file beside the bundle.
const copy = new URL("prism.wasm", import.meta.url);
const wasm = readFileSync(
  existsSync(copy) ? copy : createRequire(import.meta.url).resolve("@ruby/prism/src/prism.wasm"),
);
const noSystem = { wasi_snapshot_preview1: new Proxy({}, { get: () => () => 0 }) };
const prism = new WebAssembly.Instance(new WebAssembly.Module(wasm), noSystem).exports;

export const parseRuby: Parser = ({ text }) => {
  // The package's declaration of its result does not compile.
  const { value, errors } = parsePrism(prism, Buffer.from(text)) as unknown as {
    value: R.ProgramNode;
    errors: Pick<R.ProgramNode, "location">[];
  };
  return errors[0] ? { op: "broken", line: errors[0].location.startLine() } : lower(value.statements);
};

function lower(node: R.Node | null | undefined): Node {
  const line = node?.location.startLine() ?? 1;
  const { literal, name, member, group, assign, binary, branch, table } = nodesAt(line);
  if (!node || node instanceof R.NilNode) return literal(null);
  if (node instanceof R.IntegerNode || node instanceof R.FloatNode) return literal(node.value);
  if (node instanceof R.StringNode || node instanceof R.SymbolNode) return literal(node.unescaped.value);
  if (node instanceof R.TrueNode || node instanceof R.FalseNode) return literal(node instanceof R.TrueNode);
  if (node instanceof R.InterpolatedStringNode) return group("text", node.parts.map(lower));
  if (node instanceof R.StatementsNode) return group("block", node.body.map(lower));
  if (node instanceof R.ArrayNode) return group("list", node.elements.map(lower));
  if (node instanceof R.ParenthesesNode) return lower(node.body);
  if (node instanceof R.EmbeddedStatementsNode || node instanceof R.ElseNode || node instanceof R.BeginNode)
    return lower(node.statements);
  if (node instanceof R.LocalVariableReadNode || node instanceof R.ConstantReadNode) return name(node.name);
  if (node instanceof R.ConstantPathNode)
    return node.parent ? member(lower(node.parent), node.name ?? "") : name(node.name ?? "");
  if (node instanceof R.LocalVariableWriteNode || node instanceof R.ConstantWriteNode)
    return assign(name(node.name), lower(node.value));
  if (node instanceof R.LocalVariableOrWriteNode)
    return assign(name(node.name), binary("||", name(node.name), lower(node.value)));
  if (node instanceof R.LocalVariableOperatorWriteNode) return assign(name(node.name), group("other"));
  if (node instanceof R.OrNode) return binary("||", lower(node.left), lower(node.right));
  if (node instanceof R.AndNode) return binary("&&", lower(node.left), lower(node.right));
  if (node instanceof R.IfNode)
    return branch(lower(node.predicate), lower(node.statements), lower(node.subsequent));
  if (node instanceof R.UnlessNode)
    return branch(lower(node.predicate), lower(node.elseClause), lower(node.statements));
  if (node instanceof R.CaseNode) {
    return node.conditions.reduceRight((otherwise, arm) => {
      if (!(arm instanceof R.WhenNode)) return otherwise;
      const subject = node.predicate ? lower(node.predicate) : literal(true);
      const test = binary("in", subject, group("list", arm.conditions.map(lower)));
      return branch(test, lower(arm.statements), otherwise);
    }, lower(node.elseClause));
  }
  if (node instanceof R.HashNode || node instanceof R.KeywordHashNode) {
    const entryOf = (pair: R.Node) =>
      pair instanceof R.AssocNode
        ? { key: lower(pair.key), value: lower(pair.value) }
        : { value: group("other") };
    return table(node.elements.map(entryOf));
  }
  return node instanceof R.CallNode ? send(node, line) : group("other");
}

function send(node: R.CallNode, line: number): Node {
  const { name, member, call, binary, unary, group } = nodesAt(line);
  const args = node.arguments_?.arguments_.map(lower) ?? [];
  const block = node.block instanceof R.BlockNode ? lower(node.block.body) : undefined;
  if (!node.receiver) return node.name === "raise" ? { op: "throw", line } : call(name(node.name), args);
  const [receiver, [operand]] = [lower(node.receiver), args];
  if (node.name === "!" || node.name === "-@") return unary(node.name.charAt(0), receiver);
  if (node.name === "[]" && operand) return member(receiver, operand);
  if (/^\W+$/.test(node.name) && operand)
    return binary(node.name === "/" ? "//" : node.name, receiver, operand);
  // The block of `fetch` is its default.
  if (node.name === "fetch" && block) return binary("??", call(member(receiver, "fetch"), args), block);
  return block ? group("loop", [block]) : call(member(receiver, node.name), args);
}
