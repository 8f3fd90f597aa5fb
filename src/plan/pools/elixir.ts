import { Program } from "../code/program.js";
import { combine, count, figure, times } from "../model/figure.js";
import {
  type Call,
  doubted,
  firstStated,
  get,
  nothing,
  overlay,
  settle,
  table,
  type Value,
} from "../model/value.js";
import { parameterOf } from "./address.js";
import { libraries } from "./libraries.js";
import { addressIn, failedPools, type Finder, pool, unseenPool } from "./pool.js";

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
    const options = isDoubtful ? overlay(given, table([["pool_size", doubted(call)]])) : given;
    repos.set(module.name ?? "", { options: overlay(known?.options ?? nothing, options), call });
  }
  if (repos.size === 0)
    return driver ? [unseenPool(libraries.ecto, engine, /pool_size/, { ...search, ...driver })] : [];
  if (project.dependency("ecto_sqlite3") && !project.dependency("postgrex", "myxql")) return [];
  return [...repos.values()].map(({ options, call: { place } }) => {
    const address = addressIn(options, engine);
    // Ecto lets the URL beat the options.
    const size = firstStated(parameterOf(address, "poolsize"), get(options, "pool_size"));
    const made = pool(libraries.ecto, size, address, { ...search, place });
    const copies = count(get(options, "pool_count"), "pool_count", figure(1));
    const setting = address.parameters.has("poolsize") ? "pool_size=N in the URL" : undefined;
    return { ...made, setting, size: combine(times, made.size, copies), copies: Number(copies.value) };
  });
};
