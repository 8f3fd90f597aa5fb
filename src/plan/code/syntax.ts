import type { Document } from "../files/document.js";

/** The little that all our languages share. Each parser's tree is lowered to this, and the rest is `other`. */
export type Node = { readonly line: number } & (
  | { readonly op: "literal"; readonly value: string | number | boolean | null }
  | { readonly op: "name"; readonly name: string }
  | { readonly op: "member"; readonly object: Node; readonly key: Node }
  | { readonly op: "call"; readonly callee: Node; readonly args: Node[]; readonly named?: Entry[] }
  | { readonly op: "table"; readonly entries: readonly Entry[] }
  | { readonly op: Group; readonly parts: readonly Node[] }
  | { readonly op: "binary"; readonly operator: string; readonly left: Node; readonly right: Node }
  | { readonly op: "if"; readonly test: Node; readonly then: Node; readonly otherwise: Node }
  /** A target is a name, a member, or a table or list of targets. The binary `=` gives a target its default. */
  | { readonly op: "assign"; readonly target: Node; readonly value: Node; readonly declares: boolean }
  | FunctionNode
  | { readonly op: "class"; readonly name: string; readonly bases: readonly Node[]; readonly body: Node }
  | { readonly op: "return"; readonly value: Node }
  | { readonly op: "throw" }
  | { readonly op: "import"; readonly module: string; readonly everything?: boolean }
);

/** `each` is a loop over items, and `loop` any other. */
type Group = "list" | "text" | "block" | "loop" | "each" | "other";

export interface FunctionNode {
  readonly op: "function";
  readonly line: number;
  readonly name: string;
  readonly params: readonly Node[];
  /** What a method calls its receiver. */
  readonly self?: string;
  readonly getter?: boolean;
  readonly cached?: boolean;
  /** It runs for each request or job. */
  readonly isHandler?: boolean;
  readonly body: Node;
  readonly source: string;
}

/** With no key, the value's own entries are spread. */
export interface Entry {
  readonly key?: Node;
  readonly value: Node;
}

/** A file's statements, or the line where it stops making sense. */
export type Parser = (source: Document) => Node | { readonly op: "broken"; readonly line: number };

export type Language = "javascript" | "python" | "go" | "ruby" | "elixir";

/** Shorthands that make nodes on one line. */
export function nodesAt(line: number) {
  const at = <const T>(node: T) => ({ ...node, line });
  const literal = (value: string | number | boolean | null): Node => at({ op: "literal", value });
  const binary = (operator: string, left: Node, right: Node): Node =>
    at({ op: "binary", operator, left, right });
  const branch = (test: Node, then: Node, otherwise = literal(null)): Node =>
    at({ op: "if", test, then, otherwise });
  return {
    literal,
    binary,
    branch,
    name: (name: string): Node => at({ op: "name", name }),
    member: (object: Node, key: Node | string): Node =>
      at({ op: "member", object, key: typeof key === "string" ? literal(key) : key }),
    call: (callee: Node, args: Node[], named?: Entry[]): Node => at({ op: "call", callee, args, named }),
    table: (entries: readonly Entry[]): Node => at({ op: "table", entries }),
    group: (op: Group, parts: readonly Node[] = []): Node => at({ op, parts }),
    assign: (target: Node, value: Node, declares = true): Node =>
      at({ op: "assign", target, value, declares }),
    give: (value: Node): Node => at({ op: "return", value }),
    unary: (operator: string, operand: Node): Node => {
      if (operator === "!" || operator === "not") return branch(operand, literal(false), literal(true));
      return operator === "-" ? binary("-", literal(0), operand) : operand;
    },
  };
}
