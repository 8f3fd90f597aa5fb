/** Reads the server's stored form of an expression. To have it turned back into SQL would take locks on its tables. */
import { type Effects, Pin } from "../sql/effects.js";
import { builtIn } from "./queries.js";

const setConfig = new RegExp(`\\{FUNCEXPR :funcid ${builtIn.setConfig} [^({]*\\(`, "g");
const braces = /\\[^]|[{})]/g;

/** Notes the settings that the calls of set_config in `tree` name. */
export function readSetConfigs(effects: Effects, tree: string): void {
  for (const { 0: head, index } of tree.matchAll(setConfig)) {
    const [name = "", , isLocal = ""] = argumentsAt(tree, index + head.length);
    if (constantBytes(isLocal)?.some((byte) => byte !== 0)) continue;
    // A text begins with four bytes of length.
    const text = constantBytes(name)?.subarray(4).toString("latin1");
    const parameter = /^\{PARAM :paramkind 0 :paramid (\d+)/.exec(name)?.[1];
    if (text !== undefined) effects.sets.add(text.toLowerCase());
    else if (parameter !== undefined) effects.setsByParameter.add(Number(parameter));
    else effects.keep(Pin.setting);
  }
}

/** The nodes of the list that begins at `start`. */
function argumentsAt(tree: string, start: number): string[] {
  const nodes: string[] = [];
  let depth = 0;
  braces.lastIndex = start;
  for (let mark = braces.exec(tree); mark && (depth > 0 || mark[0] !== ")"); mark = braces.exec(tree)) {
    if (mark[0] === "{" && depth++ === 0) start = mark.index;
    else if (mark[0] === "}" && --depth === 0) nodes.push(tree.slice(start, mark.index));
  }
  return nodes;
}

function constantBytes(node: string): Buffer | undefined {
  const bytes = /^\{CONST [^[]*\[ ([-\d ]*) \]/.exec(node)?.[1];
  return bytes === undefined ? undefined : Buffer.from(bytes.split(" ").map(Number));
}
