import type { Program } from "../code/program.js";
import { withoutComments } from "../code/snippets.js";
import { Document } from "../files/document.js";
import { fileOf, nothing, scalar, settle, type Value } from "../model/value.js";
import { addressOf, engineOf, parameterOf } from "./address.js";
import { libraries } from "./libraries.js";
import { addressInEnvironment, mongoPool, part, type Pool, pool, type Search, unknownPool } from "./pool.js";

/** Prisma with no driver adapter in sight. Up to version 6 the pool is its engine's, and the URL sizes it. */
export function prismaPools(program: Program | undefined, search: Search): Pool[] {
  const { project, env, context } = search;
  const dependency = project.dependency("@prisma/client", "prisma");
  const schemas = project.sources(/\.prisma$/, /^\s*datasource\s/m).map((path) => context.folder.read(path));
  if (!dependency && schemas.length === 0) return [];
  const major = Number(/\d+/.exec(dependency?.version ?? "")?.[0]);
  const clients = program?.calls.filter(({ name }) => name.endsWith(".PrismaClient")) ?? [];
  const places = [...new Map(clients.map(({ place }) => [fileOf(place), place])).values()];
  const make = (provider: string | undefined, named: Value | undefined, place: string): Pool => {
    const site = { ...search, place };
    const given = clients
      .map(({ args }) => part(settle(args[0]), "datasourceUrl", "datasources.db.url"))
      .find((value) => value.kind === "scalar");
    const url = given ?? named;
    const engine = engineOf(provider);
    const address = url
      ? addressOf({ engine, url })
      : addressInEnvironment(search, engine === "other" ? undefined : engine);
    const lost = (why: string, ...from: string[]) => unknownPool(why, from, address);
    if (places.length > 1)
      return lost("each PrismaClient that runs has a pool of its own", ...places.slice(0, 4));
    // From version 7, a schema has no URL.
    if (major >= 7 || (Number.isNaN(major) && provider !== undefined && !named))
      return pool(libraries.prismaPg, nothing, address, site);
    if (address.engine === "mongodb")
      return address.parameters.has("maxpoolsize")
        ? mongoPool(nothing, address, site)
        : lost("Prisma's MongoDB driver has a default of its own: set maxPoolSize", place);
    const size = parameterOf(address, "connectionlimit");
    const mention = size.kind === "nothing" && project.mention(/\.[cm]?[jt]s$/, /connection_limit/);
    if (mention)
      return lost("connection_limit is here, but the code that uses it could not be followed", mention);
    return pool(libraries.prisma, size, address, site);
  };

  if (schemas.length === 0) return [make(undefined, undefined, dependency?.place ?? "")];
  return schemas.map((schema) => {
    if (!(schema instanceof Document)) return unknownPool(schema.why, schema.from);
    const source = withoutComments(schema);
    const block = /^\s*datasource\s+\w+\s*\{([^}]*)\}/m.exec(source.text)?.[1] ?? "";
    const place = source.find(/datasource\s/) ?? source.path;
    const [, variable, literal] = /\burl\s*=\s*(?:env\(\s*"(\w+)"\s*\)|"([^"]*)")/.exec(block) ?? [];
    const url = variable ? env.read(variable) : literal ? scalar(literal, [place]) : undefined;
    return make(/provider\s*=\s*"(\w+)"/.exec(block)?.[1], url, place);
  });
}
