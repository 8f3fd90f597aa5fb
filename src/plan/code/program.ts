import { posix } from "node:path";
import type { Environment } from "../model/environment.js";
import { Document } from "../files/document.js";
import { readJson } from "../files/json.js";
import type { Context } from "../model/model.js";
import {
  type Call,
  get,
  isStated,
  type Lazy,
  nothing,
  type Place,
  settle,
  table,
  unknown,
  type Unknown,
  type Value,
} from "../model/value.js";
import { Evaluator } from "./evaluator.js";
import { type Definition, named, once, type Scope } from "./scope.js";
import { Imports } from "./imports.js";
import type { Language, Parser } from "./syntax.js";

/** How far, and how wide, to look for the callers of a function that makes a pool from its arguments. */
const maxCallerDepth = 3;
const maxCallerFiles = 20;

/** Each parser is loaded when a file in its language first matters. */
const parsers: Record<Language, () => Promise<Parser>> = {
  javascript: async () => (await import("./javascript.js")).parseJavaScript,
  python: async () => (await import("./python.js")).parsePython,
  go: async () => (await import("./go.js")).parseGo,
  ruby: async () => (await import("./ruby.js")).parseRuby,
  elixir: async () => (await import("./elixir.js")).parseElixir,
};

const trees = new WeakMap<Document, ReturnType<Parser>>();

export interface ProgramOptions {
  readonly env: Environment;
  /** The project's files in this language. */
  readonly files?: readonly string[];
  readonly imports?: Imports;
  readonly argv?: readonly string[];
}

/** The source files of one process, as they read under its environment. */
export class Program {
  /** The files that were needed and could not be read. */
  readonly failures: Unknown[] = [];
  readonly #modules = new Map<string, Value>();
  readonly #explored = new Set<Definition>();
  readonly #evaluator: Evaluator;
  readonly #imports: Imports;
  readonly #files: readonly string[];
  #readers: readonly string[] | undefined;

  static async open(language: Language, context: Context, options: ProgramOptions): Promise<Program> {
    return new Program(language, await parsers[language](), context, options);
  }

  private constructor(
    private readonly language: Language,
    private readonly parse: Parser,
    private readonly context: Context,
    { env, files = [], imports, argv = [] }: ProgramOptions,
  ) {
    this.#files = files;
    this.#imports = imports ?? new Imports(context.folder, files, new Map());
    this.#evaluator = new Evaluator(
      { language, env, argv, cores: context.cores, registry: table() },
      {
        import: (module, source) => this.#import(module, source),
        writer: (field) => this.#writer(field),
        global: (name, path) => (language === "go" ? this.#inPackage(posix.dirname(path), name) : undefined),
      },
    );
  }

  /** The calls into libraries that were met so far. */
  get calls(): readonly Call[] {
    return this.#evaluator.calls;
  }

  /** What a file exports. */
  load(path: string): Value {
    const known = this.#modules.get(path);
    if (known) return known;
    const source = this.context.folder.read(path);
    if (path.endsWith(".json")) return readJson(source, this.context.notes);
    return this.evaluate(source);
  }

