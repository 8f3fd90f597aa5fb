import type { SyntaxNode, Tree } from "@lezer/common";
import type { Document } from "../files/document.js";

export type Repair = readonly [RegExp, (text: string) => string];

/** Text for a grammar to read. Every offset stays, so the tree still points into the original. */
export function repaired(text: string, repairs: readonly Repair[]): string {
  return repairs.reduce(
    (all, [pattern, change]) => all.replace(pattern, (part) => change(part).padEnd(part.length)),
    `${text}\n`,
  );
}

/** A node's children, less comments and the brackets and commas between them. */
export function childrenOf(node: SyntaxNode | null | undefined): SyntaxNode[] {
  const children = [];
  for (let child = node?.firstChild; child; child = child.nextSibling) {
    if (!/Comment$|^[()[\]{};,]$/.test(child.name)) children.push(child);
  }
  return children;
}

/** A node's children, in the groups that its commas make. */
export function commaGroups(node: SyntaxNode | null | undefined): SyntaxNode[][] {
  const groups: SyntaxNode[][] = [[]];
  for (let child = node?.firstChild; child; child = child.nextSibling) {
    if (child.name === ",") groups.push([]);
    else if (!/Comment$|^[()[\]{}]$/.test(child.name)) groups.at(-1)?.push(child);
  }
  return groups.filter((group) => group.length > 0);
}

/**
 * The line of the first syntax error that could touch a figure. These grammars recover from errors, and lag behind
 * their languages, so an error in a statement about something else does not spoil the file.
 */
export function brokenLine(tree: Tree, source: Document): number | undefined {
  for (const statement of childrenOf(tree.topNode)) {
    let offset: number | undefined;
    statement.cursor().iterate(({ type, from }) => {
      if (type.isError) offset ??= from;
    });
    if (offset === undefined) continue;
    const around = source.text.slice(source.text.lastIndexOf("\n", statement.from) + 1, statement.to + 80);
    if (/pool|conn|engine|database|overflow|workers|threads/i.test(around))
      return source.lineAt(Math.min(offset, source.text.trimEnd().length));
  }
  return undefined;
}
