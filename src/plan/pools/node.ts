import { knex, type Reader, readers, sequelize, typeorm } from "./node-libraries.js";
import { Program } from "../code/program.js";
import type { Engine } from "../model/model.js";
import { firstStated, get, settle, textOf } from "../model/value.js";
import { libraries, type Library } from "./libraries.js";
import { explore, failedPools, type Finder, unknownPool, unseenPool } from "./pool.js";
import { prismaPools } from "./prisma.js";

const endings = /\.[cm]?[jt]sx?$/;
const sites =
  /\bPool\b|Pool\s*(<[^>]*>)?\(|\b(postgres|[kK]nex|pgp|drizzle|Sequelize|DataSource|PrismaPg|PrismaMariaDb|PrismaClient|MongoClient|createConnection)\s*(<[^>]*>)?\(|\b(mongoose|MongoClient)\W*\.connect\(|(TypeOrm|Sequelize|Mongoose|Config)Module\.forRoot|\bregisterAs[<(]|(\bnew |pg\W*\.)Client\)?\(|["'](postgres|knex|pg-promise|fairgate)["']|\bconnect\b[^\n]{0,80}["']mongoose["']/;

/** ORMs first, since an ORM and its driver are one pool. */
const dependencies: [string[], Library, Engine?][] = [
  [["knex"], libraries.knex],
  [["sequelize"], libraries.sequelize],
  [["typeorm"], libraries.typeorm],
  [["pg", "pg-promise"], libraries.pg, "postgres"],
  [["postgres"], libraries.postgresJs, "postgres"],
  [["mysql2", "mysql"], libraries.mysql2, "mysql"],
  [["mongoose", "mongodb"], libraries.mongodb, "mongodb"],
];

/** Files that a library finds by their name. */
const configFiles: [string, RegExp, Reader][] = [
  ["knex", /(^|\/)knexfile\.[cm]?[jt]s$/, knex],
  ["sequelize", /(^|\/)config\/(config|database)\.(c?js|json)$/, sequelize],
  ["typeorm", /(^|\/)ormconfig\.([jt]s|json)$/, typeorm],
];

export const nodePools: Finder = async (search) => {
  const { project, env, context } = search;
  const program = await explore("javascript", endings, sites, search);
  // With NestJS, a DataSource is there for TypeORM's command line.
  const usesNest = program?.calls.some(({ name }) => /(TypeOrm|Mongoose)Module\.forRoot/.test(name));
  const calls = program?.calls.filter(({ name }) => !usesNest || name !== "typeorm.DataSource") ?? [];
  const pools = calls.flatMap((call) => {
    const [, reader] = readers.find(([pattern]) => pattern.test(call.name)) ?? [];
    return reader?.(call.args.map(settle), { ...search, ...call }) ?? [];
  });
  if (!calls.some(({ name }) => name.startsWith("@prisma/adapter")))
    pools.push(...prismaPools(program, search));
  pools.push(...failedPools(program?.failures));
  const orm = project.dependencyLike(/^(sequelize|typeorm)$/);
  if (
    orm &&
    pools.some(({ address }) => address.engine !== "mongodb") &&
    !calls.some(({ name }) => name.toLowerCase().includes(orm.name))
  )
    pools.push(unknownPool(`no code was found that makes the pool of ${orm.name}`, [orm.place]));
  if (pools.length > 0) return pools;

  for (const [name, pattern, reader] of configFiles) {
    const [path] = project.dependency(name) ? project.sources(pattern) : [];
    if (path === undefined) continue;
    const loaded = (await Program.open("javascript", context, { env, imports: project.imports })).load(path);
    const file = path.endsWith(".json") ? loaded : get(loaded, "default");
    const options = firstStated(get(file, textOf(env.read("NODE_ENV")) ?? ""), get(file, "production"), file);
    return reader([options], { ...search, place: options.from[0] ?? `${path}:1` });
  }
  for (const [names, library, engine] of dependencies) {
    const found = project.dependency(...names);
    if (!found) continue;
    const hasMax = project.sources(endings, sites).some((path) => /\bmax\b/.test(context.folder.text(path)));
    const settings = hasMax
      ? /\bmax\b/
      : /\b(poolSize|maxPoolSize|connectionLimit|pool)["']?\s*:|\bpool\.max\b/;
    return [unseenPool(library, engine, settings, { ...search, ...found })];
  }
  return [];
};