  evaluate(source: Document | Unknown): Value {
    if (!(source instanceof Document)) return this.#fail(source);
    const refuse = (line: number, message: string) => {
      const failure = this.#fail(this.context.notes.problem(source.place(line), message));
      this.#modules.set(source.path, failure);
      return failure;
    };
    try {
      const tree = trees.get(source) ?? this.parse(source);
      trees.set(source, tree);
      if (tree.op === "broken") return refuse(tree.line, "could not be parsed");
      const scope: Scope = { source, names: new Map(), stars: [], returns: [] };
      const module = table([["exports", table()]]);
      if (this.language === "javascript")
        scope.names.set("module", module).set("exports", get(module, "exports"));
      const rest = (name: string) => this.#starred(scope, name);
      const own = { ...table([], [source.place(1)]), entries: scope.names, rest };
      this.#modules.set(source.path, own);
      this.#evaluator.run(tree, scope);
      if (this.#evaluator.exhausted) return refuse(1, "is too involved to follow");
      const exported = this.language === "javascript" ? exportsOf(get(module, "exports"), own) : own;
      this.#modules.set(source.path, exported);
      return exported;
    } catch (error) {
      if (error instanceof RangeError) return refuse(1, "is nested too deeply");
      throw error;
    }
  }

  /** Follows every part of these files that matches, even if nothing at their top level calls it. */
  explore(paths: readonly string[], pattern: RegExp, depth = 0): void {
    for (const path of paths) this.load(path);
    for (const path of paths) {
      // Following one function may define more, which this loop then meets.
      for (const definition of this.#evaluator.definitions.get(path) ?? []) {
        if (definition.reached || this.#explored.has(definition) || !pattern.test(definition.node.source))
          continue;
        this.#explored.add(definition);
        if (definition.needsCaller && depth < maxCallerDepth) this.#findCallers(definition, depth);
        definition.follow();
      }
    }
    // `db.SetMaxOpenConns(…)` waits if `db` came from another file.
    for (const [name, calls] of this.#evaluator.postponed)
      if (pattern.test(`.${name}(`)) for (const call of calls) call();
  }

  #findCallers({ name }: Definition, depth: number): void {
    if (!/^\w+$/.test(name)) return;
    const call = new RegExp(`(?<!(?:def|func|function|class|func \\([^)]{0,80}\\)) )\\b${name}\\(`);
    const calls = (text: string) => text.includes(`${name}(`) && call.test(text);
    const callers = this.#files.filter((path) => calls(this.context.folder.text(path)));
    const failures = this.failures.length;
    this.explore(callers.slice(0, maxCallerFiles), call, depth + 1);
    // A caller that is broken leaves the arguments unknown, which says enough.
    this.failures.length = failures;
  }

  #writer(field: string): Place | undefined {
    const { folder } = this.context;
    if (!/^\w+$/.test(field)) return undefined;
    this.#readers ??= this.#files.filter((path) =>
      /Getenv|LookupEnv|[eE]nviron\b|getenv|process\.env/.test(folder.glance(path)),
    );
    const write = RegExp(
      `(?<!\\bthis|\\bself)\\.${field}(, \\w+)? = (?!(\\w+\\()?[\\w.]+\\.${field}\\)?;?$).*`,
      "m",
    );
    for (const path of this.#readers) {
      const source = folder.read(path);
      const line = source instanceof Document ? write.exec(source.text) : null;
      if (!line || !(source instanceof Document)) continue;
      const isSkipped = ({ node, reached }: Definition) => !reached && node.source.includes(line[0]);
      if (!this.#modules.has(path) || this.#evaluator.definitions.get(path)?.some(isSkipped))
        return source.placeAt(line.index);
    }
    return undefined;
  }

  #fail(failure: Unknown): Unknown {
    this.failures.push(failure);
    return failure;
  }

  #starred(scope: Scope, name: string): Value {
    const path = scope.source.path;
    const inner = path.endsWith("__init__.py") ? this.#submodule(posix.dirname(path), name) : nothing;
    return [...scope.stars.map((star) => get(star, name)), inner].find(isStated) ?? nothing;
  }

  #submodule(folder: string, name: string): Value {
    const path = this.#imports.resolve(`.${name}`, `${folder}/-`, "python");
    return path === undefined ? nothing : this.#open(path);
  }

  #import(module: string, source: Document): Lazy {
    const path = this.#imports.resolve(module, source.path, this.language);
    if (path !== undefined) return once(() => this.#open(path));
    if (module.startsWith(".")) return unknown(`${module} is not in the folder`);
    return named(module.replace(this.language === "go" ? /^.*\/(?!v\d+$)|\/v\d+$/g : /^node:/, ""));
  }

  #open(path: string): Value {
    if (this.context.folder.isFile(path)) return this.load(path);
    const inGo = (name: string) => settle(this.#inPackage(path, name) ?? named(name));
    return { ...table(), rest: this.language === "go" ? inGo : (name) => this.#submodule(path, name) };
  }

  /** A Go package's files share their names. */
  #inPackage(folder: string, name: string): Lazy | undefined {
    if (!/^\.?\w+$/.test(name) || /^(struct|failure|getenv|len|min|max|string|bool|u?int\d*)$/.test(name))
      return undefined;
    const method = `^func \\(.*\\) ${name.slice(1)}\\(`;
    const declaration = RegExp(
      name.startsWith(".") ? method : `^(func |var |const |type |\\t)${name}\\b[^:.]`,
      "m",
    );
    for (const path of this.context.folder.files(folder)) {
      const isOwn = posix.dirname(path) === folder && /(?<!_test)\.go$/.test(path);
      if (!isOwn || !declaration.test(this.context.folder.text(path))) continue;
      const module = this.load(path);
      const found = module.kind === "table" ? module.entries.get(name) : module;
      if (found) return found;
    }
    return undefined;
  }
}

/** One view of a JavaScript module, whether it is CommonJS or not, and however it is imported. */
function exportsOf(exported: Value, own: Value): Value {
  if (exported.kind === "routine")
    return { ...exported, entries: new Map([...(exported.entries ?? []), ["default", exported]]) };
  if (exported.kind !== "table") return exported;
  const declared = (name: string) =>
    /^(module|exports)$/.test(name) || exported.from.length > 0 ? nothing : get(own, name);
  return {
    ...exported,
    rest: (name) => (name === "default" ? exported : (exported.rest?.(name) ?? declared(name))),
  };
}
