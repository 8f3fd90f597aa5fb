import { propertiesOf, resolve } from "./spring-properties.js";
import { firstStated, isStated, nothing, textOf, unknown, type Value } from "../model/value.js";
import { addressOf, nowhere } from "./address.js";
import { libraries } from "./libraries.js";
import {
  failedPools,
  type Finder,
  inCode,
  mongoPool,
  type Pool,
  pool,
  type Search,
  unknownPool,
} from "./pool.js";

const inJava = "setMaximumPoolSize(N)";

/** A size that a configuration server may set, or that is in a file which is not Spring Boot's own. */
function sizeOutOfReach(imports: Value, { project }: Search): Value {
  if (/configserver:|consul:/.test(textOf(imports) ?? ""))
    return unknown("a configuration server may set it", imports.from);
  const others = /resources\/(?!(.*\/)?application[.-]).*\.(ya?ml|properties)$/;
  const mention = project.mention(others, /maximum-?[pP]ool-?[sS]ize/);
  return mention ? unknown("it is in a file that is not followed", [mention]) : nothing;
}

/** Spring Boot's data sources, or HikariCP set up in code. */
export const jvmPools: Finder = async (search) => {
  const { project, env } = search;
  const { properties, failures } = propertiesOf(search);
  const property = (...names: string[]) =>
    resolve(firstStated(...names.map((name) => properties.get(name) ?? nothing)), properties, search);
  const coded = (lead: RegExp) => inCode(/\.(java|kt|scala|groovy)$/, lead, search);
  const driver = project.dependencyLike(/^(postgresql|mysql-connector.*|mariadb-java-client)$/);
  const jdbc = driver ?? project.dependencyLike(/^hikaricp$|starter[.-](data[.-])?(jpa|jdbc|jooq)$/);
  const sizes = await coded(/\bsetMaximumPoolSize\(\s*|\bmaximumPoolSize\s*=(?!=)\s*/);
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
  const hasHikari = jdbc ?? properties.has("springdatasourcehikarimaximumpoolsize");
  if (prefixes.size === 0 && sizes.length === 0 && hasHikari) {
    // HikariCP is Spring Boot's choice. Other frameworks make their own.
    if (jdbc && !project.dependencyLike(/spring|hikari/) && project.sources(/\.(java|kt|scala)$/).length > 0)
      return [unknownPool("it has a database driver, but no pool was found", [jdbc.place])];
    prefixes.add("springdatasource");
  }
  for (const [index, prefix] of [...prefixes].filter((name) => !name.startsWith("quarkus")).entries()) {
    const url = property(`${prefix}url`, `${prefix}jdbcurl`, `${prefix}hikarijdbcurl`);
    const address = isStated(url) ? addressOf({ url, user: property(`${prefix}username`) }) : nowhere;
    // A variable beats the files, and a ConfigMap that is not here may well hold this one.
    const isSet = env.all().some(([name]) => /^SPRING_.*POOL_?SIZE$/.test(name));
    const size = firstStated(
      sizes[index] ?? nothing,
      !isSet && env.hidden?.why.includes("ConfigMap") ? env.hidden : nothing,
      property(...["hikari", "configuration", ""].map((middle) => `${prefix}${middle}maximumpoolsize`)),
    );
    const place = jdbc?.place ?? url.from[0] ?? search.service.place;
    const other = property(`${prefix}tomcatmaxactive`, `${prefix}dbcp2maxtotal`, `${prefix}druidmaxactive`);
    const isForeign = !/hikari/i.test(textOf(property(`${prefix}type`)) ?? "hikari") && !isStated(other);
    const made = isForeign
      ? unknownPool("its pool is not HikariCP", [place], address)
      : pool(libraries.hikari, firstStated(size, other, elsewhere), address, { ...search, place });
    pools.push({ ...made, part: index, setting: sizes[index] && inJava });
  }
  const urls = prefixes.size === 0 ? await coded(/\bsetJdbcUrl\(\s*|\bjdbcUrl\s*=(?!=)\s*/) : [];
  for (const [index, size] of sizes.entries()) {
    const address = urls[index]?.kind === "scalar" ? addressOf({ url: urls[index] }) : nowhere;
    if (index >= prefixes.size)
      pools.push({
        ...pool(libraries.hikari, size, address, { ...search, place: size.from[0] ?? "" }),
        setting: inJava,
      });
  }
  const uri = property("springdatamongodburi", "springmongodburi");
  const mongo = project.dependencyLike(/mongodb/)?.place ?? uri.from[0];
  return mongo ? [...pools, mongoPool(nothing, uri, { ...search, place: mongo })] : pools;
};
