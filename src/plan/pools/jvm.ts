import { propertiesOf, resolve } from "./spring-properties.js";
import { valuesAfter } from "../code/snippets.js";
import { Document } from "../files/document.js";
import { firstStated, isStated, nothing, textOf, unknown, type Value } from "../value.js";
import { addressOf } from "./address.js";
import { libraries } from "./libraries.js";
import {
  addressInEnvironment,
  failedPools,
  type Finder,
  mongoPool,
  type Pool,
  pool,
  type Search,
  unknownPool,
} from "./pool.js";

/** A size that a configuration server may set, or that is in a file which is not Spring Boot's own. */
function sizeOutOfReach(imports: Value, { project }: Search): Value {
  if (/configserver:|consul:/.test(textOf(imports) ?? ""))
    return unknown("a configuration server may set it", imports.from);
  const mention = project.mention(
    /resources\/(?!(.*\/)?application[.-]).*\.(ya?ml|properties)$/,
    /maximum-?[pP]ool-?[sS]ize/,
  );
  return mention ? unknown("it is in a file that is not followed", [mention]) : nothing;
}

/** Spring Boot's data sources, or HikariCP set up in code. */
export const jvmPools: Finder = async (search) => {
  const { project, env, context } = search;
  const { properties, failures } = propertiesOf(search);
  const property = (...names: string[]) =>
    resolve(firstStated(...names.map((name) => properties.get(name) ?? nothing)), properties, search);
  const inCode = async (lead: RegExp) => {
    const files = project.sources(/\.(java|kt|scala|groovy)$/, lead).map((path) => context.folder.read(path));
    return (
      await Promise.all(
        files.map(async (file) =>
          file instanceof Document ? valuesAfter(lead, file, env, context) : [file],
        ),
      )
    ).flat();
  };
  const driver = project.dependencyLike(/^(postgresql|mysql-connector.*|mariadb-java-client)$/);
  const jdbc = driver ?? project.dependencyLike(/^hikaricp$|starter[.-](data[.-])?(jpa|jdbc|jooq)$/);
  const sizes = await inCode(/\bsetMaximumPoolSize\(\s*|\bmaximumPoolSize\s*=(?!=)\s*/);
  const pools: Pool[] = failedPools(failures);
  if (pools.length > 0) return pools;

  const elsewhere = sizeOutOfReach(property("springconfigimport"), search);
  const prefixes = new Set(
    [...properties.keys()].flatMap((name) => {
      const prefix = /^(\w+?)(?:hikari)?(?:jdbc)?url$/.exec(name)?.[1] ?? "";
      return prefix.includes("datasource") || (prefix && properties.has(`${prefix}maximumpoolsize`))
        ? prefix
        : [];
    }),
  );
  if (
    prefixes.size === 0 &&
    sizes.length === 0 &&
    (jdbc ?? properties.has("springdatasourcehikarimaximumpoolsize"))
  ) {
    // HikariCP is Spring Boot's choice. Other frameworks make their own.
    if (jdbc && !project.dependencyLike(/spring|hikari/) && project.sources(/\.(java|kt|scala)$/).length > 0)
      return [
        unknownPool(
          "it has a database driver, but no pool was found",
          [jdbc.place],
          addressInEnvironment(search),
        ),
      ];
    prefixes.add("springdatasource");
  }
  for (const [index, prefix] of [...prefixes].filter((name) => !name.startsWith("quarkus")).entries()) {
    const url = property(`${prefix}url`, `${prefix}jdbcurl`, `${prefix}hikarijdbcurl`);
    const address = isStated(url)
      ? addressOf({ url, user: property(`${prefix}username`) })
      : addressInEnvironment(search);
    const size = firstStated(
      sizes[index] ?? nothing,
      property(...["hikari", "configuration", ""].map((middle) => `${prefix}${middle}maximumpoolsize`)),
    );
    const place = jdbc?.place ?? url.from[0] ?? search.service.place;
    const other = property(`${prefix}tomcatmaxactive`, `${prefix}dbcp2maxtotal`, `${prefix}druidmaxactive`);
    const isForeign = !/hikari/i.test(textOf(property(`${prefix}type`)) ?? "hikari") && !isStated(other);
    pools.push({
      ...(isForeign
        ? unknownPool("its pool is not HikariCP", [place], address)
        : pool(libraries.hikari, firstStated(size, other, elsewhere), address, { place }, search)),
      part: index,
    });
  }
  if (prefixes.size === 0) {
    const urls = await inCode(/\bsetJdbcUrl\(\s*|\bjdbcUrl\s*=(?!=)\s*/);
    pools.push(
      ...sizes.map((size, index) =>
        pool(
          libraries.hikari,
          size,
          urls[index]?.kind === "scalar" ? addressOf({ url: urls[index] }) : addressInEnvironment(search),
          { place: size.from[0] ?? "" },
          search,
        ),
      ),
    );
  }
  const uri = property("springdatamongodburi", "springmongodburi");
  const mongo = project.dependencyLike(/mongodb/)?.place ?? uri.from[0];
  return mongo ? [...pools, mongoPool(nothing, uri, { place: mongo }, search)] : pools;
};
