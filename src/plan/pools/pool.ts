import { Program } from "../code/program.js";
import { valuesAfter } from "../code/snippets.js";
import type { Language } from "../code/syntax.js";
import type { Workers } from "../commands/workers.js";
import { ceiling, count, derive, type Figure, figure } from "../model/figure.js";
import { Document } from "../files/document.js";
import type { Context, Engine, Service } from "../model/model.js";
import {
  type Branch,
  type Call,
  firstStated,
  get,
  isStated,
  nothing,
  type Place,
  textOf,
  traced,
  type Unknown,
  type Value,
} from "../model/value.js";
import { type Address, addressOf, engineOf, nowhere, parameterOf, parseAddress } from "./address.js";
import { libraries, type Library, mongoMonitors } from "./libraries.js";
import type { Project } from "./project.js";

/** The connections that one process may hold to one address. */
export interface Pool {
  readonly library?: Library;
  readonly size: Figure;
  /** What sets the size here, where that beats the library's usual setting. `N` stands for the size. */
  readonly setting?: string;
  /** The size is for each thread. */
  readonly perThread?: boolean;
  /** The size holds for all the processes of a host together. */
  readonly shared?: boolean;
  /** The part of the size that no setting changes. */
  readonly overhead?: number;
  /** How many times the setting counts in the size. */
  readonly copies?: number;
  readonly address: Address;
  readonly place: Place;
  /** Tells apart the pools that one call makes. */
  readonly part?: number;
  /** Tells apart the pools that one factory makes. */
  readonly copy?: Place;
  readonly branch?: Branch;
}

/** A process whose pools are wanted. */
export interface Search extends Pick<Workers, "env" | "argv"> {
  readonly service: Service;
  readonly project: Project;
  readonly context: Context;
}

export type Finder = (search: Search) => Promise<Pool[]>;

/** Where such a process makes a pool. */
export type PoolLocation = Search & Pick<Call, "place"> & Partial<Call>;

export function defaultSize({ title, ceiling: most }: Library, { place, context }: PoolLocation): Figure {
  const note = most === "unbounded" ? `${title} has no limit by default` : `${title}'s default`;
  if (typeof most !== "function") return figure(most, [place], note);
  return derive(count(traced(context.cores, [place]), note), most, note);
}

export function sized(library: Library, size: Figure, address: Address, site: PoolLocation): Pool {
  const { place, branch, copy, runs } = site;
  const repeats = runs === "often" || (runs === "called" && library === libraries.plain);
  const many = figure("unknown", [place], "all that a process holds: this may run any number of times");
  return { library, size: repeats ? many : size, address, place, branch, copy };
}

