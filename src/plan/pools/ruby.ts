import { readErbYaml } from "../code/erb.js";
import { figure } from "../model/figure.js";
import { entriesOf, firstStated, gapIn, get, isStated, option, textAt, textOf } from "../model/value.js";
import { engineOf, parameterOf } from "./address.js";
import { libraries } from "./libraries.js";
import { addressIn, addressInEnvironment, type Finder, pool, unknownPool } from "./pool.js";

const library = libraries.activeRecord;

export const rubyPools: Finder = async (search) => {
  const { project, env, context } = search;
  const [path] = project.sources(/(^|\/)config\/database\.yml$/);
  if (path === undefined) {
    const gem = project.dependency("rails", "activerecord");
    if (!gem || !project.dependency("pg", "mysql2", "trilogy")) return [];
    const address = addressInEnvironment(search);
    const size = parameterOf(address, "maxconnections", "pool");
    if (isStated(size)) return [pool(library, size, address, { ...search, ...gem })];
    return [unknownPool("config/database.yml is not in the folder", [gem.place])];
  }
  const file = await readErbYaml(context.folder.read(path), env, context);
  const stage = firstStated(get(file, textOf(env.read("RAILS_ENV")) ?? ""), get(file, "production"));
  if (stage.kind !== "table")
    return [unknownPool(gapIn(stage) ?? "it has no production block", [...stage.from, path])];

  // With several databases, the block holds nothing but their blocks.
  const named = entriesOf(stage);
  const databases = named.every(([, block]) => block.kind === "table")
    ? named
    : [["primary", stage] as const];
  return databases.map(([name, block], index) => {
    const usual = env.stated(`${name.toUpperCase()}_DATABASE_URL`, index === 0 ? "DATABASE_URL" : "");
    const url = get(block, "url");
    const address = addressIn(
      block,
      engineOf(textAt(block, "adapter")),
      url.kind === "nothing" ? usual : url,
    );
    const size = firstStated(
      parameterOf(address, "maxconnections", "pool"),
      option(block, "max_connections", "pool"),
    );
    const made = {
      ...pool(library, size, address, { ...search, place: block.from[0] ?? path }),
      part: index,
      setting: isStated(parameterOf(address, "maxconnections", "pool"))
        ? `${address.parameters.has("pool") ? "pool" : "max_connections"}=N in the URL`
        : undefined,
    };
    const isNil = !isStated(size) && block.kind === "table" && block.entries.has("max_connections");
    return isNil ? { ...made, size: figure("unbounded", block.from, "max_connections is nil") } : made;
  });
};
