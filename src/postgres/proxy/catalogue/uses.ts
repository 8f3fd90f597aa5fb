/** Finds the functions, relations and types that SQL names. Schemas and overloads are not told apart. */
import { Lexer } from "../../lexer.js";
import { maxIdentifierBytes } from "../sql/settings.js";
import type { Activation } from "./queries.js";

/** `at` is the parenthesis of a call that the SQL makes itself, and not in a string. */
export type OnUse = (activation: Activation, name: string, at?: Lexer) => void;

const writing =
  /^(?:insert|update|delete|merge|truncate|copy|alter|create|refresh|reindex|cluster|vacuum|analyze)$/;
const defining = /^(?:create|alter|drop|comment|grant|revoke|refresh|import|security)$/;
/** These name a function without running it. */
const onlyNames =
  /(?:drop|comment\s+on|grant|revoke|(?:create|alter)\s+(?:or\s+replace\s+)?(?:function|procedure|routine|trigger|view|policy|rule))\b/iy;

/** `stringDepth` is how many levels of strings may be SQL too. */
export function readUses(sql: string, backslashes: boolean, stringDepth: number, onUse: OnUse): void {
  let verb = "";
  let previous = "";
  let writes = false;
  let runs = true;
  for (const token = new Lexer(sql, backslashes).next(); token.kind !== "end"; token.next()) {
    const { kind, text } = token;
    const name =
      kind === "word" ? text.slice(0, maxIdentifierBytes) : kind === "quoted" ? lowerName(text) : "";
    if (kind === "word" && verb === "") {
      verb = text;
      onlyNames.lastIndex = token.start;
      runs = !onlyNames.test(sql);
    }
    if (token.is("do") && /^(?:begin|then|else|loop)$/.test(previous)) verb = text;
    if (kind === "word" && defining.test(text)) onUse("ddl", "");
    if (token.is(";")) [verb, writes, runs] = ["", false, true];
    else if (!runs) continue;
    else if (kind === "string") {
      const depth = verb === "do" ? 2 : stringDepth;
      if (depth > 0)
        readUses(text, backslashes, innerDepth(text, depth - 1), withoutPlace(onUse, verb === "do"));
    } else if (name !== "") {
      onUse("read", name);
      if (writes) onUse("write", name);
      // SELECT … FOR [NO KEY] UPDATE sets off no trigger.
      const onlyLocks = text === "update" && (previous === "for" || previous === "key");
      writes ||= kind === "word" && writing.test(text) && !onlyLocks;
    } else if (text === "(" && previous !== "") onUse("call", previous, token);
    previous = name;
  }
}

/** The strings of a body are SQL only if it executes any. */
export function innerDepth(body: string, depth: number): number {
  return /\bexecute\b/i.test(body) ? depth : 0;
}

function withoutPlace(onUse: OnUse, keepsPlace: boolean): OnUse {
  return (activation, name, at) => {
    onUse(activation, name, keepsPlace ? at : undefined);
  };
}

/** Bytes above ASCII are parts of characters, and keep their value. */
export function lowerName(name: string): string {
  return name.slice(0, maxIdentifierBytes).replace(/[A-Z]+/g, (run) => run.toLowerCase());
}