/** A pool of `setting` connections, or of the library's default if the setting is absent. */
export function pool(library: Library, setting: Value, address: Address, site: PoolLocation): Pool {
  const name = library.setting.replace(/[:=(].*| in .*/, "").trim();
  return sized(library, ceiling(setting, name, defaultSize(library, site)), address, site);
}

/** With no address, it takes the one that the environment names. */
export function unknownPool(why: string, from: readonly Place[], address = nowhere): Pool {
  return { size: figure("unknown", from, why), address, place: from[0] ?? "" };
}

export function failedPools(failures: readonly Unknown[] = []): Pool[] {
  return failures.slice(0, 1).map(({ why, from }) => unknownPool(why, from));
}

/** In every MongoDB driver, code beats the URL, and monitors come on top. */
export function mongoPool(
  size: Value,
  url: Value | Address,
  site: PoolLocation,
  library = libraries.mongodb,
): Pool {
  const address = "kind" in url ? addressOf({ engine: "mongodb", url }) : url;
  const made = pool(library, firstStated(size, parameterOf(address, "maxpoolsize")), address, site);
  const overhead = mongoMonitors[site.service.platform === "serverless" ? "serverless" : "usual"];
  const note = `${made.size.note ?? "maxPoolSize"}, plus ${overhead} for monitoring`;
  return { ...made, overhead, size: derive(made.size, (most) => most + overhead, note) };
}

/** As `option`, for a part of an address: a table that may hold anything does not hide what it is known to hold. */
export function part(options: Value, ...names: string[]): Value {
  const values = names.map((name) => get(options, ...name.split(".")));
  return (
    values.find((value) => value.kind === "scalar") ??
    values.find((value) => value.kind === "unknown" && value.isText) ??
    nothing
  );
}

/** An address from a table of options, under any of the names that libraries give its parts. */
export function addressIn(options: Value, engine: Address["engine"], url = part(options, "url")): Address {
  const [host, port] = [part(options, "host", "hostname", "HOST"), part(options, "port", "PORT")];
  const user = part(options, "user", "username", "USER");
  return addressOf({
    engine,
    url,
    host,
    port,
    user,
    database: part(options, "database", "dbname", "db", "NAME"),
  });
}

/** The database that the environment names, for a client whose source does not say. */
export function addressInEnvironment({ env }: Pick<Search, "env">, engine?: Engine): Address {
  const usual = (name: string) =>
    /^(DATABASE|DB)_UR[LI]$/.test(name) ? 0 : /TEST|DIRECT|SHADOW|MIGRAT|REPLICA/.test(name) ? 2 : 1;
  const variables = env.all().sort(([a], [b]) => usual(a) - usual(b));
  const url = variables.find(([name, value]) => {
    const found = parseAddress(value).engine;
    return found === undefined
      ? value.kind === "unknown" && usual(name) === 0
      : found !== "other" && found === (engine ?? found);
  });
  const prefix =
    "^(?!.*(REDIS|INFLUX|CLICK|MSSQL))(\\w+_)?(DB|DATABASE|PG|SQL|(POSTGRES|MYSQL|MARIA|MONGO)[A-Z]*)_*";
  const entry = (suffix: string) =>
    variables.find(([name]) => RegExp(`${prefix}(${suffix})$`, "i").test(name));
  const named = (suffix: string) => entry(suffix)?.[1];
  const [hostName = "", host] = entry("HOST|HOSTNAME|SERVER|ADDR|ENDPOINT") ?? [];
  const told = engineOf(textOf(named("TYPE|CLIENT|DIALECT|DRIVER|ENGINE|VENDOR"))) ?? engineOf(hostName);
  return addressOf({
    engine: engine ?? (told === "other" && host ? undefined : told),
    url: url?.[1],
    host,
    port: named("PORT"),
    user: named("USER|USERNAME"),
    database: named("NAME|DATABASE|DB"),
  });
}

/** Whether a service's variables speak of a database. */
export function mentionsDatabase(env: Search["env"]): boolean {
  const pattern =
    /^(?!.*(REDIS|INFLUX|MSSQL)).*(DATABASE|(^|_)(DB|DSN|PG)(_|$)|POSTGRES|MYSQL|MONGO|DATASOURCE|CONNECTIONSTRING)/i;
  return (
    addressInEnvironment({ env }).hosts.length > 0 ||
    env.all().some(([name, value]) => pattern.test(name) && !/sqlite/.test(textOf(value) ?? ""))
  );
}

/** Follows the project's files that match `pattern`, as this process would run them. */
export async function explore(language: Language, endings: RegExp, pattern: RegExp, search: Search) {
  const { project, env, context } = search;
  const paths = project.runBy(search.argv, project.sources(endings, pattern), language);
  if (paths.length === 0) return undefined;
  const [files, argv] = [project.sources(endings), search.argv.map((word) => textOf(word) ?? "")];
  const program = await Program.open(language, context, { env, files, imports: project.imports, argv });
  program.explore(paths, pattern);
  return program;
}

/** The value after each match of `lead`, in a language whose files are not parsed whole. */
export async function inCode(endings: RegExp, lead: RegExp, { project, env, context }: Search) {
  const values: Value[] = [];
  for (const file of project.sources(endings, lead).map((path) => context.folder.read(path)))
    values.push(...(file instanceof Document ? await valuesAfter(lead, file, env, context) : [file]));
  return values;
}

/** The pool of a library that is a dependency, though no code was found that makes it. */
export function unseenPool(
  library: Library,
  engine: Engine | undefined,
  settings: RegExp,
  site: PoolLocation,
): Pool {
  const { project, context, service, place } = site;
  const address = addressInEnvironment(site, engine);
  const mention = project.mention(/\.([cm]?[jt]s|py|go|ex|ya?ml|ini|toml)$|config.*\.json$/, settings);
  const lost = (why: string, at: Place) => ({ ...unknownPool(why, [at], address), library });
  if (mention) return lost("its setting is here, but the code that uses it could not be followed", mention);
  // The code is here and makes no pool that we can see, so something that we do not read makes it.
  if (project.mention(/\.([cm]?[jt]s|py|go)$/, /\b(import|require)\b/))
    return lost("no code was found that makes its pool", place);
  context.notes.assume(`No file sets the pool of ${service.name}, so ${library.title}'s default is counted.`);
  if (engine === "mongodb") return mongoPool(nothing, address, site);
  return pool(library, parameterOf(address, "poolmaxconns"), address, site);
}

export function isUrl(value: Value): boolean {
  return (
    value.kind === "scalar" ||
    (value.kind === "unknown" ? value.isText === true : value.kind === "nothing" && isStated(value))
  );
}
