import type { SyntaxNode } from "@lezer/common";
import { parser } from "lezer-elixir";
import { brokenLine, childrenOf } from "./lezer.js";
import { type Node, nodesAt, type Parser } from "./syntax.js";

const operators: Record<string, string> = { or: "||", and: "&&", "<>": "+" };

export const parseElixir: Parser = (source) => {
  const tree = parser.parse(source.text);
  const broken = brokenLine(tree, source);
  if (broken !== undefined) return { op: "broken", line: broken };
  const textOf = (node: SyntaxNode | undefined) => (node ? source.text.slice(node.from, node.to) : "");

  function lower(node: SyntaxNode | null | undefined): Node {
    const line = source.lineAt(node?.from ?? 0);
    const { literal, name, member, call, group, assign, binary, unary, table } = nodesAt(line);
    if (!node) return literal(null);
    const parts = childrenOf(node);
    const [first, second] = parts;
    const last = parts.at(-1);
    switch (node.name) {
      case "Integer":
        return literal(Number(textOf(node).replaceAll("_", "")));
      case "Boolean":
        return literal(textOf(node) === "true");
      case "Nil":
        return literal(null);
      case "Atom":
        return literal(textOf(node).slice(1));
      case "QuotedContent":
        return literal(textOf(node));
      case "String":
        return group("text", parts.map(lower));
      case "Identifier":
      case "Alias":
        return name(textOf(node));
      case "Interpolation":
      case "Right":
        return lower(last);
      case "Dot":
        return member(lower(first), textOf(last));
      case "Keywords": {
        const keyOf = (pair: SyntaxNode) => literal(textOf(childrenOf(pair)[0]).replace(/:\s*$/, ""));
        return table(parts.map((pair) => ({ key: keyOf(pair), value: lower(pair.lastChild) })));
      }
      case "List":
        return last?.name === "Keywords" ? lower(last) : group("list", parts.map(lower));
      case "UnaryOperator":
        return unary(textOf(first), lower(last));
      case "PipeOperator": {
        const step = lower(last);
        return step.op === "call"
          ? { ...step, args: [lower(first), ...step.args] }
          : call(step, [lower(first)]);
      }
      case "Call":
      case "KernelCall":
        return invocation(node, line);
      case "Source":
      case "Block":
      case "Body":
      case "DoBlock":
      case "ElseBlock":
        return group(
          "block",
          parts.filter((part) => !/^(do|else|end|ElseBlock)$/.test(part.name)).map(lower),
        );
      default: {
        if (!node.name.endsWith("Operator") || parts.length !== 3) return group("other");
        const operator = textOf(second);
        if (operator === "=") return assign(lower(first), lower(last));
        return binary(operators[operator] ?? operator, lower(first), lower(last));
      }
    }
  }

  function invocation(node: SyntaxNode, line: number): Node {
    const { call, branch, binary, literal, group, assign } = nodesAt(line);
    const callee = textOf(childrenOf(node)[0]);
    const args = childrenOf(node.getChild("Arguments")).map(lower);
    const [subject = literal(null), options] = args;
    const block = node.getChild("DoBlock");
    if (callee === "raise") return { op: "throw", line };
    if (callee === "if" || callee === "unless") {
      const inline = (key: string) =>
        (options?.op === "table" ? options.entries : []).find(
          (entry) => entry.key?.op === "literal" && entry.key.value === key,
        )?.value ?? literal(null);
      const [yes, no] = block
        ? [lower(block), lower(block.getChild("ElseBlock"))]
        : [inline("do"), inline("else")];
      return callee === "if" ? branch(subject, yes, no) : branch(subject, no, yes);
    }
    if (callee === "case" && block) {
      const arm = (otherwise: Node, clause: SyntaxNode): Node => {
        const [pattern, body] = [lower(childrenOf(clause.firstChild)[0]), lower(clause.lastChild)];
        if (pattern.op === "name") return group("block", [assign(pattern, subject), body]);
        return branch(binary("==", subject, pattern), body, otherwise);
      };
      return block.getChildren("StabClause").reduceRight(arm, { op: "throw", line });
    }
    return block ? group("loop", [lower(block)]) : call(lower(node.firstChild), args);
  }

  return lower(tree.topNode);
};
