/**
 * Folds a program's constants, to learn what it would pass to its libraries. Nothing is run: this walks our own
 * syntax tree, whose only effects are on its own tables.
 *
 * EV1. What is not understood is unknown, and so is all that is computed from it.
 * EV2. Under a condition that cannot be decided both arms are followed, and only what they agree on is kept.
 * EV3. Another file is read only when a value from it is needed.
 * EV4. Steps and depth are bounded. Past the bound everything is unknown.
 * EV5. A number in a field is unknown if code that was not followed may replace it.
 * EV6. A call that is made for each item or request is marked as such, since it is followed only once.
 */
import {
  type Call,
  concatenate,
  get,
  isStated,
  type Lazy,
  list,
  nothing,
  type Place,
  type Routine,
  scalar,
  settle,
  table,
  type Table,
  textOf,
  traced,
  unknown,
  type Value,
} from "../model/value.js";
import { Branches } from "./branches.js";
import { callBuiltin, environmentTable, type World } from "./builtins.js";
import { spread } from "./conversions.js";
import { callMethod } from "./methods.js";
import { type Definition, type Linker, isRepeated, named, once, type Scope } from "./scope.js";
import { makeClass } from "./classes.js";
import { either, operate, truthOf } from "./operators.js";
import type { Entry, FunctionNode, Node } from "./syntax.js";

const maxSteps = 2_000_000;
const maxCallDepth = 12;

export class Evaluator {
  readonly calls: Call[] = [];
  readonly definitions = new Map<string, Definition[]>();
  /** Calls into other files that nothing has needed yet (EV3), by the function's name. */
  readonly postponed = new Map<string, (() => Value)[]>();
  /** Fields that were set, in a loop, on an object that could not be followed. It may be any of ours (EV5). */
  readonly #overwritten = new Map<string, Place>();
  #loops = 0;
  #isOften = false;
  #steps = 0;
  #depth = 0;
  readonly #branches = new Branches();

  constructor(
    private readonly world: World,
    private readonly linker: Linker,
  ) {}

  get exhausted(): boolean {
    return this.#steps + this.#branches.cost > maxSteps;
  }

  /** A file's top level. It is the same whichever branch first imported it. */
  run(node: Node, scope: Scope): Lazy {
    const depth = this.#depth;
    this.#depth = 0;
    const result = this.#branches.outside(() => this.#often(false, () => this.#evaluate(node, scope)));
    this.#depth = depth;
    return result;
  }

