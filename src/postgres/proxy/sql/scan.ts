/** Finds the effects of SQL. To suspect too much costs a question to the server. To suspect too little leaks state. */
import { Lexer } from "../../lexer.js";
import { unmask } from "./dialect.js";
import { Effects, Pin } from "./effects.js";
import { maxNames, readSet, readSetConfig } from "./settings.js";

/** Nearly all SQL is one ordinary statement, which three patterns tell without the lexer. */
const ordinary = /^\s*(?:(select|commit|end|rollback)|(begin)|insert|update|delete|with)\b/i;
const needsScan = /;\s*\S|set_config|pg_settings|advisory_(?:un|xact_)?lock|temp|lastval|currval/i;
const needsScanInBody =
  /set|listen|prepare|load|close|drop|discard|deallocate|advisory|temp|hold|lastval|currval/i;
/** What may stand before a parenthesis in a query that advances no sequence. */
const harmless =
  "select|from|join|on|using|where|and|or|not|in|any|all|exists|as|by|over|filter|values|when|then|else|union|" +
  "distinct|lateral|array|row|cast|coalesce|nullif|count|sum|min|max|avg|lower|upper|now|lastval|currval|" +
  "pg_get_serial_sequence|current_setting|set_config";
const isHarmless = new RegExp(`^(?:${harmless})$`);
const call = new RegExp(`\\b(?!(?:${harmless})\\b)\\w+\\s*\\(|["/\\x80-\\uffff][\\t-\\r ]*\\(|--`, "i");
const advancesNothing =
  /^(?:select|show|set|reset|begin|start|commit|end|rollback|abort|savepoint|release|deallocate|close|discard|(?:un)?listen|notify)$/;

export const noEffects: Readonly<Effects> = new Effects();
export const advancing: Readonly<Effects> = Object.assign(new Effects(), { advances: true });
export const beginning: Readonly<Effects> = Object.assign(new Effects(), { begins: true });

interface Source {
  readonly sql: string;
  readonly backslashes: boolean;
  /** A client's statements, the body of a function or a DO block, or a string from which a body builds SQL. */
  readonly kind: "statements" | "body" | "piece";
  /** The names of a function's arguments. */
  readonly parameters: readonly string[];
  readonly position?: Position;
  /** How many strings it is inside. */
  readonly depth?: number;
}

/** SQL in more strings than this is not read, and pins its client. */
const maxDepth = 8;
/** What follows a SET that is a statement, even where one of an UPDATE is expected. */
const surelySetting = /\s+(?:session\s|role\b|search_path\b|\w+\.\w)/iy;

/** Whether a piece begins a statement. If not, a SET at its start is that of an UPDATE or an ALTER. */
type Position = "start" | "either" | "middle";

/** `backslashes` is true where standard_conforming_strings is off. */
export function scan(sql: string, backslashes: boolean): Readonly<Effects> {
  const start = ordinary.exec(sql);
  if (start && !needsScan.test(sql)) {
    if (start[2] !== undefined) return beginning;
    const mayCall = sql.includes("(") || sql.includes("--");
    return start[1] !== undefined && !(mayCall && call.test(sql)) ? noEffects : advancing;
  }
  return scanInto(new Effects(), { sql, backslashes, kind: "statements", parameters: [] });
}

/** The effects of a function's body, in SQL or PL/pgSQL. */
export function scanBody(sql: string, parameters: readonly string[]): Effects {
  if (!needsScanInBody.test(sql)) return new Effects();
  return scanInto(new Effects(), { sql, backslashes: false, kind: "body", parameters });
}

/** The effects of a string that code may run as SQL, or as a part of some. */
export function scanPiece(effects: Effects, sql: string, position: Position): void {
  scanInto(effects, { sql, backslashes: false, kind: "piece", parameters: [], position });
}

