import { Program } from "../code/program.js";
import { combine, count, figure, times } from "../figure.js";
import {
  type Call,
  firstStated,
  get,
  nothing,
  overlay,
  settle,
  table,
  unknown,
  type Value,
} from "../value.js";
import { addressOf, parameterOf } from "./address.js";
import { libraries } from "./libraries.js";
import { failedPools, type Finder, part, pool, unseenPool } from "./pool.js";

/** Each Repo's options, as config.exs, prod.exs and runtime.exs leave them. */
export const elixirPools: Finder = async (search) => {
  const { project, env, context } = search;
  const driver = project.dependency("postgrex", "myxql", "ecto_sql");
  const engine = project.dependency("myxql") && !project.dependency("postgrex") ? "mysql" : "postgres";
  const paths = ["config", "prod", "prod.secret", "releases", "runtime"].flatMap((name) =>
    project.sources(new RegExp(`(^|/)config/${name}\\.exs$`)),
  );
  const program = await Program.open("elixir", context, { env });
  for (const path of paths) program.load(path);
  if (program.failures.length > 0) return failedPools(program.failures);

  const repos = new Map<string, { options: Value; call: Call }>();
  for (const call of program.calls) {
    const [module, given] = [settle(call.args[1]), settle(call.args[2])];
    if (call.name !== "config" || module.kind !== "unknown" || !/Repo\b/.test(module.name ?? "")) continue;
    const known = repos.get(module.name ?? "");
    const isDoubtful = call.branch && known && get(given, "pool_size").kind === "scalar";
    const options = isDoubtful
      ? overlay(
          given,
          table([["pool_size", unknown(`it depends on the condition at ${call.branch.fork}`, [call.place])]]),
        )
      : given;
    repos.set(module.name ?? "", { options: overlay(known?.options ?? nothing, options), call });
  }
  if (repos.size === 0)
    return driver ? [unseenPool(libraries.ecto, engine, driver.place, /pool_size/, /\.ex$/, search)] : [];
  if (project.dependency("ecto_sqlite3") && !project.dependency("postgrex", "myxql")) return [];
  return [...repos.values()].map(({ options, call: { place } }) => {
    const address = addressOf({
      engine,
      url: part(options, "url"),
      host: part(options, "hostname"),
      port: part(options, "port"),
      user: part(options, "username"),
      database: part(options, "database"),
    });
    // Ecto lets the URL beat the options.
    const made = pool(
      libraries.ecto,
      firstStated(parameterOf(address, "poolsize"), get(options, "pool_size")),
      address,
      { place },
      search,
    );
    const copies = count(get(options, "pool_count"), "pool_count", figure(1));
    return { ...made, size: combine(times, made.size, copies), copies: Number(copies.value) };
  });
};
