import type { Program } from "../code/program.js";
import { ceiling, combine, count, type Figure, figure, plus } from "../model/figure.js";
import type { Engine } from "../model/model.js";
import {
  type Call,
  entriesOf,
  firstStated,
  get,
  isStated,
  nothing,
  numberOf,
  option,
  settle,
  type Value,
} from "../model/value.js";
import { type Address, addressOf } from "./address.js";
import { djangoPools, psycopgPoolSize } from "./django.js";
import { libraries, type Library, sqlalchemyOverflow } from "./libraries.js";
import {
  addressIn,
  defaultSize,
  explore,
  failedPools,
  type Finder,
  mongoPool,
  part,
  type Pool,
  pool,
  type Search,
  type PoolLocation,
  sized,
  unknownPool,
  unseenPool,
} from "./pool.js";

const sites =
  /create_(async_)?engine\b|create_pool\(|Pool\(|Pool as |(Mongo|Motor)Client\(|SQLALCHEMY_|SQLAlchemy[()]|Pool\):|\b(psycopg2?|asyncpg|pymysql|MySQLdb|connector)\.connect\(/;

function sqlalchemy(address: Address, options: Value, site: PoolLocation): Pool {
  const made = (size: Figure) => sized(libraries.sqlalchemy, size, address, site);
  const type = get(options, "poolclass");
  const name = type.kind === "unknown" ? (type.name ?? "") : "";
  if (name.endsWith("NullPool")) return made(figure("unbounded", type.from, "NullPool sets no limit"));
  if (name.endsWith("StaticPool")) return made(figure(1, type.from));
  if (isStated(type) && !name.endsWith("QueuePool")) return made(count(type, "poolclass"));
  const size = ceiling(get(options, "pool_size"), "pool_size", defaultSize(libraries.sqlalchemy, site));
  const extra = get(options, "max_overflow");
  const usual = figure(sqlalchemyOverflow, [site.place], "max_overflow is 10 by default");
  return made(
    combine(plus, size, ((numberOf(extra) ?? 0) < 0 ? ceiling : count)(extra, "max_overflow", usual)),
  );
}

function address(engine: Engine, { args, named }: Call, position = 0): Address {
  const fields = get(named, "kwargs").kind === "table" ? get(named, "kwargs") : named;
  return addressIn(fields, engine, firstStated(settle(args[position]), part(named, "dsn", "conninfo")));
}

function poolAt(site: PoolLocation & Call): Pool | [] {
  const { name, args, named } = site;
  const first = (key: string) => firstStated(settle(args[0]), part(named, key));
  const postgres = (library: Library, size: Value, position = 0) =>
    pool(library, size, address("postgres", site, position), site);
  if (/^(sqlalchemy|sqlmodel)\b.*\.create_(async_)?engine$/.test(name))
    return sqlalchemy(addressOf({ url: first("url") }), named, site);
  if (/^asyncpg(\.pool)?\.create_pool$/.test(name))
    return postgres(libraries.asyncpg, get(named, "max_size"));
  if (/^psycopg_pool\..*ConnectionPool$/.test(name))
    return postgres(
      libraries[name.includes("Null") ? "psycopgNullPool" : "psycopgPool"],
      psycopgPoolSize(named),
    );
  if (/^psycopg2\.pool\.\w+Pool$/.test(name))
    return postgres(libraries.psycopg2, firstStated(settle(args[1]), get(named, "maxconn")), 2);
  if (!/^(pymongo|motor)\b.*Client$/.test(name)) return [];
  return mongoPool(option(named, "maxPoolSize", "maxpoolsize"), first("host"), site);
}

/** Flask-SQLAlchemy reads `app.config`, which is set by key, by `update`, or from a module or a class. */
function flaskSetting(key: string, program: Program, { project }: Search): Value {
  const assigned = program.calls.flatMap(({ name, args, named }) =>
    name.endsWith(`.${key}=`) ? settle(args[0]) : named.entries.has(key) ? get(named, key) : [],
  );
  const modules = project.sources(/\.py$/, /SQLALCHEMY_/).map((path) => program.load(path));
  const classes = modules
    .flatMap(entriesOf)
    .filter(([name, value]) => value.kind === "routine" && !/dev|test|local/i.test(name));
  const ordered = [...classes.filter(([name]) => /prod/i.test(name)), ...classes].map(([, value]) => value);
  return firstStated(...assigned.toReversed(), ...[...ordered, ...modules].map((holder) => get(holder, key)));
}

function flaskPools(program: Program, search: Search): Pool[] {
  const call = program.calls.find(({ name }) => name === "flask_sqlalchemy.SQLAlchemy");
  if (!call) return [];
  const setting = (key: string) => flaskSetting(`SQLALCHEMY_${key}`, program, search);
  const engine = (url: Value, own: Value) => sqlalchemy(addressOf({ url }), own, { ...search, ...call });
  const options = firstStated(setting("ENGINE_OPTIONS"), get(call.named, "engine_options"));
  const sizes = /pool_size|POOL_SIZE|poolclass|\.from_(envvar|prefixed_env|pyfile|file)\(/;
  const mention = !isStated(options) && search.project.mention(/\.py$/, sizes);
  if (mention) return [unknownPool("code that could not be followed may set its size", [mention])];
  const binds = entriesOf(setting("BINDS")).map(([, bind]) =>
    bind.kind === "table" ? engine(get(bind, "url"), bind) : engine(bind, nothing),
  );
  return [engine(setting("DATABASE_URI"), options), ...binds];
}

const dependencies: [string[], Library, Engine?][] = [
  [["sqlalchemy", "flask-sqlalchemy", "sqlmodel"], libraries.sqlalchemy],
  [["asyncpg"], libraries.asyncpg, "postgres"],
  [["psycopg-pool", "psycopg_pool"], libraries.psycopgPool, "postgres"],
  [["pymongo", "motor"], libraries.mongodb, "mongodb"],
];

export const pythonPools: Finder = async (search) => {
  const program = await explore("python", /\.py$/, sites, search);
  const pools = [
    ...(await djangoPools(search)),
    ...(program?.calls.flatMap((call) => poolAt({ ...search, ...call })) ?? []),
    ...(program ? flaskPools(program, search) : []),
    ...failedPools(program?.failures),
  ];
  const connects = /^(psycopg2?|asyncpg|pymysql|MySQLdb|mysql\.connector)\.connect$/;
  // Beside a pool, a lone connection is a check at the start, unless a request makes it.
  const direct = (program?.calls ?? []).filter(
    ({ name, runs }) => connects.test(name) && (pools.length === 0 || runs === "often"),
  );
  for (const call of direct) {
    const to = address(/mysql/i.test(call.name) ? "mysql" : "postgres", call);
    pools.push(pool(libraries.plain, nothing, to, { ...search, ...call }));
  }
  if (pools.length > 0) return pools;
  for (const [names, library, engine] of dependencies) {
    const found = search.project.dependency(...names);
    if (!found) continue;
    const site = { ...search, ...found };
    const made = unseenPool(library, engine, /pool_size|max_overflow|max_size|maxPoolSize|NullPool/, site);
    return [engine || made.size.value === "unknown" ? made : sqlalchemy(made.address, nothing, site)];
  }
  return [];
};
