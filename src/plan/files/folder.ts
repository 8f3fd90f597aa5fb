import { closeSync, type Dirent, openSync, readdirSync, readSync, statSync } from "node:fs";
import { basename, posix, resolve } from "node:path";
import ignore, { type Ignore } from "ignore";
import { codeOf, FairgateError } from "../../core/errors.js";
import type { Notes } from "../model/notes.js";
import { unknown, type Unknown } from "../model/value.js";
import { decode, Document } from "./document.js";

const maxFileBytes = 4 * 2 ** 20;
const glanceBytes = 65_536;
const maxFiles = 500_000;
const maxCachedBytes = 128 * 2 ** 20;

const vendored = new Set(
  `.git .hg node_modules bower_components vendor third_party .venv venv site-packages __pycache__ .tox deps _build
   dist target obj .next .nuxt .output .yarn .gradle .terraform .serverless .aws-sam .bundle coverage`.split(
    /\s+/,
  ),
);

type Rules = readonly { readonly base: string; readonly rules: Ignore }[];

/** The project's files. Paths are relative to its root, with forward slashes, and the root is ".". */
export class Folder {
  readonly #below = new Map<string, readonly string[]>();
  readonly #cache = new Map<string, Document | Unknown>();
  readonly #skipped: Ignore | undefined;
  /** What the walk saw to be plain files, which need no `stat`. */
  readonly #plain = new Set<string>();
  #cachedBytes = 0;
  #seen = 0;

  constructor(
    /** Without one, there are no files. */
    private readonly root: string | undefined,
    private readonly notes: Notes,
    skip: readonly string[] = [],
  ) {
    this.#skipped = skip.length > 0 ? ignore().add([...skip]) : undefined;
  }

  get name(): string {
    return this.root === undefined ? "" : basename(resolve(this.root));
  }

  /** The files at or below a folder, less those that git ignores and those that are vendored. */
  files(folder = "."): readonly string[] {
    // A build context may lie outside the root, or be ignored.
    if (!this.#below.has(folder))
      this.#walk(folder, this.#skipped ? [{ base: folder, rules: this.#skipped }] : []);
    return this.#below.get(folder) ?? [];
  }

  /** Also true of an ignored file, which counts when another file names it. */
  isFile(path: string): boolean {
    return this.#plain.has(path) || (this.#stat(path)?.isFile() ?? false);
  }

  isFolder(path: string): boolean {
    return this.#stat(path)?.isDirectory() ?? false;
  }

  read(path: string): Document | Unknown {
    return this.#read(path, (why) => this.notes.problem(path, why));
  }

  #read<T>(path: string, tooLarge: (why: string) => T): Document | Unknown | T {
    let read = this.#cache.get(path);
    if (!read) {
      read = this.#load(path);
      if (!read) return tooLarge(`is larger than ${maxFileBytes / 2 ** 20} MiB`);
      if (read instanceof Document) this.#cachedBytes += read.text.length;
      if (this.#cachedBytes < maxCachedBytes) this.#cache.set(path, read);
    }
    return read;
  }

  /** A file's text, or "" if it is absent or cannot be read. */
  text(path: string): string {
    const read = this.read(path);
    return read instanceof Document ? read.text : "";
  }

  /** Enough of a file to tell what it is, however large it is. */
  glance(path: string): string {
    const read = this.#read(path, () => new Document(path, decode(scratch.subarray(0, glanceBytes))));
    return read instanceof Document ? read.text : "";
  }

  /** Undefined for a file that is too large, whose start is then in `scratch`. */
  #load(path: string): Document | Unknown | undefined {
    if (!this.isFile(path)) return unknown(`${path} is not in the folder`);
    try {
      const size = fillScratch(resolve(this.root ?? "", path));
      if (size > maxFileBytes) return undefined;
      const text = decode(scratch.subarray(0, size));
      return text.includes("\0")
        ? this.notes.problem(path, "is not text: save it as UTF-8")
        : new Document(path, text);
    } catch (error) {
      return this.notes.problem(path, `cannot be read (${codeOf(error)})`);
    }
  }

