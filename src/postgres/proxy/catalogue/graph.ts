/**
 * What each name in a database may do to a session: the effects of its own code, and of all that this sets off.
 * A graph never changes. A new schema gets a new one.
 */
import { Lexer } from "../../lexer.js";
import type { Dialect } from "../sql/dialect.js";
import { Effects, Pin } from "../sql/effects.js";
import { scanPiece } from "../sql/scan.js";
import { readNameArgument } from "../sql/settings.js";
import { builtInEffects, checkEverything, declaredEffects, knownOfC, readDeclarations } from "./declared.js";
import { type CatalogueObject, idKey } from "./objects.js";
import { builtIn, type Activation } from "./queries.js";
import { innerDepth, lowerName, readUses } from "./uses.js";

const asciiWord = /\w+/g;
const notAscii = /[\x80-\uffff]+/g;
const typeKinds = new Set(["check", "domain", "cast"]);
const setsAnyName = new Effects();
setsAnyName.keep(Pin.setting);

/** Where encodings differ, only the ASCII of a name can be compared. */
const nameKey = (activation: Activation, name: string, isExact: boolean): string =>
  isExact ? `${activation}=${name}` : `${activation}~${name.replace(notAscii, "?")}`;

export class Graph {
  /** The objects that have any effect. */
  readonly effectsByObject = new Map<CatalogueObject, Readonly<Effects>>();
  readonly #effects = new Map<string, Effects>();
  /** A word of each name that has effects. SQL with none of them is not read further. */
  readonly #words = new Set<string>();
  readonly #operators = new Set<string>();
  readonly #declared: ReadonlyMap<string, readonly string[]>;
  #readsAll = false;

