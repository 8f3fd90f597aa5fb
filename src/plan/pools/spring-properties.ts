import { posix } from "node:path";
import { parseLines } from "dot-properties";
import { splitWords, pieceOf } from "../commands/words.js";
import { Document } from "../files/document.js";
import { expandBraces } from "../files/interpolate.js";
import { readJson } from "../files/json.js";
import { embedded, mountedByTarget, volumesOf } from "../files/mounts.js";
import { readYamlStream } from "../files/yaml.js";
import {
  entriesOf,
  itemsOf,
  nothing,
  scalar,
  textOf,
  unknown,
  type Unknown,
  type Value,
} from "../model/value.js";
import { type Search } from "./pool.js";

/** By Spring's relaxed binding, `a.b-c`, `a.bC`, `A_BC` and `A_B_C` are one property. */
type Properties = Map<string, Value>;

const relaxed = (name: string) => name.toLowerCase().replace(/[^a-z\d]/g, "");

const profileOf = (path: string) => /^application-(.*)\.\w+$/.exec(posix.basename(path))?.[1];

function flatten(value: Value, prefix = ""): [string, Value][] {
  if (value.kind === "list") return [[prefix, scalar(itemsOf(value).map(textOf).join(), value.from)]];
  return value.kind === "table"
    ? entriesOf(value).flatMap(([key, entry]) => flatten(entry, prefix + relaxed(key)))
    : [[prefix, value]];
}

function documentsIn(source: Document | Unknown, { context }: Search): (Properties | Unknown)[] {
  if (!(source instanceof Document)) return [source];
  // A ConfigMap's key keeps the manifest's name, so the text must tell which syntax it is.
  if (!source.path.endsWith(".properties") && !/^[\w.-]+=/m.test(source.text)) {
    const text = source.text.replace(/(?<=:\s)@[\w.-]+@/g, "built");
    const plain = new Document(source.path, text, source.firstLine);
    return readYamlStream(plain, context.notes).map((document) =>
      document.kind === "unknown" ? document : new Map(flatten(document)),
    );
  }
  const documents: Properties[] = [new Map<string, Value>()];
  type Line = { key?: string; value?: string; comment?: string; range: number[] };
  for (const { key, value = "", comment, range } of parseLines(source.text, true) as Line[]) {
    if (comment?.trim() === "#---") documents.push(new Map());
    if (key) documents.at(-1)?.set(relaxed(key), scalar(value.trim(), [source.placeAt(range[0] ?? 0)]));
  }
  return documents;
}

/** What beats the files, weakest first: the environment, its JSON, `-D` options and `--` arguments. */
function overrides({ env, argv, context }: Search): Properties {
  const options = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "JAVA_OPTS"]
    .map((name) => env.stated(name))
    .flatMap((value) => (value.kind === "scalar" ? splitWords(value) : []));
  const flags = [...options, ...argv].flatMap((word): [string, Value][] => {
    const [, name, value] = /^(?:-D|--)([\w.-]+)=(.*)/s.exec(textOf(word) ?? "") ?? [];
    return name ? [[relaxed(name), pieceOf(word, value ?? "")]] : [];
  });
  const json = env.stated("SPRING_APPLICATION_JSON");
  const inline = json.kind === "scalar" ? flatten(readJson(embedded(json), context.notes)) : [];
  const variables = env.all().map(([name, value]) => [relaxed(name), value] as const);
  return new Map([...variables, ...inline, ...flags]);
}

export function propertiesOf(search: Search): { properties: Properties; failures: Unknown[] } {
  const { project, service, context } = search;
  const name = /(^|\/)application(-[\w-]+)?\.(ya?ml|properties)$/;
  const own = project
    .sources(name)
    .toSorted((a, b) => Number(a.endsWith("ties")) - Number(b.endsWith("ties")));
  const mounted = mountedByTarget(volumesOf(service), name, context.folder);
  const files = [
    ...own.map((path) => ({ profile: profileOf(path), source: context.folder.read(path), outer: 0 })),
    ...mounted.map(([target, source]) => ({ profile: profileOf(target), source, outer: 1 })),
  ];
  const layers = files.flatMap((file) =>
    documentsIn(file.source, search).map((document) => {
      const own = document instanceof Map ? document : undefined;
      const condition = textOf(own?.get("springconfigactivateonprofile") ?? own?.get("springprofiles"));
      return { document, outer: file.outer, profile: file.profile ?? condition };
    }),
  );

  const above = overrides(search);
  const base = new Map([
    ...layers.flatMap(({ document, profile }) => (document instanceof Map && !profile ? [...document] : [])),
    ...above,
  ]);
  const chosen = resolve(base.get("springprofilesactive") ?? nothing, base, search);
  const production = layers.find(({ profile }) => /^prod(uction)?$/.test(profile ?? ""))?.profile;
  const named = (textOf(chosen)?.split(/\s*,\s*/) ?? []).filter((profile) => !/^(built$|@|$)/.test(profile));
  if (named.length === 0 && production)
    context.notes.assume(`No file gives the Spring profile of ${service.name}, so ${production} is read.`);
  const listed = (key: string) => textOf(base.get(key))?.split(/\s*,\s*/) ?? [];
  const active = [
    ...listed("springprofilesinclude"),
    ...(named.length > 0 ? named : [production ?? "default"]),
  ].flatMap((profile) => [profile, ...listed(`springprofilesgroup${relaxed(profile)}`)]);
  const rank = (profile: string | undefined) => {
    if (!profile) return 0;
    return profile.startsWith("!")
      ? Number(!active.includes(profile.slice(1))) || -1
      : active.findLastIndex((one) => profile.split(/\s*[,|]\s*/).includes(one)) + 1 || -1;
  };
  const live = layers
    .filter(({ profile }) => rank(profile) >= 0)
    .sort((a, b) => a.outer - b.outer || rank(a.profile) - rank(b.profile))
    .map(({ document }) => document);
  const settings = live.flatMap((document) => (document instanceof Map ? [...document] : []));
  const failures = live.flatMap((document) => (document instanceof Map ? [] : document));
  return { properties: new Map([...settings, ...above]), failures };
}

/** Fills `${name:default}`. */
export function resolve(value: Value, properties: Properties, search: Search, depth = 0): Value {
  if (value.kind !== "scalar") return value;
  if (depth > 5) return unknown("it depends on itself", value.from);
  return expandBraces(value, (inside, expand) => {
    const [, name = "", fallback] = /^([^:]*)(?::(.*))?$/s.exec(inside) ?? [];
    const own = /^[A-Z\d_]+$/.test(name) ? undefined : properties.get(relaxed(name));
    const found = own ? resolve(own, properties, search, depth + 1) : search.env.read(name);
    return found.kind === "nothing" && fallback !== undefined ? expand(fallback) : found;
  });
}
