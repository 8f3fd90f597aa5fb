import { posix } from "node:path";
import { truthOf } from "../code/operators.js";
import { Program } from "../code/program.js";
import {
  entriesOf,
  gapIn,
  get,
  isStated,
  nothing,
  option,
  textAt,
  textOf,
  type Value,
} from "../model/value.js";
import { engineOf } from "./address.js";
import { libraries } from "./libraries.js";
import { addressIn, type Finder, pool, type Search, unknownPool } from "./pool.js";

export function psycopgPoolSize(options: Value): Value {
  return option(options, "max_size", "min_size");
}

/** The module that the environment names, else the one that wsgi.py does, else the one that is named for production. */
function settingsFile({ project, env, argv, context }: Search): string | undefined {
  const usual = project
    .sources(/(^|\/)(wsgi|asgi|manage)\.py$/)
    .toReversed()
    .map((path) => /DJANGO_SETTINGS_MODULE["']\s*,\s*["']([\w.]+)/.exec(context.folder.text(path))?.[1]);
  const stated =
    argv.map((word) => /^--settings=(.*)/.exec(textOf(word) ?? "")?.[1]).find(Boolean) ??
    textOf(env.stated("DJANGO_SETTINGS_MODULE"));
  const fileOf = (module: string | undefined) => {
    const stem = `/${module?.replaceAll(".", "/") ?? ""}`;
    return project
      .sources(/\.py$/)
      .find((path) => `/${path}`.endsWith(`${stem}.py`) || `/${path}`.endsWith(`${stem}/__init__.py`));
  };
  const holders = project.sources(/settings.*\.py$|config.*\.py$/, /^\s*DATABASES\b/m);
  const production = project.sources(
    /settings[\w/]*\bprod(uction)?\.py$|(prod(uction)?_settings|settings_prod(uction)?)\.py$/,
  )[0];
  return (
    fileOf(stated) ??
    (holders.length > 0 ? production : undefined) ??
    usual.map(fileOf).find(Boolean) ??
    holders.find((path) => !/dev|local/.test(posix.basename(path))) ??
    holders[0]
  );
}

/** One connection for each thread and each alias, unless the alias has a pool. CONN_MAX_AGE is a lifetime, not a cap. */
export const djangoPools: Finder = async (search) => {
  const { project, env, context } = search;
  const path = settingsFile(search);
  const dependency = project.dependency("django");
  if (path === undefined)
    return dependency ? [unknownPool("its Django settings were not found", [dependency.place])] : [];
  const program = await Program.open("python", context, { env, imports: project.imports });
  const databases = get(program.load(path), "DATABASES");
  const executed = program.calls.find(({ name }) => name === "exec");
  if (executed) return [unknownPool("its settings run code that is in no file", [executed.place])];
  if (databases.kind !== "table")
    return [
      unknownPool(gapIn(databases) ?? "it sets no DATABASES that can be read", [...databases.from, path]),
    ];

  return entriesOf(databases).flatMap(([, alias], index) => {
    if (alias.kind === "table" && alias.entries.size === 0) return [];
    const url = get(alias, "URL");
    const engine = engineOf(textAt(alias, "ENGINE"));
    // A URL that production sets replaces a SQLite default.
    const address = addressIn(alias, engine === "other" && isStated(url) ? undefined : engine, url);
    if (/pool/i.test(textAt(alias, "ENGINE") ?? ""))
      return unknownPool("its ENGINE keeps a pool that is not read", get(alias, "ENGINE").from, address);
    const options = get(alias, "OPTIONS", "pool");
    const pooled = truthOf(options, "python");
    const site = { ...search, place: (pooled ? options.from[0] : undefined) ?? alias.from[0] ?? path };
    const library = pooled ? libraries.djangoPool : libraries.django;
    const made = pool(library, pooled === false ? nothing : psycopgPoolSize(options), address, site);
    return { ...made, perThread: pooled === false, part: index };
  });
};