function scanInto(effects: Effects, source: Source): Effects {
  const { sql, kind: place, depth = 0 } = source;
  if (depth > maxDepth) {
    effects.keep(Pin.setting);
    return effects;
  }
  const inner = { backslashes: source.backslashes, parameters: [], depth: depth + 1 };
  const runsStrings = place === "body" && /\bexecute\b/i.test(sql);
  const buildsUpdates = runsStrings && /['$]\s*(?:update|alter|insert|merge|with)\b/i.test(sql);
  let isFirst = true;
  let verb = "";
  let previous = "";
  const mayUpdate = runsStrings && /\b(?:update|alter)\b/i.test(sql);
  let followsExecute = false;
  let followsBar = false;
  for (const token = new Lexer(sql, source.backslashes).next(); token.kind !== "end"; token.next()) {
    const { kind, text } = token;
    const followsKeyword = place !== "statements" && /^(?:begin|then|else|loop)$/.test(previous);
    if (kind === "word" && (verb === "" || followsKeyword)) {
      verb = text;
      readStatement(effects, token, source, isFirst ? source.position : source.position && "start");
      isFirst = false;
    }
    // After THEN or ELSE, a word may start a statement or an expression.
    if (kind === "word" || kind === "quoted") readName(effects, token, previous, verb, source);
    else if (kind === "string") {
      if (verb === "do") scanInto(effects, { ...inner, sql: text, kind: "body" });
      else if (runsStrings && verb !== "raise") {
        const isInDoubt = buildsUpdates && !followsExecute;
        const position = followsBar && mayUpdate ? "middle" : isInDoubt ? "either" : "start";
        // The space that ends a keyword may be in the next piece.
        const goesOn = /^(?:re)?set$/i.test(text) && token.fork().next().is("|");
        scanInto(effects, { ...inner, sql: goesOn ? `${text} ` : text, kind: "piece", position });
      }
    } else if (text === ";") verb = "";
    else if (text === "(" && previous !== "" && !isHarmless.test(previous)) effects.advances = true;
    previous = kind === "word" || kind === "quoted" ? text : "";
    followsBar = token.is("|");
    followsExecute = previous === "execute" || (followsExecute && (token.is("format") || token.is("(")));
  }
  return effects;
}

function readStatement(
  effects: Effects,
  token: Lexer,
  { kind, sql }: Source,
  position: Position | undefined,
): void {
  const verb = token.text;
  if (!advancesNothing.test(verb)) effects.advances = true;
  if (/^(?:create|alter|drop|comment|do)$/.test(verb)) effects.defines = true;
  if (verb === "begin" || verb === "start") effects.begins = true;
  else if (verb === "set" || verb === "reset") {
    // A string that is only the word is data.
    surelySetting.lastIndex = token.end;
    const isStatement =
      kind !== "piece" ||
      (position === "middle" ? surelySetting.test(sql) : /[\s"/]/.test(sql.charAt(token.end)));
    if (isStatement) readSet(effects, token.fork().next(), verb === "reset", position === "start");
  } else if (verb === "listen") {
    effects.pins |= Pin.listen;
    effects.listens = true;
  } else if (verb === "unlisten") effects.unpins = effects.listens = true;
  else if (verb === "prepare") {
    const name = token.fork().next();
    if (!name.is("transaction") || name.next().kind !== "string") effects.keep(Pin.prepare);
  } else if (verb === "load" && token.fork().next().kind === "string") effects.keep(Pin.load);
  else if (verb === "copy") effects.blocksPipeline = true;
  else if (verb === "close" || verb === "drop") effects.unpins = true;
  else if (verb === "discard") effects.unpins = effects.blocksPipeline = true;
  else if (verb === "deallocate") {
    effects.unpins = effects.blocksPipeline = true;
    let name = token.fork().next();
    const after = name.fork().next();
    if (name.is("prepare") && (after.kind === "word" || after.kind === "quoted")) name = after;
    if (kind === "statements" && !name.is("all") && effects.deallocates.length < maxNames)
      effects.deallocates.push(unmask(name.text));
  }
}

function readName(effects: Effects, token: Lexer, previous: string, verb: string, source: Source): void {
  const { text } = token;
  if (text === "set_config") {
    const found = new Effects();
    readSetConfig(found, token.fork().next(), source.parameters);
    effects.add(found);
    // The parameters of EXECUTE … USING and of PREPARE are not those of what is being read.
    const isOwn = source.kind !== "piece" && verb !== "prepare";
    for (const number of found.setsByParameter) {
      if (isOwn && effects.setsByParameter.size < maxNames) effects.setsByParameter.add(number);
      else effects.keep(Pin.setting);
    }
  } else if (text === "lastval" || text === "currval") effects.readsSequence ||= token.fork().next().is("(");
  else if (text === "hold" && previous === "with") effects.keep(Pin.cursor);
  else if (text === "pg_settings") {
    if (source.kind === "statements" ? verb !== "select" : /\bupdate\b/i.test(verb)) effects.sets.add(text);
  } else if (text.startsWith("pg_temp")) effects.pins |= Pin.temporary;
  else if (text === "create") {
    // Anything is temporary that is built on a temporary table, or while pg_temp leads the search path.
    if (source.kind === "statements") effects.pins |= Pin.temporary;
  } else if (text === "temp" || text === "temporary") {
    if (/^(?:create|replace|into|local|global)$/.test(previous)) readTemporary(effects, token.fork());
  } else if (text.startsWith("pg_advisory_unlock")) effects.unpins = true;
  else if (/^pg_(?:try_)?advisory_lock/.test(text)) effects.keep(Pin.advisoryLock);
  if (/^pg_advisory_(?:xact_)?lock/.test(text)) effects.keepsBackend = effects.waitsForLock = true;
}

/** A table that is dropped at the commit pins nobody. */
function readTemporary(effects: Effects, token: Lexer): void {
  effects.pins |= Pin.temporary;
  for (
    token.next();
    token.kind !== "end" && !token.is(";") && !/^temp(?:orary)?$/.test(token.text);
    token.next()
  ) {
    if (token.is("commit") && token.next().is("drop")) return;
  }
  effects.keepsBackend = true;
}
