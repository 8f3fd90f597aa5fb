/** Reads which setting a SET, a RESET or a call names. */
import type { Lexer } from "../../lexer.js";
import { type Effects, Pin } from "./effects.js";

/** How many names of one kind are kept from one piece of SQL. */
export const maxNames = 10_000;
/** The server cuts an identifier to this many bytes. */
export const maxIdentifierBytes = 63;
const wholeName = /^[\w$\x80-\uffff]+(?:\.[\w$\x80-\uffff]+)*$/;

/**
 * Forms with no name, such as SET TIME ZONE, give a word that names nothing. Any such word has all settings read.
 * With `isPiece`, the text is a string from which code builds a statement, and perhaps the name in it.
 */
export function readSet(effects: Effects, token: Lexer, resets: boolean, isPiece: boolean): void {
  let { name, isCut } = readDotted(token);
  if (name === "local" || name === "transaction" || name === "constraints") return;
  while (name === "session") ({ name, isCut } = readDotted(token));
  // A name with Unicode escapes, U&"…", is not decoded.
  if (token.is("&")) effects.keep(Pin.setting);
  if (name === "authorization") name = "session_authorization";
  if (isPiece && (!wholeName.test(name) || (isCut && !resets && name.includes(".")))) {
    if (resets) effects.resets.add("all").add("session_authorization");
    else effects.keep(Pin.setting);
    return;
  }
  const toDefault = (token.is("=") || token.is("to") ? token.next() : token).is("default");
  note(effects, resets || toDefault ? effects.resets : effects.sets, name);
}

/** Leaves the lexer at the token after the name. `isCut` tells that the text ends there, or has a placeholder. */
function readDotted(token: Lexer): { name: string; isCut: boolean } {
  let name = token.text.slice(0, maxIdentifierBytes);
  let { end } = token;
  while (token.next().is(".")) {
    const part = token.next().text.slice(0, maxIdentifierBytes);
    end = token.end;
    // Any name that is as long as this pins its client.
    if (name.length < 1000) name += `.${part}`;
  }
  const isCut = token.start === end && (token.kind === "end" || token.is("%") || token.is("{"));
  return { name: name.toLowerCase(), isCut };
}

function note<T>(effects: Effects, names: Set<T>, name: T): void {
  if (names.size < maxNames) names.add(name);
  else effects.keep(Pin.setting);
}

/** The lexer is at the parenthesis. `parameters` are the names by which a function's body knows its arguments. */
export function readSetConfig(effects: Effects, token: Lexer, parameters: readonly string[]): void {
  if (token.is("(") && !isLocal(token.fork().next())) readNameArgument(effects, token, 1, parameters);
}

/** Notes the setting that an argument names, counting from 1. The lexer is at the call's parenthesis. */
export function readNameArgument(
  effects: Effects,
  token: Lexer,
  position: number,
  parameters: readonly string[],
): void {
  // The limit keeps nested calls from being read over and over.
  for (let depth = 0, left = 200; position > 1 && depth >= 0 && left > 0; left--) {
    token.next();
    if (token.is("(") || token.is("[")) depth++;
    else if (token.is(")") || token.is("]")) depth--;
    else if (depth === 0 && token.is(",")) position--;
  }
  const { kind, text } = token.next();
  if (token.next().is(":")) token.next().next().next();
  const number = kind === "parameter" ? Number(text) : parameters.indexOf(text) + 1;
  if (position > 1 || !(token.is(",") || token.is(")"))) effects.keep(Pin.setting);
  // A placeholder of format() stands for any name.
  else if (kind === "string" && /[%{]/.test(text)) effects.keep(Pin.setting);
  else if (kind === "string") note(effects, effects.sets, text.toLowerCase());
  else if (number > 0) note(effects, effects.setsByParameter, number);
  else effects.keep(Pin.setting);
}

/** Whether the last argument of the call that the lexer is in is plainly true. */
function isLocal(token: Lexer): boolean {
  let last: string[] = [];
  // To stop at the next call keeps the look-ahead from reading any SQL more than twice.
  for (let depth = 1; token.kind !== "end" && token.text !== "set_config"; token.next()) {
    if (token.is("(")) depth++;
    else if (token.is(")") && --depth === 0)
      return last.length === 1 && /^(?:true|t|on)$/.test(last[0] ?? "");
    if (depth === 1 && token.is(",")) last = [];
    else if (last.length < 2) last.push(token.kind === "string" || token.is("true") ? token.text : "");
  }
  return false;
}
