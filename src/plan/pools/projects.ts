import { isDockerfile } from "../deployments/dockerfile.js";
import { posix } from "node:path";
import { imageName } from "../budgets/recognize.js";
import { ancestors } from "../code/imports.js";
import { isAside, within } from "../files/folder.js";
import { readJson } from "../files/json.js";
import type { Context } from "../model/model.js";
import { entriesOf, get, nothing, scalar, textAt } from "../model/value.js";
import { isManifestOfPackage, Project } from "./project.js";

/** Finds each service's project, and reads each project once. */
export class Projects {
  readonly dockerfiles: readonly string[];
  readonly #known = new Map<string, Project>();
  readonly #homes = new Set<string>();
  readonly #byName = new Map<string, string>();
  #workspace: Map<string, string> | undefined;

  constructor(private readonly context: Context) {
    const files = context.folder.files().filter((path) => !isAside(path));
    for (const path of files.filter(isManifestOfPackage))
      this.#homes.add(posix.dirname(path).replace(/(^|\/)requirements$/, "") || ".");
    this.dockerfiles = files.filter(isDockerfile);
    const built = this.dockerfiles.flatMap((path) => /^.*(?=\/Dockerfile$)/.exec(path) ?? []);
    // Of namesakes, a project beats a lone Dockerfile, and the nearest beats the others.
    for (const homes of [built, [...this.#homes]])
      for (const home of homes.sort((a, b) => b.length - a.length))
        this.#byName.set(simple(posix.basename(home)), home);
  }

  /** The folder that is named like an image or a service: `api` for `acme/shop-api`. */
  named(name: string | undefined): string | undefined {
    const words = name?.split(/[-_]/) ?? [];
    const tails = words.map((_, index) => simple(words.slice(index).join("")));
    return tails.map((tail) => (tail ? this.#byName.get(tail) : undefined)).find(Boolean);
  }

  /** The folder of the repository's one project. Undefined if it has several, or none. */
  get only(): string | undefined {
    if (this.#homes.has(".")) return this.isWorkspace(".") ? undefined : ".";
    return this.#homes.size > 1 || (this.#homes.size === 0 && this.at(".").stacks.size === 0)
      ? undefined
      : ".";
  }

  get count(): number {
    return this.#homes.size;
  }

  get hasName(): boolean {
    return this.#rootNames().length > 0;
  }

  /** The root, if an image is named like its project, or a command starts one of its files or its kind of server. */
  claimedBy(image: string, command: string): string | undefined {
    const name = imageName(image);
    const parts = [name, ...name.split(/[-_]/)].map(simple);
    const isNamed = [...this.#rootNames(), simple(this.context.folder.name)].some(
      (own) => own !== "" && (parts.includes(own) || (name.length > 5 && own.endsWith(simple(name)))),
    );
    if (isNamed && (this.only ?? this.#homes.has("."))) return ".";
    if (this.only === undefined) return undefined;
    const starts = (word: string) =>
      /\.(\w\w|[cm]js)$/.test(word)
        ? this.at(".").entryOf([nothing, scalar(word)])
        : this.at(".").dependency(word);
    return command.split(/\s+/).some(starts) ? "." : undefined;
  }

  #rootNames(): string[] {
    const { folder } = this.context;
    const name = /^(?:\s{0,4}"name"\s*:|name\s*=|module)\s*"?([\w@./-]+)/m;
    return ["package.json", "composer.json", "pyproject.toml", "go.mod"].flatMap((file) => {
      const found = name.exec(folder.text(file).replace(/^\{/, ""))?.[1];
      return found ? simple(posix.basename(found.replace(/(\.\w+)?\/v\d+$/, ""))) : [];
    });
  }

  /** The nearest project at or above a path. */
  holding(path: string): string | undefined {
    return ancestors(path).find((home) => this.#homes.has(home));
  }

  hasManifest(folder: string): boolean {
    return this.#homes.has(folder);
  }

  isWorkspace(folder: string): boolean {
    const { folder: files } = this.context;
    return (
      files.isFile(within(folder, "pnpm-workspace.yaml")) ||
      files.text(within(folder, "package.json")).includes('"workspaces"')
    );
  }

  /** The nearest folder at or above this one that has a manifest, if this one holds none. */
  enclosing(folder: string): string {
    if (this.context.folder.files(folder).some(isManifestOfPackage) || !this.context.folder.isFolder(folder))
      return folder;
    return this.holding(folder) ?? folder;
  }

  /** `others` are the folders of the deployment's other services, which a project at the root does not include. */
  at(folder: string, others: ReadonlySet<string> = new Set()): Project {
    const isOthers = (path: string) =>
      ancestors(posix.dirname(path)).some(
        (home) => home.length > folder.length && others.has(home) && this.#homes.has(home),
      );
    const holdsOthers =
      this.#homes.has(folder) &&
      [...others].some((home) => home !== folder && (folder === "." || home.startsWith(`${folder}/`)));
    const key = holdsOthers ? [folder, ...others].join() : folder;
    const known = this.#known.get(key);
    if (known) return known;
    const own = this.#filesIn(folder).filter((path) => !holdsOthers || !isOthers(path));
    const linked = this.#linked(folder).flatMap((home) => this.#filesIn(home));
    const project = new Project(folder, [...new Set([...own, ...linked])], this.context);
    this.#known.set(key, project);
    return project;
  }

  #filesIn(folder: string): string[] {
    return this.context.folder
      .files(folder)
      .filter((path) => !isAside(folder === "." ? path : path.slice(folder.length + 1)));
  }

  /** The workspace packages and .NET projects that a project depends on. */
  #linked(start: string): string[] {
    const { folder, notes } = this.context;
    const manifest = (home: string) => readJson(folder.read(within(home, "package.json")), notes);
    this.#workspace ??= new Map([...this.#homes].map((home) => [textAt(manifest(home), "name") ?? "", home]));
    const homes = new Set([start]);
    for (const home of homes) {
      for (const [name] of entriesOf(get(manifest(home), "dependencies")))
        homes.add(this.#workspace.get(name) ?? start);
      for (const path of folder.files(home).filter((file) => file.endsWith(".csproj"))) {
        for (const [, other = ""] of folder.text(path).matchAll(/<ProjectReference\s+Include="([^"]+)/g))
          homes.add(posix.dirname(within(posix.dirname(path), other)));
      }
    }
    return [...homes].slice(1);
  }
}

function simple(name: string): string {
  return name.toLowerCase().replace(/[^a-z\d]/g, "");
}
