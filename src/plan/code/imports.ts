import { posix } from "node:path";
import type { Folder } from "../files/folder.js";
import type { Language } from "./syntax.js";

const scriptEndings = ["", ".ts", ".js", ".mjs", ".cjs", ".mts", ".cts", ".tsx", ".json"].flatMap(
  (ending) => [ending, `/index${ending}`],
);

/** Finds the project's own file behind an import. A library's has none. */
export class Imports {
  #suffixes: Map<string, string> | undefined;

  constructor(
    private readonly folder: Folder,
    private readonly files: readonly string[],
    /** The folders of a workspace's packages, by name. */
    private readonly packages: ReadonlyMap<string, string>,
  ) {}

  /** A file, or for Go and a Python package with no `__init__.py`, a folder. */
  resolve(module: string, importer: string, language: Language): string | undefined {
    const home = posix.dirname(importer);
    if (language === "go") {
      const parts = module.split("/");
      const own = [...this.packages].find(([name]) => `${module}/`.startsWith(`${name}/`));
      return own && posix.join(own[1], ...parts.slice(own[0].split("/").length));
    }
    if (language === "python") {
      const dots = /^\.*/.exec(module)?.[0].length ?? 0;
      const path = module.slice(dots).replaceAll(".", "/");
      const bases =
        dots > 0
          ? [posix.join(home, "../".repeat(dots - 1))]
          : ancestors(home).flatMap((base) => [base, posix.join(base, "src")]);
      // Inside a package, `import celery` does not mean the celery.py beside it.
      const roots = bases.filter((base) => dots > 0 || !this.folder.isFile(posix.join(base, "__init__.py")));
      const stems = [...roots, ...(path.includes("/") ? bases : [])].map((base) =>
        posix.join(base, path).replace(/\/$/, ""),
      );
      const file = stems
        .flatMap((stem) => [`${stem}.py`, `${stem}/__init__.py`])
        .find((candidate) => candidate !== importer && this.folder.isFile(candidate));
      const isPackage = (stem: string) =>
        this.folder.isFolder(stem) && this.folder.files(stem).some((inner) => inner.endsWith(".py"));
      return file ?? (/^(alembic|redis|celery)$/.test(path) ? undefined : stems.find(isPackage));
    }
    if (module.startsWith(".")) return this.script(posix.join(home, module));
    const [, name = "", inner = ""] = /^((?:@[^/]+\/)?[^/]+)\/?(.*)$/.exec(module) ?? [];
    const sibling = this.packages.get(name);
    if (sibling !== undefined)
      return this.script(posix.join(sibling, "src", inner)) ?? this.script(posix.join(sibling, inner));
    // The usual aliases of tsconfig's `paths`.
    const aliased = /^(?:[@~#]\/?|\$|(?=src\/))(.+)/.exec(module)?.[1];
    return aliased && !/^(nestjs|prisma|neondatabase|vercel|fastify|t3-oss|mikro-orm)\//.test(aliased)
      ? this.#bySuffix(aliased.replace(/\.js$/, ""))
      : undefined;
  }

  /** The source file that Node would load for a path, or the TypeScript that it is compiled from. */
  script(path: string): string | undefined {
    const stems = [path, path.replace(/\.[cm]?js$/, "")];
    return stems
      .flatMap((stem) => scriptEndings.map((ending) => posix.normalize(stem + ending)))
      .find((file) => this.folder.isFile(file));
  }

  /** The files that an entry point imports, directly or not. This scans for paths, since parsing them all is slow. */
  reachable(entry: string, language: Language): Set<string> {
    const pattern =
      language === "python"
        ? /^[ \t]*(?:from[ \t]+(\S+)[ \t]+import[ \t(]+([\w, ]*)|import[ \t]+([\w.]+))/gm
        : /(?:from|import|require)[\s(]*["']([^"'\n]+)["']/g;
    const found = new Set([entry]);
    for (const file of found) {
      for (const [, from, names, plain] of this.folder.text(file).matchAll(pattern)) {
        const module = from ?? plain ?? "";
        const members = names
          ?.match(/(?<=^|,) *\w+/g)
          ?.map((name) => module.replace(/(?<!\.)$/, ".") + name.trim());
        for (const candidate of [module, ...(members ?? [])])
          found.add(this.resolve(candidate, file, language) ?? entry);
      }
    }
    return found;
  }

  #bySuffix(suffix: string): string | undefined {
    if (!this.#suffixes) {
      this.#suffixes = new Map();
      for (const file of this.files
        .filter((path) => /\.[cm]?[jt]sx?$/.test(path))
        .sort((a, b) => b.length - a.length)) {
        for (const stem of new Set([file.replace(/\.\w+$/, ""), file.replace(/\/index\.\w+$/, "")])) {
          const parts = stem.split("/");
          for (const index of parts.keys()) this.#suffixes.set(parts.slice(index).join("/"), file);
        }
      }
    }
    return this.#suffixes.get(suffix);
  }
}

/** A folder and those above it, up to the root. */
export function ancestors(folder: string): string[] {
  return folder === "." || /(^|\/)\.\.$/.test(folder) || folder === "/"
    ? [folder]
    : [folder, ...ancestors(posix.dirname(folder))];
}
