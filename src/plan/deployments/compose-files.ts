import { posix } from "node:path";
import { Document } from "../files/document.js";
import { readDotenv } from "../files/dotenv.js";
import { within } from "../files/folder.js";
import { interpolate } from "../files/interpolate.js";
import { readYaml, tagOf } from "../files/yaml.js";
import type { Context } from "../model/model.js";
import {
  concatenate,
  entriesOf,
  firstStated,
  get,
  hole,
  isStated,
  itemsOf,
  list,
  mapMembers,
  nothing,
  scalar,
  table,
  textAt,
  textOf,
  type Unknown,
  type Value,
} from "../model/value.js";
import { unset } from "../model/environment.js";

const maxNesting = 10;
const maxIncludes = 200;

/** Compose files, merged as Compose merges them, with every path made relative to the project's root. */
export class ComposeFiles {
  readonly services = new Map<string, Value>();
  readonly configs = new Map<string, Value>();
  readonly failures: Unknown[] = [];
  /** Every file that was read, named or not. */
  readonly used = new Set<string>();
  /** What `${NAME}` stands for. */
  readonly variables: ReadonlyMap<string, Value>;
  readonly #files = new Map<string, Value>();
  readonly #extended = new Map<string, Value>();
  readonly #replacing = new WeakSet<Value>();
  #includes = 0;

  constructor(
    paths: readonly string[],
    private readonly context: Context,
  ) {
    const home = posix.dirname(paths[0] ?? "");
    const dotenv = context.folder.read(within(home, ".env"));
    this.variables = dotenv instanceof Document ? readDotenv(dotenv) : new Map();
    for (const path of paths) this.#add(path, home);
  }

  #add(path: string, home: string): void {
    const file = this.#read(path);
    if (file.kind === "unknown") this.failures.push(file);
    for (const include of itemsOf(file.kind === "table" ? get(file, "include") : nothing)) {
      for (const item of itemsOf(include.kind === "table" ? get(include, "path") : include)) {
        const included = within(home, textOf(item) ?? "");
        if (++this.#includes < maxIncludes) this.#add(included, posix.dirname(included));
        else this.failures.push(this.context.notes.problem(path, "includes itself"));
      }
    }
    for (const [name] of entriesOf(get(file, "services")))
      this.services.set(
        name,
        this.#merge(this.services.get(name) ?? nothing, this.#service(path, home, name, 0)),
      );
    for (const [name, config] of [...entriesOf(get(file, "configs")), ...entriesOf(get(file, "secrets"))])
      this.configs.set(name, withPath(config, "file", home));
  }

  #read(path: string): Value {
    this.used.add(path);
    const file =
      this.#files.get(path) ?? this.#fill(readYaml(this.context.folder.read(path), this.context.notes));
    this.#files.set(path, file);
    return file;
  }

  #fill(value: Value): Value {
    let filled = mapMembers(value, (member) => this.#fill(member));
    if (tagOf(value) === "!reset") filled = { ...nothing };
    else if (value.kind === "scalar")
      filled = interpolate(value, (name) => this.variables.get(name) ?? unset(name));
    if (/^!(reset|override)$/.test(tagOf(value) ?? "")) this.#replacing.add(filled);
    return filled;
  }

  /** A service as one file defines it, on top of what it `extends`. */
  #service(path: string, home: string, name: string, depth: number): Value {
    const key = `${path}:${name}`;
    const known = this.#extended.get(key);
    if (known) return known;
    const written = get(this.#read(path), "services", name);
    if (written.kind !== "table") return written;
    const own = this.#normalize(written, home);
    const parent = get(own, "extends");
    if (!isStated(parent)) return own;
    const other = textAt(parent, "file");
    const file = other === undefined ? path : within(home, other);
    const [itsFolder, itsName] = [
      other ? posix.dirname(file) : home,
      textOf(parent) ?? textAt(parent, "service"),
    ];
    const base = depth < maxNesting ? this.#service(file, itsFolder, itsName ?? "", depth + 1) : nothing;
    if (base.kind !== "table")
      this.failures.push(
        this.context.notes.problem(parent.from[0] ?? path, "extends a service that cannot be read"),
      );
    const merged = this.#merge(base, own);
    this.#extended.set(key, merged);
    return merged;
  }

  /** Gives each key that has two spellings the one that merges. */
  #normalize(service: Value, home: string): Value {
    const result = table(entriesOf(service), service.from);
    const change = (key: string, make: (value: Value) => Value) => {
      const value = get(service, key);
      if (value.kind === "nothing") return;
      const made = make(value);
      if (this.#replacing.has(value)) this.#replacing.add(made);
      result.entries.set(key, made);
    };
    const longForm = (key: string) => (value: Value) =>
      withPath(value.kind === "table" ? value : table([[key, value]], value.from), key, home);
    change("environment", asTable);
    change("depends_on", asTable);
    change("build", (build) =>
      table([...entriesOf(longForm("context")(build)), ["home", scalar(home)]], build.from),
    );
    change("env_file", (files) => list(itemsOf(files).map(longForm("path"))));
    change("volumes", (volumes) => list(itemsOf(volumes).flatMap((volume) => bindMount(volume, home))));
    return result;
  }

  #merge(base: Value, over: Value, key = ""): Value {
    if (this.#replacing.has(over)) return over;
    if (base.kind === "list" && over.kind === "list" && !/^(command|entrypoint|profiles)$/.test(key))
      return list([...base.items, ...over.items], over.from);
    if (base.kind !== "table" || over.kind !== "table") return key === "" ? firstStated(over, base) : over;
    const merged = table(base.entries, base.from);
    for (const [name, value] of entriesOf(over))
      merged.entries.set(name, this.#merge(get(base, name), value, name));
    return merged;
  }
}

/** `["A=1", "B"]` as `{ A: "1", B: null }`. */
export function asTable(value: Value): Value {
  if (value.kind !== "list") return value;
  const entries = itemsOf(value).flatMap((item): [string, Value][] => {
    const [, name, text] = /^([^=]+)(?:=(.*))?$/s.exec(textOf(item) ?? "") ?? [];
    if (item.kind !== "scalar" || name === undefined) return [];
    const own =
      text === undefined ? { ...nothing, from: item.from } : concatenate([{ ...item, value: text }]);
    return [[name.trim(), own]];
  });
  return table(entries, value.from);
}

function withPath(value: Value, key: string, home: string): Value {
  const path = get(value, key);
  return path.kind === "scalar"
    ? table([...entriesOf(value), [key, { ...path, value: within(home, String(path.value)) }]], value.from)
    : value;
}

function bindMount(volume: Value, home: string): Value[] {
  const [source, target] =
    volume.kind === "table"
      ? [textAt(volume, "source"), textAt(volume, "target")]
      : (textOf(volume)?.split(/(?<!^[A-Za-z]):/) ?? []);
  // Anything that does not look like a path is a named volume, whose contents no file tells.
  const path = source?.replace(new RegExp(`^${hole}(?=/)`), ".");
  if (!path || !target || !(/^[.~/]/.test(path) || textAt(volume, "type") === "bind")) return [];
  return [table(Object.entries({ source: scalar(within(home, path)), target: scalar(within("/", target)) }))];
}
