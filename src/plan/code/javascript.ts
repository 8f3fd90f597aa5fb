import { parse, type ParserPlugin } from "@babel/parser";
import type * as T from "@babel/types";
import { type Entry, type Node, nodesAt, type Parser } from "./syntax.js";

export const parseJavaScript: Parser = ({ path, text }) => {
  const plugins: ParserPlugin[] = ["typescript", "decorators-legacy"];
  if (!/\.[cm]?ts$/.test(path)) plugins.push("jsx");
  let program: T.Program;
  try {
    program = parse(text, {
      sourceType: "unambiguous",
      errorRecovery: true,
      attachComment: false,
      plugins,
    }).program;
  } catch (error) {
    return { op: "broken", line: (error as { loc?: { line: number } }).loc?.line ?? 1 };
  }

  const textOf = (node?: T.Node) => text.slice(node?.start ?? 0, node?.end ?? 0);
  const all = (nodes: readonly (T.Node | null)[]) => nodes.map((node) => lower(node));

  function lower(node: T.Node | null | undefined, label = ""): Node {
    const line = node?.loc?.start.line ?? 1;
    const { literal, name, member, call, group, assign, binary, branch, unary, table, give } = nodesAt(line);
    const exported = (key: string, value: Node) =>
      assign(member(member(name("module"), "exports"), key), value);
    if (!node) return literal(null);
    switch (node.type) {
      case "StringLiteral":
      case "NumericLiteral":
      case "BooleanLiteral":
        return literal(node.value);
      case "NullLiteral":
        return literal(null);
      case "Identifier":
        return node.name === "undefined" ? literal(null) : name(node.name);
      case "PrivateName":
        return name(node.id.name);
      case "ThisExpression":
        return name("this");
      case "Super":
        return name("super");
      case "MetaProperty":
        return name("process");
      case "TemplateLiteral": {
        const parts = [...node.quasis, ...node.expressions].sort(
          (a, b) => (a.start ?? 0) - (b.start ?? 0) || (a.end ?? 0) - (b.end ?? 0),
        );
        return group("text", all(parts));
      }
      case "TemplateElement":
        return literal(node.value.cooked ?? "");
      case "MemberExpression":
      case "OptionalMemberExpression":
        return member(lower(node.object), keyOf(node.property, node.computed));
      case "CallExpression":
      case "OptionalCallExpression":
      case "NewExpression": {
        const [first] = node.arguments;
        const imports = /^(import|require)$/.test(textOf(node.callee));
        if (imports && first?.type === "StringLiteral") return { op: "import", module: first.value, line };
        const beside = imports && /^__dirname \+ ["'](\/[^"']+)["']$/.exec(textOf(first));
        if (beside) return { op: "import", module: `.${beside[1] ?? ""}`, line };
        const isRoute = first?.type === "StringLiteral" && first.value.startsWith("/");
        return call(
          lower(node.callee),
          node.arguments.map((arg) => lower(arg, isRoute ? "a route" : "")),
        );
      }
      case "ObjectExpression":
      case "ObjectPattern":
        return table(node.properties.map(entryOf));
      case "ArrayExpression":
      case "ArrayPattern":
        return group("list", all(node.elements));
      case "AssignmentPattern":
        return binary("=", lower(node.left), lower(node.right));
      case "BinaryExpression":
      case "LogicalExpression":
        return binary(node.operator, lower(node.left), lower(node.right));
      case "UnaryExpression":
        if (node.operator === "+") return call(name("Number"), [lower(node.argument)]);
        if (node.operator === "typeof") return call(name("typeof"), [lower(node.argument)]);
        return "!-".includes(node.operator)
          ? unary(node.operator, lower(node.argument))
          : group("other", [lower(node.argument)]);
      case "UpdateExpression":
        return assign(lower(node.argument), group("other"), false);
      case "ConditionalExpression":
      case "IfStatement":
        return branch(lower(node.test), lower(node.consequent), lower(node.alternate));
      case "SwitchStatement":
        return node.cases.reduceRight((otherwise, { test }, index) => {
          const arm = node.cases.slice(index).find((next) => next.consequent.length > 0);
          const body = group("block", all(arm?.consequent ?? []));
          return test ? branch(binary("==", lower(node.discriminant), lower(test)), body, otherwise) : body;
        }, literal(null));
      case "AssignmentExpression": {
        const [target, value] = [lower(node.left), lower(node.right)];
        const operator = node.operator.slice(0, -1);
        return assign(target, operator ? binary(operator, target, value) : value, false);
      }
      case "VariableDeclaration":
        return group("block", node.declare ? [] : all(node.declarations));
      case "VariableDeclarator":
        return assign(lower(node.id), lower(node.init, node.id.type === "Identifier" ? node.id.name : ""));
      case "FunctionDeclaration":
        return assign(name(node.id?.name ?? "default"), routine(node, node.id?.name ?? ""));
      case "FunctionExpression":
      case "ArrowFunctionExpression":
        return routine(node, label);
      case "ClassDeclaration":
      case "ClassExpression": {
        const title = node.id?.name ?? label;
        const [bases, body] = [
          node.superClass ? [lower(node.superClass)] : [],
          group("block", all(node.body.body)),
        ];
        const made: Node = { op: "class", name: title, bases, body, line };
        const declared = node.type === "ClassDeclaration" ? assign(name(title), made) : made;
        return group("block", [...all(node.decorators ?? []), declared]);
      }
      case "ClassMethod":
      case "ClassPrivateMethod":
        return assign(lower(node.key), routine(node, node.key.type === "Identifier" ? node.key.name : ""));
      case "ClassProperty":
      case "ClassPrivateProperty":
        return node.value ? assign(lower(node.key), lower(node.value)) : literal(null);
      case "ImportDeclaration": {
        const module: Node = { op: "import", module: node.source.value, line };
        const bindings = node.specifiers.map((specifier) => {
          if (specifier.type === "ImportNamespaceSpecifier") return assign(lower(specifier.local), module);
          const key = specifier.type === "ImportSpecifier" ? keyOf(specifier.imported, false) : "default";
          return assign(lower(specifier.local), member(module, key));
        });
        return group("block", bindings);
      }
      case "ExportDefaultDeclaration": {
        const id = "id" in node.declaration ? node.declaration.id : undefined;
        if (id) return group("block", [lower(node.declaration), exported("default", lower(id))]);
        return exported("default", lower(node.declaration));
      }
      case "TSExportAssignment":
        return exported("default", lower(node.expression));
      case "ExportNamedDeclaration": {
        // A file's own names are visible to its importers, so only renamings need work.
        const module: Node | null | undefined = node.source && {
          op: "import",
          module: node.source.value,
          line,
        };
        const renamed = node.specifiers.flatMap((specifier) => {
          if (specifier.type !== "ExportSpecifier" || specifier.exported.type !== "Identifier") return [];
          const { local } = specifier;
          return exported(specifier.exported.name, module ? member(module, local.name) : lower(local));
        });
        return group("block", [lower(node.declaration), ...renamed]);
      }
      case "ExportAllDeclaration":
        return { op: "import", module: node.source.value, everything: true, line };
      case "Program":
      case "BlockStatement":
        return group("block", all(node.body.toSorted((a, b) => Number(isHoisted(b)) - Number(isHoisted(a)))));
      case "TryStatement":
        return lower(node.block);
      case "ForStatement":
      case "WhileStatement":
      case "DoWhileStatement":
        return group("loop", [lower(node.body)]);
      case "ForOfStatement":
      case "ForInStatement":
        return group("each", [lower(node.body)]);
      case "ReturnStatement":
        return give(lower(node.argument));
      case "ThrowStatement":
        return { op: "throw", line };
      case "AwaitExpression":
        return lower(node.argument);
      case "TSParameterProperty":
        return lower(node.parameter);
      case "ExpressionStatement":
      case "Decorator":
      case "TSAsExpression":
      case "TSSatisfiesExpression":
      case "TSNonNullExpression":
      case "TSTypeAssertion":
      case "TSInstantiationExpression":
        return lower(node.expression, label);
      default:
        return group("other");
    }
  }

  function keyOf(key: T.Node, computed: boolean): Node {
    const lowered = lower(key);
    return !computed && lowered.op === "name" ? nodesAt(lowered.line).literal(lowered.name) : lowered;
  }

  function entryOf(property: T.ObjectExpression["properties"][number] | T.RestElement): Entry {
    if (property.type === "SpreadElement" || property.type === "RestElement")
      return { value: lower(property.argument) };
    const label = property.key.type === "Identifier" ? property.key.name : "";
    const value = property.type === "ObjectMethod" ? routine(property, label) : lower(property.value, label);
    return { key: keyOf(property.key, property.computed), value };
  }

  function routine(node: T.Function, title: string): Node {
    const line = node.loc?.start.line ?? 1;
    const { assign, member, name, group, give } = nodesAt(line);
    const kept = node.params.flatMap((param) =>
      param.type === "TSParameterProperty" && param.parameter.type === "Identifier"
        ? assign(member(name("this"), param.parameter.name), lower(param.parameter))
        : [],
    );
    return {
      op: "function",
      name: title,
      params: all(node.params),
      self: node.type === "ArrowFunctionExpression" ? undefined : "this",
      isHandler: /^(a route|GET|POST|PUT|PATCH|DELETE)$/.test(title),
      getter: "kind" in node && node.kind === "get",
      body:
        node.body.type === "BlockStatement"
          ? group("block", [...kept, lower(node.body)])
          : give(lower(node.body)),
      source: textOf(node),
      line,
    };
  }

  return lower(program);
};

function isHoisted(node: T.Statement): boolean {
  const inner = node.type === "ExportNamedDeclaration" ? node.declaration : node;
  return inner?.type === "FunctionDeclaration" || node.type === "ImportDeclaration";
}
