/** One thing in the catalogue that runs code, or leads to some: what it does itself, and what it refers to. */
import { fromHex } from "../session/questions.js";
import { Effects } from "../sql/effects.js";
import { scanBody, scanPiece } from "../sql/scan.js";
import type { ObjectRow, Activation } from "./queries.js";
import { readSetConfigs } from "./trees.js";
import { innerDepth, lowerName, readUses } from "./uses.js";

export interface CatalogueObject {
  readonly kind: string;
  readonly activation: Activation;
  /** The id and the name of the function, relation or type that it belongs to. */
  readonly owner: string;
  readonly name: string;
  readonly own: Readonly<Effects>;
  /** What its stored expressions refer to, as `idKey`s. */
  readonly references: readonly string[];
  /** A function's text, as SQL, and the words in it that may name something, each with how it is used. */
  readonly source: string;
  readonly uses: ReadonlyMap<string, readonly Activation[]>;
  readonly parameters: readonly string[];
  /** An OUT parameter comes before an argument, so `$2` need not be the second of a call. */
  readonly isShifted: boolean;
  /** Why its text does not show all that it does. */
  readonly unreadable: string | undefined;
  readonly isExtension: boolean;
  /** What its comment declares, after `fairgate:`. */
  readonly declared: readonly string[] | undefined;
}

export function idKey(activation: Activation, id: string | number): string {
  return `${activation} ${id}`;
}

const statementStart =
  /['$]\s*(?:select|insert|update|delete|merge|with|create|alter|drop|truncate|set|reset|copy|grant|revoke|call|refresh|lock|analyze|vacuum|comment|notify|listen)\b/i;
const executesValue = /\bexecute\s+(?!format\b|function\b|procedure\b|on\b|e?'|\$\w*\$)/i;
const executedName = /\bexecute\s+(?:format\s*\(\s*'%s'\s*,\s*)?(\$\d+|\w+)/gi;
const quotedText = /"((?:[^"\\\n]|\\.)*)"|'((?:[^'\\\n]|\\.)*)'|`([^`]*)`/g;

export function readObject(row: ObjectRow): CatalogueObject {
  const text = (hex: string | null): string => fromHex(hex ?? "");
  const parameters = text(row.parameters).split(",").map(lowerName);
  const { own, source, unreadable } = readCode(row.language, text(row.source), parameters);
  if (row.tree !== null) readSetConfigs(own, text(row.tree));
  const uses = new Map<string, Activation[]>();
  readUses(source, false, innerDepth(source, 1), (activation, name) => {
    const known = uses.get(name);
    if (!known) uses.set(name, [activation]);
    else if (!known.includes(activation)) known.push(activation);
  });
  return {
    kind: row.kind ?? "",
    activation: row.activation as Activation,
    owner: row.owner ?? "",
    name: text(row.name),
    own,
    references: readReferences(row.references ?? ""),
    source,
    uses,
    parameters: parameters.map((name) => (isAssigned(name, source) ? "" : name)),
    isShifted: row.parameters === null,
    unreadable,
    isExtension: row.extension !== null,
    declared: /^\s*fairgate:(.*)/im
      .exec(text(row.comment))?.[1]
      ?.split(/[\s,]+/)
      .filter(Boolean),
  };
}

function readCode(language: string | null, code: string, parameters: readonly string[]) {
  if (language === null || code === "aggregate_dummy")
    return { own: new Effects(), source: "", unreadable: undefined };
  if (language === "c" || language === "internal")
    return { own: new Effects(), source: "", unreadable: language };
  if (language === "sql" || language === "plpgsql") {
    const own = asFunction(
      scanBody(
        code,
        parameters.map((name) => (isAssigned(name, code) ? "" : name)),
      ),
    );
    own.runsAnySql = runsAnySql(code, parameters);
    return { own, source: code, unreadable: own.runsAnySql ? "EXECUTE" : undefined };
  }
  // Of any other language, only the strings are read.
  const pieces = [...code.matchAll(quotedText)].map((found) =>
    (found[1] ?? found[2] ?? found[3] ?? "").replace(/\\(.)/g, "$1"),
  );
  const own = new Effects();
  const position = /\bupdate\b/i.test(code) ? "either" : "start";
  for (const piece of pieces) scanPiece(own, piece, position);
  return { own: asFunction(own), source: pieces.join(";\n"), unreadable: language };
}

/** Whether a body executes one of its arguments, or a value that none of its own strings begins. */
function runsAnySql(code: string, parameters: readonly string[]): boolean {
  const isArgument = (name: string): boolean =>
    name.startsWith("$") || (parameters.includes(name) && !isAssigned(name, code));
  if ([...code.matchAll(executedName)].some(([, name = ""]) => isArgument(lowerName(name)))) return true;
  return executesValue.test(code.replace(/--.*|'[^']*'/g, "''")) && !statementStart.test(code);
}

/** Leaves out what concerns only a client's own statements, or is assumed of every call. */
function asFunction(effects: Effects): Effects {
  effects.advances = effects.begins = effects.defines = effects.blocksPipeline = false;
  return effects;
}

function isAssigned(name: string, code: string): boolean {
  if (!/^\w+$/.test(name)) return true;
  return new RegExp(
    `\\b${name}\\s*:=|(?:;|\\b(?:begin|then|else|loop))\\s*${name}\\s*=|\\b(?:into|strict|for|foreach)\\s+(?:[\\w.]+\\s*,\\s*)*${name}\\b`,
    "i",
  ).test(code);
}

function readReferences(list: string): string[] {
  const writes = /commandType [2-5]\b/.test(list);
  return list.split(",").flatMap((entry) => {
    const [field = "", id = ""] = entry.split(" ");
    if (field === "relid") return writes ? [idKey("read", id), idKey("write", id)] : idKey("read", id);
    if (field === "resulttype") return idKey("read", `type ${id}`);
    return field === "" || field === "commandType" ? [] : idKey("call", id);
  });
}