  /** `declarations` are the entries of `stateful_functions`. */
  constructor(objects: readonly CatalogueObject[], declarations: readonly string[]) {
    this.#declared = readDeclarations(declarations);
    for (const [id, effects] of builtInEffects()) this.#add(idKey("call", id), effects);
    for (const [name, words] of this.#declared) this.#addName("call", name, declaredEffects(words));
    this.#spread(objects);
  }

  /** The effects of a call by the protocol's FunctionCall. */
  ofFunction(id: number): Readonly<Effects> | undefined {
    const found = id === builtIn.setConfig ? setsAnyName : this.#effects.get(idKey("call", id));
    return found && addCall(new Effects(), found, undefined, []);
  }

  /** What `sql` may do beyond what it shows, or undefined. It must have been masked. */
  hiddenIn(sql: string, { backslashes, sharesEncoding }: Dialect): Effects | undefined {
    if (!this.#mayName(sql)) return undefined;
    const effects = new Effects();
    this.#addUses(effects, sql, backslashes, 0, sharesEncoding, []);
    if (effects.runsAnySql) {
      for (const token = new Lexer(sql, backslashes).next(); token.kind !== "end"; token.next()) {
        if (token.kind === "string") scanPiece(effects, token.text, "start");
      }
      this.#addUses(effects, sql, backslashes, 1, sharesEncoding, []);
      effects.blocksPipeline = false;
    }
    if (effects.count === 0) return undefined;
    effects.isHidden = true;
    return effects;
  }

  isDeclared(object: CatalogueObject): boolean {
    return this.#declarationOf(object) !== undefined;
  }

  /** Whether any name may leave state that it could not in `before`. */
  exceeds(before: Graph): boolean {
    return [...this.#effects].some(([key, effects]) => {
      if (!effects.leavesState || !key.includes("=")) return false;
      const known = before.#effects.get(key);
      return !known || known.copy().add(effects).count > known.count;
    });
  }

  #mayName(sql: string): boolean {
    if (this.#readsAll) return true;
    if (this.#words.size === 0) return false;
    for (const [word] of sql.toLowerCase().matchAll(asciiWord)) {
      if (this.#words.has(word) || word.length > 63) return true;
    }
    return this.#words.has("") && /[^\w\s]/.test(sql);
  }

  #addUses(
    to: Effects,
    sql: string,
    backslashes: boolean,
    depth: number,
    isExact: boolean,
    parameters: readonly string[],
  ): void {
    readUses(sql, backslashes, depth, (activation, name, at) => {
      const found = this.#effects.get(nameKey(activation, name, isExact));
      if (found) addCall(to, found, at, parameters);
    });
    for (const operator of this.#operators) {
      const found = sql.includes(operator) && this.#effects.get(nameKey("operator", operator, true));
      if (found) addCall(to, found, undefined, []);
    }
  }

  /** Passes effects from each object to those that use it, until nothing grows. */
  #spread(objects: readonly CatalogueObject[]): void {
    const users = new Map<string, CatalogueObject[]>();
    for (const object of objects) {
      for (const key of [...object.references, ...object.uses.keys()]) {
        const list = users.get(key);
        if (list) list.push(object);
        else users.set(key, [object]);
      }
    }
    const mayHaveEffects = (object: CatalogueObject): boolean =>
      object.own.count > 0 ||
      this.isDeclared(object) ||
      object.references.some((key) => this.#effects.has(key)) ||
      [...this.#declared.keys()].some((name) => object.uses.has(name));
    // A Set is iterated in order, up to whatever is added meanwhile.
    const pending = new Set(objects.filter(mayHaveEffects));
    for (const object of pending) {
      pending.delete(object);
      for (const key of this.#update(object)) {
        const isOperator = this.#operators.has(key);
        const found = isOperator ? objects.filter(({ source }) => source.includes(key)) : users.get(key);
        for (const user of found ?? []) pending.add(user);
      }
    }
  }

  /** Gives the keys and the words whose effects have grown. */
  #update(object: CatalogueObject): string[] {
    const { kind, activation, owner, references } = object;
    const name = activation === "ddl" ? "" : lowerName(object.name);
    const grown: string[] = [];
    const add = (as: Activation, effects: Readonly<Effects>): void => {
      const id = idKey(kind === "function" ? "call" : as, typeKinds.has(kind) ? `type ${owner}` : owner);
      if (this.#add(id, effects)) grown.push(id);
      if (this.#addName(as, name, effects)) grown.push(name);
    };
    const effects = this.#effectsOf(object);
    if (effects.count > 0) this.effectsByObject.set(object, effects);
    add(activation, effects);
    if (kind === "view") {
      // A write to a view may be a write to what it selects from.
      const written = references.map((key) => this.#effects.get(key.replace(/^read/, "write")));
      for (const found of written) if (found) add("write", addCall(new Effects(), found, undefined, []));
    }
    return grown.flatMap((key) => (key.startsWith("write ") ? [key, key.replace("write", "read")] : key));
  }

  #declarationOf({ kind, name, declared, unreadable }: CatalogueObject): readonly string[] | undefined {
    if (kind !== "function") return undefined;
    return (
      this.#declared.get(lowerName(name)) ?? declared ?? (unreadable === "c" ? knownOfC(name) : undefined)
    );
  }

  #effectsOf(object: CatalogueObject): Effects {
    const declared = this.#declarationOf(object);
    if (declared) return declaredEffects(declared);
    const { own, source, references, uses, parameters } = object;
    const effects = own.runsAnySql ? checkEverything(own.copy()) : own.copy();
    for (const key of references) {
      const found = this.#effects.get(key);
      if (found) addCall(effects, found, undefined, []);
    }
    const used = [...uses].flatMap(([name, activations]) =>
      activations.flatMap((activation) => this.#effects.get(nameKey(activation, name, true)) ?? []),
    );
    // The text is read again only for the arguments of a call, or for operators.
    if (this.#operators.size > 0 || used.some(({ setsByParameter }) => setsByParameter.size > 0)) {
      this.#addUses(effects, source, false, innerDepth(source, 1), true, parameters);
    } else for (const found of used) effects.add(found);
    if (object.isShifted && effects.setsByParameter.size > 0) {
      effects.setsByParameter.clear();
      effects.keep(Pin.setting);
    }
    // Code that inserts, or that a write sets off, reads the value that it has just been given.
    effects.readsSequence &&= object.activation !== "write" && !uses.has("insert") && !uses.has("nextval");
    return effects;
  }

  #addName(activation: Activation, name: string, effects: Readonly<Effects>): boolean {
    if (effects.count === 0) return false;
    if (activation === "operator") this.#operators.add(name);
    if (activation === "operator" || activation === "ddl") this.#readsAll = true;
    else this.#words.add(name.match(asciiWord)?.[0] ?? "");
    this.#add(nameKey(activation, name, false), effects);
    return this.#add(nameKey(activation, name, true), effects);
  }

  /** True if that has added anything. */
  #add(key: string, effects: Readonly<Effects>): boolean {
    if (effects.count === 0) return false;
    const all = this.#effects.get(key) ?? new Effects();
    const { count } = all;
    this.#effects.set(key, all.add(effects));
    for (const position of effects.setsByParameter) all.setsByParameter.add(position);
    return all.count > count;
  }
}

/** `at` is the call's parenthesis, where its arguments can be read. */
function addCall(
  to: Effects,
  called: Readonly<Effects>,
  at: Lexer | undefined,
  parameters: readonly string[],
): Effects {
  for (const position of called.setsByParameter) {
    if (at) readNameArgument(to, at.fork(), position, parameters);
    else to.keep(Pin.setting);
  }
  return to.add(called);
}
