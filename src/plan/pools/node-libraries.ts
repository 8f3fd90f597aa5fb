/** Reads the arguments of each Node library's constructor. */
import type { Engine } from "../model/model.js";
import {
  firstStated,
  get,
  isStated,
  itemsOf,
  nothing,
  numberOf,
  option,
  overlay,
  table,
  textAt,
  textOf,
  unknown,
  type Value,
} from "../model/value.js";
import { type Address, addressOf, engineOf, parameterOf } from "./address.js";
import { libraries, type Library } from "./libraries.js";
import { addressIn, isUrl, mongoPool, part, type Pool, pool, type PoolLocation } from "./pool.js";

export type Reader = (args: Value[], site: PoolLocation) => Pool[];

/** Most constructors take a URL, a table of options, or one after the other. */
function urlAndOptions([first = nothing, second = nothing]: Value[]): [Value, Value] {
  return isUrl(first) || isStated(second) ? [first, second] : [nothing, first];
}

function address(engine: Address["engine"], url: Value, options: Value, { env }: PoolLocation): Address {
  const own = addressIn(options, engine, firstStated(url, part(options, "connectionString", "url", "uri")));
  if (engine !== "postgres") return own;
  const [host, port, user, database] = ["HOST", "PORT", "USER", "DATABASE"].map((key) =>
    env.stated(`PG${key}`),
  );
  const usual = addressOf({ host, port, user, database });
  const { hosts, from } = own.from.length > 0 || own.hosts.length > 0 ? own : usual;
  return { ...own, hosts, from, user: own.user ?? usual.user, database: own.database ?? usual.database };
}

/** A driver's own constructor, which takes one argument. */
const driver =
  (library: Library, engine: Engine, sizeOf: (options: Value, to: Address) => Value): Reader =>
  (args, site) => {
    const [url, options] = urlAndOptions(args.slice(0, 1));
    // An adapter that is handed a pool makes none.
    if (options.kind === "unknown" && options.call?.name.endsWith("Pool")) return [];
    const to = address(engine, url, options, site);
    const shared = library === libraries.fairgate && textAt(options, "shared") === "true";
    return [{ ...pool(library, sizeOf(options, to), to, site), shared }];
  };

/** node-postgres takes 0 for its default. */
const pg = (library: Library) =>
  driver(library, "postgres", (options) => {
    const size = option(options, "max", "poolSize");
    return numberOf(size) === 0 ? nothing : size;
  });

const mysql = driver(libraries.mysql2, "mysql", (options, to) =>
  firstStated(get(options, "connectionLimit"), parameterOf(to, "connectionlimit")),
);

const postgresJs: Reader = (args, site) => {
  const [url, options] = urlAndOptions(args);
  const to = address("postgres", url, options, site);
  const size = firstStated(get(options, "max"), parameterOf(to, "max"), site.env.stated("PGMAX"));
  return [pool(libraries.postgresJs, size, to, site)];
};

const open: Reader = ([url = nothing, options = nothing], site) =>
  /^postgres/.test(textOf(url) ?? "") || (url.kind === "unknown" && isStated(get(options, "max")))
    ? pg(libraries.fairgate)([overlay(table([["url", url]]), options)], site)
    : [];

export const knex: Reader = (args, site) => {
  const [url, options] = urlAndOptions(args.slice(0, 1));
  const [connection, fields] = urlAndOptions([firstStated(url, get(options, "connection"))]);
  const to = address(engineOf(textAt(options, "client")), connection, fields, site);
  return [pool(libraries.knex, get(options, "pool", "max"), to, site)];
};

export const sequelize: Reader = (args, site) => {
  const [database = nothing, username = nothing, , last = nothing] = args;
  const login = table(Object.entries({ database, username }));
  const [url, options] = args.length > 2 ? [nothing, overlay(login, last)] : urlAndOptions(args);
  const [variable, engine] = [textAt(options, "use_env_variable"), engineOf(textAt(options, "dialect"))];
  const make = (node: Value, own: Value = nothing) =>
    pool(
      libraries.sequelize,
      get(options, "pool", "max"),
      address(engine, own, overlay(options, node), site),
      site,
    );
  const replication = get(options, "replication");
  if (replication.kind !== "table") return [make(nothing, variable ? site.env.read(variable) : url)];
  // One pool serves all the readers, and any of them may get the whole of it.
  const replicas = itemsOf(get(replication, "read")).map((node) => make(node));
  const byHost = new Map(replicas.map((reader) => [reader.address.hosts.join(), reader]));
  return [make(get(replication, "write")), ...byHost.values()].map(distinct);
};

