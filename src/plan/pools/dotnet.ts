import { figure } from "../model/figure.js";
import { readJson } from "../files/json.js";
import { mountedFiles, volumesOf } from "../files/mounts.js";
import { entriesOf, firstStated, nothing, textOf, type Value } from "../model/value.js";
import { addressOf, parameterOf, parseAddress } from "./address.js";
import { libraries } from "./libraries.js";
import { failedPools, type Finder, inCode, mongoPool, type Pool, pool, unknownPool } from "./pool.js";

function flatten(value: Value, path: string[] = []): [string, Value][] {
  return value.kind === "table"
    ? entriesOf(value).flatMap(([key, entry]) => flatten(entry, [...path, key]))
    : [[path.join(":").toLowerCase(), value]];
}

/** ADO.NET keeps one pool for each distinct connection string. */
export const dotnetPools: Finder = async (search) => {
  const { project, env, service, context } = search;
  const npgsql = project.dependencyLike(/npgsql|^marten$/);
  const driver = npgsql ?? project.dependencyLike(/mysql/);
  const stage = textOf(env.stated("ASPNETCORE_ENVIRONMENT", "DOTNET_ENVIRONMENT"))?.replace(/\W/g, "");
  const files = [
    /(^|\/)appsettings\.json$/,
    new RegExp(`(^|/)appsettings\\.${stage ?? "Production"}\\.json$`, "i"),
  ]
    .flatMap((name) => [
      ...project.sources(name).map((path) => context.folder.read(path)),
      ...mountedFiles(volumesOf(service), name, context.folder),
    ])
    .map((source) => readJson(source, context.notes));
  const failures = files.filter((file) => file.kind === "unknown");
  if (driver && failures.length > 0) return failedPools(failures);
  const settings = new Map([
    ...files.flatMap((file) => flatten(file)),
    ...env.all().map(([name, value]): [string, Value] => [name.replaceAll("__", ":").toLowerCase(), value]),
  ]);
  const inSource = (lead: RegExp) => inCode(/\.cs$/, lead, search);

  const pools: Pool[] = [];
  const mongo = project.dependency("mongodb.driver");
  if (mongo) {
    const url = [...settings.values()].find((value) => parseAddress(value).engine === "mongodb") ?? nothing;
    const [size = nothing] = await inSource(/\bMaxConnectionPoolSize\s*=(?!=)\s*/);
    pools.push(mongoPool(size, url, { ...search, ...mongo }));
  }
  if (!driver) return pools;
  const isConnection = ([name, value]: [string, Value]) =>
    value.kind === "scalar"
      ? /(^|;)\s*(host|server)\s*=/i.test(String(value.value))
      : /connection_?string/.test(name) && !/redis|cache|rabbit|bus|blob|storage|insights|mongo/.test(name);
  const configured = [...settings].filter(isConnection).map(([, value]) => value);
  const strings = configured.length > 0 ? configured : await inSource(/(?="(Host|Server)=)/);
  if (strings.length === 0 && project.dependencyLike(/sqlite|sqlserver/))
    return [...pools, unknownPool("no file tells which engine it uses", [driver.place])];
  const [coded = nothing] = await inSource(/\bMax(imum)?PoolSize\s*=(?!=)\s*(?![^"\n]*"\s*[);,])/);
  const distinct = new Map(
    (strings.length > 0 ? strings : [nothing]).map((value) => [textOf(value) ?? value, value]),
  );
  for (const [part, url] of [...distinct.values()].entries()) {
    const address = addressOf({ engine: npgsql ? "postgres" : "mysql", url });
    const site = { ...search, place: url.from[0] ?? driver.place };
    const size = firstStated(coded, parameterOf(address, "maximumpoolsize", "maxpoolsize"));
    const made = { ...pool(npgsql ? libraries.npgsql : libraries.mysqlConnector, size, address, site), part };
    const isOff = /^(false|no)$/i.test(textOf(parameterOf(address, "pooling")) ?? "");
    pools.push(
      isOff ? { ...made, size: figure("unbounded", url.from, "Pooling=false sets no limit") } : made,
    );
  }
  return pools;
};
