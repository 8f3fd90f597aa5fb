import { posix } from "node:path";
import { parse as parseToml } from "smol-toml";
import { Imports } from "../code/imports.js";
import type { Language } from "../code/syntax.js";
import { Document } from "../files/document.js";
import { within } from "../files/folder.js";
import { readJson } from "../files/json.js";
import type { Context } from "../model/model.js";
import { entriesOf, get, type Place, textAt, textOf, type Unknown, type Value } from "../model/value.js";

export type Stack = "node" | "python" | "ruby" | "go" | "jvm" | "dotnet" | "elixir" | "php" | "other";

/** Each manifest's name, its stack, and the pattern of a dependency in it. */
const manifests: [RegExp, Stack, RegExp?][] = [
  [/^package\.json$/, "node"],
  [/^composer\.json$/, "php"],
  [/^(pyproject\.toml|Pipfile)$/, "python"],
  [/^(requirements.*\.(txt|in)|(base|prod|production)\.txt)$/, "python", /^[ \t]*([A-Za-z][\w.-]*)/gm],
  [/^setup\.py$/, "python", /["']([A-Za-z][\w.-]*)(?=["'[<>=~ ])/g],
  [/^Gemfile$/, "ruby", /^[ \t]*gem[ \t(]+["']([\w-]+)/gm],
  [/^go\.mod$/, "go", /^[ \t]*(?:require[ \t]+)?([\w.~/-]+)[ \t]+v(?!.*\/\/\s*indirect)/gm],
  [
    /^pom\.xml$/,
    "jvm",
    /<artifactId>\s*([\w.-]+)\s*<\/artifactId>(?![^<]*(?:<version>[^<]*<\/version>[^<]*)?<scope>\s*test)/g,
  ],
  [/^build\.gradle(\.kts)?$/, "jvm", /^[ \t]*(?!test|\/\/)\w+[ (]+(?:["'][\w.-]+:|libs\.)([\w.-]+)/gm],
  [/\.[cf]sproj$/, "dotnet", /<PackageReference\s+Include="([\w.-]+)/g],
  [/^mix\.exs$/, "elixir", /^[^#\n]*?\{:(\w+),/gm],
  [/^Cargo\.toml$/, "other", /^([\w-]+)[ \t]*=/gm],
];

const anyManifest = new RegExp(manifests.map(([name]) => name.source).join("|"));

const endings: [RegExp, Stack][] = [
  [/\.[cm]?[jt]s$/, "node"],
  [/\.py$/, "python"],
  [/\.go$/, "go"],
  [/\.php$/, "php"],
  [/database\.yml$/, "ruby"],
  [/application.*\.(ya?ml|properties)$/, "jvm"],
  [/appsettings.*\.json$/, "dotnet"],
  [/config\/\w+\.exs$/, "elixir"],
];

/** Programs that a person runs now and then. They count only for the service whose command names them. */
const oneOff =
  /(^|\/)(scripts?|tools|migrations?|migrate|seed(s|ers)?|alembic|bench(marks?)?|management\/commands)\/|(^|\/)[\w.-]*(seed|migrat)[\w.-]*$|\.config\.[cm]?[jt]s$(?<!(database|db|orm|typeorm)\.config\.[cm]?[jt]s)|\.d\.ts$/i;

export function isManifestOfPackage(path: string): boolean {
  const name = posix.basename(path);
  return anyManifest.test(name) && !/(dev|test|local|lint|docs)[\w-]*\.(txt|in)$/.test(name);
}

interface Dependency {
  readonly place: Place;
  readonly version?: string;
}

/** The source of one application: its files, its languages and what it depends on. */
export class Project {
  readonly stacks = new Set<Stack>();
  readonly dependencies = new Map<string, Dependency>();
  /** Manifests that could not be read. */
  readonly failures: Unknown[] = [];
  readonly imports: Imports;
  /** The commands of every service that runs it. */
  readonly commands: (readonly Value[])[];
  readonly #parts = new Map<Stack, Project>();
  readonly #packages = new Map<string, string>();
  readonly #searches = new Map<string, string[]>();
  readonly #reach = new Map<string, Set<string>>();

  constructor(
    readonly folder: string,
    readonly files: readonly string[],
    private readonly context: Context,
    part?: { readonly of: Project; readonly stack: Stack },
  ) {
    this.commands = part?.of.commands ?? [];
    for (const path of files.filter(isManifestOfPackage)) this.#readManifest(path, part?.stack);
    for (const [ending, stack] of endings)
      if (this.stacks.size === 0 || stack !== "node")
        if (files.some((path) => ending.test(path))) this.stacks.add(stack);
    this.imports = new Imports(context.folder, files, this.#packages);
  }

  /** The project with the dependencies of one language only. */
  in(stack: Stack): Project {
    if (this.stacks.size === 1 && this.stacks.has(stack)) return this;
    const part =
      this.#parts.get(stack) ?? new Project(this.folder, this.files, this.context, { of: this, stack });
    this.#parts.set(stack, part);
    return part;
  }

  dependency(...names: string[]): Dependency | undefined {
    return names.map((name) => this.dependencies.get(name)).find(Boolean);
  }

  dependencyLike(pattern: RegExp): (Dependency & { name: string }) | undefined {
    for (const [name, dependency] of this.dependencies)
      if (pattern.test(name)) return { ...dependency, name };
    return undefined;
  }

  /** The files with such a name, and with such text in them. */
  sources(name: RegExp, text?: RegExp): string[] {
    const key = `${name.source}\n${text?.source ?? ""}`;
    const found =
      this.#searches.get(key) ??
      (text
        ? this.sources(name).filter((path) => text.test(this.context.folder.glance(path)))
        : this.files.filter((path) => name.test(path)));
    this.#searches.set(key, found);
    return found;
  }

  /** Where the source first has such text, outside a comment. */
  mention(name: RegExp, text: RegExp): Place | undefined {
    return this.mentionIn(this.sources(name, text), text);
  }

  mentionIn(paths: readonly string[], text: RegExp): Place | undefined {
    const live = new RegExp(`^(?![ \\t]*(?:#|//|/?\\*)).{0,400}?(?:${text.source})`, "m");
    for (const path of paths.filter((file) => !oneOff.test(file))) {
      const source = this.context.folder.read(path);
      const place = source instanceof Document ? source.find(live) : source.from[0];
      if (place) return place;
    }
    return undefined;
  }

  /** The source file that a command starts. */
  entryOf(argv: readonly Value[]): string | undefined {
    for (const word of argv.slice(1).map((item) => textOf(item) ?? "")) {
      if (!/^[\w./][\w./:-]*$/.test(word)) continue;
      const path = word.replace(/^\/(usr\/src\/)?\w+\//, "");
      const module = path.replace(/\.py$|:.*/, "").replaceAll(".", "/");
      const source = path.replace(/^(\.\/)?(dist|build|lib|out)\/(src\/)?/, "src/");
      const scripts = this.stacks.has("node") && /[./]/.test(word) ? [path, source] : [];
      const found = [
        ...scripts.map((file) => this.imports.script(within(this.folder, file))),
        ...["", "src/"].map((base) => within(this.folder, `${base}${module}.py`)),
      ].find((file) => file && this.context.folder.isFile(file));
      if (found) return found;
    }
    return undefined;
  }

  /** Of the files that make pools, those that this command runs. A file is left out only on evidence. */
  runBy(argv: readonly Value[], paths: readonly string[], language: Language): string[] {
    const reach = (command: readonly Value[]) => {
      const entry = language === "go" ? undefined : this.entryOf(command);
      if (entry === undefined) return undefined;
      if (!this.#reach.has(entry)) this.#reach.set(entry, this.imports.reachable(entry, language));
      return this.#reach.get(entry);
    };
    const relative = (path: string) => posix.relative(this.folder, path);
    if (paths.length < 2 && !paths.some((path) => oneOff.test(relative(path)))) return [...paths];
    const own = reach(argv);
    // A start script runs it to its end, before the server.
    const isStep = (path: string) =>
      !argv.some((word) => textOf(word)?.includes(posix.basename(path, ".py"))) &&
      this.sources(/\.sh$/).some((script) =>
        this.context.folder.text(script).includes(`python ${relative(path)}\n`),
      );
    const usual = paths.filter(
      (path) => own?.has(path) === true || !(oneOff.test(relative(path)) || isStep(path)),
    );
    const narrowed = usual.filter(
      (path) => own?.has(path) === true || !this.commands.some((other) => own && reach(other)?.has(path)),
    );
    return narrowed.length > 0 ? narrowed : usual;
  }

  #readManifest(path: string, only: Stack | undefined): void {
    const source = this.context.folder.read(path);
    const [, stack, pattern] = manifests.find(([name]) => name.test(posix.basename(path))) ?? [];
    if (only && only !== stack) return;
    if (stack) this.stacks.add(stack);
    if (!(source instanceof Document)) return void this.failures.push(source);
    const add = (name: string, place: Place, version?: string) =>
      this.dependencies.set(name.toLowerCase(), { place, version });
    const module = stack === "go" ? /^[ \t]*module\s+(\S+)/m.exec(source.text)?.[1] : undefined;
    if (module) this.#packages.set(module, posix.dirname(path));
    if (pattern) {
      const text = source.text.replace(/<!--[^]*?-->/g, (comment) => " ".repeat(comment.length));
      for (const match of text.matchAll(pattern)) add(match[1] ?? "", source.placeAt(match.index));
    } else if (path.endsWith(".json")) {
      const manifest = readJson(source, this.context.notes);
      if (manifest.kind === "unknown") this.failures.push(manifest);
      this.#packages.set(textAt(manifest, "name") ?? "", posix.dirname(path));
      const listed = ["dependencies", "optionalDependencies", "require"].flatMap((key) =>
        entriesOf(get(manifest, key)),
      );
      // Bundled applications list everything as a development dependency.
      const prisma = entriesOf(get(manifest, "devDependencies")).filter(([name]) => name.includes("prisma"));
      for (const [name, version] of [...prisma, ...listed])
        add(name, version.from[0] ?? path, textOf(version));
    } else {
      for (const name of this.#pythonPackages(source))
        add(name, source.placeAt(Math.max(0, source.text.indexOf(name))));
    }
  }

  #pythonPackages(source: Document): string[] {
    try {
      const { project, tool, packages } = parseToml(source.text) as {
        project?: { dependencies?: unknown };
        tool?: { poetry?: { dependencies?: object } };
        packages?: object;
      };
      const required = Array.isArray(project?.dependencies) ? project.dependencies.map(String) : [];
      return [
        ...required.map((line) => /^[\w.-]*/.exec(line)?.[0] ?? ""),
        ...Object.keys({ ...tool?.poetry?.dependencies, ...packages }),
      ];
    } catch (error) {
      const place = source.place((error as { line?: number }).line ?? 1);
      this.failures.push(this.context.notes.problem(place, "is not valid TOML"));
      return [];
    }
  }
}