  #stat(path: string) {
    // An absolute path names a file on the production host, not on this machine.
    if (this.root === undefined || posix.isAbsolute(path)) return undefined;
    try {
      return statSync(resolve(this.root, path), { throwIfNoEntry: false });
    } catch (error) {
      if (codeOf(error) === "ELOOP") this.notes.problem(path, "is a loop of symbolic links");
      return undefined;
    }
  }

  #walk(folder: string, inherited: Rules): readonly string[] {
    const entries = this.#entries(folder);
    const own = entries.some((entry) => entry.name === ".gitignore");
    const rules = own
      ? [...inherited, { base: folder, rules: ignore().add(this.text(posix.join(folder, ".gitignore"))) }]
      : inherited;
    const found = entries.flatMap((entry) => {
      const path = folder === "." ? entry.name : `${folder}/${entry.name}`;
      if (entry.isDirectory())
        return vendored.has(entry.name) || isIgnored(`${path}/`, rules) ? [] : this.#walk(path, rules);
      if (isIgnored(path, rules)) return [];
      if (entry.isFile()) this.#plain.add(path);
      if (!entry.isSymbolicLink()) return entry.isFile() ? path : [];
      if (!this.isFolder(path)) return path;
      if (!vendored.has(entry.name))
        this.notes.assume(`${path} is a link to a folder, and was not followed.`);
      return [];
    });
    this.#below.set(folder, found);
    return found;
  }

  #entries(folder: string): Dirent[] {
    let entries: Dirent[] = [];
    try {
      if (this.isFolder(folder))
        entries = readdirSync(resolve(this.root ?? "", folder), { withFileTypes: true });
    } catch (error) {
      this.notes.problem(folder, `cannot be listed (${codeOf(error)})`);
    }
    this.#seen += entries.length;
    const tooMany = `There are over ${maxFiles} files here. Name one project's folder.`;
    if (this.#seen > maxFiles) throw new FairgateError("FAIRGATE_CONFIG", tooMany);
    return entries.sort((a, b) => (a.name < b.name ? -1 : 1));
  }
}

/** Every file is read into this. Asking each for its size, and making a buffer of that, costs more than the read. */
const scratch = Buffer.allocUnsafe(maxFileBytes + 1);

function fillScratch(path: string): number {
  const descriptor = openSync(path, "r");
  try {
    let size = 0;
    while (size < scratch.length) {
      const count = readSync(descriptor, scratch, size, scratch.length - size, size);
      if (count === 0) break;
      size += count;
    }
    return size;
  } finally {
    closeSync(descriptor);
  }
}

/** As in git, the deepest .gitignore that has an opinion decides. */
function isIgnored(path: string, layers: Rules): boolean {
  let ignored = false;
  for (const { base, rules } of layers) {
    const relative = base === "." ? path : path.slice(base.length + 1);
    if (!ignore.isPathValid(relative)) continue;
    const result = rules.test(relative);
    if (result.ignored || result.unignored) ignored = result.ignored;
  }
  return ignored;
}

/** A path as a file names it, relative to the folder `base`. */
export function within(base: string, path: string): string {
  const portable = path.replaceAll("\\", "/");
  return (posix.isAbsolute(portable) ? portable : posix.join(base, portable)).replace(/(?<=.)\/$/, "");
}

/** Whether a path belongs to tests, examples or documentation, which production does not run. */
export function isAside(path: string): boolean {
  return (
    /(^|\/)(tests?|specs?|__tests__|__mocks__|e2e|cypress|fixtures|testdata|docs|\.devcontainer|\.github|\.(circle)?ci|[\w.]+\.\w*Tests)\//.test(
      path,
    ) ||
    (/(^|\/)(examples?|samples?)\//.test(path) && !/\/(java|kotlin)\//.test(path)) ||
    /[._-](test|spec)s?\.\w+$|\.min\.js$|(^|\/)(test_\w+|conftest|tests)\.py$/.test(path)
  );
}
