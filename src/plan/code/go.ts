import type { SyntaxNode } from "@lezer/common";
import { parser } from "@lezer/go";
import { brokenLine, childrenOf, type Repair, repaired } from "./lezer.js";
import { type Entry, type Node, nodesAt, type Parser } from "./syntax.js";

/** Valid Go that the grammar lacks, and text of the same length that it reads. */
const repairs: Repair[] = [
  // It ends no statement after these words, so they are read as names.
  [/\b(true|false|nil)\b/g, (word) => word.toUpperCase()],
  [/(?<=\s)\/\*[^`\n]*\*\/(?=[ \t]*$)/gm, () => ""],
  [/\b_(?=\d)/g, () => "x"],
  [/\bfor range\b/g, () => "for"],
];

export const goTree = (text: string) => parser.parse(repaired(text, repairs));

export const parseGo: Parser = (source) => {
  const tree = goTree(source.text);
  const broken = brokenLine(tree, source);
  if (broken !== undefined) return { op: "broken", line: broken };
  const textOf = (node: SyntaxNode | null | undefined) => (node ? source.text.slice(node.from, node.to) : "");
  const all = (nodes: readonly SyntaxNode[]) => nodes.map(lower);

  function lower(node: SyntaxNode | null | undefined): Node {
    const line = source.lineAt(node?.from ?? 0);
    const { literal, name, member, call, group, assign, binary, branch, unary, table, give } = nodesAt(line);
    if (!node) return literal(null);
    const parts = childrenOf(node);
    const [first, second] = parts;
    const last = parts.at(-1);
    const several = (nodes: SyntaxNode[]) =>
      nodes.length === 1 ? lower(nodes[0]) : group("list", all(nodes));
    switch (node.name) {
      case "Number":
        return literal(Number(textOf(node).replaceAll("_", "")));
      case "String":
        return literal(textOf(node).slice(1, -1));
      case "VariableName":
        if (/^(true|false|nil)$/.test(textOf(node)))
          return literal(textOf(node) === "nil" ? null : textOf(node) === "true");
        return name(textOf(node));
      case "DefName":
      case "TypeName":
        return name(textOf(node));
      case "SelectorExpr":
      case "QualifiedType":
        return member(lower(first), textOf(last));
      case "IndexExpr":
        return member(lower(first), lower(second));
      case "CallExpr": {
        const [callee, args] = [textOf(first), all(childrenOf(last))];
        if (/^(panic|os\.Exit|\w+\.(Fatal|Panic)\w*)$/.test(callee)) return { op: "throw", line };
        const [target, ...rest] = args;
        if (target && /^p?flag\.\w+Var$/.test(callee))
          return assign(target, call(name("flag.Int"), rest), false);
        // What is handed a number's address may store anything there.
        const pointers = childrenOf(last).filter(
          (arg) => /[sS]can|Var/.test(callee) && textOf(arg).startsWith("&"),
        );
        const stores = pointers.map((arg) => assign(lower(arg), group("other"), false));
        return group("block", [...stores, call(lower(first), args)]);
      }
      case "TypedLiteral":
        return call(name("struct"), [lower(first), lower(last)]);
      case "LiteralValue":
        return table(parts.flatMap(keyed));
      case "StructType":
        return table(childrenOf(last).flatMap(field));
      case "TypeSpec":
        return assign(lower(first), lower(last));
      case "BinaryExp":
        // A library's call is taken to succeed.
        if (/^err [!=]= nil$/.test(textOf(node)))
          return binary(textOf(second), call(name("failure"), [lower(first)]), lower(last));
        return binary(textOf(second) === "/" ? "//" : textOf(second), lower(first), lower(last));
      case "UnaryExp":
        return unary(textOf(first), lower(second));
      case "ParenthesizedExpr":
      case "ExprStatement":
      case "GoStatement":
      case "PointerType":
        return lower(last);
      case "VarDecl":
      case "VarSpec":
      case "ConstSpec":
      case "Assignment": {
        if (first?.name === "var") return lower(second);
        const at = parts.findIndex((part) => /^(:?=|UpdateOp)$/.test(part.name));
        const targets = parts
          .slice(0, at < 0 ? undefined : at)
          .filter((part) => node.name === "Assignment" || part.name === "DefName");
        const zero = (target: SyntaxNode) => assign(lower(target), call(name("struct"), [lower(last)]));
        if (at < 0) return group("block", targets.map(zero));
        const value = parts[at]?.name === "UpdateOp" ? group("other") : several(parts.slice(at + 1));
        return assign(several(targets), value, node.name !== "Assignment");
      }
      case "ImportSpec": {
        const module = textOf(last).slice(1, -1);
        const alias = parts.length > 1 ? textOf(first) : module.replace(/\/v\d+$/, "").replace(/.*\//, "");
        return assign(name(alias), { op: "import", module, line });
      }
      case "IfStatement": {
        const at = parts.findIndex((part) => part.name === "Block");
        return group("block", [
          ...all(parts.slice(1, at - 1)),
          branch(lower(parts[at - 1]), lower(parts[at]), lower(parts[at + 2])),
        ]);
      }
      case "SwitchStatement": {
        const arms: { tests: Node[]; body: Node[] }[] = [];
        for (const part of childrenOf(last)) {
          const isTest = (test: SyntaxNode) => !/^(case|default|:)$/.test(test.name);
          if (part.name === "Case") arms.push({ tests: all(childrenOf(part).filter(isTest)), body: [] });
          else arms.at(-1)?.body.push(lower(part));
        }
        const subject = parts.length > 2 ? lower(parts.at(-2)) : literal(true);
        return arms.reduceRight<Node>(
          (otherwise, { tests, body }) =>
            tests.length === 0
              ? group("block", body)
              : branch(binary("in", subject, group("list", tests)), group("block", body), otherwise),
          literal(null),
        );
      }
      case "ForStatement":
        return group(/^[^{]*\brange \D/.test(textOf(node)) ? "each" : "loop", [lower(last)]);
      case "ReturnStatement":
        // Returning an error is Go's throw.
        if (/^(errors\.\w+|fmt\.Errorf)\(/.test(textOf(last))) return { op: "throw", line };
        return give(several(parts.slice(1)));
      case "FunctionDecl":
      case "MethodDecl":
      case "FunctionLiteral":
        return routine(node);
      case "SourceFile": {
        const order = (part: SyntaxNode) =>
          ["ImportDecl", "FunctionDecl", "MethodDecl", "ConstDecl", "TypeDecl"].indexOf(part.name) >>> 0;
        return group("block", all(parts.toSorted((a, b) => order(a) - order(b))));
      }
      case "Block":
      case "SpecList":
      case "ImportDecl":
      case "ConstDecl":
      case "TypeDecl":
        return group("block", all(parts));
      default:
        return group("other");
    }
  }

  function keyed(element: SyntaxNode): Entry[] {
    const key = textOf(element.getChild("Key")).replaceAll('"', "");
    return key ? [{ key: nodesAt(0).literal(key), value: lower(element.lastChild) }] : [];
  }

  /** A struct's field. Libraries fill one that is tagged `env:"NAME"` from the environment. */
  function field(node: SyntaxNode): Entry[] {
    const { literal, name, call } = nodesAt(source.lineAt(node.from));
    const tags = textOf(node.getChild("String"));
    const variable = /\benv(?:config)?:"(\w+)/.exec(tags)?.[1];
    const fallback = /(?:[dD]efault:"|,\s*default=)([^",]*)/.exec(tags)?.[1];
    const type = /prefix/i.test(tags)
      ? name("?")
      : lower(childrenOf(node).find((part) => part.name.includes("Type")));
    const args = [variable ?? [], fallback ?? []].flat().map(literal);
    const value = variable ? call(name("getenv"), args) : call(name("struct"), [type]);
    return node.getChildren("FieldName").map((key) => ({ key: literal(textOf(key)), value }));
  }

  function routine(node: SyntaxNode): Node {
    const line = source.lineAt(node.from);
    const { assign, name } = nodesAt(line);
    const lists = node
      .getChildren("Parameters")
      .map((list) => childrenOf(list).flatMap((param) => param.getChildren("DefName")));
    const self = node.name === "MethodDecl" ? textOf(lists.shift()?.[0]) : undefined;
    const title = textOf(node.getChild("DefName") ?? node.getChild("FieldName"));
    const [params, body] = [all(lists[0] ?? []), lower(node.getChild("Block"))];
    const isHandler = /^[^{]*(http\.Request|(gin|echo)\.Context|fiber\.Ctx)\b/.test(textOf(node));
    const made: Node = {
      op: "function",
      name: title,
      params,
      self,
      isHandler,
      body,
      source: textOf(node),
      line,
    };
    return title ? assign(name(self === undefined ? title : `.${title}`), made) : made;
  }

  return lower(tree.topNode);
};