/** Keeps pools that one call makes from being taken for the same pool, met twice. */
function distinct(made: Pool, index: number): Pool {
  return { ...made, part: index };
}

export const typeorm: Reader = ([options = nothing], site) => {
  const engine = engineOf(textAt(options, "type"));
  if (engine === "mongodb")
    return [
      mongoPool(option(options, "extra.maxPoolSize", "maxPoolSize", "poolSize"), get(options, "url"), site),
    ];
  const key = [engine !== "mysql" && "max", engine !== "postgres" && "connectionLimit"].find(
    (name) => name && isStated(get(options, "extra", name)),
  );
  const size = key ? get(options, "extra", key) : get(options, "poolSize");
  const setting = key ? `extra: { ${key}: N }` : undefined;
  const copies = get(options, "replication");
  const nodes =
    copies.kind === "table" ? [get(copies, "master"), ...itemsOf(get(copies, "slaves"))] : [options];
  return nodes
    .map((node) => ({
      ...pool(libraries.typeorm, size, address(engine, nothing, node, site), site),
      setting,
    }))
    .map(distinct);
};

const mongo: Reader = ([url = nothing, options = nothing], site) => {
  const major = (name: string) => Number(/\d+/.exec(site.project.dependency(name)?.version ?? "")?.[0]);
  if (major("mongodb") < 4 || major("mongoose") < 6)
    return [
      mongoPool(option(options, "maxPoolSize", "poolSize"), url, site, { ...libraries.mongodb, ceiling: 10 }),
    ];
  return [mongoPool(get(options, "maxPoolSize"), url, site)];
};

/** `drizzle(url)` and `drizzle({ connection })` make their driver's pool. `drizzle(pool)` makes none. */
const drizzle =
  (reader: Reader): Reader =>
  ([first = nothing], site) => {
    const connection = first.kind === "table" ? get(first, "connection") : first;
    return isUrl(connection) || connection.kind === "table" ? reader([connection], site) : [];
  };

/** NestJS takes options directly, or from a factory. */
const nest =
  (reader: Reader): Reader =>
  (args, site) => {
    const lost = unknown("its options are in no file that was read", [site.place]);
    if (!site.name?.endsWith("Async")) return reader(args.length > 0 ? args : [lost], site);
    const [factory, type] = [get(args[0], "useFactory"), get(args[0], "useClass")];
    const service = { ...unknown("it is injected", [site.place]), name: "configService" };
    const injected = [service, service, service];
    const instance = type.kind === "routine" ? type.invoke(injected) : nothing;
    const methods = ["TypeOrm", "Sequelize", "Mongoose"].map((name) => `create${name}Options`);
    const make = firstStated(factory, option(instance, ...methods));
    const options = make.kind === "routine" ? make.invoke(injected, undefined, instance) : service;
    return reader(reader === mongo ? [get(options, "uri"), options] : [options], site);
  };

export const readers: [RegExp, Reader][] = [
  [/^(pg(\.native)?\.Pool|pg-pool|@neondatabase\/serverless\.Pool|pg-promise\(\))$/, pg(libraries.pg)],
  [/^fairgate\/pg\.Pool$/, pg(libraries.fairgate)],
  [/^fairgate\.open$/, open],
  [/^postgres$/, postgresJs],
  [/^@prisma\/adapter-(pg|neon)\.Prisma\w+$/, pg(libraries.prismaPg)],
  [/^(mysql2?|mariadb)(\/promise)?\.createPool$|^@prisma\/adapter-mariadb\./, mysql],
  [/^knex(\.[kK]nex)?$/, knex],
  [/^(sequelize(-typescript)?|@sequelize\/core)(\.Sequelize)?$/, sequelize],
  [/^typeorm\.(DataSource|createConnection)$/, typeorm],
  [/^(mongoose\.(connect|createConnection)|mongodb\.MongoClient(\.connect)?)$/, mongo],
  [/\.TypeOrmModule\.forRoot(Async)?$/, nest(typeorm)],
  [/\.SequelizeModule\.forRoot(Async)?$/, nest(sequelize)],
  [/\.MongooseModule\.forRoot(Async)?$/, nest(mongo)],
  [/^drizzle-orm\/node-postgres\.drizzle$/, drizzle(pg(libraries.pg))],
  [/^drizzle-orm\/postgres-js\.drizzle$/, drizzle(postgresJs)],
  [/^drizzle-orm\/mysql2\.drizzle$/, drizzle(mysql)],
  [/^pg\.Client$/, driver(libraries.plain, "postgres", () => nothing)],
  [/^(mysql2?|mariadb)(\/promise)?\.createConnection$/, driver(libraries.plain, "mysql", () => nothing)],
];
