import { Program } from "../code/program.js";
import type { Language } from "../code/syntax.js";
import type { Workers } from "../commands/workers.js";
import { ceiling, count, derive, type Figure, figure } from "../figure.js";
import type { Context, Engine, Service } from "../model.js";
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
} from "../value.js";
import { type Address, addressOf, engineOf, nowhere, parameterOf, parseAddress } from "./address.js";
import { libraries, type Library, mongoMonitors } from "./libraries.js";
import type { Project } from "./project.js";

/** The connections that one process may hold to one address. */
export interface Pool {
  readonly library: Library | undefined;
  readonly size: Figure;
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

export function defaultSize(library: Library, place: Place, { cores }: Context): Figure {
  const note = `${library.title}'s default`;
  if (typeof library.ceiling !== "function")
    return figure(
      library.ceiling,
      [place],
      library.ceiling === "unbounded" ? `${library.title} has no limit by default` : note,
    );
  return derive(count(traced(cores, [place]), note), library.ceiling, note);
}

/** A pool of `setting` connections, or of the library's default if the setting is absent. */
export function pool(
  library: Library,
  setting: Value,
  address: Address,
  site: Pick<Call, "place"> & Partial<Call>,
  { context }: Search,
): Pool {
  const size = ceiling(
    setting,
    library.setting.replace(/[:=(].*| in .*/, "").trim(),
    defaultSize(library, site.place, context),
  );
  return { library, size, address, place: site.place, branch: site.branch, copy: site.copy };
}

export function unknownPool(why: string, from: readonly Place[], address = nowhere): Pool {
  return { library: undefined, size: figure("unknown", from, why), address, place: from[0] ?? "" };
}

export function failedPools(failures: readonly Unknown[]): Pool[] {
  return failures.slice(0, 1).map(({ why, from }) => unknownPool(why, from));
}

/** In every MongoDB driver, code beats the URL, and monitors come on top. */
export function mongoPool(
  option: Value,
  url: Value,
  site: Pick<Call, "place">,
  search: Search,
  library: Library = libraries.mongodb,
): Pool {
  const address = addressOf({ engine: "mongodb", url });
  const made = pool(library, firstStated(option, parameterOf(address, "maxpoolsize")), address, site, search);
  const overhead = mongoMonitors[search.service.platform === "serverless" ? "serverless" : "usual"];
  const note = `${made.size.note ?? "maxPoolSize"}, plus ${overhead} for monitoring`;
  return { ...made, overhead, size: derive(made.size, (size) => size + overhead, note) };
}

/** The first of these options that is there. */
export function option(options: Value, ...names: string[]): Value {
  return firstStated(...names.map((name) => get(options, ...name.split("."))));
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
  const entry = (suffix: string) =>
    variables.find(([name]) =>
      new RegExp(
        `^(?!.*(REDIS|INFLUX|CLICK|MSSQL))(\\w+_)?(DB|DATABASE|PG|SQL|(POSTGRES|MYSQL|MARIA|MONGO)[A-Z]*)_*(${suffix})$`,
        "i",
      ).test(name),
    );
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
export async function explore(
  language: Language,
  endings: RegExp,
  pattern: RegExp,
  search: Search,
): Promise<Program | undefined> {
  const { project, env, argv, context } = search;
  const paths = project.runBy(argv, project.sources(endings, pattern), language);
  if (paths.length === 0) return undefined;
  const files = project.sources(endings);
  const program = await Program.open(language, context, {
    env,
    files,
    imports: project.imports,
    argv: argv.map((word) => textOf(word) ?? ""),
  });
  program.explore(paths, pattern);
  return program;
}

/** The pool of a library that is a dependency, though no code was found that makes it. */
export function unseenPool(
  library: Library,
  engine: Engine | undefined,
  place: Place,
  settings: RegExp,
  endings: RegExp,
  search: Search,
): Pool {
  const { project, context, service } = search;
  const address = addressInEnvironment(search, engine);
  const mention = project.mention(endings, settings);
  if (mention)
    return {
      ...unknownPool(
        "its setting is here, but the code that uses it could not be followed",
        [mention],
        address,
      ),
      library,
    };
  // The code is here and makes no pool that we can see, so something that we do not read makes it.
  if (project.mention(/\.([cm]?[jt]s|py|go)$/, /\b(import|require)\b/))
    return { ...unknownPool("no code was found that makes its pool", [place], address), library };
  context.notes.assume(
    `${service.name} depends on ${library.title}, and no file was found that sets its pool, so the default is counted.`,
  );
  if (engine === "mongodb")
    return {
      ...mongoPool(parameterOf(address, "maxpoolsize"), nothing, { place }, search, library),
      address,
    };
  return pool(
    library,
    parameterOf(address, ...(library.setting.includes("URL") ? ["connectionlimit", "poolmaxconns"] : [])),
    address,
    { place },
    search,
  );
}

export function isUrl(value: Value): boolean {
  return (
    value.kind === "scalar" ||
    (value.kind === "unknown" ? value.isText === true : value.kind === "nothing" && isStated(value))
  );
}