  #often<T>(isOften: boolean, work: () => T): T {
    const outer = this.#isOften;
    this.#isOften = isOften;
    const result = work();
    this.#isOften = outer;
    return result;
  }

  #evaluate(node: Node, scope: Scope): Lazy {
    const from = [scope.source.place(node.line)];
    this.#steps++;
    if (this.exhausted) return unknown("the code is too involved to follow", from);
    const lazy = (inner: Node) => this.#evaluate(inner, scope);
    const value = (inner: Node) => settle(lazy(inner));
    switch (node.op) {
      case "literal":
        return node.value === null ? { kind: "nothing", from } : scalar(node.value, from);
      case "name":
        return this.#lookUp(node.name, scope) ?? this.#external(node.name, from);
      case "member": {
        const [object, key] = [lazy(node.object), value(node.key)];
        return typeof object === "function"
          ? once(() => this.#member(object(), key, from))
          : this.#member(object, key, from);
      }
      case "call":
        return this.#call(node, scope);
      case "table":
        return this.#table(node.entries, scope, from);
      case "list":
        return list(node.parts.map(lazy), from);
      case "text":
        return concatenate(node.parts.map(value), from);
      case "block": {
        let last: Lazy = nothing;
        for (const part of node.parts) if (!scope.ended) last = lazy(part);
        return last;
      }
      case "loop":
      case "each":
        // Any other loop around a connection is a retry.
        this.#loops++;
        this.#often(this.#isOften || node.op === "each", () => node.parts.map(lazy));
        this.#loops--;
        if (scope.ended === "throw") scope.ended = undefined;
        return unknown("it is computed in a loop", from);
      case "other":
        node.parts.forEach(lazy);
        return unknown("it is computed", from);
      case "binary":
        return this.#binary(node, scope, from);
      case "if": {
        const test = value(node.test);
        const truth = truthOf(test, this.world.language);
        if (truth !== undefined) return lazy(truth ? node.then : node.otherwise);
        const arms = [() => lazy(node.then), () => lazy(node.otherwise)];
        return this.#branches.fork(arms, test, scope, node.line);
      }
      case "assign": {
        const assigned = lazy(node.value);
        this.#bind(node.target, assigned, scope, node.declares);
        return assigned;
      }
      case "function":
        return this.#function(node, scope);
      case "class": {
        const instance: () => Value = once(() => made.invoke(Array<Value>(8).fill(named("config", from))));
        const body: Scope = { ...this.#inside(scope), instance, className: node.name };
        this.#evaluate(node.body, body);
        const bases = node.bases.map(value);
        const made = makeClass(body.names, bases, this.world.env);
        const [base] = bases;
        const name = (base?.kind === "unknown" ? base.name : undefined) ?? "";
        if (!base || !/(SQLAlchemy|Pool|MongoClient|Sequelize|DataSource)$/.test(name)) return made;
        // A subclass of a pool is that pool, and a method of its own may give it any size.
        const isOwn = [...body.names.keys()].some((key) => /^(constructor|__init__)$|pool|engine/.test(key));
        const invoke: Routine["invoke"] = (args, keywords = table()) =>
          isOwn
            ? this.#record(
                name,
                [named("what the subclass passes on", from)],
                unknownKeywords(from),
                base,
                from,
              )
            : this.#record(name, args, keywords, base, from);
        return { ...made, invoke };
      }
      case "return":
        scope.returns.push(lazy(node.value));
        scope.ended ??= "return";
        return nothing;
      case "throw":
        // A check that fails here passes in production, where the variable that it wants is set.
        if (this.#branches.current) scope.ended = "throw";
        return unknown("it is set in no file", from);
      case "import": {
        const module = this.linker.import(node.module, scope.source);
        if (node.everything) scope.stars.unshift(module);
        return module;
      }
    }
  }

  #inside(parent: Scope): Scope {
    return { source: parent.source, names: new Map(), parent, stars: [], returns: [] };
  }

  #lookUp(name: string, start: Scope): Lazy | undefined {
    for (let scope: Scope | undefined = start; scope; scope = scope.parent) {
      const own = scope.className === undefined || scope === start ? scope.names.get(name) : undefined;
      if (own) return own;
      const starred = scope.stars
        .map(settle)
        .map((star) => (star.kind === "table" ? get(star, name) : nothing))
        .find(isStated);
      if (starred) return starred;
    }
    return this.linker.global(name, start.source.path);
  }

  #external(name: string, from: readonly Place[]): Value {
    if (/^(ENV|\$_ENV|os\.environ|process\.env|Bun\.env)$/.test(name)) return environmentTable(this.world);
    return name === "Environment.ProcessorCount" ? this.world.cores : named(name, from);
  }

  #member(object: Value, key: Value, from: readonly Place[]): Value {
    const name = textOf(key);
    if (name === undefined)
      return key.kind === "unknown" ? unknown(key.why, key.from) : unknown("its key is computed", from);
    if (object.kind === "unknown" && object.name !== undefined && !object.entries?.has(name))
      return name === "default" && !object.call ? object : this.#external(`${object.name}.${name}`, from);
    if (object.kind === "nothing") return object;
    const found = get(object, name);
    if (found.kind === "routine" && found.getter) return found.invoke([], undefined, object);
    const writer = isNumber(found) && (this.#overwritten.get(name) ?? this.linker.writer(name));
    if (writer) return unknown(`${writer} may replace its default`, [...found.from, writer]);
    // A field that we did not see set may be set where we did not look.
    if (!isStated(found) && found.from.length === 0) return { kind: "nothing", unset: name, from };
    return found.kind === "table" || found.kind === "routine" || "call" in found
      ? found
      : traced(found, from);
  }

  #table(entries: readonly Entry[], scope: Scope, from: readonly Place[]): Table {
    const made = table([], from);
    for (const entry of entries) {
      const value = this.#evaluate(entry.value, scope);
      const key = entry.key && textOf(this.#evaluate(entry.key, scope));
      if (key !== undefined) made.entries.set(key, value);
      else spread(made, entry.key ? unknown("a key is computed", from) : settle(value));
    }
    return made;
  }

  #binary(node: Extract<Node, { op: "binary" }>, scope: Scope, from: readonly Place[]): Lazy {
    const { operator } = node;
    const left = settle(this.#evaluate(node.left, scope));
    const right = () => this.#evaluate(node.right, scope);
    if (!["||", "&&", "??"].includes(operator))
      return traced(operate(operator, left, settle(right()), this.world.language), from);
    const truth =
      operator === "??" && left.kind !== "unknown"
        ? left.kind !== "nothing"
        : truthOf(left, this.world.language);
    if (truth !== undefined) return truth === (operator === "&&") ? right() : left;
    const other = settle(right());
    if (operator !== "&&") return other.kind === "unknown" && other.call ? other : left;
    if (truthOf(other, this.world.language) === false) return other;
    // `...(condition && { ssl })` can only add the keys that it names.
    return other.kind === "table"
      ? either(other, table(), `it depends on the condition at ${from.join()}`)
      : left;
  }

  #bind(target: Node, value: Lazy, scope: Scope, declares: boolean): void {
    const from = [scope.source.place(target.line)];
    if (target.op === "name") {
      let owner = scope;
      while (!declares && !owner.names.has(target.name) && owner.parent) owner = owner.parent;
      this.#branches.write(owner.names, target.name, value);
    } else if (target.op === "member") {
      const object = settle(this.#evaluate(target.object, scope));
      const key = textOf(this.#evaluate(target.key, scope));
      if ("entries" in object && object.entries && key !== undefined)
        this.#branches.write(object.entries, key, value);
      if (key === undefined && object.kind === "table")
        this.#blur(object, `${from.join()} may replace it`, from);
      if (key !== undefined && object.kind === "unknown" && !object.call && this.#loops > 0)
        this.#overwritten.set(key, from.join());
      if (key !== undefined && object.kind === "unknown")
        this.#record(`${object.name ?? ""}.${key}=`, [value], table(), object, from);
    } else if (target.op === "binary") {
      const given = settle(value);
      const chosen = given.kind === "nothing" ? this.#evaluate(target.right, scope) : given;
      this.#bind(target.left, chosen, scope, declares);
    } else if (target.op === "table") {
      for (const entry of target.entries) {
        const key = entry.key && settle(this.#evaluate(entry.key, scope));
        const pick = () => (key ? this.#member(settle(value), key, from) : settle(value));
        this.#bind(entry.value, typeof value === "function" ? once(pick) : pick(), scope, declares);
      }
    } else if (target.op === "list") {
      for (const [index, part] of target.parts.entries()) {
        const pick = () => {
          const whole = settle(value);
          if (whole.kind === "list" || this.world.language !== "go") return get(whole, String(index));
          if (index === 0) return whole;
          return part.op === "name" && /err/i.test(part.name) ? nothing : unknown("it is computed", from);
        };
        this.#bind(part, typeof value === "function" ? once(pick) : pick(), scope, declares);
      }
    }
  }

  #function(node: FunctionNode, scope: Scope): Routine {
    const from = [scope.source.place(node.line)];
    const invoke: Routine["invoke"] = (args, keywords, self) => {
      definition.reached = true;
      if (this.#depth >= maxCallDepth) return unknown("the code is too involved to follow", from);
      const inner = this.#inside(scope);
      if (node.self) inner.names.set(node.self, self ?? named(node.self, from));
      for (const [index, param] of node.params.entries()) {
        const name = param.op === "binary" ? param.left : param;
        const isRest = this.world.language === "python" && param.op === "table";
        const given = isRest
          ? keywords
          : (args[index] ?? (name.op === "name" ? get(keywords, name.name) : nothing));
        this.#bind(param, given ?? table(), inner, true);
      }
      this.#depth++;
      const isHandler = node.params
        .slice(0, 2)
        .some((param) => param.op === "name" && /^_?req(uest)?$/.test(param.name));
      this.#often(this.#isOften || isHandler || node.isHandler === true, () =>
        this.#evaluate(node.body, inner),
      );
      this.#depth--;
      const why = `${node.name || "a function"} at ${from.join()} may return either of two values`;
      const [first = nothing, ...others] = inner.returns;
      return settle(others.reduce((a, b) => either(a, b, why), first));
    };
    const isConstructor = /^(constructor|__init__)$/.test(node.name);
    // With no condition and no cache it makes another pool each time, so its callers matter.
    const isFactory =
      !node.cached && /\breturn\b/.test(node.source) && !/\b(if|or|try)\b|\?\?|\|\||\.Do\(/.test(node.source);
    const definition: Definition = {
      name: isConstructor ? (scope.className ?? "") : node.name,
      node,
      needsCaller: isFactory || node.params.length > 0 || (node.self !== undefined && node.self !== "this"),
      reached: false,
      follow() {
        const self = scope.instance?.();
        if (!definition.reached) invoke(unknownArguments(node, from), unknownKeywords(from), self);
      },
    };
    const known = this.definitions.get(scope.source.path) ?? [];
    this.definitions.set(scope.source.path, known);
    known.push(definition);
    return { kind: "routine", invoke, getter: node.getter, cached: node.cached, from };
  }

  #call(node: Extract<Node, { op: "call" }>, scope: Scope): Lazy {
    const from = [scope.source.place(node.line)];
    const { callee } = node;
    const subject = this.#evaluate(callee.op === "member" ? callee.object : callee, scope);
    const key = callee.op === "member" ? settle(this.#evaluate(callee.key, scope)) : undefined;
    const args = node.args.map((arg) => this.#evaluate(arg, scope));
    // `**` cannot replace a keyword that the call gives.
    const keywords = this.#table(
      node.named?.toSorted((a, b) => Number(!b.key) - Number(!a.key)) ?? [],
      scope,
      from,
    );
    const [branch, isOften] = [this.#branches.current, this.#isOften];
    if (
      /^(map|flatMap|forEach)$/.test(textOf(key) ?? "") &&
      typeof args[0] === "object" &&
      args[0].kind === "routine"
    )
      this.#often(true, args[0].invoke.bind(null, [named("an item", from)]));
    const perform = (): Value => {
      const receiver = settle(subject);
      let target = key ? this.#member(receiver, key, from) : receiver;
      const method = textOf(key);
      if (method !== undefined && target.kind !== "routine" && receiver.kind !== "unknown") {
        const result = callMethod(receiver, method, { args, named: keywords }, this.world.language);
        if (result) return result.kind === "table" ? result : traced(result, from);
        const home = receiver.from[0]?.replace(/:\d+$/, "") ?? scope.source.path;
        target = settle(this.linker.global(`.${method}`, home) ?? target);
      }
      if (target.kind === "routine") {
        const earlier = this.calls.length;
        const result = target.invoke(args, keywords, key && receiver);
        // With no argument, or a cache, it is more likely to hand out one object than to make another.
        const isFactory = !target.cached && args.length + keywords.entries.size > 0;
        const made = isFactory ? callBehind(result) : undefined;
        if (made && this.calls.includes(made, earlier) && isRepeated(scope, made.place, branch))
          made.copy = from[0];
        return result;
      }
      if (target.kind !== "unknown") return unknown("it is computed", from);
      if (target.name === undefined && method === undefined) return target;
      const result = this.#record(target.name ?? `.${method ?? ""}`, args, keywords, receiver, from);
      return target.name === undefined ? target : result;
    };
    if (typeof subject !== "function") return perform();
    const later = once(() => this.#often(isOften, perform));
    const name = textOf(key) ?? (callee.op === "name" ? callee.name : "");
    const waiting = this.postponed.get(name) ?? [];
    this.postponed.set(name, waiting);
    waiting.push(later);
    return later;
  }

  #blur({ entries }: Table, why: string, from: readonly Place[], onlyNumbers = false): void {
    for (const [key, held] of entries)
      if (onlyNumbers ? isNumber(held) : typeof held === "function" || held.kind !== "routine")
        this.#branches.write(entries, key, unknown(why, from));
  }

  #record(
    name: string,
    args: readonly Lazy[],
    keywords: Table,
    receiver: Value,
    from: readonly Place[],
  ): Value {
    const runs = this.#isOften ? "often" : this.#depth > 0 ? "called" : "once";
    const branch = this.#branches.current;
    const call: Call = { name, args, named: keywords, receiver, place: from[0] ?? "", branch, runs };
    const known = callBuiltin(call, this.world);
    if (known) return known;
    this.calls.push(call);
    // Go's libraries fill a struct from the environment. Its tags tell how, unless a prefix is given.
    const readsTags =
      this.world.language === "go" && /\.(Must)?(Process|Parse|Load|Read|Bind|Fill|Scan)/.test(name);
    const decodes =
      /\.(Unmarshal\w*|Decode\w*|ReadConfig)$/.test(name) || (readsTags && Boolean(textOf(args[0])));
    const merges = /^setattr$|(^|\.)([mM]erge\w*|extend|assign\w*)$/.test(name);
    const why = `${name.replace(/.*\//, "")} fills it at run time`;
    for (const arg of args.slice(0, decodes || readsTags ? undefined : Number(merges)).map(settle))
      if (arg.kind === "table") this.#blur(arg, why, from, !decodes && !merges);
    return { ...named(`${name.slice(-200)}()`, from), call, entries: new Map() };
  }
}

function isNumber(value: Lazy): boolean {
  return typeof value === "object" && value.kind === "scalar" && typeof value.value === "number";
}

/** The library's call that gave a result. Go returns an error beside it. */
function callBehind(result: Value): Call | undefined {
  const first = result.kind === "list" ? result.items[0] : result;
  return typeof first === "object" && first.kind === "unknown" ? first.call : undefined;
}

function unknownArguments(node: FunctionNode, from: readonly Place[]): Value[] {
  return node.params.map((param) => {
    const target = param.op === "binary" ? param.left : param;
    return named(target.op === "name" ? target.name : "an argument", from);
  });
}

function unknownKeywords(from: readonly Place[]): Table {
  return spread(table(), named("an argument", from));
}
