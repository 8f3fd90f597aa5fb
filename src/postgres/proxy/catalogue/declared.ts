/** What is known of functions from outside their text: built-in ones, and those that the operator names. */
import { utf8 } from "../../wire/messages.js";
import { Effects, Pin } from "../sql/effects.js";
import { scanBody } from "../sql/scan.js";
import { builtIn } from "./queries.js";
import { lowerName } from "./uses.js";

/** Each id, with the effects of a call. Those of set_config depend on its arguments. */
export function builtInEffects(): (readonly [number, Readonly<Effects>])[] {
  const like = (ids: readonly number[], name: string) => {
    const effects = Object.assign(scanBody(`${name}()`, []), { advances: name === "nextval" });
    return ids.map((id) => [id, effects] as const);
  };
  return [
    ...like([builtIn.nextval], "nextval"),
    ...like(builtIn.lock, "pg_advisory_lock"),
    ...like(builtIn.tryLock, "pg_try_advisory_lock"),
    ...like(builtIn.unlock, "pg_advisory_unlock"),
    ...like(builtIn.transactionLock, "pg_advisory_xact_lock"),
  ];
}

/** Functions in C, of extensions that come with the server. */
const contributed = new Map([["set_limit", ["pg_trgm.similarity_threshold"]]]);

export function knownOfC(name: string): readonly string[] | undefined {
  return contributed.get(name);
}

/** From entries of `stateful_functions`, each `NAME` or `NAME:WHAT`, to the words for each name. */
export function readDeclarations(entries: readonly string[]): Map<string, string[]> {
  const declared = new Map<string, string[]>();
  for (const entry of entries) {
    const [written = "", what = "pin"] = entry.split(":");
    const name = lowerName(utf8(written.replace(/^.*\.|"|\(\)$/g, "")));
    declared.set(name, [...(declared.get(name) ?? []), what]);
  }
  return declared;
}

/** Each word is `pin`, `none`, `check`, or the name of a setting. */
export function declaredEffects(words: readonly string[]): Effects {
  const effects = new Effects();
  for (const word of words.length > 0 ? words.map(lowerCase) : ["pin"]) {
    if (word === "pin") effects.keep(Pin.function);
    else if (word === "check") checkEverything(effects);
    else if (word !== "none") effects.sets.add(word);
  }
  return effects;
}

const lowerCase = (word: string): string => word.toLowerCase();

/** Has the server asked about all that it can show. That leaves out custom settings, which it does not list. */
export function checkEverything(effects: Effects): Effects {
  effects.sets.add("?").add("session_authorization");
  effects.pins |= Pin.advisoryLock | Pin.listen | Pin.temporary | Pin.cursor | Pin.prepare;
  effects.unpins = effects.listens = effects.isUnknown = true;
  return effects;
}
