import type { SyntaxNode } from "@lezer/common";
import { parser } from "@lezer/python";
import { brokenLine, childrenOf, commaGroups, type Repair, repaired } from "./lezer.js";
import { type Entry, type Node, nodesAt, type Parser } from "./syntax.js";

const operators: Record<string, string> = { or: "||", and: "&&", is: "==", "is not": "!=" };

const blank = (text: string) => " ".repeat(text.length);

/** Valid Python that the grammar lacks, and text of the same length that it reads. */
const repairs: Repair[] = [
  [/\byield(?=[ \t]*([)#]|$))/gm, () => "None"],
  [/(?<![\w.])\d+\.(?![\w.])/g, (number) => number.replace(".", "0")],
  [/(?<![\w\\])t(?=r?["'])/g, () => "f"],
  [/\*(?<=(\bfor [\w, ]*|\w\[([\w, ]*, ?)?)\*)(?=\w)/g, () => ""],
  // It misreads a bracket after `with`, so its items become a tuple's. It takes only a name after `as`.
  [
    /\bwith \((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\)(?=:)/g,
    (items) => items.replace(/ as \w+/g, blank),
  ],
  [/\bwith (?=\()/g, () => "with-"],
  [/(?<=\bas )(\([\w\s,.*]*\)|\w+[.[][\w.[\]]+)(?=[ \t]*[:,])/g, () => "x"],
  [
    /^[ \t]*case (.*[{([]\n(.*\n){0,20}?)?.*:$/gm,
    (head) => head.replace(/(?<=\w)\(\)/g, blank).replace(/\[\]|\{\}|\(\)/g, "_ "),
  ],
];

export const pythonTree = (text: string) => parser.parse(repaired(text, repairs));

export const parsePython: Parser = (source) => {
  const tree = pythonTree(source.text);
  const broken = brokenLine(tree, source);
  if (broken !== undefined) return { op: "broken", line: broken };
  const textOf = (node: SyntaxNode | undefined) => (node ? source.text.slice(node.from, node.to) : "");
  const all = (nodes: readonly SyntaxNode[]) => nodes.map((node) => lower(node));

  function lower(node: SyntaxNode | undefined, decorators = ""): Node {
    const line = source.lineAt(node?.from ?? 0);
    const { literal, name, member, call, group, assign, binary, branch, unary, table, give } = nodesAt(line);
    if (!node) return literal(null);
    const parts = childrenOf(node);
    const [first, second, third] = parts;
    const last = parts.at(-1);
    switch (node.name) {
      case "Number":
        return literal(Number(textOf(node).replaceAll("_", "")));
      case "Boolean":
        return literal(textOf(node) === "True");
      case "None":
        return literal(null);
      case "String":
      case "FormatString":
        return quoted(node);
      case "ContinuedString":
        return group("text", all(parts));
      case "VariableName":
        return name(textOf(node));
      case "MemberExpression":
        if (last?.name === "PropertyName") return member(lower(first), textOf(last));
        return member(lower(first), lower(second?.name === "Subscript" ? childrenOf(second)[0] : second));
      case "CallExpression": {
        const groups = commaGroups(second);
        const isNamed = (argument: SyntaxNode[]) =>
          argument[1]?.name === "AssignOp" || argument[0]?.name === "**";
        const named = groups.filter(isNamed).map(([key, ...rest]): Entry => ({
          key: key?.name === "**" ? undefined : literal(textOf(key)),
          value: lower(rest.at(-1)),
        }));
        const plain = groups.filter((argument) => !isNamed(argument));
        const args = plain.map((argument) => (argument.length > 1 ? group("other") : lower(argument[0])));
        return call(lower(first), args, named);
      }
      case "DictionaryExpression": {
        const pairs = commaGroups(node).map((pair) => [
          pair[0]?.name === "**" ? undefined : pair[0],
          pair.at(-1),
        ]);
        return table(pairs.map(([key, value]) => ({ key: key && lower(key), value: lower(value) })));
      }
      case "ArrayExpression":
      case "TupleExpression":
      case "SetExpression":
        return group("list", all(parts));
      case "BinaryExpression": {
        const operator = parts.slice(1, -1).map(textOf).join(" ");
        if (operator === "not in") return unary("!", binary("in", lower(first), lower(last)));
        return binary(operators[operator] ?? operator, lower(first), lower(last));
      }
      case "UnaryExpression":
        return unary(textOf(first), lower(second));
      case "ConditionalExpression":
        return branch(lower(third), lower(first), lower(last));
      case "NamedExpression":
        return assign(lower(first), lower(last));
      case "ParenthesizedExpression":
      case "AwaitExpression":
      case "ExpressionStatement":
        return lower(last);
      case "AssignStatement":
        return assignment(parts, line);
      case "UpdateStatement":
        return assign(lower(first), binary(textOf(second).slice(0, -1), lower(first), lower(last)));
      case "IfStatement":
        return conditional(parts, line);
      case "Script":
      case "Body":
      case "StatementGroup":
        return group("block", all(parts.filter((part) => part.name !== ":")));
      case "TryStatement":
        return lower(node.getChild("Body") ?? undefined);
      case "WithStatement": {
        const bound = (part: SyntaxNode) =>
          part.prevSibling?.name === "as" ? assign(lower(part), group("other")) : lower(part);
        return group("block", parts.map(bound));
      }
      case "ForStatement":
      case "WhileStatement":
        return group(
          /^(while|for .* in range\()/.test(textOf(node)) ? "loop" : "each",
          all(node.getChildren("Body")),
        );
      case "DecoratedStatement":
        return lower(last, parts.slice(0, -1).map(textOf).join());
      case "FunctionDefinition":
      case "LambdaExpression":
        return routine(node, decorators);
      case "ClassDefinition": {
        const bases = all(
          commaGroups(node.getChild("ArgList"))
            .filter(({ length }) => length === 1)
            .flat(),
        );
        return assign(lower(second), { op: "class", name: textOf(second), bases, body: lower(last), line });
      }
      case "ReturnStatement":
        return give(parts.length > 2 ? group("list", all(parts.slice(1))) : lower(second));
      case "RaiseStatement":
        return { op: "throw", line };
      case "ImportStatement":
        return imports(textOf(node), line);
      default:
        return group("other");
    }
  }

  function quoted(node: SyntaxNode): Node {
    const { literal, group } = nodesAt(source.lineAt(node.from));
    const [opening = "", quote = ""] = /^\w*("""|'''|"|')/.exec(textOf(node)) ?? [];
    const parts: Node[] = [];
    let done = node.from + opening.length;
    for (const replacement of node.getChildren("FormatReplacement")) {
      parts.push(literal(source.text.slice(done, replacement.from)), lower(childrenOf(replacement)[0]));
      done = replacement.to;
    }
    const tail = literal(source.text.slice(done, node.to - quote.length));
    return parts.length > 0 ? group("text", [...parts, tail]) : tail;
  }

  function assignment(parts: SyntaxNode[], line: number): Node {
    const { assign, group } = nodesAt(line);
    const sides: SyntaxNode[][] = [[]];
    for (const part of parts) {
      if (part.name === "AssignOp") sides.push([]);
      else if (part.name !== "TypeDef") sides.at(-1)?.push(part);
    }
    const lowered = sides.map((side) => (side.length === 1 ? lower(side[0]) : group("list", all(side))));
    // `size: int` alone declares a field, which a settings class fills from the environment.
    if (lowered.length === 1) lowered.push(nodesAt(line).literal(null));
    return lowered.reduceRight((value, target) => assign(target, value));
  }

  function conditional([keyword, test, body, ...rest]: SyntaxNode[], line: number): Node {
    if (keyword?.name === "else" || !keyword) return lower(test);
    return nodesAt(line).branch(lower(test), lower(body), conditional(rest, line));
  }

  function routine(node: SyntaxNode, decorators: string): Node {
    const line = source.lineAt(node.from);
    const { binary, assign, name, give, table } = nodesAt(line);
    const params = commaGroups(node.getChild("ParamList")).flatMap(([first, ...rest]) => {
      if (first?.name === "**") return table([{ value: lower(rest[0]) }]);
      if (first?.name !== "VariableName") return [];
      return rest.some((part) => part.name === "AssignOp")
        ? binary("=", lower(first), lower(rest.at(-1)))
        : lower(first);
    });
    const [receiver] = params;
    const self = receiver?.op === "name" && /^(self|cls)$/.test(receiver.name) ? receiver.name : undefined;
    const isLambda = node.name === "LambdaExpression";
    const title = isLambda ? "" : textOf(node.getChild("VariableName") ?? undefined);
    const body = lower(childrenOf(node).at(-1));
    const made: Node = {
      op: "function",
      name: title,
      params: params.slice(self ? 1 : 0),
      self,
      getter: /property|computed_field/.test(decorators),
      cached: /cache|memoize/.test(decorators),
      // FastAPI runs a plain generator, as a dependency, for each request.
      isHandler: decorators
        ? /\.(get|post|put|patch|delete|route|websocket|task)\b|shared_task/.test(decorators)
        : title !== "lifespan" && /^\s*yield\b/m.test(textOf(node)),
      body: isLambda ? give(body) : body,
      source: textOf(node),
      line,
    };
    return isLambda ? made : assign(name(title), made);
  }

  return lower(tree.topNode);
};

function imports(statement: string, line: number): Node {
  const { assign, name, member, group } = nodesAt(line);
  const plain = statement.replace(/#.*|[()\\]/g, " ");
  const [, from, names = ""] = /^(?:from\s+(\S+)\s+)?import\s+(.*)$/s.exec(plain) ?? [];
  const bindings = names.split(",").flatMap((item): Node | [] => {
    const [what = "", , alias] = item.trim().split(/\s+/);
    if (what === "") return [];
    if (from !== undefined && what === "*") return { op: "import", module: from, everything: true, line };
    if (from !== undefined)
      return assign(name(alias ?? what), member({ op: "import", module: from, line }, what));
    const module = alias ? what : what.replace(/\..*/, "");
    return assign(name(alias ?? module), { op: "import", module, line });
  });
  return group("block", bindings);
}
